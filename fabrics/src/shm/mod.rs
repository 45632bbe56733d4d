//! The fabric inside a node.
//!
//! Memory from the arena is mapped, and reached by load, store and CPU atomics. Other memory is
//! reached by cross-memory calls, or left to the owner's agent.

mod accessors;
mod arena;
mod bootstrap;
mod cross_memory;
mod fd_socket;
mod fork;
mod header;
mod headroom;
mod liveness;
mod mailbox;
mod monitor;
mod neighbour;
pub(crate) mod remap;
pub mod remote_fence;
mod reply_slot;
mod segments;
mod spare;
mod split;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use farside_core::arch::copy_racy;
use farside_core::{Error, PeerTable, Rank, Result, error};
use parking_lot::Mutex;

use crate::Job;
use crate::contract::{
    Atomic, AtomicSet, Capabilities, Completion, Fabric, Key, PackedKey, Piece, Posted,
    Registration, RemoteAddress, Urgency,
};
use accessors::Accessors;
use arena::Arena;
pub use arena::Block;
use cross_memory::CrossMemory;
pub(crate) use cross_memory::Direction;
use fd_socket::FdSocket;
use header::Header;
pub(crate) use monitor::Monitor;
use neighbour::{Address, Neighbour};
#[doc(hidden)]
pub use remap::Mapping;
pub(crate) use reply_slot::ReplySlot;

/// The key under which a rank publishes its [`Address`].
const ADDRESS_KEY: &str = "shm";
/// Requests served by one poll, so that a flood cannot hold up the caller for ever.
const BATCH: usize = 16;

/// One rank's shared memory, and its mappings of its neighbours'.
pub struct Shm {
    job: Job,
    arena: Arc<Arena>,
    header: Block,
    address: Address,
    /// Only until [`Self::connect`], which mostly has no need of it.
    socket: Mutex<Option<io::Result<FdSocket>>>,
    neighbours: PeerTable<Neighbour>,
    cross_memory: CrossMemory,
}

impl Shm {
    /// Creates the arena and publishes it. Neighbours can use it after the launcher's next fence.
    pub fn open(job: &Job) -> Result<Self> {
        let arena = Arena::new(job.ranks_on_machine)?;
        spare::reserve();
        let header = arena.reserve(size_of::<Header>())?;
        // A rank alone on its node has no use for the payload ring.
        let alone = job.node_count() == job.size;
        header.commit(0..header.size() - if alone { mailbox::PAYLOAD_BYTES } else { 0 })?;
        let socket = (!alone && !job.is_loose()).then(FdSocket::bind);
        let name = socket.iter().flatten().next().map(|it| it.name).unwrap_or_default();
        let address = Address::new(&arena, header.start(), name)?;
        job.publish(ADDRESS_KEY, bytemuck::bytes_of(&address))?;
        Ok(Self {
            job: job.clone(),
            arena,
            header,
            address,
            socket: socket.into(),
            neighbours: PeerTable::default(),
            cross_memory: CrossMemory::new(),
        })
    }

    pub(crate) fn job(&self) -> &Job {
        &self.job
    }

    /// Prepares for the end of the process, which may come with this memory still mapped.
    pub(crate) fn finish(&self) {
        self.arena.segments.stop_skipping();
        self.neighbours.iter().for_each(|(_, it)| it.segments.stop_skipping());
    }

    /// Addresses that neighbours can map, with no memory behind them until it is committed.
    pub fn reserve(&self, len: usize) -> Result<Block> {
        self.arena.reserve(len)
    }

    /// The place of these bytes in the arena, or 0 if they are not in it.
    pub(crate) fn arena_offset(&self, start: *const u8, len: usize) -> u64 {
        self.arena.offset(start, len).unwrap_or(0) as u64
    }

    /// The key to the memory at `address` of `peer`, whose [`Self::arena_offset`] is `offset`.
    pub(crate) fn key(&self, peer: Rank, offset: u64, address: u64) -> Result<Key> {
        let ours = match offset {
            _ if peer == self.job.rank => address,
            0 => return Ok(Key::default()),
            _ => self.neighbour(peer)?.translate(offset as usize, address)? as u64,
        };
        Ok(Key([1, ours.wrapping_sub(address)]))
    }

    /// Our address for `place`, if it is mapped.
    #[inline]
    pub(crate) fn mapping(place: RemoteAddress) -> Option<*mut u8> {
        let Key([mapped, shift]) = place.key;
        let ours = place.address.wrapping_add(shift) as usize;
        (mapped != 0).then(|| std::ptr::with_exposed_provenance_mut(ours))
    }

