//! The reliable connection to one peer, from the first hello on.

use std::io;
use std::time::Duration;

use farside_core::{Error, Rank, Result, host};
use parking_lot::Mutex;

use super::handshake::{HandshakeQp, Hello, Stage};
use super::nic::Nic;
use super::port::Address;
use super::queue::{SPARE, SendQueue};
use super::sys::{self, AddressHandle, ibv_qp_attr};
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

pub(super) struct Connection {
    pub queue: SendQueue,
    stage: Stage,
    pub address: Address,
    route: AddressHandle,
    hellos_sent: u32,
    next_hello: Duration,
    liveness: Liveness,
    /// Fetched only if the handshake is slow.
    contact: Option<Contact>,
    retired_at_last_tick: u64,
}

impl Connection {
    pub(super) fn new(local: &Local, peer: Rank, address: Address) -> Result<Self> {
        let nic = &local.nic;
        let unreachable = |cause: io::Error| local.explain(peer, false, cause);
        let queue = SendQueue::new(nic, peer)?;
        let attr = ibv_qp_attr {
            port_num: nic.port.number,
            qp_access_flags: nic.remote_access(),
            ..Default::default()
        };
        let mask = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS;
        queue.pair.enter(sys::IBV_QPS_INIT, attr, mask).map_err(unreachable)?;
        let route = nic.memory.domain.address_handle(nic.port.route_to(&address));
        let mut connection = Self {
            queue,
            stage: Stage::Init,
            address,
            route: route.map_err(unreachable)?,
            hellos_sent: 0,
            next_hello: Duration::ZERO,
            liveness: Liveness::default(),
            contact: None,
            retired_at_last_tick: 0,
        };
        if peer == local.job.rank {
            connection.point_at(local, connection.queue.pair.number()).map_err(unreachable)?;
            connection.stage = Stage::Established;
        }
        Ok(connection)
    }

    /// Whether an operation can be posted now. If the connection is not up, this works towards it.
    #[inline]
    pub(super) fn is_ready(&mut self, local: &Local) -> Result<bool> {
        self.queue.check()?;
        if self.stage != Stage::Established {
            self.advance_handshake(local);
            return Ok(false);
        }
        Ok(self.queue.has_room(&local.nic))
    }

    #[cold]
    fn advance_handshake(&mut self, local: &Local) {
        let now = host::now();
        if now >= self.next_hello {
            self.next_hello = now + FIRST_PAUSE * (1 << self.hellos_sent.min(7));
            self.hellos_sent += 1;
            self.send_hello(local);
        }
    }

    /// Lets `elapsed` pass. An error means that the handshake has now been given up.
    pub(super) fn watch(&mut self, local: &Local, elapsed: Duration) -> Result<()> {
        let (peer, is_up) = (self.queue.peer, self.stage == Stage::Established);
        if self.queue.check().is_err() || peer == local.job.rank || !is_up && self.hellos_sent == 0
        {
            return Ok(());
        }
        let retired = self.queue.retired();
        self.liveness.was_heard =
            std::mem::replace(&mut self.retired_at_last_tick, retired) != retired;
        // Once the connection is up, the device itself tells a lost peer from a stopped one.
        let contact =
            (!is_up).then(|| &*self.contact.get_or_insert_with(|| local.contact_of(peer)));
        let awaited = if is_up { Awaited::Nothing } else { Awaited::Connection };
        let keepalive = self.liveness.tick(&local.monitor.lock(), elapsed, contact, awaited);
        match keepalive {
            Ok(true) if is_up => self.queue.keep_alive(&local.nic),
            Ok(true) => self.advance_handshake(local),
            Ok(false) => {}
            Err(why) => _ = self.queue.fail(&local.nic, local.explain(peer, false, why)),
        }
        self.queue.check()
    }

    /// Acts on the peer's hello. An error means that this broke the connection.
    pub(super) fn on_hello(&mut self, local: &Local, hello: &Hello) -> Result<()> {
        if self.queue.check().is_err() {
            return Ok(());
        }
        if self.stage == Stage::Init
            && let Err(cause) = self.point_at(local, hello.queue_pair)
        {
            self.queue.fail(&local.nic, local.explain(self.queue.peer, false, cause));
            return self.queue.check();
        }
        let answer;
        (self.stage, answer) = self.stage.on_hello(hello.stage());
        if answer {
            self.send_hello(local);
        }
        Ok(())
    }

    fn send_hello(&mut self, local: &Local) {
        const { assert!(size_of::<Hello>() <= SPARE) };
        let Local { job, handshake, nic, .. } = local;
        let hello = handshake.hello(job, self.queue.peer, self.queue.pair.number(), self.stage);
        let span = self.queue.spare(size_of::<Hello>());
        // SAFETY: the slot is ours, aligned and large enough, and connections outlive the handshake queue pair. An
        // earlier hello may still be leaving from it, but only the stage differs, and both are true.
        unsafe {
            (span.addr as *mut Hello).write_volatile(hello);
            handshake.send(nic, &self.route, self.address.handshake_qp, span);
        }
    }

    fn point_at(&self, local: &Local, dest_qp_num: u32) -> io::Result<()> {
        let (ours, theirs) = (&local.handshake.address, &self.address);
        let reads = ours.reads.min(theirs.reads);
        let attr = ibv_qp_attr {
            ah_attr: local.nic.port.route_to(theirs),
            path_mtu: ours.mtu.min(theirs.mtu).into(),
            dest_qp_num,
            rq_psn: local.handshake.first_packet(),
            sq_psn: local.handshake.first_packet(),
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
        self.queue.pair.enter(sys::IBV_QPS_RTR, attr, to_receive)?;
        self.queue.pair.enter(sys::IBV_QPS_RTS, attr, to_send)
    }
}
