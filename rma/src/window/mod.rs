//! A window: memory that each rank of a group opens to the others.

mod barrier;
mod create;
mod dynamic;
mod stall;
mod target;

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use farside_core::{Group, PeerTable, Rank, Result, ensure};
use farside_fabrics::endpoint::{Domain, Endpoint, Exposure};
use farside_fabrics::log;
use farside_fabrics::shm::Block;
use parking_lot::Mutex;

use crate::Runtime;
use crate::atomics::cpu::MappedMemory;
use crate::atomics::lease::Leases;
use crate::atomics::seats::Seats;
use crate::check::{Completion, WindowCheck};
use crate::control::Control;
use crate::directory::{self, Card};
use crate::epoch::{Epochs, Posts};
pub use create::Team;
use dynamic::Regions;
use stall::Met;
pub(crate) use target::{Access, Target};

/// How a window came by its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// The user gave it.
    Created,
    /// The library allocated it.
    Allocated,
    /// The library allocated it, and every rank can load from and store to all of it.
    Shared,
    /// The user attaches and detaches it.
    Dynamic,
}

/// Promises and wishes given when a window is created.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    /// Accumulates from this rank to one element may take effect in any order.
    pub unordered_accumulates: bool,
    /// The portions of a shared window need not follow one another.
    pub noncontiguous: bool,
    /// Allocated memory is aligned to at least this power of two.
    pub alignment: usize,
    /// Every buffer of an operation, an accumulate's origin too, stays as it is until the operation
    /// has completed locally. The checker holds the program to that.
    pub lends_buffers: bool,
}

/// One rank's memory in a window.
#[derive(Clone, Copy, Debug)]
pub struct Portion {
    /// Its first byte in this process, or null if it cannot be reached by load and store.
    pub base: *mut u8,
    /// Its size in bytes.
    pub size: usize,
    /// The bytes in one unit of displacement.
    pub unit: usize,
}

/// One rank's handle on a window. Threads may share it.
///
/// Every call checks its arguments and the epoch before it changes anything, so the window stays
/// usable after an error.
pub struct Window {
    pub(crate) targets: PeerTable<Target>,
    pub(crate) epochs: Epochs,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) served: Arc<Served>,
    pub(crate) hints: Hints,
    group: Group,
    rank: Rank,
    /// This rank's row of slots, in the gate of each neighbour.
    row: usize,
    flavour: Flavour,
    base: usize,
    /// Whether every operation on every target is complete when it returns.
    pub(crate) synchronous: bool,
    /// Whether something watches every operation; see [`crate::observe`].
    pub(crate) observed: bool,
    pub(crate) check: Option<Arc<WindowCheck>>,
    name: Mutex<String>,
    freed: AtomicBool,
    _user_memory: Option<Exposure>,
    /// Kept for ever unless all ranks free the window, since the others may still write to it.
    library_memory: ManuallyDrop<Vec<(Exposure, Block)>>,
}

/// The part of a window that the agent uses too.
pub(crate) struct Served {
    pub(crate) card: Card,
    pub(crate) domain: Domain,
    /// For the threads that serve requests.
    seats: Seats,
    pub(crate) posts: Posts,
    pub(crate) regions: Regions,
    /// Our leases on each target, in the NIC's domain.
    pub(crate) leases: PeerTable<Arc<Leases>>,
    /// How many of the window's barriers this rank has entered.
    barriers: AtomicU64,
    met: Met,
}

impl Served {
    fn control(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.card.control.address() as usize)
    }

    /// A word of this rank's control block.
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < size_of::<Control>());
        // SAFETY: the word is in the control block, which outlives the window's service.
        unsafe { AtomicU64::from_ptr(self.control().add(offset).cast()) }
    }

    /// This rank's memory at `base`, for updates on behalf of others.
    pub(crate) fn own_memory(&self, base: *mut u8) -> MappedMemory<'_> {
        let geometry = self.card.geometry;
        // SAFETY: the control block outlives the window's service.
        let gate = unsafe { Control::gate(self.control(), geometry) };
        MappedMemory { gate, geometry, base, seats: &self.seats }
    }
}

