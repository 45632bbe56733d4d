//! What the ranks have done in this round, and when.
//!
//! The ledger is also the referee. A rank asks it before each call, and so never makes one that MPI
//! leaves undefined, such as a put onto an element that another call may still be using.

use std::collections::BTreeMap;
use std::fmt::Write;

use farside_core::Rank;
use farside_rma::LockKind;

use crate::harness::assert_same_bytes;
use crate::model::{self, Effect, MOST_STEPS, Step, Tick, Value};
use crate::plan::Plan;

/// Each write that fetches nothing multiplies the orders that the model may have to try.
const MOST_BLIND_STEPS: usize = 6;
const UNFINISHED: Tick = Tick::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Put,
    Get,
    Store,
    Load,
    Accumulate,
    GetAccumulate,
    FetchAndOp,
    CompareAndSwap,
    Signal,
}

impl Verb {
    pub fn is_atomic(self) -> bool {
        !matches!(self, Self::Put | Self::Get | Self::Store | Self::Load)
    }
}

/// One access to one field.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub verb: Verb,
    pub writes: bool,
    pub origin: Rank,
    pub thread: usize,
    pub epoch: usize,
    pub target: Rank,
    pub field: usize,
}

struct Record {
    call: Call,
    began: Tick,
    ended: Tick,
}

/// A call's part in the history of one element.
struct Entry {
    record: usize,
    effect: Effect,
    found: Option<Value>,
}

struct Hold {
    origin: Rank,
    target: Rank,
    kind: LockKind,
    is_ending: bool,
}

/// How often each thing that a batch should reach has happened.
pub type Tally = BTreeMap<String, u64>;

#[derive(Default)]
pub struct Ledger {
    now: Tick,
    records: Vec<Record>,
    /// By target, field and cell.
    histories: Vec<Vec<Vec<Vec<Entry>>>>,
    holds: Vec<Hold>,
    /// Each rank's memory when the round began.
    images: Vec<Vec<u8>>,
    pub tally: Tally,
}

impl Ledger {
    pub fn new(plan: &Plan, images: Vec<Vec<u8>>) -> Self {
        let empty = |len| Vec::from_iter((0..len).map(|_| Vec::new()));
        let histories = (plan.memories.iter())
            .map(|memory| memory.fields.iter().map(|field| empty(field.len)).collect());
        Self { histories: histories.collect(), images, ..Self::default() }
    }

    pub fn image(&self, rank: Rank) -> &[u8] {
        &self.images[rank]
    }

    pub fn count(&mut self, event: String) {
        *self.tally.entry(event).or_default() += 1;
    }

    /// Whether `call` may touch `cell` now.
    pub fn admits(&self, call: Call, cell: usize) -> bool {
        let history = &self.histories[call.target][call.field][cell];
        let tolerates = |entry: &Entry| {
            let Record { call: other, ended, .. } = self.records[entry.record];
            ended != UNFINISHED
                || call.verb.is_atomic() && other.verb.is_atomic()
                || !call.writes && !other.writes
        };
        // One step is kept for an access that is backdated.
        history.len() + 1 < MOST_STEPS && history.iter().all(tolerates)
    }

    /// Whether the model can afford one more update of `cell` that fetches nothing.
    pub fn affords_blind(&self, call: Call, cell: usize) -> bool {
        let is_blind = |entry: &&Entry| self.records[entry.record].call.verb == Verb::Accumulate;
        let history = &self.histories[call.target][call.field][cell];
        history.iter().filter(is_blind).count() < MOST_BLIND_STEPS
    }

    /// Notes a call that is about to be made, and returns its number.
    pub fn begin(&mut self, call: Call, cells: &[usize], effects: &[Effect]) -> usize {
        self.now += 1;
        let record = self.records.len();
        self.records.push(Record { call, began: self.now, ended: UNFINISHED });
        let histories = &mut self.histories[call.target][call.field];
        for (&cell, &effect) in cells.iter().zip(effects) {
            histories[cell].push(Entry { record, effect, found: None });
        }
        record
    }

    /// Notes what a call has fetched.
    pub fn found(&mut self, record: usize, cells: &[usize], values: &[Value]) {
        let Call { target, field, .. } = self.records[record].call;
        for (&cell, &value) in cells.iter().zip(values) {
            let mut entries = self.histories[target][field][cell].iter_mut();
            entries.rfind(|entry| entry.record == record).unwrap().found = Some(value);
        }
    }

