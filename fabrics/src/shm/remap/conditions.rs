//! When a program cannot tell that its pages have been replaced.

use std::fs;
use std::ops::Range;

use farside_core::arch::thread_token;
use farside_core::memcheck;
use rustix::param::page_size;

use super::maps::{self, Mapping};
use crate::shm::spare;

/// Remapping splits mappings, and must not bring a process near the kernel's limit of 65,530.
const MOST_MAPPINGS: usize = 8192;
/// The `VmFlags` that a copy would have too, or that change no behaviour: permissions, accounting,
/// soft-dirty tracking and advice on huge pages.
const ORDINARY_FLAGS: [&str; 11] =
    ["rd", "wr", "mr", "mw", "me", "ac", "nr", "sd", "hg", "nh", "mg"];

/// The parts of `pages` that are not yet in the file `inode`, or why they must stay as they are.
pub(super) fn parts_to_remap(
    pages: &Range<usize>,
    inode: u64,
) -> Result<Vec<Range<usize>>, &'static str> {
    let all = Mapping::parse_all(&maps::read("smaps").map_err(|_| "/proc cannot be read")?);
    let parts = Vec::from_iter(all.iter().filter_map(|it| it.within(pages)));
    let is_ours = |it: &Mapping| super::is_of(it, inode);
    let is_displaced = |it: &Mapping| is_ours(it) && it.offset != it.addresses.start as u64;
    let program = std::env::current_exe().unwrap_or_default();
    let is_ordinary = |it: &Mapping| {
        it.permissions == "rw-p"
            && (["", "[heap]"].contains(&&*it.path) || program.as_os_str() == &*it.path)
            && it.flags.split_whitespace().all(|flag| ORDINARY_FLAGS.contains(&flag))
    };
    // The kernel writes to the thread's control block, and this thread to its stack.
    let is_near = |address: usize| {
        (pages.start.saturating_sub(page_size())..pages.end + page_size()).contains(&address)
    };
    let refusals = [
        (memcheck::is_running(), "Valgrind would lose track of it"),
        (all.len() > MOST_MAPPINGS, "the process has too many mappings"),
        (may_be_pinned(&all), "a device may have pinned it"),
        (all.iter().any(is_displaced), "the program has moved remapped memory"),
        (is_near(thread_token()) || is_near((&raw const all).addr()), "the thread runs on it"),
        (
            parts.iter().map(|it| it.addresses.len()).sum::<usize>() < pages.len(),
            "it is not mapped",
        ),
        (!parts.iter().all(|it| is_ours(it) || is_ordinary(it)), "it is neither heap nor globals"),
    ];
    match refusals.into_iter().find(|it| it.0) {
        Some((_, why)) => Err(why),
        None => Ok(parts.into_iter().filter(|it| !is_ours(it)).map(|it| it.addresses).collect()),
    }
}

/// Whether a device or asynchronous I/O might hold on to some page of the process. RDMA counts the
/// pages that it pins. GPU drivers, AIO and `io_uring` need not, but show as mappings or open files.
pub(super) fn may_be_pinned(all: &[Mapping]) -> bool {
    const HARMLESS: [&str; 10] =
        ["shm/", "zero", "null", "full", "random", "urandom", "tty", "pts/", "ptmx", "console"];
    let is_device = |path: &str| match path.strip_prefix("/dev/") {
        Some(name) => !HARMLESS.iter().any(|it| name.starts_with(it)),
        None => ["[io_uring]", "/[aio]", "[vfio", "[iommufd]", "dmabuf"]
            .iter()
            .any(|it| path.contains(it)),
    };
    let has_device_open = || {
        let mut links = fs::read_dir("/proc/self/fd")?.map(|it| fs::read_link(it?.path()));
        Ok(links.any(|it| it.is_ok_and(|path| is_device(&path.to_string_lossy()))))
    };
    let status = maps::read("status").unwrap_or_default();
    let pinned = status.lines().find_map(|line| line.strip_prefix("VmPin:"));
    pinned.is_none_or(|it| it.trim() != "0 kB")
        || all.iter().any(|it| is_device(&it.path))
        || spare::lend(has_device_open).unwrap_or(true)
}
