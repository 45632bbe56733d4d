//! Bringing every rank's statistics and timeline to rank 0 at the end of the job.
//!
//! They travel as messages, so the ranks need share no file system.

use std::time::Duration;

use farside_core::{Rank, Result};
use farside_rma::say;
use farside_rma::{Recorder, Records, Table, Timeline, TraceWriter};

use crate::{Address, Buffer, Comm, Mode, Pattern, Source};

/// A timeline travels in pieces of about this size, so that no rank holds all of its text.
const PIECE: usize = 256 << 10;
/// The quickest of this many round trips sets a rank's clock by rank 0's.
const CLOCK_READINGS: usize = 8;

/// Prints the table and writes the trace, as the settings ask. Collective over the job.
pub(crate) fn publish(all: &Comm, recorder: &Recorder) -> Result<()> {
    let endpoint = all.engine().endpoint();
    let settings = &endpoint.job().settings;
    let Records { table, timeline, file } = recorder.close(endpoint.network_name().unwrap_or(""));
    if settings.stats
        && let Some(table) = sum(all, table)?
    {
        let ranks = if all.size() == 1 { "1 rank".into() } else { format!("{} ranks", all.size()) };
        say(&format!("statistics, summed over {ranks}\n{table}"));
    }
    let (Some(timeline), Some(path)) = (timeline, &settings.trace) else { return Ok(()) };
    let Some(file) = file else { return send_timeline(all, recorder, &timeline) };

    let mut trace = TraceWriter::new(file);
    pieces(&timeline, 0, 0).for_each(|piece| trace.write(piece.as_bytes()));
    let mut dropped = timeline.dropped();
    for rank in 1..all.size() {
        dropped += collect(all, recorder, rank, &mut trace)?;
    }
    match trace.finish() {
        // The program's own results matter more than its trace.
        Err(cause) => say(&format!("cannot write the trace to {path}: {cause}")),
        Ok(()) if dropped != 0 => {
            say(&format!("{path} lacks {dropped} events from the middle of the run"))
        }
        Ok(()) => {}
    }
    Ok(())
}

/// Adds the tables up a binomial tree, and returns the sum on rank 0.
fn sum(all: &Comm, mut table: Table) -> Result<Option<Table>> {
    let rank = all.rank();
    for step in (0..all.size().next_power_of_two().ilog2()).map(|round| 1 << round) {
        if rank & step != 0 {
            return send(all, rank - step, table.encode().as_bytes()).map(|()| None);
        } else if rank + step < all.size() {
            table.merge(&String::from_utf8_lossy(&receive(all, rank + step)?));
        }
    }
    Ok(Some(table))
}

/// Rank 0's side of [`send_timeline`]. Returns how many events that rank has dropped.
fn collect(all: &Comm, recorder: &Recorder, rank: Rank, trace: &mut TraceWriter) -> Result<u64> {
    send(all, rank, &[])?;
    for _ in 0..CLOCK_READINGS {
        receive(all, rank)?;
        send(all, rank, &(recorder.now().as_nanos() as u64).to_ne_bytes())?;
    }
    loop {
        match receive(all, rank)? {
            end if end.is_empty() => return receive_number(all, rank),
            piece => trace.write(&piece),
        }
    }
}

/// Waits for this rank's turn, reads rank 0's clock, and sends the timeline by it.
fn send_timeline(all: &Comm, recorder: &Recorder, timeline: &Timeline) -> Result<()> {
    receive(all, 0)?;
    let mut best = (Duration::MAX, 0);
    for _ in 0..CLOCK_READINGS {
        let asked = recorder.now();
        send(all, 0, &[])?;
        let theirs = receive_number(all, 0)?;
        let trip = recorder.now() - asked;
        best = best.min((trip, theirs as i64 - (asked + trip / 2).as_nanos() as i64));
    }
    pieces(timeline, all.rank(), best.1).try_for_each(|piece| send(all, 0, piece.as_bytes()))?;
    send(all, 0, &[])?;
    send(all, 0, &timeline.dropped().to_ne_bytes())
}

fn pieces(timeline: &Timeline, rank: Rank, lead: i64) -> impl Iterator<Item = String> {
    let mut events = timeline.events(rank, lead);
    std::iter::from_fn(move || {
        let mut piece = events.next()?;
        while piece.len() < PIECE
            && let Some(event) = events.next()
        {
            piece += &event;
        }
        Some(piece)
    })
}

fn send(all: &Comm, rank: Rank, bytes: &[u8]) -> Result<()> {
    let buffer = Buffer::bytes(bytes.as_ptr().cast_mut(), bytes.len());
    // SAFETY: the bytes are borrowed for the whole call, which only reads them.
    unsafe { all.send(buffer, Address { rank: Some(rank), tag: 0 }, Mode::Standard) }
}

fn receive(all: &Comm, rank: Rank) -> Result<Vec<u8>> {
    let from = Pattern { source: Source::Rank(rank), tag: Some(0) };
    let mut bytes = vec![0; all.probe(from)?.bytes];
    // SAFETY: the vector is ours for the whole call.
    unsafe { all.receive(Buffer::bytes(bytes.as_mut_ptr(), bytes.len()), from) }?.checked()?;
    Ok(bytes)
}

fn receive_number(all: &Comm, rank: Rank) -> Result<u64> {
    Ok(receive(all, rank)?.try_into().map_or(0, u64::from_ne_bytes))
}
