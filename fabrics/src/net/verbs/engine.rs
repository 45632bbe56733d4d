//! A rank's connections, and the completions that drive them.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use farside_core::{Error, PeerTable, Rank, Result, error};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::connection::{Connection, Local};
use super::handshake::{HANDSHAKE, HandshakeQp, Hello};
use super::health::Health;
use super::nic::Nic;
use super::port::Address;
use super::queue::SendQueue;
use super::quota::{Caller, Quota};
use super::resolver::Resolver;
use super::sys::{self, ibv_wc};
use super::transfer::Transfer;
use crate::Job;
use crate::contract::{Completion, Posted};
use crate::net::liveness::Monitor;
use crate::net::sleeper::Sleeper;
use crate::net::{address_of, liveness};

/// How many completions one look takes.
const BATCH: usize = 16;

pub(super) struct Engine {
    // Declared first: the handshake queue pair goes before the routes that it may still be using.
    pub local: Local,
    connections: PeerTable<Mutex<Connection>>,
    backlog: Mutex<Backlog>,
    /// Failures that `poll` has yet to report.
    failures: Mutex<Vec<Error>>,
    health: Health,
    pub alarm: Arc<Alarm>,
}

/// What `poll` has yet to see to.
#[derive(Default)]
struct Backlog {
    /// They have been taken from the device.
    arrivals: SmallVec<[ibv_wc; BATCH]>,
    /// The peers whose connections are closing.
    closing: Vec<Rank>,
}

/// How `poll` learns of what happens outside it.
pub(super) struct Alarm {
    has_event: AtomicBool,
    pub sleeper: Sleeper,
}

impl Alarm {
    fn note_event(&self) {
        // Release: whoever takes the event also finds what it is about.
        self.has_event.store(true, Ordering::Release);
    }

    #[inline]
    fn take_event(&self) -> bool {
        // Relaxed, then Acquire: the load only spares the swap, which pairs with `note_event`.
        self.has_event.load(Ordering::Relaxed) && self.has_event.swap(false, Ordering::Acquire)
    }
}

