//! Active-target epochs: fence, and post, start, complete and wait.
//!
//! A call that waits for other ranks tells `interrupt` whom it awaits at each turn. If that says
//! yes, the call returns false, and can be made again later.

use std::sync::atomic::Ordering;

use bytemuck::bytes_of;
use farside_core::{Group, Rank, Result, ensure, error};
use farside_fabrics::contract::Urgency;
use farside_fabrics::endpoint::{Cause, Signal, SignalOp, Stall};

use super::barrier::FenceProgress;
use super::{Epochs, Mode};
use crate::check::Channel;
use crate::control::Control;
use crate::loss::{despite_loss, each_despite_loss, ignoring_loss};
use crate::members::Members;
use crate::stall;
use crate::target::{Access, Target};
use crate::wire::{Header, Kind};

/// What the caller of a fence promises.
#[derive(Clone, Copy, Debug, Default)]
pub struct FenceHints {
    /// No operation follows, so the fence opens no epoch.
    pub no_succeed: bool,
}

/// Whom an active-target call waits for, as job ranks.
#[derive(Clone, Copy, Debug)]
pub enum Awaited<'a> {
    /// This rank, for its fence or its post.
    Rank(Rank),
    /// Those of these origins that have not called complete.
    Origins(&'a Group),
}

impl Epochs {
    pub(crate) fn fence(
        &self,
        hints: FenceHints,
        at: &mut FenceProgress,
        mut interrupt: impl FnMut(Awaited) -> bool,
    ) -> Result<bool> {
        let _timer = self.members.time("fence", None);
        if !at.has_begun() {
            if self.mode() != Mode::Fence {
                self.check_no_access_epoch("fence")?;
            }
            self.check_no_exposure_epoch("fence")?;
            // The barrier fails for the same reason.
            ignoring_loss(self.close_opened(|_| Ok(())))?;
        }
        let ended = at.advance(&self.members, "a fence", |peer| interrupt(Awaited::Rank(peer)));
        let has_ended =
            ended.as_ref().map_or_else(|error| error.class().is_recoverable(), |&it| it);
        if has_ended && !hints.no_succeed {
            self.set_mode(Mode::Fence);
        }
        ended
    }

    pub(crate) fn post(&self, origins: &Group) -> Result<()> {
        let (members, _timer) = (&self.members, self.members.time("post", None));
        self.check_members(origins)?;
        self.check_no_exposure_epoch("post")?;
        if self.mode() == Mode::Fence {
            self.check_no_mode("post")?;
            self.set_mode(Mode::Idle);
        }
        let mut state = self.state.lock();
        state.exposed = Some(origins.clone());
        state.completions += origins.size() as u64;
        drop(state);
        let endpoint = members.endpoint();
        members.checked(|check| check.note_post(origins))?;
        // The wait tells of an origin that has died.
        let posted = each_despite_loss(origins.iter(), |origin| {
            let index =
                members.group.index_of(origin).filter(|_| endpoint.job().is_neighbour(origin));
            let control = index.map(|it| members.target(it)).transpose()?.map(|it| &*it.control);
            // SAFETY: the control block stays exposed until every rank has freed the window.
            unsafe {
                crate::posts::send(endpoint, (members.name.id, members.rank), origin, control)
            }
        });
        ignoring_loss(posted).and(members.check_revoked())
    }

    pub(crate) fn start(&self, targets: &Group) -> Result<()> {
        let _timer = self.members.time("start", None);
        self.check_members(targets)?;
        self.check_no_access_epoch("start")?;
        self.state.lock().started = Some(targets.clone());
        self.set_mode(Mode::Start);
        self.members.check.as_ref().inspect(|check| check.note_start());
        Ok(())
    }

    pub(crate) fn is_started(&self) -> bool {
        self.mode() == Mode::Start
    }

    pub(crate) fn complete(&self, mut interrupt: impl FnMut(Awaited) -> bool) -> Result<bool> {
        let (members, _timer) = (&self.members, self.members.time("complete", None));
        let targets = self.state.lock().started.clone();
        let targets = targets.ok_or_else(|| error!(RmaSync, "complete needs a start before it"))?;
        let mut has_all = true;
        let ranks = targets.iter().filter_map(|peer| members.group.index_of(peer));
        let opened = each_despite_loss(ranks, |rank| {
            has_all = has_all && self.await_post(members.target(rank)?, &mut interrupt)?;
            if has_all { self.accessible(rank).map(drop) } else { Ok(()) }
        });
        if !has_all {
            return Ok(false);
        }
        let closed =
            despite_loss(opened, || self.close_opened(|target| self.signal_completion(target)));
        despite_loss(closed, || {
            self.state.lock().started = None;
            Ok(())
        })?;
        Ok(true)
    }

