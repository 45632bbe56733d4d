//! Memory that needs no epochs: symmetric allocations, and arrays that span ranks.

mod array;
mod layout;
mod plan;
mod symmetric;

pub use array::GlobalArray;
pub use layout::Layout;
pub use symmetric::Symmetric;
