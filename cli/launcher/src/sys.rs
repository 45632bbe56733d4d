//! The system calls that have no safe wrapper, and `poll`.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::ptr;
use std::time::Duration;

use libc::c_int;
use rustix::event::{PollFd, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};

/// Linux's number on every architecture that Rust supports. The `libc` crate lacks it.
const F_SETSIG: c_int = 10;

/// What a rank's process does to itself before it runs its program.
pub struct RankSetup {
    pub socket: UnixStream,
    /// The number that `socket` takes over. We own it, and it closes on exec.
    pub slot: RawFd,
    pub cpus: Option<CpuSet>,
    pub descriptor_limit: Rlimit,
}

impl RankSetup {
    pub fn spawn(self, mut command: Command) -> io::Result<Child> {
        let launcher = process::getpid();
        let setup = move || {
            // SAFETY: nothing in the child uses what `slot` held.
            check(unsafe { libc::dup2(self.socket.as_raw_fd(), self.slot) })?;
            mask_signals(libc::SIG_SETMASK, &[]);
            leave_terminal();
            process::setrlimit(Resource::Nofile, self.descriptor_limit)?;
            if let Some(cpus) = &self.cpus {
                // A sandbox may forbid it, and the job is right without.
                _ = sched_setaffinity(None, cpus);
            }
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() == Some(launcher) { Ok(()) } else { Err(Errno::SRCH.into()) }
        };
        // SAFETY: `setup` only makes system calls: it neither allocates nor locks.
        unsafe { command.pre_exec(setup) }.spawn()
    }
}

/// Gives up the controlling terminal, if there is one, so that opening `/dev/tty` fails at once.
/// Ranks are not the foreground process group, and a read from it would stop them all for ever.
fn leave_terminal() {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    if let Ok(terminal) = rustix::fs::open(c"/dev/tty", flags, Mode::empty()) {
        // SAFETY: the descriptor is open, and this request takes no argument.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
}

/// The local time, as in `Tue Mar  3 15:02:09 2026`.
pub fn local_time() -> String {
    let mut text = [0_u8; 26];
    // SAFETY: `time` accepts a null pointer, and `ctime_r` writes at most 26 bytes.
    unsafe { libc::ctime_r(&libc::time(ptr::null_mut()), text.as_mut_ptr().cast()) };
    CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().trim_end().into()
}

/// Has the kernel kill a process group when the result is closed, even by our own sudden death.
///
/// Each of two connected sockets asks for `SIGKILL` as its I/O signal, and the only I/O that
/// either ever sees is the other closing.
pub fn kill_group_on_close(group: Pid) -> io::Result<[UnixStream; 2]> {
    let ends: [UnixStream; 2] = UnixStream::pair()?.into();
    let owner = -group.as_raw_nonzero().get();
    let steps =
        [(libc::F_SETOWN, owner), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
    for end in &ends {
        for (command, value) in steps {
            // SAFETY: the descriptor is open, and each of these commands takes an integer.
            check(unsafe { libc::fcntl(end.as_raw_fd(), command, value) })?;
        }
    }
    Ok(ends)
}

/// Gives the calling thread a copy of the table of descriptors, which only the threads that it
/// starts will share.
///
/// # Safety
/// From now on no descriptor passes between those threads and the others, and none that is open
/// already is closed by one side while the other uses it.
pub unsafe fn unshare_descriptors() -> io::Result<()> {
    let (none, flags) = (libc::c_uint::MAX, libc::CLOSE_RANGE_UNSHARE);
    // Containers forbid `unshare`, and kernels before 5.9 lack `close_range`.
    // SAFETY: the range holds no descriptor, and the caller vouches for the rest.
    unsafe {
        if libc::syscall(libc::SYS_close_range, none, none, flags) != 0 {
            check(libc::unshare(libc::CLONE_FILES))?;
        }
    }
    Ok(())
}

/// Waits for an event or the time limit, and says which descriptors have one.
pub fn wait_for_any(mut watched: Vec<PollFd>, limit: Option<Duration>) -> io::Result<Vec<bool>> {
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    match poll(&mut watched, limit.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(watched.iter().map(|fd| !fd.revents().is_empty()).collect()),
        Err(error) => Err(error.into()),
    }
}

/// Changes the calling thread's signal mask.
pub fn mask_signals(how: c_int, signals: &[c_int]) {
    // SAFETY: the set is initialised, and the old mask is not asked for.
    unsafe { libc::pthread_sigmask(how, &signal_set(signals), ptr::null_mut()) };
}

/// A nonblocking descriptor from which these signals can be read while they are blocked.
pub fn signal_queue(signals: &[c_int]) -> io::Result<OwnedFd> {
    let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
    // SAFETY: the set is initialised, and the new descriptor has no other owner.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::signalfd(-1, &signal_set(signals), flags))?)) }
}

pub fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only reads, and zeroes are a valid `sigaction`.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Undoes an inherited order to ignore `SIGCHLD`, under which the kernel discards exit statuses.
pub fn keep_exit_statuses() {
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

fn signal_set(signals: &[c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: the set is writable, and `sigemptyset` initialises it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
