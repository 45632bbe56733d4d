//! Finding out which ranks hold up a stalled wait, by asking their agents.
//!
//! Many ranks may be stalled on one thing, so they share the work and the words. The ranks to ask
//! are cut into blocks. The lowest waiter of a block speaks for it, and for the blocks before it
//! that have no waiter. So a job of one block gets one message, and no rank asks or is asked by
//! more than a few blocks' worth, whatever the size of the job.
//!
//! Questions and answers stand outside the order of replies, so that a peer which has been stopped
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
use super::requests::Sequel;
use crate::contract::{Posted, Urgency};

const BLOCK: usize = 64;
const MOST_BLOCKS: usize = 16;
/// How long an agent gets to answer.
const PATIENCE: Duration = Duration::from_secs(1);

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
pub trait Witness: Send + Sync {
    /// Whether this rank holds up the wait. False for an unknown topic. It must not wait.
    fn holds_up(&self, question: Question) -> bool;
}

pub(super) struct RollCall {
    pub(super) ranks: Vec<Rank>,
    pub(super) question: Question,
    /// Equal on the ranks that wait for the same thing.
    pub(super) notice: u64,
    pub(super) verb: [&'static str; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Inquiry {
    serial: u64,
    notice: u64,
    question: Question,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Testimony {
    serial: u64,
    holds_up: u32,
    waits_too: u32,
}

#[derive(Default)]
pub(super) struct Inquiries {
    witnesses: Mutex<Vec<Arc<dyn Witness>>>,
    /// Those of this rank's stalled waits.
    notices: Mutex<Vec<u64>>,
    /// The serial number of the last roll call. It is held during one.
    serial: Lock<u64>,
    heard: Mutex<BTreeMap<Rank, Testimony>>,
}

impl Inquiries {
    pub(super) fn put_up(&self, notice: u64) -> u64 {
        self.notices.lock().push(notice);
        notice
    }

    #[cold]
    pub(super) fn take_down(&self, notice: u64) {
        let mut notices = self.notices.lock();
        if let Some(place) = notices.iter().position(|&it| it == notice) {
            notices.swap_remove(place);
        }
    }

    /// The body of the frame that answers one of [`Kind::Inquiry`].
    pub(super) fn answer(&self, mut frame: &[u8]) -> Option<Vec<u8>> {
        Some(bytes_of(&self.testify(take(&mut frame).ok()?)).into())
    }

    /// Takes a frame of [`Kind::Testimony`].
    pub(super) fn hear(&self, from: Rank, mut frame: &[u8]) {
        self.heard.lock().extend(take(&mut frame).map(|testimony| (from, testimony)));
    }

    fn testify(&self, Inquiry { serial, notice, question }: Inquiry) -> Testimony {
        let holds_up = self.witnesses.lock().iter().any(|it| it.holds_up(question)).into();
        Testimony { serial, holds_up, waits_too: self.notices.lock().contains(&notice).into() }
    }
}

impl Endpoint {
    /// Has `witness` answer the questions of stalled ranks from now on.
    pub fn swear_in(&self, witness: Arc<dyn Witness>) {
        self.inquiries.witnesses.lock().push(witness);
    }

    /// What there is to say about the wait, or `None` if another rank will say it.
    pub(super) fn call_roll(&self, call: RollCall) -> Option<Vec<String>> {
        let RollCall { mut ranks, question, notice, verb } = call;
        let mut serial = self.inquiries.serial.lock();
        *serial += 1;
        let (inquiry, rank) = (Inquiry { serial: *serial, notice, question }, self.job.rank);
        let mut answers = Answers::default();

        ranks.sort_unstable();
        let place = ranks.partition_point(|&other| other < rank);
        let below = &ranks[place - place % BLOCK..place];
        // Mostly the very next rank waits too, and then it is the only one that we trouble.
        for batch in [&below[below.len().saturating_sub(1)..], below] {
            if self.ask(batch, inquiry, &mut answers) {
                return None;
            }
        }

        let blocks = Vec::from_iter(ranks.chunks(BLOCK));
        let own = (place / BLOCK).min(blocks.len().saturating_sub(1));
        let mut is_lowest = true;
        for index in (0..=own).rev().chain((own + 1..blocks.len()).rev()).take(MOST_BLOCKS) {
            if self.ask(blocks[index], inquiry, &mut answers) && index != own {
                // That block has a speaker of its own.
                answers.0.retain(|rank, _| !blocks[index].contains(rank));
                is_lowest = index > own;
                break;
            }
        }

        let culprits = answers.ranks(|_, it| it.is_some_and(|it| it.holds_up != 0));
        let mute = answers.ranks(|_, it| it.is_none());
        let fellows =
            answers.ranks(|from, it| from != rank && it.is_some_and(|it| it.waits_too != 0));
        let has_news = is_lowest || !culprits.is_empty() || !mute.is_empty();
        let findings = [
            (culprits, verb),
            (mute, ["does not answer", "do not answer"]),
            (fellows, ["waits too", "wait too"]),
        ];
        let findings = findings.into_iter().filter(|(ranks, _)| !ranks.is_empty());
        has_news.then(|| findings.map(|(ranks, verb)| ranks.doing(verb)).collect())
    }

    /// Asks those of `ranks` that have not been asked, and says whether another one waits too.
    fn ask(&self, ranks: &[Rank], inquiry: Inquiry, answers: &mut Answers) -> bool {
        let mut unsent = Vec::from_iter(ranks.iter().filter(|it| !answers.0.contains_key(it)));
        let mut unheard = unsent.clone();
        let (deadline, mut backoff) = (host::now() + PATIENCE, Backoff::brief());
        answers.0.extend(unheard.iter().map(|&&peer| (peer, None)));
        while !unheard.is_empty() && host::now() < deadline {
            unsent.retain(|&&peer| self.try_ask(peer, inquiry) == Posted::Busy);
            self.poll();
            let mut heard = std::mem::take(&mut *self.inquiries.heard.lock());
            heard.retain(|_, testimony| testimony.serial == inquiry.serial);
            unheard.retain(|peer| !heard.contains_key(peer));
            for (peer, testimony) in heard {
                answers.0.entry(peer).and_modify(|answer| *answer = Some(testimony));
            }
            backoff.pause();
        }
        let mut others = ranks.iter().filter(|&&peer| peer != self.job.rank);
        others.any(|peer| answers.0[peer].is_some_and(|it| it.waits_too != 0))
    }

    fn try_ask(&self, peer: Rank, inquiry: Inquiry) -> Posted {
        if peer == self.job.rank {
            let own = self.inquiries.testify(inquiry);
            self.inquiries.heard.lock().insert(peer, own);
            return Posted::Yes;
        }
        let sequel = Sequel::Forgotten(Urgency::Now);
        // SAFETY: there is no answer to store.
        let sent = unsafe { self.try_send(peer, Kind::Inquiry, &[bytes_of(&inquiry)], sequel) };
        // A peer that cannot be reached is reported as one that does not answer.
        sent.unwrap_or(Posted::Unable)
    }
}

/// The ranks that have been asked, and what they said.
#[derive(Default)]
struct Answers(BTreeMap<Rank, Option<Testimony>>);

impl Answers {
    fn ranks(&self, wanted: impl Fn(Rank, Option<Testimony>) -> bool) -> Ranks {
        self.0.iter().filter(|&(&rank, &it)| wanted(rank, it)).map(|(&rank, _)| rank).collect()
    }
}
