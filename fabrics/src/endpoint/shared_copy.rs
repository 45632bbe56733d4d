//! Long copies to and from a neighbour's private memory, which both ranks work on if it is waiting.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of};
use farside_core::{Rank, Result, ensure};

use super::frame::{Kind, Span};
use super::requests::Sequel;
use super::{Endpoint, Remote};
use crate::contract::{Key, Place, Urgency};
use crate::shm::Direction;

/// A shorter copy is over before help could pay.
const SHORTEST: usize = 64 << 10;
/// A longer one is shared in portions, between which the target can go back to its own affairs.
const PORTION: usize = 4 << 20;
/// Long enough to hide a system call, and short enough to even out the two shares.
const CHUNK: usize = 128 << 10;

/// An invitation to help with one portion.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Invitation {
    span: Span,
    /// Of the origin's buffer.
    address: u64,
    serial: u32,
    is_put: u32,
}

impl Invitation {
    fn chunks(&self) -> u16 {
        (self.span.len as usize).div_ceil(CHUNK).next_multiple_of(2) as u16
    }

    fn chunk(&self, index: u16) -> Range<usize> {
        let edge =
            |index: u16| self.span.len as usize * usize::from(index) / usize::from(self.chunks());
        edge(index)..edge(index + 1)
    }
}

impl Endpoint {
    /// Copies between `local` and `offset` of `remote` if it can have help, and says whether it did.
    ///
    /// # Safety
    /// `local` is readable, and for a get writable, for `len` bytes. The owner still exposes as many.
    #[inline]
    pub(super) unsafe fn copy_with_help(
        &self,
        way: Direction,
        remote: &Remote,
        offset: usize,
        local: *const u8,
        len: usize,
    ) -> Result<bool> {
        let peer = remote.peer();
        if len < SHORTEST || !self.job.is_neighbour(peer) || self.is_crowded() {
            return Ok(false);
        }
        let Some(mut serial) = self.shared_copies.try_lock() else { return Ok(false) };
        if !self.shm.could_help(peer)? {
            return Ok(false);
        }
        for start in (0..len).step_by(PORTION) {
            *serial = serial.wrapping_add(1);
            let invitation = Invitation {
                span: Span::of(remote, offset + start, PORTION.min(len - start)),
                address: (local.expose_provenance() + start) as u64,
                serial: *serial,
                is_put: (way == Direction::Put).into(),
            };
            // SAFETY: passed on from the caller.
            if !unsafe { self.copy_portion(way, remote, &invitation) }? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// # Safety
    /// As for [`Self::copy_with_help`], for the invitation's bytes.
    unsafe fn copy_portion(
        &self,
        way: Direction,
        remote: &Remote,
        it: &Invitation,
    ) -> Result<bool> {
        let (peer, split) = (remote.peer(), self.shm.split_of(self.job.rank)?);
        split.begin(it.serial, it.chunks());
        let sequel = Sequel::Forgotten(Urgency::WhenPolled);
        // SAFETY: there is no answer. If the mailbox is full, we copy everything ourselves.
        let mut copied =
            unsafe { self.try_send(peer, Kind::Help, &[bytes_of(it)], sequel) }.map(|_| true);
        while matches!(copied, Ok(true))
            && let Some(chunk) = split.take_first(it.serial).map(|index| it.chunk(index))
        {
            let address = remote.address() + it.span.offset + chunk.start as u64;
            let local = std::ptr::with_exposed_provenance(it.address as usize + chunk.start);
            // SAFETY: passed on from the caller.
            copied =
                unsafe { self.shm.copy_across(way, private(peer, address), local, chunk.len()) };
        }
        let helped = split.end(it.chunks());
        Ok(copied? && helped)
    }

    /// Copies what is left of a neighbour's portion.
    pub(super) fn help(&self, origin: Rank, it: Invitation) -> Result<()> {
        let is_sound = self.job.is_neighbour(origin) && (1..=PORTION as u64).contains(&it.span.len);
        ensure!(is_sound, Intern, "an invitation to copy is malformed");
        let split = self.shm.split_of(origin)?;
        let way = if it.is_put != 0 { Direction::Get } else { Direction::Put };
        // An invitation may outlive its memory. Then its copy is over, and nothing is amiss.
        let _ = self.with_exposed(it.span.exposure, |memory| {
            let start = memory.bytes(it.span.offset, it.span.len)?;
            split.help(it.serial, |index| {
                index < it.chunks() && {
                    let chunk = it.chunk(index);
                    let theirs = private(origin, it.address.wrapping_add(chunk.start as u64));
                    let ours = start.wrapping_add(chunk.start);
                    // SAFETY: our side is exposed, and the kernel checks the other.
                    unsafe { self.shm.copy_across(way, theirs, ours, chunk.len()) }.unwrap_or(false)
                }
            });
            Ok(())
        });
        Ok(())
    }
}

fn private(peer: Rank, address: u64) -> Place {
    Place { peer, key: Key::default(), address }
}
