//! What all of a rank's connections share: the port, the completion queues and the receive queue.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use farside_core::Result;
use rustix::process::{Resource, getrlimit};

use super::memory::{Memory, Slots};
use super::port::Port;
use super::sys::{self, Channel, Completions, QueuePair, SharedQueue, ibv_access_flags};
use crate::Job;
use crate::net::memlock;

pub(super) const MAX_REQUEST: usize = 8 << 10;
/// What fills a 256-byte queue entry on mlx5.
pub(super) const MOST_INLINE: usize = 220;
/// Slots for requests are added a slab at a time. When all are full, senders' devices wait and retry.
const SLAB: usize = 64;
const MOST_SLABS: usize = 16;
/// How many requests a peer sends before it hears that they have been served.
const REQUESTS_PER_PEER: usize = 16;
/// Half of these are kept for the entries that failing connections add.
const SENT_ENTRIES: usize = 2047;
const RECEIVED_ENTRIES: usize = 2047;

pub(super) struct Nic {
    pub port: Port,
    pub memory: Memory,
    pub channel: Channel,
    pub sent: Completions,
    pub received: Completions,
    requests: SharedQueue,
    /// `None` for one that could not be pinned.
    slabs: Box<[OnceLock<Option<Slots>>]>,
    /// What memory that peers reach is registered with, beside its rights.
    pub ordering: ibv_access_flags,
    /// A byte that peers read in order to flush. Unlike a window, it is always registered.
    pub flush_target: Slots,
    /// The completions that `sent` holds or will get. Relaxed throughout: it guards no data.
    expected: AtomicUsize,
}

impl Nic {
    pub(super) fn new(job: &Job, port: Port) -> Result<Self> {
        let failed = |what| move |cause| memlock::explain(format_args!("create {what}"), cause);
        let context = &port.context;
        let domain = context.domain().map_err(failed("a protection domain"))?;
        let channel = context.channel().map_err(failed("a completion channel"))?;
        let place = job.neighbours().index_of(job.rank).unwrap_or(0);
        let queue = |entries| {
            context.completion_queue(entries, &channel, place).map_err(failed("a completion queue"))
        };
        // Under a tight limit, windows have more need of the locked memory.
        let spare = getrlimit(Resource::Memlock).current.map_or(usize::MAX, |it| it as usize / 16);
        let slabs = (port.device.max_srq_wr as usize / SLAB)
            .min(spare / (SLAB * MAX_REQUEST))
            .clamp(1, MOST_SLABS);
        let first = Some(Slots::new(&domain, SLAB, MAX_REQUEST, 0)?).into();
        let is_relaxed = job.settings.verbs_relaxed_ordering.unwrap_or_else(is_amd)
            && !port.places_writes_at_once()
            && sys::has_optional_access_flags();
        let nic = Self {
            sent: queue(SENT_ENTRIES)?,
            received: queue(RECEIVED_ENTRIES)?,
            requests: domain.shared_queue(slabs * SLAB).map_err(failed("a receive queue"))?,
            slabs: [first].into_iter().chain((1..slabs).map(|_| OnceLock::new())).collect(),
            ordering: if is_relaxed { sys::IBV_ACCESS_RELAXED_ORDERING } else { 0 },
            flush_target: Slots::new(&domain, 1, 1, sys::IBV_ACCESS_REMOTE_READ)?,
            memory: Memory::new(domain, MAX_REQUEST, job.settings.verbs_paging)?,
            expected: AtomicUsize::new(0),
            channel,
            port,
        };
        (0..SLAB).try_for_each(|slot| nic.post_receive(slot)).map_err(failed("receive buffers"))?;
        Ok(nic)
    }

    /// Adds slots until so many peers can all send at once, as far as there is room for them.
    pub(super) fn receive_from(&self, peers: usize) -> io::Result<()> {
        let wanted = (peers * REQUESTS_PER_PEER).div_ceil(SLAB);
        for (index, slab) in self.slabs.iter().enumerate().take(wanted) {
            let make = || Slots::new(&self.memory.domain, SLAB, MAX_REQUEST, 0).ok();
            if slab.get().is_none()
                && slab.set(make()).is_ok()
                && matches!(slab.get(), Some(Some(_)))
            {
                (index * SLAB..).take(SLAB).try_for_each(|slot| self.post_receive(slot))?;
            }
        }
        Ok(())
    }

    /// Everything that a peer may do to exposed memory.
    pub(super) fn remote_access(&self) -> ibv_access_flags {
        let atomic = if self.port.has_atomics() { sys::IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE | atomic
    }

    /// How many pieces one work request gathers. More would enlarge every entry of every queue.
    pub(super) fn gather_limit(&self) -> usize {
        self.port.device.max_sge.clamp(1, 8) as usize
    }

    /// A queue pair for a reliable connection, and how many bytes it takes inline.
    pub(super) fn reliable_pair(&self, depth: usize) -> io::Result<(QueuePair, usize)> {
        let create = |inline: usize| {
            let cap = sys::ibv_qp_cap {
                max_send_wr: depth as u32,
                max_send_sge: self.gather_limit() as u32,
                max_inline_data: inline as u32,
                ..Default::default()
            };
            let (queues, shared) = ([&self.sent, &self.received], Some(&self.requests));
            Ok((self.memory.domain.queue_pair(sys::IBV_QPT_RC, cap, queues, shared)?, inline))
        };
        // No query tells the limit on inline data: a device just refuses what is too much.
        create(MOST_INLINE).or_else(|_: io::Error| create(64)).or_else(|_| create(0))
    }

    /// Whether the queue of completions has room for another.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.expected.load(Ordering::Relaxed) < SENT_ENTRIES / 2
    }

    /// Counts a signalled work request, before it is posted.
    #[inline]
    pub(super) fn expect_completion(&self) {
        self.expected.fetch_add(1, Ordering::Relaxed);
    }

    /// Undoes [`Self::expect_completion`].
    #[inline]
    pub(super) fn count_completion(&self) {
        self.expected.fetch_sub(1, Ordering::Relaxed);
    }

    /// The request in `slot`.
    ///
    /// # Safety
    /// A completion for `len` bytes has named the slot, which has not been posted again.
    pub(super) unsafe fn read_request(&self, slot: usize, len: usize) -> &[u8] {
        // SAFETY: the device has written them, and writes no more until the slot is posted.
        unsafe { std::slice::from_raw_parts(self.slab_of(slot).start(slot % SLAB), len) }
    }

    /// Lets the device put a request in `slot`.
    pub(super) fn post_receive(&self, slot: usize) -> io::Result<()> {
        // SAFETY: the slots are deregistered before they are unmapped, and read only when complete.
        unsafe {
            self.requests.receive(slot as u64, self.slab_of(slot).span(slot % SLAB, MAX_REQUEST))
        }
    }

    fn slab_of(&self, slot: usize) -> &Slots {
        self.slabs[slot / SLAB].get().and_then(Option::as_ref).expect("the slot's slab was made")
    }
}

/// The PCIe controllers of AMD's CPUs reach a card's bandwidth only with relaxed ordering.
fn is_amd() -> bool {
    let lines = File::open("/proc/cpuinfo").into_iter().flat_map(|it| BufReader::new(it).lines());
    lines.take(2).map_while(Result::ok).any(|line| line.ends_with("AuthenticAMD"))
}
