//! The fabric inside a node.
//!
//! Memory from the arena is mapped, and reached by load, store and CPU atomics. Other memory is
//! reached by cross-memory calls, or left to the owner's agent.

mod arena;
mod cross_memory;
mod headroom;
mod mailbox;
mod neighbour;
pub mod remote_fence;
mod segments;
mod spare;
mod split;
mod tray;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::time::Duration;

use farside_core::arch::copy_racy;
use farside_core::progress::Bell;
use farside_core::{PeerTable, Rank, Result, error, host};

use crate::Job;
use crate::contract::{
    Abilities, Atomic, AtomicSet, Completion, Fabric, Key, PackedKey, Piece, Place, Posted,
    Registration, Urgency,
};
use arena::Arena;
pub use arena::Block;
use cross_memory::CrossMemory;
pub(crate) use cross_memory::Direction;
use neighbour::{Card, Lobby, Neighbour};
use split::Split;
pub(crate) use tray::Tray;

const CARD: &str = "shm";
/// Requests served by one poll, so that a flood cannot hold up the caller for ever.
const BATCH: usize = 16;
/// How long to give an application that drops in. About what waking its agent would cost us.
const SPINS_BEFORE_WAKING: usize = 64;

/// One rank's shared memory, and its mappings of its neighbours'.
pub struct Shm {
    job: Job,
    arena: Arc<Arena>,
    lobby: Block,
    card: Card,
    neighbours: PeerTable<Neighbour>,
    cross_memory: CrossMemory,
    woken: AtomicBool,
}

impl Shm {
    /// Creates the arena and publishes it. Neighbours can use it after the launcher's next fence.
    pub fn open(job: &Job) -> Result<Self> {
        let arena = Arena::new(job.ranks_on_machine)?;
        spare::reserve();
        let lobby = arena.reserve(size_of::<Lobby>())?;
        // A rank alone on its node has no use for the payload ring.
        let alone = job.node_count() == job.size;
        lobby.commit(0..lobby.size() - if alone { mailbox::PAYLOAD_BYTES } else { 0 })?;
        // SAFETY: the first block of a new arena is aligned and all zeros.
        let card = Card::new(&arena, unsafe { &*lobby.start().cast() })?;
        job.launcher.put(CARD, bytemuck::bytes_of(&card))?;
        Ok(Self {
            job: job.clone(),
            arena,
            lobby,
            card,
            neighbours: PeerTable::default(),
            cross_memory: CrossMemory::new(),
            woken: AtomicBool::new(false),
        })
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
    pub(crate) fn mapping(place: Place) -> Option<*mut u8> {
        let Key([mapped, shift]) = place.key;
        let ours = place.address.wrapping_add(shift) as usize;
        (mapped != 0).then(|| std::ptr::with_exposed_provenance_mut(ours))
    }

    /// Where this rank's application sleeps.
    #[inline]
    pub(crate) fn bell(&self) -> &Bell {
        &self.lobby().bell
    }

    /// Where the threads of a neighbour's application sleep.
    #[inline]
    pub(crate) fn bell_of(&self, peer: Rank) -> Result<&Bell> {
        Ok(&self.neighbour(peer)?.lobby().bell)
    }

    /// Whether [`Fabric::poll`] would find a request.
    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        self.lobby().mailbox.has_mail()
    }

    /// Promises to poll until [`Self::leave`], so that senders need not wake the agent.
    pub(crate) fn attend(&self) {
        // Relaxed: a sender that misses this only wakes the agent for nothing.
        self.lobby().attendants.fetch_add(1, Ordering::Relaxed);
    }

    /// Ends [`Self::attend`], and says whether a request is left that nobody may know of.
    pub(crate) fn leave(&self) -> bool {
        let others = self.lobby().attendants.fetch_sub(1, Ordering::Relaxed) > 1;
        // Pairs with the fence in `send`'s ring: we see the request, or its sender sees us gone.
        fence(Ordering::SeqCst);
        !others && self.has_mail()
    }

    /// Tells senders that the application has just found a request by itself.
    #[inline]
    pub(crate) fn drop_in(&self) {
        // Relaxed, here and in `rouse`: the flag only chooses between two ways that both work.
        let drops_in = &self.lobby().drops_in;
        if !drops_in.load(Ordering::Relaxed) && self.job.ranks_on_machine <= self.job.cores {
            drops_in.store(true, Ordering::Relaxed);
        }
    }

    /// Whether the application of `peer` is likely to serve a request at once.
    #[inline]
    pub(crate) fn is_polling(&self, peer: Rank) -> Result<bool> {
        let lobby = self.neighbour(peer)?.lobby();
        // Relaxed: see `drop_in`.
        Ok(lobby.is_attended() || lobby.drops_in.load(Ordering::Relaxed))
    }

    /// Whether `peer` is waiting in the library, and its memory can be reached by system calls.
    pub(crate) fn could_help(&self, peer: Rank) -> Result<bool> {
        Ok(!self.cross_memory.is_denied() && self.neighbour(peer)?.lobby().is_attended())
    }

    /// Where the answers to this rank's errands arrive.
    #[inline]
    pub(crate) fn tray(&self) -> &Tray {
        &self.lobby().tray
    }

    /// Answers an errand of `peer`, or declines it.
    #[inline]
    pub(crate) fn hand_back(&self, peer: Rank, serial: u16, answer: Option<&[u8]>) -> Result<()> {
        let lobby = self.neighbour(peer)?.lobby();
        lobby.tray.fill(serial, answer);
        lobby.bell.ring();
        Ok(())
    }

