//! The launcher's services: who we are, where the others run, and a store for start-up data.

use farside_core::{Rank, Result};

/// One rank's line to whatever started the job. Any thread may call it.
pub trait Launcher: Send + Sync {
    /// This process's rank.
    fn rank(&self) -> Rank;
    /// The number of ranks in the job.
    fn size(&self) -> usize;
    /// Which of the job's programs this rank runs, if the launcher says.
    fn application(&self) -> Option<usize>;
    /// For each rank, a number that is equal for ranks on one machine.
    fn machines(&self) -> Result<Vec<u32>>;
    /// Publishes a value of any length under this rank and `key`.
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;
    /// Waits for every rank, after which all that they have published can be read.
    fn fence(&self) -> Result<()>;
    /// Fetches what `rank` published under `key` before an earlier fence.
    fn get(&self, rank: Rank, key: &str) -> Result<Vec<u8>>;
    /// Tells the launcher that this rank ends in good order.
    fn finalize(&self) -> Result<()>;
    /// Ends the whole job with this exit status.
    fn abort(&self, status: i32) -> !;
}
