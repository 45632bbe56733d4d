//! Allocation. Every rank makes the same calls on the same allocator state, and so gets the same offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::Ordering;

use farside_core::arch::copy_racy;
use farside_core::{FreeList, Result, ensure, error};

use super::{Heap, chunks};
use crate::window::Team;

/// Objects never share a cache line.
const GRAIN: usize = 64;

pub(super) struct Allocator {
    free: FreeList,
    /// The size of the object at each offset.
    objects: BTreeMap<usize, usize>,
    /// The chunks that are committed and attached. They stay so, for the next object.
    backed: BTreeSet<usize>,
}

impl Allocator {
    pub(super) fn new(capacity: usize) -> Self {
        let mut free = FreeList::default();
        free.give(0..capacity, 0..capacity);
        Self { free, objects: BTreeMap::new(), backed: BTreeSet::new() }
    }

    fn give_back(&mut self, offsets: Range<usize>) {
        self.free.give(offsets, 0..usize::MAX);
    }
}

impl Heap {
    /// `size` new bytes on every rank, with any contents, at a multiple of `alignment`: a power of
    /// two. It succeeds on every rank or on none, and nobody returns before all have called it.
    ///
    /// Collective over the team that made the heap, with the same arguments on each rank.
    pub fn allocate(&self, team: &dyn Team, size: usize, alignment: usize) -> Result<*mut u8> {
        let mut allocator = self.allocator.lock();
        let offsets = self.place(&mut allocator, size, alignment);
        let offsets = self.commit_everywhere(team, &mut allocator, offsets, [size, alignment])?;
        allocator.objects.insert(offsets.start, offsets.len());
        Ok(self.address(offsets.start))
    }

    /// Changes an object's size and returns its address, which may be new. Its contents stay, up to
    /// the lesser size. If this fails, the object is as it was. Completes this rank's operations
    /// first. Collective, like [`Self::allocate`].
    pub fn reallocate(&self, team: &dyn Team, object: *mut u8, size: usize) -> Result<*mut u8> {
        let mut allocator = self.allocator.lock();
        let old = self.agree_on_object(team, &allocator, object, size)?;
        let end = old.start + self.padded(size)?;
        let new = if end <= old.end {
            allocator.give_back(end..old.end);
            old.start..end
        } else if allocator.free.take_at(old.end..end) {
            self.commit_everywhere(team, &mut allocator, Ok(old.end..end), [size, 0])?;
            old.start..end
        } else {
            let new = self.place(&mut allocator, size, GRAIN);
            let new = self.commit_everywhere(team, &mut allocator, new, [size, 0])?;
            // SAFETY: both objects are ours, and the new one is the longer.
            unsafe { copy_racy(self.address(new.start), self.address(old.start), old.len()) };
            allocator.objects.remove(&old.start);
            allocator.give_back(old);
            // No put to the new object may land before its owner's copy.
            team.combine(&mut [0])?;
            new
        };
        allocator.objects.insert(new.start, new.len());
        Ok(self.address(new.start))
    }

    /// Completes this rank's operations, and frees an object once every rank has. Collective, like
    /// [`Self::allocate`].
    pub fn deallocate(&self, team: &dyn Team, object: *mut u8) -> Result<()> {
        let mut allocator = self.allocator.lock();
        let offsets = self.agree_on_object(team, &allocator, object, 0)?;
        allocator.objects.remove(&offsets.start);
        allocator.give_back(offsets);
        Ok(())
    }

