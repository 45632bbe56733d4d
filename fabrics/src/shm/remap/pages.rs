//! Replacing pages by copies at the same addresses.
//!
//! One system call swaps each step's pages, so a reader sees the old or the new, which are equal.
//! Nothing here allocates or calls the C library: its data may be among the pages.

use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{null_mut, with_exposed_provenance_mut};

use farside_core::arch::copy_racy;
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::{Errno, Result, pread, pwrite, retry_on_intr};
use rustix::mm::{
    Advice, MapFlags, MprotectFlags, MremapFlags, madvise, mmap, mmap_anonymous, mprotect,
    mremap_fixed, munmap,
};

use super::maps::Mapping;
use crate::shm::segments::{ACCESS, FLAGS};

/// So much is copied before the original is released. It is a multiple of any page size.
const STEP: usize = 4 << 20;
/// Blocks of zeros this long are left out, so that untouched memory stays uncommitted.
const BLOCK: usize = 4096;

fn steps(Range { start, end }: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    (start..end).step_by(STEP).map(move |at| at..end.min(at + STEP))
}

fn pointer(address: usize) -> *mut c_void {
    with_exposed_provenance_mut(address)
}

/// Releases these offsets of the file, which then read as zeros.
pub(super) fn discard(file: BorrowedFd, offsets: Range<usize>) -> Result<()> {
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    retry_on_intr(|| fallocate(file, punch, offsets.start as u64, offsets.len() as u64))
}

/// Whether the kernel has what [`detach`] needs, as it has since Linux 5.14.
pub(super) fn can_detach() -> bool {
    // SAFETY: the range is empty.
    unsafe { madvise(null_mut(), 0, Advice::LinuxPopulateWrite) }.is_ok()
}

/// Moves pages into the file, each to the offset that is its address.
///
/// # Safety
/// They are readable and private, and nothing writes to them meanwhile.
pub(super) unsafe fn share(file: BorrowedFd, pages: Range<usize>) -> Result<()> {
    discard(file, pages.clone())?;
    for step in steps(pages) {
        // SAFETY: the caller vouches for the pages, which the mapping replaces by their copy.
        unsafe {
            let mut start = step.start;
            while start < step.end {
                let end =
                    (start..step.end).step_by(BLOCK).find(|&at| is_zero(at)).unwrap_or(step.end);
                while start < end {
                    let bytes = std::slice::from_raw_parts(pointer(start).cast(), end - start);
                    start += pwrite(file, bytes, start as u64)?;
                }
                start += BLOCK;
            }
            let (flags, offset) = (FLAGS | MapFlags::FIXED, step.start as u64);
            mmap(pointer(step.start), step.len(), ACCESS, flags, file, offset)?;
        }
    }
    Ok(())
}

/// # Safety
/// A block is readable at `address`.
unsafe fn is_zero(address: usize) -> bool {
    (address..address + BLOCK).step_by(8).all(|at| {
        let mut word = 0u64;
        // SAFETY: the word is in the block. It may be uninitialised, which assembly can read.
        unsafe { copy_racy((&raw mut word).cast(), pointer(at).cast(), 8) };
        word == 0
    })
}

/// Replaces a shared mapping of the file by anonymous memory. `copied` hears of each step's offsets.
///
/// # Safety
/// The mapping exists, and nothing of this process writes to it meanwhile.
pub(super) unsafe fn unshare(
    file: BorrowedFd,
    mapping: &Mapping,
    copied: impl Fn(Range<usize>),
) -> Result<()> {
    let (len, first) = (mapping.addresses.len(), mapping.offset as usize);
    // SAFETY: the kernel picks the copy's address, and each step of it then replaces its original.
    unsafe {
        let copy = mmap_anonymous(null_mut(), len, ACCESS, MapFlags::PRIVATE)?;
        for step in steps(0..len) {
            let (offsets, from) = (first + step.start..first + step.end, copy.byte_add(step.start));
            let read = |data: Range<usize>| {
                let to = copy.byte_add(data.start - first);
                // One call is several times as fast as a fault for each page.
                madvise(to, data.len(), Advice::LinuxPopulateWrite)?;
                let bytes = std::slice::from_raw_parts_mut(to.cast::<u8>(), data.len());
                let done = pread(file, bytes, data.start as u64)?;
                if done == data.len() { Ok(()) } else { Err(Errno::IO) }
            };
            let to = pointer(mapping.addresses.start + step.start);
            for_each_extent(file, offsets.clone(), read)
                .and_then(|()| mprotect(from, step.len(), protection(mapping)))
                .and_then(|()| mremap_fixed(from, step.len(), step.len(), MremapFlags::MAYMOVE, to))
                .inspect_err(|_| _ = munmap(from, len - step.start))?;
            copied(offsets);
        }
    }
    Ok(())
}

/// [`unshare`] while other threads may write: the mapping becomes a private one of the same file,
/// and then takes its own copy of each page. No later store may reach those offsets of the file.
///
/// # Safety
/// The mapping exists.
pub(super) unsafe fn detach(file: BorrowedFd, mapping: &Mapping) -> Result<()> {
    let (start, len, first) =
        (pointer(mapping.addresses.start), mapping.addresses.len(), mapping.offset);
    let offsets = first as usize..first as usize + len;
    // SAFETY: the new mapping has the old one's contents, and copying pages changes none.
    unsafe {
        mmap(start, len, ACCESS, MapFlags::PRIVATE | MapFlags::FIXED, file, first)?;
        for_each_extent(file, offsets.clone(), |data| {
            let start = start.byte_add(data.start - offsets.start);
            retry_on_intr(|| madvise(start, data.len(), Advice::LinuxPopulateWrite))
        })?;
        mprotect(start, len, protection(mapping))?;
    }
    discard(file, offsets)
}

fn protection(mapping: &Mapping) -> MprotectFlags {
    let all = [MprotectFlags::READ, MprotectFlags::WRITE, MprotectFlags::EXEC];
    all.into_iter()
        .zip(mapping.permissions.bytes())
        .filter(|it| it.1 != b'-')
        .map(|it| it.0)
        .collect()
}

/// Visits the parts of `offsets` that are not holes.
fn for_each_extent(
    file: BorrowedFd,
    mut offsets: Range<usize>,
    visit: impl Fn(Range<usize>) -> Result<()>,
) -> Result<()> {
    loop {
        let start = match seek(file, SeekFrom::Data(offsets.start as u64)) {
            Err(Errno::NXIO) => return Ok(()),
            start => start? as usize,
        };
        if start >= offsets.end {
            return Ok(());
        }
        offsets.start = offsets.end.min(seek(file, SeekFrom::Hole(start as u64))? as usize);
        visit(start..offsets.start)?;
    }
}
