//! The reliable connection to one peer, from the first hello on.

use std::io;
use std::time::Duration;

use farside_core::{Rank, Result, error, host};

use super::handshake::{Door, Hello, Stage};
use super::nic::Nic;
use super::port::Address;
use super::queue::{SCRATCH, SendQueue};
use super::sys::{self, AddressHandle, ibv_qp_attr};
use crate::Job;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
/// With pauses that double seven times, this is about a minute.
const MOST_CALLS: u32 = 100;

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
    pub door: Door,
    pub nic: Nic,
}

pub(super) struct Connection {
    pub queue: SendQueue,
    stage: Stage,
    address: Address,
    route: AddressHandle,
    calls: u32,
    next_call: Duration,
}

impl Connection {
    pub(super) fn new(local: &Local, peer: Rank, address: Address) -> Result<Self> {
        let nic = &local.nic;
        let unreachable = |cause| unreachable(nic, peer, cause);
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
            stage: Stage::Calling,
            address,
            route: route.map_err(unreachable)?,
            calls: 0,
            next_call: Duration::ZERO,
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
            return self.call(local).map(|()| false);
        }
        Ok(self.queue.has_room(&local.nic))
    }

    #[cold]
    fn call(&mut self, local: &Local) -> Result<()> {
        let now = host::now();
        if now < self.next_call {
            return Ok(());
        }
        if self.calls == MOST_CALLS {
            let why = unreachable(&local.nic, self.queue.peer, io::ErrorKind::TimedOut.into());
            self.queue.fail(&local.nic, why);
            return self.queue.check();
        }
        self.next_call = now + FIRST_PAUSE * (1 << self.calls.min(7));
        self.calls += 1;
        self.say_hello(local);
        Ok(())
    }

    /// Acts on the peer's hello. An error means that this broke the connection.
    pub(super) fn hear(&mut self, local: &Local, hello: &Hello) -> Result<()> {
        if self.queue.check().is_err() {
            return Ok(());
        }
        if self.stage == Stage::Calling
            && let Err(cause) = self.point_at(local, hello.queue_pair)
        {
            self.queue.fail(&local.nic, unreachable(&local.nic, self.queue.peer, cause));
            return self.queue.check();
        }
        let answer;
        (self.stage, answer) = self.stage.hear(hello.stage());
        if answer {
            self.say_hello(local);
        }
        Ok(())
    }

    fn say_hello(&mut self, local: &Local) {
        const { assert!(size_of::<Hello>() <= SCRATCH) };
        let Local { job, door, nic } = local;
        let hello = door.hello(job, self.queue.peer, self.queue.pair.number(), self.stage);
        let span = self.queue.spare(size_of::<Hello>());
        // SAFETY: the slot is ours, aligned and large enough, and connections outlive the door. An
        // earlier hello may still be leaving from it, but only the stage differs, and both are true.
        unsafe {
            (span.addr as *mut Hello).write_volatile(hello);
            door.send(nic, &self.route, self.address.door, span);
        }
    }

    fn point_at(&self, local: &Local, dest_qp_num: u32) -> io::Result<()> {
        let (ours, theirs) = (&local.door.address, &self.address);
        let reads = ours.reads.min(theirs.reads);
        let attr = ibv_qp_attr {
            ah_attr: local.nic.port.route_to(theirs),
            path_mtu: ours.mtu.min(theirs.mtu).into(),
            dest_qp_num,
            rq_psn: local.door.first_packet(),
            sq_psn: local.door.first_packet(),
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

fn unreachable(nic: &Nic, peer: Rank, cause: io::Error) -> farside_core::Error {
    error!(
        ProcAborted,
        "cannot connect to rank {peer} from {}: {cause}. If that rank is alive, choose a network \
         that both are on with FARSIDE_VERBS_DEVICE, FARSIDE_VERBS_PORT and FARSIDE_VERBS_GID_INDEX",
        nic.port.name
    )
}
