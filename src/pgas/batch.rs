//! Grouping single elements by their owner, so that each owner gets one list.

use bytemuck::Pod;
use farside_core::Result;
use farside_rma::{Indexed, Indices};

use super::layout::Distribution;
use crate::Symmetric;

/// A list's indices have 32 bits, so an owner's elements fall into *sections* of this many bits.
/// Unit tests have small ones, to need no huge array.
const SECTION_BITS: u32 = if cfg!(test) { 3 } else { u32::BITS };

/// One element of a batch, with its operand.
#[derive(Clone, Copy)]
struct Entry<V> {
    /// Its section, counted over all ranks. Once the batch is grouped, its place in the lists.
    key: u32,
    index: u32,
    operand: V,
}

/// So many elements at a time as stay in the cache while they are grouped.
pub(super) struct Batch<'a, T: Pod, V> {
    parts: &'a Symmetric<T>,
    distribution: Distribution,
    sections_per_rank: usize,
    /// In the caller's order.
    entries: Vec<Entry<V>>,
    /// For each section, where its list ends in the three below.
    ends: Vec<u32>,
    indices: Vec<u32>,
    operands: Vec<V>,
    results: Vec<T>,
}

impl<'a, T: Pod, V: Pod> Batch<'a, T, V> {
    pub(super) fn new(parts: &'a Symmetric<T>, distribution: Distribution) -> Self {
        let sections_per_rank = (distribution.capacity() >> SECTION_BITS) + 1;
        let (entries, ends, indices, operands, results) = Default::default();
        Self { parts, distribution, sections_per_rank, entries, ends, indices, operands, results }
    }

    /// Does `what` to each element, in order as far as they are the same. `take` gets the results,
    /// in that order too and a part at a time, if it `fetches`.
    ///
    /// # Safety
    /// `V` is the operand that `what` needs for one element, and a get fetches.
    pub(super) unsafe fn run(
        mut self,
        what: Indexed,
        mut elements: impl Iterator<Item = (usize, V)>,
        mut take: Option<impl FnMut(T)>,
    ) -> Result<()> {
        // With more ranks, lists stay long enough to be worth their messages.
        let most = (self.parts.window().ranks() * 256).clamp(1 << 13, 1 << 18);
        loop {
            self.group(elements.by_ref().take(most))?;
            // SAFETY: passed on from the caller.
            unsafe { self.start_and_wait(what, take.is_some()) }?;
            if let Some(take) = &mut take {
                self.entries.iter().for_each(|entry| take(self.results[entry.key as usize]));
            }
            if self.entries.len() < most {
                return Ok(());
            }
        }
    }

    /// A counting sort, which keeps the order within each section.
    fn group(&mut self, elements: impl Iterator<Item = (usize, V)>) -> Result<()> {
        let Self { distribution, sections_per_rank, .. } = *self;
        self.ends.clear();
        self.ends.resize(self.parts.window().ranks() * sections_per_rank, 0);
        let (ends, mut outside) = (&mut self.ends[..], None);
        self.entries.clear();
        self.entries.extend(elements.map(|(index, operand)| {
            let (rank, index) = distribution.find(index).unwrap_or_else(|| {
                outside.get_or_insert(index);
                (0, 0)
            });
            let key = rank * sections_per_rank + (index >> SECTION_BITS);
            ends[key] += 1;
            Entry { key: key as u32, index: (index % (1 << SECTION_BITS)) as u32, operand }
        }));
        outside.map(|index| distribution.locate(index)).transpose()?;

        // Each becomes the start of its list, and the last loop moves it to the end.
        ends.iter_mut().fold(0, |start, end| start + std::mem::replace(end, start));
        self.indices.resize(self.entries.len(), 0);
        self.operands.resize(self.entries.len(), V::zeroed());
        let (indices, operands) = (&mut self.indices[..], &mut self.operands[..]);
        for entry in &mut self.entries {
            let end = &mut ends[entry.key as usize];
            (entry.key, *end) = (*end, *end + 1);
            indices[entry.key as usize] = entry.index;
            operands[entry.key as usize] = entry.operand;
        }
        Ok(())
    }

    /// Hands each list to the window, and waits for any results.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn start_and_wait(&mut self, what: Indexed, fetches: bool) -> Result<()> {
        let (window, sections) = (self.parts.window(), self.ends.len());
        window.universe.enter()?;
        self.results.resize(if fetches { self.entries.len() } else { 0 }, T::zeroed());
        let results = self.results.as_mut_ptr();
        // Ranks begin at different owners, and end with themselves while the network is at work.
        let first = (window.rank() + 1) * self.sections_per_rank;
        self.parts.scope(|scope| {
            (first..sections).chain(0..first).try_for_each(|key| {
                let start = key.checked_sub(1).map_or(0, |before| self.ends[before]) as usize;
                let indices = &self.indices[start..self.ends[key] as usize];
                if indices.is_empty() {
                    return Ok(());
                }
                let (rank, section) = (key / self.sections_per_rank, key % self.sections_per_rank);
                let list = Indices { rank, first: section << SECTION_BITS, indices };
                let results = match fetches {
                    true => results.wrapping_add(start).cast(),
                    false => std::ptr::null_mut(),
                };
                if fetches {
                    scope.track((rank, 0));
                }
                // SAFETY: the caller vouches for the operands, and the scope waits for the results.
                unsafe {
                    window.raw().indexed(
                        what,
                        list,
                        self.operands[start..].as_ptr().cast(),
                        results,
                    )
                }
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use farside_sim::{Device, Simulation};

    use crate::{GlobalArray, Layout, Op, Result};

    #[test]
    fn an_owner_may_have_several_sections() {
        let body = |world: &crate::Communicator| -> Result<()> {
            let array = GlobalArray::<usize>::new(world, 100, Layout::Block)?;
            array.accumulate_each((0..100).rev().map(|index| (index, index)), Op::Sum)?;
            array.barrier()?;
            let mut all = [0; 100];
            array.get(0, &mut all)?;
            assert!(all.into_iter().eq((0..100).map(|index| 3 * index)));
            Ok(())
        };
        Simulation::new(Device::SOFTWARE, 3, 1)
            .run(|job, network| crate::run_on(job, network, body).unwrap());
    }
}
