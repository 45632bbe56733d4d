//! The state of the simulated network: ports, connections, registrations and keys.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use farside_core::{Error, ErrorClass, Rank, Result, host};

use crate::Device;
use crate::scheduler::{self, Time};
use farside_fabrics::contract::{RemoteAddress, Ticket};

/// The usual bound on a trip one way.
pub const LATENCY: Time = 2_000;

thread_local! {
    static WIRE: RefCell<Option<Wire>> = const { RefCell::new(None) };
}

/// What one rank has asked of the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Puts accepted.
    pub puts: u64,
    /// Gets accepted.
    pub gets: u64,
    /// Atomics accepted.
    pub atomics: u64,
    /// Requests sent.
    pub requests: u64,
    /// Bytes in puts, gets and requests.
    pub bytes: u64,
    /// The longest chain of operations of which each was posted after the one before had answered.
    /// Operations that overlap count once, and a put counts only when it is flushed.
    pub round_trips: u64,
    /// Peers that it is connected to, whichever end began.
    pub connections: u64,
    /// Registrations that are alive.
    pub registrations: u64,
    /// Imported keys that it has not forgotten.
    pub keys: u64,
}

pub struct Wire {
    pub device: Device,
    pub ports: Vec<Port>,
    /// Numbers registrations and imported keys, so that a stale one never passes for a new one.
    pub serial: u64,
    /// Whether the job outlives a death.
    survives: bool,
}

/// One rank's end of the network.
#[derive(Default)]
pub struct Port {
    pub counts: Counts,
    pub links: BTreeMap<Rank, Link>,
    pub regions: BTreeMap<u64, Range<u64>>,
    pub registered_bytes: usize,
    pub registration_limit: usize,
    /// The address of memory that cannot be registered, or 0.
    pub unpinnable: usize,
    /// How many values it has fetched from the launcher.
    pub lookups: u64,
    /// The owner and the region of each imported key.
    pub keys: BTreeMap<u64, (Rank, u64)>,
    /// What the next polls will find, and whether it ends a sleep.
    inbox: VecDeque<(Arrival, bool)>,
    pub urgent_arrivals: usize,
    pub doorbell: Arc<AtomicU32>,
    pub woken: bool,
    pub asleep: bool,
    /// The thread that is in `poll`.
    pub poller: Option<usize>,
    /// When its NIC can begin another atomic.
    pub atomics_free_at: Time,
    pub is_dead: bool,
    /// Whether it is dead and has no connection left, so that what waits for its poll just fails.
    is_closed: bool,
}

type Work = Box<dyn FnOnce(&mut Wire)>;

pub enum Arrival {
    Work(Work),
    Request { from: Rank, bytes: Vec<u8> },
    Lost(Rank),
}

/// One direction of a connection.
#[derive(Default)]
pub struct Link {
    pub up_at: Option<Time>,
    pub broken: bool,
    is_survivable: bool,
    /// How many more postings it takes before `cut_after` breaks it.
    postings_until_cut: Option<u64>,
    /// The number of the oldest operation that is not complete.
    oldest: u64,
    /// Whether each operation from the oldest on is complete.
    pub window: VecDeque<bool>,
    /// Each flush, with the number of the first operation that it does not cover.
    flushes: VecDeque<(u64, Ticket)>,
    /// The number of the first operation after the last fence.
    fence: u64,
    /// The starts that fences hold back, each with the fence before it.
    fenced: VecDeque<(u64, Work)>,
    /// The value of `round_trips` that learning of the complete operations implies.
    round_trips: u64,
    pub requests_under_way: usize,
    pub last_put_lands: Time,
    pub last_atomic_lands: Time,
}

/// An accepted put, get or atomic.
#[derive(Clone, Copy)]
pub struct Operation {
    pub origin: Rank,
    pub peer: Rank,
    region: u64,
    number: u64,
    pub round_trip: u64,
}

/// Gives this thread a network while `simulate` runs.
pub fn install<T>(device: Device, ranks: usize, survives: bool, simulate: impl FnOnce() -> T) -> T {
    assert!(WIRE.with_borrow(Option::is_none), "simulations do not nest");
    let ports = (0..ranks).map(|_| Port { registration_limit: usize::MAX, ..Port::default() });
    WIRE.set(Some(Wire { device, ports: ports.collect(), serial: 0, survives }));
    let result = simulate();
    WIRE.take();
    result
}

