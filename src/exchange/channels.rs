//! Moving buffers over links, by puts with signals.
//!
//! The receiver of a link has a few *slots* for it, which are used in turn. A put fills one and adds
//! its length to that slot's signal. The receiver copies it out, and adds 1 to the sender's count of
//! emptied slots. Signals may overtake each other, which is why each slot has its own.

use farside_core::Result;

use super::routes::Routes;
use crate::{Communicator, Signals, Symmetric};

const SLOTS: usize = 4;
/// The bytes of one slot of every link together, and the limits for one slot.
const BUDGET: usize = 1 << 20;
const SMALLEST_SLOT: usize = 8 << 10;
/// Within a node a buffer should stay in the cache. Across nodes it must pay for a round trip.
const LARGEST_SLOT_ON_ONE_NODE: usize = 32 << 10;
const LARGEST_SLOT: usize = 256 << 10;

/// The links of one communicator, other than link 0. They outlast an exchange.
pub(super) struct Channels {
    pub(super) routes: Routes,
    pub(super) slot_bytes: usize,
    slots: Symmetric<u8>,
    /// For each link: each slot's bytes so far, and then how many slots its receiver has emptied.
    signals: Signals,
    counts: Vec<Counts>,
}

/// What has gone over the two links of one number, to this rank and from it.
#[derive(Clone, Copy, Default)]
struct Counts {
    sent: u64,
    received: u64,
    bytes: [u64; SLOTS],
}

impl Channels {
    /// With slots that hold at least `record` bytes. Collective.
    pub(super) fn new(comm: &Communicator, record: usize) -> Result<Self> {
        let routes = Routes::new(comm.rank(), comm.size());
        let (links, nodes) = (routes.links(), comm.universe.endpoint().job().node_count());
        let largest = if nodes == 1 { LARGEST_SLOT_ON_ONE_NODE } else { LARGEST_SLOT };
        let slot_bytes = (BUDGET / links).clamp(SMALLEST_SLOT, largest).max(record);
        let slots = Symmetric::new(comm, (links - 1) * SLOTS * slot_bytes)?;
        slots.window().set_name("the buffers of an exchange");
        let signals = Signals::new(comm, (links - 1) * (SLOTS + 1))?;
        Ok(Self { routes, slot_bytes, slots, signals, counts: vec![Counts::default(); links] })
    }

    pub(super) fn can_send(&self, link: usize) -> Result<bool> {
        Ok(self.counts[link].sent - self.signals.read(signal(link, SLOTS))? < SLOTS as u64)
    }

    /// Sends a buffer that is not empty, once [`Self::can_send`].
    pub(super) fn send(&mut self, link: usize, buffer: &[u8]) -> Result<()> {
        let slot = self.counts[link].sent as usize % SLOTS;
        self.counts[link].sent += 1;
        let to = (self.routes.receiver(link), self.start_of(link, slot));
        self.slots.put_signal(buffer, to, self.signals.add(signal(link, slot), buffer.len() as u64))
    }

    /// The length of the next buffer, or 0 if it has not arrived.
    pub(super) fn arrived(&self, link: usize) -> Result<usize> {
        let Counts { received, bytes, .. } = &self.counts[link];
        let slot = *received as usize % SLOTS;
        Ok((self.signals.read(signal(link, slot))? - bytes[slot]) as usize)
    }

    /// Takes the next buffer, which is as long as [`Self::arrived`] says.
    pub(super) fn receive(&mut self, link: usize, buffer: &mut [u8]) -> Result<()> {
        let slot = self.counts[link].received as usize % SLOTS;
        self.counts[link].received += 1;
        self.counts[link].bytes[slot] += buffer.len() as u64;
        self.slots.read_local(self.start_of(link, slot), buffer)?;
        self.signals.add(signal(link, SLOTS), 1).send(self.routes.sender(link))
    }

    fn start_of(&self, link: usize, slot: usize) -> usize {
        ((link - 1) * SLOTS + slot) * self.slot_bytes
    }
}

fn signal(link: usize, slot: usize) -> usize {
    (link - 1) * (SLOTS + 1) + slot
}
