//! The private rings that this rank gives to its busiest senders.
//!
//! A *ring* is a channel with one writer, which needs no atomics. Other senders share an *inbox*.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use farside_core::Rank;
use farside_rma::Block;
use farside_rma::one_sided::{Audience, Descriptor, Endpoint, Exposure};

use super::reader::Reader;
use super::wire::Shape;

/// Every poll looks at every ring, so there is a limit for neighbours, and the same for other ranks.
/// Further senders stay with the inbox.
const MOST_OF_A_KIND: usize = 32;
const MOST_RINGS: usize = 2 * MOST_OF_A_KIND;
/// About a microsecond: a round trip to a neighbour that has a core of its own.
const EAGER_POLLS: u32 = 1500;

pub(super) struct Ring {
    pub reader: Reader,
    pub peer: Rank,
    /// How often a receive looks for the peer's next record before it queues up.
    pub polls: u32,
    /// Whether all that the peer sent through the inbox has been handled.
    open: AtomicBool,
    // The exposure drops before the memory.
    exposure: Exposure,
    _memory: Block,
}

pub(super) struct Rings {
    slots: [OnceLock<Arc<Ring>>; MOST_RINGS],
    /// How many slots are spoken for.
    taken: AtomicUsize,
    /// Whether the job is ending, so that a new ring might not outlive its offer.
    closed: AtomicBool,
}

impl Rings {
    pub fn new() -> Self {
        Self { slots: [const { OnceLock::new() }; _], taken: 0.into(), closed: false.into() }
    }

    /// Makes a ring for `peer`, if there is a slot and memory for one.
    #[cold]
    pub fn add(&self, endpoint: &Endpoint, peer: Rank) -> Option<&Descriptor> {
        // Relaxed, here and below: a slot publishes its own contents.
        if self.closed.load(Ordering::Relaxed) || self.taken.load(Ordering::Relaxed) >= MOST_RINGS {
            return None;
        }
        let (len, near) = (Shape::RING.end(), endpoint.job().is_neighbour(peer));
        let alike = self.all().filter(|it| endpoint.job().is_neighbour(it.peer) == near);
        if alike.count() >= MOST_OF_A_KIND {
            return None;
        }
        let memory = endpoint.allocate_zeroed(len).ok()?;
        let audience = if near { Audience::Node } else { Audience::Job };
        let polls = if near && !endpoint.is_oversubscribed() { EAGER_POLLS } else { 1 };
        // SAFETY: the memory is an empty channel, and the ring keeps it for longer than either user.
        let (exposure, reader) = unsafe {
            let exposure = endpoint.expose(memory.start(), len, audience).ok()?;
            (exposure, Reader::new(memory.start(), Shape::RING))
        };
        let ring =
            Ring { reader, peer, polls, open: AtomicBool::new(false), exposure, _memory: memory };
        let slot = self.slots.get(self.taken.fetch_add(1, Ordering::Relaxed))?;
        Some(slot.get_or_init(|| Arc::new(ring)).exposure.descriptor())
    }

    /// Begins to read the ring of `peer`.
    pub fn open(&self, peer: Rank) -> Option<Arc<Ring>> {
        let ring = self.all().find(|ring| ring.peer == peer)?;
        // Release: the peer's records in the inbox are matched before those in the ring.
        ring.open.store(true, Ordering::Release);
        Some(ring.clone())
    }

    /// Makes no more rings.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    /// The rings in which a record waits.
    #[inline]
    pub fn with_records(&self) -> impl Iterator<Item = &Arc<Ring>> {
        // Acquire: see `open`.
        self.all().filter(|ring| ring.reader.has_record() && ring.open.load(Ordering::Acquire))
    }

    #[inline]
    fn all(&self) -> impl Iterator<Item = &Arc<Ring>> {
        let slots = self.slots.iter().take(self.taken.load(Ordering::Relaxed));
        slots.filter_map(OnceLock::get)
    }
}