pub fn with<T>(access: impl FnOnce(&mut Wire) -> T) -> T {
    WIRE.with_borrow_mut(|wire| access(wire.as_mut().expect("no simulation is running")))
}

/// Whether a network exists, and no call of [`with`] is under way.
pub fn is_at_rest() -> bool {
    WIRE.try_with(|slot| slot.try_borrow().is_ok_and(|wire| wire.is_some())).unwrap_or(false)
}

/// Runs `action` at `time`, with no rank's help.
pub fn at(time: Time, action: impl FnOnce(&mut Wire) + 'static) {
    scheduler::at(time, || with(action));
}

/// When something that leaves now arrives.
pub fn one_trip_from_now() -> Time {
    scheduler::now() + scheduler::delay(LATENCY)
}

impl Port {
    pub fn receive(&mut self, arrival: Arrival, urgent: bool) {
        if self.is_closed {
            if let Arrival::Work(work) = arrival {
                at(scheduler::now(), work);
            }
            return;
        }
        self.inbox.push_back((arrival, urgent));
        if urgent {
            self.urgent_arrivals += 1;
            self.ring();
        }
    }

    /// Leaves `work` for this rank's poll.
    pub fn when_polled(&mut self, work: impl FnOnce(&mut Wire) + 'static) {
        self.receive(Arrival::Work(Box::new(work)), true);
    }

    /// Makes the next poll say that something happened.
    pub fn signal_activity(&mut self) {
        if self.urgent_arrivals == 0 {
            self.when_polled(|_| ());
        }
    }

    pub fn next_arrival(&mut self) -> Option<Arrival> {
        let (arrival, urgent) = self.inbox.pop_front()?;
        self.urgent_arrivals -= usize::from(urgent);
        Some(arrival)
    }

    pub fn ring(&self) {
        if self.asleep {
            // Relaxed: there is only one real thread.
            self.doorbell.fetch_add(1, Relaxed);
            host::wake_all(&self.doorbell);
        }
    }
}

impl Link {
    pub fn fence(&mut self) {
        self.fence = self.oldest + self.window.len() as u64;
    }

    fn next_unfenced(&mut self) -> Option<Work> {
        self.fenced.pop_front_if(|(fence, _)| *fence <= self.oldest).map(|(_, start)| start)
    }

    pub fn health(&self, peer: Rank) -> Result<()> {
        let class =
            if self.is_survivable { ErrorClass::ProcFailed } else { ErrorClass::ProcAborted };
        let lost =
            || Error::lost(class, peer, format_args!("the connection to rank {peer} was lost"));
        if self.broken { Err(lost()) } else { Ok(()) }
    }
}

impl Wire {
    pub fn link(&mut self, origin: Rank, peer: Rank) -> &mut Link {
        assert!(peer < self.ports.len(), "there is no rank {peer}");
        let new = || Link { is_survivable: self.survives, ..Link::default() };
        self.ports[origin].links.entry(peer).or_insert_with(new)
    }

    /// Whether the connection is up. The first call begins to make it.
    pub fn connect(&mut self, origin: Rank, peer: Rank) -> bool {
        if let Some(up_at) = self.link(origin, peer).up_at {
            return up_at <= scheduler::now();
        }
        for (near, far) in ends(origin, peer) {
            let up_at = scheduler::now() + scheduler::delay(10 * LATENCY);
            self.link(near, far).up_at = Some(up_at);
            self.ports[near].counts.connections += 1;
            at(up_at, move |wire| wire.ports[near].signal_activity());
        }
        false
    }

    pub fn cut_after(&mut self, origin: Rank, peer: Rank, operations: u64) {
        self.link(origin, peer).postings_until_cut = operations.checked_sub(1);
        if operations == 0 {
            for (near, far) in ends(origin, peer) {
                if !std::mem::replace(&mut self.link(near, far).broken, true) {
                    self.ports[near].receive(Arrival::Lost(far), true);
                }
            }
        }
    }

    /// Breaks the connections of a rank that has died. Peers that have none find out when they try.
    pub fn close_port(&mut self, dead: Rank) {
        for peer in 0..self.ports.len() {
            if self.link(peer, dead).up_at.is_some() {
                self.cut_after(peer, dead, 0);
            }
            self.link(peer, dead).broken = true;
            self.link(dead, peer).broken = true;
        }
        let port = &mut self.ports[dead];
        port.is_closed = true;
        std::mem::take(&mut port.inbox).into_iter().for_each(|(it, _)| port.receive(it, false));
    }

