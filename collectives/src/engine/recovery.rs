//! What the hook does when a peer has ended, a communicator is revoked or an agreement can go on.
//!
//! The flags here are Relaxed. They only tell when to take the lock, or to look at what that guards.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use farside_core::{ErrorClass, Group, Lock, Rank, Result, error};

use super::agreement::{Agreements, Ballot, Name};
use super::{CommState, Engine, Reserved, id};
use crate::message::Notice;

#[derive(Default)]
pub(super) struct Recovery {
    state: Lock<State>,
    /// How many peers' ends are settled.
    settled: AtomicUsize,
    has_agreements: AtomicBool,
    /// Whether a communicator that was revoked before this rank had it is yet to be looked at.
    is_due: AtomicBool,
}

#[derive(Default)]
struct State {
    agreements: Agreements,
    /// The revocations that this rank has only been told of, by communicator, and by whom. If that rank
    /// dies it may not have told everybody, so this one does.
    unspread: BTreeMap<u64, Rank>,
}

impl Engine {
    /// Says whether anything happened.
    #[inline]
    pub(super) fn recover_if_due(&self) -> bool {
        let Recovery { settled, is_due, .. } = &self.recovery;
        let has_news = self.endpoint().end_count() != settled.load(Relaxed);
        (has_news | self.messaging.has_notices() | is_due.load(Relaxed)) && self.recover()
    }

    /// Whether a survivor may need this rank's answer while its application computes.
    pub(super) fn has_recovery_work(&self) -> bool {
        let Recovery { settled, has_agreements, .. } = &self.recovery;
        let ends = self.endpoint().end_count();
        ends != settled.load(Relaxed) || ends != 0 && has_agreements.load(Relaxed)
    }

    /// Revokes a communicator, here at once.
    pub(crate) fn revoke(&self, comm: &CommState) {
        let mut state = self.recovery.state.lock();
        if !comm.is_revoked.load(Relaxed) {
            self.note_revocation(&mut state, comm.id.load(Relaxed), self.messaging.rank());
            self.spread_revocations(&mut state);
        }
    }

    /// Begins an agreement, and returns where its decision will be.
    pub(crate) fn agree(
        &self,
        name: Name,
        members: Group,
        ballot: Ballot,
    ) -> Arc<OnceLock<Ballot>> {
        let agreements = &mut self.recovery.state.lock().agreements;
        let decision = agreements.begin(name, members, ballot);
        agreements.advance(&self.messaging);
        self.recovery.has_agreements.store(!agreements.is_empty(), Relaxed);
        decision
    }

    /// Tells a communicator that has just got its id of what has happened before.
    #[inline]
    pub(crate) fn catch_up(&self, comm: &CommState) {
        if self.messaging.has_interruptions() {
            self.review(comm);
            self.recovery.is_due.fetch_or(comm.is_revoked.load(Relaxed), Relaxed);
        }
    }

    #[cold]
    fn recover(&self) -> bool {
        let Some(mut state) = self.recovery.state.try_lock() else { return false };
        let is_due = self.recovery.is_due.swap(false, Relaxed);
        let has_settled =
            self.settle_ends().map_err(|it| self.endpoint().fail_all_waits(it)) == Ok(true);
        let notices = self.messaging.take_notices();
        let has_news = is_due || has_settled || !notices.is_empty();
        for (from, comm, notice) in notices {
            match notice {
                Notice::Revoke => self.note_revocation(&mut state, comm, from),
                Notice::Agreement(serial, step) => {
                    state.agreements.receive(&self.messaging, from, (comm, serial), &step)
                }
            }
        }
        self.spread_revocations(&mut state);
        state.agreements.advance(&self.messaging);
        self.recovery.has_agreements.store(!state.agreements.is_empty(), Relaxed);
        has_news
    }

    /// Says whether there were any.
    fn settle_ends(&self) -> Result<bool> {
        let (settled, endpoint) = (&self.recovery.settled, self.endpoint());
        let (before, mut has_failure) = (settled.load(Relaxed), false);
        for peer in endpoint.ended_after(before).unwrap_or_default() {
            if !self.messaging.settle(peer)? {
                break;
            }
            settled.fetch_add(1, Relaxed);
            has_failure |= endpoint.has_failed(peer);
        }
        if has_failure {
            self.registry.all().iter().for_each(|comm| self.review(comm));
        }
        let has_settled = settled.load(Relaxed) != before;
        if has_settled {
            self.messaging.end_interrupted();
        }
        Ok(has_settled)
    }

    /// Brings a communicator's flags up to date.
    fn review(&self, comm: &CommState) {
        let (comm_id, endpoint) = (comm.id.load(Relaxed), self.endpoint());
        if comm_id == id(0, Reserved::Unsettled as u64) {
            return;
        }
        let mut failed = endpoint.failed().into_iter().filter(|&peer| comm.has_member(peer));
        if let Some(why) = failed.find_map(|peer| self.messaging.settled_end(peer)) {
            self.messaging.interrupt_comm(comm_id, &why);
            // It is of another job, and may have died in the middle of writing to this rank.
            if !endpoint.job().settings.survive && comm.is_connected.load(Relaxed) {
                endpoint.fail_all_waits(why);
            }
        }
        if let Some(why) = self.messaging.interruption_of(comm_id) {
            comm.is_revoked.fetch_or(why.class() == ErrorClass::Revoked, Relaxed);
            comm.is_interrupted.store(true, Relaxed);
        }
    }

    fn note_revocation(&self, state: &mut State, comm: u64, by: Rank) {
        let messaging = &self.messaging;
        if messaging.interruption_of(comm).is_some_and(|it| it.class() == ErrorClass::Revoked) {
            return;
        }
        messaging.interrupt_comm(comm, &error!(Revoked, "rank {by} has revoked the communicator"));
        self.registry.find(comm).inspect(|comm| self.review(comm));
        state.unspread.insert(comm, by);
        messaging.end_interrupted();
        messaging.wake();
    }

    fn spread_revocations(&self, state: &mut State) {
        let (endpoint, own) = (self.endpoint(), self.messaging.rank());
        state.unspread.retain(|&comm_id, &mut by| {
            let is_up_to_us = by == own || endpoint.has_failed(by);
            let Some(comm) = is_up_to_us.then(|| self.registry.find(comm_id)).flatten() else {
                return true;
            };
            let others = comm.groups.iter().flat_map(Group::iter).filter(|&peer| peer != own);
            others.for_each(|peer| self.messaging.send_notice(peer, comm_id, &Notice::Revoke));
            false
        });
    }
}
