//! Blocking signals on one thread.

/// While it lives, no handler of the application runs on this thread. A thread that is started
/// meanwhile inherits that.
pub(crate) struct SignalsBlocked(libc::sigset_t);

impl SignalsBlocked {
    pub(crate) fn new() -> Self {
        // SAFETY: both sets are plain data, and each is initialised before it is read.
        unsafe {
            let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            Self(before)
        }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        // SAFETY: the set is the one that `new` was given.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}

/// Keeps `signal` from ending the process, unless the application has its own plans for it.
pub(crate) fn make_harmless(signal: libc::c_int) {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: all zeros is a valid action, and the handler does nothing. Unlike `SIG_IGN`, it is not
    // passed on to programs that this one starts.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        if action.sa_sigaction == libc::SIG_DFL {
            (action.sa_sigaction, action.sa_flags) =
                (ignore as *const () as usize, libc::SA_RESTART);
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}
