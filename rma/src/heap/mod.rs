//! The symmetric heap: memory that every rank allocates together, and reaches with no epoch.
//!
//! An object has the same offset in each rank's heap, so a rank names a peer's copy by the address
//! of its own. Each heap is one reservation that neighbours map whole. Its [`chunks`] are attached
//! to one dynamic window as they are first allocated, and so are the program's global variables:
//! all symmetric memory has that window's gates and its one atomic domain.

mod access;
mod allocate;
mod chunks;
mod lock;
mod peer;
mod quiet;
mod strided;

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use farside_core::{Lock, PeerTable, Rank, Result, error, memcheck};
use farside_fabrics::endpoint::{Audience, Endpoint, Exposure};
use farside_fabrics::shm::Block;
use rustix::process::{Resource, getrlimit};

use crate::properties::Hints;
use crate::window::{Team, Window};
pub use access::{Finish, HeapSignal};
use allocate::{Allocator, agree};
pub use lock::QueueLock;
use peer::{HeapDescriptor, Peer};
pub use quiet::Unflushed;
pub use strided::Strides;

/// The addresses that the heaps of one machine may take up in each process.
const ADDRESS_BUDGET: usize = 1 << 45;
/// Valgrind has few addresses to give, and keeps state for each page.
const VALGRIND_BUDGET: usize = 1 << 34;
const LEAST_CAPACITY: usize = 4 << 20;

/// One rank's handle on a symmetric heap. Threads may share it.
pub struct Heap {
    /// Our heap's first byte. It is aligned to `capacity`, so an aligned offset is an aligned
    /// address on every rank.
    base: usize,
    /// The end of the last chunk in use. Relaxed: the user orders an allocation before its use.
    extent: AtomicUsize,
    rank: Rank,
    peers: PeerTable<Peer>,
    unflushed: Unflushed,
    capacity: usize,
    statics: Vec<Range<usize>>,
    allocator: Lock<Allocator>,
    window: Window,
    /// Holds each rank's [`HeapDescriptor`].
    descriptors: Window,
    _exposure: Exposure,
    /// Last, so that it is no longer registered or served when it goes.
    reservation: Reservation,
}

/// Kept for ever unless all ranks free the heap, since the others may still write to it.
struct Reservation {
    block: ManuallyDrop<Block>,
    freed: AtomicBool,
}

impl Heap {
    /// An empty heap. Collective.
    pub fn new(team: &dyn Team) -> Result<Self> {
        // SAFETY: there are no statics.
        unsafe { Self::with_statics(team, Vec::new()) }
    }

    /// [`Self::new`], where these addresses are symmetric too. They lie at the same distances from
    /// each other on every rank, as the segments of one executable do wherever it is loaded.
    ///
    /// # Safety
    /// They stay valid, and open to reads and writes by peers, until the heap has been freed.
    pub unsafe fn with_statics(team: &dyn Team, statics: Vec<Range<usize>>) -> Result<Self> {
        let endpoint = team.runtime().endpoint();
        let window = Window::create_dynamic(team, Hints::default())?;
        window.set_name("symmetric heap");
        window.members().check.as_ref().inspect(|check| check.set_symmetric());
        let descriptors = Window::allocate(team, size_of::<HeapDescriptor>(), 1, Hints::default())?;
        let prepared = reserve(endpoint).and_then(|reservation| {
            let size = reservation.size() / 2;
            let start = reservation.start().wrapping_add(reservation.start().align_offset(size));
            // SAFETY: the heap keeps the reservation for longer than the exposure.
            let exposure = unsafe { endpoint.expose(start, size, Audience::Node) }?;
            let statics_start = statics.first().map_or(0, |first| first.start as u64);
            let descriptor = HeapDescriptor { heap: *exposure.descriptor(), statics_start };
            // SAFETY: the window holds one descriptor, and nobody reads it before the agreement below.
            unsafe {
                descriptors.local().base.cast::<HeapDescriptor>().write_unaligned(descriptor)
            };
            for segment in &statics {
                let start = std::ptr::with_exposed_provenance_mut(segment.start);
                // SAFETY: passed on from the caller.
                unsafe { window.attach(start, segment.len()) }?;
            }
            window.epochs.open_for_good();
            descriptors.epochs.open_for_good();
            Ok((reservation, exposure, start.expose_provenance()))
        });
        // Each size is one bit, so the lowest bit of all is the least.
        let mut sizes = [prepared.as_ref().map_or(0, |(it, ..)| it.size() as u64 / 2)];
        let (reservation, exposure, base) = agree(team, prepared, &mut sizes)?;
        let capacity = 1 << sizes[0].trailing_zeros();
        Ok(Self {
            base,
            extent: 0.into(),
            rank: team.rank(),
            peers: PeerTable::default(),
            unflushed: Unflushed::new(window.members().check.is_some()),
            capacity,
            statics,
            allocator: Lock::new(Allocator::new(capacity)),
            window,
            descriptors,
            _exposure: exposure,
            reservation: Reservation { block: ManuallyDrop::new(reservation), freed: false.into() },
        })
    }

