//! Which thread announces its updates in which slot of a gate.

use std::sync::atomic::{AtomicUsize, Ordering};

use farside_core::arch::thread_token;

use super::gate::{Gate, Slot};

/// The slots in one row of a gate. Each origin on the node has a row, and so has the target's service.
pub(crate) const ROW: usize = 4;
/// Fills a seat that has no slot. No thread has this token.
const BLOCKED: usize = usize::MAX;

/// The first threads to ask keep a row's slots, and any others take the stripe's lock.
pub(crate) struct Seats {
    /// The address of the row.
    slots: usize,
    /// Relaxed: a thread finds only its own token, which it stored itself.
    threads: [AtomicUsize; ROW],
}

impl Seats {
    /// Seats that no thread ever gets.
    pub(crate) fn none() -> Self {
        Self { slots: 0, threads: [BLOCKED; ROW].map(AtomicUsize::new) }
    }

    /// Those of this row, if the gate has it. Nobody else may use the row.
    ///
    /// # Safety
    /// The gate stays mapped for as long as the seats are used.
    pub(crate) unsafe fn new(gate: Gate, row: usize) -> Self {
        gate.slots.chunks_exact(ROW).nth(row).map_or_else(Self::none, |slots| Self {
            slots: slots.as_ptr().expose_provenance(),
            threads: Default::default(),
        })
    }

    /// The calling thread's slot, if it has taken one.
    #[inline(always)]
    pub(super) fn find(&self) -> Option<&Slot> {
        let token = thread_token();
        let is_ours = |it: &AtomicUsize| it.load(Ordering::Relaxed) == token;
        if is_ours(&self.threads[0]) {
            return Some(self.slot(0));
        }
        std::hint::cold_path();
        self.threads.iter().position(is_ours).map(|seat| self.slot(seat))
    }

    #[inline(always)]
    pub(super) fn find_or_take(&self) -> Option<&Slot> {
        self.find().or_else(|| self.take())
    }

    #[cold]
    fn take(&self) -> Option<&Slot> {
        let relaxed = Ordering::Relaxed;
        let take = |it: &AtomicUsize| {
            it.load(relaxed) == 0
                && it.compare_exchange(0, thread_token(), relaxed, relaxed).is_ok()
        };
        self.threads.iter().position(take).map(|seat| self.slot(seat))
    }

    /// The slot of a seat that a thread has taken.
    #[inline(always)]
    fn slot(&self, seat: usize) -> &Slot {
        // SAFETY: only the seats of a whole row can be taken, and `new` was promised that it lasts.
        unsafe { &*std::ptr::with_exposed_provenance::<Slot>(self.slots).add(seat) }
    }
}
