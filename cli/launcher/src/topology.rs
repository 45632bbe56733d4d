//! How the CPUs that this process may use form cores, caches, NUMA nodes and sockets.

use std::collections::HashMap;
use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity};

/// A kind of hardware that CPUs share, from the smallest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names are hwloc's")]
pub enum Level {
    HwThread,
    Core,
    L1Cache,
    L2Cache,
    L3Cache,
    Numa,
    Socket,
    Machine,
}

impl Level {
    /// How many of these have a CPU that this process may use.
    pub fn count(self) -> usize {
        Topology::allowed().objects(self).len()
    }
}

/// CPUs, by the kernel's numbers.
pub type Cpus = Vec<usize>;

/// For each CPU and each [`Level`], a number that names the CPU's object at that level.
pub struct Topology(Vec<[usize; 8]>);

impl Topology {
    pub fn allowed() -> Self {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        Self::new((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(describe))
    }

    pub fn new(cpus: impl Iterator<Item = [usize; 8]>) -> Self {
        let mut cpus = Vec::from_iter(cpus);
        // Neighbours come together: by socket, then by each smaller level.
        cpus.sort_by(|a, b| a.iter().rev().cmp(b.iter().rev()));
        Self(cpus)
    }

    /// The CPUs of each object at this level, in order of their place in the machine.
    pub fn objects(&self, level: Level) -> Vec<Cpus> {
        let (mut objects, mut places) = (Vec::<Cpus>::new(), HashMap::new());
        for cpu in &self.0 {
            let place = *places.entry(cpu[level as usize]).or_insert(objects.len());
            objects.resize_with(places.len(), Vec::new);
            objects[place].push(cpu[Level::HwThread as usize]);
        }
        objects
    }

    pub fn restrict(&mut self, to: &[usize]) {
        self.0.retain(|cpu| to.contains(&cpu[Level::HwThread as usize]));
    }
}

/// What sysfs does not tell is taken to be the core's own, or else the socket's.
fn describe(cpu: usize) -> [usize; 8] {
    let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
    let first_number = |file: &str| -> Option<usize> {
        let text = fs::read_to_string(format!("{folder}/{file}")).ok()?;
        text.split([',', '-', '\n']).next()?.parse().ok()
    };
    let cache = |level| {
        let is_it = |at: &u8| first_number(&format!("cache/index{at}/level")) == Some(level);
        first_number(&format!("cache/index{}/shared_cpu_list", (0..6).find(is_it)?))
    };
    let mut entries = fs::read_dir(&folder).into_iter().flatten().flatten();
    let numa = entries.find_map(|it| it.file_name().to_str()?.strip_prefix("node")?.parse().ok());
    let core = first_number("topology/thread_siblings_list").unwrap_or(cpu);
    let socket = first_number("topology/physical_package_id").unwrap_or(0);
    let [l1, l2] = [1, 2].map(|level| cache(level).unwrap_or(core));
    [cpu, core, l1, l2, cache(3).unwrap_or(socket), numa.unwrap_or(socket), socket, 0]
}