    /// Notes that a call has taken effect.
    pub fn end(&mut self, record: usize) {
        self.now += 1;
        self.records[record].ended = self.records[record].ended.min(self.now);
    }

    /// [`Self::end`] for every call so far that a synchronisation `covers`.
    pub fn end_all(&mut self, covers: impl Fn(Call) -> bool) {
        for record in 0..self.records.len() {
            if covers(self.records[record].call) {
                self.end(record);
            }
        }
    }

    /// Notes that a call took effect before every other of the round.
    pub fn backdate(&mut self, record: usize) {
        (self.records[record].began, self.records[record].ended) = (0, 0);
    }

    /// Notes that a lock is held. Any that it excludes must have ended, with all their calls.
    pub fn hold(&mut self, origin: Rank, target: Rank, kind: LockKind) {
        let mut ended = Vec::new();
        for other in self.holds.iter().filter(|it| it.target == target && it.origin != origin) {
            if kind == LockKind::Exclusive || other.kind == LockKind::Exclusive {
                assert!(
                    other.is_ending,
                    "rank {origin} has locked rank {target} ({kind:?}), and so has rank {} ({:?})",
                    other.origin, other.kind
                );
                ended.push(other.origin);
            }
        }
        if !ended.is_empty() {
            self.end_all(|call| call.target == target && ended.contains(&call.origin));
        }
        self.holds.push(Hold { origin, target, kind, is_ending: false });
    }

    /// Notes that `origin` is about to unlock `target`, or else every rank.
    pub fn begin_unlock(&mut self, origin: Rank, target: Option<Rank>) {
        for hold in self.holds.iter_mut().filter(|hold| hold.origin == origin) {
            hold.is_ending |= target.is_none_or(|target| target == hold.target);
        }
    }

    pub fn end_unlock(&mut self, origin: Rank) {
        self.holds.retain(|hold| hold.origin != origin || !hold.is_ending);
    }

    /// Checks that the round explains each rank's memory, and starts the next. If the job has
    /// `failed`, an element with a call that never finished may hold anything.
    pub fn audit(&mut self, plan: &Plan, memories: &[&[u8]], failed: bool) {
        let is_finished = |record: &Record| record.ended != UNFINISHED;
        assert!(failed || self.records.iter().all(is_finished), "a round left a call unfinished");
        let (mut steps, mut checked) = (Vec::new(), 0);
        for (target, (memory, image)) in memories.iter().zip(&mut self.images).enumerate() {
            let fields = plan.memories[target].fields.iter().zip(&mut self.histories[target]);
            for (field, histories) in fields {
                for (cell, history) in histories.iter_mut().enumerate() {
                    if history.is_empty() {
                        continue;
                    }
                    history.sort_by_key(|entry| self.records[entry.record].began);
                    steps.clear();
                    steps.extend(history.iter().map(|it| it.step(plan, &self.records[it.record])));
                    let bytes = field.bytes_of(cell);
                    let first = model::load(&image[bytes.clone()]);
                    let last = model::load(&memory[bytes.clone()]);
                    if steps.iter().all(|step| step.ended != UNFINISHED) {
                        assert!(
                            model::is_linearisable(field.element, first, &steps, last),
                            "no order of these calls takes element {cell} of {field:?} of rank \
                             {target} from {first:#x} to {last:#x}:{}",
                            describe(history, &self.records)
                        );
                        checked += 1;
                    }
                    model::store(&mut image[bytes], last);
                    history.clear();
                }
            }
            assert_same_bytes(memory, image, format_args!("what no call named at rank {target}"));
        }
        *self.tally.entry("histories checked".into()).or_default() += checked;
        *self.tally.entry("calls".into()).or_default() += self.records.len() as u64;
        self.records.clear();
    }
}

impl Entry {
    fn step(&self, plan: &Plan, &Record { call, began, ended }: &Record) -> Step {
        let is_ordered = call.verb.is_atomic() && !plan.unordered_accumulates;
        let chain = is_ordered.then_some(call.thread * plan.ranks() + call.origin);
        Step { effect: self.effect, found: self.found, began, ended, chain }
    }
}

fn describe(history: &[Entry], records: &[Record]) -> String {
    history.iter().fold(String::new(), |mut text, &Entry { record, effect, found }| {
        let Record { call: Call { verb, origin, thread, .. }, began, ended } = records[record];
        let (times, caller) = (began..ended, format_args!("rank {origin}, thread {thread}"));
        write!(text, "\n  {times:?}, {caller}: {verb:?} {effect:x?} found {found:x?}").unwrap();
        text
    })
}
