//! Keeping a library's start-up from changing the application's process.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::{env, ptr};

/// Runs a library's start-up with `defaults` in the environment, where the user has not set them,
/// and then puts back the environment and every signal handler. Threads that the library starts
/// meanwhile inherit a mask that leaves the application's signals to the application's threads.
pub(crate) fn shielded<T>(defaults: &[(&str, &str)], start: impl FnOnce() -> T) -> T {
    // Reentrant, so that calls may nest; one at a time, so that none saves another's changes.
    static TURN: parking_lot::ReentrantMutex<()> = parking_lot::ReentrantMutex::new(());
    let _turn = TURN.lock();
    let _signals = Signals::save();
    let _variables = Variables::lend(defaults);
    start()
}

struct Variables<'a>(Vec<&'a str>);

impl<'a> Variables<'a> {
    fn lend(defaults: &[(&'a str, &str)]) -> Self {
        let unset = defaults.iter().filter(|(name, _)| env::var_os(name).is_none());
        let lend = |&(name, value): &(&'a str, &str)| {
            // SAFETY: Rust's readers take a lock. C's do not, so as with any MPI library, no other
            // thread may call `getenv` during start-up. These libraries have no other switch.
            unsafe { env::set_var(name, value) };
            name
        };
        Self(unset.map(lend).collect())
    }
}

impl Drop for Variables<'_> {
    fn drop(&mut self) {
        for name in &self.0 {
            // SAFETY: as in `lend`.
            unsafe { env::remove_var(name) };
        }
    }
}

struct Signals {
    actions: Vec<(c_int, libc::sigaction)>,
    mask: libc::sigset_t,
}

impl Signals {
    /// Raised by the faulting thread itself, so blocking them would only make them fatal.
    const FAULTS: [c_int; 6] =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

    fn save() -> Self {
        let actions = (1..=libc::SIGRTMAX()).filter_map(|it| Some((it, action_of(it)?))).collect();
        let (mut blocked, mut mask) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both sets are valid when zeroed, and the calls write only to them.
        unsafe {
            libc::sigfillset(blocked.as_mut_ptr());
            for fault in Self::FAULTS {
                libc::sigdelset(blocked.as_mut_ptr(), fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), mask.as_mut_ptr());
            Self { actions, mask: mask.assume_init() }
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, saved) in &self.actions {
            if action_of(*signal).is_some_and(|now| now.sa_sigaction != saved.sa_sigaction) {
                // SAFETY: this is the action that the process had a moment ago.
                unsafe { libc::sigaction(*signal, saved, ptr::null_mut()) };
            }
        }
        // SAFETY: this is the mask that the thread had a moment ago.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut()) };
    }
}

fn action_of(signal: c_int) -> Option<libc::sigaction> {
    let mut action = MaybeUninit::zeroed();
    // SAFETY: a null action only queries, and the result is valid when zeroed.
    unsafe {
        (libc::sigaction(signal, ptr::null(), action.as_mut_ptr()) == 0)
            .then(|| action.assume_init())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_changes_neither_handlers_nor_variables_for_good() {
        const LENT: &str = "FARSIDE_TEST_LENT";
        let handler = || action_of(libc::SIGUSR2).unwrap().sa_sigaction;
        let (before, path) = (handler(), env::var_os("PATH"));
        shielded(&[(LENT, "yes"), ("PATH", "overridden")], || {
            assert_eq!(env::var(LENT).unwrap(), "yes");
            assert_eq!(env::var_os("PATH"), path);
            // SAFETY: no test uses this signal.
            unsafe { libc::signal(libc::SIGUSR2, libc::SIG_IGN) };
            assert_ne!(handler(), before);
        });
        assert_eq!((handler(), env::var_os(LENT), env::var_os("PATH")), (before, None, path));
    }
}
