//! Opening and closing epochs.

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::sync::atomic::Ordering;

use bytemuck::Pod;
use farside_core::{Result, ensure};
use farside_rma::{FastPath, FenceProgress, Flavour, LockKind};

use super::active::Close;
use super::{Target, Window};

/// The time during which this rank may transfer to and from a [`Window`]. Threads may share it.
///
/// Closing or dropping it completes every transfer. Until then, or until a [`Passive::flush`],
/// puts and accumulates may not have landed, and may land in any order, except that one thread's
/// transfers on the same bytes take effect in the order of the calls.
///
/// | Buffers | Calls | The buffer is free again |
/// |---|---|---|
/// | Borrowed for the call | [`put`](Self::put), [`get`](Self::get) and the like | On return |
/// | Borrowed for a scope | [`scope`](Self::scope) | When the scope ends |
/// | Owned | [`start_put`](Self::start_put) and the like | When the transfer hands it back |
///
/// A call with a bad argument returns an error, and the epoch goes on. If a connection is lost
/// while the network holds a borrowed buffer, the job ends with a message that names the peer.
///
/// Dropping a fence or post epoch waits about a second for the other ranks. If they have not come
/// by then, the thread's next call to Farside waits for them first. So `?` ends the job with its error.
///
/// If an epoch is forgotten, or a panic drops one that other ranks would have to help close, the
/// window refuses all further epochs.
///
/// There are no transfers after it has closed:
///
/// ```compile_fail,E0382
/// # fn misuse(mut window: farside::Window<u8>) -> farside::Result<()> {
/// let epoch = window.fence()?;
/// epoch.close()?;
/// epoch.put(&[1], (0, 0))
/// # }
/// ```
#[must_use = "dropping an epoch closes it"]
pub struct Epoch<'w, T: Pod> {
    pub(crate) window: &'w Window<T>,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Fence,
    PostAndStart,
    LockAll,
    /// Just this rank is locked.
    Lock(usize),
    /// The window lists the ranks that are locked.
    Locks,
}

impl Kind {
    /// The start of an active epoch's close.
    fn close(self) -> Close {
        match self {
            Self::Fence => Close::Fence(FenceProgress::default()),
            _ => Close::PostAndStart,
        }
    }
}

/// An [`Epoch`] that holds locks, and in which the targets take no part.
#[must_use = "dropping an epoch closes it"]
#[derive(Debug)]
pub struct Passive<'w, T: Pod>(Epoch<'w, T>);

