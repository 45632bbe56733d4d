//! Updates in the NIC's domain. No CPU touches a word atomically here, not even the target's own.

use std::sync::Arc;

use bytemuck::{bytes_of, cast_slice_mut};
use farside_core::datatype::Run;
use farside_core::{Rank, Result};
use farside_fabrics::contract::{Atomic, Completion, Piece as Bytes, Urgency};
use farside_fabrics::endpoint::{Awaiting, Endpoint, Operation, Remote, Stall};
use smallvec::SmallVec;

use crate::atomics::lease::{CLOSED, LEASES, LOCKED, Leases};
use crate::atomics::pieces::{Piece, Router};
use crate::atomics::route::{Decision, Executor, Route};
use crate::atomics::update::{Operands, Update};
use crate::control::{Control, NAMED_HOLDERS};
use crate::members::Members;
use crate::target::Target;
use crate::wire::{Header, Kind};

/// A long run is fetched in this many parts, so that computing on one overlaps moving the others.
const STAGES: usize = 4;
/// Shorter parts than this are not worth their own operations.
const SHORTEST_STAGE: usize = 32 << 10;

/// One area of one target, as the NIC reaches it. The area and the target's control block stay
/// exposed while it exists, because an epoch is open.
pub(super) struct NicMemory<'a> {
    members: &'a Members,
    endpoint: &'a Endpoint,
    target: &'a Target,
    area: &'a Remote,
    leases: &'a Leases,
}

impl<'a> NicMemory<'a> {
    pub(super) fn new(members: &'a Members, target: &'a Target, area: &'a Remote) -> Self {
        let new = || Arc::new(Leases::new(Arc::clone(&target.control)));
        let leases = members.served.leases.get_or_insert(target.rank, new);
        Self { members, endpoint: members.endpoint(), target, area, leases }
    }

