//! Saving buffered output and the exit status when the job is about to be ended.

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytemuck::bytes_of;
use farside_core::{Result, host};
use farside_fabrics::contract::Completion;
use farside_fabrics::endpoint::{Answer, Awaiting, Endpoint, Stall};
use farside_fabrics::launch;

use crate::wire::{Header, Kind};

unsafe extern "C" {
    fn fflush(stream: *mut c_void) -> c_int;
}

/// A rank may be stopped, or may hold the lock of a stream.
const TIME_LIMIT: Duration = Duration::from_secs(3);
const TIME_TO_REPLY: Duration = Duration::from_millis(500);

/// Whether another rank has told this process to exit. Relaxed: it guards no data.
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Flushes this process's streams. The job ends whether or not that works.
pub(crate) fn flush_streams() {
    let _ = std::io::stdout().flush();
    // SAFETY: a null stream asks for all of C's to be flushed.
    unsafe { fflush(std::ptr::null_mut()) };
}

/// Has every rank's agent flush its streams, and waits a short while for that.
pub(crate) fn flush_all_ranks(endpoint: &Endpoint) {
    flush_streams();
    tell_all_ranks(endpoint, Header::new(Kind::FlushStreams, 0, 0));
}

/// Under a launcher that would lose `status`, has every rank exit with it, and then this one. It
/// returns if the launcher must end the job after all.
pub(crate) fn exit_together_if_needed(endpoint: &Arc<Endpoint>, status: i32) {
    if !endpoint.job().launcher.loses_status() {
        return;
    }
    flush_streams();
    let (endpoint, (sender, all_know)) = (Arc::clone(endpoint), mpsc::channel());
    let header = Header::new(Kind::Exit, 0, status as u64);
    // This thread may be in a signal handler, and hold a lock that sending takes.
    _ = host::spawn("farside-exit", move || _ = sender.send(tell_all_ranks(&endpoint, header)));
    // A rank that has been told to exit would fail to reach those that have done so.
    if all_know.recv_timeout(TIME_LIMIT) == Ok(true) || IS_EXITING.load(Ordering::Relaxed) {
        launch::exit_aborted(status)
    }
}

/// Ends this process once the reply to the rank that has asked for that has had time to leave.
pub(crate) fn exit_soon(status: i32) -> Result<()> {
    if !IS_EXITING.swap(true, Ordering::Relaxed) {
        host::spawn("farside-exit", move || {
            std::thread::sleep(TIME_TO_REPLY);
            launch::exit_aborted(status)
        })?;
    }
    Ok(())
}

/// Says whether all other ranks have served the request within the time limit.
fn tell_all_ranks(endpoint: &Endpoint, header: Header) -> bool {
    // Leaked, since replies may come after the time limit.
    let done = &*Box::leak(Box::new(Completion::new()));
    let (job, deadline) = (endpoint.job(), host::now() + TIME_LIMIT);
    let others = (0..job.size).filter(|&it| it != job.rank).take_while(|_| host::now() < deadline);
    // SAFETY: the answer is empty, and its completion is never freed.
    let ask =
        |rank| unsafe { endpoint.request(rank, &[bytes_of(&header)], Some(Answer::empty(done))) };
    let asked = others.flat_map(ask).count();
    let is_over = || done.is_done() || host::now() >= deadline;
    let describe = || Stall::new("the other ranks to flush their output");
    let _ = endpoint.waiter(Awaiting::Fabric).until(is_over, describe);
    asked == job.size - 1 && done.is_done() && done.result().is_ok()
}
