//! Telling Valgrind's memcheck what it cannot see. Outside Valgrind each call is a few instructions
//! that do nothing. The codes are those of `valgrind.h` and `memcheck.h`.

use crate::arch::valgrind_request;

const RUNNING_ON_VALGRIND: usize = 0x1001;
const MEMCHECK: usize = (b'M' as usize) << 24 | (b'C' as usize) << 16;
const MAKE_NOACCESS: usize = MEMCHECK;
const MAKE_DEFINED: usize = MEMCHECK + 2;
const MAKE_DEFINED_IF_ADDRESSABLE: usize = MEMCHECK + 11;
const ENABLE_ADDRESS_ERRORS: usize = MEMCHECK + 13;
const DISABLE_ADDRESS_ERRORS: usize = MEMCHECK + 14;

#[inline(always)]
fn request(code: usize, start: *const u8, len: usize) -> usize {
    valgrind_request(&[code, start.addr(), len, 0, 0, 0])
}

/// Whether the process runs under Valgrind.
pub fn is_running() -> bool {
    request(RUNNING_ON_VALGRIND, std::ptr::null(), 0) != 0
}

/// Counts these bytes as initialised, because another process or a NIC writes them.
#[inline]
pub fn mark_written(start: *const u8, len: usize) {
    request(MAKE_DEFINED_IF_ADDRESSABLE, start, len);
}

/// Keeps the leak check from searching these bytes for pointers. Using them is still no error.
pub fn skip_in_leak_check(start: *const u8, len: usize) {
    request(MAKE_NOACCESS, start, len);
    request(DISABLE_ADDRESS_ERRORS, start, len);
}

/// Ends [`skip_in_leak_check`], once the bytes are no longer used.
pub fn stop_skipping(start: *const u8, len: usize) {
    request(ENABLE_ADDRESS_ERRORS, start, len);
}

/// Counts these bytes as allocated and initialised, so that the leak check searches them.
pub fn mark_valid(start: *const u8, len: usize) {
    request(MAKE_DEFINED, start, len);
}
