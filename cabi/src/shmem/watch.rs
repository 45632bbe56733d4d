//! Waiting for, and testing, this PE's own symmetric variables.

use std::ptr::null;
use std::sync::atomic::{AtomicU64, Ordering};

use farside_core::datatype::Element;
use farside_rma::Comparison;
use farside_rma::Piece;
use farside_rma::one_sided::Atomic;
use farside_rma::wait::{Awaiting, Stall};

use super::constants::{CMP_EQ, CMP_GE, CMP_GT, CMP_LE, CMP_LT, CMP_NE};
use super::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Wait,
    Test,
}

/// What variables of type `T` are compared with: one value for all, or an array of one for each.
pub trait Bounds<T> {
    /// The first value, and how many to step on for each variable.
    fn values(&self) -> (*const T, usize);
}

impl<T: Scalar> Bounds<T> for T {
    fn values(&self) -> (*const T, usize) {
        (self, 0)
    }
}

impl<T: Scalar> Bounds<T> for *const T {
    fn values(&self) -> (*const T, usize) {
        (*self, 1)
    }
}

/// A set of variables and a condition on each. Its pointers are good while it exists.
struct Watch {
    call: Call,
    element: Element,
    variables: *mut u8,
    count: usize,
    /// Null, or nonzero for each variable that is left out.
    excluded: *const c_int,
    comparison: Comparison,
    bounds: (*const u8, usize),
}

impl Watch {
    unsafe fn new<T: Scalar>(
        call: Call,
        (variables, count): (*mut T, usize),
        excluded: *const c_int,
        code: c_int,
        bounds: &impl Bounds<T>,
    ) -> Self {
        let (variables, (first, step)) = (variables.cast(), bounds.values());
        let (comparison, bounds) = (comparison(call, code), (first.cast(), step));
        Self { call, element: T::ELEMENT, variables, count, excluded, comparison, bounds }.checked()
    }

    fn checked(self) -> Self {
        let Self { call, variables, count, .. } = self;
        let width = self.element.width();
        if count != 0 && !call.library().heap.contains(variables, count.saturating_mul(width)) {
            call.fail(format_args!("{variables:p} is not a symmetric address"));
        }
        if !variables.addr().is_multiple_of(width) {
            call.fail(format_args!("{variables:p} is not aligned to {width} bytes"));
        }
        call.require(self.bounds.0, count, "cmp_values");
        self
    }

    fn is_included(&self, index: usize) -> bool {
        // SAFETY: the caller of `new` vouches for `count` flags.
        self.excluded.is_null() || unsafe { self.excluded.add(index).read() } == 0
    }

    fn included(&self) -> impl Iterator<Item = usize> {
        (0..self.count).filter(|&index| self.is_included(index))
    }

    /// The bits of a variable and of its bound.
    #[inline]
    fn read(&self, index: usize) -> (u64, u64) {
        let (width, (bounds, step)) = (self.element.width(), self.bounds);
        // SAFETY: `checked` found the variable aligned and symmetric, and the caller of `new`
        // vouches for its bound.
        unsafe {
            let read = Atomic { width: width as u8, ..Atomic::READ };
            let bound = Atomic::load_value(bounds.add(index * step * width), read.width);
            (read.execute(self.variables.add(index * width)), bound)
        }
    }

    /// The bits of a variable, if they meet its condition. The load acquires what came before them.
    fn look(&self, index: usize) -> Option<u64> {
        let (width, (seen, bound)) = (self.element.width(), self.read(index));
        // With the sign bit flipped, signed numbers compare as unsigned ones do.
        let sign = u64::from(self.element.is_signed_integer()) << (8 * width - 1);
        self.comparison.holds(seen ^ sign, bound ^ sign).then_some(seen)
    }

    /// Describes a wait by the first variable that is not ready.
    fn stall(&self) -> Stall {
        let index = self.included().find(|&index| self.look(index).is_none()).unwrap_or(0);
        let (width, (seen, bound)) = (self.element.width(), self.read(index));
        let spare = 64 - 8 * width;
        let [seen, bound] = [seen, bound].map(|bits| match self.element.is_signed_integer() {
            true => i128::from((bits << spare) as i64 >> spare),
            false => i128::from(bits),
        });
        let (at, sign) = (self.variables.wrapping_add(index * width), self.comparison.sign());
        let call = self.call.name;
        Stall::new(format!("the variable at {at:p} to be {sign} {bound} in {call}: it is {seen}"))
    }

    /// Looks once, or until `find` finds something. A test that fails makes progress.
    fn seek<R>(&self, mode: Mode, mut find: impl FnMut() -> Option<R>) -> Option<R> {
        let library = self.call.library();
        let endpoint = library.endpoint();
        let mut found = find();
        if found.is_none() && mode == Mode::Test {
            endpoint.progress_or_yield();
            self.call.check(endpoint.check_job());
        } else if found.is_none() {
            let is_found = || {
                found = find();
                found.is_some()
            };
            // Any PE may be the one that was to write it.
            let waiter = endpoint.waiter(Awaiting::Memory);
            self.call.check(waiter.until_checked(
                is_found,
                || endpoint.check_job(),
                || self.stall(),
            ));
        }
        if found.is_some() {
            let len = self.count * self.element.width();
            self.call.check(library.heap.note_seen(Piece { start: self.variables, len }));
        }
        found
    }

