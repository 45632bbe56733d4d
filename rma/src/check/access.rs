//! What is done to memory, and by whom.

use std::sync::Arc;

use farside_core::datatype::Element;
use parking_lot::Mutex;

use super::clock::{Mark, Stamp};
use super::codec::{choice, record};
use super::site::SiteId;
use crate::atomics::update::{Operands, Update, are_alike};
use crate::name::WindowId;

record! {
    /// What an access does to its bytes.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Effect {
        pub writes: bool,
        /// Whether the origin gets data back. If so, completing it there completes it here.
        pub fetches: bool,
        /// What it updates atomically, unless it is a put or a get.
        pub element: Option<Element>,
    }
}

impl Effect {
    pub const PUT: Self = Self { writes: true, fetches: false, element: None };
    pub const GET: Self = Self { writes: false, fetches: true, element: None };
    pub const SIGNAL: Self = Self { element: Some(Element::U64), ..Self::PUT };

    pub(crate) fn of(update: &Update, operands: Operands) -> Self {
        Self {
            writes: update.writes(),
            fetches: !operands.result.is_null(),
            element: Some(update.element),
        }
    }

    pub(super) fn plain(writes: bool) -> Self {
        if writes { Self::PUT } else { Self::GET }
    }

    /// Whether two accesses may overlap in time, on blocks that start `distance` apart.
    pub(super) fn tolerates(self, other: Self, distance: usize) -> bool {
        let atomic = self.element.zip(other.element).is_some_and(|(one, other)| {
            are_alike(one, other) && distance.is_multiple_of(one.width())
        });
        atomic || !self.writes && !other.writes
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A one-sided operation, at its target.
    Operation,
    /// The same, on a buffer at its origin.
    Buffer,
    /// A load or a store of the program's, or of a call that packs, reduces or does I/O for it.
    Plain,
    /// A volatile or atomic one.
    Flag,
    /// A send, a receive or a collective.
    Message,
    Free,
}

impl Kind {
    /// Whether it goes on until a later call completes it. Only such an access makes a conflict.
    pub fn lasts(self) -> bool {
        matches!(self, Self::Operation | Self::Buffer)
    }
}

choice! {
    /// How an operation is synchronised, which decides what a report advises.
    pub(super) enum Style { Fence, Start, Lock, Heap, Rust }
}

/// An access as it begins.
#[derive(Clone)]
pub(super) struct Access {
    pub kind: Kind,
    pub effect: Effect,
    pub site: SiteId,
    pub stamp: Stamp,
    /// `None` unless its kind lasts.
    pub operation: Option<OperationId>,
}

#[derive(Clone)]
pub(super) struct OperationId {
    pub window: Arc<WindowFacts>,
    /// Its place among its origin's operations on the window.
    pub serial: u64,
    /// The OpenSHMEM context, or 0.
    pub context: u64,
    pub style: Style,
}

/// What a rank knows of its own part of a window.
pub(super) struct WindowFacts {
    pub id: WindowId,
    /// What reports call it.
    pub label: Mutex<String>,
    pub created_at: SiteId,
    /// `None` if places in it are addresses.
    pub base: Option<usize>,
}

/// An access that others are compared with until they are known to follow it.
pub(super) struct Record {
    pub access: Access,
    pub completed: Mark,
    /// When somebody first saw that it had landed.
    pub observed: Mark,
    /// When its origin put its later writes to this rank after it.
    pub fenced: Mark,
}

impl Record {
    pub fn new(access: Access) -> Arc<Self> {
        let (completed, observed, fenced) = Default::default();
        Arc::new(Self { access, completed, observed, fenced })
    }

    pub fn precedes(&self, later: &Access) -> bool {
        let is_past = |it: &Mark| it.get().is_some_and(|it| later.stamp.knows(it));
        let obeys_fence = || {
            later.kind == Kind::Operation
                && later.effect != Effect::GET
                && self.access.is_in_context_of(later)
        };
        is_past(&self.completed)
            || is_past(&self.observed)
            || is_past(&self.fenced) && obeys_fence()
    }
}

impl Access {
    /// Whether both are operations of one rank in one context.
    pub fn is_in_context_of(&self, other: &Self) -> bool {
        let context = |it: &Self| it.operation.as_ref().map(|id| (it.stamp.at.rank(), id.context));
        context(self).is_some() && context(self) == context(other)
    }

    pub fn is_same_call(&self, other: &Self) -> bool {
        let call = |it: &Self| it.operation.as_ref().map(|id| (id.window.id, id.serial));
        self.is_in_context_of(other) && call(self) == call(other)
    }
}
