//! The filter that `FARSIDE_LOG` takes.

use super::value::{Value, choices};

choices! {
    /// What an event is about. Its `tracing` target is `farside::` and the word.
    Topic {
        /// Joining and leaving the job.
        Start = "start",
        /// The choice of fabric.
        Fabric = "fabric",
        /// First contact with a peer, and its loss.
        Connection = "connection",
        /// The creation and the end of windows.
        Window = "window",
        /// A slower way that had to be taken.
        Fallback = "fallback",
    }
}

choices! {
    /// The least important events to show, as `tracing` ranks them.
    Level {
        /// None.
        Off = "off",
        /// Failures.
        Error = "error",
        /// What costs speed.
        Warn = "warn",
        /// A few lines for each rank.
        Info = "info",
        /// A line for each window and peer.
        Debug = "debug",
        /// A line for each target of each window.
        Trace = "trace",
    }
}

/// A level for each topic, written as `info` or `warn,window=debug`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogFilter([Level; Topic::Fallback as usize + 1]);

impl LogFilter {
    /// Whether such an event is shown.
    pub fn allows(&self, topic: Topic, level: Level) -> bool {
        level as u8 <= self.0[topic as usize] as u8
    }
}

impl Value for LogFilter {
    fn parse(text: &str) -> Option<Self> {
        let level_of = |word| {
            Level::parse(word)
                .or(bool::parse(word).map(|on| if on { Level::Info } else { Level::Off }))
        };
        let (mut default, mut levels) = (Level::Off, [None; _]);
        let text = text.to_ascii_lowercase();
        for directive in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let (target, level) = match directive.split_once('=') {
                Some((target, level)) => (target.trim(), level_of(level.trim())?),
                None => level_of(directive).map_or((directive, Level::Trace), |it| ("farside", it)),
            };
            match target.strip_prefix("farside::").unwrap_or(target) {
                "farside" => default = level,
                topic => levels[Topic::parse(topic)? as usize] = Some(level),
            }
        }
        Some(Self(levels.map(|level| level.unwrap_or(default))))
    }

    fn expects() -> String {
        let (levels, topics) = (Level::expects(), Topic::expects());
        format!(
            "a list such as warn,window=debug, where a level is {levels} and a topic is {topics}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_overrides_the_default_in_any_order() {
        use Level::*;
        let levels = |text| LogFilter::parse(text).map(|filter| filter.0);
        assert_eq!(levels("farside::Window = DEBUG, warn,"), Some([Warn, Warn, Warn, Debug, Warn]));
        assert_eq!(levels("fabric"), Some([Off, Trace, Off, Off, Off]));
        assert_eq!(levels("farside=debug,start=off"), Some([Off, Debug, Debug, Debug, Debug]));
        assert_eq!((levels("1"), levels("no")), (Some([Info; 5]), Some([Off; 5])));
        assert_eq!([levels("windwo"), levels("window=loud"), levels("=")], [None; 3]);
    }
}
