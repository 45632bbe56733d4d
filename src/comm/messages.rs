//! Blocking sends and receives.

use std::any::type_name;

use bytemuck::Pod;
use farside_collectives::{Address, Mode, Pattern, Source as Sender, Status, Tag};
use farside_core::{Error, Result, ensure, error};

use super::{Communicator, sink, source};
use crate::buffer::Items;
use crate::{Elements, ElementsMut, Part};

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
        let Status { source: Sender::Rank(from), tag: Some(tag), bytes, .. } =
            status.checked().map_err(Error::in_elements::<T>)?
        else {
            return Err(error!(Request, "the receive was cancelled"));
        };
        let size = size_of::<T>();
        ensure!(
            bytes % size == 0,
            Type,
            "a message of {bytes} bytes is not a whole number of {}",
            type_name::<T>()
        );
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
    pub fn send<T: Pod>(
        &self,
        data: &(impl Elements<T> + ?Sized),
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
    pub fn receive<T: Pod>(
        &self,
        room: &mut (impl ElementsMut<T> + ?Sized),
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
    pub fn send_receive<T: Pod>(
        &self,
        data: &(impl Elements<T> + ?Sized),
        to: usize,
        room: &mut (impl ElementsMut<T> + ?Sized),
        from: usize,
        tag: u32,
    ) -> Result<Envelope> {
        let (to, from) = (address(to, tag)?, pattern(from, tag)?);
        // SAFETY: both are borrowed for the whole call, and any bytes are a `T`.
        Envelope::of::<T>(unsafe {
            self.raw()?.send_receive(Some(source(data)), to, sink(room), from)
        }?)
    }

    /// A [`Self::send_receive`] from one part of a slice into another, as in a halo exchange. What
    /// is sent is what the slice held before. Here `None` is no rank at all, as beyond the edge of a
    /// grid, and with no sender there is no envelope.
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let ring = world.cartesian([0], [true])?;
    /// let (left, right) = (ring.neighbour(0, -1), ring.neighbour(0, 1));
    /// let mut cells = [0, 1, 2, 3, 0];
    /// ring.send_receive_within(&mut cells, 3..4, right, 0..1, left, 0)?;
    /// ring.send_receive_within(&mut cells, 1..2, left, 4..5, right, 0)?;
    /// assert_eq!(cells, [3, 1, 2, 3, 1]);
    /// # Ok(()) }).unwrap()
    /// ```
    pub fn send_receive_within<'a, T: Pod>(
        &self,
        elements: &mut [T],
        data: impl Into<Part<'a, T>>,
        to: impl Into<Option<usize>>,
        room: impl Into<Part<'a, T>>,
        from: impl Into<Option<usize>>,
        tag: u32,
    ) -> Result<Option<Envelope>> {
        let (data, to, room, from) = (data.into(), to.into(), room.into(), from.into());
        let (base, len, tag) = (elements.as_mut_ptr(), elements.len(), raw_tag(tag)?);
        let (sent, received) = (data.within(base, len)?, room.within(base, len)?);
        let must_copy = data.may_overlap(&room) && to.and(from).is_some();
        // SAFETY: the part lies in the slice.
        let copy = must_copy.then(|| unsafe { sent.to_vec() });
        let sent = copy.as_ref().map_or(sent, Items::of).bytes();
        let pattern = Pattern { source: from.map_or(Sender::Null, Sender::Rank), tag: Some(tag) };
        // SAFETY: the slice is borrowed for the whole call, and the receive writes nothing that the
        // send reads. Any bytes are a `T`.
        let status = unsafe {
            self.raw()?.send_receive(
                Some(sent),
                Address { rank: to, tag },
                received.bytes(),
                pattern,
            )
        }?;
        if from.is_some() {
            Envelope::of::<T>(status).map(Some)
        } else {
            status.checked().map(|_| None)
        }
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
