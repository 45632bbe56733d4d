//! How long this rank has done nothing but wait for other ranks' applications.
//!
//! A wait is *long* once it sleeps or has turned thousands of times. Short ones cost nothing here.

use std::sync::OnceLock;
use std::time::Duration;

use farside_core::host;
use parking_lot::Mutex;

use super::Stall;

/// A wait that is silent for this long is at work on something, such as a reduction.
const LONGEST_TURN: Duration = Duration::from_millis(250);
/// The time between two looks at the work that goes on behind the waits.
const INTERVAL: Duration = Duration::from_millis(100);

/// A wait to which nothing has happened for this long says what it is for.
const STALL: Duration = Duration::from_secs(1);

/// A rank's long waits.
#[derive(Default)]
pub struct LongWaits {
    state: Mutex<State>,
    is_busy: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
    on_stall: OnceLock<Box<dyn Fn(Stall) + Send + Sync>>,
}

#[derive(Default)]
struct State {
    count: usize,
    /// When one last began or ended, or was found to be at work.
    last_change: Duration,
    last_turn: Duration,
    last_look: Duration,
    last_stall: Duration,
}

impl LongWaits {
    /// Has the waits ask `is_busy` whether work is under way that may end them. It is called where
    /// a hook could be.
    pub fn watch(&self, is_busy: impl Fn() -> bool + Send + Sync + 'static) {
        self.is_busy.get_or_init(|| Box::new(is_busy));
    }

    /// Has a wait that is stalled call `tell`, on its own thread.
    pub fn on_stall(&self, tell: impl Fn(Stall) + Send + Sync + 'static) {
        self.on_stall.get_or_init(|| Box::new(tell));
    }

    /// How many there are, if nothing has happened to them for `time`.
    pub fn unchanged_for(&self, time: Duration) -> Option<usize> {
        let (state, now) = (self.state.lock(), host::now());
        let is_turning = state.count != 0 && now < state.last_turn + LONGEST_TURN;
        (is_turning && now >= state.last_change + time).then_some(state.count)
    }

    #[cold]
    pub(super) fn turn(&self, is_first: bool, describe: &dyn Fn() -> Stall) {
        let Some(is_busy) = self.is_busy.get() else { return };
        let (mut state, now) = (self.state.lock(), host::now());
        state.count += usize::from(is_first);
        if is_first || now >= state.last_turn + LONGEST_TURN {
            state.last_change = now;
        }
        state.last_turn = now;
        if now >= state.last_change.max(state.last_look) + INTERVAL {
            state.last_look = now;
            let is_stalled =
                now >= state.last_change + STALL && state.last_stall <= state.last_change;
            state.last_stall = if is_stalled { now } else { state.last_stall };
            drop(state);
            if is_busy() {
                self.state.lock().last_change = now;
            } else if let (true, Some(tell)) = (is_stalled, self.on_stall.get()) {
                tell(describe());
            }
        }
    }

    #[cold]
    pub(super) fn end(&self) {
        if self.is_busy.get().is_some() {
            let mut state = self.state.lock();
            (state.count, state.last_change) = (state.count - 1, host::now());
        }
    }
}
