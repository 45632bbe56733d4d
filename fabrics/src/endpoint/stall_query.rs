//! Stall queries: finding out which ranks hold up a long wait, by asking their agents.
//!
//! Many ranks may be stalled on one thing, so they share the asking and the reporting. The ranks to
//! ask are cut into blocks. The lowest waiter of a block reports for it, and for the blocks before
//! it that have no waiter. So a job of one block gets one message, and no rank asks or is asked by
//! more than a few blocks' worth, whatever the size of the job.
//!
//! Queries and their replies stand outside the order of replies, so that a peer which has been stopped
//! holds up no later flush.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of};
use farside_core::progress::Backoff;
use farside_core::words::Ranks;
use farside_core::{Lock, Rank, host};
use parking_lot::Mutex;

use super::Endpoint;
use super::frame::{Kind, take};
use super::peers::CompletionMode;
use crate::contract::{Posted, Urgency};

const BLOCK: usize = 64;
const MOST_BLOCKS: usize = 16;
/// How long an agent gets to answer.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// "Do you hold this up?" Only the layer that asks it knows what the fields mean.
#[derive(Clone, Copy, Debug, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Question {
    /// The kind of wait.
    pub topic: [u8; 8],
    /// The object that is waited on.
    pub subject: u64,
    /// Which part or use of it.
    pub detail: u64,
}

/// Answers questions, in an agent or a waiting thread.
pub trait StallHandler: Send + Sync {
    /// Whether this rank holds up the wait. False for an unknown topic. It must not wait.
    fn holds_up(&self, question: Question) -> bool;
}