impl Engine {
    pub(super) fn new(
        job: &Job,
        nic: Nic,
        handshake: HandshakeQp,
        monitor: Monitor,
    ) -> Result<Self> {
        let alarm = Arc::new(Alarm { has_event: false.into(), sleeper: Sleeper::new()? });
        let resolved = Arc::clone(&alarm);
        let resolver = Resolver::new(nic.memory.domain.clone(), move || {
            resolved.note_event();
            resolved.sleeper.wake();
        });
        let (wanted, queue_pairs) =
            (job.settings.verbs_connections.get(), nic.port.device.max_qp as usize);
        let quota = Quota::new(wanted, queue_pairs, job.ranks_on_machine);
        Ok(Self {
            health: Health::new(&nic.port)?,
            local: Local {
                job: job.clone(),
                handshake,
                nic,
                resolver,
                quota,
                monitor: monitor.into(),
            },
            connections: PeerTable::default(),
            backlog: Mutex::default(),
            failures: Mutex::default(),
            alarm,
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
            self.connections.get_or_try_insert(peer, || self.look_up(peer))?.lock();
        if !connection.is_open() {
            // Whatever else waits for this peer must fail too.
            connection
                .open(&self.local, Caller::ThisRank)
                .inspect_err(|why| self.report(why.clone()))?;
        }
        let Some(queue) = connection.ready(&self.local)? else { return Ok(Posted::Again) };
        let posted = post(Transfer { nic: &self.local.nic, queue, done })?;
        queue.check().map(|()| posted)
    }

    #[cold]
    fn look_up(&self, peer: Rank) -> Result<Mutex<Connection>> {
        let Local { job, handshake, .. } = &self.local;
        let address = if peer == job.rank {
            handshake.address
        } else {
            bytemuck::try_pod_read_unaligned(&address_of(job, peer)?.0)
                .map_err(|_| error!(Other, "the launcher garbled the address of rank {peer}"))?
        };
        Ok(Connection::new(peer, address).into())
    }

    /// # Safety
    /// As for `Fabric::flush`.
    #[inline]
    pub(super) unsafe fn flush(&self, peer: Rank, done: &Completion) -> Result<Posted> {
        // SAFETY: the caller vouches for `done`.
        self.if_open(peer, |queue, address| unsafe { queue.flush(&self.local.nic, address, done) })
    }

    pub(super) fn fence(&self, peer: Rank) -> Result<Posted> {
        self.if_open(peer, |queue, address| queue.fence(&self.local.nic, address))
    }

    pub(super) fn disconnect(&self, peer: Rank, why: &Error) {
        // The caller knows of the loss, so it is not reported.
        self.connections.get(peer).inspect(|it| _ = it.lock().fail(&self.local, why.clone()));
    }

    /// A connection that is not open has nothing outstanding.
    #[inline]
    fn if_open(
        &self,
        peer: Rank,
        post: impl FnOnce(&mut SendQueue, &Address) -> Result<Posted>,
    ) -> Result<Posted> {
        let Some(mut connection) = self.connections.get(peer).map(Mutex::lock) else {
            return Ok(Posted::Accepted);
        };
        let address = connection.address;
        connection.queue().map_or(Ok(Posted::Accepted), |queue| post(queue, &address))
    }

    pub(super) fn poll(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let mut advanced = self.reap()?;
        let mut backlog = self.backlog.lock();
        let Backlog { arrivals, closing } = &mut *backlog;
        advanced |= self.gather(arrivals)?;
        for arrival in arrivals.drain(..) {
            self.note(self.handle(&arrival, closing, deliver));
        }
        // Taken first, so that closing sees each completion that another thread has reaped.
        let has_event = self.alarm.take_event();
        if self.local.quota.excess() != 0 || !closing.is_empty() {
            self.close_some(closing);
        }
        drop(backlog);
        if !advanced {
            self.watch_peers();
        }
        if has_event { self.handle_event().map(|()| true) } else { Ok(advanced) }
    }

    #[cold]
    fn handle_event(&self) -> Result<()> {
        for (peer, route) in self.local.resolver.answers() {
            self.note(self.connection_to(peer).on_route(&self.local, route));
        }
        let failure = self.failures.lock().pop();
        // There may be more.
        failure.map_or(Ok(()), Err).inspect_err(|_| self.alarm.note_event())
    }

    /// Closes the least recently used connections that are beyond the quota.
    #[cold]
    fn close_some(&self, closing: &mut Vec<Rank>) {
        for _ in closing.len()..self.local.quota.excess() {
            let uses = self
                .connections
                .iter()
                .filter_map(|(peer, it)| Some((it.lock().last_use(&self.local)?, peer)));
            let Some((_, peer)) = uses.min() else { break };
            self.connection_to(peer).begin_closing(&self.local, false);
            closing.push(peer);
        }
        // A connection that has failed has been reported.
        closing
            .retain(|&peer| self.connection_to(peer).advance_closing(&self.local).unwrap_or(false));
    }

    fn watch_peers(&self) {
        let Some(elapsed) = self.local.monitor.lock().tick() else { return };
        self.watch_port();
        for (_, connection) in self.connections.iter() {
            self.note(connection.lock().watch(&self.local, elapsed));
        }
    }

    fn watch_port(&self) {
        if let Err(why) = self.health.check(&self.local.job, &self.local.nic.port) {
            let why = self.broken(io::Error::other(why));
            self.connections
                .iter()
                .for_each(|(_, it)| _ = it.lock().fail(&self.local, why.clone()));
            self.report(why);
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
        let quiet = matches!(self.gather(&mut self.backlog.lock().arrivals), Ok(false));
        // Relaxed: an event from another thread comes with a wake.
        if !armed || !quiet || self.alarm.has_event.load(Ordering::Relaxed) {
            return;
        }
        let sources = [nic.channel.descriptor(), self.health.descriptor()];
        let readable = self.alarm.sleeper.sleep(&sources, limit);
        if readable.contains(&sources[0]) {
            nic.channel.drain();
        }
        if readable.contains(&sources[1]) {
            self.watch_port();
        }
    }

    /// Finishes what has completed, for a caller other than `poll`, which will tell of it.
    pub(super) fn reap_outside_poll(&self) {
        if !matches!(self.reap(), Ok(false)) {
            self.alarm.note_event();
        }
    }

    /// Retires completed work requests, and says whether there were any.
    #[inline]
    fn reap(&self) -> Result<bool> {
        let Local { nic, handshake, .. } = &self.local;
        let mut room = [MaybeUninit::uninit(); BATCH];
        let completions = nic.sent.poll(&mut room).map_err(|cause| self.broken(cause))?;
        for completion in completions {
            match completion.wr_id {
                HANDSHAKE => handshake.count_departure(nic),
                id => self.note(
                    self.connection_to(SendQueue::owner(id)).on_completion(&self.local, completion),
                ),
            }
        }
        Ok(!completions.is_empty())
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

    fn handle(
        &self,
        arrival: &ibv_wc,
        closing: &mut Vec<Rank>,
        deliver: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let Local { job, handshake, nic, .. } = &self.local;
        let (slot, len) = ((arrival.wr_id & !HANDSHAKE) as usize, arrival.byte_len as usize);
        // A receive that failed is the sender's to report.
        let whole = arrival.status == sys::IBV_WC_SUCCESS;
        if arrival.wr_id & HANDSHAKE == 0 {
            match SendQueue::goodbye_in(arrival) {
                _ if !whole => {}
                // SAFETY: this is the slot's completion, and it is posted only afterwards.
                None => deliver(unsafe { nic.read_request(slot, len) }),
                Some(peer) => {
                    self.connection_to(peer).begin_closing(&self.local, true);
                    closing.retain(|&other| other != peer);
                    closing.push(peer);
                }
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
        let new = || Connection::new(hello.sender(), hello.address).into();
        self.connections.get_or_insert(hello.sender(), new).lock().on_hello(&self.local, hello)
    }

    #[inline]
    fn connection_to(&self, peer: Rank) -> MutexGuard<'_, Connection> {
        self.connections.get(peer).expect("the peer has been connected").lock()
    }

    #[inline]
    fn note(&self, outcome: Result<()>) {
        outcome.unwrap_or_else(|why| self.report(why));
    }

    #[cold]
    fn report(&self, why: Error) {
        self.failures.lock().push(why);
        self.alarm.note_event();
    }

    #[cold]
    fn broken(&self, cause: io::Error) -> Error {
        error!(Other, "the RDMA port {} has failed: {cause}", self.local.nic.port.name)
    }
}
