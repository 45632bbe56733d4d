//! Arrays of any dimension that are cut into one block for each rank of a grid.

mod array;
mod block;
mod ghosts;
mod partition;

pub use array::BlockArray;
pub use block::{Block, BlockMut};
