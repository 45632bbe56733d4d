//! Grouping single elements by their owner, so that each owner gets one list.

use bytemuck::Pod;
use farside_core::Result;
use farside_rma::{Indexed, Indices};

use super::layout::Distribution;
use crate::Symmetric;

/// A list's indices have 32 bits, so an owner's elements fall into *sections* of this many bits.
/// Unit tests have small ones, to need no huge array.
const SECTION_BITS: u32 = if cfg!(test) { 3 } else { u32::BITS };

/// Elements of one section, in the caller's order.
struct List<T, V> {
    indices: Vec<u32>,
    operands: Vec<V>,
    results: Vec<T>,
}

/// So many elements at a time as stay in the cache while they are grouped.
pub(super) struct Batch<'a, T: Pod, V> {
    parts: &'a Symmetric<T>,
    distribution: Distribution,
    sections_per_rank: usize,
    /// One for each section of each rank.
    lists: Vec<List<T, V>>,
}

impl<'a, T: Pod, V: Pod> Batch<'a, T, V> {
    pub(super) fn new(parts: &'a Symmetric<T>, distribution: Distribution) -> Self {
        let sections_per_rank = (distribution.capacity() >> SECTION_BITS) + 1;
        Self { parts, distribution, sections_per_rank, lists: Vec::new() }
    }

    /// Does `what` to each element, in order as far as they are the same. If there is a `take`, it
    /// gets the results, in the elements' order and a part at a time.
    ///
    /// # Safety
    /// `V` is the operand that `what` needs for one element, and a get has a `take`.
    pub(super) unsafe fn run(
        mut self,
        what: Indexed,
        mut elements: impl Iterator<Item = (usize, V)>,
        mut take: Option<impl FnMut(T)>,
    ) -> Result<()> {
        // With more ranks, lists stay long enough to be worth their messages.
        let most = (self.parts.window().ranks() * 256).clamp(1 << 13, 1 << 18);
        let expected = elements.size_hint().0.min(most);
        // For each element, its list and its place there.
        let mut order = Vec::with_capacity(if take.is_some() { expected } else { 0 });
        loop {
            self.clear(expected);
            let elements = elements.by_ref().take(most);
            match take {
                Some(_) => self.group(elements, |place| order.push(place)),
                None => self.group(elements, drop),
            }?;
            // SAFETY: passed on from the caller.
            unsafe { self.start_and_wait(what, take.is_some()) }?;
            if let Some(take) = &mut take {
                let result = |[list, at]: [u32; 2]| self.lists[list as usize].results[at as usize];
                order.drain(..).map(result).for_each(take);
            }
            if self.lists.iter().map(|list| list.indices.len()).sum::<usize>() < most {
                return Ok(());
            }
        }
    }

    /// Empties the lists, and leaves each with room for its share of `count` elements. Keeping what
    /// each has grown to could take memory for a whole batch on every one.
    fn clear(&mut self, count: usize) {
        let sections = self.parts.window().ranks() * self.sections_per_rank;
        let share = (count + count / 4) / sections;
        let new = || List {
            indices: Vec::with_capacity(share),
            operands: Vec::with_capacity(share),
            results: Vec::new(),
        };
        let usual = 4 * self.lists.iter().map(|list| list.indices.len()).sum::<usize>() / sections;
        for list in &mut self.lists {
            list.indices.clear();
            list.operands.clear();
            if list.indices.capacity() > usual.max(4) {
                *list = new();
            }
        }
        self.lists.resize_with(sections, new);
    }

    #[inline(always)]
    fn group(
        &mut self,
        elements: impl Iterator<Item = (usize, V)>,
        mut note_place: impl FnMut([u32; 2]),
    ) -> Result<()> {
        let Self { distribution, sections_per_rank, .. } = *self;
        let lists = &mut self.lists[..];
        for (index, operand) in elements {
            let (rank, index) = distribution.locate(index)?;
            let section = rank * sections_per_rank + (index >> SECTION_BITS);
            let List { indices, operands, .. } = &mut lists[section];
            note_place([section as u32, indices.len() as u32]);
            indices.push((index % (1 << SECTION_BITS)) as u32);
            operands.push(operand);
        }
        Ok(())
    }

    /// Hands each list to the window, and waits for any results.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn start_and_wait(&mut self, what: Indexed, fetches: bool) -> Result<()> {
        let (window, per_rank) = (self.parts.window(), self.sections_per_rank);
        window.universe.enter()?;
        // Ranks begin at different owners, and end with themselves while the network is at work.
        let next = (window.rank() + 1) * per_rank;
        self.parts.scope(|scope| {
            for section in (next..self.lists.len()).chain(0..next) {
                let List { indices, operands, results } = &mut self.lists[section];
                if indices.is_empty() {
                    continue;
                }
                let (rank, first) = (section / per_rank, (section % per_rank) << SECTION_BITS);
                let mut to = std::ptr::null_mut();
                if fetches {
                    results.resize(indices.len(), T::zeroed());
                    to = results.as_mut_ptr().cast();
                    scope.track((rank, 0));
                }
                let (list, from) = (Indices { rank, first, indices }, operands.as_ptr().cast());
                // SAFETY: the caller vouches for the operands, and the scope waits for the results.
                unsafe { window.raw().indexed(what, list, from, to) }?;
            }
            Ok(())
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
