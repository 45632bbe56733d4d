//! Prompting a peer that holds a send up because its application is computing.
//!
//! A posted receive costs its rank nothing until then. The peer is prompted once writing to it has come
//! to a halt, and then reads its channels in the background. Prompts are repeated, since one may
//! overtake the record that it is about. So all accesses here can be Relaxed and not atomic updates: a
//! lost one costs a needless prompt, or delays one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use farside_core::host;

use super::Messaging;

/// Times are in nanoseconds. A prompt costs the peer two thread switches, so a send waits this long
/// first.
const PATIENCE: u64 = 250_000;
const REPEAT_AFTER: u64 = 50_000_000;
/// Most waits are over before the clock is worth reading.
const POLLS_WITHOUT_CLOCK: u32 = 32;
/// With no peer awaited, the timer only makes up for a lost update.
const IDLE_POLLS: u32 = 1 << 12;

/// Values of [`Awaited`] that are no time.
const NO: u64 = 0;
const UNTIMED: u64 = 1;

/// Whether sends wait for a peer, and if so when to prompt it.
#[derive(Default)]
pub(super) struct Awaited(AtomicU64);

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
    /// How many polls pass before the next reads the clock.
    polls: AtomicU32,
    /// When to look at the peers again.
    due: AtomicU64,
}

impl Messaging {
    /// Notes that something has been written or queued which only the peer can complete.
    #[inline]
    pub(super) fn await_peer(&self, awaited: &Awaited) {
        awaited.0.store(UNTIMED, Relaxed);
        let polls = &self.prompt_timer.polls;
        polls.store(polls.load(Relaxed).min(POLLS_WITHOUT_CLOCK), Relaxed);
    }

    #[inline]
    pub(super) fn prompt_if_due(&self) {
        match self.prompt_timer.polls.load(Relaxed) {
            0 => self.check_prompt_clock(),
            polls => self.prompt_timer.polls.store(polls - 1, Relaxed),
        }
    }

    /// Prompts the peers that are due. For a caller that `has_waited` already, so are the newest.
    pub fn prompt(&self, has_waited: bool) {
        let (now, mut is_any_awaited) = (host::now().as_nanos() as u64, false);
        self.prompt_timer.due.store(now + PATIENCE, Relaxed);
        for (rank, peer) in self.peers.iter().filter(|(rank, _)| *rank != self.rank()) {
            let due = peer.awaited.0.load(Relaxed);
            is_any_awaited |= due != NO;
            // Unlike the other updates, this one must not undo a `clear`.
            let put_off =
                |from, to| peer.awaited.0.compare_exchange(from, to, Relaxed, Relaxed).is_ok();
            if due == UNTIMED && !has_waited {
                put_off(due, now + PATIENCE);
            } else if (UNTIMED..=now).contains(&due) && put_off(due, now + REPEAT_AFTER) {
                // A lost peer fails the sends by itself.
                if !self.endpoint().request_progress(rank).unwrap_or(true) {
                    put_off(now + REPEAT_AFTER, now + PATIENCE);
                }
            }
        }
        self.prompt_timer.polls.store(if is_any_awaited { 0 } else { IDLE_POLLS }, Relaxed);
    }

    #[inline(never)]
    fn check_prompt_clock(&self) {
        if host::now().as_nanos() as u64 >= self.prompt_timer.due.load(Relaxed) {
            self.prompt(false);
        }
    }
}
