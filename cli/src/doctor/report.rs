//! The report that rank 0 prints. Its length does not grow with the job.

use std::collections::BTreeMap;
use std::fmt;

use farside_core::{Rank, settings};
use farside_fabrics::Job;

use super::findings::{Facts, Outcome, Speed};
use super::schedule::Pair;
use crate::VERSION;
use crate::info::{group, wrap};

/// The most hosts, and the most entries under one heading, that are written out.
const MOST_LISTED: usize = 6;
/// A pair stands out if it is this many times slower than the median.
const OUTLIER: f64 = 3.0;

pub(super) struct Report<'a> {
    job: &'a Job,
    is_sample: bool,
    /// Why no network started.
    refusal: Option<String>,
    ranks: BTreeMap<Rank, Facts>,
    pairs: Vec<(Pair, Outcome)>,
}

impl<'a> Report<'a> {
    pub(super) fn new(job: &'a Job, is_sample: bool, refusal: Option<String>) -> Self {
        Self { job, is_sample, refusal, ranks: BTreeMap::new(), pairs: Vec::new() }
    }

    pub(super) fn add_rank(&mut self, rank: Rank, facts: Facts) {
        self.ranks.insert(rank, facts);
    }

    pub(super) fn add_pair(&mut self, pair: Pair, outcome: Outcome) {
        self.pairs.push((pair, outcome));
    }

    pub(super) fn has_problems(&self) -> bool {
        !self.problems().is_empty()
    }

    fn problems(&self) -> Vec<String> {
        let failures = self.pairs.iter().filter_map(|(pair, outcome)| match outcome {
            Outcome::Failed(why) => Some(format!("{}: {why}", self.name(*pair))),
            _ => None,
        });
        self.refusal.iter().cloned().chain(failures).collect()
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = self.by_hosts(|facts| facts.warnings.clone());
        let far = self.speeds(false);
        let [latency, bandwidth] = [spread(&far, |it| it.put), spread(&far, |it| it.bandwidth)];
        let is_slow = |speed: &Speed| {
            speed.put > OUTLIER * latency[1] || OUTLIER * speed.bandwidth < bandwidth[1]
        };
        warnings.extend(far.iter().filter(|(_, speed)| is_slow(speed)).map(|(pair, speed)| {
            format!(
                "{}: {:.1} us and {:.2} GB/s is far behind the other pairs. Check their links, and \
                 what else runs there.",
                self.name(*pair),
                speed.put * 1e6,
                speed.bandwidth / 1e9
            )
        }));
        let unknown =
            settings::environment().filter_map(|(name, _)| settings::warn_if_unknown(&name));
        warnings.into_iter().chain(unknown).collect()
    }

    fn name(&self, pair: Pair) -> String {
        pair.map(|rank| format!("rank {rank} on {}", self.ranks[&rank].host)).join(" and ")
    }

    /// Each text that some ranks have, once, after the hosts that it holds for.
    fn by_hosts(&self, texts: impl Fn(&Facts) -> Vec<String>) -> Vec<String> {
        let all = self
            .ranks
            .values()
            .flat_map(|it| texts(it).into_iter().map(|text| (text, it.host.as_str())));
        let line = |(text, mut hosts): (String, Vec<&str>)| {
            hosts.sort_unstable();
            hosts.dedup();
            let more = hosts.len().saturating_sub(MOST_LISTED);
            let rest = if more == 0 { String::new() } else { format!(" and {more} more") };
            format!("{}{rest}: {text}", hosts[..hosts.len() - more].join(", "))
        };
        group(all).into_iter().map(line).collect()
    }

    /// Of the pairs that passed, those within a node or else the others.
    fn speeds(&self, within: bool) -> Vec<(Pair, Speed)> {
        let passed = self.outcomes(within).filter_map(|(pair, outcome)| match outcome {
            Outcome::Passed(speed) => Some((*pair, *speed)),
            _ => None,
        });
        passed.collect()
    }

