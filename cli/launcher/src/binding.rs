//! Which CPUs each rank may use.
//!
//! By default ranks divide all the allowed cores among them instead of taking one each. That leaves
//! room for a rank's threads, and small jobs side by side do not crowd onto the first cores.
//!
//! Otherwise it is as in MPICH and Open MPI: *mapping* distributes the ranks over the objects of one
//! level, such as sockets, and *binding* gives each the next objects of another level there.

use std::io;

use crate::topology::{Cpus, Level, Topology};

/// How ranks are placed on the CPUs that the launcher may use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// What each rank is bound to.
    pub bind: Bind,
    /// The level that ranks are distributed over, and how many of its objects count as one.
    pub map: Option<(Level, usize)>,
    /// How many consecutive ranks each of those takes, where the default is one at a time.
    pub ranks_per_object: Option<usize>,
    /// Whether each takes its whole share of the ranks at once.
    pub fill: bool,
    /// How many cores each rank takes.
    pub cores_per_rank: Option<usize>,
    /// The cores that the job is confined to, counted from 0 among those allowed.
    pub cores: Option<Vec<usize>>,
    /// Whether `cores_per_rank` and `cores` count hardware threads instead.
    pub hwthreads: bool,
    /// Whether to print each rank's CPUs.
    pub report: bool,
}

/// What a rank is bound to.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Bind {
    /// What the rest of the placement implies, or else an even share of the cores.
    #[default]
    Auto,
    /// Nothing.
    None,
    /// This many objects of a level.
    To(Level, usize),
    /// One CPU, in the order of the kernel's numbers.
    RoundRobin,
    /// These CPUs, by the kernel's numbers, for each rank in turn.
    Lists(Vec<Cpus>),
}

impl Placement {
    /// The level that the options count as a core.
    pub fn core(&self) -> Level {
        let threads = self.hwthreads || matches!(self.bind, Bind::To(Level::HwThread, _));
        if threads { Level::HwThread } else { Level::Core }
    }

    /// The CPUs of each rank. Where there are too few, ranks share them.
    pub(crate) fn plan(&self, mut machine: Topology, ranks: usize) -> io::Result<Vec<Cpus>> {
        if let Some(wanted) = &self.cores {
            let cores = machine.objects(self.core());
            if let Some(core) = wanted.iter().find(|&&core| core >= cores.len()) {
                let count = cores.len();
                let why = format!("there is no core {core}: {count} may be used, counted from 0");
                return Err(io::Error::other(why));
            }
            machine.restrict(&Vec::from_iter(wanted.iter().flat_map(|&at| cores[at].clone())));
        }
        let mut all = machine.objects(Level::HwThread).concat();
        all.sort_unstable();
        let repeat = |sets: &[Cpus]| sets.iter().cycle().take(ranks).cloned().collect();
        let distribute = |level, width| self.distribute(&machine, ranks, level, width);
        Ok(match (&self.bind, self.cores_per_rank, self.map) {
            _ if all.is_empty() => Vec::new(),
            (Bind::None, ..) => repeat(&[all]),
            (Bind::RoundRobin, ..) => repeat(&Vec::from_iter(all.chunks(1).map(Vec::from))),
            (Bind::Lists(lists), ..) => match lists.iter().flatten().find(|it| !all.contains(it)) {
                Some(cpu) => return Err(io::Error::other(format!("CPU {cpu} may not be used"))),
                None => repeat(lists),
            },
            (_, Some(cores), _) => distribute(self.core(), cores),
            (&Bind::To(level, width), ..) => distribute(level, width),
            (Bind::Auto, _, Some((level, width)))
                if level != Level::Machine && (level > Level::Core || ranks <= all.len()) =>
            {
                distribute(level, width)
            }
            _ if self.cores.is_some() || ranks > all.len() => repeat(&[all]),
            _ => divide(&machine, ranks),
        })
    }

