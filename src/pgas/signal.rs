//! Notified access: a put that tells its target when the data is there.

use bytemuck::Pod;
use farside_collectives::Watchdog;
use farside_core::Result;
use farside_rma::SignalOp;
use farside_rma::wait::{Awaiting, Stall};

use super::Symmetric;
use crate::buffer::Items;
use crate::{Communicator, Elements, Epoch, Target};

/// Counters on every rank, which other ranks update to say that their data has arrived.
///
/// ```
/// use farside::{Signals, Symmetric};
///
/// # farside::run(|world| -> farside::Result<()> {
/// let inbox = Symmetric::<u32>::new(world, 3)?;
/// let arrivals = Signals::new(world, 1)?;
///
/// let next = (world.rank() + 1) % world.size();
/// inbox.put_signal(&[1, 2, 3], (next, 0), arrivals.add(0, 1))?;
///
/// arrivals.wait_until(0, |count| count == 1)?;
/// let mut received = [0; 3];
/// inbox.read_local(0, &mut received)?;
/// assert_eq!(received, [1, 2, 3]);
/// # Ok(()) }).unwrap()
/// ```
#[derive(Debug)]
pub struct Signals(Symmetric<u64>);

/// An atomic update of one of a rank's [`Signals`], yet to be sent.
#[derive(Clone, Copy, Debug)]
#[must_use = "a signal does nothing until it is sent, alone or with a put"]
pub struct Signal<'a> {
    signals: &'a Signals,
    update: farside_rma::Signal,
}

impl Signals {
    /// `len` counters on each rank, all 0. Collective.
    pub fn new(comm: &Communicator, len: usize) -> Result<Self> {
        Symmetric::new(comm, len).map(Self)
    }

    /// A signal that stores `value` in the target's counter `index`.
    pub fn set(&self, index: usize, value: u64) -> Signal<'_> {
        self.signal(index, SignalOp::Set, value)
    }

    /// A signal that adds `value` to the target's counter `index`.
    pub fn add(&self, index: usize, value: u64) -> Signal<'_> {
        self.signal(index, SignalOp::Add, value)
    }

    /// This rank's counter `index`. The data of every signal that it reflects is there.
    pub fn read(&self, index: usize) -> Result<u64> {
        self.0.window.universe.enter_locally()?;
        self.raw().read_signal(index as isize)
    }

    /// Waits until `done` accepts this rank's counter `index`, and returns that value.
    ///
    /// # Errors
    /// If all other ranks have returned from [`run`](crate::run), so that it cannot change.
    pub fn wait_until(&self, index: usize, mut done: impl FnMut(u64) -> bool) -> Result<u64> {
        self.0.window.universe.enter()?;
        let (mut seen, mut watchdog, comm) =
            (Ok(0), Watchdog::default(), &self.0.window.shared().comm);
        let is_done = || {
            let left = watchdog.is_due().then(|| comm.last_to_leave_window()).flatten();
            seen = self.read(index);
            let is_done = seen.as_ref().map_or(true, |&value| done(value));
            if let Some(peer) = left.filter(|_| !is_done) {
                comm.fail_for_departure(peer, &format!("a wait for its signal {index}"));
            }
            is_done
        };
        self.raw().runtime().endpoint().waiter(Awaiting::Memory).until_checked(
            is_done,
            || self.raw().check_whole(),
            || {
                let now = self.read(index).unwrap_or_default();
                Stall::new(format!("its signal {index} in {}: it is {now}", self.raw()))
            },
        )?;
        seen
    }

    fn signal(&self, index: usize, op: SignalOp, value: u64) -> Signal<'_> {
        // An index that turns negative is out of range either way.
        Signal {
            signals: self,
            update: farside_rma::Signal { displacement: index as isize, op, value },
        }
    }

    fn raw(&self) -> &farside_rma::Window {
        self.0.window.raw()
    }
}

impl Signal<'_> {
    /// Sends it to `rank` with no data. It may overtake earlier puts, unless they were flushed.
    pub fn send(self, rank: usize) -> Result<()> {
        self.signals.0.window.universe.enter()?;
        self.signals.raw().signal(rank, self.update)
    }
}

impl<T: Pod> Epoch<'_, T> {
    /// A [`put`](Self::put), and then a signal to the same rank. Whoever sees the signal sees this
    /// data, though not that of earlier puts. Both arrive without a flush.
    ///
    /// # Errors
    /// Also if the counter does not exist, or the signals were made for other ranks than the window.
    pub fn put_signal<'a>(
        &self,
        from: &(impl Elements<T> + ?Sized),
        to: impl Into<Target<'a, T>>,
        signal: Signal<'_>,
    ) -> Result<()> {
        let (from, to) = (Items::of(from), to.into());
        let (origin, place) = (from.bytes(), to.as_bytes(&from)?);
        let (window, flags) = (self.raw_for(&to)?, signal.signals.raw());
        // SAFETY: the source is borrowed until `complete_locally` has returned.
        self.complete_locally(to.rank, unsafe {
            window.put_signal_in(flags, origin, place, signal.update)
        })
        .map_err(|error| self.in_elements(error, to, from.len))
    }
}
