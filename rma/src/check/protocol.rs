//! How a query of any length reaches another rank's checker, whose agent answers it.
//!
//! A question goes in pieces, and its answer comes back in pieces. The question's last piece
//! fetches the answer's first, so most queries are one round trip.

use std::collections::VecDeque;

use bytemuck::bytes_of;
use farside_core::{Rank, Result, error};

use super::codec::Codec;
use super::collective::{Arrive, FindBlockedCall};
use super::order::{AcquireClock, AttachClock, JoinClock, ReleaseClock};
use super::query::Query;
use super::shadow::{Access, Complete, Observe};
use super::site::Describe;
use super::{Checker, CheckerState, ClaimReport};
use crate::wire::{Header, Kind};

/// The bytes in each piece of an answer. The first piece starts with the answer's length.
const PIECE: usize = 256;

/// A query's number on the wire.
pub(super) trait Numbered {
    const NUMBER: u8;
}

macro_rules! queries {
    ($($query:ident),+) => {
        enum Number {
            $($query),+
        }

        $(impl Numbered for $query {
            const NUMBER: u8 = Number::$query as u8;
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
    };
}
queries!(
    Access,
    Arrive,
    ClaimReport,
    AcquireClock,
    Complete,
    ReleaseClock,
    Describe,
    Observe,
    AttachClock,
    JoinClock,
    FindBlockedCall
);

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
