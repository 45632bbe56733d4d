//! A rank's connections, and the completions that drive them.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use farside_core::{Error, PeerTable, Rank, Result, error};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::connection::{Connection, Local};
use super::handshake::{HANDSHAKE, Hello};
use super::queue::SendQueue;
use super::sys::{self, ibv_wc};
use super::transfer::Transfer;
use crate::contract::{Completion, Posted};
use crate::net::sleeper::Sleeper;
use crate::net::{address_of, liveness};

/// How many completions one look takes.
const BATCH: usize = 16;

pub(super) struct Engine {
    // Declared first: the handshake queue pair goes before the routes and hellos that it may still be sending.
    pub local: Local,
    connections: PeerTable<Mutex<Connection>>,
    /// Arrivals that were taken from the device but not handled yet.
    arrivals: Mutex<SmallVec<[ibv_wc; BATCH]>>,
    /// Failures that `poll` has yet to report.
    failures: Mutex<Vec<Error>>,
    /// Whether something happened that `poll` has yet to report.
    has_event: AtomicBool,
    pub sleeper: Sleeper,
}

impl Engine {
    pub(super) fn new(local: Local) -> Result<Self> {
        Ok(Self {
            local,
            connections: PeerTable::default(),
            arrivals: Mutex::default(),
            failures: Mutex::default(),
            has_event: AtomicBool::new(false),
            sleeper: Sleeper::new()?,
        })
    }

    /// Runs `post` if the connection to `peer` is up and has room.
    #[inline]
    pub(super) fn transfer(
        &self,
        peer: Rank,
        done: Option<&Completion>,
        post: impl FnOnce(Transfer) -> Result<Posted>,
    ) -> Result<Posted> {
        let mut connection =
            self.connections.get_or_try_insert(peer, || self.connect(peer))?.lock();
        if !connection.is_ready(&self.local)? {
            return Ok(Posted::Again);
        }
        let posted = post(Transfer { nic: &self.local.nic, queue: &mut connection.queue, done })?;
        connection.queue.check().map(|()| posted)
    }

    #[cold]
    fn connect(&self, peer: Rank) -> Result<Mutex<Connection>> {
        let Local { job, handshake, .. } = &self.local;
        let address = if peer == job.rank {
            handshake.address
        } else {
            bytemuck::try_pod_read_unaligned(&address_of(job, peer)?.0)
                .map_err(|_| error!(Other, "the launcher garbled the address of rank {peer}"))?
        };
        // Whatever else waits for this peer must fail too.
        Connection::new(&self.local, peer, address)
            .map(Mutex::new)
            .inspect_err(|why| self.report(why.clone()))
    }

    /// # Safety
    /// As for `Fabric::flush`.
    #[inline]
    pub(super) unsafe fn flush(&self, peer: Rank, done: &Completion) -> Result<Posted> {
        let Some(connection) = self.connections.get(peer) else { return Ok(Posted::Accepted) };
        let Connection { queue, address, .. } = &mut *connection.lock();
        // SAFETY: the caller vouches for `done`.
        unsafe { queue.flush(&self.local.nic, address, done) }
    }

    pub(super) fn fence(&self, peer: Rank) -> Result<Posted> {
        let Some(connection) = self.connections.get(peer) else { return Ok(Posted::Accepted) };
        let Connection { queue, address, .. } = &mut *connection.lock();
        queue.fence(&self.local.nic, address)
    }

    pub(super) fn poll(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let mut advanced = self.reap()?;
        let mut arrivals = self.arrivals.lock();
        advanced |= self.gather(&mut arrivals)?;
        for arrival in arrivals.drain(..) {
            if let Err(why) = self.handle(&arrival, deliver) {
                self.report(why);
            }
        }
        drop(arrivals);
        if !advanced {
            self.watch_peers();
        }
        // Relaxed, then Acquire: the load only spares the swap, which pairs with `note_event`.
        if self.has_event.load(Ordering::Relaxed) && self.has_event.swap(false, Ordering::Acquire) {
            let failure = self.failures.lock().pop();
            return failure.map_or(Ok(true), |why| {
                // There may be more.
                self.note_event();
                Err(why)
            });
        }
        Ok(advanced)
    }

    fn watch_peers(&self) {
        let Some(elapsed) = self.local.monitor.lock().tick() else { return };
        for (_, connection) in self.connections.iter() {
            if let Err(why) = connection.lock().watch(&self.local, elapsed) {
                self.report(why);
            }
        }
    }