    pub fn note_posting(&mut self, origin: Rank, peer: Rank) {
        scheduler::note_work();
        if let Some(left) = self.link(origin, peer).postings_until_cut {
            self.cut_after(origin, peer, left);
        }
    }

    /// The registration that holds `len` bytes at `place`. Panics if there is none.
    pub fn region_of(&self, origin: Rank, place: RemoteAddress, len: usize) -> u64 {
        let RemoteAddress { peer, key, address } = place;
        let Some(&(owner, region)) = self.ports[origin].keys.get(&key.0[0]) else {
            panic!("a key for rank {peer} was never imported, or is forgotten");
        };
        assert!(owner == peer, "a key of rank {owner} was used for rank {peer}");
        let Some(range) = self.ports[peer].regions.get(&region) else {
            panic!("stale key: rank {peer} has dropped the registration");
        };
        assert!(
            range.contains(&address) && len as u64 <= range.end - address,
            "out of range: {len} bytes at {address:#x}, but rank {peer} registered {range:#x?}"
        );
        region
    }

    pub fn begin(&mut self, origin: Rank, peer: Rank, region: u64) -> Operation {
        self.note_posting(origin, peer);
        let round_trip = self.ports[origin].counts.round_trips + 1;
        let link = self.link(origin, peer);
        let number = link.oldest + link.window.len() as u64;
        link.window.push_back(false);
        Operation { origin, peer, region, number, round_trip }
    }

    /// Whether the operation still reaches its memory. Panics if that was deregistered under it.
    pub fn reaches(&mut self, Operation { origin, peer, region, .. }: Operation) -> bool {
        let connected = !self.link(origin, peer).broken;
        assert!(
            !connected || self.ports[peer].regions.contains_key(&region),
            "stale key: rank {peer} dropped a registration under an operation of rank {origin}"
        );
        connected
    }

    /// Finishes the operation's ticket, and the flushes that waited for nothing else.
    pub fn complete(&mut self, operation: Operation, ticket: Option<Ticket>) {
        let Operation { origin, peer, number, round_trip, .. } = operation;
        let link = self.link(origin, peer);
        if let Some(ticket) = ticket {
            ticket.finish(link.health(peer));
        }
        link.round_trips = link.round_trips.max(round_trip);
        link.window[(number - link.oldest) as usize] = true;
        while link.window.pop_front_if(|complete| *complete).is_some() {
            link.oldest += 1;
        }
        self.finish_flushes(origin, peer);
        while let Some(start) = self.link(origin, peer).next_unfenced() {
            start(self);
        }
    }

    /// Runs `start` once the operations before the last fence are complete.
    pub fn after_fence(
        &mut self,
        origin: Rank,
        peer: Rank,
        start: impl FnOnce(&mut Wire) + 'static,
    ) {
        match self.link(origin, peer) {
            link if link.fence > link.oldest => {
                link.fenced.push_back((link.fence, Box::new(start)))
            }
            _ => start(self),
        }
    }

    pub fn flush(&mut self, origin: Rank, peer: Rank, ticket: Ticket) {
        let link = self.link(origin, peer);
        link.flushes.push_back((link.oldest + link.window.len() as u64, ticket));
        if scheduler::chance(50) {
            self.finish_flushes(origin, peer);
        } else {
            self.ports[origin].when_polled(move |wire| wire.finish_flushes(origin, peer));
        }
    }

    fn finish_flushes(&mut self, origin: Rank, peer: Rank) {
        let Port { links, counts, .. } = &mut self.ports[origin];
        let link = links.get_mut(&peer).expect("it was used");
        while let Some((_, ticket)) = link.flushes.pop_front_if(|(end, _)| *end <= link.oldest) {
            counts.round_trips = counts.round_trips.max(link.round_trips);
            ticket.finish(link.health(peer));
        }
    }
}

/// Each end of a connection with its far end. A loop has only one.
fn ends(one: Rank, other: Rank) -> impl Iterator<Item = (Rank, Rank)> {
    [(one, other), (other, one)].into_iter().take(if one == other { 1 } else { 2 })
}
