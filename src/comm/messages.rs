//! Blocking sends and receives.

use bytemuck::Pod;
use farside_collectives::{Address, Mode, Pattern, Source as Sender, Status, Tag};
use farside_core::{Result, ensure, error};

use super::{Communicator, sink, source};
use crate::{Sink, Source};

/// Who sent a message, with which tag, and how many elements it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The sender's rank.
    pub from: usize,
    /// The sender's tag.
    pub tag: u32,
    /// The number of elements.
    pub len: usize,
}

impl Envelope {
    #[inline]
    pub(super) fn of<T>(status: Status) -> Result<Self> {
        const { assert!(size_of::<T>() != 0, "elements cannot be zero-sized") };
        let Status { source: Sender::Rank(from), tag: Some(tag), bytes, .. } = status.checked()?
        else {
            return Err(error!(Request, "the receive was cancelled"));
        };
        let size = size_of::<T>();
        ensure!(bytes % size == 0, Type, "a message of {bytes} bytes is not elements of {size}");
        Ok(Self { from, tag: tag as u32, len: bytes / size })
    }
}

#[inline]
fn raw_tag(tag: u32) -> Result<Tag> {
    Tag::try_from(tag).map_err(|_| error!(Tag, "the tag {tag} is above {}", Tag::MAX))
}

#[inline]
pub(super) fn address(rank: usize, tag: u32) -> Result<Address> {
    Ok(Address { rank: Some(rank), tag: raw_tag(tag)? })
}

#[inline]
pub(super) fn pattern(
    from: impl Into<Option<usize>>,
    tag: impl Into<Option<u32>>,
) -> Result<Pattern> {
    let source = from.into().map_or(Sender::Any, Sender::Rank);
    Ok(Pattern { source, tag: tag.into().map(raw_tag).transpose()? })
}

/// Messages. A tag is at most `i32::MAX`. A receive takes `None` for any sender or any tag, and of
/// one sender's messages that fit it, takes the earliest.
impl Communicator {
    /// Sends elements to the rank `to`. It may wait until that rank receives them.
    #[inline]
    pub fn send<'a, T: Pod>(
        &self,
        data: impl Into<Source<'a, T>>,
        to: usize,
        tag: u32,
    ) -> Result<()> {
        // SAFETY: the source is borrowed for the whole send.
        unsafe { self.raw()?.send(source(data), address(to, tag)?, Mode::Standard) }
    }

    /// Receives a message into the first elements of `room`.
    ///
    /// # Errors
    /// If the message does not fit. It is consumed all the same.
    #[inline]
    pub fn receive<'a, T: Pod>(
        &self,
        room: impl Into<Sink<'a, T>>,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Envelope> {
        // SAFETY: the sink is borrowed for the whole receive, and any bytes are a `T`.
        Envelope::of::<T>(unsafe { self.raw()?.receive(sink(room), pattern(from, tag)?) }?)
    }

    /// Receives a message of any length.
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let sent = world.start_send(vec![1.5, 2.5], world.rank(), 7)?;
    /// let (values, envelope) = world.receive_vec::<f64>(None, None)?;
    /// assert_eq!((values, envelope.tag), (sent.wait()?, 7));
    /// # Ok(()) }).unwrap()
    /// ```
    pub fn receive_vec<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Envelope)> {
        let message = self.raw()?.claim(pattern(from, tag)?)?;
        let mut elements = vec![T::zeroed(); message.status().bytes.div_ceil(size_of::<T>())];
        // SAFETY: the vector outlives the wait, and any bytes are a `T`.
        let status = unsafe { message.start_receive(sink(&mut elements)) }.wait();
        Ok((elements, Envelope::of::<T>(status)?))
    }

    /// Sends to one rank while it receives from another, with the same tag, so that a ring of ranks
    /// cannot all be waiting to send.
    pub fn send_receive<'a, T: Pod>(
        &self,
        data: impl Into<Source<'a, T>>,
        to: usize,
        room: impl Into<Sink<'a, T>>,
        from: usize,
        tag: u32,
    ) -> Result<Envelope> {
        let (to, from) = (address(to, tag)?, pattern(from, tag)?);
        // SAFETY: both are borrowed for the whole call, and any bytes are a `T`.
        Envelope::of::<T>(unsafe {
            self.raw()?.send_receive(Some(source(data)), to, sink(room), from)
        }?)
    }

    /// Tells of a message that a receive of `T`s would take now, without waiting for one.
    pub fn probe<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Envelope>> {
        self.raw()?.try_probe(pattern(from, tag)?)?.map(Envelope::of::<T>).transpose()
    }
}
