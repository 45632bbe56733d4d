//! The kinds of network that can be simulated.

use farside_fabrics::contract::{AtomicOp, AtomicSet, Capabilities};

/// What a simulated network promises, and how often it refuses work.
#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// A word for reports.
    pub name: &'static str,
    /// Its promises. Without `hardware`, nothing lands until the target polls.
    pub capabilities: Capabilities,
    /// Whether it has a fence.
    pub fences: bool,
    /// How many operations, and how many requests, may be under way to one peer.
    pub queue_depth: usize,
    /// The percentage of calls that are answered `Busy` for no reason.
    pub busy_percent: u32,
    /// The percentage of puts and gets that are answered `Unable`. A device with atomics takes
    /// every put of one word.
    pub unable_percent: u32,
}

impl Device {
    /// Like verbs on Soft-RoCE: ordered writes, and two 8-byte atomics.
    pub const VERBS: Self = Self {
        name: "verbs",
        capabilities: Capabilities {
            hardware: true,
            direct_transfers: true,
            atomics: AtomicSet::BASIC,
            writes_in_order: true,
            signals_follow_writes: true,
            atomics_in_order: false,
            checks_keys: true,
            max_transfer: 256 << 10,
            max_pieces: 8,
            max_request: 4096,
        },
        fences: true,
        queue_depth: 32,
        busy_percent: 5,
        unable_percent: 0,
    };

    /// Like verbs on a card, which may place writes in any order.
    pub const CARD: Self = Self {
        name: "card",
        capabilities: Capabilities { writes_in_order: false, ..Self::VERBS.capabilities },
        ..Self::VERBS
    };

    /// Like a network with adaptive routing: no order at all, and every 4- and 8-byte atomic.
    pub const UNORDERED: Self = Self {
        name: "unordered",
        capabilities: Capabilities {
            atomics: every_atomic_of_4_and_8_bytes(),
            writes_in_order: false,
            signals_follow_writes: false,
            max_transfer: 40_000,
            max_pieces: 1,
            ..Self::VERBS.capabilities
        },
        fences: false,
        queue_depth: 16,
        ..Self::VERBS
    };

    /// Like a provider over sockets: no order, no atomics, and the target's CPU does the work.
    pub const SOFTWARE: Self = Self {
        name: "software",
        capabilities: Capabilities {
            hardware: false,
            direct_transfers: false,
            atomics: AtomicSet::NONE,
            max_transfer: 1 << 30,
            max_pieces: 4,
            max_request: 16 << 10,
            ..Self::UNORDERED.capabilities
        },
        fences: false,
        queue_depth: 8,
        unable_percent: 10,
        ..Self::VERBS
    };

    /// The presets that differ most.
    pub const ALL: [Self; 3] = [Self::VERBS, Self::UNORDERED, Self::SOFTWARE];
}

const fn every_atomic_of_4_and_8_bytes() -> AtomicSet {
    let (mut set, mut ops) = (AtomicSet::NONE, AtomicOp::ALL.as_slice());
    while let [op, rest @ ..] = ops {
        (set, ops) = (set.with(*op, 4).with(*op, 8), rest);
    }
    set
}
