//! The reliable connection to one peer, from the first hello to the last goodbye.
//!
//! Either end may close it. It then takes no more work, waits until all that it has posted is complete,
//! and says goodbye over the connection itself. An end that hears a goodbye does the same. Each
//! destroys its queue pair once it has heard the other's goodbye and its own has arrived.

use std::io;
use std::time::Duration;

use farside_core::{Error, Rank, Result, host};
use parking_lot::Mutex;

use super::handshake::{HandshakeQp, Hello, Stage, first_packet};
use super::nic::Nic;
use super::port::Address;
use super::queue::SendQueue;
use super::quota::{Caller, Quota};
use super::resolver::{Resolver, Route, TRIES};
use super::sys::{self, AddressHandle, ibv_qp_attr, ibv_wc};
use crate::Job;
use crate::net::address_of;
use crate::net::liveness::{Awaited, Contact, Liveness, Monitor};

/// Between the first two hellos. It doubles seven times.
const FIRST_PAUSE: Duration = Duration::from_millis(5);

/// 4.096 µs times two to this power, about a second. A silent peer gets seven such tries.
const ACKNOWLEDGEMENT_TIMEOUT: u8 = 18;
/// The code for 0.12 ms: how long a sender waits when all our receive buffers are full.
const NOT_READY_PAUSE: u8 = 7;
/// One less than the field holds, since Soft-RoCE takes that to mean without end.
const RETRIES: u8 = 6;
/// For a receiver that is not ready, every device takes this to mean without end.
const ENDLESS_RETRIES: u8 = 7;

/// The parts of a rank's fabric that connections use.
pub(super) struct Local {
    pub job: Job,
    pub handshake: HandshakeQp,
    pub nic: Nic,
    pub resolver: Resolver,
    pub quota: Quota,
    /// Locked after a connection, never before.
    pub monitor: Mutex<Monitor>,
}

impl Local {
    /// The error for a lost `peer`.
    #[cold]
    pub(super) fn explain(
        &self,
        peer: Rank,
        was_connected: bool,
        why: impl std::fmt::Display,
    ) -> Error {
        let contact = self.contact_of(peer);
        self.monitor.lock().explain(peer, &contact, was_connected, why)
    }

    fn contact_of(&self, peer: Rank) -> Contact {
        match peer == self.job.rank {
            true => self.monitor.lock().contact.clone(),
            false => address_of(&self.job, peer).unwrap_or_default().1,
        }
    }
}

/// What a rank keeps about a peer, whether or not they are connected now.
pub(super) struct Connection {
    peer: Rank,
    pub address: Address,
    /// Absent until it has been resolved.
    route: Option<AddressHandle>,
    link: Option<Box<Link>>,
    /// How many links have been closed, and the mark after the last one's work.
    generation: u32,
    next_work: u64,
}

/// One generation of a connection.
struct Link {
    queue: SendQueue,
    stage: Stage,
    caller: Caller,
    /// Whether this end has had work for it. The other end is the one that waits otherwise.
    is_wanted: bool,
    /// By the clock of the [`Quota`].
    last_use: u64,
    /// A hello that waits for the route, and how often the kernel has timed out on that.
    early_hello: Option<Hello>,
    timeouts: u32,
    hellos_sent: u32,
    next_hello: Duration,
    closing: Option<Closing>,
    liveness: Liveness,
    /// Fetched only if the handshake is slow.
    contact: Option<Contact>,
    retired_at_last_tick: u64,
}

#[derive(Clone, Copy, Default)]
struct Closing {
    /// The mark after our goodbye, once it has been posted.
    said: Option<u64>,
    has_heard: bool,
}

impl Link {
    fn reach(&mut self, stage: Stage, quota: &Quota) {
        if std::mem::replace(&mut self.stage, stage) != stage && stage == Stage::Established {
            quota.end_call(self.caller);
        }
    }

    /// Whether both goodbyes have been said, so that nothing of value is left on it.
    fn is_spent(&self) -> bool {
        matches!(self.closing, Some(Closing { said: Some(_), has_heard: true }))
    }
}

