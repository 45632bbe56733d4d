//! A queue of requests in shared memory, with many senders and one receiver.
//!
//! Each request takes one cell of a ring. A small one fits in its cell; a larger one lies in a
//! second ring of payloads. One compare-and-swap reserves room in both.
//!
//! A sender that dies between reserving and writing would hold up the queue for ever. So in a job that
//! survives deaths, senders take turns, and say whose turn it is.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use crossbeam_utils::CachePadded;
use farside_core::Rank;
use farside_core::arch::copy_racy;

/// The most bytes in one request.
pub(super) const MAX_REQUEST: usize = (32 << 10) + 128;
/// The size of the payload ring, which ends the mailbox.
pub(super) const PAYLOAD_BYTES: usize = 256 << 10;

const CELLS: u64 = 128;
const INLINE: usize = 112;
const LINE: usize = 64;
const LINES: u16 = (PAYLOAD_BYTES / LINE) as u16;

/// How many cells, and how many payload lines (wrapping), have passed.
#[derive(Clone, Copy)]
struct Position {
    cells: u64,
    lines: u16,
}

impl Position {
    fn unpack(word: u64) -> Self {
        Self { cells: word >> 16, lines: word as u16 }
    }

    fn pack(self) -> u64 {
        self.cells << 16 | u64::from(self.lines)
    }

    /// Whether both rings hold everything from `head` up to here.
    fn is_within_reach_of(self, head: Self) -> bool {
        self.cells.wrapping_sub(head.cells) <= CELLS && self.lines.wrapping_sub(head.lines) <= LINES
    }
}

#[repr(C, align(128))]
struct Cell {
    /// The cell count after this request, once it is written.
    turn: AtomicU64,
    contents: UnsafeCell<Contents>,
}

#[repr(C)]
struct Contents {
    len: u32,
    first_line: u16,
    end_line: u16,
    inline: [u8; INLINE],
}

/// All zeros is an empty mailbox.
#[repr(C)]
pub(crate) struct Mailbox {
    tail: CachePadded<AtomicU64>,
    /// 0, or the sender whose turn it is, plus 1. Acquire and Release, as for a lock.
    sender: CachePadded<AtomicUsize>,
    head: CachePadded<AtomicU64>,
    cells: [Cell; CELLS as usize],
    payloads: UnsafeCell<[u8; PAYLOAD_BYTES]>,
}

// SAFETY: reserving gives a sender sole use of a cell and its payload, and `turn` and `head` hand
// them to the receiver and back.
unsafe impl Sync for Mailbox {}

impl Mailbox {
    /// Queues the joined parts if there is room, and returns the request's number. `seen_head` is the
    /// sender's own note of the head, which saves it reading the receiver's cache line each time.
    #[inline]
    pub(super) fn push(&self, parts: &[&[u8]], seen_head: &AtomicU64) -> Option<u64> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        assert!(len <= MAX_REQUEST, "a request of {len} bytes is too long");
        let lines = if len <= INLINE { 0 } else { len.div_ceil(LINE) as u16 };
        let end = self.reserve(lines, seen_head)?;

