//! The simulated fabric's calls: what they accept, what they refuse and which misuse panics.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use farside_core::{Error, Rank, Result, ensure, host};

use crate::Device;
use crate::scheduler::{self, chance};
use crate::transfer::gather;
use crate::wire::{self, Arrival, Operation, Wire};
use farside_fabrics::contract::{
    Atomic, AtomicSet, Capabilities, Completion, Fabric, Key, PackedKey, Piece, Posted,
    Registration, RemoteAddress, Ticket, Urgency,
};

pub struct SimFabric {
    rank: Rank,
    device: Device,
    name: String,
}

impl SimFabric {
    pub fn new(rank: Rank, device: Device) -> Self {
        Self { rank, device, name: format!("sim ({})", device.name) }
    }

    /// One call of the contract. Other threads may run just before it and just after.
    fn call<T>(&self, body: impl FnOnce(&mut Wire) -> T) -> T {
        scheduler::maybe_preempt();
        let result = wire::with(|wire| {
            let poller = wire.ports[self.rank].poller;
            let is_nested = poller.is_some_and(|poller| poller == scheduler::thread_id());
            assert!(!is_nested, "`deliver` called the fabric");
            body(wire)
        });
        scheduler::maybe_preempt();
        result
    }

    fn injects_busy(&self, wire: &mut Wire) -> bool {
        let busy = chance(self.device.busy_percent);
        if busy {
            wire.ports[self.rank].signal_activity();
        }
        busy
    }

    /// Checks an access to `len` bytes, and unless it is refused, has `start` set it going.
    ///
    /// # Safety
    /// `done` stays alive until its ticket finishes.
    unsafe fn post(
        &self,
        place: RemoteAddress,
        len: usize,
        unable_percent: u32,
        done: Option<&Completion>,
        start: impl FnOnce(&mut Wire, Operation, Option<Ticket>) + 'static,
    ) -> Result<Posted> {
        let (rank, peer, most) = (self.rank, place.peer, self.device.capabilities.max_transfer);
        assert!((1..=most).contains(&len), "a transfer of {len} bytes is not within 1 to {most}");
        self.call(|wire| {
            wire.link(rank, peer).health(peer)?;
            let region = wire.region_of(rank, place, len);
            if chance(unable_percent) {
                return Ok(Posted::Unsupported);
            }
            if !wire.connect(rank, peer)
                || wire.link(rank, peer).window.len() >= self.device.queue_depth
                || self.injects_busy(wire)
            {
                return Ok(Posted::Again);
            }
            let operation = wire.begin(rank, peer, region);
            // SAFETY: passed on from the caller.
            let ticket = done.map(|done| unsafe { done.ticket() });
            wire.after_fence(rank, peer, move |wire| start(wire, operation, ticket));
            Ok(Posted::Accepted)
        })
    }

    /// Handles the oldest arrival, if there is one.
    fn take_arrival(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        match wire::with(|wire| wire.ports[self.rank].next_arrival()) {
            None => return Ok(false),
            Some(Arrival::Work(work)) => wire::with(work),
            Some(Arrival::Lost(peer)) => {
                wire::with(|wire| wire.link(self.rank, peer).health(peer))?
            }
            Some(Arrival::Request { from, bytes }) => {
                wire::with(|wire| {
                    let under_way = &mut wire.link(from, self.rank).requests_under_way;
                    *under_way -= 1;
                    if *under_way + 1 == self.device.queue_depth {
                        wire.ports[from].signal_activity();
                    }
                });
                deliver(&bytes);
            }
        }
        Ok(true)
    }
}

struct Deregister {
    rank: Rank,
    region: u64,
}

impl Drop for Deregister {
    fn drop(&mut self) {
        wire::with(|wire| {
            let port = &mut wire.ports[self.rank];
            let range = port.regions.remove(&self.region).expect("only this guard removes it");
            port.registered_bytes -= (range.end - range.start) as usize;
            port.counts.registrations -= 1;
        });
    }
}

impl Fabric for SimFabric {
    fn name(&self) -> &str {
        &self.name
    }

    fn capabilities(&self) -> Capabilities {
        self.device.capabilities
    }

    unsafe fn register(&self, start: *mut u8, len: usize) -> Result<Registration> {
        assert!(len > 0 && !start.is_null(), "cannot register {len} bytes at {start:?}");
        self.call(|wire| {
            wire.serial += 1;
            let (rank, region, port) = (self.rank, wire.serial, &mut wire.ports[self.rank]);
            ensure!(start.addr() != port.unpinnable, UnsupportedOperation, "cannot pin it");
            let limit = port.registration_limit;
            ensure!(
                port.registered_bytes + len <= limit,
                NoMem,
                "cannot register {len} more bytes within the limit of {limit}"
            );
            let address = start.expose_provenance() as u64;
            port.regions.insert(region, address..address + len as u64);
            port.registered_bytes += len;
            port.counts.registrations += 1;
            // Every word counts, so that a key that was cut short or read torn is found out.
            let mut key = PackedKey([region; 16]);
            key.0[0] = rank as u64;
            Ok(Registration { key, guard: Box::new(Deregister { rank, region }) })
        })
    }

    fn import(&self, peer: Rank, key: &PackedKey) -> Result<Option<Key>> {
        let [owner, region, rest @ ..] = key.0;
        assert!(
            owner == peer as u64 && region != 0 && rest == [region; 14],
            "{key:?} is no key of rank {peer}"
        );
        self.call(|wire| {
            wire.link(self.rank, peer).health(peer)?;
            if self.injects_busy(wire) {
                return Ok(None);
            }
            wire.serial += 1;
            let port = &mut wire.ports[self.rank];
            port.keys.insert(wire.serial, (peer, region));
            port.counts.keys += 1;
            Ok(Some(Key([wire.serial, 0])))
        })
    }

