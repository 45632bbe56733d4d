//! What a window is, as its creator and its users see it.

/// How a window came by its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// The user gave it.
    Created,
    /// The library allocated it.
    Allocated,
    /// The library allocated it, and every rank can load from and store to all of it.
    Shared,
    /// The user attaches and detaches it.
    Dynamic,
}

/// Assertions and requests given when a window is created.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    /// Accumulates from this rank to one element may take effect in any order.
    pub unordered_accumulates: bool,
    /// The portions of a shared window need not follow one another.
    pub noncontiguous: bool,
    /// Allocated memory is aligned to at least this power of two.
    pub alignment: usize,
    /// Every buffer of an operation, an accumulate's origin too, stays as it is until the operation
    /// has completed locally. The checker holds the program to that.
    pub lends_buffers: bool,
}

/// One rank's memory in a window.
#[derive(Clone, Copy, Debug)]
pub struct Portion {
    /// Its first byte in this process, or null if it cannot be reached by load and store.
    pub base: *mut u8,
    /// Its size in bytes.
    pub size: usize,
    /// The bytes in one unit of displacement.
    pub unit: usize,
}

/// What a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// Exclusive locks.
    Shared,
    /// All other locks.
    Exclusive,
    /// Nothing: the caller promises that no lock conflicts with this epoch.
    Unchecked,
}
