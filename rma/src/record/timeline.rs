//! One rank's timeline, and the job's trace in the JSON of the Trace Event Format.
//!
//! A rank is a process there, and each call or wait is a complete event on its thread.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::{self, Display, Formatter, Write as _};
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use farside_core::Rank;

use super::{Deed, Label, MOST_NAMES};
use crate::directory::WindowId;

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
    Call { deed: Deed, target: Option<Rank>, bytes: usize },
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
        deed: Deed,
        target: Option<Rank>,
        bytes: usize,
    ) {
        self.add(slice, Event::Call { deed, target, bytes });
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
        let at = move |time: Duration| Micros((time.as_nanos() as u64).saturating_add_signed(lead));
        // Perfetto keeps process 0 for the idle task.
        let pid = rank + 1;
        let heading = format!(
            ",\n{{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":{pid},\"args\":{{\"name\":\"rank {rank}\"}}}}"
        );
        let gap = self.first.last().filter(|_| self.dropped != 0).map(|(slice, _)| {
            let (dropped, ts) = (self.dropped, at(slice.began + slice.time));
            format!(",\n{{\"ph\":\"i\",\"s\":\"p\",\"name\":\"{dropped} events dropped\",\"pid\":{pid},\"ts\":{ts}}}")
        });
        let mut threads = BTreeMap::new();
        let slices = self.first.iter().chain(&self.last).map(move |(slice, event)| {
            let next = threads.len() + 1;
            let tid = *threads.entry(slice.thread).or_insert(next);
            let (ts, dur, rest) =
                (at(slice.began), Micros(slice.time.as_nanos() as u64), self.spell(event));
            format!(
                ",\n{{\"ph\":\"X\",\"pid\":{pid},\"tid\":{tid},\"ts\":{ts},\"dur\":{dur},{rest}}}"
            )
        });
        std::iter::once(heading).chain(gap).chain(slices)
    }

    fn spell(&self, event: &Event) -> String {
        let (Deed { window, call, path }, target, bytes) = match event {
            Event::Wait(what) => {
                return format!("\"cat\":\"wait\",\"name\":{}", Json(&format!("wait for {what}")));
            }
            Event::Call { deed, target, bytes } => (*deed, target, bytes),
        };
        let mut arguments = format!("\"window\":{}", Json(&self.labels[&window].exact));
        arguments.extend(target.map(|target| format!(",\"target\":{target}")));
        arguments.extend(path.map(|path| path.spell(&self.network)).map(|path| {
            format!(
                ",\"bytes\":{bytes},\"route\":{},\"fabric\":{}",
                Json(&path.route),
                Json(&path.fabric)
            )
        }));
        format!("\"cat\":\"rma\",\"name\":\"{call}\",\"args\":{{{arguments}}}")
    }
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

/// Nanoseconds, shown in the format's unit.
struct Micros(u64);

impl Display for Micros {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// Text as a JSON string. Markup is escaped too, for viewers that embed a trace in a page.
struct Json<'a>(&'a str);

impl Display for Json<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_char('"')?;
        for letter in self.0.chars() {
            match letter {
                '"' | '\\' => write!(out, "\\{letter}"),
                '\0'..' ' | '<' | '>' | '&' => write!(out, "\\u{:04x}", letter as u32),
                _ => out.write_char(letter),
            }?;
        }
        out.write_char('"')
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
        assert!(events[2].contains(r#""ts":0.001,"#), "{}", events[2]);
        assert!(events[2 + KEPT].contains(&format!(r#""ts":{}.001,"#, KEPT + 5)));
    }
}