    fn outcomes(&self, within: bool) -> impl Iterator<Item = &(Pair, Outcome)> {
        let node = |rank| self.job.node_of(rank);
        self.pairs.iter().filter(move |([one, other], _)| (node(*one) == node(*other)) == within)
    }

    fn write_pairs(&self, f: &mut fmt::Formatter, within: bool) -> fmt::Result {
        let (count, speeds) = (self.outcomes(within).count(), self.speeds(within));
        if count == 0 {
            return Ok(());
        }
        let skipped =
            self.outcomes(within).filter(|(_, it)| matches!(it, Outcome::Skipped)).count();
        let heading = match (within, self.is_sample) {
            (true, _) => "Within nodes",
            (false, false) => "Between nodes",
            (false, true) => "Between nodes, a sample",
        };
        write!(
            f,
            "\n{heading}: {} of {count} pairs passed puts, gets, atomics and messages",
            speeds.len()
        )?;
        if skipped != 0 {
            write!(f, "; {skipped} were not tried, after a failure")?;
        }
        writeln!(f)?;
        if speeds.is_empty() {
            return Ok(());
        }
        writeln!(f, "  {:32}{:>10}{:>10}{:>10}", "", "least", "median", "most")?;
        for (row, [least, median, most]) in [
            ("8-byte put and flush, us", spread(&speeds, |it| it.put * 1e6)),
            ("Fetch-add and flush, us", spread(&speeds, |it| it.fetch_add * 1e6)),
            ("Message there and back, us", spread(&speeds, |it| it.message * 1e6)),
            ("1 MiB put and flush, GB/s", spread(&speeds, |it| it.bandwidth / 1e9)),
        ] {
            writeln!(f, "  {row:32}{least:10.2}{median:10.2}{most:10.2}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self { job, .. }, system) = (self, rustix::system::uname());
        let [kernel, machine] = [system.release(), system.machine()].map(|it| it.to_string_lossy());
        let pretend = if job.settings.ranks_per_node.is_some() { "pretend " } else { "" };
        writeln!(f, "Farside {VERSION} on Linux {kernel}, {machine}")?;
        writeln!(f, "Ranks: {}, {pretend}nodes: {}", job.size, job.node_count())?;
        let given = settings::environment().map(|(name, text)| format!("{name}={text}"));
        write_list(f, "Settings", given.collect())?;
        write_list(f, "Devices", self.by_hosts(|it| vec![it.device.clone()]))?;
        write_list(f, "Locked memory", self.by_hosts(|it| vec![it.locked_memory.clone()]))?;
        self.write_pairs(f, true)?;
        self.write_pairs(f, false)?;
        write_list(f, "Warnings", self.warnings())?;
        write_list(f, "Problems", self.problems())?;
        match self.problems().len() {
            0 if self.pairs.is_empty() => write!(f, "\nNothing was tried: that takes two ranks."),
            0 => write!(f, "\nNo problem was found."),
            count => write!(f, "\nProblems found: {count}."),
        }
    }
}

fn write_list(f: &mut fmt::Formatter, heading: &str, entries: Vec<String>) -> fmt::Result {
    if !entries.is_empty() {
        writeln!(f, "\n{heading}")?;
    }
    entries.iter().take(MOST_LISTED).try_for_each(|entry| wrap(f, "  - ", entry))?;
    match entries.len().saturating_sub(MOST_LISTED) {
        0 => Ok(()),
        more => writeln!(f, "  and {more} more"),
    }
}

/// The least, the median and the greatest, or zeros.
fn spread(speeds: &[(Pair, Speed)], figure: impl Fn(&Speed) -> f64) -> [f64; 3] {
    let mut figures = Vec::from_iter(speeds.iter().map(|(_, speed)| figure(speed)));
    figures.sort_by(f64::total_cmp);
    [figures.first(), figures.get(figures.len() / 2), figures.last()].map(|it| *it.unwrap_or(&0.0))
}