    /// The copy that `peer`, which may be this rank, shares out.
    pub(crate) fn split_of(&self, peer: Rank) -> Result<&Split> {
        Ok(&self.neighbour(peer)?.lobby().split)
    }

    /// Copies by a system call, and says whether the system allows that.
    ///
    /// # Safety
    /// For a get, `len` bytes are writable at `start`.
    pub(crate) unsafe fn copy_across(
        &self,
        way: Direction,
        at: Place,
        start: *const u8,
        len: usize,
    ) -> Result<bool> {
        // SAFETY: passed on from the caller.
        Ok(unsafe { self.copy_unmapped(way, at, &[Piece { start, len }]) }? == Posted::Yes)
    }

    #[inline]
    fn lobby(&self) -> &Lobby {
        // SAFETY: `open` made the block a lobby.
        unsafe { &*self.lobby.start().cast() }
    }

    #[inline]
    fn neighbour(&self, peer: Rank) -> Result<&Neighbour> {
        self.neighbours.get(peer).map_or_else(|| self.meet(peer), Ok)
    }

    #[cold]
    fn meet(&self, peer: Rank) -> Result<&Neighbour> {
        self.neighbours.get_or_try_insert(peer, || {
            let card = if peer == self.job.rank {
                self.card
            } else {
                bytemuck::try_pod_read_unaligned(&self.job.launcher.get(peer, CARD)?)
                    .map_err(|_| error!(Other, "rank {peer} published a malformed address"))?
            };
            Neighbour::attach(peer, card, &self.card)
        })
    }

    /// # Safety
    /// For a get, the pieces are writable.
    unsafe fn copy_unmapped(&self, way: Direction, at: Place, local: &[Piece]) -> Result<Posted> {
        let pid = self.neighbour(at.peer)?.card.pid;
        // SAFETY: passed on from the caller.
        unsafe { self.cross_memory.copy(&self.job, way, pid, at, local) }
    }
}

impl Lobby {
    fn is_attended(&self) -> bool {
        // Relaxed: a caller that needs order brings its own fence.
        self.attendants.load(Ordering::Relaxed) != 0
    }

    /// Makes sure that somebody serves the mailbox, up to `request` if that is given.
    #[inline]
    fn rouse(&self, request: Option<u64>) {
        if self.is_attended() {
            return;
        }
        if let Some(request) = request.filter(|_| self.drops_in.load(Ordering::Relaxed)) {
            for _ in 0..SPINS_BEFORE_WAKING {
                host::spin();
                if self.mailbox.has_served(request) || self.is_attended() {
                    return;
                }
            }
            self.drops_in.store(false, Ordering::Relaxed);
        }
        self.agent.ring();
    }
}

/// Every operation is complete when it returns, so none draws a ticket.
impl Fabric for Shm {
    fn name(&self) -> &str {
        "shm"
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            hardware: true,
            atomics: AtomicSet::ALL,
            writes_in_order: false,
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

    unsafe fn put(&self, to: Place, from: &[Piece], _: Option<&Completion>) -> Result<Posted> {
        let Some(mut target) = Self::mapping(to) else {
            // SAFETY: a put only reads the pieces.
            return unsafe { self.copy_unmapped(Direction::Put, to, from) };
        };
        for piece in from {
            // SAFETY: the piece is readable, and the target registered and mapped.
            unsafe { copy_racy(target, piece.start, piece.len) };
            target = target.wrapping_add(piece.len);
        }
        Ok(Posted::Yes)
    }

    unsafe fn get(
        &self,
        from: Place,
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
        Ok(Posted::Yes)
    }

    unsafe fn atomic(
        &self,
        at: Place,
        atomic: Atomic,
        old: *mut u8,
        _: Option<&Completion>,
    ) -> Result<Posted> {
        let Some(word) = Self::mapping(at) else { return Ok(Posted::Unable) };
        // SAFETY: the word is aligned, registered and mapped, and `old` is null or writable.
        unsafe { Atomic::store_value(old, atomic.width, atomic.execute(word)) };
        Ok(Posted::Yes)
    }

    unsafe fn flush(&self, _: Rank, _: &Completion) -> Result<Posted> {
        // Our stores reach every CPU before any later load or store of ours.
        fence(Ordering::SeqCst);
        Ok(Posted::Yes)
    }

    #[inline]
    fn send(&self, peer: Rank, parts: &[&[u8]], urgency: Urgency) -> Result<Posted> {
        let neighbour = self.neighbour(peer)?;
        let lobby = neighbour.lobby();
        let queued = lobby.mailbox.push(parts, &neighbour.seen_head);
        // The ring's fence orders the look at the attendants; see `leave`.
        if !lobby.bell.ring() && (urgency == Urgency::Now || queued.is_none()) {
            lobby.rouse(queued);
        }
        Ok(queued.map_or(Posted::Busy, |_| Posted::Yes))
    }

    fn poll(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        // SAFETY: the contract has one thread poll at a time.
        let served = (0..BATCH).take_while(|_| unsafe { self.lobby().mailbox.pop(deliver) });
        Ok(served.count() != 0)
    }

    fn sleep(&self, limit: Duration) {
        // Relaxed here and in `wake`: the bell's fences order the flag.
        let news = || self.woken.swap(false, Ordering::Relaxed) || self.has_mail();
        self.lobby().agent.sleep_unless(limit, news);
    }

    fn wake(&self) {
        self.woken.store(true, Ordering::Relaxed);
        self.lobby().agent.ring();
    }
}
