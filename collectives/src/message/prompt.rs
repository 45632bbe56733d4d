//! Prompting a peer that holds a send up because its application is computing.
//!
//! A posted receive costs its rank nothing until then. The peer is prompted once for each time that
//! writing to it comes to a halt, and then reads its channels in the background. All accesses here are
//! Relaxed and not atomic updates: a lost one costs a needless prompt, or delays one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use farside_core::host;

use super::Messaging;

/// A prompt costs the peer two thread switches, so a send waits once or twice this long first.
const PATIENCE_NANOSECONDS: u64 = 250_000;
/// Most waits are over before the clock is worth reading.
const POLLS_WITHOUT_CLOCK: u32 = 32;

const NO: u8 = 0;
const FRESH: u8 = 1;
const OVERDUE: u8 = 2;
const PROMPTED: u8 = 3;

/// Whether sends wait for a peer, and for how long they have.
#[derive(Default)]
pub(super) struct Awaited(AtomicU8);

impl Awaited {
    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed) != NO
    }

    #[inline]
    pub fn clear(&self) {
        self.0.store(NO, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct PromptTimer {
    /// 0 while no peer needs a prompt, and otherwise 1 more than the polls since.
    polls: AtomicU32,
    due: AtomicU64,
}

impl Messaging {
    /// Notes that something has been written or queued which only the peer can complete.
    #[inline]
    pub(super) fn await_peer(&self, awaited: &Awaited) {
        awaited.0.store(FRESH, Relaxed);
        if self.prompt_timer.polls.load(Relaxed) == 0 {
            self.prompt_timer.polls.store(1, Relaxed);
        }
    }

    #[inline]
    pub(super) fn prompt_if_due(&self) {
        match self.prompt_timer.polls.load(Relaxed) {
            0 => {}
            polls @ ..POLLS_WITHOUT_CLOCK => self.prompt_timer.polls.store(polls + 1, Relaxed),
            _ => self.check_prompt_clock(),
        }
    }

    /// Prompts the peers that are overdue, or with `is_urgent` all that are awaited.
    pub fn prompt(&self, is_urgent: bool) {
        self.prompt_timer.polls.store(0, Relaxed);
        for (rank, peer) in self.peers.iter() {
            let state = peer.awaited.0.load(Relaxed);
            if state == NO || state == PROMPTED {
                continue;
            }
            let is_due = is_urgent || state == OVERDUE;
            // A lost peer fails the sends by itself.
            let is_prompted = rank == self.rank()
                || is_due && self.endpoint().request_progress(rank).unwrap_or(true);
            // The state may have been made fresh meanwhile, which is rare and must not be lost.
            _ = peer.awaited.0.compare_exchange(
                state,
                if is_prompted { PROMPTED } else { OVERDUE },
                Relaxed,
                Relaxed,
            );
            if !is_prompted {
                self.prompt_timer.polls.store(POLLS_WITHOUT_CLOCK, Relaxed);
            }
        }
    }

    #[inline(never)]
    fn check_prompt_clock(&self) {
        let now = host::now().as_nanos() as u64;
        if now >= self.prompt_timer.due.load(Relaxed) {
            self.prompt_timer.due.store(now + PATIENCE_NANOSECONDS, Relaxed);
            self.prompt(false);
        }
    }
}
