//! What an origin knows about one target. It is made on first touch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering};

use farside_core::arch::LazyFence;
use farside_core::{Lock, Rank, Result, ensure};
use farside_fabrics::endpoint::{Domain, Remote};
use farside_fabrics::log;

use super::{Flavour, Portion, Window};
use crate::atomics::cpu::MappedMemory;
use crate::atomics::seats::Seats;
use crate::control::{Control, Geometry};
use crate::epoch::{Flushes, Grace};

/// Whether, and by what right, this rank may operate on a target now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub(crate) enum Access {
    /// Not before the epoch has been looked at.
    Closed,
    /// In a fence or start epoch.
    Active,
    /// In a passive-target epoch, on the user's word that no lock is needed.
    Unchecked,
    /// Holding its lock, shared.
    Shared,
    /// Holding its lock, alone.
    Exclusive,
}

pub(crate) struct Target {
    access: AtomicU8,
    /// `word_displacements` unless access is closed, and then 0. Ordered as `access` is.
    open_words: AtomicUsize,
    /// How many displacements have 8 bytes of `mapped_size` from them on.
    word_displacements: usize,
    /// Whether every operation on it is complete when it returns: it is mapped, and in the CPUs'
    /// domain.
    pub(crate) synchronous: bool,
    /// Whether it is synchronous and nothing watches, so that the express lane is open.
    pub(crate) is_express: bool,
    pub(crate) flushes: Flushes,
    /// Covers the plain stores of operations on it, if it is synchronous.
    pub(crate) stores: LazyFence,
    unit: isize,
    /// Our addresses for its memory and its control block, and the size of the first; all 0
    /// unless the memory is mapped. A size of 0 also shuts the express lane while something watches.
    mapped_memory: usize,
    mapped_control: usize,
    mapped_size: usize,
    pub(crate) geometry: Geometry,
    pub(crate) seats: Seats,
    /// Empty in a dynamic window.
    pub(crate) memory: Remote,
    pub(crate) control: Arc<Remote>,
    /// Its index in the window's group.
    pub(crate) rank: Rank,
    /// Whether the user may reach it by load and store.
    pub(crate) lent_to_user: AtomicBool,
    /// Counts the operations that returned while still using a buffer of the caller, and how many
    /// of them are known to have finished.
    pub(crate) borrowing: AtomicU64,
    pub(crate) returned: AtomicU64,
    /// Held while it is being opened, which may mean waiting for its lock or its post.
    pub(crate) opening: Lock<()>,
    pub(crate) grace: Lock<Grace>,
}

impl Target {
    #[inline(always)]
    pub(crate) fn access(&self) -> Access {
        // Acquire: pairs with `set_access`, for a thread that uses a lock which another took.
        let code = self.access.load(Ordering::Acquire);
        // SAFETY: only `set_access` and the constructor write it, and both store an `Access`.
        unsafe { std::mem::transmute::<u8, Access>(code) }
    }

    #[inline(always)]
    pub(crate) fn set_access(&self, access: Access) {
        self.access.store(access as u8, Ordering::Release);
        let open_words = if access == Access::Closed { 0 } else { self.word_displacements };
        self.open_words.store(open_words, Ordering::Release);
    }

    /// Its rank in the job.
    #[inline(always)]
    pub(crate) fn peer(&self) -> Rank {
        self.control.peer()
    }

    /// The byte offset that a displacement means.
    #[inline(always)]
    pub(crate) fn offset_of(&self, displacement: isize) -> Option<isize> {
        displacement.checked_mul(self.unit)
    }

    /// [`Self::offset_inside`], if the memory is mapped and operations may go there now.
    #[inline(always)]
    pub(crate) fn mapped_offset(
        &self,
        displacement: isize,
        shift: isize,
        len: usize,
    ) -> Option<usize> {
        if shift == 0 && (1..=8).contains(&len) {
            // One comparison stands for all those below.
            if (displacement as usize) < self.open_words.load(Ordering::Acquire) {
                return Some(displacement as usize * self.unit as usize);
            }
            std::hint::cold_path();
        }
        let offset = self.offset_within(self.mapped_size, displacement, shift, len)?;
        (self.access() != Access::Closed).then_some(offset)
    }

    /// The offset of `len` bytes, more than 0, that start `shift` after a displacement, if they
    /// are all in its one memory.
    #[inline]
    pub(crate) fn offset_inside(
        &self,
        displacement: isize,
        shift: isize,
        len: usize,
    ) -> Option<usize> {
        self.offset_within(self.memory.size(), displacement, shift, len)
    }

