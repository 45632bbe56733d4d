//! One rank's part in a round of each style. Each tells the ledger what MPI promises of its
//! synchronisation calls at the moment they return, and the model holds the library to that.

use std::sync::Mutex;
use std::time::Duration;

use farside_core::{Group, Rank, Result};
use farside_rma::{Comparison, FenceHints, LockKind};
use fastrand::Rng;

use crate::harness;
use crate::ledger::Verb;
use crate::origin::Origin;
use crate::plan::{SIGNAL, Style, one_in, pick};

const MOST_CALLS: usize = 8;

/// The access epoch that calls are made in.
#[derive(Clone, Copy, PartialEq)]
enum Epoch {
    Active,
    Passive,
    /// Passive, and a call takes its target's lock.
    LockAll,
}

impl Origin<'_> {
    /// `common` gives every rank the same numbers.
    pub fn play(&mut self, style: Style, common: &mut Rng) -> Result<()> {
        match style {
            Style::Fences => self.fences(common.usize(1..=3)),
            Style::PostAndStart => (0..common.usize(1..=3)).try_for_each(|_| self.pairs(common)),
            Style::Locks => (0..self.random.usize(..=3)).try_for_each(|_| self.one_lock(false)),
            Style::NestedLocks => {
                (0..self.random.usize(..=2)).try_for_each(|_| self.nested_locks())
            }
            Style::UncheckedLocks => self.one_lock(true),
            Style::Threads => self.under_lock_all(false, Self::threads),
            Style::Signals => self.signals(common.usize(..self.stage.plan.ranks())),
        }
    }

    fn everyone(&self) -> Vec<Rank> {
        (0..self.stage.plan.ranks()).collect()
    }

    /// Stays out of the library for a few round trips, or many.
    fn dawdle(&mut self) {
        let longest = pick(&mut self.random, &[5, 5, 30, 200]);
        harness::sleep(Duration::from_micros(self.random.u64(..longest)));
    }

    fn load_own(&mut self) {
        let fields = self.stage.plan.memories[self.rank()].fields.len();
        (SIGNAL + 1..fields).for_each(|field| self.touch_own(Verb::Load, field, false));
    }

    fn burst(&mut self, targets: &[Rank], epoch: Epoch) -> Result<()> {
        let calls = if targets.is_empty() { 0 } else { self.random.usize(..=MOST_CALLS) };
        for _ in 0..calls {
            let target = self.pick_target(targets);
            if self.operate(target)? && epoch == Epoch::LockAll {
                self.stage.ledger().hold(self.rank(), target, LockKind::Shared);
            }
            let (window, one) = (self.window, Some(target));
            match self.random.u32(..20) {
                0 => self.dawdle(),
                1 => window.request(target)?.wait().map(|()| self.completed_locally(one))?,
                _ if epoch == Epoch::Active => {}
                2 => window.flush_local(target).map(|()| self.completed_locally(one))?,
                3 => window.flush_local_all().map(|()| self.completed_locally(None))?,
                4 | 5 => window.flush(target).map(|()| self.completed(one))?,
                6 => window.flush_all().map(|()| self.completed(None))?,
                _ => {}
            }
        }
        Ok(())
    }

    fn fences(&mut self, epochs: usize) -> Result<()> {
        self.window.fence(FenceHints::default())?;
        for epoch in 0..epochs {
            self.epoch = epoch;
            self.burst(&self.everyone(), Epoch::Active)?;
            self.window.fence(FenceHints { no_succeed: epoch + 1 == epochs })?;
            self.completed_locally(None);
            self.stage.ledger().end_all(|call| call.epoch == epoch);
            self.load_own();
        }
        Ok(())
    }

    fn pairs(&mut self, common: &mut Rng) -> Result<()> {
        let (rank, ranks, epoch) = (self.rank(), self.stage.plan.ranks(), self.epoch);
        let reaches = Vec::from_iter((0..ranks * ranks).map(|_| !one_in(common, 3)));
        let targets = Vec::from_iter((0..ranks).filter(|target| reaches[rank * ranks + target]));
        let origins = Vec::from_iter((0..ranks).filter(|origin| reaches[origin * ranks + rank]));
        if epoch == 0 {
            self.dawdle();
            self.touch_own(Verb::Store, SIGNAL + 1, true);
        }
        self.window.post(&Group::from_ranks(origins))?;
        self.window.start(&Group::from_ranks(targets.clone()))?;
        self.burst(&targets, Epoch::Active)?;
        self.window.complete()?;
        self.completed_locally(None);
        if self.random.bool() {
            self.window.wait()?;
        } else {
            while !self.window.test()? {
                self.dawdle();
            }
        }
        self.stage.ledger().end_all(|call| (call.target, call.epoch) == (rank, epoch));
        self.load_own();
        self.epoch += 1;
        Ok(())
    }

    fn one_lock(&mut self, unchecked: bool) -> Result<()> {
        let everyone = self.everyone();
        if one_in(&mut self.random, 3) {
            let epoch = if unchecked { Epoch::Passive } else { Epoch::LockAll };
            return self.under_lock_all(unchecked, |origin| origin.burst(&everyone, epoch));
        }
        let target = self.pick_target(&everyone);
        self.lock(target, unchecked)?;
        self.burst(&[target], Epoch::Passive)?;
        self.unlock(Some(target))
    }

    /// Every rank locks in ascending order, so there is no deadlock.
    fn nested_locks(&mut self) -> Result<()> {
        let mut targets = self.everyone();
        targets.retain(|_| !one_in(&mut self.random, 3));
        targets.iter().try_for_each(|&target| self.lock(target, false))?;
        self.random.shuffle(&mut targets);
        while let Some(&last) = targets.last() {
            self.burst(&targets, Epoch::Passive)?;
            self.unlock(Some(last))?;
            targets.pop();
        }
        Ok(())
    }

    fn threads(&mut self) -> Result<()> {
        let (seed, outcome) = (self.random.u64(..), Mutex::new(Ok(())));
        let (stage, window, taste) = (self.stage, self.window, self.taste.clone());
        harness::threads(self.random.usize(2..=3), |thread| {
            let mut origin = Origin::new(stage, window, seed ^ thread as u64, taste.clone());
            origin.thread = 1 + thread;
            match origin.burst(&origin.everyone(), Epoch::LockAll).and_then(|()| window.flush_all())
            {
                Ok(()) => origin.completed(None),
                failure => *outcome.lock().unwrap() = failure,
            }
        });
        outcome.into_inner().unwrap()
    }

    /// Each rank signals the one `distance` after it.
    fn signals(&mut self, distance: usize) -> Result<()> {
        let (rank, ranks, stage) = (self.rank(), self.stage.plan.ranks(), self.stage);
        let at_start = |rank| {
            let word = stage.field(rank, SIGNAL).bytes_of(0);
            crate::model::load(&stage.ledger().image(rank)[word]) as u64
        };
        self.under_lock_all(false, |origin| {
            let target = (rank + distance) % ranks;
            origin.put_and_signal(target, at_start(target))?;
            origin.epoch = 1;
            let (word, _) = origin.locate(rank, stage.field(rank, SIGNAL).offset);
            origin.window.wait_signal(word, Comparison::Greater, at_start(rank))?;
            stage.ledger().end_all(|call| (call.target, call.epoch) == (rank, 0));
            origin.load_own();
            origin.burst(&origin.everyone(), Epoch::LockAll)
        })
    }

    fn under_lock_all(
        &mut self,
        unchecked: bool,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.window.lock_all(unchecked)?;
        if !unchecked {
            self.stage.ledger().hold(self.rank(), self.rank(), LockKind::Shared);
        }
        body(self)?;
        self.unlock(None)
    }

    fn lock(&mut self, target: Rank, unchecked: bool) -> Result<()> {
        let checked = pick(&mut self.random, &[LockKind::Shared, LockKind::Exclusive]);
        let kind = if unchecked { LockKind::Unchecked } else { checked };
        self.window.lock(target, kind)?;
        self.stage.ledger().hold(self.rank(), target, kind);
        if target == self.rank() {
            self.load_own();
        }
        Ok(())
    }

    fn unlock(&mut self, target: Option<Rank>) -> Result<()> {
        self.stage.ledger().begin_unlock(self.rank(), target);
        target.map_or_else(|| self.window.unlock_all(), |rank| self.window.unlock(rank))?;
        self.stage.ledger().end_unlock(self.rank());
        self.completed(target);
        Ok(())
    }
}
