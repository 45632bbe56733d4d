//! The same number of elements on every rank, open to all at all times.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;

use bytemuck::Pod;
use farside_core::{Result, ensure};

use crate::{Communicator, Passive, Window};

/// `len` elements on every rank, which any rank may reach at any time.
///
/// It dereferences to a [`Passive`] epoch that never ends, so it has all of those transfers,
/// atomics and flushes. Peers are never kept out, so its elements are only ever copied, not lent.
///
/// ```
/// use farside::{Op, Symmetric};
///
/// # farside::run(|world| -> farside::Result<()> {
/// let visitors = Symmetric::<u64>::new(world, 1)?;
/// visitors.accumulate(&[1], (0, 0), Op::Sum)?;
/// visitors.barrier()?;
/// assert_eq!(visitors.fetch((0, 0))?, world.size() as u64);
/// # Ok(()) }).unwrap()
/// ```
///
/// ```compile_fail,E0596
/// # fn misuse(mut symmetric: farside::Symmetric<u8>) -> farside::Result<()> {
/// symmetric.window().local()?.fill(0);
/// # Ok(()) }
/// ```
///
/// Dropping it completes this rank's transfers, and waits for no other rank.
pub struct Symmetric<T: Pod> {
    /// Borrows `window`. It is only ever lent by shared reference, so it cannot escape or close.
    epoch: ManuallyDrop<Passive<'static, T>>,
    /// A leaked box, which `drop` takes back.
    window: NonNull<Window<T>>,
    comm: Communicator,
}

// SAFETY: it owns a window and an epoch on it, and threads may share and send both.
unsafe impl<T: Pod> Send for Symmetric<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for Symmetric<T> {}

impl<T: Pod> Symmetric<T> {
    /// `len` zeroed elements on each rank. Collective.
    ///
    /// # Errors
    /// On every rank, if one has no memory or the ranks' lengths differ.
    pub fn new(comm: &Communicator, len: usize) -> Result<Self> {
        let comm = comm.duplicate_privately()?;
        ensure!(comm.compare([len])? == [true], Arg, "the ranks' lengths differ");
        let window = NonNull::from(Box::leak(Box::new(Window::allocate(&comm, len)?)));
        // SAFETY: the box lives until the epoch has been dropped. Nobody gets `&mut` to the window
        // on any rank, so no `Local` exists, and only dynamic windows detach.
        let epoch = unsafe { (*window.as_ptr()).lock_all_unchecked() }?;
        Ok(Self { epoch: ManuallyDrop::new(epoch), window, comm })
    }

    /// Completes this rank's transfers, and waits until every rank has. Collective.
    pub fn barrier(&self) -> Result<()> {
        self.flush_all()?;
        self.comm.barrier()
    }

    /// As [`Window::read_local`].
    pub fn read_local(&self, index: usize, into: &mut [T]) -> Result<()> {
        self.window().read_local(index, into)
    }

    /// As [`Window::write_local`].
    pub fn write_local(&self, index: usize, from: &[T]) -> Result<()> {
        self.window().write_local(index, from)
    }
}

impl<T: Pod> Deref for Symmetric<T> {
    type Target = Passive<'static, T>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.epoch
    }
}

impl<T: Pod> Drop for Symmetric<T> {
    fn drop(&mut self) {
        // SAFETY: neither is used again, and the epoch goes before the window that it borrows.
        unsafe {
            ManuallyDrop::drop(&mut self.epoch);
            drop(Box::from_raw(self.window.as_ptr()));
        }
    }
}

impl<T: Pod> fmt::Debug for Symmetric<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Symmetric").field(self.window()).finish()
    }
}
