//! Mappings of an arena's file.
//!
//! The file is sparse, and cut into segments that double in size: the one that starts at offset
//! 2^k is 2^k bytes long. So an offset names its segment, and a few mappings cover any arena.

use std::ops::Range;
use std::os::fd::AsFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use farside_core::{Result, error};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

/// The offset and the size of the first segment.
pub(super) const FIRST: usize = 4 << 20;
const COUNT: usize = 24;
/// A core dump would commit every page of a sparse segment as it read it.
const TOO_LARGE_TO_DUMP: usize = 256 << 20;

/// Every segment, smallest first.
pub(super) fn all() -> impl Iterator<Item = Range<usize>> {
    (0..COUNT).map(|index| around(FIRST << index))
}

/// The segment that holds `offset`.
pub(super) fn around(offset: usize) -> Range<usize> {
    let start = 1 << offset.ilog2();
    start..2 * start
}

/// The segments of one file that this process has mapped. They stay until this is dropped.
#[derive(Debug, Default)]
pub(super) struct Segments([AtomicPtr<u8>; COUNT]);

impl Segments {
    fn slot(&self, offset: usize) -> Option<&AtomicPtr<u8>> {
        self.0.get((offset / FIRST).checked_ilog2()? as usize)
    }

    /// The address of `offset`, if its segment is mapped.
    pub(super) fn address(&self, offset: usize) -> Option<*mut u8> {
        // Acquire: pairs with `map`, so the mapping exists by the time we use it.
        let base = self.slot(offset)?.load(Ordering::Acquire);
        (!base.is_null()).then(|| base.wrapping_add(offset - around(offset).start))
    }

    /// The offset of `len` bytes at `start`, if they lie in one mapped segment.
    pub(super) fn offset(&self, start: *const u8, len: usize) -> Option<usize> {
        all().find_map(|segment| {
            let inside = start.addr().checked_sub(self.address(segment.start)?.addr())?;
            (inside.checked_add(len)? <= segment.len()).then_some(segment.start + inside)
        })
    }

    /// Maps the segment around `offset`, and returns the address of `offset`.
    pub(super) fn map(&self, file: impl AsFd, offset: usize) -> Result<*mut u8> {
        let slot = self.slot(offset).ok_or_else(|| error!(Intern, "no segment at {offset}"))?;
        let segment = around(offset);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::SHARED | MapFlags::NORESERVE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let new =
            unsafe { mmap(null_mut(), segment.len(), access, flags, file, segment.start as _) }
                .map_err(|cause| {
                    error!(NoMem, "cannot map {} bytes of shared memory: {cause}", segment.len())
                })?;
        if segment.len() >= TOO_LARGE_TO_DUMP {
            // SAFETY: the advice changes no contents. Without it the mapping still works.
            let _ = unsafe { madvise(new, segment.len(), Advice::LinuxDontDump) };
        }
        // AcqRel: publishes our mapping, or adopts that of a thread that got there first.
        let base = slot
            .compare_exchange(null_mut(), new.cast(), Ordering::AcqRel, Ordering::Acquire)
            .map_or_else(
                |theirs| {
                    // SAFETY: nobody else has seen our mapping.
                    let _ = unsafe { munmap(new, segment.len()) };
                    theirs
                },
                |_| new.cast(),
            );
        Ok(base.wrapping_add(offset - segment.start))
    }
}

impl Drop for Segments {
    fn drop(&mut self) {
        for (segment, base) in all().zip(&mut self.0) {
            if !base.get_mut().is_null() {
                // SAFETY: `map` made this mapping, and whoever uses it keeps `self` alive.
                let _ = unsafe { munmap(base.get_mut().cast(), segment.len()) };
            }
        }
    }
}
