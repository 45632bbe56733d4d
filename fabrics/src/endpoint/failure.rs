//! What the endpoint does when a peer ends.
//!
//! A peer *departs* by saying goodbye, and *fails* by ending in any other way. Either ends only what
//! depends on that peer, if the job survives deaths or the peer is of another job. Otherwise a loss is
//! *fatal*: it ends every wait from then on.
//!
//! A rank that learns of a failure in its job passes on all that it knows of, to the living ranks at
//! distances 1, 2, 4 and so on. So one witness is enough, whoever else dies meanwhile.

use std::sync::atomic::Ordering;

use bytemuck::{cast_slice, pod_read_unaligned};
use farside_core::{Error, Group, Rank, Result, error};

use super::Endpoint;
use super::frame::Kind;
use super::health::End;
use super::peers::{Answer, CompletionMode};
use super::poller::{Chore, Poller};
use super::stall::Stall;
use crate::{ProcessName, log};

impl Endpoint {
    /// The fatal failure, if there has been one.
    #[inline]
    pub fn check_health(&self) -> Result<()> {
        self.peers.health.check()
    }

    /// [`Self::check_health`], which also fails if `peer` has ended.
    #[inline]
    pub fn check_peer(&self, peer: Rank) -> Result<()> {
        self.peers.health.check_peer(peer)
    }

    /// [`Self::check_health`], which also fails if a member of `group` has failed.
    #[inline]
    pub fn check_group(&self, group: &Group) -> Result<()> {
        match self.failure_count() {
            0 => self.check_health(),
            _ => {
                self.failed_in(group).first().map_or(self.check_health(), |&it| self.check_peer(it))
            }
        }
    }

    /// [`Self::check_group`] for all ranks of the job.
    #[inline]
    pub fn check_job(&self) -> Result<()> {
        self.check_group(&Group::world(self.job().size))
    }

    /// Whether `peer` has ended without a goodbye.
    #[inline]
    pub fn has_failed(&self, peer: Rank) -> bool {
        self.peers.health.has_failed(peer)
    }

    /// Whether it has ended in any way.
    #[inline]
    pub fn has_ended(&self, peer: Rank) -> bool {
        self.peers.health.has_ended(peer)
    }

    /// How many peers have failed.
    #[inline]
    pub fn failure_count(&self) -> usize {
        self.peers.health.failed.load(Ordering::Acquire)
    }

    /// How many have ended.
    #[inline]
    pub fn end_count(&self) -> usize {
        self.peers.health.ended.load(Ordering::Acquire)
    }

    /// The peers that have ended, but for the first `known` of them. It is `None` until a poll has made sure
    /// that nothing more of theirs can land.
    pub fn ended_after(&self, known: usize) -> Option<Vec<Rank>> {
        let [ended, failed] = &*self.peers.health.lists.lock();
        let is_done = |poller: &Poller| poller.disconnects.load(Ordering::Acquire) == failed.len();
        let is_quiet = is_done(&self.node_poller)
            && self.network().is_none_or(|_| is_done(&self.network_poller));
        is_quiet.then(|| ended[known..].into())
    }

    /// The peers that have failed, in the order in which this rank learned of that.
    #[cold]
    pub fn failed(&self) -> Vec<Rank> {
        self.peers.health.lists.lock()[1].clone()
    }

    /// Those of [`Self::failed`] that are in `group`.
    #[cold]
    pub fn failed_in(&self, group: &Group) -> Vec<Rank> {
        let lists = self.peers.health.lists.lock();
        lists[1].iter().copied().filter(|&peer| group.contains(peer)).collect()
    }

    /// Ends the waits that `error` may keep from ever ending: those for the peer that it says is lost,
    /// if the job outlives that, and otherwise all from now on.
    #[cold]
    pub fn fail_waits(&self, error: Error) {
        if !self.note_loss(&error) {
            self.fail_all_waits(error);
        }
    }

    /// Makes `error` fatal.
    #[cold]
    pub fn fail_all_waits(&self, error: Error) {
        let fatal = &self.peers.health.fatal;
        if fatal.get().is_none() {
            log!(self.job(), Error, Connection, "{error}");
        }
        self.peers.fail_all_replies(fatal.get_or_init(|| error));
        self.wake_waiters_if(true);
    }

    /// Takes note that `peer` has died, on the word of a witness.
    #[cold]
    pub fn declare_dead(&self, peer: Rank) {
        self.end_peer(peer, End { error: self.job().death_of(peer), is_failure: true });
    }

    /// Makes sure that `peer` knows of every failure that this rank does, and so serves no more
    /// requests of the dead.
    pub fn share_failures(&self, peer: Rank) -> Result<()> {
        let names = self.names_of(self.failed().into_iter());
        let describe = || Stall::new(format!("rank {peer} to hear of a death"));
        self.completing_as(describe, |done| {
            names.iter().try_for_each(|names| {
                let mode = CompletionMode::ByReply(Answer::empty(done));
                // SAFETY: the reply is empty, and the completion outlives the wait.
                unsafe { self.send(peer, Kind::Deaths, &[names], mode) }
            })
        })
    }

