//! The records that ranks exchange, and the layout of the channels that carry them.
//!
//! A channel is a circular buffer in its reader's memory:
//!
//! | Offset | Word | Written by |
//! |---|---|---|
//! | [`HEAD`] | Bytes consumed so far, and the [`CONGESTED`] bit | The reader |
//! | [`ADMITTED`] | Bytes that writers have been promised, or are asking for | Writers' atomics |
//! | [`TAIL`] | Bytes that writers have been given a place for | Writers' atomics |
//! | [`TURN`] | In place of those two if the job survives deaths: who writes now, and where | Writers' atomics |
//! | [`CELLS`] | Records, each a stamp, a [`Header`] and a payload | Writers; the stamp lands last |
//!
//! A record starts on a cell and never wraps: it runs on into slack after the last cell. All zeros
//! is an empty channel.

use bytemuck::{Pod, Zeroable};
use farside_core::Rank;

use super::Key;

/// One cache line.
pub(super) const CELL: usize = 64;

pub(super) const HEAD: usize = 0;
pub(super) const ADMITTED: usize = 2 * CELL;
pub(super) const TAIL: usize = ADMITTED + 8;
pub(super) const TURN: usize = TAIL + 8;
const CELLS: usize = 4 * CELL;

/// Set in the head while the reader stores more unexpected data than its budget allows.
pub(super) const CONGESTED: u64 = 1;

/// The turn's word counts cells in its low bits. Above them is 0, or its holder's job rank plus 1.
pub(super) const HOLDER_SHIFT: u32 = 40;

/// The position in a turn's word.
#[inline]
pub(super) fn position_of_turn(word: u64) -> u64 {
    word % (1 << HOLDER_SHIFT) * CELL as u64
}

pub(super) const STAMP_LEN: usize = 8;
const STAMP_MARK: u64 = 0xfa51 << 48;

/// The word that says that the record at `position` has landed. No two positions share one.
#[inline]
pub(super) fn stamp(position: u64) -> u64 {
    STAMP_MARK | (position / CELL as u64) & ((1 << 48) - 1)
}

/// Whether some position has this stamp.
#[inline]
pub(super) fn could_be_stamp(word: u64) -> bool {
    word >> 48 == STAMP_MARK >> 48
}

/// Where a channel lies in its memory, and how big it is.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub start: usize,
    /// A power of two.
    pub capacity: usize,
    pub max_payload: usize,
}

impl Shape {
    /// The channel that all neighbours share.
    pub const NEAR_INBOX: Self = Self { start: 0, capacity: 32 << 10, max_payload: 8 << 10 };
    /// The channel that all other ranks share. Their atomics may not be atomic with a neighbour's.
    pub const FAR_INBOX: Self = Self { start: Self::NEAR_INBOX.end(), ..Self::NEAR_INBOX };
    /// One busy peer's own channel.
    pub const RING: Self = Self { start: 0, capacity: 128 << 10, max_payload: 32 << 10 };

    pub const fn end(self) -> usize {
        self.start + CELLS + self.capacity + record_len(self.max_payload)
    }

    #[inline]
    pub fn offset_of(self, position: u64) -> usize {
        self.start + CELLS + (position as usize & (self.capacity - 1))
    }
}

/// Where in its record a payload starts. A short one shares the stamp's cache line, and a long one
/// is aligned for a faster copy.
#[inline]
pub(super) const fn payload_offset(len: usize) -> usize {
    if len <= 4 * CELL { STAMP_LEN + size_of::<Header>() } else { CELL }
}

#[inline]
pub(super) const fn record_len(payload: usize) -> usize {
    (payload_offset(payload) + payload).next_multiple_of(CELL)
}

/// What a record is. `id` is the sender's number for the message that it is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Kind {
    /// A whole message.
    Eager,
    /// A whole message, whose sender wants a [`Kind::Received`] when it is matched.
    EagerSynchronous,
    /// A message's envelope. The payload is an [`Extent`], then perhaps the data's descriptor.
    Announce,
    /// To the sender: send as [`Kind::Data`] the bytes that the payload's `u64` counts.
    Request,
    /// The next bytes of a message.
    Data,
    /// To the sender: the data is no longer needed.
    Received,
    /// Forget the message unless it has been matched.
    Recall,
    /// To the sender: the message is forgotten.
    Recalled,
    /// To the sender: the message had been matched.
    NotRecalled,
    /// To a busy sender: the payload describes a ring that is yours alone.
    OfferRing,
    /// The sender's next record is in that ring.
    MoveToRing,
    /// Has your program ended without the operation that the key names?
    Query,
    /// The answer yes, with the same key.
    Left,
    /// The answer no.
    NotLeft,
    /// The communicator of the key's context is revoked.
    Revoke,
    /// A piece of a step in the agreement that the key names. `id` counts the pieces that follow.
    Agreement,
}

/// Message numbers wrap at this.
pub(super) const ID_LIMIT: u64 = 1 << 48;

/// It is packed so that a stamp, a header and 24 bytes fit in one cell.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    pub key: Key,
    /// 48 bits and 16.
    id_and_len: u64,
    /// 24 bits and 8.
    from_and_kind: u32,
    /// What a collective's message says of its sender's arguments. It plays no part in matching.
    pub digest: u32,
}

impl Header {
    #[inline]
    pub fn new(kind: Kind, key: Key, digest: u32, from: Rank, id: u64, len: usize) -> Self {
        let from_and_kind = (from as u32) << 8 | kind as u32;
        Self { key, id_and_len: id << 16 | len as u64, from_and_kind, digest }
    }

    #[inline]
    pub fn id(&self) -> u64 {
        self.id_and_len >> 16
    }

    /// The length of the payload.
    #[inline]
    pub fn len(&self) -> usize {
        usize::from(self.id_and_len as u16)
    }

    /// The reader's number for the writer.
    #[inline]
    pub fn from(&self) -> Rank {
        (self.from_and_kind >> 8) as Rank
    }

    #[inline]
    pub fn kind(&self) -> Option<Kind> {
        use Kind::*;
        #[rustfmt::skip]
        const ALL: [Kind; 16] = [
            Eager, EagerSynchronous, Announce, Request, Data, Received,
            Recall, Recalled, NotRecalled, OfferRing, MoveToRing, Query, Left, NotLeft,
            Revoke, Agreement,
        ];
        ALL.get(usize::from(self.from_and_kind as u8)).copied()
    }
}

/// What an envelope says of its data.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Extent {
    pub len: u64,
}