    fn one(&self, index: usize, mode: Mode) -> Option<u64> {
        self.seek(mode, || self.look(index))
    }

    fn all(&self, mode: Mode) -> bool {
        self.included().all(|index| self.one(index, mode).is_some())
    }

    fn any(&self, mode: Mode) -> Option<usize> {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        self.included().next()?;
        // Each search starts at a scattered place, so that every variable that is ready has its
        // turn. Relaxed, and not one atomic step: a lost count only repeats a place.
        let turn = CALLS.load(Ordering::Relaxed).wrapping_add(0x9e37_79b9_7f4a_7c15);
        CALLS.store(turn, Ordering::Relaxed);
        let start = (turn >> 16) as usize % self.count;
        let is_ready = |&index: &usize| self.is_included(index) && self.look(index).is_some();
        self.seek(mode, || (start..self.count).chain(0..start).find(is_ready))
    }

    unsafe fn some(&self, indices: *mut usize, mode: Mode) -> Option<usize> {
        self.included().next()?;
        self.call.require(indices, self.count, "indices");
        self.seek(mode, || {
            let mut found = 0;
            for index in self.included().filter(|&index| self.look(index).is_some()) {
                // SAFETY: the caller has room for an index of every variable.
                unsafe { indices.add(found).write(index) };
                found += 1;
            }
            (found != 0).then_some(found)
        })
    }
}

fn comparison(call: Call, code: c_int) -> Comparison {
    match code {
        CMP_EQ => Comparison::Equal,
        CMP_NE => Comparison::NotEqual,
        CMP_GT => Comparison::Greater,
        CMP_GE => Comparison::GreaterOrEqual,
        CMP_LT => Comparison::Less,
        CMP_LE => Comparison::LessOrEqual,
        _ => call.fail(format_args!("{code} is not one of the SHMEM_CMP_ comparisons")),
    }
}

fn one<T: Scalar>(call: Call, variable: *mut T, code: c_int, bound: T, mode: Mode) -> Option<u64> {
    // SAFETY: there are no flags, and the bound outlives the watch.
    unsafe { Watch::new(call, (variable, 1), null(), code, &bound) }.one(0, mode)
}

pub fn wait_until<T: Scalar>(call: Call, variable: *mut T, code: c_int, bound: T) {
    one(call, variable, code, bound, Mode::Wait);
}

pub fn wait<T: Scalar>(call: Call, variable: *mut T, old: T) {
    wait_until(call, variable, CMP_NE, old);
}

pub fn test<T: Scalar>(call: Call, variable: *mut T, code: c_int, bound: T) -> c_int {
    one(call, variable, code, bound, Mode::Test).is_some().into()
}

pub fn signal_wait_until(call: Call, signal: *mut u64, code: c_int, bound: u64) -> u64 {
    one(call, signal, code, bound, Mode::Wait).expect("a wait ends only when it has found a value")
}

/// Programs spin on it, so it makes progress.
pub fn signal_fetch(call: Call, signal: *const u64) -> u64 {
    call.library().heap.window().sync();
    signal_wait_until(call, signal.cast_mut(), CMP_GE, 0)
}

pub unsafe fn wait_all<T: Scalar>(
    call: Call,
    variables: *mut T,
    count: usize,
    excluded: *const c_int,
    code: c_int,
    bounds: impl Bounds<T>,
) {
    // SAFETY: the caller's promise.
    unsafe { Watch::new(call, (variables, count), excluded, code, &bounds) }.all(Mode::Wait);
}

pub unsafe fn test_all<T: Scalar>(
    call: Call,
    variables: *mut T,
    count: usize,
    excluded: *const c_int,
    code: c_int,
    bounds: impl Bounds<T>,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Watch::new(call, (variables, count), excluded, code, &bounds) }.all(Mode::Test).into()
}

pub unsafe fn any<T: Scalar>(
    call: Call,
    variables: *mut T,
    count: usize,
    excluded: *const c_int,
    code: c_int,
    bounds: impl Bounds<T>,
    mode: Mode,
) -> usize {
    // SAFETY: the caller's promise.
    let watch = unsafe { Watch::new(call, (variables, count), excluded, code, &bounds) };
    watch.any(mode).unwrap_or(usize::MAX)
}

pub unsafe fn some<T: Scalar>(
    call: Call,
    variables: *mut T,
    count: usize,
    indices: *mut usize,
    excluded: *const c_int,
    code: c_int,
    bounds: impl Bounds<T>,
    mode: Mode,
) -> usize {
    // SAFETY: the caller's promise.
    unsafe { Watch::new(call, (variables, count), excluded, code, &bounds).some(indices, mode) }
        .unwrap_or(0)
}