    /// Updates the elements of `run`. The operands are read before it returns; results are there
    /// when `done`, or a later flush, finishes. Returns the route of the first.
    ///
    /// # Safety
    /// The run is in the area, the operands are valid for it, and results and `done` stay so.
    pub(super) unsafe fn update(
        &self,
        update: &Update,
        run: Run,
        operands: Operands,
        done: Option<&Completion>,
    ) -> Result<Decision> {
        let atomics = self.endpoint.network().map(|nic| nic.atomics).unwrap_or_default();
        let (executor, geometry) = (Executor::Nic(atomics), self.target.geometry);
        let router = Router { executor, geometry, address: self.area.address() };
        router.cut(update, run, operands, |piece| {
            let stripe = piece.stripe;
            if piece.route == Route::Locked {
                let span = piece.run.span().expect("the run is in the area");
                let data = self.endpoint.at(self.area).ordered();
                data.await_conflicts(
                    Operation::BlockingWrite,
                    span.start as usize..span.end as usize,
                )?;
                // SAFETY: the caller vouches for the piece, and the lock keeps other updates out.
                return self
                    .locked(stripe, piece.has_words, || unsafe { self.rewrite(update, piece) });
            }
            // SAFETY: the caller vouches for the piece.
            let atomic = || unsafe { self.update_word(update, piece, done) };
            if self.leases.enter(self.endpoint, self.members.rank, stripe)? {
                atomic().and(self.leases.leave(self.endpoint, stripe))
            } else {
                self.locked(stripe, false, || atomic().and(self.endpoint.flush(self.area.peer())))
            }
        })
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
        let (data, offsets) =
            (self.endpoint.at(self.area).ordered(), offset..offset + update.width);
        let operation = match self.members.hints.unordered_accumulates {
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
                let old = update.by_cas_loop(operand, 0, |it| data.fetch(offset, it))?;
                Atomic::store_value(result, update.width as u8, old);
            }
        }
        Ok(())
    }

    /// Gets the piece, updates it here and puts back only the elements' own bytes. They have
    /// landed when it returns.
    ///
    /// # Safety
    /// As for [`Self::update`], and nothing else updates the piece meanwhile.
    unsafe fn rewrite(
        &self,
        update: &Update,
        Piece { run, mut operands, .. }: Piece,
    ) -> Result<()> {
        let Self { endpoint, area, .. } = *self;
        let span = run.span().expect("the run is in the area");
        let mut copy = SmallVec::<[u8; 64]>::with_capacity(span.len());
        let base = copy.as_mut_ptr().wrapping_offset(-span.start);
        let needs_old = update.reads() || !operands.result.is_null();
        let stages = stages(run, update.width);
        let arrivals = [const { Completion::new() }; STAGES];

        let fetch = |(stage, arrival): (&Run, &Completion)| {
            let span = stage.span().expect("a stage is part of the run");
            let to = base.wrapping_offset(span.start);
            // SAFETY: the copy and the completion outlive the flush below.
            unsafe { endpoint.at(area).get(span.start as usize, to, span.len(), Some(arrival)) }
        };
        let finish = |(&stage, arrival): (&Run, &Completion)| {
            endpoint.complete(arrival)?;
            // SAFETY: the copy mirrors the stage, and the caller vouches for the operands.
            unsafe { update.apply(base, stage, operands) };
            operands = operands.after(stage.bytes());
            stage.blocks().filter(|_| update.writes()).try_for_each(|offset| {
                let block = Bytes { start: base.wrapping_offset(offset), len: stage.len };
                // SAFETY: the copy outlives the flush below.
                unsafe { endpoint.at(area).put(offset as usize, &[block], None) }
            })
        };
        let each = || stages.iter().zip(&arrivals);
        let posted = (each().filter(|_| needs_old).try_for_each(fetch))
            .and_then(|()| each().try_for_each(finish));
        let flushed = endpoint.flush(area.peer());
        let outcome = arrivals.iter().fold(posted, |result, it| result.and(endpoint.complete(it)));
        if flushed.is_err() {
            // The loss of any connection ends a flush, so the puts may still be reading the copy.
            std::mem::forget(copy);
        }
        outcome.and(flushed)
    }

    /// Runs `work` under the lock of `stripe`. All that it posts must land before it returns.
    /// With `words`, the gate is closed too and no lease is out.
    fn locked(&self, stripe: usize, words: bool, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let (endpoint, control) = (self.endpoint, &*self.target.control);
        let offset = Control::nic_stripe(stripe);
        // SAFETY: the control block is exposed; see the type.
        let fetch = |atomic| unsafe { endpoint.at(control).fetch(offset, atomic) };
        let bits = if words { LOCKED | CLOSED } else { LOCKED };
        if words {
            self.leases.release(endpoint, stripe..=stripe)?;
        }

        let mut waiter = endpoint.waiter(Awaiting::Fabric);
        let describe = || {
            let owner = self.target.peer();
            Stall::new(format!("other ranks' atomic updates of the memory of rank {owner} to end"))
        };
        let mut leases = 0;
        loop {
            let found = fetch(Atomic::compare_swap(leases, leases | bits))?;
            if found == leases {
                break;
            } else if found & LOCKED != 0 {
                waiter.pause(describe)?;
            }
            leases = found & LEASES;
        }
        if words && leases != 0 {
            self.recall_leases(stripe)?;
            while fetch(Atomic::READ)? & LEASES != 0 {
                waiter.pause(describe)?;
            }
        }
        drop(waiter);

        work()?;
        // An atomic, not a put: origins that the gate refuses count themselves in and out.
        // SAFETY: freeing the window flushes this.
        unsafe { endpoint.at(control).add(offset, bits.wrapping_neg()) }
    }

    /// Asks everyone who may hold a lease on `stripe` to give it back.
    fn recall_leases(&self, stripe: usize) -> Result<()> {
        let mut table = [0u64; 1 + NAMED_HOLDERS];
        // SAFETY: the control block is exposed; see the type.
        unsafe {
            self.endpoint
                .at(&self.target.control)
                .read(Control::HOLDERS, cast_slice_mut(&mut table))
        }?;
        let [count, names @ ..] = table;

        let Members { name, group, .. } = self.members;
        let header = Header::new(Kind::Recall, name.id, self.target.rank as u64);
        let header = header.counting(stripe);
        let recall = |rank: Rank| match rank == self.members.rank {
            true => self.leases.release(self.endpoint, stripe..=stripe),
            false => self.endpoint.notify(group.job_rank(rank), &[bytes_of(&header)], Urgency::Now),
        };
        if count as usize > NAMED_HOLDERS {
            return (0..group.size()).try_for_each(recall);
        }
        // A name that has not landed yet belongs to an origin that has no lease yet.
        names.into_iter().filter_map(|name| (name as Rank).checked_sub(1)).try_for_each(recall)
    }
}

/// Cuts one long block into stages of whole elements. Anything else is one stage.
fn stages(run: Run, width: usize) -> SmallVec<[Run; STAGES]> {
    if run.count > 1 {
        return SmallVec::from_slice(&[run]);
    }
    let len = run.len.div_ceil(STAGES).max(SHORTEST_STAGE).next_multiple_of(width);
    let stage = |start: usize| Run::block(run.offset + start as isize, len.min(run.len - start));
    (0..run.len).step_by(len).map(stage).collect()
}
