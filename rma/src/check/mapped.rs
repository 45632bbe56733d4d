//! Whether memory can still be read. A buffer that was freed too early deserves a report, not a crash.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{null_mut, with_exposed_provenance_mut};

use rustix::io::Errno;
use rustix::mm::{MsyncFlags, msync};

/// How much of a stack counts. The kernel keeps other mappings further than this from the main one.
const DEEPEST: usize = 64 << 20;

thread_local!(static STACK: Range<usize> = own_stack());

/// Whether these blocks, which were all mapped once, still are.
pub(super) fn are_mapped(mut blocks: impl Iterator<Item = Range<usize>>) -> bool {
    // SAFETY: both calls only read a variable of the C library's.
    let (executable, heap_end) = unsafe { (libc::getauxval(libc::AT_PHDR), libc::sbrk(0)) };
    // The executable, the main heap and our own stack have no holes, which spares a system call.
    let mut known = [executable as usize..heap_end.addr(), STACK.with(Range::clone), 0..0];
    blocks.all(|block| {
        if known.iter().any(|it| it.contains(&block.start) && block.end <= it.end) {
            return true;
        }
        let page = rustix::param::page_size();
        known[2] = block.start - block.start % page..block.end.next_multiple_of(page);
        let (start, len) = (with_exposed_provenance_mut(known[2].start), known[2].len());
        // SAFETY: an asynchronous `msync` touches no memory. It only checks the range.
        unsafe { msync(start, len, MsyncFlags::ASYNC) != Err(Errno::NOMEM) }
    })
}

fn own_stack() -> Range<usize> {
    let (mut attributes, mut start, mut len) = (MaybeUninit::uninit(), null_mut(), 0);
    // SAFETY: the attributes are used only once they are filled in, and are then destroyed.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut len);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    // With no limit on its size, the main thread's is said to reach down to the nearest mapping.
    start.addr() + len.saturating_sub(DEEPEST)..start.addr() + len
}
