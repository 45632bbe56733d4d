//! The ranks of a window as this one reaches them, whatever the epoch: finding and flushing targets.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use farside_core::words::Ranks;
use farside_core::{Group, PeerTable, Rank, Result, ensure};
use farside_fabrics::endpoint::{Endpoint, FlushMark, Remote, Stall};
use farside_fabrics::log;
use smallvec::SmallVec;

use crate::atomics::slots::Holder;
use crate::check::WindowCheck;
use crate::loss::{despite_loss, each_despite_loss};
use crate::name::WindowName;
use crate::properties::{Flavour, Hints};
use crate::record::Timer;
use crate::runtime::Runtime;
use crate::served::Served;
use crate::target::Target;

pub(crate) struct Members {
    pub(crate) targets: PeerTable<Target>,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) served: Arc<Served>,
    pub(crate) name: WindowName,
    pub(crate) group: Group,
    /// This rank's index in the group.
    pub(crate) rank: Rank,
    /// This rank in the gate of each neighbour.
    pub(crate) holder: Holder,
    /// Whether the job survives deaths, so that locks must say who holds them.
    pub(crate) survives: bool,
    pub(crate) flavour: Flavour,
    pub(crate) hints: Hints,
    /// Whether every operation on every target is complete when it returns.
    pub(crate) synchronous: bool,
    /// Whether the checker or the recorder sees every operation, which shuts the fast tier.
    pub(crate) observed: bool,
    pub(crate) check: Option<Arc<WindowCheck>>,
}

impl Members {
    #[inline(always)]
    pub(crate) fn endpoint(&self) -> &Endpoint {
        self.runtime.endpoint()
    }

    #[inline(always)]
    pub(crate) fn target(&self, rank: Rank) -> Result<&Target> {
        self.targets.get(rank).map_or_else(|| self.add_target(rank), Ok)
    }

    /// The region that `target` has attached around `address`.
    pub(crate) fn region(&self, target: &Target, address: u64) -> Result<Arc<Remote>> {
        let Served { regions, domain, .. } = &*self.served;
        let (revocations, rank) = (regions.revocations(), target.rank);
        let found =
            regions.find(self.endpoint(), (self.name.id, *domain), target.peer(), address)?;
        let region = found.ok_or_else(|| {
            farside_core::error!(RmaRange, "rank {rank} has nothing attached at {address:#x}")
        })?;
        target.recent_region.set(&region, revocations);
        Ok(region)
    }

    /// Completes all operations on `target`, here and there.
    pub(crate) fn flush(&self, target: &Target) -> Result<()> {
        let finish = target.begin_flush();
        despite_loss(self.endpoint().flush_accesses(target.peer()), || {
            finish();
            self.check_revoked()
        })
    }

