//! Active-target epochs: fence, and post, start, complete and wait.

use std::sync::atomic::Ordering;

use farside_core::{Group, Result, ensure, error};
use farside_fabrics::endpoint::{Signal, SignalOp, Stall};

use super::Mode;
use crate::Window;
use crate::check::Channel;
use crate::control::Control;
use crate::window::Target;

/// What the caller of a fence promises.
#[derive(Clone, Copy, Debug, Default)]
pub struct FenceHints {
    /// No operation follows, so the fence opens no epoch.
    pub no_succeed: bool,
}

impl Window {
    /// Completes every rank's operations since the last fence, and lets new ones begin. Collective.
    pub fn fence(&self, hints: FenceHints) -> Result<()> {
        let _timed = self.time("fence", None);
        if self.epochs.mode() != Mode::Fence {
            self.check_no_access_epoch("fence")?;
        }
        self.check_no_exposure_epoch("fence")?;
        self.close_opened(|_| Ok(()))?;
        self.barrier_in("a fence")?;
        self.epochs.set_mode(if hints.no_succeed { Mode::Idle } else { Mode::Fence });
        Ok(())
    }

    /// Opens this rank's memory to `origins`, until [`Self::wait`] or [`Self::test`] says that all
    /// have completed.
    pub fn post(&self, origins: &Group) -> Result<()> {
        let _timed = self.time("post", None);
        self.check_members(origins)?;
        self.check_no_exposure_epoch("post")?;
        if self.epochs.mode() == Mode::Fence {
            self.check_no_mode("post")?;
            self.epochs.set_mode(Mode::Idle);
        }
        let mut state = self.epochs.state.lock();
        state.exposed = Some(origins.clone());
        state.completions += origins.size() as u64;
        drop(state);
        origins.iter().try_for_each(|origin| {
            self.checked(|check| check.release(origin, Channel::Post))?;
            self.send_post(origin)
        })
    }

    /// Begins an access epoch on `targets`. It does not wait: the first operation on each target,
    /// or else [`Self::complete`], waits for that target's post.
    pub fn start(&self, targets: &Group) -> Result<()> {
        let _timed = self.time("start", None);
        self.check_members(targets)?;
        self.check_no_access_epoch("start")?;
        self.epochs.state.lock().started = Some(targets.clone());
        self.epochs.set_mode(Mode::Start);
        Ok(())
    }

    /// Ends the epoch that [`Self::start`] began.
    pub fn complete(&self) -> Result<()> {
        let _timed = self.time("complete", None);
        let targets = self.epochs.state.lock().started.clone();
        let targets = targets.ok_or_else(|| error!(RmaSync, "complete needs a start before it"))?;
        for rank in targets.iter().filter_map(|peer| self.group().index_of(peer)) {
            self.accessible(rank)?;
        }
        self.close_opened(|target| {
            self.checked(|check| check.release(target.peer(), Channel::Complete))?;
            let (at, offset) = (&*target.control, Control::COMPLETIONS);
            let signal = Signal { at, offset, op: SignalOp::Add, value: 1, ring: true };
            // SAFETY: the target cannot free the window before its wait has seen this signal.
            unsafe { self.endpoint().signal_awaited(signal) }
        })?;
        self.epochs.state.lock().started = None;
        Ok(())
    }

    /// Ends the epoch that [`Self::post`] began, once every origin has completed.
    pub fn wait(&self) -> Result<()> {
        let _timed = self.time("wait", None);
        let origins = || self.epochs.state.lock().exposed.clone().unwrap_or(Group::empty());
        self.endpoint().wait(self.all_completed("wait")?, || self.stalled_exposure(&origins()))?;
        self.epochs.state.lock().exposed = None;
        self.checked(|check| check.acquire_own(Channel::Complete))
    }

    /// [`Self::wait`] if it would not block. Says whether the epoch has ended.
    pub fn test(&self) -> Result<bool> {
        let all_completed = self.all_completed("test")?;
        if !all_completed() {
            self.endpoint().progress_or_yield();
            self.endpoint().check_health()?;
        }
        let ended = all_completed();
        self.epochs.state.lock().exposed.take_if(|_| ended);
        if ended {
            self.checked(|check| check.acquire_own(Channel::Complete))?;
        }
        Ok(ended)
    }

    fn all_completed(&self, call: &str) -> Result<impl Fn() -> bool> {
        let state = self.epochs.state.lock();
        ensure!(state.exposed.is_some(), RmaSync, "{call} needs a post before it");
        let (count, expected) = (self.served.word(Control::COMPLETIONS), state.completions);
        // Acquire: pairs with the origins' signals, so we see what they wrote.
        Ok(move || count.load(Ordering::Acquire) >= expected)
    }

    pub(super) fn await_post(&self, target: &Target) -> Result<()> {
        let rank = target.rank;
        let named = (self.epochs.state.lock().started.as_ref())
            .is_some_and(|targets| targets.contains(target.peer()));
        ensure!(named, RmaSync, "rank {rank} is not in the group that was given to start");
        let describe = || Stall::new(format!("a post from rank {} in {self}", target.peer()));
        self.endpoint().wait(|| self.served.take_post(rank), describe)?;
        self.checked(|check| check.acquire_own(Channel::Post))
    }

    fn check_members(&self, group: &Group) -> Result<()> {
        ensure!(
            group.is_subset(self.group()),
            Group,
            "the group has ranks that the window has not"
        );
        Ok(())
    }
}
