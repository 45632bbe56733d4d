//! The statistics of one rank or of several, and how they are printed.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::ops::AddAssign;
use std::time::Duration;

use farside_core::words;

use super::path::PathText;

/// Of more windows, those that took least time are printed as one.
const MOST_WINDOWS: usize = 24;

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

    /// The counters of calls, with the windows in order of the time that they took.
    fn by_window(&self) -> Vec<(usize, &str, &[String], Counters)> {
        let calls = || self.0.iter().filter(|(key, _)| key.len() >= 4);
        let mut times = BTreeMap::<&str, Duration>::new();
        calls().for_each(|(key, counters)| *times.entry(&key[0]).or_default() += counters.time);
        let mut windows = Vec::from_iter(times.keys().copied());
        windows.sort_by_key(|window| std::cmp::Reverse(times[window]));
        windows.truncate(MOST_WINDOWS);
        let place = |name: &str| windows.iter().position(|&it| it == name);
        let rows = calls().map(|(key, &counters)| match place(&key[0]) {
            Some(place) => (place, windows[place], &key[1..], counters),
            None => (MOST_WINDOWS, "other windows", &key[1..], counters),
        });
        rows.collect()
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let (mut rows, mut advice) = (BTreeMap::<_, Counters>::new(), BTreeMap::<_, u64>::new());
        for (place, window, key, counters) in self.by_window() {
            let (columns, reasons) = key.split_at(3);
            // Operations come before synchronisations, which have no route.
            *rows.entry((place, window, columns[1].is_empty(), columns)).or_default() += counters;
            reasons
                .iter()
                .for_each(|it| *advice.entry((place, window, it)).or_default() += counters.calls);
        }

        let mut lines =
            vec![["window", "call", "route", "fabric", "calls", "bytes", "time"].map(String::from)];
        for ((_, window, is_sync, columns), Counters { calls, bytes, time }) in rows {
            let window = window.strip_prefix("window ").unwrap_or(window).into();
            let [call, route, fabric] = [0, 1, 2].map(|index| columns[index].clone());
            let bytes = if is_sync { String::new() } else { bytes.to_string() };
            lines.push([window, call, route, fabric, calls.to_string(), bytes, words::time(time)]);
        }
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
        let widths: [usize; 7] = std::array::from_fn(|column| width(column).unwrap_or(0));
        for line in &lines {
            for (column, (cell, width)) in line.iter().zip(widths).enumerate() {
                if column < 4 {
                    write!(out, "  {cell:width$}")
                } else {
                    write!(out, "  {cell:>width$}")
                }?;
            }
            writeln!(out)?;
        }

        let waits = self.0.get(&Key::new()).map_or(Duration::ZERO, |counters| counters.time);
        write!(
            out,
            "  Waiting for other ranks, here and in messages and collectives: {}",
            words::time(waits)
        )?;
        if !advice.is_empty() {
            write!(out, "\n  Operations that left the fast route:")?;
        }
        advice.iter().try_for_each(|((_, window, why), calls)| {
            write!(out, "\n    {calls} in {window}: {why}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_windows_fold_into_one_row_and_lose_no_call() {
        let mut own = Table::default();
        for index in 0..100 {
            let counters = Counters { calls: 1, bytes: 0, time: Duration::from_micros(index) };
            own.add(&format!("window {index}"), "fence", PathText::default(), counters);
        }
        let mut all = Table::default();
        (0..2).for_each(|_| all.merge(&own.encode()));
        let text = all.to_string();
        let rows = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace())));
        assert_eq!(rows[1], ["99", "fence", "2", "198", "us"]);
        assert_eq!(rows[1 + MOST_WINDOWS][..4], ["other", "windows", "fence", "152"]);
    }
}