    fn address(&self, offset: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.base + offset)
    }

    fn padded(&self, size: usize) -> Result<usize> {
        let capacity = self.capacity;
        ensure!(size <= capacity, NoMem, "{size} bytes are more than the heap's {capacity}");
        Ok(size.max(1).next_multiple_of(GRAIN))
    }

    fn place(
        &self,
        allocator: &mut Allocator,
        size: usize,
        alignment: usize,
    ) -> Result<Range<usize>> {
        ensure!(alignment.is_power_of_two(), Arg, "the alignment {alignment} is no power of two");
        let len = self.padded(size)?;
        let start =
            (alignment <= self.capacity).then(|| allocator.free.take(len, alignment.max(GRAIN)));
        start.flatten().map(|start| start..start + len).ok_or_else(|| {
            error!(NoMem, "the heap has no room for {size} bytes aligned to {alignment}")
        })
    }

    /// Waits until every rank is done with `object`, and returns its offsets. Collective.
    fn agree_on_object(
        &self,
        team: &dyn Team,
        allocator: &Allocator,
        object: *mut u8,
        size: usize,
    ) -> Result<Range<usize>> {
        self.quiet()?;
        let start = object.addr().wrapping_sub(self.base);
        let offsets = (allocator.objects.get(&start).map(|len| start..start + len))
            .ok_or_else(|| error!(Base, "{object:p} is not an object of the symmetric heap"));
        agree_on(team, offsets, [start, size])
    }

    /// Backs newly taken offsets with memory on every rank, or else gives them back. Collective.
    fn commit_everywhere(
        &self,
        team: &dyn Team,
        allocator: &mut Allocator,
        taken: Result<Range<usize>>,
        arguments: [usize; 2],
    ) -> Result<Range<usize>> {
        let touched = taken.iter().flat_map(chunks::under);
        let fresh = Vec::from_iter(touched.filter(|chunk| !allocator.backed.contains(chunk)));
        let backed = taken.clone().and_then(|offsets| self.back(&fresh).map(|()| offsets));
        let settled = agree_on(team, backed, arguments);
        if settled.is_ok() {
            allocator.backed.extend(&fresh);
            let end = fresh.last().map_or(0, |&last| chunks::offsets(last).end);
            self.extent.fetch_max(end, Ordering::Relaxed);
            return settled;
        }
        for offsets in fresh.into_iter().map(chunks::offsets) {
            // The failure may have come before this chunk was attached.
            let _ = self.window.detach(self.address(offsets.start));
            self.reservation.block.decommit(self.in_reservation(offsets));
        }
        taken.into_iter().for_each(|offsets| allocator.give_back(offsets));
        settled
    }

    fn back(&self, fresh: &[usize]) -> Result<()> {
        let Some((&first, &last)) = fresh.first().zip(fresh.last()) else { return Ok(()) };
        // In one call, so that too large a request fails before it has taken anything.
        let all = chunks::offsets(first).start..chunks::offsets(last).end;
        self.reservation.block.commit(self.in_reservation(all))?;
        fresh.iter().map(|&chunk| chunks::offsets(chunk)).try_for_each(|offsets| {
            // SAFETY: the heap keeps the reservation until no rank uses the window.
            unsafe { self.window.attach(self.address(offsets.start), offsets.len()) }
                .map_err(|cause| error!(NoMem, "{cause}"))
        })
    }

    fn in_reservation(&self, offsets: Range<usize>) -> Range<usize> {
        let skew = self.base - self.reservation.block.start().addr();
        offsets.start + skew..offsets.end + skew
    }
}

/// Combines `words`, and fails on every rank if `local` failed on any. Collective.
pub(super) fn agree<T>(team: &dyn Team, local: Result<T>, words: &mut [u64]) -> Result<T> {
    let mut all = [&[local.is_err().into()], &*words].concat();
    team.combine(&mut all)?;
    words.copy_from_slice(&all[1..]);
    let local = local?;
    ensure!(all[0] == 0, NoMem, "another rank has no memory for the symmetric heap");
    Ok(local)
}

/// [`agree`], which also fails on every rank unless all pass the same `arguments`.
fn agree_on<T>(team: &dyn Team, local: Result<T>, arguments: [usize; 2]) -> Result<T> {
    let [first, second] = arguments.map(|argument| argument as u64);
    // A bit on which ranks differ ends up set both in a word and in its complement.
    let mut words = [first, !first, second, !second];
    let agreed = agree(team, local, &mut words);
    let same = words[0] & words[1] == 0 && words[2] & words[3] == 0;
    ensure!(same, Arg, "the ranks passed different sizes, alignments or objects");
    agreed
}
