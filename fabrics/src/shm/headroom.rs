//! How much memory can still be committed.
//!
//! The kernel answers too large a `fallocate` on a memory file with the out-of-memory killer, not
//! with an error, so allocations ask here first.

use std::path::Path;
use std::{fs, io};

use parking_lot::Mutex;

use super::spare;

/// What is left for stacks, heaps and page tables when an allocation is refused.
const RESERVE: usize = 16 << 20;
/// The least and the most that a rank commits between two looks at what is available.
const LEAST_CREDIT: usize = 64 << 10;
const MOST_CREDIT: usize = 32 << 20;
/// Enough that start-up needs no look.
const FIRST_CREDIT: usize = 2 << 20;

/// One rank's claim on the memory that is left.
pub(super) struct Headroom {
    /// The ranks that draw on the same memory.
    sharers: usize,
    credit: Mutex<usize>,
}

impl Headroom {
    pub(super) fn new(sharers: usize) -> Self {
        Self { sharers, credit: Mutex::new(FIRST_CREDIT) }
    }

    /// How many of `wanted` bytes to commit before asking again. If they cannot all be had, fails
    /// with how many could.
    pub(super) fn grant(&self, wanted: usize) -> Result<usize, usize> {
        let mut credit = self.credit.lock();
        if wanted > *credit {
            let left = available().saturating_sub(RESERVE);
            if wanted > left {
                return Err(left);
            }
            // All ranks may have seen the same figure, and may all use their credit at once.
            *credit = (left / (2 * self.sharers)).clamp(LEAST_CREDIT, MOST_CREDIT);
        }
        let granted = wanted.min(*credit);
        *credit -= granted;
        Ok(granted)
    }
}

/// The least of what the machine and each enclosing control group have left.
fn available() -> usize {
    // A container with no `/proc` sees its own group at the root.
    let groups = read_to_string("/proc/self/cgroup").unwrap_or("0::/".into());
    let in_groups = groups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, files) = match controllers {
            "" => ("/sys/fs/cgroup", ["memory.max", "memory.current"]),
            "memory" => {
                ("/sys/fs/cgroup/memory", ["memory.limit_in_bytes", "memory.usage_in_bytes"])
            }
            _ => return None,
        };
        let ancestors = Path::new(path.trim_start_matches('/')).ancestors();
        ancestors.filter_map(|group| left_in_group(&Path::new(root).join(group), files)).min()
    });
    in_groups.chain(left_on_machine()).fold(most_on_machine(), usize::min)
}

/// A bound that needs no `/proc`. It counts the private memory of every process as available.
fn most_on_machine() -> usize {
    let machine = rustix::system::sysinfo();
    let units = (machine.totalram + machine.freeswap).saturating_sub(machine.sharedram);
    units as usize * machine.mem_unit as usize
}

fn left_on_machine() -> Option<usize> {
    let report = read_to_string("/proc/meminfo").ok()?;
    Some((field(&report, "MemAvailable:")? + field(&report, "SwapFree:").unwrap_or(0)) << 10)
}

fn left_in_group(group: &Path, [limit, usage]: [&str; 2]) -> Option<usize> {
    let read = |name| read_to_string(group.join(name)).ok();
    let number = |name| read(name)?.trim().parse::<usize>().ok();
    let (limit, usage, report) = (number(limit)?, number(usage)?, read("memory.stat")?);
    // The page cache counts as used, but gives way.
    let cache: usize =
        ["active_file", "inactive_file"].iter().filter_map(|name| field(&report, name)).sum();
    Some(limit.saturating_sub(usage.saturating_sub(cache)))
}

fn read_to_string(path: impl AsRef<Path>) -> io::Result<String> {
    spare::lend(|| fs::read_to_string(&path))
}

fn field(report: &str, name: &str) -> Option<usize> {
    report.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}
