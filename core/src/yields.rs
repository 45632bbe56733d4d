//! When a waiting thread should not yield its CPU.
//!
//! Beside a process that computes, each yield gives away a whole time slice, and sleeping is better.
//! But that process is mostly a rank of the job, and once it communicates again, sleeping costs ten
//! times as much as yielding. So a thread leaves out its yields for a fraction of the time for which
//! they have been long.

use std::time::Duration;

/// A yield that takes longer has given away a time slice.
const LONG: Duration = Duration::from_micros(700);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// This many short yields in a row show that nothing computes on this CPU.
const SHORT_TO_FORGET: u32 = 16;

/// What one thread's recent yields took.
#[derive(Clone, Copy)]
pub(crate) struct YieldHistory {
    long_since: Option<Duration>,
    short_in_a_row: u32,
    pause_ends: Duration,
}

impl YieldHistory {
    pub const EMPTY: Self =
        Self { long_since: None, short_in_a_row: 0, pause_ends: Duration::ZERO };

    pub fn is_paused(self, now: Duration) -> bool {
        now < self.pause_ends
    }

    /// The history after a yield between these two times.
    pub fn after(self, start: Duration, end: Duration) -> Self {
        if end - start > LONG {
            let since = self.long_since.unwrap_or(start);
            let pause = LONGEST_PAUSE.min((start - since) / 4);
            Self { long_since: Some(since), short_in_a_row: 0, pause_ends: end + pause }
        } else if self.short_in_a_row < SHORT_TO_FORGET {
            Self { short_in_a_row: self.short_in_a_row + 1, ..self }
        } else {
            Self::EMPTY
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLICE: Duration = Duration::from_millis(3);
    const SHORT: Duration = Duration::from_micros(5);

    /// Of 100,000 chances to yield, how many were taken, and the share of the time that they took.
    fn simulate(cost_of_yield: impl Fn(u32) -> Duration) -> (u32, f64) {
        let (mut history, mut yields) = (YieldHistory::EMPTY, 0);
        let (mut now, mut away) = (Duration::ZERO, Duration::ZERO);
        for _ in 0..100_000 {
            if !history.is_paused(now) {
                let cost = cost_of_yield(yields);
                history = history.after(now, now + cost);
                (now, away, yields) = (now + cost, away + cost, yields + 1);
            }
            now += 10 * SHORT;
        }
        (yields, away.div_duration_f64(now))
    }

    #[test]
    fn a_busy_process_gets_little_of_the_time() {
        assert!(simulate(|_| SLICE).1 < 0.05);
        assert!(simulate(|count| if count % 4 == 0 { SLICE } else { SHORT }).1 < 0.05);
    }

    #[test]
    fn a_rank_that_sometimes_computes_stops_no_yield() {
        assert_eq!(simulate(|count| if count % 100 == 0 { SLICE } else { SHORT }).0, 100_000);
    }
}
