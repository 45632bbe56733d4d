//! The wire form of what endpoints send each other.

use bytemuck::{Pod, Zeroable};
use farside_core::{Result, error};

use crate::contract::{Atomic, AtomicOp};

/// Starts every frame.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    pub(super) from: u32,
    /// Counts the frames from this sender to this receiver, wrapping.
    pub(super) sequence: u32,
    /// A [`Kind`].
    pub(super) kind: u32,
    /// Whether the sender waits for a reply.
    pub(super) awaited: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The answer to the oldest request that awaits one.
    Reply,
    /// In place of a reply, why this or an earlier request failed.
    Refusal,
    /// Does nothing. Awaited, it confirms all earlier requests; otherwise it rings the bell.
    Nothing,
    /// A [`Span`] and its bytes.
    Put,
    /// A [`Span`].
    Get,
    /// A [`WordUpdate`].
    Atomic,
    /// A [`WordUpdate`] to apply after the [`Kind::Put`] that follows it.
    PutSignal,
    /// Bytes for the [`super::Service`].
    Service,
    /// A stalled rank's question. Nothing waits for it to be served.
    Inquiry,
    /// The answer to one.
    Testimony,
}

impl Kind {
    pub(super) fn from_code(code: u32) -> Option<Self> {
        use Kind::*;
        let all =
            [Reply, Refusal, Nothing, Put, Get, Atomic, PutSignal, Service, Inquiry, Testimony];
        all.get(code as usize).copied()
    }
}

/// Bytes of an exposure.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Span {
    pub(super) exposure: u64,
    pub(super) offset: u64,
    pub(super) len: u64,
}

/// An atomic on a word of an exposure.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct WordUpdate {
    pub(super) exposure: u64,
    pub(super) offset: u64,
    operand: u64,
    expected: u64,
    op: u32,
    width: u32,
}

impl WordUpdate {
    pub(super) fn new(exposure: u64, offset: usize, atomic: Atomic) -> Self {
        let Atomic { op, width, operand, expected } = atomic;
        let (op, width) = (op as u32, width.into());
        Self { exposure, offset: offset as u64, operand, expected, op, width }
    }

    pub(super) fn atomic(self) -> Result<Atomic> {
        let Self { operand, expected, .. } = self;
        match (AtomicOp::ALL.get(self.op as usize), self.width) {
            (Some(&op), 1 | 2 | 4 | 8) => {
                Ok(Atomic { op, width: self.width as u8, operand, expected })
            }
            _ => Err(error!(Intern, "a request names an unknown atomic")),
        }
    }
}

/// Reads a `T` off the front of a request, at any alignment.
pub fn take<T: Pod>(bytes: &mut &[u8]) -> Result<T> {
    let front = bytes.split_off(..size_of::<T>());
    front.map(bytemuck::pod_read_unaligned).ok_or_else(|| error!(Intern, "a request is cut short"))
}
