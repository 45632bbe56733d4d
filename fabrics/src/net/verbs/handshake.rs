//! How two ranks connect, by datagrams that may be lost, repeated or crossed.
//!
//! There is one message, [`Hello`], and one rule: on receiving it, point your queue pair at the
//! sender's, and answer unless the sender is established. Neither side leads, so it does not matter
//! who starts, or whether both do. Whoever has work for the peer repeats its hello until it is
//! established itself. A pair that has closed a connection makes the next in a new *generation*, so
//! that hellos from the old one are told apart.

use std::io;

use bytemuck::{Pod, Zeroable};
use farside_core::{Rank, Result};
use parking_lot::Mutex;

use super::memory::Slots;
use super::nic::Nic;
use super::port::{Address, Port};
use super::sys::{self, AddressHandle, QueuePair, ibv_qp_attr, ibv_send_wr};
use crate::net::memlock;
use crate::{Job, Secret};

/// Set in the identifiers of the handshake queue pair's work requests.
pub(super) const HANDSHAKE: u64 = 1 << 63;

const SLOTS: usize = 256;
/// How many hellos may be leaving at a time. Their slots follow those for arrivals.
const DEPARTURES: usize = 128;
const SLOT_SIZE: usize = 128;
/// The room that a device leaves before each datagram, for its routing header.
const HEADER: usize = 40;

/// How far one side of a connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// It does not know the other's queue pair.
    Init,
    /// It can receive, but the other may not.
    ReadyToReceive,
    /// Both can receive, so it may send.
    Established,
}

