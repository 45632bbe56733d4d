//! Decides the order in which the writes of several ranks go to one destination.
//!
//! A write that leaves a line unfinished has two readings. Its rank may be writing a line of its own
//! in several calls, and then nothing should come between them. Or ranks may be taking turns at one
//! line, and then the order of the writes must stay. So an unfinished line is held for a moment. If
//! each rank involved ends its own line by then, the lines go out whole. If not, the writes go out
//! in the order in which they were made. No byte is added or dropped, and none passes another of
//! the same rank.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use rustix::pipe::PIPE_BUF;

/// How long an unfinished line is held.
const HOLD: Duration = Duration::from_millis(10);
/// How long other ranks wait for a line that is partly out, in a job known to write its lines in
/// several calls. On a busy machine a rank can lose its CPU between two calls for about this long.
const LONG_HOLD: Duration = Duration::from_millis(500);
/// With more bytes than this queued, nothing is held.
const MOST_QUEUED: usize = 64 << 20;
/// After this many writes with no sign of ranks taking turns, speed matters more than exact order.
const BULK_WRITES: usize = 1000;

/// Bytes of one write that either end with a newline or contain none.
struct Piece {
    rank: usize,
    bytes: Vec<u8>,
    arrived: Instant,
    /// Counts the pieces that arrived before.
    number: u64,
}

impl Piece {
    fn ends_line(&self) -> bool {
        self.bytes.ends_with(b"\n")
    }
}

/// The last line that has gone out.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Line {
    #[default]
    Ended,
    /// Unfinished, and all from this rank.
    Of(usize),
    /// Unfinished, and from several ranks.
    Shared,
}

#[derive(Default)]
pub struct Merger {
    queue: VecDeque<Piece>,
    queued_bytes: usize,
    pieces: u64,
    /// For each rank, the number of its latest piece that ends a line.
    last_end: HashMap<usize, u64>,
    line: Line,
    /// Whether some rank has been seen to write a line of its own in several calls.
    piecewise: bool,
    writes_since_turns: usize,
}

impl Merger {
    /// Queues one write.
    pub fn push(&mut self, rank: usize, bytes: &[u8], now: Instant) {
        let end = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let (lines, rest) = bytes.split_at(end);
        let continues = self.queue.back().is_some_and(|it| it.rank == rank && !it.ends_line());
        // A pipe splits a long write.
        self.piecewise |= continues && !lines.is_empty() || rest.len() >= PIPE_BUF;
        let may_be_turn = !rest.is_empty() && !self.piecewise;
        self.writes_since_turns = if may_be_turn { 0 } else { self.writes_since_turns + 1 };
        if !lines.is_empty() {
            self.last_end.insert(rank, self.pieces);
        }
        for part in [lines, rest].into_iter().filter(|part| !part.is_empty()) {
            let piece = Piece { rank, bytes: part.into(), arrived: now, number: self.pieces };
            self.queue.push_back(piece);
            self.pieces += 1;
        }
        self.queued_bytes += bytes.len();
    }

    /// Whether the order of the writes to come may show in the output.
    pub fn needs_exact_order(&self) -> bool {
        self.writes_since_turns < BULK_WRITES
    }

    /// Hands `write` what is due at `now`, or everything if that is `None`. Returns when more is due.
    pub fn drain(
        &mut self,
        now: Option<Instant>,
        mut write: impl FnMut(usize, &[u8]),
    ) -> Option<Instant> {
        loop {
            let first = self.queue.front()?;
            let (owner, hold) = match self.line {
                Line::Of(rank) if rank != first.rank => {
                    (Some(rank), if self.piecewise { LONG_HOLD } else { HOLD })
                }
                Line::Shared => (None, Duration::ZERO),
                _ if first.ends_line() => (None, Duration::ZERO),
                _ => (Some(first.rank), HOLD),
            };
            let due = first.arrived + hold;
            if let Some((rank, end)) = owner.and_then(|it| Some((it, self.end_of_own_line(it)?))) {
                self.piecewise = true;
                let taken = self.queue.drain(..=end);
                let (own, others): (Vec<_>, Vec<_>) = taken.partition(|it| it.rank == rank);
                others.into_iter().rev().for_each(|piece| self.queue.push_front(piece));
                own.into_iter().for_each(|piece| self.emit(piece, &mut write));
            } else if now.is_some_and(|now| now < due) && self.queued_bytes <= MOST_QUEUED {
                return Some(due);
            } else {
                let first = self.queue.pop_front()?;
                self.emit(first, &mut write);
            }
        }
    }

