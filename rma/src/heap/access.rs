//! Put, get, atomics and signals by symmetric address.
//!
//! Each begins with an inlined path for the heap of a neighbour, which is done when it returns.

use std::ptr::null_mut;

use farside_core::arch::copy_racy;
use farside_core::datatype::Element;
use farside_core::reduce::Op;
use farside_core::{Rank, Result, ensure};
use farside_fabrics::contract::{Completion, Piece};
use farside_fabrics::endpoint::SignalOp;

use super::Heap;
use super::peer::Span;
use crate::Action;
use crate::atomics::{Operands, Update};
use crate::check::Effect;
use crate::record::Traffic;
use crate::signal::as_update;

/// When an operation is done with the caller's buffer. Writes have landed only after a quiet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// When it returns.
    Now,
    /// When the next [`Heap::quiet`] returns.
    ByQuiet,
}

/// An update of an aligned, symmetric 64-bit word; see [`crate::Signal`].
#[derive(Clone, Copy, Debug)]
pub struct HeapSignal {
    /// Our copy of the word.
    pub word: *mut u64,
    /// What to do to the target's.
    pub op: SignalOp,
    /// The value to store or add.
    pub value: u64,
}

impl Heap {
    /// Writes `from` to the copy that `rank` has of the symmetric bytes at `to`.
    ///
    /// # Safety
    /// `from` stays readable and unchanged until `finish`.
    #[inline(always)]
    pub unsafe fn put(&self, to: *mut u8, from: Piece, rank: Rank, finish: Finish) -> Result<()> {
        match self.mapped(to, from.len, rank) {
            // SAFETY: the caller vouches for one side, and the other is in the mapped heap.
            Some(to) => unsafe { copy_racy(to, from.start, from.len) },
            // SAFETY: passed on from the caller.
            None => return unsafe { self.put_slowly(to, from, rank, finish) },
        }
        Ok(())
    }

    /// Reads the copy that `rank` has of the symmetric bytes `from`.
    ///
    /// # Safety
    /// As many bytes at `to` stay writable and unread until `finish`.
    #[inline(always)]
    pub unsafe fn get(&self, to: *mut u8, from: Piece, rank: Rank, finish: Finish) -> Result<()> {
        match self.mapped(from.start, from.len, rank) {
            // SAFETY: the caller vouches for one side, and the other is in the mapped heap.
            Some(start) => unsafe { copy_racy(to, start, from.len) },
            // SAFETY: passed on from the caller.
            None => return unsafe { self.get_slowly(to, from, rank, finish) },
        }
        Ok(())
    }

