//! Epochs: when this rank may operate on which targets.
//!
//! An operation looks only at its target's [`Access`]. Epochs that cover many targets leave them
//! closed, open each on first touch and close just those again, so that their cost follows the
//! targets that were used and not the size of the window.

mod active;
mod barrier;
mod flush;
mod passive;
mod request;

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use farside_core::{Group, Lock, Rank, Result, ensure, error};

use crate::atomics::stripes::Stripes;
use crate::check::Completion;
use crate::loss::{despite_loss, each_despite_loss, ignoring_loss};
use crate::members::Members;
use crate::properties::LockKind;
use crate::target::{Access, IdleFlushes, Target};
pub use active::{Awaited, FenceHints};
pub use barrier::FenceProgress;

pub use request::Request;

/// The access epoch that covers the whole window, if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    /// None, though single targets may be locked.
    Idle,
    /// A fence has passed. The epoch begins with the first operation.
    Fence,
    Start,
    LockAll,
    LockAllUnchecked,
}

impl Mode {
    fn is_lock_all(self) -> bool {
        matches!(self, Self::LockAll | Self::LockAllUnchecked)
    }
}

/// Relaxed throughout: the user orders a call that opens or closes an epoch with the calls of
/// other threads.
pub(crate) struct Epochs {
    pub(crate) members: Members,
    mode: AtomicU8,
    /// Whether a single target may be locked. Cheaper to keep than a count.
    maybe_locked: AtomicBool,
    /// Counts flushes that name no target.
    flushes: IdleFlushes,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// The targets that the current mode has opened.
    opened: Vec<Rank>,
    /// The targets of the start epoch.
    started: Option<Group>,
    /// The origins of the open exposure epoch, and the count of completions that ends the last one.
    exposed: Option<Group>,
    completions: u64,
}

impl Epochs {
    pub(crate) fn new(members: Members) -> Self {
        let (mode, maybe_locked, flushes, state) = Default::default();
        Self { members, mode, maybe_locked, flushes, state }
    }

    #[inline(always)]
    fn mode(&self) -> Mode {
        use Mode::*;
        let modes = [Idle, Fence, Start, LockAll, LockAllUnchecked];
        modes.get(usize::from(self.mode.load(Ordering::Relaxed))).copied().unwrap_or(Idle)
    }

    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.mode.load(Ordering::Relaxed) == Mode::Idle as u8
    }

    fn set_mode(&self, mode: Mode) {
        self.mode.store(mode as u8, Ordering::Relaxed);
    }

    /// The target of an operation, opened if the epoch allows it.
    #[inline]
    pub(crate) fn accessible(&self, rank: Rank) -> Result<&Target> {
        let target = self.members.target(rank)?;
        self.members.check_target(target)?;
        if target.access() == Access::Closed {
            self.open(target)?;
        }
        Ok(target)
    }

    /// Fails unless some access epoch is open. For operations that name no target.
    pub(crate) fn check_open(&self) -> Result<()> {
        let open = !self.is_idle() || self.locked_target().is_some();
        ensure!(open, RmaSync, "no epoch is open: call fence, start, lock or lock_all first");
        Ok(())
    }

    fn open(&self, target: &Target) -> Result<()> {
        let _opening = target.opening.lock();
        if target.access() != Access::Closed {
            return Ok(());
        }
        let access = match self.mode() {
            Mode::Idle => {
                let refused = target.refused.lock().take();
                if let Some(kind) = refused {
                    return self.lock(target.rank, kind);
                }
                let rank = target.rank;
                return Err(error!(
                    RmaSync,
                    "no epoch is open on rank {rank}: call fence, start, lock or lock_all first"
                ));
            }
            Mode::Fence => Access::Active,
            Mode::Start => self.take_post(target).map(|()| Access::Active)?,
            Mode::LockAll => self.acquire(target, LockKind::Shared)?,
            Mode::LockAllUnchecked => Access::Unchecked,
        };
        self.state.lock().opened.push(target.rank);
        target.set_access(access);
        Ok(())
    }

    /// Completes the operations on every target that the mode has opened, then runs `close` on
    /// each and ends the mode.
    fn close_opened(&self, mut close: impl FnMut(&Target) -> Result<()>) -> Result<()> {
        let mut state = self.state.lock();
        let opened = state.opened.iter().filter_map(|&rank| self.members.targets.get(rank));
        let closed = self.members.flush_and_release(opened.clone(), || {
            self.members.checked(|check| check.complete_all(Completion::REMOTE))?;
            each_despite_loss(opened, |target| {
                let closed = despite_loss(self.release_leases(target), || close(target));
                despite_loss(closed, || {
                    target.set_access(Access::Closed);
                    self.members.check_target(target)
                })
            })
        });
        despite_loss(closed, || {
            state.opened.clear();
            self.set_mode(Mode::Idle);
            self.members.check_revoked()
        })
    }

    /// Gives back the leases that an epoch on `target` has taken.
    fn release_leases(&self, target: &Target) -> Result<()> {
        let leases = self.members.served.leases.get(target.rank);
        leases.map_or(Ok(()), |leases| leases.release(self.members.endpoint(), Stripes::ALL))
    }

    /// A target that is locked singly, if there is one.
    fn locked_target(&self) -> Option<Rank> {
        if !self.maybe_locked.load(Ordering::Relaxed) {
            return None;
        }
        let mut targets = self.members.targets.iter();
        targets.find(|(_, target)| target.access() > Access::Active).map(|(rank, _)| rank)
    }

    /// Fails if an epoch covers the whole window. A fence that no operation has followed is none.
    fn check_no_mode(&self, call: &str) -> Result<()> {
        let open = match self.mode() {
            Mode::Idle => return Ok(()),
            Mode::Fence if self.state.lock().opened.is_empty() => return Ok(()),
            Mode::Fence => "fence",
            Mode::Start => "start",
            Mode::LockAll | Mode::LockAllUnchecked => "lock_all",
        };
        Err(error!(RmaSync, "{call} is not allowed while a {open} epoch is open"))
    }

    fn check_no_lock(&self, call: &str) -> Result<()> {
        if let Some(rank) = self.locked_target() {
            return Err(error!(RmaSync, "{call} is not allowed while rank {rank} is locked"));
        }
        self.maybe_locked.store(false, Ordering::Relaxed);
        Ok(())
    }

    fn check_no_access_epoch(&self, call: &str) -> Result<()> {
        self.check_no_mode(call).and_then(|()| self.check_no_lock(call))
    }

    fn check_no_exposure_epoch(&self, call: &str) -> Result<()> {
        let exposed = self.state.lock().exposed.is_some();
        ensure!(!exposed, RmaSync, "{call} is not allowed between a post and its wait");
        Ok(())
    }

    /// Ends whatever epochs are open, after a death or a revocation, so that no lock stays held.
    pub(crate) fn abandon(&self) -> Result<()> {
        ignoring_loss(match self.mode() {
            Mode::LockAll | Mode::LockAllUnchecked => self.unlock_all(),
            Mode::Idle | Mode::Fence | Mode::Start => self.close_opened(|_| Ok(())),
        })?;
        while let Some(rank) = self.locked_target() {
            ignoring_loss(self.unlock(rank))?;
        }
        Ok(())
    }

    /// Fails if any epoch is open, so that the window cannot be freed.
    pub(crate) fn end(&self) -> Result<()> {
        self.check_no_access_epoch("free")?;
        self.check_no_exposure_epoch("free")?;
        self.set_mode(Mode::Idle);
        Ok(())
    }
}
