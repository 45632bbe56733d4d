//! One rank's timeline, and the job's trace in the JSON of the Trace Event Format.
//!
//! A rank is a process there, and each call or wait is a complete event on its thread.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use farside_core::Rank;
use serde_json::{Value, json};

use super::{CallKey, Label, MOST_NAMES};
use crate::name::WindowId;

/// A rank keeps this many of its first events, and as many of its last.
const KEPT: usize = 1 << 16;

/// A stretch of one thread's time.
#[derive(Clone, Copy)]
pub(super) struct Slice {
    pub began: Duration,
    pub time: Duration,
    pub thread: usize,
}

enum Event {
    Call { key: CallKey, target: Option<Rank>, bytes: usize },
    Wait(Arc<str>),
}

/// What one rank did, in the order in which it ended.
#[derive(Default)]
pub struct Timeline {
    first: Vec<(Slice, Event)>,
    last: VecDeque<(Slice, Event)>,
    dropped: u64,
    waits: BTreeSet<Arc<str>>,
    pub(super) labels: BTreeMap<WindowId, Label>,
    pub(super) network: String,
}

impl Timeline {
    pub(super) fn add_call(
        &mut self,
        slice: Slice,
        key: CallKey,
        target: Option<Rank>,
        bytes: usize,
    ) {
        self.add(slice, Event::Call { key, target, bytes });
    }

    pub(super) fn add_wait(&mut self, slice: Slice, what: String) {
        let is_new_and_late = self.waits.len() >= MOST_NAMES && !self.waits.contains(&*what);
        let what = if is_new_and_late { "another rank" } else { &what };
        let what = self.waits.get(what).cloned().unwrap_or_else(|| what.into());
        self.waits.insert(Arc::clone(&what));
        self.add(slice, Event::Wait(what));
    }

    fn add(&mut self, slice: Slice, event: Event) {
        if self.first.len() < KEPT {
            return self.first.push((slice, event));
        }
        if self.last.len() == KEPT {
            self.last.pop_front();
            self.dropped += 1;
        }
        self.last.push_back((slice, event));
    }

    /// How many events between the first and the last ones were not kept.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// The events of `rank` as JSON, each after a comma. `lead` is how many nanoseconds the trace's
    /// clock is ahead of this rank's.
    pub fn events(&self, rank: Rank, lead: i64) -> impl Iterator<Item = String> {
        let at = move |time: Duration| micros((time.as_nanos() as u64).saturating_add_signed(lead));
        // Perfetto keeps process 0 for the idle task.
        let pid = rank + 1;
        let name = json!({ "name": format!("rank {rank}") });
        let heading = json!({ "ph": "M", "name": "process_name", "pid": pid, "args": name });
        let gap = self.first.last().filter(|_| self.dropped != 0).map(|(slice, _)| {
            let (name, ts) =
                (format!("{} events dropped", self.dropped), at(slice.began + slice.time));
            json!({ "ph": "i", "s": "p", "name": name, "pid": pid, "ts": ts })
        });
        let mut threads = BTreeMap::new();
        let slices = self.first.iter().chain(&self.last).map(move |(slice, event)| {
            let next = threads.len() + 1;
            let tid = *threads.entry(slice.thread).or_insert(next);
            let (ts, dur) = (at(slice.began), micros(slice.time.as_nanos() as u64));
            let mut object = json!({ "ph": "X", "pid": pid, "tid": tid, "ts": ts, "dur": dur });
            self.describe(event, &mut object);
            object
        });
        std::iter::once(heading).chain(gap).chain(slices).map(|event| {
            // Markup, which can only be inside a string, is escaped for viewers that embed a trace.
            format!(",\n{event}")
                .replace('<', "\\u003c")
                .replace('>', "\\u003e")
                .replace('&', "\\u0026")
        })
    }

    fn describe(&self, event: &Event, object: &mut Value) {
        match *event {
            Event::Wait(ref what) => {
                (object["cat"], object["name"]) =
                    ("wait".into(), format!("wait for {what}").into());
            }
            Event::Call { key: CallKey { window, call, path }, target, bytes } => {
                (object["cat"], object["name"]) = ("rma".into(), call.into());
                let arguments = &mut object["args"];
                arguments["window"] = self.labels[&window].exact.as_str().into();
                target.inspect(|&target| arguments["target"] = target.into());
                if let Some(path) = path.map(|path| path.describe(&self.network)) {
                    (arguments["route"], arguments["fabric"]) =
                        (path.route.into(), path.fabric.into());
                    arguments["bytes"] = bytes.into();
                }
            }
        }
    }
}

/// Nanoseconds in the format's unit.
fn micros(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1000.0
}

/// Writes the trace. After an error it swallows the rest, so that no rank is left waiting.
pub struct TraceWriter(io::Result<File>);

impl TraceWriter {
    /// Replaces what `file` holds.
    pub fn new(file: File) -> Self {
        // This fails for a pipe, which holds nothing.
        _ = file.set_len(0);
        let mut writer = Self(Ok(file));
        writer.write(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n");
        // Every event after this one starts with a comma.
        writer.write(br#"{"ph":"M","name":"process_sort_index","pid":1,"args":{"sort_index":0}}"#);
        writer
    }

    /// Adds some of the text of [`Timeline::events`].
    pub fn write(&mut self, text: &[u8]) {
        if let Ok(Err(error)) = self.0.as_mut().map(|file| file.write_all(text)) {
            self.0 = Err(error);
        }
    }

    /// Ends the trace, and gives the first error.
    pub fn finish(mut self) -> io::Result<()> {
        self.write(b"\n]}\n");
        self.0.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_its_start_and_its_end_and_marks_the_gap() {
        let mut timeline = Timeline::default();
        for turn in 0..2 * KEPT as u64 + 5 {
            let slice =
                Slice { began: Duration::from_micros(turn), time: Duration::ZERO, thread: 9 };
            timeline.add_wait(slice, turn.to_string());
        }
        assert_eq!(timeline.waits.len(), MOST_NAMES + 1);
        let events = Vec::from_iter(timeline.events(0, 1));
        assert_eq!(events.len(), 2 + 2 * KEPT);
        assert!(events[1].contains("5 events dropped"), "{}", events[1]);
        assert!(events[2].contains(r#""ts":0.001}"#), "{}", events[2]);
        assert!(events[2 + KEPT].contains(&format!(r#""ts":{}.001}}"#, KEPT + 5)));
    }
}
