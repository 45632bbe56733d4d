//! Which CPUs each rank may use.
//!
//! Ranks divide all the allowed cores among them instead of taking one each. That leaves room for
//! a rank's threads, and small jobs side by side do not crowd onto the first cores.

use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity};

/// Sorts by socket, then by core.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cpu {
    socket: usize,
    core: usize,
    number: usize,
}

/// A set of CPUs for each rank, or none if there are more ranks than CPUs.
pub fn plan(ranks: usize) -> Vec<CpuSet> {
    let Ok(allowed) = sched_getaffinity(None) else { return Vec::new() };
    let cpus = (0..CpuSet::MAX_CPU).filter(|&number| allowed.is_set(number)).map(|number| Cpu {
        socket: topology(number, "physical_package_id").unwrap_or(0),
        core: topology(number, "thread_siblings_list").unwrap_or(number),
        number,
    });
    let to_set = |share: Vec<usize>| {
        let mut set = CpuSet::new();
        share.into_iter().for_each(|number| set.set(number));
        set
    };
    divide(cpus.collect(), ranks).into_iter().map(to_set).collect()
}

/// The first number in one of a CPU's topology files.
fn topology(cpu: usize, file: &str) -> Option<usize> {
    let text = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}"));
    text.ok()?.split([',', '-', '\n']).next()?.parse().ok()
}

/// Shares out whole cores if there are enough, or else hardware threads.
fn divide(mut cpus: Vec<Cpu>, ranks: usize) -> Vec<Vec<usize>> {
    if cpus.len() < ranks {
        return Vec::new();
    }
    cpus.sort();
    let mut units: Vec<&[Cpu]> = cpus.chunk_by(|a, b| a.core == b.core).collect();
    if units.len() < ranks {
        units = cpus.chunks(1).collect();
    }
    let start = |rank| rank * units.len() / ranks;
    let share = |rank| units[start(rank)..start(rank + 1)].concat();
    (0..ranks).map(|rank| share(rank).iter().map(|cpu| cpu.number).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_get_whole_neighbouring_cores_while_they_last() {
        // Two sockets of two cores of two threads, numbered alternately as firmware often does.
        let cpus = || (0..8).map(|number| Cpu { socket: number % 2, core: number % 4, number });
        let shares = |ranks| divide(cpus().collect(), ranks);
        assert_eq!(shares(2), [[0, 4, 2, 6], [1, 5, 3, 7]]);
        assert_eq!(shares(3), [vec![0, 4], vec![2, 6], vec![1, 5, 3, 7]]);
        assert_eq!(shares(8), [[0], [4], [2], [6], [1], [5], [3], [7]]);
        assert!(shares(9).is_empty());
    }
}
