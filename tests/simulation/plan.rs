//! What a seed decides before its job starts: the network, the window, the rounds and the faults.

use std::ops::Range;

use farside_core::Rank;
use farside_core::datatype::Element;
use farside_core::settings::AtomicsChoice;
use farside_fabrics::contract::{AtomicOp, AtomicSet};
use farside_sim::{Device, Simulation};
use fastrand::Rng;

pub fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}

pub fn one_in(random: &mut Rng, cases: u32) -> bool {
    random.u32(..cases) == 0
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    Allocated,
    Shared,
    Created,
    Dynamic,
}

/// How the ranks synchronise during one round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Fences,
    PostAndStart,
    /// One lock at a time, or lock_all.
    Locks,
    NestedLocks,
    UncheckedLocks,
    Threads,
    Signals,
}

impl Style {
    pub const ALL: [Self; 7] = {
        use Style::*;
        [Fences, PostAndStart, Locks, NestedLocks, UncheckedLocks, Threads, Signals]
    };
}

/// An array in a rank's memory.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub element: Element,
    pub offset: usize,
    pub len: usize,
}

impl Field {
    pub fn bytes_of(self, cell: usize) -> Range<usize> {
        let start = self.offset + cell * self.element.width();
        start..start + self.element.width()
    }
}

/// The field that holds a rank's signal word, and nothing else.
pub const SIGNAL: usize = 0;

/// One rank's memory in the window. No call names the bytes between its fields.
#[derive(Debug)]
pub struct Memory {
    /// How far past the start of a page it begins, unless the library allocates it.
    pub skew: usize,
    pub size: usize,
    pub unit: usize,
    pub fields: Vec<Field>,
}

/// A connection that breaks once its origin has posted so many operations.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub origin: Rank,
    pub peer: Rank,
    pub after: u64,
}

#[derive(Debug)]
pub struct Plan {
    pub simulation: Simulation,
    pub flavour: Flavour,
    /// Whether memory that the caller brings comes from the library, so that neighbours map it.
    pub is_mappable: bool,
    pub unordered_accumulates: bool,
    pub memories: Vec<Memory>,
    /// Each round's style, and the seed of what its ranks must agree on.
    pub rounds: Vec<(Style, u64)>,
    pub cut: Option<Cut>,
    /// A rank that cannot register memory at the first attempt to create the window.
    pub short_of_memory: Option<Rank>,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(!seed);
        let ranks = pick(random, &[1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5]);
        let ranks_per_node = pick(random, &[1, 1, 1, 1, 2, 2, ranks]).min(ranks);
        let mut simulation =
            Simulation { ranks_per_node, ..Simulation::new(device(random), ranks, seed) };
        if simulation.device.capabilities.atomics != AtomicSet::NONE {
            use AtomicsChoice::*;
            simulation.settings.atomics = pick(random, &[Auto, Auto, Auto, Auto, Nic, Cpu]);
        }
        let has_network = ranks_per_node < ranks;
        let flavours = [Flavour::Allocated, Flavour::Created, Flavour::Dynamic, Flavour::Shared];
        let flavour = pick(random, &flavours[..if has_network { 3 } else { 4 }]);
        let is_large = one_in(random, 40);
        let memory = |rank| Memory::new(random, flavour, is_large && rank == 0);
        let memories = (0..ranks).map(memory).collect();
        let rounds = (0..random.usize(2..=4)).map(|_| (pick(random, &Style::ALL), random.u64(..)));
        let rounds = rounds.collect();
        let cut = (has_network && one_in(random, 4)).then(|| {
            let (origin, peer) = (random.usize(..ranks), random.usize(..ranks));
            Cut { origin, peer, after: random.u64(..60) }
        });
        Self {
            simulation,
            flavour,
            is_mappable: random.bool(),
            unordered_accumulates: one_in(random, 8),
            memories,
            rounds,
            cut,
            short_of_memory: (has_network && one_in(random, 16)).then(|| random.usize(..ranks)),
        }
    }

    pub fn ranks(&self) -> usize {
        self.simulation.ranks
    }
}

/// A preset, or one with other promises and limits.
fn device(random: &mut Rng) -> Device {
    let mut device = pick(random, &Device::ALL);
    if random.bool() {
        return device;
    }
    device.name = "mixed";
    device.queue_depth = pick(random, &[1, 2, 8, 64]);
    device.busy_percent = pick(random, &[0, 5, 30]);
    device.unable_percent = pick(random, &[0, 0, 10, 60]);
    device.fences = random.bool();
    let capabilities = &mut device.capabilities;
    (capabilities.writes_in_order, capabilities.atomics_in_order) = (random.bool(), random.bool());
    capabilities.signals_follow_writes = random.bool();
    capabilities.direct_transfers |= random.bool();
    capabilities.max_transfer = pick(random, &[1000, 40_000, 1 << 30]);
    capabilities.max_pieces = pick(random, &[1, 2, 8]);
    capabilities.atomics = AtomicSet::BASIC;
    for _ in 0..random.usize(..16) {
        let (op, width) = (pick(random, &AtomicOp::ALL), pick(random, &[1, 2, 4, 4, 8, 8]));
        capabilities.atomics = capabilities.atomics.with(op, width);
    }
    device
}

impl Memory {
    fn new(random: &mut Rng, flavour: Flavour, is_large: bool) -> Self {
        use Element::*;
        let unit = if flavour == Flavour::Dynamic { 1 } else { pick(random, &[1, 1, 2, 4, 8]) };
        let is_brought = matches!(flavour, Flavour::Created | Flavour::Dynamic);
        let skew = if is_brought { unit * random.usize(..16) } else { 0 };
        let aligned = |offset: usize, width| (skew + offset).next_multiple_of(width) - skew;

        let mut fields = vec![Field { element: U64, offset: aligned(0, 8), len: 1 }];
        let mut end = fields[SIGNAL].offset + 8;
        for index in 0..random.usize(1..=3) {
            let element = pick(random, &[U64, U64, U64, I64, F64, U32, I32, F32, I16, U8, I128]);
            let width = element.width();
            // Stripes change at multiples of 4 KiB for CPUs, and of 256 KiB for NICs.
            let (len, boundary) = match random.u32(..16) {
                _ if is_large && index == 0 => {
                    (random.usize(70_000..90_000) / width.max(8), 1 << 18)
                }
                0 => (random.usize(300..700), 1 << 12),
                1..4 => (random.usize(1..=4), 1),
                4..8 => (random.usize(17..=40), 1 << 12),
                _ => (random.usize(17..=40), 1),
            };
            let before = random.usize(..len * width);
            let start = (end + before).next_multiple_of(boundary) - before;
            let offset = if one_in(random, 4) { start } else { aligned(start, width) };
            fields.push(Field { element, offset, len });
            end = offset + len * width + pick(random, &[0, 0, 1, 9]);
        }
        // In a shared window, this keeps the next rank's signal word aligned.
        let size = if flavour == Flavour::Shared { end.next_multiple_of(8) } else { end };
        Self { skew, size, unit, fields }
    }

    /// Cuts it into regions that touch, and split no element.
    pub fn regions(&self, random: &mut Rng) -> Vec<Range<usize>> {
        let mut cuts = vec![0, self.size];
        for _ in 0..random.usize(..3) {
            let field = pick(random, &self.fields);
            cuts.push(field.bytes_of(random.usize(..field.len)).start);
        }
        cuts.sort_unstable();
        cuts.dedup();
        cuts.windows(2).map(|cut| cut[0]..cut[1]).collect()
    }
}
