//! A window's operations on many single elements of one target, which a list of indices names.

use bytemuck::cast_slice;
use farside_core::datatype::Element;
use farside_core::{Rank, Result, ensure};

use crate::atomics::route::Action;
use crate::atomics::update::{Operands, Update};
use crate::list::{List, Work};
use crate::origin::Origin;
use crate::window::Window;

/// The widest element that is copied by a list. A wider one is worth a transfer of its own.
const WIDEST: usize = 1024;

/// What is done to each element of a list.
#[derive(Clone, Copy, Debug)]
pub enum Indexed {
    /// It is copied to its result.
    Get,
    /// Its operand is copied to it.
    Put,
    /// It is updated atomically. Its former value is its result, if results are wanted.
    Update(Action, Element),
}

/// Elements of one target, each as wide as its unit. They are visited in order.
#[derive(Clone, Copy, Debug)]
pub struct Indices<'a> {
    /// Whose memory, by index in the window's group.
    pub rank: Rank,
    /// What the indices count from.
    pub first: usize,
    /// The elements.
    pub indices: &'a [u32],
}

impl Window {
    /// Whether [`Self::indexed`] takes gets and puts, and not just updates.
    pub fn copies_lists(&self) -> bool {
        self.local().unit <= WIDEST && !self.members().observed
    }

    /// Operates on each element of a list. The operand of a compare-and-swap is the new value and
    /// then the expected one.
    ///
    /// # Safety
    /// All ranks have the same unit. `operands` has an entry for each element, unless none is needed,
    /// and is readable during the call. `results` is null, unless this is a get, or has room for as
    /// many, and stays writable and unread until the operation has completed locally.
    pub unsafe fn indexed(
        &self,
        what: Indexed,
        Indices { rank, first, indices }: Indices,
        operands: *const u8,
        results: *mut u8,
    ) -> Result<()> {
        let update =
            |update| if results.is_null() { Work::Update(update) } else { Work::Fetch(update) };
        let work = match what {
            Indexed::Get => Work::Get,
            Indexed::Put => Work::Put,
            Indexed::Update(Action::CompareSwap, element) => update(Update::compare_swap(element)?),
            Indexed::Update(Action::Reduce(op), element) => update(Update::reduce(op, element)?),
        };
        let target = self.epochs.accessible(rank)?;
        let (width, arrays) =
            (target.unit as usize, Operands { operand: operands, result: results });
        let list = List { work, width, first, indices: cast_slice(indices), arrays };
        let is_inside = list.extent()? <= target.memory.size();
        ensure!(is_inside, RmaRange, "an index lies outside the window of rank {rank}");
        ensure!(
            work.update().is_some() || self.copies_lists(),
            Intern,
            "this window copies no lists"
        );
        // SAFETY: the list is inside the memory, and the caller vouches for the arrays.
        unsafe { Origin::new(self.members(), target).start_list(list) }
    }
}
