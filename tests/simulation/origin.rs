//! One thread that makes random calls on the window, and tells the ledger of each.

use std::iter::repeat_n;

use farside_core::datatype::Element;
use farside_core::reduce::Op;
use farside_core::{Rank, Result};
use farside_rma::SignalOp;
use farside_rma::one_sided::Domain;
use farside_rma::{Action, Buffer, Executor, Place, Route, Signal, Window, route};
use fastrand::Rng;

use crate::ledger::{Call, Verb};
use crate::model::{self, Effect, Value, random_value};
use crate::plan::{Flavour, SIGNAL, one_in, pick};
use crate::shape::Shape;
use crate::stage::Stage;

/// What a buffer holds where it holds no element.
const FILLER: u8 = 0xa5;
/// How much of a field one load or store covers.
const MOST_LOCAL_CELLS: usize = 48;

/// Elements in a buffer of the caller, at any alignment.
pub struct Items {
    bytes: Vec<u8>,
    skew: usize,
    width: usize,
    shape: Shape,
}

impl Items {
    fn blank(random: &mut Rng, element: Element, total: usize) -> Self {
        let (room, skew, width) = (2 * total + 1, pick(random, &[0, 0, 0, 1, 4]), element.width());
        let shape = Shape::random(random, element, total, room);
        Self { bytes: vec![FILLER; skew + room * width], skew, width, shape }
    }

    fn cell(&mut self, index: usize) -> &mut [u8] {
        &mut self.bytes[self.skew + self.shape.cells[index] * self.width..][..self.width]
    }

    fn buffer(&mut self) -> Buffer<'_> {
        let first = self.skew + self.shape.cells[0] * self.width;
        let base = self.bytes.as_mut_ptr().wrapping_add(first);
        Buffer { base, count: self.shape.count, datatype: &self.shape.datatype }
    }

    fn take_values(&mut self) -> Vec<Value> {
        let values = Vec::from_iter((0..self.shape.cells.len()).map(|index| {
            let cell = self.cell(index);
            (model::load(cell), cell.fill(FILLER)).0
        }));
        assert!(self.bytes == vec![FILLER; self.bytes.len()], "a result spilled into a gap");
        values
    }
}

/// A call whose buffers the library may still use.
struct Pending {
    record: usize,
    call: Call,
    cells: Vec<usize>,
    source: Items,
    result: Items,
}

/// What the threads of a round favour, so that rounds differ and calls meet.
#[derive(Clone)]
pub struct Taste {
    verbs: Vec<Verb>,
    hot_rank: Rank,
    only_sums: bool,
}

impl Taste {
    pub fn new(random: &mut Rng, ranks: usize) -> Self {
        use Verb::*;
        let mut verbs = vec![pick(random, &[Accumulate, GetAccumulate])];
        for verb in [Put, Get, Store, Load, Accumulate, GetAccumulate, FetchAndOp, CompareAndSwap] {
            verbs.extend(repeat_n(verb, pick(random, &[0, 0, 1, 2])));
        }
        Self { verbs, hot_rank: random.usize(..ranks), only_sums: one_in(random, 3) }
    }
}

pub struct Origin<'a> {
    pub stage: &'a Stage,
    pub window: &'a Window,
    pub random: Rng,
    pub taste: Taste,
    pub thread: usize,
    /// Counts this round's active-target epochs.
    pub epoch: usize,
    pending: Vec<Pending>,
}

impl Drop for Origin<'_> {
    fn drop(&mut self) {
        let buffers = self.pending.drain(..).flat_map(|it| [it.source, it.result]);
        self.stage.abandoned.lock().unwrap().extend(buffers);
    }
}

impl<'a> Origin<'a> {
    pub fn new(stage: &'a Stage, window: &'a Window, seed: u64, taste: Taste) -> Self {
        let (random, pending) = (Rng::with_seed(seed), Vec::new());
        Self { stage, window, random, taste, thread: 0, epoch: 0, pending }
    }

    pub fn rank(&self) -> Rank {
        self.window.rank()
    }

    pub fn pick_target(&mut self, targets: &[Rank]) -> Rank {
        let is_hot = targets.contains(&self.taste.hot_rank) && !one_in(&mut self.random, 3);
        if is_hot { self.taste.hot_rank } else { pick(&mut self.random, targets) }
    }

    /// Makes a random call on `target`, if the ledger admits it. Says whether it did.
    pub fn operate(&mut self, target: Rank) -> Result<bool> {
        match pick(&mut self.random, &self.taste.verbs) {
            verb @ (Verb::Load | Verb::Store) => {
                let field = self.pick_field(self.rank());
                self.touch_own(verb, field, false);
                Ok(false)
            }
            verb => self.issue(verb, target, None),
        }
    }