impl<T: Pod> Window<T> {
    /// Opens an epoch in which every rank may reach every other. Collective, and so is closing it,
    /// after which all ranks' transfers have landed.
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let mut window = farside::Window::allocate(world, world.size())?;
    /// let epoch = window.fence()?;
    /// for rank in 0..world.size() {
    ///     epoch.put(&[world.rank()], (rank, world.rank()))?;
    /// }
    /// epoch.close()?;
    /// assert!(window.local()?.iter().copied().eq(0..world.size()));
    /// # Ok(()) }).unwrap()
    /// ```
    ///
    /// Only passive epochs can be flushed:
    ///
    /// ```compile_fail,E0599
    /// # fn misuse(mut window: farside::Window<u8>) -> farside::Result<()> {
    /// window.fence()?.flush(0)
    /// # }
    /// ```
    pub fn fence(&mut self) -> Result<Epoch<'_, T>> {
        self.begin()?;
        self.shared().open_fence()?;
        Ok(Epoch { window: self, kind: Kind::Fence })
    }

    /// Opens an epoch in which `origins` may reach this rank, and this rank may reach `targets`.
    /// Either may be empty. Each rank that it names opens a like epoch that names this one on the
    /// other side. When it has closed, the transfers of `origins` have landed here.
    pub fn post_and_start(&mut self, origins: &[usize], targets: &[usize]) -> Result<Epoch<'_, T>> {
        let group = self.raw().group();
        let (origins, targets) = (group.incl(origins)?, group.incl(targets)?);
        self.begin()?;
        self.raw().post(&origins)?;
        self.raw().start(&targets)?;
        Ok(Epoch { window: self, kind: Kind::PostAndStart })
    }

    /// Waits until no other rank holds the lock of `rank`, and opens an epoch on it.
    #[inline(always)]
    pub fn lock(&mut self, rank: usize) -> Result<Passive<'_, T>> {
        self.lock_as(rank, LockKind::Exclusive)
    }

    /// Like [`lock`](Self::lock), but other ranks may hold the lock too if they share it.
    #[inline(always)]
    pub fn lock_shared(&mut self, rank: usize) -> Result<Passive<'_, T>> {
        self.lock_as(rank, LockKind::Shared)
    }

    /// Opens an epoch on every rank. It shares each rank's lock from its first transfer there on.
    pub fn lock_all(&mut self) -> Result<Passive<'_, T>> {
        self.lock_all_as(false)
    }

    /// Like [`lock_all`](Self::lock_all), but takes no locks, which saves a round trip per target.
    ///
    /// # Safety
    /// No rank that the epoch reaches holds a [`Local`](super::Local) of this window, or
    /// [detaches](Self::detach) from it, while the epoch is open.
    pub unsafe fn lock_all_unchecked(&mut self) -> Result<Passive<'_, T>> {
        self.lock_all_as(true)
    }

    fn lock_all_as(&mut self, is_unchecked: bool) -> Result<Passive<'_, T>> {
        self.begin()?;
        // The epoch is open even after a loss, and dropping this closes it.
        let epoch = Passive(Epoch { window: self, kind: Kind::LockAll });
        self.raw().lock_all(is_unchecked).map(|()| epoch)
    }

    /// After a refusal, no later operation takes the lock, as one of MPI's would.
    #[inline(always)]
    fn take_lock(&self, rank: usize, kind: LockKind) -> Result<()> {
        self.raw().lock(rank, kind).inspect_err(|why| {
            if why.class().is_recoverable() {
                _ = self.raw().unlock(rank);
            }
        })
    }

    #[inline(always)]
    fn lock_as(&mut self, rank: usize, kind: LockKind) -> Result<Passive<'_, T>> {
        self.begin()?;
        let fast_path = self.raw().fast_path(rank).and_then(|it| it.lock(kind));
        if fast_path.is_none()
            && let Err(refusal) = self.take_lock(rank, kind)
        {
            self.shared().in_epoch.store(false, Ordering::Release);
            return Err(refusal);
        }
        Ok(Passive(Epoch { window: self, kind: Kind::Lock(rank) }))
    }

    #[inline(always)]
    fn begin(&mut self) -> Result<()> {
        self.universe.enter()?;
        let shared = self.shared();
        shared.await_close()?;
        let was_open = shared.in_epoch.load(Ordering::Acquire);
        ensure!(!was_open, RmaSync, "an earlier epoch of this window was never closed");
        // Relaxed: `&mut self` shows that no other thread looks.
        shared.in_epoch.store(true, Ordering::Relaxed);
        Ok(())
    }

    #[inline(never)]
    fn drop_active_epoch(&self, kind: Kind) {
        // Relaxed: the caller orders its own loads through a pointer after getting it.
        if self.has_lent_pointer.load(Ordering::Relaxed) {
            // Such a load is no call, so it could not finish a deferred close first.
            self.shared().close_unless_deadlocked(kind.close(), &self.universe);
        } else {
            self.parts.shared.close_or_defer(kind.close(), &self.universe);
        }
    }

    #[inline(never)]
    fn end_epoch(&self, kind: Kind) -> Result<()> {
        let raw = self.raw();
        match kind {
            Kind::Fence | Kind::PostAndStart => {
                self.universe.enter_locally()?;
                self.shared().close(&mut kind.close(), || false).map(drop)
            }
            Kind::LockAll => raw.unlock_all(),
            Kind::Lock(rank) => raw.unlock(rank),
            Kind::Locks => {
                self.locked.lock().drain(..).map(|it| raw.unlock(it)).fold(Ok(()), Result::and)
            }
        }
    }
}

