//! Going on after a death: finding out who has died, revoking, agreeing and shrinking.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use farside_core::{Group, Rank, Result};

use super::{CollectiveId, Comm, Request};
use crate::engine::Ballot;
use crate::message::Traffic;
use crate::task::until;
use crate::{Pattern, Source, Tag};

impl Comm {
    /// Makes every operation on it fail but for agreeing and shrinking, here at once and on the other
    /// ranks soon. Those that wait end too.
    pub fn revoke(&self) {
        self.engine().revoke(&self.0.state);
    }

    /// Whether this rank knows it to be revoked. This makes no progress.
    #[inline(always)]
    pub fn is_revoked(&self) -> bool {
        self.0.state.is_revoked.load(Relaxed)
    }

    /// Fails if it is revoked.
    #[inline(always)]
    pub fn check_revoked(&self) -> Result<()> {
        if self.is_revoked() { self.check_whole() } else { Ok(()) }
    }

    /// Fails if it is revoked, or a member has died.
    #[inline]
    pub fn check_whole(&self) -> Result<()> {
        if !self.0.state.is_interrupted.load(Relaxed) {
            return Ok(());
        }
        std::hint::cold_path();
        self.engine().messaging.interruption_of(self.id()).map_or(Ok(()), Err)
    }

    /// The members that this rank knows to have died, in the order in which it learned of that.
    pub fn failed(&self) -> Group {
        let mut failed = self.engine().endpoint().failed();
        failed.retain(|&peer| self.0.state.has_member(peer));
        Group::from_ranks(failed)
    }

    /// Acknowledges the first `count` of [`Self::failed`], so that they no longer fail agreements and
    /// receives from any source. Returns how many are acknowledged now.
    pub fn acknowledge(&self, count: usize) -> usize {
        let count = count.min(self.failed().size());
        self.0.acknowledged.fetch_max(count, Relaxed).max(count)
    }

    /// Those that are acknowledged.
    pub fn acknowledged(&self) -> Group {
        Group::from_ranks(self.failed().iter().take(self.0.acknowledged.load(Relaxed)).collect())
    }

    /// Fails if a receive from any source may be waiting for a rank that has died.
    #[inline]
    pub(super) fn check_acknowledged(&self) -> Result<()> {
        if self.0.state.is_interrupted.load(Relaxed) { self.find_unacknowledged() } else { Ok(()) }
    }

    #[cold]
    fn find_unacknowledged(&self) -> Result<()> {
        let (failed, messaging) = (self.failed(), &self.engine().messaging);
        let new = failed.iter().skip(self.0.acknowledged.load(Relaxed));
        new.filter(|&peer| self.peers().contains(peer))
            .find_map(|it| messaging.settled_end(it))
            .map_or(Ok(()), Err)
    }

    /// Fails if no further message can match `pattern`, or it is unsure whether one will.
    pub(super) fn check_source(&self, pattern: Pattern) -> Result<()> {
        match pattern.source {
            Source::Rank(rank) => {
                let end = self.engine().messaging.settled_end(self.peers().job_rank(rank));
                end.map_or(Ok(()), Err)
            }
            Source::Any => self.check_acknowledged(),
            Source::Null => Ok(()),
        }
    }

    /// Begins to agree on the bitwise and of the survivors' flags, or between two groups on that of the
    /// other's. `deliver` gets it. The request then fails, on all survivors alike, if a member has died
    /// and not all have acknowledged that. Collective, even once it is revoked.
    pub fn start_agree(&self, flag: u32, deliver: impl FnOnce(u32) + Send + 'static) -> Request {
        self.start_agreement("an agreement", flag, move |comm, members, decision| {
            deliver(decision.flags[comm.remote_group().map_or(0, |_| 1 - comm.side())]);
            let new = decision.failed.difference(&decision.acknowledged).next();
            new.map_or(Ok(()), |&it| {
                Err(comm.engine().endpoint().job().death_of(members.job_rank(it)))
            })
        })
    }

    /// [`Self::start_agree`] and its wait. The flag is agreed even if there is an error.
    pub fn agree(&self, flag: u32) -> (u32, Result<()>) {
        let agreed = Arc::<OnceLock<u32>>::default();
        let slot = Arc::clone(&agreed);
        let status = self.start_agree(flag, move |flag| _ = slot.set(flag)).wait();
        (*agreed.get().unwrap_or(&flag), status.checked().map(drop))
    }

    /// Begins to make a communicator of the survivors, which `deliver` gets. Collective, even once this
    /// one is revoked.
    pub fn start_shrink(
        &self,
        deliver: impl FnOnce(Self) -> Result<()> + Send + 'static,
    ) -> Request {
        self.start_agreement("a shrink", 0, move |comm, members, decision| {
            let dead =
                Group::from_ranks(decision.failed.iter().map(|&it| members.job_rank(it)).collect());
            let remote = comm.remote_group().map(|it| it.difference(&dead));
            deliver(comm.derive(decision.id, comm.group().difference(&dead), remote))
        })
    }

    /// [`Self::start_shrink`] and its wait.
    pub fn shrink(&self) -> Result<Self> {
        let shrunk = Arc::<OnceLock<Self>>::default();
        let slot = Arc::clone(&shrunk);
        let request = self.start_shrink(move |comm| Ok(_ = slot.set(comm)));
        request.wait().checked().map(|_| shrunk.wait().clone())
    }

    fn start_agreement(
        &self,
        name: &'static str,
        flag: u32,
        conclude: impl FnOnce(&Self, &Group, &Ballot) -> Result<()> + Send + 'static,
    ) -> Request {
        let (comm, members) = (self.clone(), self.members_in_order());
        let indices = |of: Group| of.iter().filter_map(|peer| members.index_of(peer)).collect();
        let mut flags = [u32::MAX; 2];
        flags[self.side()] = flag;
        let (acknowledged, failed) = (indices(self.acknowledged()), indices(self.failed()));
        let ballot =
            Ballot { flags, id: self.engine().fresh_id(), failed, acknowledged, oldest: 0 };
        let serial = self.0.agreements.fetch_add(1, Relaxed) as Tag & Tag::MAX;
        if let Some(checker) = self.engine().runtime().checker() {
            // Votes are no messages, and carry no clock.
            members.iter().for_each(|peer| checker.acknowledging(peer));
        }
        let decision = self.engine().agree((self.id(), serial), members.clone(), ballot);
        let schedule = async move {
            let check = || comm.engine().endpoint().check_health();
            until(|| decision.get().is_some() || check().is_err()).await;
            decision.get().map_or_else(check, |it| conclude(&comm, &members, it)).into()
        };
        // Like persistent collectives, agreements are not in the order of the others.
        let id = CollectiveId { name, traffic: Traffic::Persistent, tag: serial };
        // SAFETY: what the schedule captures is `Send`.
        unsafe { self.spawn(id, schedule) }
    }

    /// The members of both groups, in the same order on all of them.
    pub(super) fn members_in_order(&self) -> Group {
        let Some(other) = self.remote_group() else { return self.group().clone() };
        if self.side() == 0 { self.group().union(other) } else { other.union(self.group()) }
    }

    /// 0 if this rank's group comes first, in an order that both groups agree on, and otherwise 1.
    fn side(&self) -> Rank {
        let job = self.engine().endpoint().job();
        let [own, other] =
            self.0.state.groups.each_ref().map(|it| it.iter().next().map(|it| job.name_of(it)));
        other.is_some_and(|other| Some(other) < own).into()
    }
}
