//! The window lock of a job that survives deaths. Unlike [the usual one](crate::rwlock) it names its
//! holders, so that any rank can take it from the dead.
//!
//! A writer *claims* the lock's word, and readers set their bits in a bitmap. Each then looks at the
//! other's, so one of them sees the other. A reader that has given way for long enough passes a claim,
//! and marks the word so that the writer must look at the bitmap again.

use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use farside_core::{Rank, Result, host};
use farside_fabrics::contract::Atomic;
use farside_fabrics::endpoint::{Awaiting, Waiter};
use smallvec::{SmallVec, smallvec};

use crate::control::Control;
use crate::members::Members;
use crate::properties::LockKind;
use crate::rwlock::Grace;
use crate::stall;
use crate::target::{Access, Target};

/// A writer that has waited this long asks to be next, so that nearer ones cannot keep it out.
const PATIENCE: Duration = Duration::from_millis(1);

/// The bytes of the bitmap, which follows the control block.
pub(crate) fn bitmap_len(ranks: usize) -> usize {
    ranks.div_ceil(64) * 8
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    /// The writer has yet to look at the bitmap.
    Passed,
    /// No reader has passed since it began to.
    Looking,
    Held,
}

/// The lock's word.
#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    writer: Option<(Rank, Claim)>,
    /// The only rank that may make the next claim.
    next: Option<Rank>,
    /// How many writers have died while they held it, wrapping.
    abandonments: u32,
}

impl State {
    const FIELD: u32 = 20;

    fn unpack(word: u64) -> Self {
        let field = |index| (word >> (index * Self::FIELD)) as usize % (1 << Self::FIELD);
        let claim = [Claim::Passed, Claim::Looking, Claim::Held][field(3).min(2)];
        let writer = field(0).checked_sub(1).map(|rank| (rank, claim));
        Self { writer, next: field(1).checked_sub(1), abandonments: field(2) as u32 }
    }

    fn pack(self) -> u64 {
        let (writer, claim) =
            self.writer.map_or((0, 0), |(rank, claim)| (rank + 1, claim as usize));
        let abandonments = self.abandonments as usize % (1 << Self::FIELD);
        let fields = [writer, self.next.map_or(0, |rank| rank + 1), abandonments, claim];
        fields.iter().rev().fold(0, |word, &field| word << Self::FIELD | field as u64)
    }

    fn with(self, writer: Rank, claim: Claim) -> Self {
        Self { writer: Some((writer, claim)), ..self }
    }

    fn is_wanted(self) -> bool {
        self.writer.is_some() || self.next.is_some()
    }
}

/// One call on a target's lock. Its control block stays exposed until every rank has freed the window.
pub(crate) struct RobustLock<'a> {
    members: &'a Members,
    target: &'a Target,
    waiter: Option<Waiter<'a>>,
}

impl<'a> RobustLock<'a> {
    pub(crate) fn new(members: &'a Members, target: &'a Target) -> Self {
        Self { members, target, waiter: None }
    }

    /// Takes the lock. But if a rank has died while it held it alone, the first call after that fails.
    pub(crate) fn lock(&mut self, kind: LockKind) -> Result<Access> {
        let (access, state) = match kind {
            LockKind::Exclusive => (Access::Exclusive, self.lock_exclusive()?),
            _ => (Access::Shared, self.lock_shared()?),
        };
        let (Members { name, group, .. }, told) = (self.members, &self.target.abandonments);
        if told.load(Ordering::Relaxed) == state.abandonments {
            return Ok(access);
        }
        told.store(state.abandonments, Ordering::Relaxed);
        self.unlock(access)?;
        // The program will ask who has died, so this rank must know.
        let (endpoint, owner) = (self.members.endpoint(), self.target.peer());
        while endpoint.failed_in(group).is_empty() {
            self.look_again()?;
        }
        Err(endpoint.job().lost(
            endpoint.failed_in(group)[0],
            format_args!(
                "a rank has died while it held the lock of rank {owner} in {name}, so that data may \
                 be half written"
            ),
        ))
    }

    pub(crate) fn unlock(&mut self, access: Access) -> Result<()> {
        if access == Access::Shared {
            return self.set_reading(self.members.rank, false);
        }
        let held = State::unpack(0).with(self.members.rank, Claim::Held).pack();
        self.fetch(Control::LOCK, Atomic::add(held.wrapping_neg())).map(drop)
    }

    fn lock_exclusive(&mut self) -> Result<State> {
        let (own, mut since) = (self.members.rank, None);
        let told = self.target.abandonments.load(Ordering::Relaxed);
        let mut state = State { writer: None, next: None, abandonments: told };
        loop {
            let wanted = match (state.writer, state.next) {
                (None, next) if next.is_none_or(|next| next == own) => {
                    Some(State { next: None, ..state.with(own, Claim::Looking) })
                }
                (Some((writer, Claim::Passed)), _) if writer == own => {
                    Some(state.with(own, Claim::Looking))
                }
                (Some((writer, Claim::Looking)), _) if writer == own => {
                    (!self.has_readers()?).then_some(state.with(own, Claim::Held))
                }
                (Some((writer, Claim::Held)), _) if writer == own => return Ok(state),
                (_, None) if host::now() >= *since.get_or_insert_with(host::now) + PATIENCE => {
                    Some(State { next: Some(own), ..state })
                }
                _ => None,
            };
            state = match wanted {
                Some(wanted) => self.change(state, wanted)?,
                None => self.look_again()?,
            };
        }
    }