impl Connection {
    pub(super) fn new(peer: Rank, address: Address) -> Self {
        Self { peer, address, route: None, link: None, generation: 0, next_work: 0 }
    }

    /// The queue, while there is one.
    #[inline]
    pub(super) fn queue(&mut self) -> Option<&mut SendQueue> {
        self.link.as_mut().map(|link| &mut link.queue)
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.link.is_some()
    }

    /// Makes a queue pair for the next generation, unless the quota has no room now.
    #[cold]
    pub(super) fn open(&mut self, local: &Local, caller: Caller) -> Result<()> {
        let (Local { job, nic, resolver, quota, .. }, peer) = (local, self.peer);
        let unreachable = |cause: io::Error| local.explain(peer, false, cause);
        let Some(open) = (if peer == job.rank { Some(0) } else { quota.try_open(caller) }) else {
            return Ok(());
        };
        let queue = SendQueue::new(nic, peer, self.next_work)?;
        let attr = ibv_qp_attr {
            port_num: nic.port.number,
            pkey_index: nic.port.partition_index,
            qp_access_flags: nic.remote_access(),
            ..Default::default()
        };
        let mask = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS;
        queue.pair.enter(sys::IBV_QPS_INIT, attr, mask).map_err(unreachable)?;
        if peer == job.rank {
            self.point_at(local, &queue, queue.pair.number()).map_err(unreachable)?;
        } else if self.route.is_none() {
            resolver.ask(peer, nic.port.route_to(&self.address)).map_err(unreachable)?;
        }
        self.link = Some(Box::new(Link {
            queue,
            stage: if peer == job.rank { Stage::Established } else { Stage::Init },
            caller,
            is_wanted: false,
            last_use: quota.now(),
            early_hello: None,
            timeouts: 0,
            hellos_sent: 0,
            next_hello: Duration::ZERO,
            closing: None,
            liveness: Liveness::default(),
            contact: None,
            retired_at_last_tick: 0,
        }));
        nic.receive_from(open).map_err(unreachable)
    }

    /// The queue, if an operation can be posted now. If the connection is not up, this works towards it.
    #[inline]
    pub(super) fn ready(&mut self, local: &Local) -> Result<Option<&mut SendQueue>> {
        let Some(link) = &mut self.link else { return Ok(None) };
        link.queue.check()?;
        (link.is_wanted, link.last_use) = (true, local.quota.now());
        if link.stage != Stage::Established {
            self.advance_handshake(local);
            return Ok(None);
        }
        let has_room = link.closing.is_none() && link.queue.has_room(&local.nic);
        Ok(self.queue().filter(|_| has_room))
    }

    #[cold]
    fn advance_handshake(&mut self, local: &Local) {
        let now = host::now();
        if self.route.is_some()
            && let Some(link) = &mut self.link
            && now >= link.next_hello
        {
            link.next_hello = now + FIRST_PAUSE * (1 << link.hellos_sent.min(7));
            link.hellos_sent += 1;
            self.send_hello(local);
        }
    }

    /// Lets `elapsed` pass. An error means that the connection has now been given up.
    pub(super) fn watch(&mut self, local: &Local, elapsed: Duration) -> Result<()> {
        let peer = self.peer;
        let Some(link) = &mut self.link else { return Ok(()) };
        if link.queue.check().is_err() || peer == local.job.rank {
            return Ok(());
        }
        let is_up = link.stage == Stage::Established;
        if !is_up && !link.is_wanted {
            // The peer's last hello may have been lost, and only an established link can be closed.
            if local.quota.excess() != 0 {
                self.advance_handshake(local);
            }
            return Ok(());
        }
        let retired = link.queue.retired();
        link.liveness.was_heard =
            std::mem::replace(&mut link.retired_at_last_tick, retired) != retired && is_up;
        // Once the connection is up, the device itself tells a lost peer from a stopped one.
        let contact =
            (!is_up).then(|| &*link.contact.get_or_insert_with(|| local.contact_of(peer)));
        let awaited = if is_up { Awaited::Nothing } else { Awaited::Connection };
        let keepalive = link.liveness.tick(&local.monitor.lock(), elapsed, contact, awaited);
        match keepalive {
            Ok(true) if is_up => link.queue.keep_alive(&local.nic),
            Ok(true) => self.advance_handshake(local),
            Ok(false) => {}
            Err(why) => return self.fail(local, local.explain(peer, false, why)),
        }
        self.queue().map_or(Ok(()), |queue| queue.check())
    }

