//! Ending the transfers that a death or a revocation keeps from completing.
//!
//! A peer's end is *settled* once all that it had sent has been matched or stored. From then on,
//! transfers with that peer fail. So do the collectives of a communicator with a failed member, and all
//! transfers of one that is revoked.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use farside_core::{Error, ErrorClass, Lock, PeerTable, Rank, Result};
use farside_rma::one_sided::{Atomic, Domain};

use super::wire::{self, Shape};
use super::{Context, Messaging};

#[derive(Default)]
pub(super) struct Interruptions {
    /// Whether there are any. Relaxed: it is set before the locks of the queues are taken, and read
    /// under them.
    any: AtomicBool,
    settled: PeerTable<Error>,
    /// By id. It keeps those of communicators that this rank has freed, or has yet to make.
    of_comms: Lock<BTreeMap<u64, Error>>,
}

impl Messaging {
    /// Whether a peer's end has ever been settled, or a communicator revoked.
    #[inline]
    pub fn has_interruptions(&self) -> bool {
        self.interruptions.any.load(Ordering::Relaxed)
    }

    /// Why a transfer in `context` with `peer` cannot complete, if it cannot.
    #[inline]
    pub fn interruption(&self, context: Context, peer: Option<Rank>) -> Option<Error> {
        self.has_interruptions().then(|| self.find_interruption(context, peer))?
    }

    #[cold]
    fn find_interruption(&self, context: Context, peer: Option<Rank>) -> Option<Error> {
        let applies =
            |error: &Error| error.class() == ErrorClass::Revoked || context.involves_all();
        self.interruption_of(context.id()).filter(applies).or_else(|| self.settled_end(peer?))
    }

    /// Why the collectives of the communicator with this id fail, if they do.
    pub fn interruption_of(&self, comm: u64) -> Option<Error> {
        self.interruptions.of_comms.lock().get(&comm).cloned()
    }

    /// The error for transfers with `peer`, if its end is settled.
    #[inline]
    pub fn settled_end(&self, peer: Rank) -> Option<Error> {
        self.has_interruptions().then(|| self.interruptions.settled.get(peer).cloned())?
    }

    /// Notes why a communicator's collectives fail from now on. A revocation outranks a death.
    pub fn interrupt_comm(&self, comm: u64, why: &Error) {
        let mut of_comms = self.interruptions.of_comms.lock();
        let known = of_comms.entry(comm).or_insert_with(|| why.clone());
        if known.class() != ErrorClass::Revoked && why.class() == ErrorClass::Revoked {
            *known = why.clone();
        }
        self.interruptions.any.store(true, Ordering::Relaxed);
    }

    /// Settles the end of `peer`, of which nothing more can land. Says whether it could.
    #[cold]
    pub fn settle(&self, peer: Rank) -> Result<bool> {
        let (endpoint, is_near) = (self.endpoint(), self.endpoint().job().is_neighbour(peer));
        let inbox = &self.inboxes[usize::from(!is_near)];
        let (turn, mark) = (inbox.turn(), inbox.mark());
        self.poll();
        let has_records = self.rings.with_records().any(|ring| ring.peer == peer);
        if has_records || !inbox.has_reached(mark) {
            return Ok(false);
        }
        if turn >> wire::HOLDER_SHIFT == peer as u64 + 1 {
            let Some(position) = inbox.wipe_unfinished() else { return Ok(false) };
            let (shape, domain) = match is_near {
                true => (Shape::NEAR_INBOX, Domain::Cpu),
                false => (Shape::FAR_INBOX, endpoint.far_domain()),
            };
            let (own, free) = (endpoint.open_own_bootstrap(domain)?, position / wire::CELL as u64);
            // SAFETY: the segment is exposed for as long as the job runs.
            unsafe {
                endpoint.at(&own).fetch(shape.start + wire::TURN, Atomic::compare_swap(turn, free))
            }?;
        }
        let why = endpoint.check_peer(peer).expect_err("it has ended");
        self.interruptions.settled.get_or_insert(peer, || why);
        self.interruptions.any.store(true, Ordering::Relaxed);
        Ok(true)
    }

    /// Ends the transfers under way that have an [`Self::interruption`].
    #[cold]
    pub fn end_interrupted(&self) {
        for matcher in &self.matchers {
            matcher.fail_posted(|receive| self.interruption(receive.key.context, receive.sender()));
        }
        for (rank, peer) in self.peers.iter() {
            self.interrupt_sends(rank);
            self.settled_end(rank).inspect(|why| peer.incoming.lock().fail_all(why));
        }
    }
}
