use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use loom::sync::atomic::{AtomicU32, fence};

use crate::acquire::acquiring;
use crate::explore;

/// Puts and gets on mapped memory are plain stores and loads, which order nothing.
#[derive(Default)]
struct Window {
    data: AtomicU32,
    flag: AtomicU32,
}

impl Window {
    fn put_flush_put(&self) {
        self.data.store(1, Relaxed);
        fence(SeqCst);
        self.flag.store(1, Relaxed);
    }

    fn get_flag_then_data(&self) {
        if acquiring(|| self.flag.load(Relaxed)) == 1 {
            assert_eq!(self.data.load(Relaxed), 1, "a later load overtook the get");
        }
    }
}

#[test]
fn a_get_of_a_flag_stays_ahead_of_what_follows_it() {
    explore::<Window>(&[Window::put_flush_put, Window::get_flag_then_data], |_| {});
}
