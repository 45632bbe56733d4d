//! Words for the user.
//!
//! Farside installs no `tracing` subscriber, since a process has only one and it is the
//! application's. Each event goes to that one, if there is one, and is also printed if
//! `FARSIDE_LOG` allows it.

use std::fmt::Arguments;
use std::io::{self, Write};

use farside_core::Error;
use farside_core::settings::{Level, Topic};

use crate::Job;

/// Prints a message in one write, so that those of several ranks do not mingle.
pub fn say(message: &str) {
    // A closed stream is no reason to disturb the program.
    _ = io::stderr().write_all(format!("farside: {message}\n").as_bytes());
}

/// Logs an event of a job's rank: `log!(job, Debug, Window, "created {window}")`. Not for the path
/// of an operation.
#[macro_export]
macro_rules! log {
    ($job:expr, $level:ident, $topic:ident, $($message:tt)+) => {{
        use ::farside_core::settings::{Level, Topic};
        $job.log(Level::$level, Topic::$topic, format_args!($($message)+))
    }};
}

impl Job {
    /// Says why, and ends the job. For a failure that no call of the application could return.
    pub(crate) fn abort(&self, cause: &Error) -> ! {
        say(&format!("rank {} ends the job: {cause}", self.rank));
        self.launcher.abort(1)
    }

    /// What [`log!`] calls.
    #[cold]
    pub fn log(&self, level: Level, topic: Topic, message: Arguments) {
        let rank = self.rank;
        // `tracing` needs the target and the level of each call to be constants.
        macro_rules! emit {
            ($target:literal) => {
                match level {
                    Level::Off => {}
                    Level::Error => tracing::error!(target: $target, rank, "{message}"),
                    Level::Warn => tracing::warn!(target: $target, rank, "{message}"),
                    Level::Info => tracing::info!(target: $target, rank, "{message}"),
                    Level::Debug => tracing::debug!(target: $target, rank, "{message}"),
                    Level::Trace => tracing::trace!(target: $target, rank, "{message}"),
                }
            };
        }
        match topic {
            Topic::Start => emit!("farside::start"),
            Topic::Fabric => emit!("farside::fabric"),
            Topic::Connection => emit!("farside::connection"),
            Topic::Window => emit!("farside::window"),
            Topic::Fallback => emit!("farside::fallback"),
        }
        if self.settings.log.allows(topic, level) {
            say(&format!("rank {rank}: {} {}: {message}", level.word(), topic.word()));
        }
    }
}