    /// The header of this rank's arena.
    #[inline]
    pub(crate) fn header(&self) -> &Header {
        // SAFETY: the first block of a new arena is aligned and all zeros, which is a header.
        unsafe { &*self.header.start().cast() }
    }

    /// That of `peer`, which may be this rank.
    #[inline]
    pub(crate) fn header_of(&self, peer: Rank) -> Result<&Header> {
        self.neighbour(peer).map(Neighbour::header)
    }

    /// Whether system calls may reach neighbours' private memory, as far as is known.
    #[inline]
    pub(crate) fn has_cross_memory(&self) -> bool {
        !self.cross_memory.is_denied()
    }

    /// Copies between the pieces and a neighbour's private memory, unless the system denies that.
    ///
    /// # Safety
    /// For a get, the pieces are writable.
    pub(crate) unsafe fn copy_unmapped(
        &self,
        direction: Direction,
        at: RemoteAddress,
        local: &[Piece],
    ) -> Result<Posted> {
        let neighbour = self.neighbour(at.peer)?;
        // SAFETY: passed on from the caller.
        let copy = || unsafe {
            self.cross_memory.copy(&self.job, direction, neighbour.address.pid, at, local)
        };
        let Header { accessors, liveness, .. } = neighbour.header();
        match direction {
            Direction::Get => copy(),
            Direction::Put => (accessors.inside_unless(|| liveness.has_died(), copy))
                .unwrap_or_else(|| Err(self.job.death_of(at.peer))),
        }
    }

    /// Makes sure of the memory that neighbours' requests need, which a rank alone on its node has not.
    pub(crate) fn expect_neighbours(&self) -> Result<()> {
        self.header.commit(0..self.header.size())
    }

    /// Whether the neighbour `peer` has died, and none of its threads runs any more.
    pub(crate) fn has_died(&self, peer: Rank) -> bool {
        let neighbour = self.neighbours.get(peer).filter(|it| it.header().liveness.has_died());
        // Between PID namespaces, its process id would name some other process.
        neighbour.inspect(|it| _ = self.has_cross_memory().then(|| it.await_exit())).is_some()
    }

    /// Lets the system free the memory of a neighbour that has finished, and says whether it has.
    pub(crate) fn forget_if_finished(&self, peer: Rank) -> bool {
        let Some(neighbour) = self.neighbours.get(peer) else { return true };
        let has_finished = !neighbour.header().liveness.is_present();
        if has_finished {
            neighbour.segments.blank();
        }
        has_finished
    }

    /// Who may write to this process's private memory, besides its application.
    pub(crate) fn accessors(&self) -> &Accessors {
        &self.header().accessors
    }

    /// Whether the application has one thread.
    pub(crate) fn is_single_threaded(&self) -> bool {
        self.accessors().is_single_threaded()
    }

    /// Whether the neighbour `peer` is another process.
    pub(crate) fn is_other_process(&self, peer: Rank) -> Result<bool> {
        Ok(!self.neighbour(peer)?.is_in_this_process)
    }

    #[inline]
    fn neighbour(&self, peer: Rank) -> Result<&Neighbour> {
        self.neighbours.get(peer).map_or_else(|| self.add_neighbour(peer), Ok)
    }

    #[cold]
    fn add_neighbour(&self, peer: Rank) -> Result<&Neighbour> {
        let open = || Neighbour::open(&self.job, peer, self.address_of(peer)?, &self.address);
        self.neighbours.get_or_try_insert(peer, open)
    }

    fn address_of(&self, peer: Rank) -> Result<Address> {
        match self.neighbours.get(peer) {
            _ if peer == self.job.rank => Ok(self.address),
            Some(known) => Ok(known.address),
            None => bytemuck::try_pod_read_unaligned(&self.job.fetch(peer, ADDRESS_KEY)?)
                .map_err(|_| error!(Other, "rank {peer} published a malformed address")),
        }
    }

    /// The rank `distance` places before this one, in the ring of this node's ranks.
    fn rank_before(&self, distance: usize) -> Rank {
        let ring = self.job.neighbours();
        let own = ring.index_of(self.job.rank).expect("a rank is its own neighbour");
        ring.job_rank((own + ring.size() - distance) % ring.size())
    }

    fn next_rank(&self) -> Rank {
        self.rank_before(self.job.neighbours().size() - 1)
    }
}