    /// Flushes the targets side by side.
    #[inline]
    pub(crate) fn flush_each<'a>(
        &self,
        targets: impl Iterator<Item = &'a Target> + Clone,
    ) -> Result<()> {
        self.flush_during(targets, || Ok(()))
    }

    /// [`Self::flush_each`], which runs `work` before it waits.
    #[inline]
    fn flush_during<'a>(
        &self,
        targets: impl Iterator<Item = &'a Target> + Clone,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // Our stores reach every CPU before any later load or store of ours.
        fence(Ordering::SeqCst);
        let mut targets = targets.filter(|target| !target.is_synchronous()).peekable();
        if self.synchronous || targets.peek().is_none() {
            return work();
        }
        let (endpoint, mut marks) = (self.endpoint(), SmallVec::<[_; 8]>::new());
        let peers = targets.clone().map(Target::peer);
        let describe = || {
            Stall::new(format!("a flush of {} in {}", Ranks::from_iter(peers.clone()), self.name))
        };
        let flushed = endpoint.completing_as(describe, |done| {
            let started = each_despite_loss(targets, |target| {
                marks.push((endpoint.mark(target.peer()), target.begin_flush()));
                // SAFETY: the completion outlives the wait.
                unsafe { endpoint.start_flush(target.peer(), done) }
                    .and(endpoint.check_peer(target.peer()))
            });
            despite_loss(started, work)
        });
        // What went to a dead target is reported once, and then no longer holds up flushes.
        despite_loss(flushed, || {
            endpoint.check_health()?;
            for (mark, finish) in marks {
                mark.into_iter().for_each(FlushMark::retire);
                finish();
            }
            Ok(())
        })
    }

    /// [`Self::flush_each`] and then `release`, which tells the targets that an epoch is over. If their
    /// agents serve all of the epoch, they serve that in order too, so it leaves a round trip sooner.
    pub(crate) fn flush_and_release<'a>(
        &self,
        targets: impl Iterator<Item = &'a Target> + Clone,
        release: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (endpoint, mut peers) = (self.endpoint(), targets.clone().map(Target::peer));
        if self.check.is_none() && peers.all(|peer| endpoint.requests_follow_accesses(peer)) {
            return self.flush_during(targets, release);
        }
        despite_loss(self.flush_each(targets), release)
    }

    /// Tells the checker, if there is one.
    #[inline(always)]
    pub(crate) fn checked(&self, tell: impl FnOnce(&WindowCheck) -> Result<()>) -> Result<()> {
        let Some(check) = &self.check else { return Ok(()) };
        std::hint::cold_path();
        tell(check)
    }

    /// Records a synchronisation call, from now until the result is dropped.
    #[inline(always)]
    pub(crate) fn time(&self, call: &'static str, rank: Option<Rank>) -> Option<Timer<'_>> {
        if self.observed { self.start_timer(call, rank) } else { None }
    }

    #[cold]
    fn start_timer(&self, call: &'static str, rank: Option<Rank>) -> Option<Timer<'_>> {
        let peer = rank.filter(|&it| it < self.group.size()).map(|it| self.group.job_rank(it));
        Some(self.runtime.recorder()?.time(&self.name, call, peer))
    }

    #[cold]
    fn add_target(&self, rank: Rank) -> Result<&Target> {
        let target = self.targets.get_or_try_insert(rank, || self.connect(rank))?;
        // SAFETY: the table never moves a value, and `drop` ends the service before it goes.
        unsafe { self.served.targets.add(target) };
        // The news of a death or a revocation may have just missed it.
        if self.check_target(target).is_err() {
            target.shut_fast_tier();
        }
        Ok(target)
    }

    fn connect(&self, rank: Rank) -> Result<Target> {
        let size = self.group.size();
        ensure!(rank < size, Rank, "rank {} is not among the window's {size} ranks", rank as isize);
        let (endpoint, domain, peer) =
            (self.endpoint(), self.served.domain, self.group.job_rank(rank));
        endpoint.check_peer(peer)?;
        let theirs = match rank == self.rank {
            true => self.served.descriptor,
            false => self.runtime.directory.look_up(endpoint, peer, self.name.id)?,
        };
        let control = endpoint.open(peer, &theirs.control, domain)?;
        let whole = endpoint.open(
            self.group.job_rank(theirs.memory_owner as Rank),
            &theirs.memory,
            domain,
        )?;
        let memory = whole.narrowed(theirs.offset as usize, theirs.size as usize)?;
        let way = match endpoint.job().is_neighbour(peer) {
            _ if self.flavour == Flavour::Dynamic => "region by region",
            true if memory.mapped().is_some() => "by load and store",
            true => "through the kernel or its agent",
            false => "over the network",
        };
        log!(endpoint.job(), Trace, Window, "{} reaches rank {peer} {way}", self.name);
        // SAFETY: both stay exposed until every rank has freed the window.
        let mut target = unsafe {
            Target::new(rank, &theirs, [memory, control], self.holder, self.observed, self.survives)
        };
        *target.is_shared_with_user.get_mut() = rank == self.rank;
        Ok(target)
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        log!(self.endpoint().job(), Debug, Window, "released {}", self.name);
        self.runtime.handlers.windows.write().remove(&self.name.id);
        self.runtime.directory.withdraw(self.name.id);
    }
}