    /// Breaks the connection. Returns `why`, unless it was broken already or is not open.
    pub(super) fn fail(&mut self, local: &Local, why: Error) -> Result<()> {
        match self.queue().is_some_and(|queue| queue.fail(&local.nic, why.clone())) {
            true => Err(why),
            false => Ok(()),
        }
    }

    /// Acts on the completion of a work request. An error means that this broke the connection.
    #[inline]
    pub(super) fn on_completion(&mut self, local: &Local, completion: &ibv_wc) -> Result<()> {
        let Some(link) = &mut self.link else { return Ok(()) };
        // A peer that has closed its end does not repeat an acknowledgement that was lost.
        if completion.status == sys::IBV_WC_SUCCESS || link.is_spent() {
            link.queue.retire_through(&local.nic, completion.wr_id);
        } else if link.queue.position_of(completion.wr_id).is_some() {
            return self.fail(local, self.explain(local, completion));
        }
        Ok(())
    }

    #[cold]
    fn explain(&self, local: &Local, completion: &ibv_wc) -> Error {
        let meaning = match completion.status {
            sys::IBV_WC_REM_ACCESS_ERR => "; the memory is not, or no longer, in a window",
            _ => "",
        };
        let (status, code) = (local.nic.sent.describe(completion.status), completion.vendor_err);
        local.explain(self.peer, true, format!("{status} (vendor code {code:#x}){meaning}"))
    }

    /// Takes the resolver's answer. An error means that this broke the connection.
    pub(super) fn on_route(&mut self, local: &Local, route: Route) -> Result<()> {
        match route {
            Ok(route) => _ = self.route.get_or_insert(route),
            Err(cause) => return self.fail(local, local.explain(self.peer, false, cause)),
        }
        match self.link.as_mut().and_then(|link| link.early_hello.take()) {
            Some(hello) => self.on_hello(local, &hello),
            None => {
                self.advance_handshake(local);
                Ok(())
            }
        }
    }

    /// Acts on the peer's hello. An error means that this broke the connection.
    pub(super) fn on_hello(&mut self, local: &Local, hello: &Hello) -> Result<()> {
        let is_next = hello.generation == self.generation.wrapping_add(1);
        if is_next && self.link.as_ref().is_some_and(|link| link.is_spent()) {
            self.close(local);
        }
        if hello.generation != self.generation {
            return Ok(());
        }
        if !self.is_open() {
            self.open(local, Caller::Peer)?;
        }
        let Some(mut link) = self.link.take() else { return Ok(()) };
        let outcome = self.greet(local, &mut link, hello);
        self.link = Some(link);
        match outcome {
            Ok(true) => self.send_hello(local),
            Ok(false) => {}
            Err(cause) => return self.fail(local, local.explain(self.peer, false, cause)),
        }
        Ok(())
    }

    /// Takes `link` as far as `hello` allows, and says whether to answer.
    fn greet(&self, local: &Local, link: &mut Link, hello: &Hello) -> io::Result<bool> {
        if link.queue.check().is_err() {
            return Ok(false);
        }
        if self.route.is_none() || link.early_hello.is_some() {
            link.early_hello = Some(*hello);
            return Ok(false);
        }
        if link.stage == Stage::Init {
            match self.point_at(local, &link.queue, hello.queue_pair) {
                // The kernel has forgotten the peer's link address since the route was found.
                Err(cause) if cause.kind() == io::ErrorKind::TimedOut && link.timeouts < TRIES => {
                    (link.early_hello, link.timeouts) = (Some(*hello), link.timeouts + 1);
                    let route = local.nic.port.route_to(&self.address);
                    return local.resolver.ask(self.peer, route).map(|()| false);
                }
                pointed => pointed?,
            }
        }
        let (stage, answer) = link.stage.on_hello(hello.stage());
        link.reach(stage, &local.quota);
        Ok(answer)
    }

