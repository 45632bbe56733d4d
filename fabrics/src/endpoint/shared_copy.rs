//! Long copies to and from a neighbour's unmapped memory, which both ranks work on if it is waiting.
//!
//! Mapped memory is copied faster alone: the helper needs a system call, and leaves its share in the
//! wrong cache.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of};
use farside_core::{Lock, Rank, Result, ensure, memcheck};

use super::frame::{Kind, Span};
use super::memory::{Exposures, Remote};
use super::peers::{CompletionMode, Peers};
use crate::contract::{Key, Piece, Posted, RemoteAddress, Urgency};
use crate::shm::{Direction, Shm};

/// A copy is shared in portions, between which the target can return to its own work.
const PORTION: usize = 4 << 20;
/// Long enough to hide a system call, and short enough to even out the two shares.
const CHUNK: usize = 256 << 10;

/// A request to help with one portion.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Portion {
    span: Span,
    /// Of the origin's buffer.
    address: u64,
    serial: u32,
    is_put: u32,
}

impl Portion {
    fn chunks(&self) -> u16 {
        (self.span.len as usize).div_ceil(CHUNK).next_multiple_of(2) as u16
    }

    fn chunk(&self, index: u16) -> Range<usize> {
        let edge =
            |index: u16| self.span.len as usize * usize::from(index) / usize::from(self.chunks());
        edge(index)..edge(index + 1)
    }
}

/// Counts the portions that this rank has shared out, and is locked during a copy.
#[derive(Default)]
pub(super) struct SharedCopies(Lock<u32>);

impl SharedCopies {
    /// A shorter copy is over before help could pay.
    pub(super) const SHORTEST: usize = 32 << 10;

    /// Copies between `local` and `offset` of `remote` if its owner can help, and says whether it
    /// did.
    ///
    /// # Safety
    /// `local` is readable, and for a get writable. The owner still exposes as many bytes.
    pub(super) unsafe fn try_copy(
        &self,
        (shm, peers): (&Shm, &Peers),
        direction: Direction,
        (remote, offset): (&Remote, usize),
        local: Piece,
    ) -> Result<bool> {
        let (peer, job) = (remote.peer(), &peers.job);
        if peer == job.rank || !job.is_neighbour(peer) || job.is_oversubscribed() {
            return Ok(false);
        }
        let Some(mut serial) = self.0.try_lock() else { return Ok(false) };
        if !shm.has_cross_memory() || !shm.header_of(peer)?.has_waiter() {
            return Ok(false);
        }
        if direction == Direction::Get {
            memcheck::mark_written(local.start, local.len);
        }
        for start in (0..local.len).step_by(PORTION) {
            *serial = serial.wrapping_add(1);
            let portion = Portion {
                span: remote.span(offset + start, PORTION.min(local.len - start)),
                address: (local.start.expose_provenance() + start) as u64,
                serial: *serial,
                is_put: (direction == Direction::Put).into(),
            };
            // SAFETY: passed on from the caller.
            if !unsafe { copy_portion((shm, peers), direction, remote, &portion) }? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// # Safety
/// As for [`SharedCopies::try_copy`], for the portion's bytes.
unsafe fn copy_portion(
    (shm, peers): (&Shm, &Peers),
    direction: Direction,
    remote: &Remote,
    it: &Portion,
) -> Result<bool> {
    let (peer, split) = (remote.peer(), &shm.header().split);
    let ours = std::ptr::with_exposed_provenance_mut::<u8>(it.address as usize);
    let theirs = remote.address() + it.span.offset;
    split.begin(it.serial, it.chunks());
    let mode = CompletionMode::Untracked(Urgency::WhenPolled);
    // SAFETY: there is no answer. If the mailbox is full, we copy everything ourselves.
    let mut copied =
        unsafe { peers.try_send(peer, Kind::SharedCopy, &[bytes_of(it)], mode) }.map(|_| true);
    while matches!(copied, Ok(true))
        && let Some(chunk) = split.take_first(it.serial).map(|index| it.chunk(index))
    {
        // SAFETY: passed on from the caller.
        copied = unsafe { copy_chunk(shm, direction, (peer, theirs), ours, chunk) };
    }
    let helped = split.end(it.chunks(), || shm.has_died(peer));
    Ok(copied? && helped)
}

/// Copies what is left of a neighbour's portion.
pub(super) fn serve(shm: &Shm, exposures: &Exposures, origin: Rank, it: Portion) -> Result<()> {
    let is_sound = shm.job().is_neighbour(origin) && (1..=PORTION as u64).contains(&it.span.len);
    ensure!(is_sound, Intern, "a request to share a copy is malformed");
    let split = &shm.header_of(origin)?.split;
    let direction = if it.is_put != 0 { Direction::Get } else { Direction::Put };
    // The request may outlive its memory. Then its copy is over, and nothing is amiss.
    let _ = exposures.with(it.span.exposure, |memory| {
        let ours = memory.bytes(it.span.offset, it.span.len)?;
        // SAFETY: our side is exposed, and the kernel checks the other.
        let copy = |chunk| unsafe { copy_chunk(shm, direction, (origin, it.address), ours, chunk) };
        split.help(it.serial, |index| {
            index < it.chunks() && matches!(copy(it.chunk(index)), Ok(true))
        });
        Ok(())
    });
    Ok(())
}

/// Says whether the system allowed the copy.
///
/// # Safety
/// For a get, the chunk of `ours` is writable.
unsafe fn copy_chunk(
    shm: &Shm,
    direction: Direction,
    (peer, theirs): (Rank, u64),
    ours: *const u8,
    chunk: Range<usize>,
) -> Result<bool> {
    let at = RemoteAddress {
        peer,
        key: Key::default(),
        address: theirs.wrapping_add(chunk.start as u64),
    };
    let local = Piece { start: ours.wrapping_add(chunk.start), len: chunk.len() };
    // SAFETY: passed on from the caller.
    Ok(unsafe { shm.copy_unmapped(direction, at, &[local]) }? == Posted::Accepted)
}
