//! Updates of elements whose width the target's NIC has atomics for. A CPU touches those only while
//! the origin holds their stripes, even if it is the target's own.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use farside_core::Result;
use farside_core::datatype::Run;
use farside_fabrics::contract::{Atomic, Completion, Piece as Bytes};
use farside_fabrics::endpoint::{Endpoint, Operation, Remote};
use smallvec::SmallVec;

use super::Origin;
use super::nic_lock::StripeLocks;
use super::walk::Section;
use crate::atomics::lease::Leases;
use crate::atomics::pieces::{Piece, Router};
use crate::atomics::route::{Decision, Executor, LockCause, Route, decide};
use crate::atomics::stripes::Stripes;
use crate::atomics::update::{Operands, Update};
use crate::record::Taken;

/// The most bytes that are updated under one hold of their stripes.
const BATCH: usize = 1 << 20;
/// They are fetched in parts of this size, so that computing on one overlaps moving the others.
const STAGE: usize = 64 << 10;
/// So few blocks, or blocks this long, are each worth a get and a put, which leave the target's CPU
/// alone. Any others travel packed.
const FEW_BLOCKS: usize = 2;
const LONG_BLOCK: usize = 16 << 10;

/// The job's NICs.
#[inline]
pub(super) fn nic(endpoint: &Endpoint) -> Executor {
    Executor::Nic(endpoint.network().map(|nic| nic.atomics).unwrap_or_default())
}

/// One area of one target, as the NIC reaches it. It stays exposed while this exists, because an
/// epoch is open.
pub(super) struct NicMemory<'a> {
    origin: &'a Origin<'a>,
    endpoint: &'a Endpoint,
    area: &'a Remote,
    router: Router,
    locks: StripeLocks<'a>,
}

impl<'a> NicMemory<'a> {
    pub(super) fn new(origin: &'a Origin<'a>, area: &'a Remote) -> Self {
        let (members, target, endpoint) = (origin.members, origin.target, origin.endpoint());
        let new = || Arc::new(Leases::new(Arc::clone(&target.control)));
        let leases = members.served.leases.get_or_insert(target.rank, new);
        let router =
            Router { executor: nic(endpoint), geometry: target.geometry, address: area.address() };
        Self { origin, endpoint, area, router, locks: StripeLocks { members, target, leases } }
    }

    /// Updates the elements of `section`. The operands are read before it returns; results are there
    /// when `done`, or a later flush, finishes.
    ///
    /// # Safety
    /// The section is in the area, the operands are valid for it, and results and `done` stay so.
    pub(super) unsafe fn update(
        &self,
        update: &Update,
        mut section: Section,
        operands: Operands,
        done: Option<&Completion>,
    ) -> Result<()> {
        let count = update.element.count_in(section.len);
        let whole = decide(update.action, update.element, 0, count, self.router.executor);
        if whole.cause != Some(LockCause::LongRun) {
            return section.for_each_run(|run, before| {
                // SAFETY: passed on from the caller.
                let visit = |piece| unsafe { self.update_piece(update, piece, done) };
                self.router.cut(update, run, operands.after(before), visit).map(|it| self.took(it))
            });
        }
        self.took(whole);
        self.origin
            .data(self.area)
            .await_conflicts(Operation::BlockingWrite, section.bounds.clone())?;
        for before in (0..section.len).step_by(BATCH) {
            let len = BATCH.min(section.len - before);
            // SAFETY: passed on from the caller.
            unsafe { self.update_batch(update, &mut section, operands.after(before), len) }?;
        }
        Ok(())
    }

    fn took(&self, decision: Decision) {
        self.origin.took(|| Taken::Nic(decision));
    }

    /// Updates the next `len` bytes of `section`, in any layout, under the locks of all their stripes.
    ///
    /// # Safety
    /// As for [`Self::update`].
    unsafe fn update_batch(
        &self,
        update: &Update,
        section: &mut Section,
        operands: Operands,
        len: usize,
    ) -> Result<()> {
        let (mut stripes, mut blocks) = (Stripes::default(), 0);
        let (cursor, bounds) = (&mut section.cursor.clone(), section.bounds.clone());
        for run in runs_of(&mut Section { cursor, bounds, ..*section }, len) {
            stripes = stripes | self.router.stripes_of(run, update.width);
            blocks += run.count;
        }
        let is_packed = self.area.mapped().is_none() && blocks > FEW_BLOCKS.max(len / LONG_BLOCK);
        // SAFETY: passed on from the caller, and the locks keep other updates out.
        self.locks.with(stripes, true, || unsafe {
            if !is_packed {
                return self.rewrite(update, runs_of(section, len), operands, len);
            }
            let sent = self.origin.send_update(update, section, operands, len, None);
            sent.and(self.endpoint.flush_accesses(self.area.peer()))
        })
    }

