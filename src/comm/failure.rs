//! Going on after the death of a rank.

use farside_core::Result;

use super::Communicator;

/// Under `farside run --survive`, a call that depends on a dead rank fails with
/// [`ProcFailed`](crate::ErrorClass::ProcFailed), and the others go on. A collective may fail on some
/// ranks only, so those revoke the communicator, and all then shrink it.
///
/// ```
/// # farside::run(|world| -> farside::Result<()> {
/// let mut comm = world.shrink()?;
/// let survivors = loop {
///     let mut count = [1];
///     let counted = comm.all_reduce(&mut count, farside::Op::Sum);
///     if counted.is_err() {
///         comm.revoke()?;
///     }
///     match comm.agree(counted.is_ok()) {
///         Ok(true) => break count[0],
///         Err(error) if !error.class().is_recoverable() => return Err(error),
///         _ => comm = comm.shrink()?,
///     }
/// };
/// assert_eq!(survivors, comm.size());
/// # Ok(()) }).unwrap()
/// ```
impl Communicator {
    /// Makes every call on it fail with [`Revoked`](crate::ErrorClass::Revoked), on all ranks, those
    /// that wait included. [`agree`](Self::agree) and [`shrink`](Self::shrink) still work. Windows are
    /// [revoked](crate::Window::revoke) separately.
    pub fn revoke(&self) -> Result<()> {
        self.universe.enter_undeferred().map(|()| self.raw.revoke())
    }

    /// Whether this rank has heard that it is revoked.
    pub fn is_revoked(&self) -> bool {
        self.raw.is_revoked()
    }

    /// The ranks that this one knows to have died, in the order in which it learned of that.
    pub fn failed(&self) -> Vec<usize> {
        self.raw.failed().iter().filter_map(|peer| self.raw.group().index_of(peer)).collect()
    }

    /// Returns [`failed`](Self::failed), and keeps those deaths from failing agreements and receives
    /// from any rank.
    pub fn acknowledge(&self) -> Vec<usize> {
        let failed = self.failed();
        self.raw.acknowledge(failed.len());
        failed
    }

    /// Whether all survivors pass true. They all get the same result, whoever dies meanwhile. Collective.
    ///
    /// # Errors
    /// If a rank has died, and not all survivors have [acknowledged](Self::acknowledge) that.
    pub fn agree(&self, vote: bool) -> Result<bool> {
        let (agreed, outcome) = self.raw()?.agree(vote.into());
        outcome.map(|()| agreed != 0)
    }

    /// The survivors, in the same order. Collective.
    pub fn shrink(&self) -> Result<Self> {
        Ok(Self::new(self.raw()?.shrink()?, &self.universe))
    }
}