    /// Maps the ranks, and binds each to the next `width` objects of `level` where it lands.
    fn distribute(
        &self,
        machine: &Topology,
        ranks: usize,
        level: Level,
        width: usize,
    ) -> Vec<Cpus> {
        // A rank that takes several cores cannot be mapped to one.
        let fits = |&(map, group): &(Level, usize)| map > level || group >= width;
        let (map, group) = self.map.filter(fits).unwrap_or((Level::Machine, 1));
        let (units, objects) = (machine.objects(level), machine.objects(map));
        let units_in = |objects: &[Cpus]| {
            let cpus = objects.concat();
            Vec::from_iter(units.iter().filter(|unit| unit.iter().any(|cpu| cpus.contains(cpu))))
        };
        let domains = Vec::from_iter(objects.chunks(group).map(units_in));
        let share = if self.fill { ranks.div_ceil(domains.len()) } else { 1 };
        let run = self.ranks_per_object.unwrap_or(share);
        let mut next = vec![0; domains.len()];
        let place = |rank: usize| {
            let at = rank / run % domains.len();
            let (units, first) = (&domains[at], next[at]);
            let width = width.min(units.len());
            next[at] = (first + width) % units.len();
            units.iter().cycle().skip(first).take(width).copied().flatten().copied().collect()
        };
        (0..ranks).map(place).collect()
    }
}

/// Shares out whole cores if there are enough, or else hardware threads.
fn divide(machine: &Topology, ranks: usize) -> Vec<Cpus> {
    let mut units = machine.objects(Level::Core);
    if units.len() < ranks {
        units = machine.objects(Level::HwThread);
    }
    let start = |rank| rank * units.len() / ranks;
    (0..ranks).map(|rank| units[start(rank)..start(rank + 1)].concat()).collect()
}

/// CPUs as the kernel lists them, such as `0-3,8`.
pub fn describe(cpus: &[usize]) -> String {
    let mut cpus = cpus.to_vec();
    cpus.sort_unstable();
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On two sockets of two cores of two threads, numbered alternately as firmware often does.
    fn plan(map: &str, bind: &str, ranks: usize) -> String {
        let cpu = |n| [n, n % 4, n % 4, n % 4, n % 2, n % 2, n % 2, 0];
        let mut placement = Placement::default();
        (!map.is_empty()).then(|| placement.map_by(map).unwrap());
        (!bind.is_empty()).then(|| placement.bind_to(bind).unwrap());
        let plan = placement.plan(Topology::new((0..8).map(cpu)), ranks).unwrap();
        Vec::from_iter(plan.iter().map(|cpus| describe(cpus))).join(" ")
    }

    #[test]
    fn ranks_get_whole_neighbouring_cores_while_they_last() {
        assert_eq!(plan("", "", 2), "0,2,4,6 1,3,5,7");
        assert_eq!(plan("", "", 3), "0,4 2,6 1,3,5,7");
        assert_eq!(plan("", "", 8), "0 4 2 6 1 5 3 7");
        assert_eq!(plan("", "", 9), ["0-7"; 9].join(" "));
    }

    #[test]
    fn mapping_and_binding_are_the_peers() {
        for (map, bind, expected) in [
            ("", "socket", "0,2,4,6 1,3,5,7 0,2,4,6"),
            ("", "numa", "0,2,4,6 1,3,5,7 0,2,4,6"),
            ("", "core", "0,4 2,6 1,5"),
            ("", "hwthread", "0 4 2"),
            ("", "core:2", "0,2,4,6 1,3,5,7 0,2,4,6"),
            ("", "rr", "0 1 2"),
            ("", "user:0+2,5", "0,2 5 0,2"),
            ("socket", "", "0,2,4,6 1,3,5,7 0,2,4,6"),
            ("socket", "core", "0,4 1,5 2,6"),
            ("core", "socket", "0,2,4,6 0,2,4,6 1,3,5,7"),
            ("core", "hwthread", "0 2 1"),
            ("ppr:2:socket", "core", "0,4 2,6 1,5"),
            ("core:PE=2", "", "0,2,4,6 1,3,5,7 0,2,4,6"),
            ("slot:pe=2:hwtcpus", "", "0,4 2,6 1,5"),
            ("pe-list=1-2", "", "1-2,5-6 1-2,5-6 1-2,5-6"),
            ("pe-list=1-2:ordered", "", "2,6 1,5 2,6"),
        ] {
            assert_eq!(plan(map, bind, 3), expected, "--map-by {map} --bind-to {bind}");
        }
    }
}
