//! Running totals, for tools that read the statistics while the job runs.

use std::time::Duration;

use super::{Counters, Recorder};

/// What a total is of.
#[derive(Clone, Copy)]
pub enum Activity {
    /// The operations that the statistics call by one of these names.
    Operations(&'static [&'static str]),
    /// The calls that open, close or flush an epoch.
    Synchronisations,
    /// Waits for other ranks.
    Waits,
}

impl Recorder {
    /// The calls, bytes and time so far, over all windows and routes.
    pub fn total(&self, activity: Activity) -> (u64, u64, Duration) {
        let state = self.state.lock();
        let mut total =
            if matches!(activity, Activity::Waits) { state.waits } else { Counters::default() };
        for (key, &counters) in &state.calls {
            match activity {
                Activity::Operations(names) if names.contains(&key.call) => total += counters,
                Activity::Synchronisations if key.path.is_none() => total += counters,
                _ => {}
            }
        }
        (total.calls, total.bytes, total.time)
    }
}
