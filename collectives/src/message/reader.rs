//! The receiving end of a channel, a circular buffer of records that [`wire`] lays out.
//!
//! A *position* counts bytes since the channel was empty, and a *lap* is one pass round the buffer.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use farside_core::arch::prefetch;

use super::wire::{self, CELL, Header, STAMP_LEN, Shape};
use crate::biased_lock::BiasedLock;

const LINES_AHEAD: usize = 6;

/// A channel in this rank's memory.
pub(super) struct Reader {
    memory: *mut u8,
    shape: Shape,
    /// A private copy of the head, which writers that wait for room cannot pull away.
    position: AtomicU64,
    /// Held while a record is handled, which keeps the records in order.
    reading: BiasedLock<()>,
}

// SAFETY: the memory is reached by atomics, or under `reading`.
unsafe impl Send for Reader {}
// SAFETY: as above.
unsafe impl Sync for Reader {}

impl Reader {
    /// # Safety
    /// `memory` is aligned to 8 bytes, holds an empty channel of this shape, and outlives the reader.
    pub unsafe fn new(memory: *mut u8, shape: Shape) -> Self {
        Self { memory, shape, position: AtomicU64::new(0), reading: BiasedLock::new(()) }
    }

    /// Whether a record has landed.
    #[inline]
    pub fn has_record(&self) -> bool {
        self.has_record_at(self.position())
    }

    /// Whether every record that had a place when `mark` was taken has been handled.
    pub fn has_reached(&self, mark: u64) -> bool {
        self.position() >= mark
    }

    /// The same, and no other waits.
    pub fn has_passed(&self, mark: u64) -> bool {
        self.has_reached(mark) && !self.has_record()
    }

    /// How far the writers of a shared channel have got.
    pub fn mark(&self) -> u64 {
        // Relaxed: the caller has ordered the writes that it cares about.
        self.word(self.shape.start + wire::TAIL).load(Ordering::Relaxed)
            + wire::position_of_turn(self.turn())
    }

    /// The word that says whose turn it is to write.
    pub fn turn(&self) -> u64 {
        // Acquire: its holder may have published a record since.
        self.word(self.shape.start + wire::TURN).load(Ordering::Acquire)
    }

    /// Wipes what a dead writer has left of a record, and returns where the next goes. `None` if a whole
    /// record is yet to be handled.
    pub fn wipe_unfinished(&self) -> Option<u64> {
        let _reading = self.reading.try_lock().filter(|_| !self.has_record())?;
        let offset = self.shape.offset_of(self.position());
        self.clear_false_stamps(offset..offset + wire::record_len(self.shape.max_payload));
        Some(self.position())
    }

    /// Gives `handle` the records that have landed, up to one lap, unless another thread is doing
    /// so. It answers whether this rank is congested. Returns the positions that were consumed.
    #[inline]
    pub fn read(&self, mut handle: impl FnMut(&Header, &[u8]) -> bool) -> Range<u64> {
        let Some(_reading) = self.reading.try_lock() else { return 0..0 };
        let first = self.position();
        let mut position = first;
        while position - first < self.shape.capacity as u64 && self.has_record_at(position) {
            // SAFETY: the record has landed, and we hold the lock.
            let (header, payload) = unsafe { self.record_at(position) };
            let congested = handle(&header, payload);
            position = self.consume(position, payload.len(), congested);
        }
        first..position
    }

    /// Looks for the next record up to `polls` times, and offers it to `accept`. That declines it
    /// with `None`, or else answers as in [`Self::read`]. No other record is handled meanwhile.
    #[inline(always)]
    pub fn read_one(
        &self,
        polls: u32,
        accept: impl FnOnce(&Header, &[u8]) -> Option<bool>,
    ) -> Option<Range<u64>> {
        let _reading = self.reading.try_lock()?;
        let position = self.position();
        // No pause instruction: one takes a good part of the time that a record needs to arrive.
        (0..polls).find(|_| self.has_record_at(position))?;
        // SAFETY: the record has landed, and we hold the lock.
        let (header, payload) = unsafe { self.record_at(position) };
        let congested = accept(&header, payload)?;
        Some(position..self.consume(position, payload.len(), congested))
    }