    /// Ends just the peer that `error` says is lost, if the job outlives that. Says whether it does.
    #[cold]
    pub(super) fn note_loss(&self, error: &Error) -> bool {
        let job = self.job();
        let is_survivable = |&peer: &Rank| {
            peer != job.rank && (job.settings.survive || job.is_foreign(peer) || job.is_loose())
        };
        let Some(peer) = error.lost_rank().filter(is_survivable) else { return false };
        // The ranks of a loose job leave without a word, and its launcher ends it if one dies.
        let is_failure = !job.is_loose() || job.is_foreign(peer);
        if self.end_peer(peer, End { error: error.clone(), is_failure }) && job.settings.survive {
            self.peers.health.suspects.lock().push(peer);
        }
        true
    }

    /// Passes on the error of an operation, after which nothing is in flight to a peer that it says is
    /// lost. A handler may not call it.
    #[cold]
    pub(super) fn after_loss(&self, error: Error) -> Error {
        if let (true, Some(peer), Some(network)) =
            (self.note_loss(&error), error.lost_rank(), &self.peers.network)
        {
            network.fabric.disconnect(peer, &error);
        }
        error
    }

    /// Serves [`Kind::Deaths`].
    pub(super) fn hear_of_deaths(&self, from: Rank, names: &[u8]) {
        let (job, names) = (self.job(), names.chunks_exact(size_of::<ProcessName>()));
        for dead in names.filter_map(|name| job.rank_of(pod_read_unaligned(name))) {
            if dead == job.rank {
                job.abort(&error!(Other, "rank {from} takes it for dead"));
            }
            self.declare_dead(dead);
        }
    }

    /// Serves [`Kind::Goodbye`].
    pub(super) fn hear_goodbye(&self, from: Rank) {
        let error =
            self.job().lost(from, format_args!("rank {from}, of another job, has finalized"));
        self.end_peer(from, End { error, is_failure: false });
    }

    /// Tells the processes of other jobs that this one's end is no failure.
    pub(super) fn say_goodbye(&self) {
        let describe = || Stall::new("the processes of other jobs to hear that it is leaving");
        // One that does not hear it has ended first.
        _ = self.completing_as(describe, |done| {
            for peer in self.job().foreigners().filter(|&peer| !self.has_ended(peer)) {
                let mode = CompletionMode::ByReply(Answer::empty(done));
                // SAFETY: the reply is empty, and the completion outlives the wait.
                _ = unsafe { self.send(peer, Kind::Goodbye, &[], mode) };
            }
            Ok(())
        });
    }

    /// Says whether that is news. It calls no fabric, so a handler may call it.
    fn end_peer(&self, peer: Rank, end: End) -> bool {
        let (job, error, is_failure) = (self.job(), end.error.clone(), end.is_failure);
        if !self.peers.health.record(peer, end) {
            return false;
        }
        self.peers.fail_replies(peer, &error);
        let was_guest = job.is_foreign(peer) && job.is_neighbour(peer);
        job.roster.guests.fetch_sub(was_guest.into(), Ordering::Relaxed);
        if is_failure {
            log!(job, Warn, Connection, "{error}");
            self.node_poller.add_chore(&self.peers.node, Chore::Disconnect(peer, error.clone()));
            if let Some(network) = &self.peers.network {
                self.network_poller.add_chore(network, Chore::Disconnect(peer, error));
            }
            self.server.service.get().inspect(|service| service.on_failure(self, peer));
            self.pass_on_deaths();
        }
        self.progress_in_background();
        self.wake_waiters_if(true)
    }

    fn pass_on_deaths(&self) {
        let job = self.job();
        let names = self.names_of(self.failed().into_iter().filter(|&peer| !job.is_foreign(peer)));
        let distances = (0..usize::BITS).map(|it| 1 << it).take_while(|&it| it < job.size);
        let mut peers = Vec::from_iter(distances.filter_map(|it| self.living_from(it).next()));
        peers.dedup();
        for (peer, names) in peers.into_iter().flat_map(|it| names.iter().map(move |n| (it, n))) {
            self.send_later(peer, Kind::Deaths, names.clone());
        }
    }

    /// The job's ranks that have not ended, from `distance` places after this one, round to this one.
    pub(super) fn living_from(&self, distance: usize) -> impl Iterator<Item = Rank> {
        let job = self.job();
        (distance..job.size).map(|it| (job.rank + it) % job.size).filter(|&it| !self.has_ended(it))
    }

    /// The names of these peers, as the bodies of frames that any fabric takes.
    fn names_of(&self, peers: impl Iterator<Item = Rank>) -> Vec<Vec<u8>> {
        const PER_FRAME: usize = 128;
        let names = Vec::from_iter(peers.map(|peer| self.job().name_of(peer)));
        names.chunks(PER_FRAME).map(|names| cast_slice(names).into()).collect()
    }
}