pub(super) struct StallQuery {
    pub(super) ranks: Vec<Rank>,
    pub(super) question: Question,
    /// Equal on the ranks that wait for the same thing.
    pub(super) wait_id: u64,
    pub(super) verb: [&'static str; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Request {
    serial: u64,
    wait_id: u64,
    question: Question,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Reply {
    serial: u64,
    holds_up: u32,
    waits_too: u32,
}

#[derive(Default)]
pub(super) struct StallQueries {
    handlers: Mutex<Vec<Arc<dyn StallHandler>>>,
    /// The ids of this rank's stalled waits.
    stalled_waits: Mutex<Vec<u64>>,
    /// The serial number of the last query. It is held during one.
    serial: Lock<u64>,
    replies: Mutex<BTreeMap<Rank, Reply>>,
}

impl StallQueries {
    pub(super) fn add_stalled(&self, wait_id: u64) -> u64 {
        self.stalled_waits.lock().push(wait_id);
        wait_id
    }

    #[cold]
    pub(super) fn remove_stalled(&self, wait_id: u64) {
        let mut stalled_waits = self.stalled_waits.lock();
        if let Some(place) = stalled_waits.iter().position(|&it| it == wait_id) {
            stalled_waits.swap_remove(place);
        }
    }

    /// The body of the frame that answers one of [`Kind::StallQuery`].
    pub(super) fn answer(&self, mut frame: &[u8]) -> Option<Vec<u8>> {
        Some(bytes_of(&self.reply_to(take(&mut frame).ok()?)).into())
    }

    /// Takes a frame of [`Kind::StallReply`].
    pub(super) fn accept_reply(&self, from: Rank, mut frame: &[u8]) {
        self.replies.lock().extend(take(&mut frame).map(|reply| (from, reply)));
    }

    fn reply_to(&self, Request { serial, wait_id, question }: Request) -> Reply {
        let holds_up = self.handlers.lock().iter().any(|it| it.holds_up(question)).into();
        Reply { serial, holds_up, waits_too: self.stalled_waits.lock().contains(&wait_id).into() }
    }

    pub(super) fn add_handler(&self, handler: Arc<dyn StallHandler>) {
        self.handlers.lock().push(handler);
    }

    /// What there is to say about the wait, or `None` if another rank will say it.
    pub(super) fn run(&self, endpoint: &Endpoint, query: StallQuery) -> Option<Vec<String>> {
        let StallQuery { mut ranks, question, wait_id, verb } = query;
        let mut serial = self.serial.lock();
        *serial += 1;
        let (request, rank) = (Request { serial: *serial, wait_id, question }, endpoint.job().rank);
        let mut answers = Answers::default();

        ranks.sort_unstable();
        let place = ranks.partition_point(|&other| other < rank);
        let below = &ranks[place - place % BLOCK..place];
        // Mostly the very next rank waits too, and then it is the only one that we ask.
        for batch in [&below[below.len().saturating_sub(1)..], below] {
            if self.ask(endpoint, batch, request, &mut answers) {
                return None;
            }
        }

        let blocks = Vec::from_iter(ranks.chunks(BLOCK));
        let own = (place / BLOCK).min(blocks.len().saturating_sub(1));
        let mut is_lowest = true;
        for index in (0..=own).rev().chain((own + 1..blocks.len()).rev()).take(MOST_BLOCKS) {
            if self.ask(endpoint, blocks[index], request, &mut answers) && index != own {
                // That block has a waiter of its own to report.
                answers.0.retain(|rank, _| !blocks[index].contains(rank));
                is_lowest = index > own;
                break;
            }
        }

        let blocking = answers.ranks(|_, it| it.is_some_and(|it| it.holds_up != 0));
        let silent = answers.ranks(|_, it| it.is_none());
        let waiting =
            answers.ranks(|from, it| from != rank && it.is_some_and(|it| it.waits_too != 0));
        let has_news = is_lowest || !blocking.is_empty() || !silent.is_empty();
        let findings = [
            (blocking, verb),
            (silent, ["does not answer", "do not answer"]),
            (waiting, ["waits too", "wait too"]),
        ];
        let findings = findings.into_iter().filter(|(ranks, _)| !ranks.is_empty());
        has_news.then(|| findings.map(|(ranks, verb)| ranks.doing(verb)).collect())
    }

    pub(super) fn all_hold_up(
        &self,
        endpoint: &Endpoint,
        mut ranks: impl Iterator<Item = Rank>,
        question: Question,
    ) -> bool {
        let mut serial = self.serial.lock();
        *serial += 1;
        let request = Request { serial: *serial, wait_id: 0, question };
        let sizes = std::iter::successors(Some(1), |size| Some(BLOCK.min(2 * size)));
        let batches = sizes.map(|size| Vec::from_iter(ranks.by_ref().take(size)));
        batches.take_while(|batch| !batch.is_empty()).all(|batch| {
            let mut answers = Answers::default();
            self.ask(endpoint, &batch, request, &mut answers);
            answers.0.values().all(|it| it.is_some_and(|it| it.holds_up != 0))
        })
    }

    /// Asks those of `ranks` that have not been asked, and says whether another one waits too.
    fn ask(
        &self,
        endpoint: &Endpoint,
        ranks: &[Rank],
        request: Request,
        answers: &mut Answers,
    ) -> bool {
        let mut unsent = Vec::from_iter(ranks.iter().filter(|it| !answers.0.contains_key(it)));
        let mut unheard = unsent.clone();
        let (deadline, mut backoff) = (host::now() + REPLY_TIMEOUT, Backoff::brief());
        answers.0.extend(unheard.iter().map(|&&peer| (peer, None)));
        while !unheard.is_empty() && host::now() < deadline {
            unsent.retain(|&&peer| self.try_ask(endpoint, peer, request) == Posted::Again);
            endpoint.poll();
            let mut heard = std::mem::take(&mut *self.replies.lock());
            heard.retain(|_, reply| reply.serial == request.serial);
            unheard.retain(|peer| !heard.contains_key(peer));
            for (peer, reply) in heard {
                answers.0.entry(peer).and_modify(|answer| *answer = Some(reply));
            }
            backoff.pause();
        }
        let mut others = ranks.iter().filter(|&&peer| peer != endpoint.job().rank);
        others.any(|peer| answers.0[peer].is_some_and(|it| it.waits_too != 0))
    }

    fn try_ask(&self, endpoint: &Endpoint, peer: Rank, request: Request) -> Posted {
        if peer == endpoint.job().rank {
            let own = self.reply_to(request);
            self.replies.lock().insert(peer, own);
            return Posted::Accepted;
        }
        let mode = CompletionMode::Untracked(Urgency::Now);
        // SAFETY: there is no answer to store.
        let sent =
            unsafe { endpoint.peers.try_send(peer, Kind::StallQuery, &[bytes_of(&request)], mode) };
        // A peer that cannot be reached is reported as one that does not answer.
        sent.unwrap_or(Posted::Unsupported)
    }
}

/// The ranks that have been asked, and what they said.
#[derive(Default)]
struct Answers(BTreeMap<Rank, Option<Reply>>);

impl Answers {
    fn ranks(&self, wanted: impl Fn(Rank, Option<Reply>) -> bool) -> Ranks {
        self.0.iter().filter(|&(&rank, &it)| wanted(rank, it)).map(|(&rank, _)| rank).collect()
    }
}
