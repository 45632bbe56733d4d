//! Which thread announces its updates in which slot of a [gate](super::gate).

use std::sync::atomic::{AtomicUsize, Ordering};

use farside_core::arch::thread_token;

use super::gate::{Gate, Slot};

/// The slots in one row of a gate. Each origin on the node has a row, and so has the target's service.
pub(crate) const ROW: usize = 4;
/// Marks a slot that does not exist. No thread has this token.
const BLOCKED: usize = usize::MAX;

/// The first threads to ask keep a row's slots, and any others take the stripe's lock.
pub(crate) struct Slots {
    /// The address of the row.
    row: usize,
    /// Relaxed: a thread finds only its own token, which it stored itself.
    threads: [AtomicUsize; ROW],
}

impl Slots {
    /// Slots that no thread ever gets.
    pub(crate) fn none() -> Self {
        Self { row: 0, threads: [BLOCKED; ROW].map(AtomicUsize::new) }
    }

    /// Those of this row, if the gate has it. Nobody else may use the row.
    ///
    /// # Safety
    /// The gate stays mapped for as long as the slots are used.
    pub(crate) unsafe fn new(gate: Gate, row: usize) -> Self {
        gate.slots.chunks_exact(ROW).nth(row).map_or_else(Self::none, |slots| Self {
            row: slots.as_ptr().expose_provenance(),
            threads: Default::default(),
        })
    }

    /// The calling thread's slot, if it has taken one.
    #[inline(always)]
    pub(crate) fn find(&self) -> Option<&Slot> {
        let token = thread_token();
        let is_ours = |it: &AtomicUsize| it.load(Ordering::Relaxed) == token;
        if is_ours(&self.threads[0]) {
            return Some(self.slot(0));
        }
        std::hint::cold_path();
        self.threads.iter().position(is_ours).map(|index| self.slot(index))
    }

    #[inline(always)]
    pub(crate) fn find_or_take(&self) -> Option<&Slot> {
        self.find().or_else(|| self.take())
    }

    #[cold]
    fn take(&self) -> Option<&Slot> {
        let relaxed = Ordering::Relaxed;
        let take = |it: &AtomicUsize| {
            it.load(relaxed) == 0
                && it.compare_exchange(0, thread_token(), relaxed, relaxed).is_ok()
        };
        self.threads.iter().position(take).map(|index| self.slot(index))
    }

    /// A slot that a thread has taken.
    #[inline(always)]
    fn slot(&self, index: usize) -> &Slot {
        // SAFETY: only the slots of a whole row can be taken, and `new` was promised that it lasts.
        unsafe {
            std::hint::assert_unchecked(self.row != 0);
            &*std::ptr::with_exposed_provenance::<Slot>(self.row).add(index)
        }
    }
}