impl Window {
    /// The ranks that share the window.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// This rank's index in the group.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// How the window came by its memory.
    #[inline]
    pub fn flavour(&self) -> Flavour {
        self.flavour
    }

    /// What the user calls it on this rank. Empty unless set.
    pub fn name(&self) -> String {
        self.name.lock().clone()
    }

    /// Names it in messages, statistics and traces.
    pub fn set_name(&self, name: &str) {
        *self.name.lock() = name.into();
        self.runtime.recorder().inspect(|recorder| recorder.relabel(self));
        if let Some(check) = &self.check {
            *check.label.lock() = self.to_string();
        }
    }

    /// The runtime that it lives in.
    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    /// This rank's memory. A dynamic window has none: a null base, size 0 and unit 1.
    pub fn local(&self) -> Portion {
        let Card { size, unit, .. } = self.served.card;
        let base = std::ptr::with_exposed_provenance_mut(self.base);
        Portion { base, size: size as usize, unit: unit as usize }
    }

    /// The size and unit of the memory of `rank`. The base is null: see [`Self::share`].
    pub fn extent_of(&self, rank: Rank) -> Result<Portion> {
        Ok(Portion { base: std::ptr::null_mut(), ..self.target(rank)?.portion() })
    }

    /// The memory of `rank`, for the caller to reach by load and store if its base is not null.
    /// From now on [`Self::lock_all`] holds that rank's lock before it returns.
    pub fn share(&self, rank: Rank) -> Result<Portion> {
        ensure!(self.flavour != Flavour::Dynamic, RmaFlavor, "a dynamic window cannot be shared");
        let target = self.target(rank)?;
        let portion = target.portion();
        if !portion.base.is_null() {
            self.lock_eagerly(target)?;
        }
        Ok(portion)
    }

    /// Waits until every rank has finished with the window. After that it may only be dropped,
    /// which releases its memory. Collective.
    pub fn free(&self) -> Result<()> {
        let _timed = self.time("free", None);
        self.end_epochs()?;
        self.retire()?;
        self.barrier_in("the freeing")?;
        // SAFETY: every rank has retired before that barrier.
        unsafe { self.release_on_drop() };
        Ok(())
    }

    /// Completes all that this rank has posted, whatever epoch is open. Unless the window is used
    /// again, this rank has then touched the others' memory for the last time.
    pub fn retire(&self) -> Result<()> {
        for (_, leases) in self.served.leases.iter() {
            leases.surrender_all(self.endpoint())?;
        }
        self.checked(|check| check.complete_all(Completion::REMOTE))?;
        // Besides operations, unlocks and signals may still be on their way.
        self.flush_targets(self.targets.iter().map(|(_, target)| target))
    }

    /// Lets dropping the window release the memory that the library allocated for it.
    ///
    /// # Safety
    /// Every rank has called [`Self::retire`], and none uses the window again.
    pub unsafe fn release_on_drop(&self) {
        // Relaxed: only `drop` reads it, through `&mut`.
        self.freed.store(true, Ordering::Relaxed);
    }

    /// Tells the checker, if there is one.
    #[inline(always)]
    pub(crate) fn checked(&self, tell: impl FnOnce(&WindowCheck) -> Result<()>) -> Result<()> {
        let Some(check) = &self.check else { return Ok(()) };
        std::hint::cold_path();
        tell(check)
    }

    #[inline(always)]
    pub(crate) fn endpoint(&self) -> &Endpoint {
        self.runtime.endpoint()
    }
}

/// `window "halo"`, or without a name `window 3` for the third whose first rank is the job's, and
/// `window 5.3` for the third whose first rank is rank 5.
impl fmt::Display for Window {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (self.name(), directory::parts_of(self.served.card.window)) {
            (name, _) if !name.is_empty() => write!(out, "window {name:?}"),
            (_, (0, serial)) => write!(out, "window {serial}"),
            (_, (maker, serial)) => write!(out, "window {maker}.{serial}"),
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        log!(self.endpoint().job(), Debug, Window, "released {self}");
        let id = self.served.card.window;
        self.runtime.handlers.windows.write().remove(&id);
        self.runtime.directory.withdraw(id);
        if *self.freed.get_mut() {
            drop(std::mem::take(&mut *self.library_memory));
        }
    }
}