    #[inline(always)]
    fn offset_within(
        &self,
        size: usize,
        displacement: isize,
        shift: isize,
        len: usize,
    ) -> Option<usize> {
        let offset = self.offset_of(displacement)?.checked_add(shift)? as usize;
        (len.wrapping_sub(1) < size.checked_sub(offset)?).then_some(offset)
    }

    /// Our address for a [`Self::mapped_offset`].
    #[inline(always)]
    pub(crate) fn mapped(&self, offset: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.mapped_memory + offset)
    }

    /// The whole memory, for atomics. Unless the target is synchronous, no thread has a seat there.
    ///
    /// # Safety
    /// It has had a [`Self::mapped_offset`].
    #[inline(always)]
    pub(crate) unsafe fn mapped_memory(&self) -> MappedMemory<'_> {
        self.gated(std::ptr::with_exposed_provenance_mut(self.mapped_control), self.mapped(0))
    }

    /// Our address for its control block, if it [`Self::is_express`].
    #[inline(always)]
    pub(crate) fn control_for_cpu(&self) -> Option<*mut u8> {
        self.is_express.then_some(std::ptr::with_exposed_provenance_mut(self.mapped_control))
    }

    /// `area` of this target, for atomics, if our CPU may execute them.
    pub(crate) fn area_for_cpu(&self, area: &Remote) -> Option<MappedMemory<'_>> {
        Some(self.gated(self.control.mapped()?, area.mapped_for_atomics()?))
    }

    #[inline(always)]
    fn gated(&self, control: *mut u8, base: *mut u8) -> MappedMemory<'_> {
        // SAFETY: both callers pass our mapping of the control block, which lasts until the free.
        let gate = unsafe { Control::gate(control, self.geometry) };
        MappedMemory { gate, geometry: self.geometry, base, seats: &self.seats }
    }

    pub(super) fn portion(&self) -> Portion {
        Portion { base: self.mapped(0), size: self.memory.size(), unit: self.unit as usize }
    }
}

impl Window {
    #[inline(always)]
    pub(crate) fn target(&self, rank: Rank) -> Result<&Target> {
        self.targets.get(rank).map_or_else(|| self.add_target(rank), Ok)
    }

    #[cold]
    fn add_target(&self, rank: Rank) -> Result<&Target> {
        let target = self.targets.get_or_try_insert(rank, || self.meet(rank))?;
        // SAFETY: the table never moves a value, and `drop` ends the service before it goes.
        unsafe { self.served.met.add(target) };
        Ok(target)
    }

    fn meet(&self, rank: Rank) -> Result<Target> {
        let size = self.group.size();
        ensure!(rank < size, Rank, "rank {} is not among the window's {size} ranks", rank as isize);
        let (endpoint, domain) = (self.endpoint(), self.served.domain);
        let peer = self.group.job_rank(rank);
        let card = match rank == self.rank {
            true => self.served.card,
            false => self.runtime.directory.look_up(endpoint, peer, self.served.card.window)?,
        };
        let control = Arc::new(endpoint.open(peer, &card.control, domain)?);
        let memory = card.open_memory(endpoint, domain)?;
        let mapped =
            memory.mapped().zip(control.mapped()).filter(|_| self.flavour != Flavour::Dynamic);
        let way = match endpoint.job().is_neighbour(peer) {
            _ if self.flavour == Flavour::Dynamic => "region by region",
            true if mapped.is_some() => "by load and store",
            true => "through the kernel or its agent",
            false => "over the network",
        };
        log!(endpoint.job(), Trace, Window, "{self} reaches rank {peer} {way}");
        let synchronous = mapped.is_some() && domain == Domain::Cpu;
        let mapped_size = mapped.filter(|_| !self.observed).map_or(0, |_| memory.size());
        let last_word =
            mapped_size.checked_sub(8).and_then(|at| at.checked_div(card.unit as usize));
        // SAFETY: our mapping of the control block lasts until the free.
        let seats = |start| unsafe { Seats::new(Control::gate(start, card.geometry), self.row) };
        Ok(Target {
            access: AtomicU8::new(Access::Closed as u8),
            open_words: 0.into(),
            word_displacements: last_word.map_or(0, |last| last + 1),
            synchronous,
            is_express: synchronous && !self.observed,
            flushes: Flushes::default(),
            stores: LazyFence::default(),
            unit: card.unit as isize,
            mapped_memory: mapped.map_or(0, |(memory, _)| memory.expose_provenance()),
            mapped_control: mapped.map_or(0, |(_, control)| control.expose_provenance()),
            mapped_size,
            geometry: card.geometry,
            seats: control.mapped_for_atomics().map_or_else(Seats::none, seats),
            memory,
            control,
            rank,
            lent_to_user: (rank == self.rank).into(),
            borrowing: 0.into(),
            returned: 0.into(),
            opening: Lock::default(),
            grace: Lock::default(),
        })
    }
}