    /// A count does not tell whether an origin completed before it died, so survivors give their names.
    fn signal_completion(&self, target: &Target) -> Result<()> {
        let (members, endpoint) = (&self.members, self.members.endpoint());
        members.checked(|check| check.acquire_own(Channel::Post))?;
        members.checked(|check| check.release(target.peer(), Channel::Complete))?;
        if members.survives {
            let header = Header::new(Kind::Completed, members.name.id, members.rank as u64);
            return endpoint.notify(target.peer(), &[bytes_of(&header)], Urgency::WhenPolled);
        }
        let (at, offset) = (&*target.control, Control::COMPLETIONS);
        let signal = Signal { at, offset, op: SignalOp::Add, value: 1, ring: true };
        // SAFETY: the target cannot free the window before its wait has seen this signal.
        unsafe { signal.send(endpoint) }
    }

    pub(crate) fn wait(&self, mut interrupt: impl FnMut(Awaited) -> bool) -> Result<bool> {
        let (members, _timer) = (&self.members, self.members.time("wait", None));
        let (origins, all_completed) = self.exposure("wait")?;
        let is_over = || all_completed() || interrupt(Awaited::Origins(&origins));
        members
            .endpoint()
            .wait(is_over, || stall::exposure(&members.name, &origins, members.rank))?;
        self.end_exposure_if(all_completed())
    }

    pub(crate) fn test(&self) -> Result<bool> {
        let (endpoint, (_, all_completed)) = (self.members.endpoint(), self.exposure("test")?);
        if !all_completed() {
            endpoint.progress_or_yield();
            endpoint.check_health()?;
        }
        self.end_exposure_if(all_completed())
    }

    /// Waits until opening `target` would not have to wait for its post.
    pub(crate) fn await_post(
        &self,
        target: &Target,
        mut interrupt: impl FnMut(Awaited) -> bool,
    ) -> Result<bool> {
        let posts = &self.members.served.posts;
        let is_ready = || target.access() != Access::Closed || posts.has_unused(target.rank);
        if is_ready() || !self.has_started(target) {
            return Ok(true);
        }
        let mut interrupted = false;
        let is_over = || {
            is_ready() || {
                interrupted = interrupt(Awaited::Rank(target.peer()));
                interrupted
            }
        };
        self.members.wait_for(target, is_over, || self.stalled_start(target))?;
        Ok(!interrupted)
    }

    /// Waits for the post of `target`, and uses it up.
    pub(super) fn take_post(&self, target: &Target) -> Result<()> {
        let (members, rank) = (&self.members, target.rank);
        ensure!(
            self.has_started(target),
            RmaSync,
            "rank {rank} is not in the group that was given to start"
        );
        members.wait_for(target, || members.served.posts.take(rank), || self.stalled_start(target))
    }

    fn has_started(&self, target: &Target) -> bool {
        self.state.lock().started.as_ref().is_some_and(|targets| targets.contains(target.peer()))
    }

    fn stalled_start(&self, target: &Target) -> Stall {
        Stall::new(format!("a post from rank {} in {}", target.peer(), self.members.name))
            .by(Cause::Rank(target.peer()))
    }

    /// The origins of the open exposure epoch, and a test of whether none is left to wait for.
    fn exposure(&self, call: &str) -> Result<(Group, impl Fn() -> bool)> {
        let state = self.state.lock();
        let origins = state
            .exposed
            .clone()
            .ok_or_else(|| error!(RmaSync, "{call} needs a post before it"))?;
        let (members, expected, all) = (&self.members, state.completions, origins.clone());
        let (served, endpoint) = (&*members.served, members.endpoint());
        let is_over = move || match members.survives {
            _ if members.check_revoked().is_err() => true,
            // Acquire: pairs with the origins' signals, so we see what they wrote.
            false => served.control.word(Control::COMPLETIONS).load(Ordering::Acquire) >= expected,
            true => self.incomplete(&all).all(|peer| endpoint.has_ended(peer)),
        };
        Ok((origins, is_over))
    }

    /// Those of `origins` whose completion has not arrived, in a job that survives deaths.
    fn incomplete(&self, origins: &Group) -> impl Iterator<Item = Rank> {
        let Members { served, group, .. } = &self.members;
        let has_completed =
            |peer| group.index_of(peer).is_some_and(|it| served.completed.lock().contains(&it));
        origins.iter().filter(move |&peer| !has_completed(peer))
    }

    fn end_exposure_if(&self, has_ended: bool) -> Result<bool> {
        if !has_ended {
            return Ok(false);
        }
        let (members, origins) = (&self.members, self.state.lock().exposed.take());
        members.check_revoked()?;
        if let Some(origins) = origins.filter(|_| members.survives) {
            let dead = self.incomplete(&origins).next();
            members.served.completed.lock().clear();
            dead.map_or(Ok(()), |peer| members.endpoint().check_peer(peer))?;
        }
        members.checked(|check| check.acquire_own(Channel::Complete)).map(|()| true)
    }

    fn check_members(&self, group: &Group) -> Result<()> {
        let is_subset = group.is_subset(&self.members.group);
        ensure!(is_subset, Group, "the group has ranks that the window has not");
        Ok(())
    }
}
