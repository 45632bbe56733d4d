//! Pages for a device: new ones, and what the kernel allows on the application's.

use std::fs;
use std::ptr::{self, NonNull};

use farside_core::{Error, Result, error};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::contract::Piece;

/// Zeroed pages that share nothing with the application's heap. A forked child does not get them,
/// so they are never copied on write, which would detach them from a device.
pub(super) struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: `Pages` owns its mapping and hands out only raw pointers into it.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    pub(super) fn new(len: usize) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) }
            .map_err(|cause| error!(NoMem, "cannot map {len} bytes of buffers: {cause}"))?;
        let pages = Self { start: NonNull::new(start.cast()).expect("a mapping is not null"), len };
        // SAFETY: the mapping is ours, and a child does not use its parent's fabric.
        unsafe { madvise(start, len, Advice::LinuxDontFork) }
            .map_err(|cause| error!(NoMem, "cannot keep buffers from forked children: {cause}"))?;
        Ok(pages)
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is our whole mapping, and whoever used it has let go.
        let _ = unsafe { munmap(self.start().cast(), self.len) };
    }
}

/// Whether `memory`, which is not empty, can be read but not written. Software providers would find
/// that out only by faulting. Kernels before 5.14 cannot tell, and refuse both questions.
pub(super) fn is_read_only(memory: Piece) -> bool {
    [memory.start, memory.start.wrapping_add(memory.len - 1)].into_iter().all(|address| {
        let page = address.cast_mut().map_addr(|at| at & !(rustix::param::page_size() - 1));
        // SAFETY: populating a page changes none of its bytes.
        let allows = |advice| unsafe { libc::madvise(page.cast(), 1, advice) } == 0;
        !allows(libc::MADV_POPULATE_WRITE) && allows(libc::MADV_POPULATE_READ)
    })
}

/// What to make of a failure to register `memory`. Since 6.5, Linux lets no device write to a shared
/// mapping of a file on disk, and libraries do not all tell that from a lack of locked memory.
pub(super) fn refusal(memory: Piece, why: Error) -> Error {
    match is_in_shared_file(memory) {
        true => error!(UnsupportedOperation, "the memory is a shared mapping of a file: {why}"),
        false => why,
    }
}

/// Whether any of `memory` is a shared mapping of a file that is not the library's own.
pub(super) fn is_in_shared_file(memory: Piece) -> bool {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    maps.lines().any(|line| shares_a_file(line, memory) == Some(true))
}

fn shares_a_file(mapping: &str, memory: Piece) -> Option<bool> {
    let mut fields = mapping.split_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).ok());
    let overlaps = start? < memory.start.addr() + memory.len && memory.start.addr() < end?;
    let (access, path) = (fields.next()?, fields.nth(3)?);
    Some(overlaps && access.ends_with('s') && !path.starts_with("/memfd:"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fork_leaves_buffers_to_the_parent() {
        let pages = Pages::new(1).unwrap();
        let mut status = -1;
        // SAFETY: the child only asks whether the page is mapped, and exits.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(libc::madvise(pages.start().cast(), 1, libc::MADV_NORMAL) + 1),
                child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
            }
        }
        assert_eq!(status, 0, "the child shares the page");
    }

    #[test]
    fn only_shared_mappings_of_real_files_excuse_a_failure() {
        let memory = Piece { start: ptr::without_provenance(0x2000), len: 0x1000 };
        let excuses = |mapping| shares_a_file(mapping, memory) == Some(true);
        assert!(excuses("2fff-4000 rw-s 00000000 fe:00 17   /data/grid"));
        assert!(!excuses("3000-4000 rw-s 00000000 fe:00 17   /data/grid"));
        assert!(!excuses("1000-4000 rw-p 00000000 fe:00 17   /data/grid"));
        assert!(!excuses("1000-4000 rw-s 00000000 00:01 17   /memfd:farside (deleted)"));
        assert!(!excuses("1000-4000 rw-p 00000000 00:00 0"));
    }
}