impl<T: Pod> Epoch<'_, T> {
    /// The window, for the calls that need no epoch.
    pub fn window(&self) -> &Window<T> {
        self.window
    }

    /// Completes all transfers and ends the epoch. Dropping it does the same, but cannot report
    /// a lost connection.
    #[inline(always)]
    pub fn close(self) -> Result<()> {
        ManuallyDrop::new(self).end()
    }

    /// The window underneath, once an operation on `target` can begin.
    #[inline(always)]
    pub(crate) fn raw_for(&self, target: &Target<T>) -> Result<&farside_rma::Window> {
        let window = self.window;
        window.universe.enter()?;
        ensure!(
            target.is_address == (window.raw().flavour() == Flavour::Dynamic),
            RmaFlavor,
            "a dynamic window takes an address, and any other window a rank and an index"
        );
        if let Kind::PostAndStart = self.kind {
            window.shared().await_post(target.rank)?;
        }
        Ok(window.raw())
    }

    /// Whether the window can complete transfers locally by flushing.
    #[inline(always)]
    pub(super) fn is_passive(&self) -> bool {
        matches!(self.kind, Kind::LockAll | Kind::Lock(_) | Kind::Locks)
    }

    #[inline(always)]
    fn end(&self) -> Result<()> {
        let unlocked = match self.kind {
            Kind::Lock(rank) => self.window.raw().fast_path(rank).and_then(FastPath::unlock),
            _ => None,
        };
        let ended = unlocked.map_or_else(|| self.window.end_epoch(self.kind), Ok);
        if ended
            .as_ref()
            .map_or_else(|why| self.is_passive() && why.class().is_recoverable(), |()| true)
        {
            self.window.shared().in_epoch.store(false, Ordering::Release);
        }
        ended
    }
}

impl<T: Pod> Drop for Epoch<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_passive() {
            // A fatal failure leaves the epoch open, which the window's next call reports.
            let _ = self.end();
        } else if !std::thread::panicking() {
            self.window.drop_active_epoch(self.kind);
        }
    }
}

impl<T: Pod> fmt::Debug for Epoch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Epoch").field(&self.kind).finish()
    }
}

impl<T: Pod> Passive<'_, T> {
    /// Waits until all transfers to `rank` have landed.
    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.window.raw().flush(rank)
    }

    /// Waits until all transfers have landed.
    pub fn flush_all(&self) -> Result<()> {
        match self.0.kind {
            Kind::Locks if self.window.locked.lock().is_empty() => Ok(()),
            _ => self.window.raw().flush_all(),
        }
    }

    /// Takes the exclusive lock of one more rank. Ranks that hold several locks must take them in
    /// one order, or they may deadlock.
    ///
    /// # Errors
    /// If the epoch covers that rank already.
    pub fn lock(&mut self, rank: usize) -> Result<()> {
        self.add_lock(rank, LockKind::Exclusive)
    }

    /// Like [`lock`](Self::lock), but shares the lock.
    pub fn lock_shared(&mut self, rank: usize) -> Result<()> {
        self.add_lock(rank, LockKind::Shared)
    }

    /// Completes the transfers to one rank that was locked singly, and releases its lock.
    pub fn unlock(&mut self, rank: usize) -> Result<()> {
        self.list_locks()?;
        self.window.locked.lock().retain(|&other| other != rank);
        self.window.raw().unlock(rank)
    }

    /// Completes all transfers and releases all locks; see [`Epoch::close`].
    #[inline(always)]
    pub fn close(self) -> Result<()> {
        self.0.close()
    }

    fn add_lock(&mut self, rank: usize, kind: LockKind) -> Result<()> {
        self.window.universe.enter()?;
        self.list_locks()?;
        self.window.take_lock(rank, kind)?;
        self.window.locked.lock().push(rank);
        Ok(())
    }

    /// Makes this an epoch of any number of single locks.
    fn list_locks(&mut self) -> Result<()> {
        let is_lock_all = matches!(self.0.kind, Kind::LockAll);
        ensure!(!is_lock_all, RmaSync, "single ranks cannot be locked or unlocked within lock_all");
        if let Kind::Lock(rank) = mem::replace(&mut self.0.kind, Kind::Locks) {
            self.window.locked.lock().push(rank);
        }
        Ok(())
    }
}

impl<'w, T: Pod> Deref for Passive<'w, T> {
    type Target = Epoch<'w, T>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