    /// # Safety
    /// The record has landed, and is not consumed while the payload is in use.
    #[inline]
    unsafe fn record_at(&self, position: u64) -> (Header, &[u8]) {
        // SAFETY: the caller vouches for the record. Its length is kept within the slack whatever
        // the header says.
        unsafe {
            let record = self.memory.add(self.shape.offset_of(position));
            let header = record.add(STAMP_LEN).cast::<Header>().read();
            let len = header.len().min(self.shape.max_payload);
            // Where the next record starts depends on this header, so the CPU would fetch each in turn.
            (1..=LINES_AHEAD).for_each(|line| prefetch(record.wrapping_add(line * CELL)));
            (header, std::slice::from_raw_parts(record.add(wire::payload_offset(len)), len))
        }
    }

    /// Gives a record's cells back to the writers, and returns the position of the next.
    #[inline]
    fn consume(&self, position: u64, payload: usize, congested: bool) -> u64 {
        let (offset, len) = (self.shape.offset_of(position), wire::record_len(payload));
        if len > CELL {
            self.clear_false_stamps(offset + CELL..offset + len);
        }
        let next = position + len as u64;
        // Relaxed: only a hint outside the lock.
        self.position.store(next, Ordering::Relaxed);
        let head = next | if congested { wire::CONGESTED } else { 0 };
        // Release: we are done with the record before a writer may reuse its cells.
        self.word(self.shape.start + wire::HEAD).store(head, Ordering::Release);
        next
    }

    /// On a later lap a record may start in any of these cells, and until it lands the old payload
    /// must not pass for its stamp. Storing only where need be leaves the lines shared.
    #[inline]
    fn clear_false_stamps(&self, cells: Range<usize>) {
        for word in cells.step_by(CELL).map(|offset| self.word(offset)) {
            // Relaxed: the cells are ours until the head's release.
            if wire::could_be_stamp(word.load(Ordering::Relaxed)) {
                word.store(0, Ordering::Relaxed);
            }
        }
    }

    #[inline]
    fn position(&self) -> u64 {
        // Relaxed: exact under the lock. Outside it, a stale value only means another look.
        self.position.load(Ordering::Relaxed)
    }

    #[inline]
    fn has_record_at(&self, position: u64) -> bool {
        // Acquire: the stamp is written after the rest of the record.
        self.word(self.shape.offset_of(position)).load(Ordering::Acquire) == wire::stamp(position)
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: every offset is that of an aligned word of the channel.
        unsafe { AtomicU64::from_ptr(self.memory.add(offset).cast()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_is_never_taken_for_the_record_of_a_later_lap() {
        const SHAPE: Shape = Shape { start: 0, capacity: 4 * CELL, max_payload: CELL };
        let mut words = [0u64; SHAPE.end() / 8];
        let memory = words.as_mut_ptr().cast::<u8>();
        // SAFETY: the words are an empty channel, and outlive the reader.
        let reader = unsafe { Reader::new(memory, SHAPE) };
        let store = |offset, word| reader.word(offset).store(word, Ordering::Relaxed);
        let write_and_read = |cell: usize, len: u16| {
            let position = (cell * CELL) as u64;
            let (offset, key) = (SHAPE.offset_of(position), bytemuck::Zeroable::zeroed());
            let header = Header::new(wire::Kind::Eager, key, 0, 0, 0, len.into());
            // SAFETY: the header lies inside the channel.
            unsafe { memory.add(offset + STAMP_LEN).cast::<Header>().write(header) };
            store(offset, wire::stamp(position));
            let read = reader.read(|_, _| false);
            assert_eq!(read, position..position + wire::record_len(len.into()) as u64);
        };
        // The first record covers two cells, and its payload is the stamp of cell 1 a lap later.
        store(SHAPE.offset_of(CELL as u64), wire::stamp(5 * CELL as u64));
        write_and_read(0, CELL as u16);
        (2..5).for_each(|cell| write_and_read(cell, 0));
        assert!(!reader.has_record());
    }
}