    /// The window under the heap, for operations with datatypes at a [`Self::displacement`]. It is
    /// always in a `lock_all` epoch. Its own flushes complete them; [`Self::quiet`] does not.
    #[inline]
    pub fn window(&self) -> &Window {
        &self.window
    }

    /// The most bytes that the heap could ever hold.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Completes all operations, and waits until every rank has. After that the heap may only be
    /// dropped, which releases its memory. Collective.
    pub fn free(&self) -> Result<()> {
        self.retire()?;
        self.window.barrier()?;
        // SAFETY: every rank has retired before that barrier.
        unsafe { self.release_on_drop() };
        Ok(())
    }

    /// As [`Window::retire`].
    pub fn retire(&self) -> Result<()> {
        self.window.retire().and(self.descriptors.retire())
    }

    /// As [`Window::release_on_drop`].
    ///
    /// # Safety
    /// Every rank has called [`Self::retire`], and none uses the heap again.
    pub unsafe fn release_on_drop(&self) {
        // SAFETY: passed on from the caller.
        unsafe {
            self.window.release_on_drop();
            self.descriptors.release_on_drop();
        }
        // Relaxed: only `drop` reads it, through `&mut`.
        self.reservation.freed.store(true, Ordering::Relaxed);
    }

    #[inline(always)]
    fn endpoint(&self) -> &Endpoint {
        self.window.members().endpoint()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if *self.freed.get_mut() {
            // SAFETY: the field is not used again, and no rank reaches the memory any more.
            unsafe { ManuallyDrop::drop(&mut self.block) };
        }
    }
}

/// Twice as many addresses as the machine has memory, or as many as the limits leave: a power of
/// two, so that half of them are aligned to their own size.
fn reserve(endpoint: &Endpoint) -> Result<Block> {
    let machine = rustix::system::sysinfo();
    let memory = (machine.totalram + machine.totalswap) as usize * machine.mem_unit as usize;
    let limit = getrlimit(Resource::As).current.map_or(usize::MAX, |limit| limit as usize / 2);
    let budget = if memcheck::is_running() { VALGRIND_BUDGET } else { ADDRESS_BUDGET };
    let share = limit.min(budget) / endpoint.job().ranks_on_machine;
    let mut size = (2 * memory.next_power_of_two()).min(1 << share.max(1).ilog2());
    loop {
        match endpoint.reserve(size.max(2 * LEAST_CAPACITY)) {
            Err(_) if size > 2 * LEAST_CAPACITY => size /= 2,
            Err(cause) => return Err(error!(NoMem, "cannot reserve a symmetric heap: {cause}")),
            reserved => return reserved,
        }
    }
}
