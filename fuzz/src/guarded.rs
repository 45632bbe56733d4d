//! Memory with no memory around it, so that a stray access faults without a sanitizer.

use std::ptr::null_mut;

/// A multiple of every page size.
const GUARD: usize = 1 << 20;

/// Zeroed bytes that end where a page does. If they fill whole pages, they begin where one does.
pub struct Guarded {
    mapping: *mut u8,
    len: usize,
}

impl Guarded {
    /// `len` is at most 64 KiB.
    pub fn new(len: usize) -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel picks the address, and the pages that are opened lie in the mapping.
        unsafe {
            let mapping = libc::mmap(null_mut(), 2 * GUARD, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            let open = len.next_multiple_of(libc::sysconf(libc::_SC_PAGESIZE) as usize);
            let access = libc::PROT_READ | libc::PROT_WRITE;
            assert_eq!(libc::mprotect(mapping.add(GUARD - open), open, access), 0);
            Self { mapping: mapping.cast(), len }
        }
    }

    pub fn start(&self) -> *mut u8 {
        self.mapping.wrapping_add(GUARD - self.len)
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: `new` made this mapping.
        unsafe { libc::munmap(self.mapping.cast(), 2 * GUARD) };
    }
}
