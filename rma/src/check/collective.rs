//! Comparing the collective calls of the ranks of a communicator or a window.
//!
//! Each rank tells one leader what its next call is, and waits for no other. Two ranks that
//! disagree on which communicator comes next never reach the same leader, so a rank that has been stuck for
//! a while also asks the others where they are.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::thread::{self, ThreadId};
use std::time::Duration;

use farside_core::{Group, Rank, Result, host};

use super::codec::record;
use super::extent::Extent;
use super::finding::{Finding, Line};
use super::query::Query;
use super::signature::Signature;
use super::site::SiteId;
use super::{Checker, CheckerState};
use crate::buffer::Buffer;
use crate::name::WindowId;

/// A leader with this many calls that some rank has yet to make forgets them.
const MOST_AWAITED: usize = 1 << 15;
/// How many series a rank remembers its place in.
const MOST_SERIES: usize = 1 << 10;
/// How long a rank is in a collective before it first asks where the others are.
const FIRST_QUERY_AFTER: Duration = Duration::from_secs(2);

record! {
    /// Names, in the whole job, a sequence of collective calls that all its ranks make alike.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Series {
        is_window: bool,
        id: u64,
    }
}

impl Series {
    /// That of a communicator's context.
    pub fn context(id: u64) -> Self {
        Self { is_window: false, id }
    }

    pub(super) fn window(id: WindowId) -> Self {
        Self { is_window: true, id }
    }

    fn noun(self) -> &'static str {
        if self.is_window { "window" } else { "communicator" }
    }
}

/// A collective call that this rank is about to make.
pub struct CollectiveCall<'a> {
    /// What it belongs to.
    pub series: Series,
    /// Its place there, from 0.
    pub number: u64,
    /// The one or two groups that take part.
    pub groups: [Option<&'a Group>; 2],
    /// What it is, in words that are the same on every rank.
    pub what: String,
    /// Its root's rank in the job, if it has one and this rank knows it.
    pub root: Option<Rank>,
    /// The part of the data that has the same length and types on every rank, if there is one.
    pub share: Option<Buffer<'a>>,
    /// Whether the caller waits for it until the [`InCollective`] drops.
    pub blocks: bool,
}

record! {
    #[derive(Clone)]
    pub(super) struct Call {
        series: Series,
        number: u64,
        rank: Rank,
        what: String,
        root: Option<Rank>,
        share: Option<Signature>,
        site: SiteId,
    }
}

#[derive(Default)]
pub(super) struct Collectives {
    /// As a leader: the first rank's call, and how many have made theirs.
    awaited: BTreeMap<(Series, u64), (Call, usize)>,
    /// The number of our last call in each series, the latest first.
    entered: VecDeque<(Series, u64)>,
    has_forgotten: bool,
    first_thread: Option<ThreadId>,
    /// With several threads, another may yet make the call that a rank seems to have skipped.
    has_threads: bool,
    blocked: Option<Blocked>,
}

struct Blocked {
    call: Call,
    groups: Vec<Group>,
    since: Duration,
    next_look: Duration,
}

impl Collectives {
    fn note(&mut self, call: &Call, groups: &[Group], blocks: bool) {
        if let Some(at) = self.entered.iter().position(|it| it.0 == call.series) {
            self.entered.remove(at);
        }
        self.entered.push_front((call.series, call.number));
        self.has_forgotten |= self.entered.len() > MOST_SERIES;
        self.entered.truncate(MOST_SERIES);

        let thread = thread::current().id();
        self.has_threads |= *self.first_thread.get_or_insert(thread) != thread;
        self.blocked = (blocks && !self.has_threads).then(|| {
            let (call, groups, since) = (call.clone(), groups.to_vec(), host::now());
            Blocked { call, groups, since, next_look: since + FIRST_QUERY_AFTER }
        });
    }

    /// Whether it may have, as far as is remembered.
    fn has_entered(&self, call: &Call) -> bool {
        let last = self.entered.iter().find(|it| it.0 == call.series);
        last.map_or(self.has_forgotten, |&(_, number)| number >= call.number)
    }
}

impl Call {
    /// What differs between the two, if anything does.
    fn mismatch(&self, other: &Self) -> Option<&'static str> {
        let shares = self.share.as_ref().zip(other.share.as_ref());
        [
            (self.what != other.what, "calls"),
            (self.root.zip(other.root).is_some_and(|(a, b)| a != b), "roots"),
            (shares.is_some_and(|(a, b)| a.difference(b).is_some()), "types"),
            // Rust's data is raw, and there this is an error like any other.
            (
                shares.is_some_and(|(a, b)| a.bytes != b.bytes && !(a.is_raw() && b.is_raw())),
                "counts",
            ),
        ]
        .into_iter()
        .find_map(|(differs, what)| differs.then_some(what))
    }

    fn line(&self) -> Line {
        let share = self
            .share
            .as_ref()
            .filter(|it| !it.is_raw())
            .map_or(String::new(), |it| format!(" of {it}"));
        let root = self.root.map_or(String::new(), |root| format!(" with root {root}"));
        Line::new(self.rank, format_args!("{}{share}{root}", self.what), self.site)
    }
}

/// Lives for as long as a rank is in a collective.
#[must_use]
pub struct InCollective<'a> {
    checker: &'a Checker,
    site: SiteId,
    /// Whether it runs on messages, as those of a window do not.
    has_messages: bool,
    written: Vec<Extent>,
}