    /// Where in the queue `rank` ends its unfinished line, unless it has not yet or ranks seem to be
    /// taking turns at that line.
    fn end_of_own_line(&self, rank: usize) -> Option<usize> {
        let ends_after = |rank, number| self.last_end.get(&rank).is_some_and(|&end| end >= number);
        if !ends_after(rank, self.queue.front()?.number) {
            return None;
        }
        let mut unfinished = HashSet::from([rank]);
        for (index, piece) in self.queue.iter().enumerate() {
            if !piece.ends_line() {
                ends_after(piece.rank, piece.number).then(|| unfinished.insert(piece.rank))?;
            } else if piece.rank == rank {
                return Some(index);
            } else if !unfinished.remove(&piece.rank) && unfinished.len() > 1 && !self.piecewise {
                // Several ranks began a line and yet another ended it.
                return None;
            }
        }
        None
    }

    fn emit(&mut self, piece: Piece, write: &mut impl FnMut(usize, &[u8])) {
        let is_own = self.line == Line::Ended || self.line == Line::Of(piece.rank);
        if !is_own && piece.bytes.len() < PIPE_BUF {
            self.writes_since_turns = 0;
        }
        self.line = match (piece.ends_line(), is_own) {
            (true, _) => Line::Ended,
            (false, true) => Line::Of(piece.rank),
            (false, false) => Line::Shared,
        };
        self.queued_bytes -= piece.bytes.len();
        write(piece.rank, &piece.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What has gone out after `millis`, of writes such as `0a`: a rank, and its text.
    fn merged(writes: &str, millis: u64) -> String {
        let (mut merger, mut out, start) = (Merger::default(), Vec::new(), Instant::now());
        for write in writes.split(' ').map(str::as_bytes) {
            merger.push(write[0].into(), &write[1..], start);
            merger.drain(Some(start), |_, bytes| out.extend(bytes));
        }
        merger.drain(Some(start + Duration::from_millis(millis)), |_, bytes| out.extend(bytes));
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn ranks_that_end_their_own_lines_keep_them_whole() {
        assert_eq!(merged("0a 1b 2c 1b\n 0a\n 2\n", 0), "aa\nbb\nc\n");
        assert_eq!(merged("0a 1b\n 0a\n", 0), "aa\nb\n");
    }

    #[test]
    fn ranks_that_take_turns_keep_their_order() {
        assert_eq!(merged("0a 1b 2c\n 0d 1e 2f\n", 10), "abc\ndef\n");
        assert_eq!(merged("0a 1b 2c 0\n 0d 1e 2f 0\n", 500), "abc\ndef\n");
        assert_eq!(merged("0a 1b 2c\n 0x\n 1y\n 2z\n", 10), "abc\nx\ny\nz\n");
    }

    #[test]
    fn an_unfinished_line_is_held_only_for_a_moment() {
        assert_eq!(merged("0a\nb", 9), "a\n");
        assert_eq!(merged("0a\nb 1\r5% 1\r6%", 10), "a\nb\r5%\r6%");
    }

    #[test]
    fn a_rank_that_stalls_within_its_line_is_waited_for() {
        assert_eq!(merged("0a 1b 1b\n", 499), "a");
        assert_eq!(merged("0a 1b 1b\n", 500), "abb\n");
    }
}
