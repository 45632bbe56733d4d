//! Groups of ranks that communicate.

mod cartesian;
mod collectives;
mod failure;
mod messages;
mod request;
mod scope;
#[cfg(feature = "serde")]
mod values;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use farside_collectives::{Buffer, Comm, Operator};
use farside_core::{Lock, Result};
use farside_rma::Team;

pub use cartesian::Cartesian;
pub use messages::Envelope;
pub use request::Request;
pub use scope::Messages;

use crate::buffer::Items;
use crate::universe::Universe;
use crate::{Elements, ElementsMut, Number, Op};

/// An ordered group of ranks. [`run`](crate::run) provides the one of the whole job.
pub struct Communicator {
    raw: Comm,
    pub(crate) universe: Arc<Universe>,
    /// The windows of its last exchange, which the next one uses again.
    pub(crate) exchange_cache: Lock<Option<Box<dyn Any + Send>>>,
}

impl Communicator {
    pub(crate) fn new(raw: Comm, universe: &Arc<Universe>) -> Self {
        raw.compare_types();
        Self { raw, universe: Arc::clone(universe), exchange_cache: Lock::default() }
    }

    /// The communicator underneath, unless this rank has left the job.
    #[inline]
    pub(crate) fn raw(&self) -> Result<&Comm> {
        self.universe.enter().map(|()| &self.raw)
    }

    /// This rank's index in the group.
    pub fn rank(&self) -> usize {
        self.raw.rank()
    }

    /// The number of ranks in the group.
    pub fn size(&self) -> usize {
        self.raw.size()
    }

    /// Waits until every rank of the group has called it. Collective.
    pub fn barrier(&self) -> Result<()> {
        self.raw()?.barrier()
    }

    /// The same ranks, with messages and collectives that match none of this one's. Collective.
    pub fn duplicate(&self) -> Result<Self> {
        Ok(Self::new(self.raw()?.duplicate()?, &self.universe))
    }

    /// A duplicate that safety may rest on, since no rank's application has a part in it. Collective.
    pub(crate) fn duplicate_privately(&self) -> Result<Self> {
        Ok(Self::new(self.raw()?.duplicate_privately()?, &self.universe))
    }

    /// For each term, whether all ranks pass the same. Collective.
    pub(crate) fn compare<const N: usize>(&self, terms: [usize; N]) -> Result<[bool; N]> {
        // A bit that is set in both a word and its complement differs between ranks.
        let mut seen = terms.map(|term| [term as u64, !(term as u64)]);
        self.raw()?.combine(seen.as_flattened_mut())?;
        Ok(seen.map(|[set, clear]| set & clear == 0))
    }

    /// The ranks that pass the same `colour`, ordered by `key` and then as they are here. Collective.
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let row = world.split(world.rank() as u32 / 4, 0)?;
    /// assert_eq!(row.rank(), world.rank() % 4);
    /// # Ok(()) }).unwrap()
    /// ```
    pub fn split(&self, colour: u32, key: i32) -> Result<Self> {
        Ok(self.part(self.raw()?.split(Some(colour), key)?))
    }

    /// The ranks that share memory with this one. Collective.
    pub fn split_by_node(&self) -> Result<Self> {
        Ok(self.part(self.raw()?.split_by_node(true, 0)?))
    }

    fn part(&self, raw: Option<Comm>) -> Self {
        Self::new(raw.expect("a rank with a colour is in a part"), &self.universe)
    }

    /// Ends every rank of the job at once, with this exit status, or 1 in place of 0.
    pub fn abort(&self, status: i32) -> ! {
        self.universe.abort(status)
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish()
    }
}

#[inline]
fn source<T: Pod>(from: &(impl Elements<T> + ?Sized)) -> Buffer<'_> {
    Items::of(from).bytes()
}

#[inline]
fn sink<T: Pod>(into: &mut (impl ElementsMut<T> + ?Sized)) -> Buffer<'_> {
    Items::of_mut(into).bytes()
}

#[inline]
fn operator<T: Number>(op: Op) -> Result<Operator> {
    op.on::<T>().map(Operator::Predefined)
}