impl Stage {
    /// The next stage after a hello from a peer at `theirs`, and whether to answer.
    pub(super) fn on_hello(self, theirs: Self) -> (Self, bool) {
        let reached = if theirs == Self::Init { Self::ReadyToReceive } else { Self::Established };
        (self.max(reached), theirs != Self::Established)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Hello {
    secret: Secret,
    /// Spares the receiver a call to the launcher.
    pub address: Address,
    from: u32,
    to: u32,
    pub queue_pair: u32,
    pub generation: u32,
    stage: u32,
}

impl Hello {
    pub(super) fn sender(&self) -> Rank {
        self.from as Rank
    }

    pub(super) fn stage(&self) -> Stage {
        match self.stage {
            0 => Stage::Init,
            1 => Stage::ReadyToReceive,
            _ => Stage::Established,
        }
    }

    /// Reads a datagram, unless it is not from one of `size` known processes to this one.
    fn admit(datagram: &[u8], secret: &Secret, rank: Rank, size: usize) -> Option<Self> {
        let hello: Self = bytemuck::try_pod_read_unaligned(datagram).ok()?;
        // One comparison of whole words, so its time tells nothing of where they differ.
        let knows_secret = u128::from_ne_bytes(hello.secret) == u128::from_ne_bytes(*secret);
        (knows_secret && hello.to as Rank == rank && hello.sender() < size).then_some(hello)
    }
}

/// The sender of a datagram, if `rank` of a job of `size` would answer it.
#[cfg(fuzzing)]
pub fn admit_hello(datagram: &[u8], secret: Secret, rank: Rank, size: usize) -> Option<Rank> {
    Hello::admit(datagram, &secret, rank, size).map(|hello| hello.sender())
}

/// The datagram queue pair through which hellos come and go.
pub(super) struct HandshakeQp {
    pair: QueuePair,
    slots: Slots,
    /// How many hellos have been posted, and how many of them have left.
    departures: Mutex<[usize; 2]>,

    pub address: Address,
}

impl HandshakeQp {
    pub(super) fn new(nic: &Nic, job: &Job) -> Result<Self> {
        let failed = |cause| memlock::explain("create a datagram queue pair", cause);
        let cap = sys::ibv_qp_cap {
            max_send_wr: DEPARTURES as u32,
            max_recv_wr: SLOTS as u32,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let (domain, queues) = (&nic.memory.domain, [&nic.sent, &nic.received]);
        let pair = domain.queue_pair(sys::IBV_QPT_UD, cap, queues, None).map_err(failed)?;
        let flush = &nic.flush_target;
        let handshake = Self {
            slots: Slots::new(domain, SLOTS + DEPARTURES, SLOT_SIZE, 0)?,
            departures: Mutex::default(),

            address: nic.port.address(
                pair.number(),
                flush.region.remote_key(),
                flush.start(0) as u64,
            ),
            pair,
        };
        start_datagrams(&handshake.pair, &nic.port, key_of(job.secret)).map_err(failed)?;
        (0..SLOTS).try_for_each(|slot| handshake.post_receive(slot)).map_err(failed)?;
        Ok(handshake)
    }

    pub(super) fn hello(
        &self,
        job: &Job,
        to: Rank,
        queue_pair: u32,
        generation: u32,
        stage: Stage,
    ) -> Hello {
        let (secret, from) = (job.secret_of(to), job.alias_at(to) as u32);
        let (to, stage) = (job.name_of(to).rank as u32, stage as u32);
        Hello { secret, address: self.address, from, to, queue_pair, generation, stage }
    }

    /// Sends a hello to another handshake queue pair. A full queue loses it, as the network might.
    ///
    /// # Safety
    /// `route` outlives this handshake queue pair.
    pub(super) unsafe fn send(
        &self,
        nic: &Nic,
        route: &AddressHandle,
        handshake_qp: u32,
        hello: Hello,
    ) {
        const { assert!(HEADER + size_of::<Hello>() <= SLOT_SIZE) };
        let [posted, left] = &mut *self.departures.lock();
        if *posted - *left == DEPARTURES {
            return;
        }
        let mut span = self.slots.span(SLOTS + *posted % DEPARTURES, size_of::<Hello>());
        let mut work = ibv_send_wr {
            sg_list: &mut span,
            num_sge: 1,
            ..datagram(route, handshake_qp, key_of(hello.secret))
        };
        nic.expect_completion();
        // SAFETY: the slot is aligned and its last hello has left. The caller vouches for the route.
        let status = unsafe {
            (span.addr as *mut Hello).write_volatile(hello);
            self.pair.post(&mut work)
        };
        match status {
            Ok(()) => *posted += 1,
            Err(_) => nic.count_completion(),
        }
    }

    /// Notes that the oldest hello has left.
    pub(super) fn count_departure(&self, nic: &Nic) {
        self.departures.lock()[1] += 1;
        nic.count_completion();
    }

    /// The hello in `slot`, if the `len` bytes there are one that we admit.
    ///
    /// # Safety
    /// A completion for `len` bytes has named the slot, which has not been posted again.
    pub(super) unsafe fn read(&self, job: &Job, slot: usize, len: usize) -> Option<Hello> {
        // SAFETY: the device has written them, and writes no more until the slot is posted.
        let bytes = unsafe { std::slice::from_raw_parts(self.slots.start(slot), len) };
        Hello::admit(bytes.get(HEADER..)?, &job.secret, job.rank, job.known())
    }

    /// Lets the device put a datagram in `slot`.
    pub(super) fn post_receive(&self, slot: usize) -> io::Result<()> {
        // SAFETY: the slots outlive the queue pair, and are read only when complete.
        unsafe { self.pair.receive(HANDSHAKE | slot as u64, self.slots.span(slot, SLOT_SIZE)) }
    }
}

/// What the device demands of the datagrams for the job with this secret. Keys with the top bit set
/// are reserved for privileged users.
fn key_of(secret: Secret) -> u32 {
    bytemuck::pod_read_unaligned::<u32>(&secret[..4]) >> 1
}

/// The number of the first packet on a connection to the job with this secret. It differs between jobs
/// and generations, so that a queue pair rejects stray packets meant for an earlier one with the same
/// number.
pub(super) fn first_packet(secret: Secret, generation: u32) -> u32 {
    key_of(secret).wrapping_add(generation.wrapping_mul(0x9e_3779)) & 0xff_ffff
}

/// Readies a new datagram queue pair, which will drop whatever comes without `qkey`.
pub(super) fn start_datagrams(pair: &QueuePair, port: &Port, qkey: u32) -> io::Result<()> {
    let (port_num, pkey_index) = (port.number, port.partition_index);
    let attr = ibv_qp_attr { port_num, pkey_index, qkey, ..Default::default() };
    let identity = sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_QKEY;
    pair.enter(sys::IBV_QPS_INIT, attr, identity)?;
    pair.enter(sys::IBV_QPS_RTR, attr, 0)?;
    pair.enter(sys::IBV_QPS_RTS, attr, sys::IBV_QP_SQ_PSN)
}

/// The work request for an empty datagram.
pub(super) fn datagram(route: &AddressHandle, queue_pair: u32, qkey: u32) -> ibv_send_wr {
    let (opcode, send_flags) = (sys::IBV_WR_SEND, sys::IBV_SEND_SIGNALED);
    let mut work = ibv_send_wr { wr_id: HANDSHAKE, opcode, send_flags, ..Default::default() };
    (work.wr.ud.ah, work.wr.ud.remote_qpn, work.wr.ud.remote_qkey) =
        (route.raw(), queue_pair, qkey);
    work
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn only_ranks_with_the_secret_are_admitted() {
        let secret = [7; 16];
        let good = Hello { secret, from: 3, to: 1, ..Hello::zeroed() };
        let admit = |bytes: &[u8]| Hello::admit(bytes, &secret, 1, 4);
        assert_eq!(admit(bytemuck::bytes_of(&good)), Some(good));
        assert_eq!(admit(&bytemuck::bytes_of(&good)[1..]), None);
        let mut near = secret;
        near[15] ^= 1;
        for bad in
            [Hello { secret: near, ..good }, Hello { from: 4, ..good }, Hello { to: 2, ..good }]
        {
            assert_eq!(admit(bytemuck::bytes_of(&bad)), None);
        }
    }

    /// Explores every state that losing, repeating and reordering hellos can reach.
    #[test]
    fn nobody_sends_before_the_peer_can_receive_and_one_exchange_establishes_both() {
        let mut seen = BTreeSet::new();
        let mut unexplored = vec![([Stage::Init; 2], BTreeSet::new())];
        while let Some(state) = unexplored.pop() {
            if !seen.insert(state.clone()) {
                continue;
            }
            let (stages, sent) = state;
            for side in [0, 1] {
                assert!(stages[side] != Stage::Established || stages[1 - side] != Stage::Init);
                if stages[side] != Stage::Established {
                    assert_eq!(exchange(stages, side), [Stage::Established; 2]);
                }
                let mut more = sent.clone();
                more.insert((side, stages[side]));
                unexplored.push((stages, more));
            }
            for &(from, stage) in &sent {
                let mut next = stages;
                next[1 - from] = stages[1 - from].on_hello(stage).0;
                unexplored.push((next, sent.clone()));
            }
        }
    }

    fn exchange(mut stages: [Stage; 2], mut sender: usize) -> [Stage; 2] {
        for _ in 0..3 {
            let answers;
            (stages[1 - sender], answers) = stages[1 - sender].on_hello(stages[sender]);
            if !answers {
                return stages;
            }
            sender = 1 - sender;
        }
        panic!("the exchange goes on after three hellos");
    }
}
