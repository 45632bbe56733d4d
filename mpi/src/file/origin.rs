//! How a rank's data travels to the aggregators and back. [`super::exchange`] defines the terms.

use std::ops::Range;

use bytemuck::{bytes_of, cast_slice};
use farside_collectives::Buffer;
use farside_core::datatype::{self, Cursor};
use farside_rma::Piece;

use super::exchange::{CACHE_LINE, Exchange, Header, PARCEL_DATA, Round};
use super::runs::{Batch, Runs};
use super::transfer::Direction;
use crate::prelude::*;

/// One rank's data on its way to or from the aggregators.
pub struct Origin<'a> {
    direction: Direction,
    data: Buffer<'a>,
    /// What has not been posted.
    runs: Runs<'a>,
    /// Where the file ends, for a read.
    limit: u64,
    /// The bytes of the data that have been posted.
    pub done: usize,
    /// The parcels of a read that await their answers.
    asked: Vec<Parcel<'a>>,
    batch: Batch,
    packed: Vec<u8>,
}

/// What the sender knows of a parcel.
struct Parcel<'a> {
    chunk: u64,
    /// Its part of the sender's data.
    bytes: Range<usize>,
    route: Route<'a>,
}

enum Route<'a> {
    /// The data is packed at this offset in the aggregator's memory.
    Inbox(usize),
    /// The data is in the image, where these runs begin.
    Image(Box<Runs<'a>>),
}

impl<'a> Origin<'a> {
    /// # Safety
    /// `data` is valid for a transfer in this direction for as long as the result lives.
    pub unsafe fn new(direction: Direction, data: Buffer<'a>, runs: Runs<'a>, limit: u64) -> Self {
        let (asked, batch, packed) = Default::default();
        Self { direction, data, runs, limit, done: 0, asked, batch, packed }
    }

    /// The offset of the first byte that has not been posted.
    pub fn pending(&self) -> Option<u64> {
        self.runs.offset().filter(|&offset| offset < self.limit)
    }

    /// Posts the parcels for the round's chunks, until an inbox is full. It waits for them.
    pub fn post(&mut self, Exchange { plan, window, .. }: &Exchange, round: &Round) -> Result<()> {
        let (endpoint, mut reached) = (window.endpoint(), Vec::new());
        while let Some(chunk) = self.pending().map(|offset| plan.chunks_from(offset).start)
            && round.chunks.contains(&chunk)
        {
            let (index, mut rest) = (plan.aggregator_of(chunk), self.runs.clone());
            rest.next_batch(&mut self.batch, plan.start_of(chunk + 1).min(self.limit), PARCEL_DATA);
            let (remote, len) = (window.of(index)?, self.batch.bytes());
            // Ranks that stored tiny blocks in one image would fight over its cache lines.
            let bypasses =
                remote.mapped().is_some() && len / self.batch.block_count() >= CACHE_LINE;
            let header =
                Header { runs: self.batch.runs().len(), data_len: if bypasses { 0 } else { len } };
            let claimed =
                window.fetch_add(index, round.inbox, header.parcel_len() as u64)? as usize;
            if claimed >= plan.capacity() {
                break;
            }
            let at = plan.inbox(round.inbox) + claimed;
            let (start, bytes) =
                (std::mem::replace(&mut self.runs, rest), self.done..self.done + len);
            self.done = bytes.end;

            let mut payload = Piece::from(&[][..]);
            match (self.direction, remote.mapped()) {
                (Direction::Read, _) => {
                    let in_inbox = Route::Inbox(at + header.prefix_len());
                    let route = if bypasses { Route::Image(start.into()) } else { in_inbox };
                    self.asked.push(Parcel { chunk, bytes, route });
                }
                (Direction::Write, Some(base)) if bypasses => {
                    self.copy_batch(
                        base.wrapping_add(plan.image(round.image)),
                        plan.start_of(chunk),
                        bytes.start,
                    );
                }
                // SAFETY: the data has these bytes, and we have claimed the room.
                (Direction::Write, Some(base)) => unsafe {
                    self.data.pack(bytes.start, base.add(at + header.prefix_len()), len);
                },
                (Direction::Write, None) => payload = Piece { start: self.pack(bytes), len },
            }
            let prefix = [bytes_of(&header).into(), cast_slice(self.batch.runs()).into(), payload];
            let pieces = &prefix[..2 + usize::from(payload.len > 0)];
            let to = endpoint.at(remote);
            // SAFETY: the pieces outlast the wait, and aggregators keep their memory during a call.
            endpoint.completing(|done| unsafe { to.put(at, pieces, Some(done)) })?;
            if remote.mapped().is_none() && reached.last() != Some(&remote.peer()) {
                reached.push(remote.peer());
            }
        }
        Ok(reached.into_iter().try_for_each(|peer| endpoint.flush(peer))?)
    }

