//! Going on with the steps of a call after one has failed for a death or a revocation.

use farside_core::Result;

/// Runs `then` unless `first` is an error that the survivors cannot go on from. Returns the first error.
#[inline(always)]
pub(crate) fn despite_loss(first: Result<()>, then: impl FnOnce() -> Result<()>) -> Result<()> {
    match first {
        Err(error) if !error.class().is_recoverable() => Err(error),
        first => first.and(then()),
    }
}

/// [`despite_loss`] for a step on each item.
#[inline(always)]
pub(crate) fn each_despite_loss<T>(
    items: impl Iterator<Item = T>,
    mut step: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let mut so_far = Ok(());
    for item in items {
        so_far = despite_loss(so_far, || step(item));
    }
    so_far
}

/// For a step that a dead rank has no need of.
pub fn ignoring_loss(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.class().is_recoverable() { Ok(()) } else { Err(error) })
}
