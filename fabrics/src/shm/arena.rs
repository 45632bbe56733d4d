//! The memory that a rank allocates and its neighbours map.
//!
//! It is one `memfd`: it has no name to leave behind, and does not count against `/dev/shm`.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use farside_core::{FreeList, Result, ensure, error, memcheck};
use parking_lot::Mutex;
use rustix::fs::{self, FallocateFlags, MemfdFlags, SeekFrom, fallocate, fstat, ftruncate};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{MapFlags, MprotectFlags, mmap, mprotect};
use rustix::param::page_size;

use super::fork::{self, Install, Snapshot};
use super::headroom::Headroom;
use super::segments::{self, Segments};
use super::spare;

/// Blocks never share a pair of cache lines, which CPUs fetch together.
const GRAIN: usize = 128;
/// Smaller blocks keep their pages when freed, for the next block to use.
const WORTH_RETURNING: usize = 64 << 10;

pub(super) struct Arena {
    file: OwnedFd,
    pub(super) segments: Segments,
    free: Mutex<FreeList>,
    headroom: Headroom,
    /// The blocks that a forked child goes on sharing, in ascending order.
    shared_with_children: Mutex<Vec<Range<usize>>>,
}

impl Arena {
    /// An arena for one of so many ranks on this machine.
    pub(super) fn new(ranks: usize) -> Result<Arc<Self>> {
        let file = new_file().map_err(|cause| {
            let cure = if spare::is_shortage(&cause) { "; raise `ulimit -n`" } else { "" };
            error!(NoMem, "cannot create shared memory: {cause}{cure}")
        })?;
        let ((segments, free, shared_with_children), headroom) =
            (Default::default(), Headroom::new(ranks));
        let arena = Arc::new(Self { file, segments, free, headroom, shared_with_children });
        fork::register(Arc::<Self>::downgrade(&arena));
        Ok(arena)
    }

    pub(super) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Where in the file these bytes are, if they are in the arena.
    pub(super) fn offset(&self, start: *const u8, len: usize) -> Option<usize> {
        self.segments.offset(start, len)
    }

    /// Sets addresses aside without committing memory to them.
    pub(super) fn reserve(self: &Arc<Self>, len: usize) -> Result<Block> {
        let too_large = || error!(NoMem, "cannot allocate {len} bytes: that is more than exists");
        let align = if len >= page_size() { page_size() } else { GRAIN };
        let padded = len.max(1).checked_next_multiple_of(GRAIN);
        let padded =
            padded.filter(|&padded| padded <= isize::MAX as usize).ok_or_else(too_large)?;
        let mut free = self.free.lock();
        let offset = loop {
            if let Some(offset) = free.take(padded, align) {
                break offset;
            }
            let segment = segments::all()
                .find(|it| it.len() >= padded && self.segments.address(it.start).is_none())
                .ok_or_else(too_large)?;
            self.grow_to(segment.end as u64)?;
            self.segments.map(&self.file, segment.start).map_err(|cause| {
                error!(NoMem, "cannot map {} bytes of shared memory: {cause}", segment.len())
            })?;
            free.give(segment.clone(), segment);
        };
        let start = self.segments.address(offset).expect("free offsets are mapped");
        Ok(Block { arena: Arc::clone(self), offsets: offset..offset + padded, start, len })
    }

    /// [`Headroom::grant`], with the pages that small blocks have left behind as a last resort.
    fn grant(&self, wanted: usize) -> Result<usize, usize> {
        self.headroom.grant(wanted).or_else(|_| {
            self.free.lock().ranges().for_each(|range| self.give_back(range, 1));
            self.headroom.grant(wanted)
        })
    }

    /// Gives the system the whole pages among `offsets`, if they come to `least` bytes.
    fn give_back(&self, Range { start, end }: Range<usize>, least: usize) {
        let pages = start.next_multiple_of(page_size())..end - end % page_size();
        if pages.len() >= least {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // If this fails the pages merely stay committed.
            let _ = fallocate(&self.file, punch, pages.start as u64, pages.len() as u64);
        }
    }

