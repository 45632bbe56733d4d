//! Explaining a failure to pin memory.

use std::fmt::Display;
use std::io;

use farside_core::{Error, error};
use rustix::process::{Resource, getrlimit};

/// The error for a call that pins memory and failed. `what` completes "cannot ...".
pub(super) fn explain(what: impl Display, cause: io::Error) -> Error {
    let refused = matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN));
    match getrlimit(Resource::Memlock).current {
        Some(limit) if refused => error!(
            NoMem,
            "cannot {what}: {cause}. The locked-memory limit is {} KiB; raise it with `ulimit -l \
             unlimited`, with memlock in /etc/security/limits.conf, or with LimitMEMLOCK for the \
             launcher's daemon",
            limit / 1024
        ),
        _ => error!(NoMem, "cannot {what}: {cause}"),
    }
}
