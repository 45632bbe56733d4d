//! Put, get and put-with-signal.

use farside_core::arch::copy_racy;
use farside_rma::{HeapSignal, Strides};
use farside_rma::{Piece, SignalOp};

use super::constants::{SIGNAL_ADD, SIGNAL_SET};
use super::prelude::*;

#[derive(Clone, Copy)]
pub enum Way {
    Put,
    Get,
}

/// A length that overflows becomes one that fits no memory.
#[inline(always)]
fn items<T>(start: *const T, count: usize) -> Piece {
    Piece { start: start.cast(), len: count.saturating_mul(size_of::<T>()) }
}

/// Our address for one item of a neighbour. A put or a get of that is one move.
#[inline(always)]
fn mapped<T>(
    call: Call,
    remote: *const T,
    local: *const T,
    count: usize,
    pe: c_int,
) -> Option<*mut u8> {
    let (heap, rank) = call.fast_target(pe).filter(|_| count == 1 && !local.is_null())?;
    heap.mapped(remote.cast(), size_of::<T>(), rank)
}

#[inline]
pub unsafe fn put<T>(
    call: Call,
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: c_int,
    finish: Finish,
) {
    // SAFETY: the caller's promise covers the source, and a mapped item is in the heap.
    unsafe {
        match mapped(call, dest, source, count, pe) {
            Some(dest) => copy_racy(dest, source.cast(), size_of::<T>()),
            None => put_bytes(call, dest.cast(), items(source, count), pe, finish),
        }
    }
}

#[inline(never)]
unsafe fn put_bytes(call: Call, dest: *mut u8, source: Piece, pe: c_int, finish: Finish) {
    call.require(source.start, source.len, "source");
    // SAFETY: the caller's promise.
    call.access(pe, false, |heap, rank| unsafe { heap.put(dest, source, rank, finish) });
}

#[inline]
pub unsafe fn get<T>(
    call: Call,
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: c_int,
    finish: Finish,
) {
    // SAFETY: the caller's promise covers the destination, and a mapped item is in the heap.
    unsafe {
        match mapped(call, source, dest, count, pe) {
            Some(source) => copy_racy(dest.cast(), source, size_of::<T>()),
            None => get_bytes(call, dest.cast(), items(source, count), pe, finish),
        }
    }
}

#[inline(never)]
unsafe fn get_bytes(call: Call, dest: *mut u8, source: Piece, pe: c_int, finish: Finish) {
    call.require(dest, source.len, "dest");
    let is_complete = finish == Finish::Now;
    // SAFETY: the caller's promise.
    call.access(pe, is_complete, |heap, rank| unsafe { heap.get(dest, source, rank, finish) });
}

#[inline]
pub fn p<T: Scalar>(call: Call, dest: *mut T, value: T, pe: c_int) {
    // SAFETY: the value lasts until the put has finished with it.
    unsafe { put(call, dest, &value, 1, pe, Finish::Now) }
}

#[inline]
pub fn g<T: Scalar>(call: Call, source: *const T, pe: c_int) -> T {
    let mut value = T::default();
    // SAFETY: the value lasts until the get has filled it, and any bits are a `T`.
    unsafe { get(call, &mut value, source, 1, pe, Finish::Now) };
    value
}

#[inline]
pub unsafe fn put_signal<T>(
    call: Call,
    dest: *mut T,
    source: *const T,
    count: usize,
    word: *mut u64,
    value: u64,
    op: c_int,
    pe: c_int,
    finish: Finish,
) {
    let signal = HeapSignal { word, op: signal_op(call, op), value };
    // SAFETY: the caller's promise.
    unsafe { put_bytes_and_signal(call, dest.cast(), items(source, count), signal, pe, finish) }
}

#[inline]
fn signal_op(call: Call, code: c_int) -> SignalOp {
    match code {
        SIGNAL_SET => SignalOp::Set,
        SIGNAL_ADD => SignalOp::Add,
        _ => call.fail(format_args!("{code} is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD")),
    }
}

#[inline(never)]
unsafe fn put_bytes_and_signal(
    call: Call,
    dest: *mut u8,
    source: Piece,
    signal: HeapSignal,
    pe: c_int,
    finish: Finish,
) {
    call.require(source.start, source.len, "source");
    // SAFETY: the caller's promise.
    call.access(pe, false, |heap, rank| unsafe {
        heap.put_signal(dest, source, signal, rank, finish)
    });
}

pub fn signal(call: Call, word: *mut u64, value: u64, pe: c_int, op: SignalOp) {
    call.access(pe, false, |heap, rank| heap.signal(HeapSignal { word, op, value }, rank));
}

#[inline]
pub unsafe fn strided<T>(
    call: Call,
    dest: *mut T,
    source: *const T,
    dest_stride: isize,
    source_stride: isize,
    count: usize,
    pe: c_int,
    way: Way,
) {
    // SAFETY: the caller's promise.
    unsafe { blocks(call, dest, source, dest_stride, source_stride, 1, count, pe, way) }
}

#[inline]
pub unsafe fn blocks<T>(
    call: Call,
    dest: *mut T,
    source: *const T,
    dest_stride: isize,
    source_stride: isize,
    block: usize,
    count: usize,
    pe: c_int,
    way: Way,
) {
    let size = size_of::<T>();
    let strides = Strides {
        count,
        len: block.saturating_mul(size),
        to: dest_stride.saturating_mul(size as isize),
        from: source_stride.saturating_mul(size as isize),
    };
    // SAFETY: the caller's promise.
    unsafe { move_blocks(call, dest.cast(), source.cast(), strides, pe, way) }
}

#[inline(never)]
unsafe fn move_blocks(
    call: Call,
    dest: *mut u8,
    source: *const u8,
    strides: Strides,
    pe: c_int,
    way: Way,
) {
    call.require(dest, strides.count.min(strides.len), "dest");
    call.require(source, strides.count.min(strides.len), "source");
    // SAFETY: the caller's promise.
    call.access(pe, matches!(way, Way::Get), |heap, rank| unsafe {
        match way {
            Way::Put => heap.put_strided(dest, source, strides, rank),
            Way::Get => heap.get_strided(dest, source, strides, rank),
        }
    });
}
