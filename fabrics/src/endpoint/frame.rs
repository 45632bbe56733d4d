//! The wire form of what endpoints send each other.

use bytemuck::{Pod, Zeroable};
use farside_core::{Rank, Result, error};

use crate::contract::{Atomic, AtomicOp};

/// The most bytes in a packet, so that a frame's length fits its field.
pub(super) const MAX_PACKET: usize = 1 << 16;

/// Starts every packet. Frames follow it, end to end, or else the body of one synchronous request.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    /// The receiver's number for the sender.
    pub(super) from: u32,
    /// Counts the packets from this sender to this receiver, or the sender's synchronous requests,
    /// wrapping.
    pub(super) sequence: u16,
    /// How many packets in the other direction the sender has served, wrapping.
    pub(super) served: u16,
    /// A [`Purpose`].
    pub(super) purpose: u16,
    /// A synchronous request's [`Kind`].
    pub(super) kind: u16,
}

/// What a packet is for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Frames,
    /// The receiver acknowledges these frames when it has served them.
    FramesToAcknowledge,
    /// It returns credit. It has no frames, and no place in the sequence.
    Acknowledgement,
    /// It has no place in the sequence either.
    Synchronous,
}

impl Header {
    pub(super) fn synchronous(from: Rank, serial: u16, kind: Kind) -> Self {
        let (purpose, kind) = (Purpose::Synchronous as u16, kind as u16);
        Self { from: from as u32, sequence: serial, served: 0, purpose, kind }
    }

    pub(super) fn is(self, purpose: Purpose) -> bool {
        self.purpose == purpose as u16
    }

    pub(super) fn synchronous_kind(self) -> Option<Kind> {
        Kind::from_code(self.kind.try_into().ok()?)
    }
}

/// Starts a request or a reply. Its body follows.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Frame {
    len: u16,
    kind: u8,
    awaits: u8,
}

/// The reply that a request's sender waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaits {
    Nothing,
    /// What serving it yields.
    Answer,
    /// An empty one.
    Confirmation,
}

impl Frame {
    /// For a body that is the joined parts, and fits a packet.
    pub(super) fn new(kind: Kind, awaits: Awaits, body: &[&[u8]]) -> Self {
        let len = body.iter().map(|part| part.len()).sum::<usize>().try_into();
        Self { len: len.expect("a frame fits a packet"), kind: kind as u8, awaits: awaits as u8 }
    }

    /// Reads a frame and its body off the front of a packet.
    pub(super) fn take<'a>(packet: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let frame: Self = bytemuck::pod_read_unaligned(packet.split_off(..size_of::<Self>())?);
        Some((frame, packet.split_off(..frame.len())?))
    }

    /// The bytes in its body.
    pub(super) fn len(self) -> usize {
        self.len.into()
    }

    pub(super) fn kind(self) -> Option<Kind> {
        Kind::from_code(self.kind)
    }

    pub(super) fn awaits(self) -> Awaits {
        let all = [Awaits::Nothing, Awaits::Answer, Awaits::Confirmation];
        all.get(usize::from(self.awaits)).copied().unwrap_or(Awaits::Nothing)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The answer to the oldest request that awaits one.
    Reply,
    /// In place of a reply, why this or an earlier request failed.
    Refusal,
    /// Does nothing. Awaited, it confirms all earlier requests; otherwise it rings the doorbell.
    Nothing,
    /// A [`Span`] and its bytes.
    Put,
    /// A [`Span`].
    Get,
    /// A [`WordUpdate`].
    Atomic,
    /// A [`WordUpdate`] to apply after the [`Kind::Put`] that follows it.
    PutSignal,
    /// A request to share in a long copy.
    SharedCopy,
    /// Asks whether an exposure is, or will be, remapped.
    Remap,
    /// Asks for the hooks to be run.
    Progress,
    /// Bytes for the [`super::Service`].
    Service,
    /// A stalled rank's question. Nothing waits for it to be served.
    StallQuery,
    /// The answer to one.
    StallReply,
    /// The names of processes that have died.
    Deaths,
    /// The sender, of another job, is about to end in good order.
    Goodbye,
}

impl Kind {
    fn from_code(code: u8) -> Option<Self> {
        use Kind::*;
        let all = [
            Reply, Refusal, Nothing, Put, Get, Atomic, PutSignal, SharedCopy, Remap, Progress,
            Service, StallQuery, StallReply, Deaths, Goodbye,
        ];
        all.get(usize::from(code)).copied()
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