    /// Loads or stores elements of this rank. An `early` access precedes all that other ranks have
    /// begun, as one does that comes before a post.
    pub fn touch_own(&mut self, verb: Verb, index: usize, early: bool) {
        let call = self.call(verb, verb == Verb::Store, self.rank(), index);
        let (field, mut ledger) = (self.stage.field(call.target, index), self.stage.ledger());
        let step = if call.writes { self.random.usize(1..4) } else { 1 };
        let cells = (0..field.len).step_by(step).take(MOST_LOCAL_CELLS);
        let cells = Vec::from_iter(cells.filter(|&cell| early || ledger.admits(call, cell)));
        let (mut effects, mut found) = (Vec::new(), Vec::new());
        self.stage.with_memory(call.target, |memory| {
            for bytes in cells.iter().map(|&cell| field.bytes_of(cell)) {
                let new = random_value(&mut self.random, field.element);
                found.push(model::load(&memory[bytes.clone()]));
                effects.push(Effect::Reduce(if call.writes { Op::Replace } else { Op::NoOp }, new));
                if call.writes {
                    model::store(&mut memory[bytes], new);
                }
            }
        });
        let record = ledger.begin(call, &cells, &effects);
        ledger.found(record, &cells, &found);
        if early { ledger.backdate(record) } else { ledger.end(record) }
    }

    /// Raises the signal word of `target`, after a put if the ledger admits one.
    pub fn put_and_signal(&mut self, target: Rank, old: u64) -> Result<()> {
        let rise = pick(&mut self.random, &[1, 1, 7]);
        let (op, effect, value) = match self.random.bool() {
            true => (SignalOp::Add, Op::Sum, rise),
            false => (SignalOp::Set, Op::Replace, old + rise),
        };
        let (displacement, _) = self.locate(target, self.stage.field(target, SIGNAL).offset);
        let signal = Signal { displacement, op, value };
        let call = self.call(Verb::Signal, true, target, SIGNAL);
        self.stage.ledger().begin(call, &[0], &[Effect::Reduce(effect, value.into())]);
        if self.issue(Verb::Put, target, Some(signal))? {
            return Ok(());
        }
        self.window.signal(target, signal)
    }

    /// The displacement of the byte at `offset`, and what the target's unit leaves over.
    pub fn locate(&self, target: Rank, offset: usize) -> (isize, usize) {
        let plan = &self.stage.plan;
        let start =
            if plan.flavour == Flavour::Dynamic { self.stage.base(target).addr() } else { 0 };
        let unit = plan.memories[target].unit;
        ((start + offset / unit) as isize, offset % unit)
    }

    /// Takes back the buffers of this thread's calls on `target`, or else on every rank.
    pub fn completed_locally(&mut self, target: Option<Rank>) {
        let mut ledger = self.stage.ledger();
        let is_covered = |it: &mut Pending| target.is_none_or(|rank| rank == it.call.target);
        for mut pending in self.pending.extract_if(.., is_covered) {
            pending.source.bytes.fill(!FILLER);
            if !matches!(pending.call.verb, Verb::Put | Verb::Accumulate) {
                ledger.found(pending.record, &pending.cells, &pending.result.take_values());
            }
            if !pending.call.writes {
                ledger.end(pending.record);
            }
        }
    }

    /// [`Self::completed_locally`], for calls that are complete at their targets too.
    pub fn completed(&mut self, target: Option<Rank>) {
        self.completed_locally(target);
        let caller = (self.rank(), self.thread);
        self.stage.ledger().end_all(|call| {
            (call.origin, call.thread) == caller && target.is_none_or(|rank| rank == call.target)
        });
    }

    fn call(&self, verb: Verb, writes: bool, target: Rank, field: usize) -> Call {
        let (origin, thread, epoch) = (self.rank(), self.thread, self.epoch);
        Call { verb, writes, origin, thread, epoch, target, field }
    }

    fn pick_field(&mut self, target: Rank) -> usize {
        let fields = self.stage.plan.memories[target].fields.len();
        if self.random.bool() { SIGNAL + 1 } else { self.random.usize(SIGNAL + 1..fields) }
    }

    fn pick_op(&mut self, verb: Verb, element: Element) -> Op {
        use Op::*;
        let ops = [NoOp, Sum, Sum, Sum, Sum, Replace, Min, Max, Prod, BitAnd, BitOr, BitXor];
        let end = if self.taste.only_sums {
            5
        } else if element.is_float() {
            8
        } else {
            ops.len()
        };
        match verb {
            Verb::Put | Verb::CompareAndSwap => Replace,
            Verb::Get => NoOp,
            _ => pick(&mut self.random, &ops[usize::from(verb == Verb::Accumulate)..end]),
        }
    }