    fn lock_shared(&mut self) -> Result<State> {
        self.set_reading(self.members.rank, true)?;
        let mut state = self.read()?;
        if state.is_wanted() && !self.target.grace.lock().lets_pass(host::now()) {
            self.set_reading(self.members.rank, false)?;
            self.give_way()?;
            self.set_reading(self.members.rank, true)?;
            state = self.read()?;
        }
        loop {
            state = match state.writer {
                None | Some((_, Claim::Passed)) => return Ok(state),
                Some((writer, Claim::Looking)) => {
                    self.change(state, state.with(writer, Claim::Passed))?
                }
                // Our bit keeps the next writer out, so only this one is left to wait for.
                Some((_, Claim::Held)) => self.look_again()?,
            };
        }
    }

    fn give_way(&mut self) -> Result<()> {
        let grace = &self.target.grace;
        let end = host::now() + grace.lock().period();
        loop {
            let (state, now) = (self.look_again()?, host::now());
            if !state.is_wanted() {
                *grace.lock() = Grace::default();
                return Ok(());
            } else if now >= end {
                grace
                    .lock()
                    .expire(now, state.writer.is_some_and(|(_, claim)| claim != Claim::Held));
                return Ok(());
            }
        }
    }

    fn set_reading(&self, rank: Rank, is_reading: bool) -> Result<()> {
        let bitmap = self.target.geometry.control_size();
        let bit = 1u64 << (rank % 64);
        let change = if is_reading { bit } else { bit.wrapping_neg() };
        self.fetch(bitmap + rank / 64 * 8, Atomic::add(change)).map(drop)
    }

    /// Whether a living rank has its bit set.
    fn has_readers(&mut self) -> Result<bool> {
        let readers = self.readers()?;
        if readers.is_empty() || readers.iter().any(|&rank| !self.is_dead(rank)) {
            return Ok(!readers.is_empty());
        }
        // Only then do the bits of the dead stay as they are. Nobody but the claimant clears them.
        self.members.endpoint().share_failures(self.target.peer())?;
        for rank in self.readers()?.into_iter().filter(|rank| readers.contains(rank)) {
            self.set_reading(rank, false)?;
        }
        Ok(false)
    }

    fn readers(&self) -> Result<Vec<Rank>> {
        let (ranks, offset) = (self.members.group.size(), self.target.geometry.control_size());
        let mut bitmap: SmallVec<[u64; 16]> = smallvec![0; ranks.div_ceil(64)];
        // Orders the claim before this look, as a reader's atomics order its bit before its own.
        fence(Ordering::SeqCst);
        let control = self.members.endpoint().at(&self.target.control);
        // SAFETY: the control block is exposed; see the type.
        unsafe { control.read(offset, bytemuck::cast_slice_mut(&mut bitmap)) }?;
        let words = (0..bitmap.len()).filter(|&word| bitmap[word] != 0);
        let ranks = words.flat_map(|word| 64 * word..64 * (word + 1));
        Ok(ranks.filter(|rank| bitmap[rank / 64] >> (rank % 64) & 1 != 0).collect())
    }

    /// Pauses, reads the word, and takes the dead out of it.
    fn look_again(&mut self) -> Result<State> {
        let (Members { name, group, .. }, endpoint) = (self.members, self.members.endpoint());
        let waiter = self.waiter.get_or_insert_with(|| endpoint.waiter(Awaiting::Memory));
        waiter.pause(|| stall::lock(name, group, self.target))?;
        self.members.check_target(self.target)?;
        let state = self.read()?;
        let dead_writer = state.writer.filter(|&(rank, _)| self.is_dead(rank));
        let living = State {
            writer: state.writer.filter(|_| dead_writer.is_none()),
            next: state.next.filter(|&rank| !self.is_dead(rank)),
            abandonments: state.abandonments
                + u32::from(matches!(dead_writer, Some((_, Claim::Held)))),
        };
        if living == state {
            return Ok(state);
        }
        endpoint.share_failures(self.target.peer())?;
        self.change(state, living)
    }

    fn is_dead(&self, rank: Rank) -> bool {
        self.members.endpoint().has_failed(self.members.group.job_rank(rank))
    }

    fn read(&self) -> Result<State> {
        self.fetch(Control::LOCK, Atomic::READ).map(State::unpack)
    }

    /// Returns what the word holds afterwards.
    fn change(&self, from: State, to: State) -> Result<State> {
        let found = self.fetch(Control::LOCK, Atomic::compare_swap(from.pack(), to.pack()))?;
        Ok(State::unpack(if found == from.pack() { to.pack() } else { found }))
    }

    #[inline]
    fn fetch(&self, offset: usize, atomic: Atomic) -> Result<u64> {
        let control = &self.target.control;
        // SAFETY: the word is aligned, and exposed as the type says.
        unsafe {
            match control.mapped_for_atomics() {
                Some(start) => Ok(atomic.execute(start.add(offset))),
                None => self.members.endpoint().at(control).fetch(offset, atomic),
            }
        }
    }
}
