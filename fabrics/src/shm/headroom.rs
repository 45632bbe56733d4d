//! How much memory can still be committed.
//!
//! The kernel answers too large a `fallocate` on a memory file with the out-of-memory killer, not
//! with an error, so large allocations ask here first.

use std::fs::read_to_string;
use std::path::Path;

/// The least of what the machine and each enclosing control group have left.
pub(super) fn available() -> usize {
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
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
    in_groups.chain(left_on_machine()).min().unwrap_or(usize::MAX)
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

fn field(report: &str, name: &str) -> Option<usize> {
    report.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}
