//! Which thread announces its updates in which slot of a [gate](super::gate).

use std::sync::atomic::{AtomicUsize, Ordering};

use farside_core::arch::thread_token;

use super::gate::{Gate, Slot};

/// The slots in one row of a gate. Each origin on the node has a row, and so has the target's service.
pub(crate) const ROW: usize = 4;
/// Marks a slot that does not exist. No thread has this token.
const BLOCKED: usize = usize::MAX;

/// Who uses a gate: its name in a stripe's lock, and its row of slots.
#[derive(Clone, Copy)]
pub(crate) struct Holder {
    name: u32,
    row: usize,
}

impl Holder {
    /// The threads that serve the target's requests.
    pub(crate) const SERVICE: Self = Self { name: 1, row: 0 };

    /// The window's rank `rank`, before which it has so many ranks of the same node.
    pub(crate) fn origin(rank: usize, neighbours_before: usize) -> Self {
        Self { name: rank as u32 + 2, row: 1 + neighbours_before }
    }

    /// Frees what it has in `gate`, now that it has died. `own` are the caller's slots there.
    pub(crate) fn evict(self, gate: Gate, own: &Slots) {
        gate.slots.chunks_exact(ROW).nth(self.row).into_iter().flatten().for_each(Slot::clear);
        gate.take_over(self.name, own.holder);
    }
}

/// The first threads to ask keep a row's slots, and any others take the stripe's lock.
pub(crate) struct Slots {
    /// The address of the row.
    row: usize,
    /// Their [`Holder`]'s name.
    pub(crate) holder: u32,
    /// Relaxed: a thread finds only its own token, which it stored itself.
    threads: [AtomicUsize; ROW],
}

impl Slots {
    /// Slots that no thread ever gets.
    pub(crate) fn none(holder: Holder) -> Self {
        Self { row: 0, holder: holder.name, threads: [BLOCKED; ROW].map(AtomicUsize::new) }
    }

    /// Those of the holder's row, if the gate has it. Nobody else may use the row.
    ///
    /// # Safety
    /// The gate stays mapped for as long as the slots are used.
    pub(crate) unsafe fn new(gate: Gate, holder: Holder) -> Self {
        gate.slots.chunks_exact(ROW).nth(holder.row).map_or(Self::none(holder), |slots| Self {
            holder: holder.name,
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