    fn forget(&self, peer: Rank, key: Key) {
        self.call(|wire| {
            let port = &mut wire.ports[self.rank];
            let owner = port.keys.remove(&key.0[0]).map(|(owner, _)| owner);
            assert!(owner == Some(peer), "{key:?} is not an imported key of rank {peer}");
            port.counts.keys -= 1;
        });
    }

    unsafe fn put(
        &self,
        to: RemoteAddress,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<Posted> {
        let most = self.device.capabilities.max_pieces;
        assert!(from.len() <= most, "a put has {} pieces, but the most is {most}", from.len());
        assert!(from.iter().all(|piece| piece.len > 0), "a put has an empty piece");
        let len = from.iter().map(|piece| piece.len).sum();
        let may_be_signal = len == 8 && self.device.capabilities.atomics != AtomicSet::NONE;
        let unable_percent = if may_be_signal { 0 } else { self.device.unable_percent };
        // SAFETY: the caller keeps the pieces and `done` alive for long enough.
        unsafe {
            let (posted, from) = (gather(from), from.to_vec());
            self.post(to, len, unable_percent, done, move |wire, operation, ticket| {
                wire.put(operation, to.address, from, posted, ticket);
            })
        }
    }

    unsafe fn get(
        &self,
        from: RemoteAddress,
        to: *mut u8,
        len: usize,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        assert!(!to.is_null(), "a get has nowhere to go");
        // SAFETY: the caller keeps `to` and `done` alive for long enough.
        unsafe {
            self.post(
                from,
                len,
                self.device.unable_percent,
                done,
                move |wire, operation, ticket| {
                    wire.get(operation, from.address, to, len, ticket);
                },
            )
        }
    }

    unsafe fn atomic(
        &self,
        at: RemoteAddress,
        atomic: Atomic,
        old: *mut u8,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        let (width, offered) = (atomic.width.into(), self.device.capabilities.atomics);
        assert!(offered.has(atomic.op, width), "{} does not offer {atomic:?}", self.name);
        assert!(at.address.is_multiple_of(width as u64), "misaligned: {atomic:?} at {at:x?}");
        // SAFETY: the caller keeps `old` and `done` alive for long enough.
        unsafe {
            self.post(at, width, 0, done, move |wire, operation, ticket| {
                wire.atomic(operation, at.address, atomic, old, ticket);
            })
        }
    }

    unsafe fn flush(&self, peer: Rank, done: &Completion) -> Result<Posted> {
        self.call(|wire| {
            wire.link(self.rank, peer).health(peer)?;
            if self.injects_busy(wire) {
                return Ok(Posted::Again);
            }
            // SAFETY: the caller keeps `done` alive until the ticket finishes.
            wire.flush(self.rank, peer, unsafe { done.ticket() });
            Ok(Posted::Accepted)
        })
    }

    fn fence(&self, peer: Rank) -> Result<Posted> {
        self.call(|wire| {
            wire.link(self.rank, peer).health(peer)?;
            if !self.device.fences {
                return Ok(Posted::Unsupported);
            } else if self.injects_busy(wire) {
                return Ok(Posted::Again);
            }
            wire.link(self.rank, peer).fence();
            Ok(Posted::Accepted)
        })
    }

    fn send(&self, peer: Rank, parts: &[&[u8]], urgency: Urgency) -> Result<Posted> {
        let (bytes, most) = (parts.concat(), self.device.capabilities.max_request);
        assert!(bytes.len() <= most, "a request has {} bytes, but the most is {most}", bytes.len());
        self.call(|wire| {
            wire.link(self.rank, peer).health(peer)?;
            if wire.link(self.rank, peer).requests_under_way >= self.device.queue_depth {
                // Requests that may wait until the peer polls must not hold up this one.
                wire::at(wire::one_trip_from_now(), move |wire| wire.ports[peer].signal_activity());
                return Ok(Posted::Again);
            }
            if !wire.connect(self.rank, peer) || self.injects_busy(wire) {
                return Ok(Posted::Again);
            }
            wire.send(self.rank, peer, bytes, urgency);
            Ok(Posted::Accepted)
        })
    }

    fn poll(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let set_poller = |poller| {
            wire::with(|wire| std::mem::replace(&mut wire.ports[self.rank].poller, poller))
        };
        assert!(set_poller(Some(scheduler::thread_id())).is_none(), "two polls at once");
        let happened = self.take_arrival(deliver).and_then(|happened| {
            // A poll need not find everything.
            while happened && chance(90) && self.take_arrival(deliver)? {}
            Ok(happened)
        });
        // This also lets time pass for a caller that does nothing but poll.
        scheduler::maybe_preempt();
        set_poller(None);
        happened
    }

    fn disconnect(&self, peer: Rank, _: &Error) {
        self.call(|wire| wire.cut_after(self.rank, peer, 0));
    }

    fn sleep(&self, limit: Duration) {
        let doorbell = wire::with(|wire| {
            let port = &mut wire.ports[self.rank];
            assert!(!std::mem::replace(&mut port.asleep, true), "two sleeps at once");
            (!port.woken && port.urgent_arrivals == 0).then(|| port.doorbell.clone())
        });
        match doorbell {
            // Relaxed: there is only one real thread.
            Some(doorbell) => host::sleep_while(&doorbell, doorbell.load(Relaxed), limit),
            None => host::spin(),
        }
        wire::with(|wire| {
            let port = &mut wire.ports[self.rank];
            (port.asleep, port.woken) = (false, false);
        });
    }

    fn wake(&self) {
        wire::with(|wire| {
            wire.ports[self.rank].woken = true;
            wire.ports[self.rank].ring();
        });
    }
}