    fn send_hello(&self, Local { job, handshake, nic, .. }: &Local) {
        let (Some(link), Some(route)) = (&self.link, &self.route) else { return };
        let hello =
            handshake.hello(job, self.peer, link.queue.pair.number(), self.generation, link.stage);
        // SAFETY: a route is never replaced, and connections outlive the handshake queue pair.
        unsafe { handshake.send(nic, route, self.address.handshake_qp, hello) };
    }

    /// When it was last used, if it may be closed.
    pub(super) fn last_use(&self, local: &Local) -> Option<u64> {
        let link = self.link.as_ref().filter(|_| self.peer != local.job.rank)?;
        let is_up = link.stage == Stage::Established && link.queue.check().is_ok();
        (is_up && link.closing.is_none()).then_some(link.last_use)
    }

    /// Begins to close it, if need be, because the peer `has_said` goodbye or else to make room.
    pub(super) fn begin_closing(&mut self, local: &Local, has_said: bool) {
        if let Some(link) = &mut self.link {
            // Only a peer that is established says goodbye, though its last hello may be lost.
            link.reach(Stage::Established, &local.quota);
            link.closing.get_or_insert_default().has_heard |= has_said;
        }
    }

    /// Goes on with closing it, and says whether anything is left to do.
    pub(super) fn advance_closing(&mut self, local: &Local) -> Result<bool> {
        let Some(Link { queue, closing: Some(closing), .. }) = self.link.as_deref_mut() else {
            return Ok(false);
        };
        queue.check()?;
        match *closing {
            Closing { said: None, .. } => {
                closing.said =
                    queue.say_goodbye(&local.nic, &self.address, local.job.alias_at(self.peer))
            }
            Closing { said: Some(mark), has_heard: true } if queue.retired() >= mark => {
                self.close(local)
            }
            Closing { .. } => {}
        }
        Ok(self.is_open())
    }

    fn close(&mut self, local: &Local) {
        if let Some(link) = self.link.take() {
            self.next_work = link.queue.close(&local.nic);
            self.generation = self.generation.wrapping_add(1);
            local.quota.count_closing();
        }
    }

    fn point_at(&self, local: &Local, queue: &SendQueue, dest_qp_num: u32) -> io::Result<()> {
        let (ours, theirs) = (&local.handshake.address, &self.address);
        let reads = ours.reads.min(theirs.reads);
        let attr = ibv_qp_attr {
            ah_attr: local.nic.port.route_to(theirs),
            path_mtu: ours.mtu.min(theirs.mtu).into(),
            dest_qp_num,
            rq_psn: first_packet(local.job.secret, self.generation),
            sq_psn: first_packet(local.job.secret_of(self.peer), self.generation),
            max_rd_atomic: reads,
            max_dest_rd_atomic: reads,
            min_rnr_timer: NOT_READY_PAUSE,
            timeout: ACKNOWLEDGEMENT_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: ENDLESS_RETRIES,
            ..Default::default()
        };
        let to_receive = sys::IBV_QP_AV
            | sys::IBV_QP_PATH_MTU
            | sys::IBV_QP_DEST_QPN
            | sys::IBV_QP_RQ_PSN
            | sys::IBV_QP_MAX_DEST_RD_ATOMIC
            | sys::IBV_QP_MIN_RNR_TIMER;
        let to_send = sys::IBV_QP_SQ_PSN
            | sys::IBV_QP_MAX_QP_RD_ATOMIC
            | sys::IBV_QP_TIMEOUT
            | sys::IBV_QP_RETRY_CNT
            | sys::IBV_QP_RNR_RETRY;
        queue.pair.enter(sys::IBV_QPS_RTR, attr, to_receive)?;
        queue.pair.enter(sys::IBV_QPS_RTS, attr, to_send)
    }
}
