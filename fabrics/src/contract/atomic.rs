//! Atomics on unsigned words, and the sets of them that fabrics have.

use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

/// Who executes the atomics on a piece of memory. All who update one word must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    /// CPUs of the owner's node: the origin's where the memory is mapped, else the owner's agent.
    Cpu,
    /// The owner's NIC, for the owner itself and its neighbours too.
    Nic,
}

/// What an atomic does to its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum AtomicOp {
    /// Leaves it alone.
    Read,
    /// Adds the operand, wrapping.
    Add,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// Stores the operand.
    Swap,
    /// Stores the operand if the word holds the expected value.
    CompareSwap,
}

impl AtomicOp {
    /// Every operation, in the order of their `u8` values.
    pub const ALL: [Self; 7] =
        [Self::Read, Self::Add, Self::And, Self::Or, Self::Xor, Self::Swap, Self::CompareSwap];
}

/// One atomic. Values are in host byte order, zero-extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// What it does.
    pub op: AtomicOp,
    /// The word's size in bytes: 1, 2, 4 or 8.
    pub width: u8,
    /// The value to combine or store.
    pub operand: u64,
    /// What [`AtomicOp::CompareSwap`] compares with.
    pub expected: u64,
}

impl Atomic {
    /// Reads an 8-byte word.
    pub const READ: Self = Self { op: AtomicOp::Read, width: 8, operand: 0, expected: 0 };

    /// Adds to an 8-byte word.
    pub const fn add(operand: u64) -> Self {
        Self { op: AtomicOp::Add, operand, ..Self::READ }
    }

    /// Compares and swaps an 8-byte word.
    pub const fn compare_swap(expected: u64, operand: u64) -> Self {
        Self { op: AtomicOp::CompareSwap, operand, expected, ..Self::READ }
    }

    /// Executes the atomic on this CPU, and returns the word's former value.
    ///
    /// # Safety
    /// `word` points to `width` live bytes, aligned to `width`, and writable unless this is a read.
    #[inline(always)]
    pub unsafe fn execute(self, word: *mut u8) -> u64 {
        // SeqCst: callers build locks and flags from these, across words and processes.
        const ORDER: Ordering = Ordering::SeqCst;
        macro_rules! on {
            ($atomic:ty, $int:ty) => {{
                // SAFETY: the caller vouches for size, alignment and life.
                let word = unsafe { <$atomic>::from_ptr(word.cast()) };
                let operand = self.operand as $int;
                u64::from(match self.op {
                    AtomicOp::Read => word.load(ORDER),
                    AtomicOp::Add => word.fetch_add(operand, ORDER),
                    AtomicOp::And => word.fetch_and(operand, ORDER),
                    AtomicOp::Or => word.fetch_or(operand, ORDER),
                    AtomicOp::Xor => word.fetch_xor(operand, ORDER),
                    AtomicOp::Swap => word.swap(operand, ORDER),
                    AtomicOp::CompareSwap => word
                        .compare_exchange(self.expected as $int, operand, ORDER, ORDER)
                        .unwrap_or_else(|found| found),
                })
            }};
        }
        match self.width {
            8 => on!(AtomicU64, u64),
            4 => on!(AtomicU32, u32),
            2 => on!(AtomicU16, u16),
            _ => on!(AtomicU8, u8),
        }
    }

    /// Reads `width` bytes at any alignment as a zero-extended value.
    ///
    /// # Safety
    /// `from` is readable for `width` bytes, which is 1, 2, 4 or 8.
    #[inline(always)]
    pub unsafe fn load_value(from: *const u8, width: u8) -> u64 {
        // SAFETY: each arm reads exactly `width` bytes.
        unsafe {
            match width {
                8 => from.cast::<u64>().read_unaligned(),
                4 => from.cast::<u32>().read_unaligned().into(),
                2 => from.cast::<u16>().read_unaligned().into(),
                _ => from.read().into(),
            }
        }
    }

    /// Writes a value as `width` bytes at any alignment, unless `to` is null.
    ///
    /// # Safety
    /// `to` is null or writable for `width` bytes, which is 1, 2, 4 or 8.
    #[inline(always)]
    pub unsafe fn store_value(to: *mut u8, width: u8, value: u64) {
        if to.is_null() {
            return;
        }
        // SAFETY: each arm writes exactly `width` bytes.
        unsafe {
            match width {
                8 => to.cast::<u64>().write_unaligned(value),
                4 => to.cast::<u32>().write_unaligned(value as u32),
                2 => to.cast::<u16>().write_unaligned(value as u16),
                _ => to.write(value as u8),
            }
        }
    }
}

/// A set of pairs of an operation and a width.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicSet(pub u32);

impl AtomicSet {
    /// No atomics.
    pub const NONE: Self = Self(0);
    /// Every operation at every width, as a CPU has.
    pub const ALL: Self = Self((1 << (4 * AtomicOp::ALL.len())) - 1);
    /// 8-byte add and compare-and-swap: all that verbs has, and all that the protocols need.
    pub const BASIC: Self = Self::NONE.with(AtomicOp::Add, 8).with(AtomicOp::CompareSwap, 8);

    /// The set with one more pair. `width` is 1, 2, 4 or 8.
    pub const fn with(self, op: AtomicOp, width: usize) -> Self {
        Self(self.0 | Self::bit(op, width))
    }

    /// Whether the pair is in the set. `width` may be any size.
    #[inline(always)]
    pub const fn has(self, op: AtomicOp, width: usize) -> bool {
        matches!(width, 1 | 2 | 4 | 8) && self.0 & Self::bit(op, width) != 0
    }

    /// The pairs in both sets.
    pub const fn intersect(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    #[inline(always)]
    const fn bit(op: AtomicOp, width: usize) -> u32 {
        1 << (4 * op as u32 + width.trailing_zeros())
    }
}