        let cell = &self.cells[((end.cells - 1) % CELLS) as usize];
        // SAFETY: the cell is ours until we set its turn.
        let contents = unsafe { &mut *cell.contents.get() };
        contents.len = len as u32;
        contents.first_line = end.lines.wrapping_sub(lines) % LINES;
        contents.end_line = end.lines;
        let mut to = match lines {
            0 => contents.inline.as_mut_ptr(),
            _ => self.payload(contents.first_line),
        };
        for part in parts {
            // SAFETY: `len` bytes are reserved at `to`, without wrapping.
            to = unsafe {
                copy_racy(to, part.as_ptr(), part.len());
                to.add(part.len())
            };
        }
        // Release: publishes the contents to `pop`.
        cell.turn.store(end.cells, Ordering::Release);
        Some(end.cells)
    }

    /// [`Self::push`] in the turn of `sender`, unless another keeps its own for long.
    pub(super) fn push_as(
        &self,
        sender: Rank,
        parts: &[&[u8]],
        seen_head: &AtomicU64,
    ) -> Option<u64> {
        const TRIES: usize = 64;
        let take =
            || self.sender.compare_exchange(0, sender + 1, Ordering::Acquire, Ordering::Relaxed);
        (0..TRIES).find(|_| take().inspect_err(|_| std::hint::spin_loop()).is_ok())?;
        let queued = self.push(parts, seen_head);
        self.sender.store(0, Ordering::Release);
        queued
    }

    /// Ends the turn of a sender that has died, and frees any room that it left unwritten. It is for the
    /// receiver, between two calls of [`Self::pop`].
    pub(super) fn recover_from(&self, sender: Rank) {
        if self.sender.load(Ordering::Acquire) != sender + 1 {
            return;
        }
        // Relaxed, for head and tail: the one is the receiver's own, and the turn guards the other.
        let mut end = Position::unpack(self.head.load(Ordering::Relaxed));
        while let cell = &self.cells[(end.cells % CELLS) as usize]
            && cell.turn.load(Ordering::Acquire) == end.cells + 1
        {
            // SAFETY: the cell is written, and stays so until the head passes it.
            let lines = unsafe { (*cell.contents.get()).end_line };
            end = Position { cells: end.cells + 1, lines };
        }
        self.tail.store(end.pack(), Ordering::Relaxed);
        self.sender.store(0, Ordering::Release);
    }

    /// Whether the request with this number, and every earlier one, has been served.
    pub(super) fn has_served(&self, request: u64) -> bool {
        // Acquire: pairs with `pop`, so that what serving wrote is visible.
        Position::unpack(self.head.load(Ordering::Acquire)).cells >= request
    }

    /// Reserves one cell and `lines` unbroken lines, and returns the position after them.
    fn reserve(&self, lines: u16, seen_head: &AtomicU64) -> Option<Position> {
        // Relaxed on the tail: it only divides room among senders.
        let mut tail = self.tail.load(Ordering::Relaxed);
        loop {
            let start = Position::unpack(tail);
            let before_wrap = LINES - start.lines % LINES;
            let taken = if lines > before_wrap { before_wrap + lines } else { lines };
            let end = Position { cells: start.cells + 1, lines: start.lines.wrapping_add(taken) };
            // Acquire and Release on the head and on the note of it: the receiver is done with
            // the room before we overwrite it.
            if !end.is_within_reach_of(Position::unpack(seen_head.load(Ordering::Acquire))) {
                let head = self.head.load(Ordering::Acquire);
                seen_head.store(head, Ordering::Release);
                if !end.is_within_reach_of(Position::unpack(head)) {
                    return None;
                }
            }
            let relaxed = Ordering::Relaxed;
            match self.tail.compare_exchange_weak(tail, end.pack(), relaxed, relaxed) {
                Ok(_) => return Some(end),
                Err(newer) => tail = newer,
            }
        }
    }

    /// Whether a request is ready.
    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        self.ready().is_some()
    }

    #[inline]
    fn ready(&self) -> Option<(u64, &Cell)> {
        // Relaxed: only the receiver's threads write the head, under their own lock.
        let passed = Position::unpack(self.head.load(Ordering::Relaxed)).cells;
        let cell = &self.cells[(passed % CELLS) as usize];
        // Acquire: pairs with `push`.
        (cell.turn.load(Ordering::Acquire) == passed + 1).then_some((passed + 1, cell))
    }

    /// Hands over the oldest request, if there is one.
    ///
    /// # Safety
    /// One thread at a time calls this.
    #[inline]
    pub(super) unsafe fn pop(&self, deliver: &mut dyn FnMut(&[u8])) -> bool {
        let Some((cells, cell)) = self.ready() else { return false };
        // SAFETY: the cell is ours until the head passes it.
        let contents = unsafe { &*cell.contents.get() };
        let len = contents.len as usize;
        deliver(contents.inline.get(..len).unwrap_or_else(|| {
            // SAFETY: so are the `len` bytes that `push` wrote there.
            unsafe { std::slice::from_raw_parts(self.payload(contents.first_line), len) }
        }));
        // Release: hands the room back to `reserve`.
        self.head.store(Position { cells, lines: contents.end_line }.pack(), Ordering::Release);
        true
    }

    fn payload(&self, line: u16) -> *mut u8 {
        self.payloads.get().cast::<u8>().wrapping_add(usize::from(line) * LINE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_of_every_size_arrive_whole_and_in_each_senders_order() {
        const EACH: usize = 1500;
        let request = |sender: u8, index: usize| {
            let len = [1, INLINE, INLINE + 1, 5000, MAX_REQUEST][index % 5];
            let mut bytes = vec![index as u8; len];
            bytes[0] = sender;
            bytes
        };
        // SAFETY: all zeros is an empty mailbox.
        let mailbox = unsafe { Box::<Mailbox>::new_zeroed().assume_init() };
        std::thread::scope(|scope| {
            for sender in 0..3 {
                let (mailbox, seen_head) = (&mailbox, AtomicU64::new(0));
                scope.spawn(move || {
                    for bytes in (0..EACH).map(|index| request(sender, index)) {
                        while mailbox.push(&[&bytes[..1], &bytes[1..]], &seen_head).is_none() {
                            std::thread::yield_now();
                        }
                    }
                });
            }
            let (mut next, mut wrong) = ([0; 3], 0);
            while next.iter().sum::<usize>() < 3 * EACH {
                let mut check = |bytes: &[u8]| {
                    let index = &mut next[usize::from(bytes[0]) % 3];
                    wrong += usize::from(bytes != request(bytes[0], *index));
                    *index += 1;
                };
                // SAFETY: this is the only receiver.
                if !unsafe { mailbox.pop(&mut check) } {
                    std::thread::yield_now();
                }
            }
            assert_eq!(wrong, 0);
        });
    }
}
