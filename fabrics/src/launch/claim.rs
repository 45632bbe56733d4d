//! Tells a rank from a program that a rank has started.
//!
//! Both inherit the launcher's variables, and so does a rank behind a wrapper script. Changing the
//! environment would race with other threads, so a process that has joined a job holds a named
//! descriptor instead, which its descendants look for in `/proc`.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{env, fs, iter};

use farside_core::{Result, error};
use rustix::fs::{MemfdFlags, memfd_create};

const NAME: &str = "farside-rank";

static CLAIM: OnceLock<OwnedFd> = OnceLock::new();

/// Marks this process, for the rest of its life, as the rank that its variables describe.
pub fn hold() -> Result<()> {
    let claim = memfd_create(NAME, MemfdFlags::CLOEXEC)
        .map_err(|cause| error!(Other, "cannot create a memory file: {cause}"))?;
    CLAIM.get_or_init(|| claim);
    Ok(())
}

pub fn is_held() -> bool {
    CLAIM.get().is_some()
}

/// Whether a process between the launcher and this one is the rank that `variables` describe.
///
/// The launcher is the process `server`, or else the first that started with other values.
pub fn is_held_by_ancestor(variables: &[&str], server: Option<u32>) -> bool {
    ancestors()
        .take_while(|&pid| Some(pid) != server && shares_values(pid, variables))
        .any(holds_claim)
}

/// The launcher, behind any wrapper scripts: the first ancestor that started with other values.
pub fn launcher(variables: &[&str]) -> Option<u32> {
    let is_launched = variables.iter().any(|name| env::var_os(name).is_some());
    ancestors().find(|&pid| !is_launched || !shares_values(pid, variables))
}

/// This process's parent, its parent and so on.
pub fn ancestors() -> impl Iterator<Item = u32> {
    iter::successors(Some(std::os::unix::process::parent_id()), |pid| {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
    })
}

fn shares_values(pid: u32, variables: &[&str]) -> bool {
    let theirs = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    variables.iter().all(|name| {
        let value = theirs
            .split(|&byte| byte == 0)
            .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        value == env::var_os(name).as_deref().map(OsStrExt::as_bytes)
    })
}

fn holds_claim(pid: u32) -> bool {
    let claim = format!("/memfd:{NAME} (deleted)");
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|entry| fs::read_link(entry.path()).is_ok_and(|to| to.as_os_str() == &*claim))
}
