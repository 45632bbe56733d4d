//! Reaching a neighbour's private memory with `process_vm_readv` and `process_vm_writev`.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use farside_core::{Result, error};
use rustix::process::{PTracer, set_ptracer};

use crate::contract::{Piece, Posted, RemoteAddress};
use crate::{Job, launch, log};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Get,
    Put,
}

/// The system calls, until the system first denies one.
pub(super) struct CrossMemory {
    denied: AtomicBool,
}

impl CrossMemory {
    pub(super) fn new() -> Self {
        // Under Yama this admits the launcher's descendants, our neighbours, and nobody else.
        // Without Yama it fails, and is not needed.
        if let Some(launcher) = launch::process() {
            let _ = set_ptracer(PTracer::ProcessID(launcher));
        }
        Self { denied: AtomicBool::new(false) }
    }

    pub(super) fn is_denied(&self) -> bool {
        // Relaxed: a stale value costs one more refused call.
        self.denied.load(Ordering::Relaxed)
    }

    pub(super) fn deny(&self) {
        self.denied.store(true, Ordering::Relaxed);
    }

    /// Copies between the local pieces and `remote`, in the process `pid`.
    ///
    /// # Safety
    /// For a get, the pieces are writable.
    pub(super) unsafe fn copy(
        &self,
        job: &Job,
        direction: Direction,
        pid: libc::pid_t,
        remote: RemoteAddress,
        local: &[Piece],
    ) -> Result<Posted> {
        if self.is_denied() {
            return Ok(Posted::Unsupported);
        }
        let len = local.iter().map(|piece| piece.len).sum();
        let theirs = libc::iovec { iov_base: remote.address as _, iov_len: len };
        let call = match direction {
            Direction::Get => libc::process_vm_readv,
            Direction::Put => libc::process_vm_writev,
        };
        // SAFETY: a piece is laid out as an `iovec`, and the kernel checks every address.
        let copied = unsafe { call(pid, local.as_ptr().cast(), local.len() as _, &theirs, 1, 0) };
        let cause = match usize::try_from(copied) {
            Ok(copied) if copied == len => return Ok(Posted::Accepted),
            Ok(_) => io::Error::from_raw_os_error(libc::EFAULT),
            Err(_) => io::Error::last_os_error(),
        };
        let RemoteAddress { peer, address, .. } = remote;
        match cause.raw_os_error() {
            Some(libc::ESRCH) => Err(job.death_of(peer)),
            Some(libc::EFAULT) => Err(error!(
                Buffer,
                "cannot copy {len} bytes at {address:#x} of rank {peer}: one side is not mapped \
                 or not writable"
            )),
            _ => {
                log!(job, Warn, Fallback, "process_vm_readv is denied, so agents copy: {cause}");
                self.deny();
                Ok(Posted::Unsupported)
            }
        }
    }
}
