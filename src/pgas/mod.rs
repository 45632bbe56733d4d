//! Memory that needs no epochs: symmetric allocations, signals, and arrays that span ranks.

mod array;
mod batch;
mod divisor;
mod layout;
mod plan;
mod signal;
mod symmetric;

pub use array::GlobalArray;
pub use layout::Layout;
pub use signal::{Signal, Signals};
pub use symmetric::Symmetric;
