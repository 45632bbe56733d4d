//! Put, get, atomics and signals by symmetric address.
//!
//! Each tries the [fast tier](crate::mapped), which covers the heaps of neighbours, and then the
//! general one.

use std::ptr::null_mut;

use farside_core::datatype::{Element, Run};
use farside_core::reduce::Op;
use farside_core::{Rank, Result, ensure};
use farside_fabrics::contract::{Completion, Piece};
use farside_fabrics::endpoint::SignalOp;

use super::Heap;
use super::peer::Span;
use crate::atomics::route::Action;
use crate::atomics::update::{Operands, Update};
use crate::buffer::Buffer;
use crate::check::{Effect, Operation};
use crate::mapped::Area;
use crate::origin::{Origin, signal_update};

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
        // SAFETY: passed on from the caller.
        unsafe {
            let fast =
                self.fast(to, from.len, rank).and_then(|(it, at)| it.put(at, from.start, from.len));
            fast.map_or_else(|| self.put_general(to, from, rank, finish), Ok)
        }
    }

    /// Reads the copy that `rank` has of the symmetric bytes `from`.
    ///
    /// # Safety
    /// As many bytes at `to` stay writable and unread until `finish`.
    #[inline(always)]
    pub unsafe fn get(&self, to: *mut u8, from: Piece, rank: Rank, finish: Finish) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let fast =
                self.fast(from.start, from.len, rank).and_then(|(it, at)| it.get(at, to, from.len));
            fast.map_or_else(|| self.get_general(to, from, rank, finish), Ok)
        }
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

    /// Either of the two above by the fast tier alone.
    /// Unless it returns `Some`, it has done nothing.
    ///
    /// # Safety
    /// As for those.
    #[inline(always)]
    pub unsafe fn try_update(
        &self,
        (action, element): (Action, Element),
        at: *mut u8,
        operand: *const u8,
        result: *mut u8,
        rank: Rank,
    ) -> Option<()> {
        let update = Update::of(action, element)?;
        let (mapped, offset) = self.fast(at, update.width, rank)?;
        // SAFETY: passed on from the caller.
        unsafe { mapped.update(update, offset, 1, Operands { operand, result }) }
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
        let operands = Operands { operand: (&raw const value).cast(), result: null_mut() };
        let update = signal_update(op)?;
        // SAFETY: passed on from the caller. The word's atomic releases the data.
        let fast = self.fast(word.cast(), 8, rank).and_then(|(mapped, offset)| unsafe {
            mapped.bytes(offset, 8)?;
            if from.len != 0 {
                mapped.put(self.fast(to, from.len, rank)?.1, from.start, from.len)?;
            }
            mapped.update(update, offset, 1, operands)
        });
        match fast {
            Some(()) => self.endpoint().ring(self.window.group().job_rank(rank)),
            // SAFETY: passed on from the caller.
            None => unsafe { self.put_signal_general(to, from, signal, rank, finish) },
        }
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
        update: &Update,
        at: *mut u8,
        operands: Operands,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let fast = self
                .fast(at, update.width, rank)
                .and_then(|(mapped, offset)| mapped.update(update, offset, 1, operands));
            fast.map_or_else(|| self.update_general(update, at, operands, rank, finish), Ok)
        }
    }

    /// Tells the checker that the program has seen what was written to these bytes of this rank.
    #[inline]
    pub fn note_seen(&self, Piece { start, len }: Piece) -> Result<()> {
        self.window
            .members()
            .checked(|check| check.note_seen(Run::block(start.addr() as isize, len)))
    }

    /// Has the checker count the operations that `start` starts as those of this context.
    #[inline(always)]
    pub fn in_context(&self, context: u64, start: impl FnOnce() -> Result<()>) -> Result<()> {
        let check = self.window.members().check.as_deref().filter(|_| context != 0);
        check.inspect(|it| it.set_context(context));
        let started = start();
        check.inspect(|it| it.set_context(0));
        started
    }

    #[inline(never)]
    unsafe fn put_general(
        &self,
        to: *mut u8,
        from: Piece,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        if from.len == 0 {
            return self.window.members().target(rank).map(drop);
        }
        // SAFETY: the caller of `put` vouches for the source.
        let put = |(area, offset): (Area, _)| unsafe { area.put(offset, from.start, from.len) };
        if self.fast_static(to, from.len, rank).and_then(put).is_some() {
            return Ok(());
        }
        let span = self.span(to, from.len, rank)?;
        // SAFETY: the caller of `put` vouches for the source until `done` or a flush.
        unsafe {
            self.observe(("put", Effect::PUT), &span, (from.start, finish), |origin| {
                self.post(&span, finish, |done| {
                    span.for_each_part(|area, at, bytes| {
                        origin.put_block(area, at, &[part_of(from, bytes)], done)
                    })
                })
            })
        }
    }

    #[inline(never)]
    unsafe fn get_general(
        &self,
        to: *mut u8,
        from: Piece,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        if from.len == 0 {
            return self.window.members().target(rank).map(drop);
        }
        // SAFETY: the caller of `get` vouches for the buffer.
        let get = |(area, offset): (Area, _)| unsafe { area.get(offset, to, from.len) };
        if self.fast_static(from.start, from.len, rank).and_then(get).is_some() {
            return Ok(());
        }
        let (span, to) = (self.span(from.start, from.len, rank)?, Piece { start: to, ..from });
        // SAFETY: the caller of `get` vouches for the buffer until `done` or a flush.
        unsafe {
            self.observe(("get", Effect::GET), &span, (to.start, finish), |origin| {
                self.fetch(&span, finish, |done| {
                    span.for_each_part(|area, at, bytes| {
                        origin.get_block(area, at, part_of(to, bytes), done)
                    })
                })
            })
        }
    }

    #[inline(never)]
    unsafe fn update_general(
        &self,
        update: &Update,
        at: *mut u8,
        operands: Operands,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        // SAFETY: the caller of `update` vouches for the operands.
        let apply = |(area, offset): (Area, _)| unsafe { area.update(update, offset, 1, operands) };
        if self.fast_static(at, update.width, rank).and_then(apply).is_some() {
            return Ok(());
        }
        let (span, area, offset) = self.element(at, update.width, rank)?;
        let effect = Effect::of(update, operands);
        // SAFETY: the element is in the area, and the caller of `update` vouches for the operands.
        unsafe {
            self.observe(
                (update.name(effect.fetches), effect),
                &span,
                (operands.result, finish),
                |origin| {
                    let apply = |done: Option<&Completion>| {
                        origin.update_at(area, offset, update, operands, done)
                    };
                    self.fetch(&span, if effect.fetches { finish } else { Finish::ByQuiet }, apply)
                },
            )
        }
    }

    #[inline(never)]
    unsafe fn put_signal_general(
        &self,
        to: *mut u8,
        from: Piece,
        HeapSignal { word, op, value }: HeapSignal,
        rank: Rank,
        finish: Finish,
    ) -> Result<()> {
        let (span, flags, at) = self.element(word.cast(), 8, rank)?;
        let data = (from.len != 0).then(|| self.span(to, from.len, rank)).transpose()?;
        let (origin, peer) = (span.origin(), span.target.peer());
        let (call, len) = data.as_ref().map_or(("signal", 8), |it| ("put with signal", it.len));

        // SAFETY: the caller of `put_signal` vouches for the source, and the word is in its area.
        let put = |done: Option<&Completion>| unsafe {
            if let Some(data) = &data {
                let put = || {
                    data.for_each_part(|area, offset, bytes| {
                        origin.put_block_ahead_of(flags, area, offset, part_of(from, bytes), done)
                    })
                };
                self.check(Effect::PUT, data, (from.start, finish), put)?;
                self.window.members().checked(|it| it.precede_signal(peer, vec![data.run()]))?;
            }
            origin.signal(flags, at, op, value)
        };
        origin.record(call, len, || self.post(&span, finish, put))
    }

    /// Has `start` perform an operation on `span`, in sight of the checker and the recorder.
    ///
    /// # Safety
    /// `local` is null, or as many bytes as the span has are readable there until `finish`.
    #[inline]
    unsafe fn observe(
        &self,
        (call, effect): (&'static str, Effect),
        span: &Span,
        (local, finish): (*const u8, Finish),
        start: impl FnOnce(&Origin) -> Result<()>,
    ) -> Result<()> {
        let origin = span.origin();
        // SAFETY: passed on from the caller.
        unsafe {
            self.check(effect, span, (local, finish), || {
                origin.record(call, span.len, || start(&origin))
            })
        }
    }

    /// [`Self::observe`] for the checker alone.
    #[inline]
    unsafe fn check(
        &self,
        effect: Effect,
        span: &Span,
        (local, finish): (*const u8, Finish),
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(check) = &self.window.members().check else { return start() };
        let buffer = (!local.is_null()).then(|| Buffer::bytes(local.cast_mut(), span.len));
        let operation = Operation {
            target: span.target.peer(),
            effect,
            runs: vec![span.run()],
            buffers: if effect.fetches { [None, buffer] } else { [buffer, None] },
            blocks: finish == Finish::Now,
        };
        // SAFETY: passed on from the caller.
        unsafe { check.perform(operation, start) }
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
        self.note(&self.unflushed, span.target.rank);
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