impl InCollective<'_> {
    /// Notes that the collective reads this buffer now, or that it `writes` it by its end.
    pub fn uses(&mut self, buffer: Buffer, writes: bool) {
        let extents = Extent::of(buffer, buffer.len());
        match writes {
            true => self.written.extend(extents),
            false => self.checker.settled().touch_for_message(extents, false, self.site, false),
        }
    }
}

impl Drop for InCollective<'_> {
    fn drop(&mut self) {
        self.checker.state.collectives.lock().blocked = None;
        if self.has_messages {
            let mut ledger = self.checker.settled();
            ledger.take_from_messages();
            ledger.touch_for_message(self.written.drain(..), true, self.site, false);
        }
    }
}

impl Checker {
    /// Ends the job if another rank has made a different call in the place of this one.
    pub fn enter(&self, call: CollectiveCall) -> Result<InCollective<'_>> {
        let CollectiveCall { series, number, groups, what, root, share, blocks } = call;
        let (rank, site, has_messages) = (self.state.rank, self.here(), !series.is_window);
        let inside = InCollective { checker: self, site, has_messages, written: Vec::new() };
        if has_messages {
            self.settled().give_to_messages();
        }
        let groups = Vec::from_iter(groups.into_iter().flatten().cloned());
        let job = self.endpoint.job();
        if job.foreigners().any(|peer| groups.iter().any(|group| group.contains(peer))) {
            return Ok(inside);
        }
        let call = Call { series, number, rank, what, root, share: share.map(Signature::of), site };
        self.state.collectives.lock().note(&call, &groups, blocks);
        let leader = groups.iter().map(|group| group.job_rank(0)).min().unwrap_or(rank);
        let ranks = groups.iter().map(Group::size).sum();
        let Some(other) = self.ask(leader, Arrive { call: call.clone(), ranks })? else {
            return Ok(inside);
        };
        let (what, place, noun) =
            (call.mismatch(&other).unwrap_or("calls"), number + 1, series.noun());
        self.report(Finding {
            headline: format!(
                "mismatch of {what} in collective call {place} on a {noun} of {ranks} ranks"
            ),
            lines: vec![other.line(), call.line()],
            advice: String::new(),
        })
    }

    /// Our call and its groups, if it is time to ask where those are. Each wait is twice the last.
    fn overdue(&self) -> Option<(Call, Vec<Group>)> {
        let mut collectives = self.state.collectives.lock();
        let (blocked, now) = (collectives.blocked.as_mut()?, host::now());
        (now >= blocked.next_look).then(|| {
            blocked.next_look = now + (now - blocked.since);
            (blocked.call.clone(), blocked.groups.clone())
        })
    }

    /// One turn of a wait.
    pub(super) fn look_for_disorder(&self) {
        let Some((own, groups)) = self.overdue() else { return };
        for rank in groups.iter().flat_map(Group::iter) {
            if let Ok(Some(other)) = self.ask(rank, FindBlockedCall { wanted: own.clone() })
                && !self.state.collectives.lock().has_entered(&other)
            {
                self.report(Finding {
                    headline: "mismatch in the order of collectives".into(),
                    lines: vec![own.line(), other.line()],
                    advice:
                        "Each rank waits in a call that the other has not made, on a different \
                         communicator or window."
                            .into(),
                })
            }
        }
    }
}

record! {
    /// Tells the leader of a call. The answer is one that differs from it.
    pub(super) struct Arrive {
        call: Call,
        ranks: usize,
    }
}

impl Query for Arrive {
    type Answer = Option<Call>;

    fn answer(self, state: &CheckerState, _: Rank) -> Option<Call> {
        let (Self { call, ranks }, awaited) = (self, &mut state.collectives.lock().awaited);
        if awaited.len() >= MOST_AWAITED {
            awaited.clear();
        }
        let mut entry = match awaited.entry((call.series, call.number)) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry((call.clone(), 0)),
        };
        let (first, arrived) = entry.get_mut();
        if first.mismatch(&call).is_some() {
            return Some(first.clone());
        }
        if first.root.is_none() {
            *first = call;
        }
        *arrived += 1;
        if *arrived == ranks {
            entry.remove();
        }
        None
    }
}

record! {
    /// Asks for the call that a rank waits in, if that needs the asker and `wanted` is yet to come.
    pub(super) struct FindBlockedCall {
        wanted: Call,
    }
}

impl Query for FindBlockedCall {
    type Answer = Option<Call>;

    fn answer(self, state: &CheckerState, asker: Rank) -> Option<Call> {
        let collectives = state.collectives.lock();
        let Blocked { call, groups, .. } = collectives.blocked.as_ref()?;
        let needs_asker = groups.iter().any(|group| group.contains(asker));
        (needs_asker && !collectives.has_entered(&self.wanted)).then(|| call.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_is_forgotten_does_not_count_as_skipped() {
        let call = |id, number| Call {
            series: Series::context(id),
            number,
            rank: 0,
            what: String::new(),
            root: None,
            share: None,
            site: 0,
        };
        let mut collectives = Collectives::default();
        collectives.note(&call(0, 0), &[], false);
        assert!(!collectives.has_entered(&call(1, 0)));
        (1..=MOST_SERIES as u64).for_each(|id| collectives.note(&call(id, 0), &[], false));
        assert!(collectives.has_entered(&call(0, 0)) && !collectives.has_entered(&call(1, 1)));
    }
}