    /// Atomically combines `operand` into the copy that `rank` has of the element at `at`. Unless
    /// `result` is null, it gets the former value by `finish`.
    ///
    /// # Safety
    /// One element is readable at `operand`, unless `op` is [`Op::NoOp`]. Unless `result` is null,
    /// one stays writable and unread there until `finish`.
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        &self,
        (op, element): (Op, Element),
        at: *mut u8,
        operand: *const u8,
        result: *mut u8,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        let operands = Operands { operand, result };
        // SAFETY: passed on from the caller.
        unsafe { self.update(Update::reduce(op, element)?, at, operands, rank, finish) }
    }

    /// [`Self::fetch_and_op`] that stores the first of `pair` if the integer equals the second.
    ///
    /// # Safety
    /// Two elements are readable at `pair`, and `result` is as for [`Self::fetch_and_op`].
    #[inline(always)]
    pub unsafe fn compare_and_swap(
        &self,
        element: Element,
        at: *mut u8,
        pair: *const u8,
        result: *mut u8,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        let operands = Operands { operand: pair, result };
        // SAFETY: passed on from the caller.
        unsafe { self.update(Update::compare_swap(element)?, at, operands, rank, finish) }
    }

    /// Either of the two above as code that calls nothing, in the way of [`crate::Express::update`].
    /// Unless it returns `Some`, it has done nothing.
    ///
    /// # Safety
    /// As for those.
    #[inline(always)]
    pub unsafe fn update_express(
        &self,
        (action, element): (Action, Element),
        at: *mut u8,
        operand: *const u8,
        result: *mut u8,
        rank: Rank,
    ) -> Option<()> {
        let update = Update::of(action, element)?;
        let (memory, offset) = self.for_cpu(at, element.width(), rank)?;
        // SAFETY: the element is in the memory, and the caller vouches for the operands.
        unsafe { memory.update_words_if_open(update, offset, 1, Operands { operand, result }) }
    }

    /// [`Self::put`], and then a signal to the same rank. Whoever sees the signal sees this data.
    ///
    /// # Safety
    /// As for [`Self::put`].
    #[inline]
    pub unsafe fn put_signal(
        &self,
        to: *mut u8,
        from: Piece,
        signal: HeapSignal,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        let HeapSignal { word, op, value } = signal;
        ensure!(word.is_aligned(), Disp, "the signal at {word:p} is not aligned to 8 bytes");
        let data = if from.len == 0 { Some(to) } else { self.mapped(to, from.len, rank) };
        let Some((to, (memory, offset))) = data.zip(self.for_cpu(word.cast(), 8, rank)) else {
            // SAFETY: passed on from the caller.
            return unsafe { self.put_signal_slowly(to, from, signal, rank, finish) };
        };
        let operands = Operands { operand: (&raw const value).cast(), result: null_mut() };
        // SAFETY: the caller vouches for the source, and the rest is in the mapped heap. The word
        // is aligned, so it is updated, by an atomic that releases the data.
        unsafe {
            copy_racy(to, from.start, from.len);
            memory.update_word(as_update(op)?, offset, operands);
        }
        self.endpoint().ring(self.window.group().job_rank(rank))
    }

    /// A signal with no data.
    #[inline]
    pub fn signal(&self, signal: HeapSignal, rank: Rank) -> Result<()> {
        let nothing = Piece { start: std::ptr::null(), len: 0 };
        // SAFETY: there is no source.
        unsafe { self.put_signal(null_mut(), nothing, signal, rank, Finish::Now) }
    }

    /// # Safety
    /// The operands are valid for one element, and the result stays so until `finish`.
    #[inline(always)]
    pub(super) unsafe fn update(
        &self,
        update: Update,
        at: *mut u8,
        operands: Operands,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        if let Some((memory, offset)) = self.for_cpu(at, update.width(), rank)
            // SAFETY: the element is in the memory, and the caller vouches for the operands.
            && unsafe { memory.update_word(update, offset, operands) }
        {
            return Ok(());
        }
        // SAFETY: passed on from the caller.
        unsafe { self.update_slowly(update, at, operands, rank, finish) }
    }

    #[inline(never)]
    unsafe fn put_slowly(
        &self,
        to: *mut u8,
        from: Piece,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        if from.len == 0 {
            return self.window.target(rank).map(drop);
        }
        let span = self.span(to, from.len, rank)?;
        let put = |done: Option<&Completion>| {
            span.for_each_part(|area, offset, bytes| {
                // SAFETY: the caller of `put` vouches for the source until `done` or a flush.
                unsafe { self.endpoint().put(area, offset, &[part_of(from, bytes)], done) }
            })
        };
        // SAFETY: as above.
        unsafe {
            self.perform((Effect::PUT, None), &span, (from.start, finish), || {
                self.post(&span, finish, put)
            })
        }
    }

    #[inline(never)]
    unsafe fn get_slowly(
        &self,
        to: *mut u8,
        from: Piece,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        if from.len == 0 {
            return self.window.target(rank).map(drop);
        }
        let span = self.span(from.start, from.len, rank)?;
        let get = |done: Option<&Completion>| {
            span.for_each_part(|area, offset, bytes| {
                let to = to.wrapping_add(bytes.start);
                // SAFETY: the caller of `get` vouches for the buffer until `done` or a flush.
                unsafe { self.endpoint().get(area, offset, to, bytes.len(), done) }
            })
        };
        // SAFETY: as above.
        unsafe {
            self.perform((Effect::GET, None), &span, (to, finish), || {
                self.fetch(&span, finish, get)
            })
        }
    }

    #[inline(never)]
    unsafe fn update_slowly(
        &self,
        update: Update,
        at: *mut u8,
        operands: Operands,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        let (span, area, offset) = self.element(at, update.width(), rank)?;
        // SAFETY: the element is in the area, and the caller of `update` vouches for the operands.
        let apply = |done: Option<&Completion>| unsafe {
            self.window.update_at(span.target, area, offset, update, operands, done)
        };
        let start = || match operands.result.is_null() {
            true => self.post(&span, Finish::ByQuiet, apply),
            false => self.fetch(&span, finish, apply),
        };
        // SAFETY: the caller of `update` vouches for the result.
        unsafe {
            self.perform(
                (update.effect(operands), Some(update.action)),
                &span,
                (operands.result, finish),
                start,
            )
        }
    }

    #[inline(never)]
    unsafe fn put_signal_slowly(
        &self,
        to: *mut u8,
        from: Piece,
        HeapSignal { word, op, value }: HeapSignal,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        let (span, flags, at) = self.element(word.cast(), 8, rank)?;
        let data = (from.len != 0).then(|| self.span(to, from.len, rank)).transpose()?;
        if let Some(data) = &data {
            let peer = span.target.peer();
            self.window.checked(|check| check.announce_signalled(peer, Effect::PUT, data.run()))?;
        }
        let put = |done: Option<&Completion>| {
            if let Some(data) = &data {
                data.for_each_part(|area, offset, bytes| {
                    let part = &[part_of(from, bytes)];
                    // SAFETY: the caller of `put_signal` vouches for the source.
                    unsafe { self.endpoint().put_ahead_of(flags, area, offset, part, done) }
                })?;
            }
            // SAFETY: the word is aligned and in its area.
            unsafe { self.window.raise(span.target, flags, at, op, value) }
        };
        if !self.window.observed {
            return self.post(&span, finish, put);
        }
        let traffic = match &data {
            Some(data) => Traffic { call: "put with signal", ..data.traffic(Effect::PUT, None) },
            None => Traffic {
                call: "signal",
                ..span.traffic(Effect::SIGNAL, Some(as_update(op)?.action))
            },
        };
        self.window.record(traffic, || self.post(&span, finish, put))
    }

    /// Starts operations that the next quiet completes, and waits for their buffers if need be.
    fn post(
        &self,
        span: &Span,
        finish: Finish,
        start: impl FnOnce(Option<&Completion>) -> Result<()>,
    ) -> Result<()> {
        let posted = match finish {
            Finish::Now => self.endpoint().completing(|done| start(Some(done))),
            Finish::ByQuiet => start(None),
        };
        self.unflushed.note(span);
        posted
    }

    /// [`Self::post`] for operations that are complete once their results are here.
    fn fetch(
        &self,
        span: &Span,
        finish: Finish,
        start: impl FnOnce(Option<&Completion>) -> Result<()>,
    ) -> Result<()> {
        match finish {
            Finish::Now => self.endpoint().completing(|done| start(Some(done))),
            Finish::ByQuiet => self.post(span, finish, start),
        }
    }
}

fn part_of(whole: Piece, bytes: std::ops::Range<usize>) -> Piece {
    Piece { start: whole.start.wrapping_add(bytes.start), len: bytes.len() }
}
