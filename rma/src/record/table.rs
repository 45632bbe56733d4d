//! The statistics of one rank or of several, and how they are printed.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::ops::AddAssign;
use std::time::Duration;

use farside_core::words;

use super::path::PathText;

/// How many kinds of call, pieces of advice and rows are printed. Those that took most time come first.
const MOST_CALLS: usize = 4;
const MOST_ADVICE: usize = 5;
const MOST_ROWS: usize = 24;

#[derive(Clone, Copy, Default)]
pub(super) struct Counters {
    pub calls: u64,
    pub bytes: u64,
    pub time: Duration,
}

impl AddAssign for Counters {
    fn add_assign(&mut self, more: Self) {
        self.calls += more.calls;
        self.bytes += more.bytes;
        self.time += more.time;
    }
}

/// A window, a call, a route, a fabric, and any advice. No field has a tab or a line break, since a
/// window's name is escaped.
type Key = Vec<String>;

/// Counters by window, call, route and fabric.
#[derive(Default)]
pub struct Table(BTreeMap<Key, Counters>);

impl Table {
    pub(super) fn add(&mut self, window: &str, call: &str, path: PathText, counters: Counters) {
        let key =
            [window.into(), call.into(), path.route, path.fabric].into_iter().chain(path.advice);
        *self.0.entry(key.collect()).or_default() += counters;
    }

    /// Waits belong to no window, and have the empty key.
    pub(super) fn add_waits(&mut self, counters: Counters) {
        *self.0.entry(Key::new()).or_default() += counters;
    }

    /// The table as text for another rank to [`Self::merge`].
    pub fn encode(&self) -> String {
        let line = |(key, Counters { calls, bytes, time }): (&Key, &Counters)| {
            let key: String = key.iter().flat_map(|field| ["\t", field]).collect();
            format!("{calls}\t{bytes}\t{}{key}\n", time.as_nanos())
        };
        self.0.iter().map(line).collect()
    }

    /// Adds another rank's table.
    pub fn merge(&mut self, encoded: &str) {
        for mut fields in encoded.lines().map(|line| line.split('\t')) {
            let [calls, bytes, nanos] =
                [(); 3].map(|()| fields.next().and_then(|it| it.parse().ok()).unwrap_or(0));
            let counters = Counters { calls, bytes, time: Duration::from_nanos(nanos) };
            *self.0.entry(fields.map(String::from).collect()).or_default() += counters;
        }
    }

    /// The counters of calls, summed by each of the groups that their key is in, the costliest first.
    fn grouped<'a, G: Ord, I: IntoIterator<Item = G>>(
        &'a self,
        groups: impl Fn(&'a Key) -> I,
    ) -> Vec<(G, Counters)> {
        let mut sums = BTreeMap::<_, Counters>::new();
        for (key, &counters) in self.0.iter().filter(|(key, _)| key.len() >= 4) {
            groups(key).into_iter().for_each(|group| *sums.entry(group).or_default() += counters);
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|(_, it)| std::cmp::Reverse(it.time));
        sums
    }

    fn total(&self, wanted: impl Fn(&Key) -> bool) -> Counters {
        self.grouped(|key| wanted(key).then_some(()))
            .first()
            .map_or_else(Counters::default, |it| it.1)
    }

    /// What would make the calls faster, with the time that those take which it applies to.
    fn advice(&self) -> Vec<(String, Duration)> {
        let word = |(why, Counters { calls, time, .. }): (&String, _)| {
            let windows = self.grouped(|key| key[4..].contains(why).then_some(&key[0]));
            let others = match windows.len() - 1 {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            (format!("{calls} in {}{others}: {why}", windows[0].0), time)
        };
        let mut advice = Vec::from_iter(self.grouped(|key| &key[4..]).into_iter().map(word));
        let (far, flushes) = (
            self.total(|key| !["", "shm"].contains(&&*key[3])),
            self.total(|key| key[1] == "flush"),
        );
        if far.calls >= 1000 && flushes.calls * 2 > self.total(|key| !key[2].is_empty()).calls {
            let why = "most operations have a flush of their own, which is a round trip between nodes. Start many, and flush once.";
            advice.push((format!("{} flushes: {why}", flushes.calls), flushes.time));
        }
        advice.sort_by_key(|it| std::cmp::Reverse(it.1));
        advice
    }

    fn write_summary(&self, out: &mut Formatter) -> fmt::Result {
        let calls = self.grouped(|key| [&key[1]]);
        let costliest = calls
            .iter()
            .take(MOST_CALLS)
            .map(|(call, it)| format!("{call} {}", words::time(it.time)));
        write!(out, "  One-sided calls: {}", words::time(self.total(|_| true).time))?;
        if !calls.is_empty() {
            write!(out, ", of which {}", Vec::from_iter(costliest).join(", "))?;
        }
        let waits = self.0.get(&Key::new()).map_or(Duration::ZERO, |counters| counters.time);
        write!(
            out,
            "\n  Waiting for other ranks, in those and in messages and collectives: {}",
            words::time(waits)
        )?;
        let advice = self.advice();
        write!(
            out,
            "\n  What to change:{}",
            if advice.is_empty() {
                " nothing; every operation took its fastest route."
            } else {
                ""
            }
        )?;
        advice
            .iter()
            .take(MOST_ADVICE)
            .try_for_each(|(text, time)| write!(out, "\n    {} for {text}", words::time(*time)))
    }

    fn write_rows(&self, out: &mut Formatter) -> fmt::Result {
        let mut rows = self.grouped(|key| [&key[..4]]);
        let rest = rows.split_off(rows.len().min(MOST_ROWS));
        let mut lines =
            vec![["window", "call", "route", "fabric", "calls", "bytes", "time"].map(String::from)];
        for (key, Counters { calls, bytes, time }) in rows {
            let window = key[0].strip_prefix("window ").unwrap_or(&key[0]).into();
            let [call, route, fabric] = [1, 2, 3].map(|index| key[index].clone());
            // A synchronisation has no route.
            let bytes = if route.is_empty() { String::new() } else { bytes.to_string() };
            lines.push([window, call, route, fabric, calls.to_string(), bytes, words::time(time)]);
        }
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
        let widths: [usize; 7] = std::array::from_fn(|column| width(column).unwrap_or(0));
        for line in lines.iter().filter(|_| lines.len() > 1) {
            writeln!(out)?;
            for (column, (cell, width)) in line.iter().zip(widths).enumerate() {
                if column < 4 {
                    write!(out, "  {cell:width$}")
                } else {
                    write!(out, "  {cell:>width$}")
                }?;
            }
        }
        if rest.is_empty() {
            return Ok(());
        }
        write!(
            out,
            "\n  {} more rows took {}.",
            rest.len(),
            words::time(rest.iter().map(|it| it.1.time).sum())
        )
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.write_summary(out).and_then(|()| self.write_rows(out))
    }
}
