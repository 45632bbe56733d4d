//! What an origin knows about one target of a window. It is made on first touch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering};

use farside_core::{Lock, Rank};
use farside_fabrics::endpoint::Remote;
use parking_lot::Mutex;

use crate::atomics::cpu::MappedMemory;
use crate::atomics::gate::Gate;
use crate::atomics::slots::{Holder, Slots};
use crate::control::{Control, Geometry};
use crate::directory::WindowDescriptor;
use crate::mapped::Mapped;
use crate::properties::LockKind;
use crate::regions::RecentRegion;
use crate::rwlock::Grace;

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
    /// It covers nothing if a checker or recorder observes the target.
    pub(crate) mapped: Mapped,
    pub(crate) unit: isize,
    access: AtomicU8,
    pub(crate) flushes: IdleFlushes,
    /// Operations of the general tier, unless the target is synchronous.
    pub(crate) unflushed: Outstanding,
    /// Those that returned while still using a buffer of the caller.
    pub(crate) borrowing: Outstanding,
    pub(crate) recent_region: RecentRegion,
    pub(crate) geometry: Geometry,
    pub(crate) slots: Arc<Slots>,
    /// Empty in a dynamic window.
    pub(crate) memory: Remote,
    pub(crate) control: Arc<Remote>,
    /// Its index in the window's group.
    pub(crate) rank: Rank,
    /// Whether the user may reach it by load and store.
    pub(crate) is_shared_with_user: AtomicBool,
    /// Held while it is being opened, which may mean waiting for its lock or its post.
    pub(crate) opening: Lock<()>,
    pub(crate) grace: Lock<Grace>,
    /// Our address for its lock's word if the fast tier may take that, or 0. Relaxed: a lock that
    /// misses its clearing only succeeds a moment before it would have failed.
    fast_lock: AtomicUsize,
    /// How many holders of its lock this rank has been told have died. Relaxed: epochs on one target
    /// come in an order.
    pub(crate) abandonments: AtomicU32,
    /// The lock that this rank has just been refused for that reason.
    pub(crate) refused: Lock<Option<LockKind>>,
}

impl Target {
    /// `holder` is this rank in its gate. With `has_robust_lock`, the fast tier does not take its lock.
    ///
    /// # Safety
    /// Both pieces of memory are the descriptor's, and stay exposed while the target is used.
    pub(crate) unsafe fn new(
        rank: Rank,
        &WindowDescriptor { geometry, unit, .. }: &WindowDescriptor,
        [memory, control]: [Remote; 2],
        holder: Holder,
        is_observed: bool,
        has_robust_lock: bool,
    ) -> Self {
        // SAFETY: passed on from the caller.
        let slots = |start| unsafe { Slots::new(Control::gate(start, geometry), holder) };
        let slots = Arc::new(control.mapped_for_atomics().map_or(Slots::none(holder), slots));
        let fast = control.mapped_for_atomics().filter(|_| !is_observed);
        // SAFETY: passed on from the caller.
        let mapped = unsafe { Mapped::new(fast, geometry, Arc::clone(&slots)) };
        // SAFETY: likewise, and the record is new.
        unsafe { mapped.set_memory(&memory) };
        let lock =
            fast.filter(|_| !has_robust_lock).map(|it| it.expose_provenance() + Control::LOCK);
        Self {
            fast_lock: lock.unwrap_or(0).into(),
            abandonments: 0.into(),
            refused: Lock::default(),
            mapped,
            unit: unit as isize,
            access: AtomicU8::new(Access::Closed as u8),
            flushes: IdleFlushes::default(),
            unflushed: Outstanding::default(),
            borrowing: Outstanding::default(),
            recent_region: RecentRegion::default(),
            geometry,
            slots,
            memory,
            control: Arc::new(control),
            rank,
            is_shared_with_user: false.into(),
            opening: Lock::default(),
            grace: Lock::default(),
        }
    }

    /// Whether every operation on it is complete when it returns: it is mapped, and in the CPUs'
    /// domain.
    #[inline(always)]
    pub(crate) fn is_synchronous(&self) -> bool {
        self.memory.mapped_for_atomics().is_some() && self.control.mapped().is_some()
    }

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
        self.mapped.set_open(access != Access::Closed);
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

    /// The offset of the byte `shift` after a displacement. A negative one is too large for any
    /// memory.
    #[inline(always)]
    pub(crate) fn offset_after(&self, displacement: isize, shift: isize) -> Option<usize> {
        Some(self.offset_of(displacement)?.checked_add(shift)? as usize)
    }

