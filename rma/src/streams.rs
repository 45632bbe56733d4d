//! Saving buffered output when the job is about to be ended.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::time::Duration;

use bytemuck::bytes_of;
use farside_core::host;
use farside_fabrics::contract::Completion;
use farside_fabrics::endpoint::{Answer, Awaiting, Endpoint, Stall};

use crate::wire::{Header, Kind};

unsafe extern "C" {
    fn fflush(stream: *mut c_void) -> c_int;
}

/// A rank may be stopped, or may hold the lock of a stream.
const TIME_LIMIT: Duration = Duration::from_secs(3);

/// Flushes this process's streams. The job ends whether or not that works.
pub(crate) fn flush_streams() {
    let _ = std::io::stdout().flush();
    // SAFETY: a null stream asks for all of C's to be flushed.
    unsafe { fflush(std::ptr::null_mut()) };
}

/// Has every rank's agent flush its streams, and waits a short while for that.
pub(crate) fn flush_all_ranks(endpoint: &Endpoint) {
    flush_streams();
    // Leaked, since replies may come after the time limit.
    let done = &*Box::leak(Box::new(Completion::new()));
    let (job, header) = (endpoint.job(), Header::new(Kind::FlushStreams, 0, 0));
    let deadline = host::now() + TIME_LIMIT;
    for rank in (0..job.size).filter(|&it| it != job.rank).take_while(|_| host::now() < deadline) {
        // SAFETY: the answer is empty, and its completion is never freed.
        let _ = unsafe { endpoint.request(rank, &[bytes_of(&header)], Some(Answer::empty(done))) };
    }
    let is_over = || done.is_done() || host::now() >= deadline;
    let describe = || Stall::new("the other ranks to flush their output");
    let _ = endpoint.waiter(Awaiting::Fabric).until(is_over, describe);
}
