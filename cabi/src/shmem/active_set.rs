//! The deprecated collectives over active sets. A set gets a communicator when it is first used.

use farside_collectives::{Comm, Tag};
use farside_core::Group;
use farside_core::reduce::Op;

use super::collective::{self, Data, Kind};
use super::constants::THREAD_MULTIPLE;
use super::prelude::*;
use super::setup;

fn communicator(
    call: Call,
    set @ [start, log_stride, size]: [c_int; 3],
    sync: *mut c_long,
) -> Comm {
    let library = call.library();
    // Threads may run collectives on one set at once if their work arrays differ. An array's address
    // on the first PE is a name that all agree on.
    let key = match setup::thread_level() == THREAD_MULTIPLE {
        true => {
            call.check(library.heap.displacement(sync.cast(), 1, call.index(start, library.size)))
        }
        false => 0,
    };
    if let Some(comm) = library.active_sets.read().get(&(set, key)) {
        return comm.clone();
    }

    let describe = || format!("the active set of {size} PEs from {start}, 2^{log_stride} apart,");
    let member = |index: c_int| i64::from(start) + (i64::from(index) << log_stride);
    let is_well_formed = start >= 0 && size > 0 && (0..31).contains(&log_stride);
    if !is_well_formed || member(size - 1) >= library.size as i64 {
        call.fail(format_args!("{} does not fit the job's {} PEs", describe(), library.size));
    }
    let group = Group::from_ranks((0..size).map(|index| member(index) as Rank).collect());
    let comm = call.check(library.world.create_group(&group, (key / 8) as Tag & Tag::MAX));
    let comm = comm.unwrap_or_else(|| call.fail(format_args!("{} lacks this PE", describe())));
    library.active_sets.write().insert((set, key), comm.clone());
    comm
}

pub fn sync(call: Call, start: c_int, log_stride: c_int, size: c_int, sync: *mut c_long) {
    collective::synchronize(call, &communicator(call, [start, log_stride, size], sync));
}

pub fn barrier(call: Call, start: c_int, log_stride: c_int, size: c_int, work: *mut c_long) {
    call.check(call.library().heap.quiet_all());
    sync(call, start, log_stride, size, work);
}

pub unsafe fn on_set<T: Scalar>(
    call: Call,
    dest: *mut T,
    source: *const T,
    count: usize,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    sync: *mut c_long,
    kind: Kind,
) {
    let comm = communicator(call, [start, log_stride, size], sync);
    // SAFETY: the caller's promise.
    unsafe { collective::run(call, &comm, Data::new(dest, source, count), kind) }
}

pub unsafe fn broadcast<T: Scalar>(
    call: Call,
    dest: *mut T,
    source: *const T,
    count: usize,
    root: c_int,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    sync: *mut c_long,
) {
    let kind = Kind::Broadcast { root, to_root: false };
    // SAFETY: the caller's promise.
    unsafe { on_set(call, dest, source, count, start, log_stride, size, sync, kind) }
}

pub unsafe fn alltoalls<T: Scalar>(
    call: Call,
    dest: *mut T,
    source: *const T,
    dest_stride: isize,
    source_stride: isize,
    count: usize,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    sync: *mut c_long,
) {
    let kind = Kind::Alltoall { dest_stride, source_stride };
    // SAFETY: the caller's promise.
    unsafe { on_set(call, dest, source, count, start, log_stride, size, sync, kind) }
}

pub unsafe fn to_all<T: Scalar>(
    call: Call,
    dest: *mut T,
    source: *const T,
    count: c_int,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    _work: *mut T,
    sync: *mut c_long,
    op: Op,
) {
    let count = usize::try_from(count)
        .unwrap_or_else(|_| call.fail(format_args!("the count {count} is negative")));
    // SAFETY: the caller's promise.
    unsafe { on_set(call, dest, source, count, start, log_stride, size, sync, Kind::Reduce(op)) }
}