    /// Fetches the answers to the round's parcels, once the aggregators have given them.
    pub fn collect(
        &mut self,
        Exchange { plan, window, .. }: &Exchange,
        round: &Round,
    ) -> Result<()> {
        let endpoint = window.endpoint();
        for Parcel { chunk, bytes, route } in std::mem::take(&mut self.asked) {
            let (remote, len) = (window.of(plan.aggregator_of(chunk))?, bytes.len());
            match (route, remote.mapped()) {
                (Route::Image(mut runs), base) => {
                    runs.next_batch(&mut self.batch, u64::MAX >> 1, len);
                    let image = base.expect("it was mapped").wrapping_add(plan.image(round.image));
                    self.copy_batch(image, plan.start_of(chunk), bytes.start);
                }
                // SAFETY: the data has these bytes, and the parcel holds as many.
                (Route::Inbox(at), Some(base)) => unsafe {
                    self.data.unpack(bytes.start, base.add(at), len);
                },
                // SAFETY: as above, and the room outlasts the wait.
                (Route::Inbox(at), None) => unsafe {
                    let to = self.room_for(bytes.clone());
                    endpoint.completing(|done| endpoint.at(remote).get(at, to, len, Some(done)))?;
                    self.data
                        .contiguous()
                        .is_none()
                        .then(|| self.data.unpack(bytes.start, to, len));
                },
            }
        }
        Ok(())
    }

    /// Those bytes of the data if they have no gaps, or else room for as many.
    fn room_for(&mut self, bytes: Range<usize>) -> *mut u8 {
        self.data.contiguous().map(|first| first.wrapping_add(bytes.start)).unwrap_or_else(|| {
            self.packed.reserve(bytes.len());
            self.packed.as_mut_ptr()
        })
    }

    /// Those bytes of the data, with no gaps.
    fn pack(&mut self, bytes: Range<usize>) -> *const u8 {
        let room = self.room_for(bytes.clone());
        if self.data.contiguous().is_none() {
            // SAFETY: the data has these bytes, and the room is for as many.
            unsafe { self.data.pack(bytes.start, room, bytes.len()) };
        }
        room
    }

    /// Copies between the data, from its byte `skip` on, and the batch's blocks in the image of the
    /// chunk at `start`.
    fn copy_batch(&self, image: *mut u8, start: u64, skip: usize) {
        let (file_base, base) = (image.wrapping_sub(start as usize), self.data.base);
        let items = &mut self.data.datatype.layout().cursor(self.data.count);
        items.skip(skip);
        for &run in self.batch.runs() {
            let (blocks, len) = (&mut Cursor::over(run), run.bytes());
            // SAFETY: the run lies within the chunk, and the data has as many more bytes.
            unsafe {
                match self.direction {
                    Direction::Write => datatype::copy(file_base, blocks, base, items, len),
                    Direction::Read => datatype::copy(base, items, file_base, blocks, len),
                }
            }
        }
    }
}