    fn grow_to(&self, size: u64) -> Result<()> {
        // Going past the limit would raise SIGXFSZ.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        ensure!(
            limit.is_none_or(|limit| size <= limit),
            NoMem,
            "cannot grow shared memory to {size} bytes: raise the file size limit (ulimit -f)"
        );
        fstat(&self.file)
            .and_then(|status| ftruncate(&self.file, size.max(status.st_size as u64)))
            .map_err(|cause| error!(NoMem, "cannot grow shared memory to {size} bytes: {cause}"))
    }
}

/// Some offsets of the file, and the address of the first.
type Part = (Range<usize>, *mut u8);

impl Snapshot for Arena {
    fn take(self: Arc<Self>) -> Install {
        let parts = self.copied_parts();
        let copy = self.copy(&parts).inspect_err(|cause| {
            crate::say(&format!(
                "a forked child gets no copy of the memory that the library allocated, and \
                 cannot touch it: {cause}"
            ));
        });
        Box::new(move || self.install(parts, copy.ok()))
    }
}

impl Arena {
    /// The parts of the file that a forked child gets a copy of.
    fn copied_parts(&self) -> Vec<Part> {
        let (shared, mut parts) = (self.shared_with_children.lock(), Vec::new());
        for (segment, base) in self.segments.mapped() {
            let mut start = segment.start;
            let gaps = shared.iter().filter(|it| segment.contains(&it.start)).cloned();
            for gap in gaps.chain(std::iter::once(segment.end..segment.end)) {
                parts.push((start..gap.start, base.wrapping_add(start - segment.start)));
                start = gap.end;
            }
        }
        parts.retain(|(offsets, _)| !offsets.is_empty());
        parts
    }

    /// The first stretch of `offsets` that has been touched.
    fn first_data(&self, offsets: Range<usize>) -> io::Result<Option<Range<usize>>> {
        let start = match fs::seek(&self.file, SeekFrom::Data(offsets.start as u64)) {
            Err(Errno::NXIO) => return Ok(None),
            start => start?,
        };
        let end = offsets.end.min(fs::seek(&self.file, SeekFrom::Hole(start))? as usize);
        Ok(Some(start as usize..end).filter(|data| !data.is_empty()))
    }

    /// A new file with the present contents of these parts.
    fn copy(&self, parts: &[Part]) -> io::Result<OwnedFd> {
        let copy = new_file()?;
        ftruncate(&copy, fstat(&self.file)?.st_size as u64)?;
        for mut left in parts.iter().map(|(offsets, _)| offsets.clone()) {
            while let Some(data) = self.first_data(left.clone())? {
                let len =
                    self.headroom.grant(data.len()).map_err(|_| io::ErrorKind::OutOfMemory)?;
                let mut from = data.start as u64;
                fs::seek(&copy, SeekFrom::Start(from))?;
                retry_on_intr(|| fs::sendfile(&copy, &self.file, Some(&mut from), len))?;
                left.start = from as usize;
            }
        }
        Ok(copy)
    }

    /// In the child, puts the copy in place of the parts. With none, it takes the memory away, since
    /// a fault is better than wrong data.
    fn install(&self, parts: Vec<Part>, copy: Option<OwnedFd>) {
        for (offsets, start) in parts {
            let (start, len, flags) =
                (start.cast(), offsets.len(), segments::FLAGS | MapFlags::FIXED);
            // SAFETY: the range is our own mapping, and the child has no other thread. It gets the
            // same contents again, or else any use of it faults.
            unsafe {
                let map =
                    |copy| mmap(start, len, segments::ACCESS, flags, copy, offsets.start as _);
                if copy.as_ref().is_none_or(|copy| map(copy).is_err()) {
                    _ = mprotect(start, len, MprotectFlags::empty());
                }
            }
        }
        // Freeing a block must not discard the parent's pages.
        if let Some(copy) = copy.or_else(|| new_file().ok()) {
            // SAFETY: both descriptors are open, and the arena's stays so.
            unsafe { libc::dup3(copy.as_raw_fd(), self.file.as_raw_fd(), libc::O_CLOEXEC) };
        }
    }
}

