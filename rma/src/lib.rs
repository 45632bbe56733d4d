//! Windows, epochs and atomics.
