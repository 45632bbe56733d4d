//! Completing a get on mapped memory. The model checker compiles this file with its own fence.

use std::sync::atomic::Ordering::Acquire;

use super::fence;

/// Runs `loads`, and keeps this thread's later loads and stores behind them.
///
/// A get is complete when it returns, and a program may act on what it read with no further call.
/// x86 keeps that order by itself, and there the fence is no instruction. AArch64 does not.
#[inline(always)]
pub fn acquiring<T>(loads: impl FnOnce() -> T) -> T {
    let loaded = loads();
    fence(Acquire);
    loaded
}
