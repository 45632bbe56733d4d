//! Sharing a machine's ports out among its ranks.
//!
//! Like machines agree on a *first* port, so ranks that use it can reach each other. Another port of
//! the same speed may be cabled to another network. A rank takes it only if a datagram gets there
//! from the first.

use std::cmp::Reverse;
use std::mem::MaybeUninit;
use std::time::Duration;
use std::{fs, io};

use farside_core::progress::Backoff;
use farside_core::{Result, host};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::handshake::{datagram, start_datagrams};
use super::memory::Slots;
use super::port::{self, Port};
use super::sys::{self, Completions, Domain, QueuePair};
use crate::Job;

/// How long a datagram may take between two ports of one machine.
const PATIENCE: Duration = Duration::from_millis(100);
const KEY: u32 = 1;
/// Room for the routing header before an empty datagram.
const HEADER: usize = 40;

/// This rank's port, and why it is that one.
pub(super) fn choose(job: &Job) -> Result<(Port, String)> {
    let mut ports = port::usable(&job.settings)?;
    let count = ports.len();
    ports.sort_by_key(|port| Reverse(port.merit()));
    let (merit, link) = (ports[0].merit(), ports[0].link());
    ports.retain(|port| port.merit() == merit && port.link() == link);

    let allowed = sched_getaffinity(None).unwrap_or_else(|_| CpuSet::new());
    let is_near = |port: &Port| {
        fs::read_to_string(port.sysfs.join("device/local_cpulist"))
            .is_ok_and(|cpus| has_any(&cpus, &allowed))
    };
    let place = job.neighbours().index_of(job.rank).expect("a rank is its own neighbour");
    let turn = take_turns(&Vec::from_iter(ports.iter().map(is_near)), place);
    let (index, why) = match ports.len() {
        _ if count == 1 => (0, "the only usable port".into()),
        1 => (0, format!("the fastest of {count} usable ports")),
        equals if turn == 0 || reaches(&ports[0], &ports[turn]).unwrap_or(false) => {
            (turn, format!("this rank's turn among the nearest of {equals} equal ports"))
        }
        _ => (0, format!("the first port, since it does not reach {}", ports[turn].name)),
    };
    Ok((ports.swap_remove(index), why))
}

/// The port for the rank at `place` on its node: one that is near it, if any is.
fn take_turns(is_near: &[bool], place: usize) -> usize {
    let any = is_near.contains(&true);
    let choices = Vec::from_iter((0..is_near.len()).filter(|&port| is_near[port] || !any));
    choices[place % choices.len()]
}

/// Whether a list such as `0-15,32` names any of the `allowed` CPUs.
fn has_any(list: &str, allowed: &CpuSet) -> bool {
    let cpus = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::MAX_CPU - 1))
    };
    list.trim().split(',').filter_map(cpus).flatten().any(|cpu| allowed.is_set(cpu))
}

fn reaches(from: &Port, to: &Port) -> io::Result<bool> {
    let (sender, receiver) = (End::new(from)?, End::new(to)?);
    let route = sender.domain.address_handle(from.route_to(&to.address(0, 0, 0)))?;
    // SAFETY: the slot outlives its queue pair. The datagram is empty, and has left before the route
    // goes, or never will.
    unsafe {
        receiver.pair.receive(0, receiver.slot.span(0, HEADER))?;
        sender.pair.post(&mut datagram(&route, receiver.pair.number(), KEY))?;
    }
    let (deadline, mut backoff) = (host::now() + PATIENCE, Backoff::brief());
    loop {
        let is_late = host::now() > deadline;
        match receiver.completions.poll(&mut [MaybeUninit::uninit()])?.first() {
            Some(arrival) => return Ok(arrival.status == sys::IBV_WC_SUCCESS),
            None if is_late => return Ok(false),
            None => backoff.pause(),
        }
    }
}

/// What it takes to send or receive one datagram.
struct End {
    // Declared first: destroyed before the slot.
    pair: QueuePair,
    slot: Slots,
    completions: Completions,
    domain: Domain,
}

impl End {
    fn new(port: &Port) -> io::Result<Self> {
        let domain = port.context.domain()?;
        let completions = port.context.completion_queue(2, &port.context.channel()?, 0)?;
        let cap = sys::ibv_qp_cap {
            max_send_wr: 1,
            max_recv_wr: 1,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let pair = domain.queue_pair(sys::IBV_QPT_UD, cap, [&completions; 2], None)?;
        start_datagrams(&pair, port, KEY)?;
        let slot = Slots::new(&domain, 1, HEADER, 0).map_err(io::Error::other)?;
        Ok(Self { pair, slot, completions, domain })
    }
}

#[test]
fn ranks_take_turns_at_the_ports_near_their_cpus() {
    let mut allowed = CpuSet::new();
    allowed.set(33);
    let is_near = ["0-15\n", "16-31,33\n", "", "32-4000000000\n"].map(|it| has_any(it, &allowed));
    assert_eq!([0, 1, 2].map(|place| take_turns(&is_near, place)), [1, 3, 1]);
    assert_eq!([0, 1, 2].map(|place| take_turns(&[false; 2], place)), [0, 1, 0]);
}
