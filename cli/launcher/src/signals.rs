//! The signals that the launcher passes on, and the names of all.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{fmt, io};

use libc::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use rustix::process::Signal;

use crate::sys;

const FORWARDED: [i32; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT];

/// While this lives, signals queue here instead of taking effect.
pub struct Signals(OwnedFd);

impl Signals {
    pub fn intercept() -> io::Result<Self> {
        sys::keep_exit_statuses();
        // Under `nohup`, a hang-up must stay harmless.
        let signals = &FORWARDED[usize::from(sys::is_ignored(SIGHUP))..];
        let queue = sys::signal_queue(signals)?;
        sys::mask_signals(libc::SIG_BLOCK, signals);
        Ok(Self(queue))
    }

    pub fn take(&self) -> Option<Signal> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record).ok()?;
        Signal::from_named_raw(i32::from_ne_bytes(*record.first_chunk()?))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        sys::mask_signals(libc::SIG_UNBLOCK, &FORWARDED);
    }
}

/// Displays as `signal 9 (SIGKILL)`.
pub struct Name(pub i32);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        macro_rules! names {
            ($($name:ident)+) => {
                match self.0 {
                    $(libc::$name => write!(f, "signal {} ({})", self.0, stringify!($name)),)+
                    other => write!(f, "signal {other}"),
                }
            };
        }
        names!(
            SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV
            SIGUSR2 SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGIO SIGSYS
        )
    }
}
