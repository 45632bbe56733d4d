//! How events and queries of any length reach another rank's checker.
//!
//! An event for a neighbour goes into its [`Log`](super::log::Log). Any other is a query, which an agent
//! answers. A question goes in pieces, and its answer comes back in pieces. The question's last piece
//! fetches the answer's first, so most queries are one round trip.

use std::collections::VecDeque;

use bytemuck::bytes_of;
use farside_core::{Rank, Result, error};

use super::codec::{Codec, record};
use super::collective::{Arrive, FindBlockedCall};
use super::deadlock::DescribeWait;
use super::ledger::{Event, Ledger};
use super::messages::{Attach, JoinClock};
use super::order::{AcquireClock, ReleaseClock};
use super::query::Query;
use super::site::Describe;
use super::target::{Announce, Complete, Observe, Start};
use super::{Checker, CheckerState, ClaimReport};
use crate::loss::ignoring_loss;
use crate::wire::{Header, Kind};

/// The bytes in each piece of an answer. The first piece starts with the answer's length.
const PIECE: usize = 256;

/// The number of a query or an event on the wire.
pub(super) trait Numbered {
    const NUMBER: u8;
}

macro_rules! protocol {
    (queries: $($query:ident)+; events: $($event:ident)+;) => {
        enum Number {
            $($query,)+
            $($event,)+
        }

        $(impl Numbered for $query {
            const NUMBER: u8 = Number::$query as u8;
        })+

        $(impl Numbered for $event {
            const NUMBER: u8 = Number::$event as u8;
        })+

        fn answer(state: &CheckerState, asker: Rank, mut question: &[u8]) -> Result<Vec<u8>> {
            let mut answer = Vec::new();
            match u8::read(&mut question)? {
                $($query::NUMBER => {
                    $query::read(&mut question)?.answer(state, asker).write(&mut answer);
                })+
                _ => return Err(error!(Intern, "unknown query")),
            }
            Ok(answer)
        }

        /// Each event follows its sender and its number.
        pub(super) fn apply_all(ledger: &mut Ledger, mut events: &[u8]) -> Result<()> {
            while !events.is_empty() {
                match <(Rank, u8)>::read(&mut events)? {
                    $((sender, $event::NUMBER) => $event::read(&mut events)?.apply(ledger, sender),)+
                    _ => return Err(error!(Intern, "unknown event")),
                }
            }
            Ok(())
        }
    };
}

protocol! {
    queries: AcquireClock Arrive ClaimReport Deliver Describe DescribeWait FindBlockedCall Observe;
    events: Announce Attach Complete JoinClock ReleaseClock Start;
}

record! {
    /// Events that no log has taken.
    struct Deliver {
        events: Vec<u8>,
    }
}

impl Query for Deliver {
    type Answer = ();

    fn answer(self, state: &CheckerState, _: Rank) {
        // The sender runs this build.
        _ = apply_all(&mut state.ledger(), &self.events);
    }
}

/// What a request is for, as its header's subject.
const MORE_TO_COME: u64 = 0;
const LAST_PIECE: u64 = 1;
const REST_OF_ANSWER: u64 = 2;

/// One peer's query, while it is under way.
#[derive(Default)]
pub(super) struct PartialQuery {
    question: Vec<u8>,
    answer: VecDeque<u8>,
}

impl Checker {
    /// Sends an event. A process of another job, or a dead one, needs none.
    pub(super) fn tell<E: Event + Numbered>(&self, rank: Rank, event: E) -> Result<()> {
        let (job, own) = (self.endpoint.job(), self.state.rank);
        if rank == own {
            event.apply(&mut self.state.ledger(), own);
            return Ok(());
        } else if job.is_foreign(rank) {
            return Ok(());
        }
        let mut events = Vec::with_capacity(PIECE);
        (own, E::NUMBER).write(&mut events);
        event.write(&mut events);
        // A rank that died could leave a log locked.
        let has_log = job.is_neighbour(rank) && !job.settings.survive;
        if has_log && self.log_of(rank)?.is_some_and(|log| log.append(&events)) {
            return Ok(());
        }
        ignoring_loss(self.ask(rank, Deliver { events }))
    }

    /// Puts a query to a rank of the job. It waits only for that rank's agent, and runs no hook.
    pub(super) fn ask<Q: Query + Numbered>(&self, rank: Rank, query: Q) -> Result<Q::Answer> {
        if rank == self.state.rank {
            return Ok(query.answer(&self.state, rank));
        }
        let mut question = vec![Q::NUMBER];
        query.write(&mut question);
        Q::Answer::read(&mut &self.exchange(rank, &question)?[size_of::<usize>()..])
    }

    /// Returns the answer with its length before it, and padding after.
    fn exchange(&self, rank: Rank, question: &[u8]) -> Result<Vec<u8>> {
        let mut answer = Vec::new();
        let request = |purpose, piece: &[u8], reply: &mut [u8]| {
            let header = Header::new(Kind::Check, 0, purpose);
            self.endpoint.call(rank, &[bytes_of(&header), piece], reply)
        };
        let _asking = self.asking.lock();
        let mut pieces = question.chunks(self.endpoint.max_request(rank) - size_of::<Header>());
        let (last, mut reply) = (pieces.next_back().unwrap_or_default(), [0; PIECE]);
        pieces.try_for_each(|piece| request(MORE_TO_COME, piece, &mut []))?;
        request(LAST_PIECE, last, &mut reply)?;
        answer.extend(reply);
        let len = size_of::<usize>() + usize::read(&mut &reply[..])?;
        while answer.len() < len {
            request(REST_OF_ANSWER, &[], &mut reply)?;
            answer.extend(reply);
        }
        Ok(answer)
    }
}

impl CheckerState {
    /// Serves one request of [`Kind::Check`].
    pub(crate) fn serve(
        &self,
        asker: Rank,
        purpose: u64,
        piece: &[u8],
        reply: &mut Vec<u8>,
    ) -> Result<()> {
        let mut partial = self.partial_queries.lock().remove(&asker).unwrap_or_default();
        partial.question.extend(piece);
        if purpose == LAST_PIECE {
            let answer = answer(self, asker, &std::mem::take(&mut partial.question))?;
            partial.answer = [bytes_of(&answer.len()), &answer].concat().into();
        }
        if purpose != MORE_TO_COME {
            reply.extend(partial.answer.drain(..partial.answer.len().min(PIECE)));
            reply.resize(PIECE, 0);
        }
        if !partial.question.is_empty() || !partial.answer.is_empty() {
            self.partial_queries.lock().insert(asker, partial);
        }
        Ok(())
    }
}