    pub(super) fn sleep(&self, limit: Duration) {
        // Probes and keepalives have no descriptor here, and need no finer clock.
        let limit = limit.min(4 * liveness::TICK);
        let nic = &self.local.nic;
        // Arming announces only later completions, so look once more for earlier ones. After an
        // error there is no sleeping either: the next poll meets it too.
        let armed = nic.sent.arm().and(nic.received.arm()).is_ok();
        self.reap_outside_poll();
        let quiet = matches!(self.gather(&mut self.arrivals.lock()), Ok(false));
        // Relaxed: an event from another thread comes with a wake.
        if armed
            && quiet
            && !self.has_event.load(Ordering::Relaxed)
            && self.sleeper.sleep(&[nic.channel.descriptor()], limit)
        {
            nic.channel.drain();
        }
    }

    /// Finishes what has completed, for a caller other than `poll`, which will tell of it.
    pub(super) fn reap_outside_poll(&self) {
        if !matches!(self.reap(), Ok(false)) {
            self.note_event();
        }
    }

    /// Retires completed work requests, and says whether there were any.
    #[inline]
    fn reap(&self) -> Result<bool> {
        let nic = &self.local.nic;
        let mut room = [MaybeUninit::uninit(); BATCH];
        let completions = nic.sent.poll(&mut room).map_err(|cause| self.broken(cause))?;
        for completion in completions {
            if completion.wr_id == HANDSHAKE {
                nic.count_completion();
                continue;
            }
            let connection = self.connections.get(SendQueue::owner(completion.wr_id));
            let queue = &mut connection.expect("work is posted on a connection").lock().queue;
            if completion.status == sys::IBV_WC_SUCCESS {
                queue.retire_through(nic, completion.wr_id);
            } else {
                self.lose(queue, completion);
            }
        }
        Ok(!completions.is_empty())
    }

    #[cold]
    fn lose(&self, queue: &mut SendQueue, completion: &ibv_wc) {
        let nic = &self.local.nic;
        let meaning = match completion.status {
            sys::IBV_WC_REM_ACCESS_ERR => "; the memory is not, or no longer, in a window",
            _ => "",
        };
        let (status, code) = (nic.sent.describe(completion.status), completion.vendor_err);
        let why = self.local.explain(
            queue.peer,
            true,
            format!("{status} (vendor code {code:#x}){meaning}"),
        );
        if queue.fail(nic, why.clone()) {
            self.report(why);
        }
    }

    /// Takes arrivals from the device unless some are waiting, and says whether any are now.
    #[inline]
    fn gather(&self, arrivals: &mut SmallVec<[ibv_wc; BATCH]>) -> Result<bool> {
        if arrivals.is_empty() {
            let mut room = [MaybeUninit::uninit(); BATCH];
            let taken = self.local.nic.received.poll(&mut room);
            arrivals.extend_from_slice(taken.map_err(|cause| self.broken(cause))?);
        }
        Ok(!arrivals.is_empty())
    }

    fn handle(&self, arrival: &ibv_wc, deliver: &mut dyn FnMut(&[u8])) -> Result<()> {
        let Local { job, handshake, nic, .. } = &self.local;
        let (slot, len) = ((arrival.wr_id & !HANDSHAKE) as usize, arrival.byte_len as usize);
        // A receive that failed is the sender's to report.
        let whole = arrival.status == sys::IBV_WC_SUCCESS;
        if arrival.wr_id & HANDSHAKE == 0 {
            if whole {
                // SAFETY: this is the slot's completion, and it is posted only afterwards.
                deliver(unsafe { nic.read_request(slot, len) });
            }
            return nic.post_receive(slot).map_err(|cause| self.broken(cause));
        }
        if arrival.status == sys::IBV_WC_WR_FLUSH_ERR {
            // Posting the slot again would only have it flushed again.
            return Err(self.broken(io::Error::other("it takes no more connections")));
        }
        // SAFETY: as above.
        let hello = whole.then(|| unsafe { handshake.read(job, slot, len) }).flatten();
        handshake.post_receive(slot).map_err(|cause| self.broken(cause))?;
        hello.map_or(Ok(()), |hello| self.answer(&hello))
    }

    fn answer(&self, hello: &Hello) -> Result<()> {
        let peer = hello.sender();
        let accept = || Connection::new(&self.local, peer, hello.address).map(Mutex::new);
        self.connections.get_or_try_insert(peer, accept)?.lock().on_hello(&self.local, hello)
    }

    #[cold]
    fn report(&self, why: Error) {
        self.failures.lock().push(why);
        self.note_event();
    }

    fn note_event(&self) {
        // Release: whoever takes the event also finds the failure that it is about.
        self.has_event.store(true, Ordering::Release);
    }

    #[cold]
    fn broken(&self, cause: io::Error) -> Error {
        error!(Other, "the RDMA port {} has failed: {cause}", self.local.nic.port.name)
    }
}