    /// # Safety
    /// As for [`Self::update`].
    unsafe fn update_piece(
        &self,
        update: &Update,
        piece: Piece,
        done: Option<&Completion>,
    ) -> Result<()> {
        let (Piece { run, operands, stripe, .. }, endpoint) = (piece, self.endpoint);
        if piece.route == Route::Locked {
            let span = run.span().expect("the run is in the area");
            let offsets = span.start as usize..span.end as usize;
            self.origin.data(self.area).await_conflicts(Operation::BlockingWrite, offsets)?;
            // SAFETY: the caller vouches for the piece, and the lock keeps other updates out.
            let rewrite =
                || unsafe { self.rewrite(update, [run].into_iter(), operands, run.bytes()) };
            return self.locks.with(Stripes::one(stripe), piece.has_words, rewrite);
        }
        // SAFETY: the caller vouches for the piece.
        let atomic = || unsafe { self.update_word(update, piece, done) };
        if self.locks.leases.enter(endpoint, self.origin.members.rank, stripe)? {
            atomic().and(self.locks.leases.leave(endpoint, stripe))
        } else {
            let landed = || atomic().and(endpoint.flush_accesses(self.area.peer()));
            self.locks.with(Stripes::one(stripe), false, landed)
        }
    }

    /// # Safety
    /// As for [`Self::update`]. The piece is one word-class element.
    unsafe fn update_word(
        &self,
        update: &Update,
        piece: Piece,
        done: Option<&Completion>,
    ) -> Result<()> {
        let (offset, Operands { operand, result }) = (piece.run.offset as usize, piece.operands);
        let (data, offsets) = (self.origin.data(self.area), offset..offset + update.width);
        let operation = match self.origin.members.hints.unordered_accumulates {
            true => Operation::UnorderedNicAtomic,
            false => Operation::NicAtomic,
        };
        data.await_conflicts(operation, offsets.clone())?;
        // SAFETY: passed on from the caller.
        unsafe {
            if let Route::Native(op) = piece.route {
                data.atomic(offset, update.as_atomic(op, operand), result, done)?;
                data.record(operation, offsets);
            } else {
                // A wrong guess costs the same as a read, and a right one saves it.
                let (guesses, address) =
                    (&self.locks.leases.guesses, self.area.address() + offset as u64);
                let old = update.by_cas_loop(operand, guesses.get(address), |swap| {
                    guesses.set(address, swap.operand);
                    data.fetch(offset, swap)
                })?;
                Atomic::store_value(result, update.width as u8, old);
            }
        }
        Ok(())
    }

    /// Updates the `len` bytes of `runs` with this CPU: in place if they are mapped, and else by
    /// getting them and putting them back. They have landed when it returns.
    ///
    /// # Safety
    /// As for [`Self::update`], and nothing else updates the runs meanwhile.
    unsafe fn rewrite(
        &self,
        update: &Update,
        runs: impl Iterator<Item = Run>,
        mut operands: Operands,
        len: usize,
    ) -> Result<()> {
        let Self { endpoint, area, .. } = *self;
        let needs_old = update.reads() || !operands.result.is_null();
        let mut apply = |base, run: Run| {
            // SAFETY: the base is the area's or mirrors it, and the caller vouches for the operands.
            unsafe { update.apply(base, run, operands) };
            operands = operands.after(run.bytes());
        };
        if let Some(base) = area.mapped() {
            runs.for_each(|run| apply(base, run));
            // The stores reach memory before the NIC is told to unlock.
            fence(Ordering::SeqCst);
            return Ok(());
        }

        let mut copy = SmallVec::<[u8; 64]>::with_capacity(len);
        let mut next = copy.as_mut_ptr();
        let stages = SmallVec::<[Stage; 4]>::from_iter(runs.flat_map(stages_of).map(|run| {
            let copy = next;
            next = next.wrapping_add(run.len);
            Stage { run, copy, arrival: Completion::new() }
        }));
        // SAFETY: the copy and the completion outlive the flush below.
        let fetch = |Stage { run, copy, arrival }: &Stage| unsafe {
            endpoint.at(area).get(run.offset as usize, *copy, run.len, Some(arrival))
        };
        let finish = |&Stage { run, copy, ref arrival }: &Stage| {
            endpoint.complete(arrival)?;
            apply(copy.wrapping_offset(-run.offset), run);
            if !update.writes() {
                return Ok(());
            }
            let block = [Bytes { start: copy, len: run.len }];
            // SAFETY: the copy outlives the flush below.
            unsafe { endpoint.at(area).put(run.offset as usize, &block, None) }
        };
        let posted = (stages.iter().filter(|_| needs_old).try_for_each(fetch))
            .and_then(|()| stages.iter().try_for_each(finish));
        let flushed = endpoint.flush_accesses(area.peer());
        let outcome =
            stages.iter().fold(posted, |result, it| result.and(endpoint.complete(&it.arrival)));
        if flushed.is_err() {
            // The loss of any connection ends a flush, so the puts may still be reading the copy.
            std::mem::forget(copy);
        }
        outcome.and(flushed)
    }
}

/// One block on its way here and back.
struct Stage {
    run: Run,
    copy: *mut u8,
    arrival: Completion,
}

/// The blocks of `run`, with long ones cut. A word's width divides the size of a stage.
fn stages_of(run: Run) -> impl Iterator<Item = Run> {
    let cut = move |block: isize| {
        let stage =
            move |start: usize| Run::block(block + start as isize, STAGE.min(run.len - start));
        (0..run.len).step_by(STAGE).map(stage)
    };
    run.blocks().flat_map(cut)
}

/// Takes the runs of the next `len` bytes of `section`.
fn runs_of(section: &mut Section, mut len: usize) -> impl Iterator<Item = Run> {
    std::iter::from_fn(move || {
        let run = (len != 0).then(|| section.next_run(len))??;
        len -= run.bytes();
        Some(run)
    })
}
