//! Ranks, times and sizes, as messages to the user spell them.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use crate::Rank;

/// A set of ranks, shown as `rank 3` or `ranks 0-2, 5`. A long list is cut short.
#[derive(Clone, Debug, Default)]
pub struct Ranks(Vec<Rank>);

impl Ranks {
    const MOST_RUNS: usize = 16;

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The ranks as the subject of a verb, which is given in the singular and the plural.
    pub fn doing(&self, [one, several]: [&str; 2]) -> String {
        format!("{self} {}", if self.0.len() == 1 { one } else { several })
    }
}

impl FromIterator<Rank> for Ranks {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        let mut ranks = Vec::from_iter(ranks);
        ranks.sort_unstable();
        ranks.dedup();
        Self(ranks)
    }
}

impl Display for Ranks {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(["no rank", "rank", "ranks"][self.0.len().min(2)])?;
        let mut runs = self.0.chunk_by(|&a, &b| a + 1 == b);
        for (index, run) in runs.by_ref().take(Self::MOST_RUNS).enumerate() {
            write!(out, "{} {}", if index == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(out, "-{last}")?;
            }
        }
        match runs.map(<[_]>::len).sum() {
            0usize => Ok(()),
            rest => write!(out, " and {rest} more"),
        }
    }
}

/// A time to about three digits, such as `250 ms` or `61.5 s`.
pub fn time(time: Duration) -> String {
    scaled(time.as_nanos() as f64, 1000.0, &["ns", "us", "ms", "s"])
}

fn scaled(mut value: f64, step: f64, mut units: &[&str]) -> String {
    let smallest = units[0];
    while value >= step && units.len() > 1 {
        (value, units) = (value / step, &units[1..]);
    }
    let decimals = usize::from(value < 100.0 && units[0] != smallest);
    format!("{value:.decimals$} {}", units[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_listed_in_runs_and_cut_short() {
        let spell = |ranks: &[Rank]| Ranks::from_iter(ranks.to_vec()).doing(["waits", "wait"]);
        assert_eq!(spell(&[3, 3]), "rank 3 waits");
        assert_eq!(spell(&[5, 1, 0, 2, 8, 7]), "ranks 0-2, 5, 7-8 wait");
        let odd = Ranks::from_iter((1..100).step_by(2)).to_string();
        assert!(odd.ends_with("29, 31 and 34 more"), "{odd}");
    }

    #[test]
    fn times_take_a_fitting_unit() {
        let times = [12, 1500, 250_000_000, 7_200_000_000_000].map(Duration::from_nanos);
        assert_eq!(times.map(time), ["12 ns", "1.5 us", "250 ms", "7200 s"]);
    }
}
