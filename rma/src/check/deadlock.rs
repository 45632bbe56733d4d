//! Reporting a deadlock as the cycle of ranks that wait for each other.

use std::sync::Arc;

use farside_core::Rank;
use farside_fabrics::endpoint::{Cause, Question, Stall};

use super::codec::record;
use super::finding::{Finding, Line};
use super::query::Query;
use super::site::SiteId;
use super::{Checker, CheckerState};
use crate::deadlock::{Deadlocks, LEAST_TIME, Watch};

/// Where there is no cycle to follow, a report shows the waits of this many ranks.
const MOST_SHOWN: usize = 8;

record! {
    /// A rank's last long wait.
    #[derive(Clone)]
    pub(super) struct Wait {
        what: String,
        site: SiteId,
        /// The ranks that it may be for, and what tells those that it is for.
        ranks: Vec<Rank>,
        question: Option<Question>,
    }
}

impl Checker {
    /// Has it report a deadlock that `deadlocks` finds.
    pub fn watch_for(&self, deadlocks: Arc<Deadlocks>) {
        let state = Arc::clone(&self.state);
        self.endpoint.long_waits().on_stall(move |stall: Stall| {
            let (what, cause) = stall.into_parts();
            let (ranks, question) = match cause {
                Cause::Unknown => (Vec::new(), None),
                Cause::Rank(rank) => (vec![rank], None),
                Cause::Among(ranks, question) => (ranks, Some(question)),
                Cause::OtherJob => return *state.wait.lock() = None,
            };
            *state.wait.lock() = Some(Wait { what, site: state.sites.here(), ranks, question });
        });
        self.deadlocks.get_or_init(|| deadlocks);
    }

    /// One turn of a wait.
    pub(super) fn look_for_deadlock(&self) {
        let (Some(deadlocks), Some(mut watch)) = (self.deadlocks.get(), self.watch.try_lock())
        else {
            return;
        };
        let is_stalled = self.endpoint.long_waits().unchanged_for(LEAST_TIME).is_some();
        if !is_stalled || self.endpoint.job().foreigners().next().is_some() {
            *watch = None;
        } else if watch.get_or_insert_with(|| Watch::new(deadlocks)).is_deadlocked(&self.endpoint)
            && let Some(finding) = self.describe_deadlock()
        {
            self.report(finding);
        }
    }

    /// `None` if some rank waits for another job.
    fn describe_deadlock(&self) -> Option<Finding> {
        let job = self.endpoint.job();
        let waits = (0..job.size)
            .map(|rank| self.ask(rank, DescribeWait {}).ok()?)
            .collect::<Option<Vec<_>>>()?;
        let awaited = |&rank: &Rank| {
            let Wait { ranks, question, .. } = &waits[rank];
            let holds_up = |&other: &Rank| {
                question.is_none_or(|it| self.endpoint.all_hold_up([other].into_iter(), it))
            };
            ranks.iter().copied().find(holds_up)
        };
        let mut path = Vec::new();
        let repeated = std::iter::successors(Some(job.rank), awaited).find(|rank| {
            path.contains(rank) || {
                path.push(*rank);
                false
            }
        });
        let advice = match repeated {
            Some(first) => {
                path.drain(..path.iter().position(|&it| it == first)?);
                let ranks = Vec::from_iter(path.iter().chain([&first]).map(Rank::to_string));
                format!("The cycle of ranks is {}.", ranks.join(" -> "))
            }
            None => {
                let others = Vec::from_iter((0..job.size).filter(|it| !path.contains(it)));
                path.extend(others.into_iter().take(MOST_SHOWN.saturating_sub(path.len())));
                "No rank is left to end any of these waits.".into()
            }
        };
        let line = |&rank: &Rank| {
            Line::new(rank, format_args!("a wait for {}", waits[rank].what), waits[rank].site)
        };
        let headline = "deadlock: every rank waits, and no message is under way".into();
        Some(Finding { headline, lines: path.iter().map(line).collect(), advice })
    }
}

record! {
    pub(super) struct DescribeWait {}
}

impl Query for DescribeWait {
    type Answer = Option<Wait>;

    fn answer(self, state: &CheckerState, _: Rank) -> Option<Wait> {
        state.wait.lock().clone()
    }
}