    /// Chooses a call and its cells, unless the ledger objects.
    fn choose(&mut self, mut verb: Verb, target: Rank) -> Option<(Call, Op, Shape)> {
        let index = self.pick_field(target);
        let field = self.stage.field(target, index);
        // Routes change at 2, 4 and 16 elements.
        let sizes = [1, 1, 2, 4, 5, 16, 17, self.random.usize(1..=field.len), field.len];
        let is_single = matches!(verb, Verb::FetchAndOp | Verb::CompareAndSwap);
        let total = if is_single { 1 } else { pick(&mut self.random, &sizes).min(field.len) };
        let shape = Shape::random(&mut self.random, field.element, total, field.len);
        let (_, rest) = self.locate(target, field.bytes_of(shape.cells[0]).start);
        if is_single && rest != 0 || verb == Verb::CompareAndSwap && field.element.is_float() {
            verb = Verb::GetAccumulate;
        }
        let op = self.pick_op(verb, field.element);
        let mut call = self.call(verb, op != Op::NoOp, target, index);
        let ledger = self.stage.ledger();
        if verb == Verb::Accumulate && !shape.cells.iter().all(|&it| ledger.affords_blind(call, it))
        {
            call.verb = Verb::GetAccumulate;
        }
        let is_admitted = shape.cells.iter().all(|&cell| ledger.admits(call, cell));
        is_admitted.then(|| (call, op, shape.shifted(rest)))
    }

    fn issue(&mut self, verb: Verb, target: Rank, signal: Option<Signal>) -> Result<bool> {
        let Some((call, op, shape)) = self.choose(verb, target) else { return Ok(false) };
        let (field, total) = (self.stage.field(target, call.field), shape.cells.len());
        let (element, first) = (field.element, field.bytes_of(shape.cells[0]));
        let [mut source, result] = [(); 2].map(|()| Items::blank(&mut self.random, element, total));
        // Mostly what is there now, so that swaps succeed unless they lose a race.
        let expected = self.stage.with_memory(target, |memory| model::load(&memory[first.clone()]))
            ^ Value::from(one_in(&mut self.random, 5));
        let effects = Vec::from_iter((0..total).map(|index| {
            let new = random_value(&mut self.random, element);
            model::store(source.cell(index), new);
            let swaps = call.verb == Verb::CompareAndSwap;
            if swaps { Effect::Swap { expected, new } } else { Effect::Reduce(op, new) }
        }));
        if call.verb.is_atomic() {
            self.count_route(call, op, &shape);
        }
        let record = self.stage.ledger().begin(call, &shape.cells, &effects);

        let (displacement, _) = self.locate(target, first.start);
        let Shape { cells, count, datatype } = shape;
        let place = Place { rank: target, displacement, count, datatype: &datatype };
        self.pending.push(Pending { record, call, cells, source, result });
        let Pending { source, result, .. } = self.pending.last_mut().unwrap();
        let (window, from, to) = (self.window, source.buffer(), result.buffer());
        let expected = expected.to_le_bytes();
        // SAFETY: the buffers hold the items, and stay pending until the call is locally complete.
        unsafe {
            match (call.verb, signal) {
                (Verb::Put, Some(signal)) => window.put_signal(from, place, signal),
                (Verb::Put, None) => window.put(from, place),
                (Verb::Get, _) => window.get(to, place),
                (Verb::Accumulate, _) => window.accumulate(from, place, op),
                (Verb::GetAccumulate, _) => window.get_accumulate(from, to, place, op),
                (Verb::FetchAndOp, _) => {
                    window.fetch_and_op(from.base, to.base, element, target, displacement, op)
                }
                _ => {
                    let (new, old) = (from.base, expected.as_ptr());
                    window.compare_and_swap(new, old, to.base, element, target, displacement)
                }
            }
        }?;
        if call.verb.is_atomic() {
            // Operands are read during the call.
            source.bytes.fill(!FILLER);
        }
        Ok(true)
    }

    /// Counts the route that an update's first block takes, if no stripe or region cuts it.
    fn count_route(&self, call: Call, op: Op, Shape { cells, .. }: &Shape) {
        let (endpoint, field) =
            (self.window.runtime().endpoint(), self.stage.field(call.target, call.field));
        let (executor, name) = match endpoint.network() {
            Some(nic) if endpoint.far_domain() == Domain::Nic => {
                (Executor::Nic(nic.atomics), "NIC")
            }
            _ => (Executor::Cpu, "CPU"),
        };
        let swaps = call.verb == Verb::CompareAndSwap;
        let action = if swaps { Action::CompareSwap } else { Action::Reduce(op) };
        let address = self.stage.base(call.target).addr() + field.bytes_of(cells[0]).start;
        let count = cells.iter().zip(cells[0]..).take_while(|&(&cell, next)| cell == next).count();
        let route = match route(action, field.element, address as u64, count, executor) {
            Route::Native(_) => "native atomic",
            Route::CasLoop => "CAS loop",
            Route::Locked => "locked",
        };
        self.stage.ledger().count(format!("route: {name}, {route}"));
    }
}