/// Every operation is complete when it returns, so none draws a ticket.
impl Fabric for Shm {
    fn name(&self) -> &str {
        "shm"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            hardware: true,
            atomics: AtomicSet::ALL,
            writes_in_order: false,
            signals_follow_writes: true,
            direct_transfers: true,
            atomics_in_order: true,
            checks_keys: false,
            max_transfer: 1 << 30,
            max_pieces: libc::UIO_MAXIOV as usize,
            max_request: mailbox::MAX_REQUEST,
        }
    }

    unsafe fn register(&self, start: *mut u8, len: usize) -> Result<Registration> {
        let mut key = PackedKey([0; _]);
        key.0[..2]
            .copy_from_slice(&[self.arena_offset(start, len), start.expose_provenance() as _]);
        Ok(Registration { key, guard: Box::new(()) })
    }

    fn import(&self, peer: Rank, key: &PackedKey) -> Result<Option<Key>> {
        self.key(peer, key.0[0], key.0[1]).map(Some)
    }

    fn forget(&self, _: Rank, _: Key) {}

    unsafe fn put(
        &self,
        to: RemoteAddress,
        from: &[Piece],
        _: Option<&Completion>,
    ) -> Result<Posted> {
        let Some(mut target) = Self::mapping(to) else {
            // SAFETY: a put only reads the pieces.
            return unsafe { self.copy_unmapped(Direction::Put, to, from) };
        };
        for piece in from {
            // SAFETY: the piece is readable, and the target registered and mapped.
            unsafe { copy_racy(target, piece.start, piece.len) };
            target = target.wrapping_add(piece.len);
        }
        Ok(Posted::Accepted)
    }

    unsafe fn get(
        &self,
        from: RemoteAddress,
        to: *mut u8,
        len: usize,
        _: Option<&Completion>,
    ) -> Result<Posted> {
        let Some(source) = Self::mapping(from) else {
            let local = [Piece { start: to, len }];
            // SAFETY: `to` is writable.
            return unsafe { self.copy_unmapped(Direction::Get, from, &local) };
        };
        // SAFETY: `to` is writable, and the source registered and mapped.
        unsafe { copy_racy(to, source, len) };
        Ok(Posted::Accepted)
    }

    unsafe fn atomic(
        &self,
        at: RemoteAddress,
        atomic: Atomic,
        old: *mut u8,
        _: Option<&Completion>,
    ) -> Result<Posted> {
        let Some(word) = Self::mapping(at) else { return Ok(Posted::Unsupported) };
        // SAFETY: the word is aligned, registered and mapped, and `old` is null or writable.
        unsafe { Atomic::store_value(old, atomic.width, atomic.execute(word)) };
        Ok(Posted::Accepted)
    }

    unsafe fn flush(&self, _: Rank, _: &Completion) -> Result<Posted> {
        // Our stores reach every CPU before any later load or store of ours.
        fence(Ordering::SeqCst);
        Ok(Posted::Accepted)
    }

    #[inline]
    fn send(&self, peer: Rank, parts: &[&[u8]], urgency: Urgency) -> Result<Posted> {
        let neighbour = self.neighbour(peer)?;
        let header = neighbour.header();
        let queued = match self.job.settings.survive {
            false => header.mailbox.push(parts, &neighbour.seen_head),
            true => header.mailbox.push_as(self.job.alias_at(peer), parts, &neighbour.seen_head),
        };
        // The ring's fence orders the look at the waiters; see `Header::stop_polling`.
        if !header.application.ring() && (urgency == Urgency::Now || queued.is_none()) {
            header.wake_server(queued);
        }
        Ok(queued.map_or(Posted::Again, |_| Posted::Accepted))
    }

    fn poll(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        // SAFETY: the contract has one thread poll at a time.
        let served = (0..BATCH).take_while(|_| unsafe { self.header().mailbox.pop(deliver) });
        Ok(served.count() != 0)
    }

    /// It must not run beside a poll.
    fn disconnect(&self, peer: Rank, _: &Error) {
        self.header().mailbox.recover_from(peer);
    }

    fn sleep(&self, limit: Duration) {
        // Relaxed here and in `wake`: the doorbell's fences order the flag.
        let header = self.header();
        let news = || header.is_woken.swap(false, Ordering::Relaxed) || header.mailbox.has_mail();
        header.agent.sleep_unless(limit, news);
    }

    fn wake(&self) {
        self.header().is_woken.store(true, Ordering::Relaxed);
        self.header().agent.ring();
    }
}
