//! Collective reads and writes. Short blocks of many ranks meet in a few aggregators, which make
//! long system calls.
//!
//! The ranks go through the file together, in rounds. Each round begins at the lowest byte that any
//! rank still has, so gaps cost nothing, and each rank walks its view once.

use super::File;
use super::exchange::{Exchange, Plan, Round};
use super::origin::Origin;
use super::runs::Runs;
use super::team::Team;
use super::transfer::{Direction, Transfer};
use crate::prelude::*;

/// Stands for the offset of a rank that has no more data.
const NOWHERE: u64 = u64::MAX;

/// Returns the bytes of the file that this rank's transfer moved.
pub async fn run(file: &File, team: Team<'_>, transfer: &Transfer) -> Result<usize> {
    if team.comm.size() == 1 {
        return transfer.run_alone(file);
    }
    let (hints, shape) = (*file.hints.lock(), transfer.runs().shape());
    // A block this long repays its own system call, and so few blocks do not repay the rounds.
    let (long, few) = if hints.is_nearby { (32 << 10, 16) } else { (1 << 20, 0) };
    let joins = hints.aggregates
        && !file.is_atomic()
        && shape.is_ascending
        && transfer.len() < shape.blocks.saturating_mul(long);
    let runs = if joins { transfer.runs() } else { Runs::empty() };

    let (gains, first) = (joins && shape.blocks > few, runs.offset().unwrap_or(NOWHERE));
    let mut words = [gains.into(), !first, hints.chunk_len as u64, hints.aggregators as u64];
    team.maximize(&mut words).await?;
    let (anyone_gains, first) = (words[0] != 0, !words[1]);
    if !anyone_gains {
        return transfer.run_alone(file);
    }
    let plan = Plan { chunk_len: words[2] as usize, aggregators: words[3] as usize };
    // Every rank has now left the last call, so an exchange of another plan may go.
    let kept = file.exchange.lock().take().filter(|exchange| exchange.plan == plan);
    let mut exchange = match kept {
        Some(exchange) => exchange,
        None => match Exchange::create(team, plan).await {
            Ok(exchange) => exchange,
            Err(error) if error.code() == MPI_ERR_NO_MEM => return transfer.run_alone(file),
            Err(error) => return Err(error),
        },
    };
    let moved = run_rounds(file, team, &mut exchange, transfer, runs, first).await;
    *file.exchange.lock() = Some(exchange);
    if joins { moved } else { transfer.run_alone(file).and_then(|own| moved.and(Ok(own))) }
}

async fn run_rounds<'a>(
    File { storage, .. }: &File,
    team: Team<'_>,
    exchange: &mut Exchange,
    transfer: &'a Transfer,
    runs: Runs<'a>,
    mut next: u64,
) -> Result<usize> {
    let (plan, reads) = (exchange.plan, transfer.direction == Direction::Read);
    let limit = if reads { storage.len() } else { Ok(NOWHERE) };
    // A rank whose system call fails keeps in step, and tells the others at the end.
    let mut outcome = limit.clone().map(drop);
    // SAFETY: the transfer's data is valid for as long as it lives.
    let mut origin =
        unsafe { Origin::new(transfer.direction, transfer.data(), runs, limit.unwrap_or(0)) };
    let mut round = Round { chunks: plan.chunks_from(next), inbox: 0, image: 0 };
    while next != NOWHERE {
        origin.post(exchange, &round)?;
        next = team.least(origin.pending().unwrap_or(NOWHERE)).await?;
        // If an inbox was full, the next round is for the same chunks.
        let moves_on = next >= plan.start_of(round.chunks.end);
        if reads {
            outcome = outcome.and(exchange.answer(&round, storage));
            team.barrier().await?;
            origin.collect(exchange, &round)?;
        } else {
            exchange.absorb(&round)?;
            if moves_on {
                outcome = outcome.and(exchange.write_chunk(&round, storage));
                round.image ^= 1;
            }
        }
        round.inbox ^= 1;
        if moves_on && next != NOWHERE {
            round.chunks = plan.chunks_from(next);
        }
    }
    team.agree(outcome).await.map(|()| origin.done)
}
