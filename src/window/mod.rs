//! Windows, and the rules that make them safe.
//!
//! A window's memory is behind a Rust reference only inside [`Local`], and changes hands only in
//! `detach` and at the window's end. Three rules keep peers out at those times:
//!
//! - A rank has one epoch at a time on a window, and one that was not closed blocks all others.
//!   So every rank's fences alternate between opening and closing, and match their like.
//! - Outside fence and post epochs, peers need the lock, which the owner then holds exclusively.
//! - Memory is released only when every rank has passed a barrier that serves nothing else.

mod active;
mod create;
mod dynamic;
mod epoch;
mod free;
mod local;
mod operations;
mod scope;
mod target;
mod transfer;

use std::collections::BTreeMap;
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytemuck::Pod;
use farside_core::Lock;

use crate::retired::{Parts, Shared};
use crate::universe::Universe;
pub use epoch::{Epoch, Passive};
pub use local::Local;
pub use scope::Scope;
pub use target::{Address, Target};
pub use transfer::Transfer;

/// Elements of type `T` that each rank of a communicator opens to the others.
///
/// | To get | Call |
/// |---|---|
/// | The fastest window | [`allocate`](Self::allocate) |
/// | One block of memory for a node's ranks | [`allocate_shared`](Self::allocate_shared) |
/// | A window over existing data | [`from_vec`](Self::from_vec), [`with_slice`](Self::with_slice) |
/// | A window that grows and shrinks | [`dynamic`](Self::dynamic) |
///
/// Transfers happen in an [`Epoch`], which [`fence`](Self::fence),
/// [`post_and_start`](Self::post_and_start), [`lock`](Self::lock) or [`lock_all`](Self::lock_all)
/// opens. An epoch borrows the window, so two cannot overlap:
///
/// ```compile_fail,E0499
/// # fn misuse(mut window: farside::Window<u8>) -> farside::Result<()> {
/// let fence = window.fence()?;
/// let lock = window.lock(0)?;
/// # Ok(()) }
/// ```
///
/// Dropping a window waits for no other rank. Its memory stays open to the others, and is released
/// some time after they have all dropped theirs.
pub struct Window<T: Pod> {
    parts: ManuallyDrop<Parts<Memory<T>>>,
    pub(crate) universe: Arc<Universe>,
    /// Whether [`Self::as_ptr`] has been called.
    has_lent_pointer: AtomicBool,
    /// The ranks that the epoch has locked, if it has used several. Epochs stay cheap to move.
    locked: Lock<Vec<usize>>,
    /// Whether every operation is complete when it returns.
    is_immediate: bool,
}

/// The vectors that a window has been given, by the address of their first element.
struct Memory<T>(Lock<BTreeMap<usize, Vec<T>>>);

// SAFETY: a `Pod` is just its bytes, which any thread could make up.
unsafe impl<T: Pod> Send for Memory<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for Memory<T> {}

impl<T: Pod> Window<T> {
    #[inline(always)]
    pub(crate) fn raw(&self) -> &farside_rma::Window {
        &self.shared().raw
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> &Shared {
        &self.parts.shared
    }

    /// Names it in this rank's stall messages, reports, statistics and traces.
    pub fn set_name(&self, name: &str) {
        self.raw().set_name(name);
    }

    /// Makes every call on it that involves another rank fail with [`Revoked`](crate::ErrorClass::Revoked),
    /// on all ranks, those that wait included. It can still be freed, and its own elements read.
    pub fn revoke(&self) -> crate::Result<()> {
        self.universe.enter_undeferred().map(|()| self.raw().revoke())
    }

    /// The ranks that this one knows to have died, in the order in which it learned of that.
    pub fn failed(&self) -> Vec<usize> {
        let raw = self.raw();
        raw.failed().iter().filter_map(|peer| raw.group().index_of(peer)).collect()
    }

    /// This rank's index in the window's communicator.
    pub fn rank(&self) -> usize {
        self.raw().rank()
    }

    /// The number of ranks that share the window.
    pub fn ranks(&self) -> usize {
        self.raw().group().size()
    }

    /// The number of this rank's elements. A dynamic window has none.
    pub fn len(&self) -> usize {
        self.raw().local().size / size_of::<T>()
    }

    /// Whether this rank has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of elements that `rank` has.
    pub fn len_of(&self, rank: usize) -> crate::Result<usize> {
        self.universe.enter()?;
        Ok(self.raw().extent_of(rank)?.size / size_of::<T>())
    }
}

impl<T: Pod> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Window");
        fields.field("rank", &self.rank()).field("len", &self.len()).finish_non_exhaustive()
    }
}