fn new_file() -> io::Result<OwnedFd> {
    Ok(fs::memfd_create("farside", MemfdFlags::CLOEXEC)?)
}

/// Memory that the library owns. It is aligned to 128 bytes, or to a page if it fills one.
pub struct Block {
    arena: Arc<Arena>,
    offsets: Range<usize>,
    start: *mut u8,
    len: usize,
}

// SAFETY: a block hands out only a raw pointer, to memory that belongs to no thread.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    /// The least alignment of any block.
    pub const ALIGNMENT: usize = GRAIN;

    /// The first byte. It is not null even if the block is empty.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Backs these bytes of the block with memory now, so that touching them cannot fail later.
    pub fn commit(&self, bytes: Range<usize>) -> Result<()> {
        assert!(bytes.end <= self.len, "committing beyond the block");
        let (total, mut from) = (bytes.len(), bytes.start);
        while from < bytes.end {
            let step = self.arena.grant(bytes.end - from).map_err(|left| {
                let available = left + (from - bytes.start);
                error!(NoMem, "cannot allocate {total} bytes: only {available} are available")
            })?;
            let (offset, len) = ((self.offsets.start + from) as u64, step as u64);
            from += step;
            retry_on_intr(|| fallocate(&self.arena.file, FallocateFlags::empty(), offset, len))
                .map_err(|cause| error!(NoMem, "cannot allocate {total} bytes: {cause}"))?;
        }
        memcheck::mark_valid(self.start.wrapping_add(bytes.start), total);
        Ok(())
    }

    /// Lets forked children share the block instead of getting a copy. It must fill whole pages.
    pub fn share_with_children(&self) {
        assert!(self.offsets.len().is_multiple_of(page_size()), "the block shares a page");
        let mut shared = self.arena.shared_with_children.lock();
        let place = shared.partition_point(|it| it.start < self.offsets.start);
        shared.insert(place, self.offsets.clone());
    }

    /// Gives the memory behind these bytes back to the system, unless they are few. Their contents
    /// are lost.
    pub fn decommit(&self, bytes: Range<usize>) {
        assert!(bytes.end <= self.offsets.len(), "decommitting beyond the block");
        let start = self.offsets.start;
        self.arena.give_back(start + bytes.start..start + bytes.end, WORTH_RETURNING);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.decommit(0..self.offsets.len());
        let mut shared = self.arena.shared_with_children.lock();
        if let Ok(place) = shared.binary_search_by_key(&self.offsets.start, |it| it.start) {
            shared.remove(place);
        }
        self.arena.free.lock().give(self.offsets.clone(), segments::around(self.offsets.start));
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::Command;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::mpsc;
    use std::thread;
    use std::time::Duration;

    use parking_lot::MutexGuard;

    use super::*;

    #[test]
    fn a_forked_child_does_not_wait_for_a_lock_of_another_thread() {
        let (arena, (report, outcome)) = (Arena::new(1).unwrap(), mpsc::channel());
        let is_over = AtomicBool::new(false);
        let all_ended = thread::scope(|scope| {
            scope.spawn(|| {
                let mut held = arena.shared_with_children.lock();
                while !is_over.load(Ordering::Relaxed) {
                    thread::sleep(Duration::from_millis(1));
                    MutexGuard::bump(&mut held);
                }
            });
            thread::spawn(move || {
                let mut command = Command::new("true");
                // SAFETY: the hook does nothing. With one, the child is made by `fork`.
                unsafe { command.pre_exec(|| Ok(())) };
                report.send((0..20).all(|_| command.status().unwrap().success()))
            });
            let all_ended = outcome.recv_timeout(Duration::from_secs(30));
            is_over.store(true, Ordering::Relaxed);
            all_ended
        });
        assert_eq!(all_ended, Ok(true));
    }
}
