//! The aggregators' memory, and what they do with it.
//!
//! The file is cut into *chunks*, which are dealt to the aggregators in turn. Each has:
//!
//! | | |
//! |---|---|
//! | 2 counters | How many bytes of each inbox are claimed |
//! | 2 inboxes | *Parcels*: a header, runs of the file, and perhaps their data, packed |
//! | 2 images | A chunk as it is in the file |
//!
//! A rank claims room for a parcel by fetch-and-add. If it maps the aggregator's memory and its
//! blocks are not tiny, the data bypasses the inbox and goes straight to the image, or comes from
//! it. There are two of each so that ranks can fill one while the aggregator empties the other.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use farside_core::datatype::Run;

use super::coverage::Coverage;
use super::hints::choose_aggregators;
use super::runs::{Batch, end_of};
use super::storage::Storage;
use super::team::Team;
use super::window::Window;
use crate::prelude::*;

pub const CACHE_LINE: usize = 64;
/// The most data in one parcel.
pub const PARCEL_DATA: usize = 256 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub runs: usize,
    /// The room for packed data, or 0 if that bypasses the inbox.
    pub data_len: usize,
}

impl Header {
    /// Where the data begins.
    pub fn prefix_len(self) -> usize {
        size_of::<Self>() + self.runs * size_of::<Run>()
    }

    pub fn parcel_len(self) -> usize {
        (self.prefix_len() + self.data_len).next_multiple_of(CACHE_LINE)
    }
}

/// What all ranks agree on.
#[derive(Clone, Copy, PartialEq)]
pub struct Plan {
    pub chunk_len: usize,
    pub aggregators: usize,
}

/// One exchange of parcels, for a stretch of the file that has one chunk for each aggregator.
#[derive(Clone)]
pub struct Round {
    pub chunks: Range<u64>,
    /// Which of the two it uses.
    pub inbox: usize,
    pub image: usize,
}

impl Plan {
    /// A parcel is accepted if it begins within this many bytes.
    pub fn capacity(self) -> usize {
        self.chunk_len + self.chunk_len / 4
    }

    pub fn inbox(self, which: usize) -> usize {
        let largest = Header { runs: Batch::MOST_RUNS, data_len: PARCEL_DATA.min(self.chunk_len) };
        CACHE_LINE + which * (self.capacity().next_multiple_of(CACHE_LINE) + largest.parcel_len())
    }

    pub fn image(self, which: usize) -> usize {
        self.inbox(2) + which * self.chunk_len
    }

    /// The chunks of a round that begins with the one at `offset`.
    pub fn chunks_from(self, offset: u64) -> Range<u64> {
        let first = offset / self.chunk_len as u64;
        first..first + self.aggregators as u64
    }

    pub fn start_of(self, chunk: u64) -> u64 {
        chunk * self.chunk_len as u64
    }

    pub fn aggregator_of(self, chunk: u64) -> usize {
        (chunk % self.aggregators as u64) as usize
    }
}

pub struct Exchange {
    pub plan: Plan,
    pub window: Window,
    coverage: Coverage,
}

impl Exchange {
    pub async fn create(team: Team<'_>, plan: Plan) -> Result<Self> {
        let owners = choose_aggregators(team.comm, plan.aggregators);
        let window = Window::create(team, &owners, plan.image(2), &[0, 0]).await?;
        let coverage = Coverage::new(window.own().map_or(0, |_| plan.chunk_len));
        Ok(Self { plan, window, coverage })
    }

    /// Takes in the round's parcels of a write, once all ranks have posted them.
    pub fn absorb(&mut self, round: &Round) -> Result<()> {
        let Some(inbox) = self.open_inbox(round)? else { return Ok(()) };
        for (runs, mut packed) in inbox.parcels() {
            for &run in runs {
                self.coverage.mark(Run { offset: run.offset - inbox.start as isize, ..run });
                if let Some(from) = &mut packed {
                    // SAFETY: the run lies within the chunk, and the parcel holds its data.
                    unsafe { run.scatter(inbox.file_base(), *from) };
                    *from = from.wrapping_add(run.bytes());
                }
            }
        }
        Ok(())
    }