    /// [`Self::offset_after`], if `len` bytes from there, more than 0, are in its one memory.
    #[inline]
    pub(crate) fn offset_inside(
        &self,
        displacement: isize,
        shift: isize,
        len: usize,
    ) -> Option<usize> {
        let offset = self.offset_after(displacement, shift)?;
        (len.wrapping_sub(1) < self.memory.size().checked_sub(offset)?).then_some(offset)
    }

    /// `area` of this target, for the atomics that CPUs execute, if it is mapped.
    pub(crate) fn area_for_cpu(&self, area: &Remote) -> Option<MappedMemory<'_>> {
        let (base, geometry) = (area.mapped()?, self.geometry);
        Some(MappedMemory { gate: self.gate()?, geometry, base, slots: &self.slots })
    }

    /// Its gate, if that is mapped.
    pub(crate) fn gate(&self) -> Option<Gate<'_>> {
        // SAFETY: this is our mapping of the control block, which outlives `self`.
        Some(unsafe { Control::gate(self.control.mapped()?, self.geometry) })
    }

    /// Its lock's word, if the fast tier may take that.
    #[inline(always)]
    pub(crate) fn fast_lock(&self) -> Option<&AtomicU64> {
        let word =
            std::ptr::with_exposed_provenance::<AtomicU64>(self.fast_lock.load(Ordering::Relaxed));
        // SAFETY: the word is aligned, and the control block stays mapped until the free.
        unsafe { word.as_ref() }
    }

    /// Sends the next calls on it to the general tier, which can say why they fail.
    pub(crate) fn shut_fast_tier(&self) {
        self.mapped.set_open(false);
        self.fast_lock.store(0, Ordering::Relaxed);
        self.flushes.0.store(IdleFlushes::PER_PROGRESS, Ordering::Relaxed);
    }

    /// Notes that an operation has been posted which may still use a buffer of the caller.
    pub(crate) fn note_borrowed_buffer(&self) {
        self.borrowing.add();
    }

    /// To be called before a flush. The result is to be called once that has finished.
    pub(crate) fn begin_flush(&self) -> impl FnOnce() {
        let marks =
            [&self.unflushed, &self.borrowing].map(|it| (it, it.posted.load(Ordering::Acquire)));
        // An older count than another thread's only costs one more flush.
        move || marks.into_iter().for_each(|(it, mark)| it.flushed.store(mark, Ordering::Release))
    }
}

/// Counts operations that have been posted, and how many of them a flush has finished. Acquire and
/// Release: a thread that reads a count comes after those operations, or that flush.
#[derive(Default)]
pub(crate) struct Outstanding {
    posted: AtomicU64,
    flushed: AtomicU64,
}

impl Outstanding {
    pub(crate) fn add(&self) {
        self.posted.fetch_add(1, Ordering::Release);
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.flushed.load(Ordering::Acquire) == self.posted.load(Ordering::Acquire)
    }
}

/// Counts flushes since the last that made progress. Relaxed, and not in one atomic step: a lost
/// count only shifts the next progress.
#[derive(Default)]
pub(crate) struct IdleFlushes(AtomicU32);

impl IdleFlushes {
    /// A flush that has nothing to wait for makes progress once in this many calls. A loop of
    /// flushes still drives everything, and a single one costs almost nothing.
    const PER_PROGRESS: u32 = 1024;

    /// Counts one more and returns true, unless this one must make progress and [`Self::reset`].
    #[inline(always)]
    pub(crate) fn count_unless_due(&self) -> bool {
        let count = self.0.load(Ordering::Relaxed) + 1;
        if count < Self::PER_PROGRESS {
            self.0.store(count, Ordering::Relaxed);
        }
        count < Self::PER_PROGRESS
    }

    pub(crate) fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }
}

/// The addresses of a window's targets, so that the agent can see which ones this rank has open.
#[derive(Default)]
pub(crate) struct TargetList(Mutex<Vec<usize>>);

impl TargetList {
    /// # Safety
    /// The target stays in place for as long as the window is served.
    pub(crate) unsafe fn add(&self, target: &Target) {
        self.0.lock().push(std::ptr::from_ref(target).expose_provenance());
    }

    /// # Safety
    /// The window is being served.
    pub(crate) unsafe fn for_each(&self, mut visit: impl FnMut(&Target)) {
        for &address in &*self.0.lock() {
            // SAFETY: `add` demands that the targets are in place now.
            visit(unsafe { &*std::ptr::with_exposed_provenance(address) });
        }
    }

    /// # Safety
    /// The window is being served.
    pub(crate) unsafe fn access_to(&self, rank: Rank) -> Access {
        let mut access = Access::Closed;
        // SAFETY: passed on from the caller.
        unsafe { self.for_each(|it| access = if it.rank == rank { it.access() } else { access }) };
        access
    }
}
