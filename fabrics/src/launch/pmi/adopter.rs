//! The services of a rank whose launcher has none, or that has no launcher.
//!
//! When it first needs them, it starts `farside adopt`, which serves it as our launcher serves a rank.

use std::ffi::{CStr, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::OnceLock;

use farside_core::{Result, error};

use super::Pmi;
use crate::launch::{Launcher, Services};

/// It ends once this process has, and the jobs that it has spawned.
static ADOPTER: OnceLock<Result<(Pmi, Child)>> = OnceLock::new();

pub fn services() -> Result<&'static dyn Services> {
    ADOPTER.get_or_init(start).as_ref().map(|(pmi, _)| pmi as _).map_err(Clone::clone)
}

/// Tells it, if it runs, whether this process may now end without that being a failure.
pub fn set_finalized(is_finalized: bool) -> Result<()> {
    let Some(Ok((pmi, _))) = ADOPTER.get() else { return Ok(()) };
    if is_finalized { pmi.finalize() } else { pmi.resume() }
}

fn start() -> Result<(Pmi, Child)> {
    let command = beside_library().unwrap_or_else(|| "farside".into());
    let started = UnixStream::pair().and_then(|(ours, theirs)| {
        Ok((ours, Command::new(&command).arg("adopt").stdin(OwnedFd::from(theirs)).spawn()?))
    });
    let (socket, child) = started.map_err(|cause| {
        error!(Spawn, "this needs a launcher, and the command `farside` does not start: {cause}")
    })?;
    Ok((Pmi::over_socket(socket.into(), 0, 1)?, child))
}

/// The command of the installation that this library is a part of.
fn beside_library() -> Option<PathBuf> {
    // SAFETY: all zeros is a valid answer to fill in, whose name lives as long as this library.
    let library = unsafe {
        let mut found = std::mem::zeroed::<libc::Dl_info>();
        let is_found = libc::dladdr(beside_library as *const _, &mut found) != 0;
        is_found.then(|| CStr::from_ptr(found.dli_fname))?
    };
    let library = Path::new(OsStr::from_bytes(library.to_bytes())).canonicalize().ok()?;
    Some(library.parent()?.parent()?.join("bin/farside")).filter(|it| it.is_file())
}
