//! Keeping a library's start-up from taking over the application's signals.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;

/// Runs a library's start-up, and then puts back every signal handler and this thread's signal
/// stack. Threads that the library starts meanwhile inherit a mask that leaves the application's
/// signals to the application's threads. One that is sent meanwhile waits for the application's
/// handler, even a `SIGSEGV`.
pub(crate) fn preserving_signals<T>(start: impl FnOnce() -> T) -> T {
    // Reentrant, so that calls may nest; one at a time, so that none saves another's changes.
    static LOCK: parking_lot::ReentrantMutex<()> = parking_lot::ReentrantMutex::new(());
    let _lock = LOCK.lock();
    let _signals = Signals::save();
    start()
}

struct Signals {
    actions: Vec<(c_int, libc::sigaction)>,
    mask: libc::sigset_t,
    stack: libc::stack_t,
}

impl Signals {
    fn save() -> Self {
        let actions = (1..=libc::SIGRTMAX()).filter_map(|it| Some((it, action_of(it)?))).collect();
        let (mut blocked, mut mask) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        let mut stack = MaybeUninit::zeroed();
        // SAFETY: all three are valid when zeroed, and the calls write only to them.
        unsafe {
            libc::sigfillset(blocked.as_mut_ptr());

            libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), mask.as_mut_ptr());
            libc::sigaltstack(ptr::null(), stack.as_mut_ptr());
            Self { actions, mask: mask.assume_init(), stack: stack.assume_init() }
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
        // SAFETY: these are the stack and the mask that the thread had a moment ago.
        unsafe {
            libc::sigaltstack(&self.stack, ptr::null_mut());
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut());
        }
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
    fn a_library_changes_no_handler_for_good() {
        let handler = || action_of(libc::SIGUSR2).unwrap().sa_sigaction;
        let before = handler();
        preserving_signals(|| {
            // SAFETY: no test uses this signal.
            unsafe { libc::signal(libc::SIGUSR2, libc::SIG_IGN) };
            assert_ne!(handler(), before);
        });
        assert_eq!(handler(), before);
    }
}
