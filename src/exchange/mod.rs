//! Sending small items to the ranks that own their data, to be worked on there.

mod channels;
mod outbox;
mod rounds;
mod routes;

use std::any::type_name;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use bytemuck::Pod;
use farside_collectives::Comm;
use farside_core::{Error, Result, ensure};

use channels::Channels;
pub use outbox::Outbox;
use outbox::record_size;
use rounds::Rounds;
use routes::Routes;

use crate::{Communicator, fingerprint};

/// What one exchange leaves to the next.
struct Cache {
    channels: Channels,
    /// For the rounds.
    comm: Comm,
}

/// Exchanges: each rank pushes items to any ranks, and handles those that are pushed to it.
///
/// Items travel in buffers, so one costs nanoseconds on any fabric. The handler runs on the calling
/// thread, within the producer's pushes and after its end, so it may use plain `&mut` data. Neither
/// may wait for another rank's program, which could be waiting for this rank to handle its items.
impl Communicator {
    /// Runs `produce`, which [pushes](Outbox::push) items, and calls `handle` with the origin of each
    /// item that comes to this rank. It returns when every rank's items have been handled. Collective.
    ///
    /// ```
    /// use std::collections::HashMap;
    ///
    /// # farside::run(|world| -> farside::Result<()> {
    /// let mut counts = HashMap::new();
    /// world.exchange(
    ///     |_, key: usize| *counts.entry(key).or_insert(0) += 1,
    ///     |out| (0..1000).try_for_each(|key| out.push(key % world.size(), key)),
    /// )?;
    /// assert_eq!(counts[&world.rank()], world.size());
    /// # Ok(()) }).unwrap()
    /// ```
    ///
    /// # Errors
    /// On every rank, if their items' types differ. If `produce` fails or panics, this rank leaves at
    /// once, and if it then goes on, its next call makes the exchange fail on the others.
    pub fn exchange<T: Pod, R>(
        &self,
        mut handle: impl FnMut(usize, T),
        produce: impl FnOnce(&mut Outbox<T>) -> Result<R>,
    ) -> Result<R> {
        let handle = |origin, item, _: &mut Outbox<T>| {
            handle(origin, item);
            Ok(())
        };
        self.try_exchange(handle, produce)
    }

    /// An [`Self::exchange`] whose handler may push items too, such as replies, or fail.
    ///
    /// The producers are held back while any rank's handler pushes faster than its items leave. So
    /// memory stays bounded, unless each item goes on leading to several more.
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let (next, mut visits) = ((world.rank() + 1) % world.size(), 0);
    /// world.exchange_recursive(
    ///     |_, hops: u32, out| {
    ///         visits += 1;
    ///         if hops > 1 { out.push(next, hops - 1) } else { Ok(()) }
    ///     },
    ///     |out| out.push(next, 10),
    /// )?;
    /// assert_eq!(visits, 10);
    /// # Ok(()) }).unwrap()
    /// ```
    pub fn exchange_recursive<T: Pod, R>(
        &self,
        handle: impl FnMut(usize, T, &mut Outbox<T>) -> Result<()>,
        produce: impl FnOnce(&mut Outbox<T>) -> Result<R>,
    ) -> Result<R> {
        self.try_exchange(handle, produce)
    }

    /// [`Self::exchange_recursive`] for closures with an error type of their own.
    pub fn try_exchange<T: Pod, R, E: From<Error>>(
        &self,
        mut handle: impl FnMut(usize, T, &mut Outbox<T>) -> Result<(), E>,
        produce: impl FnOnce(&mut Outbox<T>) -> Result<R, E>,
    ) -> Result<R, E> {
        const { assert!(size_of::<T>() != 0, "items cannot be zero-sized") };
        let mut cache = self.begin_exchange::<T>()?;
        // The producer's push gets a plain error, and the caller what really stopped the handler.
        let mut failure = None;
        let mut handler = |outbox: &mut Outbox<T>, sender: usize, buffer: &[u8]| {
            let unpack = AssertUnwindSafe(|| outbox.unpack(sender, buffer, &mut handle));
            failure = catch_unwind(unpack).map(Result::err).transpose();
            ensure!(failure.is_none(), Other, "the handler of the exchange has failed");
            Ok(())
        };
        let rounds = Rounds::new(cache.comm.clone(), &self.universe);
        let mut outbox = Outbox::new(&mut cache.channels, rounds, &self.universe, &mut handler);
        let outcome = produce(&mut outbox).and_then(|value| Ok(outbox.finish().map(|()| value)?));
        drop(outbox);
        if let Some(failure) = failure {
            return Err(failure.unwrap_or_else(|panic| resume_unwind(panic)));
        }
        outcome.inspect(|_| *self.exchange_cache.lock() = Some(cache))
    }

    /// No rank returns from this before all have left the last exchange, whose slots it uses again.
    fn begin_exchange<T>(&self) -> Result<Box<Cache>> {
        let record = record_size::<T>(&Routes::new(self.rank(), self.size()));
        let cache = self.exchange_cache.lock().take().and_then(|it| it.downcast::<Cache>().ok());
        let cache = cache.filter(|it| it.channels.slot_bytes >= record);
        let [types, caches] =
            self.compare([fingerprint::of_type::<T>(), cache.is_some().into()])?;
        ensure!(types, Type, "the ranks' item types differ: this rank's is {}", type_name::<T>());
        if let Some(cache) = cache.filter(|_| caches) {
            return Ok(cache);
        }
        let comm = self.duplicate_privately()?.raw()?.clone();
        comm.set_purpose("the end of an exchange".into());
        Ok(Box::new(Cache { channels: Channels::new(self, record)?, comm }))
    }
}
