//! What `long_double.c` calls.

use super::prelude::*;
use super::rma;
use super::scalar::LongDouble;

// `no_mangle` would export these from the library, so C gets hidden pointers to them instead.
std::arch::global_asm!(
    ".pushsection .data.rel.ro.farside_long_double, \"aw\"",
    ".balign 8",
    ".globl farside_long_double_p, farside_long_double_g",
    ".hidden farside_long_double_p, farside_long_double_g",
    "farside_long_double_p: .quad {}",
    "farside_long_double_g: .quad {}",
    ".popsection",
    sym p,
    sym g,
);

unsafe extern "C" fn p(
    context: Handle<Context>,
    dest: *mut LongDouble,
    value: *const LongDouble,
    pe: c_int,
) {
    let call = Call { name: &"shmem_longdouble_p", context };
    // SAFETY: the value is the C caller's argument.
    unsafe { rma::put(call, dest, value, 1, pe, Finish::Now) }
}

unsafe extern "C" fn g(
    context: Handle<Context>,
    value: *mut LongDouble,
    source: *const LongDouble,
    pe: c_int,
) {
    let call = Call { name: &"shmem_longdouble_g", context };
    // SAFETY: the value is the C caller's variable.
    unsafe { rma::get(call, value, source, 1, pe, Finish::Now) }
}
