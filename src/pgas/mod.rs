//! Memory that needs no epochs: symmetric allocations, and arrays that span ranks.

mod array;
mod layout;
mod plan;
mod symmetric;

pub use array::GlobalArray;
pub use layout::Layout;
pub use symmetric::Symmetric;

use farside_core::{Result, ensure};
use farside_rma::Team;

use crate::Communicator;

/// Fails on every rank unless all pass the same `terms`. Collective.
fn check_alike<const N: usize>(comm: &Communicator, terms: [usize; N], what: &str) -> Result<()> {
    // A bit that is set in both a word and its complement differs between ranks.
    let mut seen = terms.map(|term| [term as u64, !(term as u64)]);
    comm.raw()?.combine(seen.as_flattened_mut())?;
    ensure!(seen.iter().all(|[set, clear]| set & clear == 0), Arg, "the ranks' {what} differ");
    Ok(())
}
