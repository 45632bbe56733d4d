//! Mappings of an arena's file.
//!
//! The file is sparse, and cut into segments that double in size: the one that starts at offset
//! 2^k is 2^k bytes long. So an offset names its segment, and a few mappings cover any arena.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use farside_core::memcheck;
use rustix::mm::{
    Advice, MapFlags, MremapFlags, ProtFlags, madvise, mmap, mmap_anonymous, mremap, munmap,
};

/// The offset and the size of the first segment.
pub(super) const FIRST: usize = 4 << 20;
const COUNT: usize = 24;
/// A core dump or a leak check would commit every page of a sparse segment as it read it.
const TOO_LARGE_TO_READ: usize = 256 << 20;
pub(super) const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
pub(super) const FLAGS: MapFlags = MapFlags::SHARED.union(MapFlags::NORESERVE);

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

    /// The segments that are mapped, each with its address.
    pub(super) fn mapped(&self) -> impl Iterator<Item = (Range<usize>, *mut u8)> {
        all().filter_map(|segment| self.address(segment.start).map(|base| (segment, base)))
    }

    /// Withdraws what memcheck was told of the largest segments, or it would warn of that at exit.
    pub(super) fn stop_skipping(&self) {
        let skipped = self.mapped().filter(|(segment, _)| segment.len() >= TOO_LARGE_TO_READ);
        skipped.for_each(|(segment, base)| memcheck::stop_skipping(base, segment.len()));
    }

    /// Replaces the mappings with zeros. They no longer keep the file, and a late access does no harm.
    pub(super) fn blank(&self) {
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        for (segment, base) in self.mapped() {
            // SAFETY: `map` made this mapping, and the addresses stay valid. A failure leaves it as it is.
            _ = unsafe { mmap_anonymous(base.cast(), segment.len(), ACCESS, flags) };
        }
    }

    /// Maps the segment around `offset`, and returns the address of `offset`.
    pub(super) fn map(&self, file: impl AsFd, offset: usize) -> io::Result<*mut u8> {
        self.map_with(offset, |segment| {
            // SAFETY: the kernel picks the address, so nothing is replaced.
            Ok(unsafe { mmap(null_mut(), segment.len(), ACCESS, FLAGS, file, segment.start as _) }?)
        })
    }

    /// [`Self::map`] for a file whose first segment is mapped, and that cannot be opened again.
    pub(super) fn map_without_file(&self, offset: usize) -> io::Result<*mut u8> {
        let first = self.address(FIRST).ok_or(io::ErrorKind::NotFound)?;
        self.map_with(offset, |segment| {
            let before = segment.start - FIRST;
            // SAFETY: with an old size of 0, `mremap` leaves the old mapping alone and makes a new
            // one of the same file. Nobody has seen the part of it that is unmapped again.
            unsafe {
                let new = mremap(first.cast(), 0, before + segment.len(), MremapFlags::MAYMOVE)?;
                munmap(new, before)?;
                Ok(new.byte_add(before))
            }
        })
    }

    fn map_with(
        &self,
        offset: usize,
        map: impl FnOnce(&Range<usize>) -> io::Result<*mut c_void>,
    ) -> io::Result<*mut u8> {
        let slot = self.slot(offset).ok_or(io::ErrorKind::InvalidInput)?;
        let segment = around(offset);
        let new = map(&segment)?;
        if segment.len() >= TOO_LARGE_TO_READ {
            // SAFETY: the advice changes no contents. Without it the mapping still works.
            let _ = unsafe { madvise(new, segment.len(), Advice::LinuxDontDump) };
            memcheck::skip_in_leak_check(new.cast(), segment.len());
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
        self.stop_skipping();
        for (segment, base) in self.mapped() {
            // SAFETY: `map` made this mapping, and whoever uses it keeps `self` alive.
            let _ = unsafe { munmap(base.cast(), segment.len()) };
        }
    }
}