    /// Writes the bytes of this rank's chunk that it has taken in, and no others.
    pub fn write_chunk(&mut self, round: &Round, storage: &Storage) -> Result<()> {
        /// A stretch this long is not worth moving up to the one before.
        const LONG: usize = 4096;
        let Some((start, image)) = self.own_chunk(round) else { return Ok(()) };
        let (mut batch, mut first) = (Batch::default(), image);
        // SAFETY: each stretch lies in the image, and moves only down, over gaps and moved bytes.
        let result = self.coverage.stretches().try_for_each(|stretch| unsafe {
            if batch.is_full() || stretch.len() >= LONG {
                storage.write(&batch, first)?;
                batch.clear();
            }
            match batch.bytes() {
                0 => first = image.add(stretch.start),
                before => first.add(before).copy_from(image.add(stretch.start), stretch.len()),
            }
            batch.push(Run::block(start as isize + stretch.start as isize, stretch.len()));
            Ok(())
        });
        self.coverage.clear();
        // SAFETY: the batch's data was just moved to `first`.
        result.and_then(|()| unsafe { storage.write(&batch, first) })
    }

    /// Reads what the round's parcels ask for, once all ranks have posted them, and answers them.
    pub fn answer(&mut self, round: &Round, storage: &Storage) -> Result<()> {
        let Some(inbox) = self.open_inbox(round)? else { return Ok(()) };
        let spans =
            inbox.parcels().map(|(runs, _)| (runs[0].offset as u64, end_of(runs[runs.len() - 1])));
        let Some((start, end)) = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) else {
            return Ok(());
        };
        let (to, len) = (inbox.file_base().wrapping_add(start as usize), (end - start) as usize);
        // SAFETY: the runs lie within the chunk, and each parcel has room for its data.
        unsafe {
            let read = storage.read_block(start, to, len)?;
            ensure!(read == len, MPI_ERR_IO, "{:?} shrank during a read", storage.path());
            for (runs, room) in inbox.parcels() {
                let Some(mut to) = room else { continue };
                for run in runs {
                    run.gather(inbox.file_base(), to);
                    to = to.add(run.bytes());
                }
            }
        }
        Ok(())
    }

    /// Where this rank's chunk of the round begins in the file, and its image.
    fn own_chunk(&self, round: &Round) -> Option<(u64, *mut u8)> {
        let ((index, base), Plan { aggregators, .. }) = (self.window.own()?, self.plan);
        let later =
            (index + aggregators - self.plan.aggregator_of(round.chunks.start)) % aggregators;
        let image = base.wrapping_add(self.plan.image(round.image));
        Some((self.plan.start_of(round.chunks.start + later as u64), image))
    }

    /// Also resets the counter for the round after next.
    fn open_inbox(&self, round: &Round) -> Result<Option<Inbox>> {
        let Some(((index, base), (start, image))) = self.window.own().zip(self.own_chunk(round))
        else {
            return Ok(None);
        };
        let len = (self.window.replace(index, round.inbox, 0)? as usize).min(self.plan.capacity());
        Ok(Some(Inbox {
            first: base.wrapping_add(self.plan.inbox(round.inbox)),
            len,
            start,
            image,
        }))
    }
}

/// An aggregator's inbox, while no other rank touches it.
struct Inbox {
    first: *mut u8,
    /// The parcels begin within this many bytes.
    len: usize,
    /// The chunk's offset in the file.
    start: u64,
    image: *mut u8,
}

impl Inbox {
    /// The address to which a file's offsets are added to reach the image.
    fn file_base(&self) -> *mut u8 {
        self.image.wrapping_sub(self.start as usize)
    }

    /// Each parcel's runs, and its packed data if it has any.
    fn parcels(&self) -> impl Iterator<Item = (&[Run], Option<*mut u8>)> {
        let mut at = 0;
        std::iter::from_fn(move || {
            let parcel = (at < self.len).then(|| self.first.wrapping_add(at))?;
            // SAFETY: a whole, aligned parcel begins here, and nothing changes its header or runs.
            let (header, runs) = unsafe {
                let header = parcel.cast::<Header>().read();
                let runs = parcel.add(size_of::<Header>()).cast();
                (header, std::slice::from_raw_parts(runs, header.runs))
            };
            at += header.parcel_len();
            Some((runs, (header.data_len > 0).then(|| parcel.wrapping_add(header.prefix_len()))))
        })
    }
}
