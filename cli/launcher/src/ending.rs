//! The ways in which a job ends.

use std::fmt;
use std::time::Duration;

use crate::signals::Name;

/// How a job ended: well, or by the first thing that went wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Ending {
    /// Every rank exited with status 0.
    Success,
    /// A rank exited with another status.
    Failed { rank: usize, status: u8 },
    /// A signal ended a rank.
    Killed { rank: usize, signal: i32 },
    /// A rank asked to end the job with this code.
    Aborted { rank: usize, code: i32 },
    /// A rank initialised, then exited with this status and did not finalize.
    Unfinalized { rank: usize, status: u8 },
    /// A rank exited while others waited for it to initialise.
    Absent { rank: usize },
    /// A rank sent a request that we do not serve.
    UnsupportedRequest { rank: usize, request: String },
    /// The launcher received a signal.
    Interrupted { signal: i32 },
    /// The job outran its time limit.
    TimedOut(Duration),
    /// This went wrong in the spawned job of this number.
    Spawned(usize, Box<Self>),
}

impl Ending {
    /// Whether all went well.
    pub fn success(&self) -> bool {
        *self == Self::Success
    }

    /// The launcher's exit status, by the shell's conventions. It is 0 only if no rank failed.
    pub fn status(&self) -> u8 {
        match *self {
            Self::Success | Self::Aborted { code: 0, .. } => 0,
            Self::Failed { status, .. } | Self::Unfinalized { status, .. } => status.max(1),
            Self::Aborted { code, .. } => (code as u8).max(1),
            Self::Killed { signal, .. } | Self::Interrupted { signal } => 128 + signal as u8,
            Self::Absent { .. } | Self::UnsupportedRequest { .. } => 1,
            Self::TimedOut(_) => 124,
            Self::Spawned(_, ref ending) => ending.status(),
        }
    }

    /// Of two failures at about the same time, whether this is the likelier to have come first. A
    /// rank that loses a peer aborts, exits or at worst crashes, but does not get `SIGKILL`.
    pub(crate) fn may_have_caused(&self, other: &Self) -> bool {
        self.severity().zip(other.severity()).is_some_and(|(ours, theirs)| ours > theirs)
    }

    fn severity(&self) -> Option<u8> {
        match self {
            Self::Aborted { .. } => Some(0),
            Self::Failed { .. } | Self::Unfinalized { .. } => Some(1),
            Self::Killed { signal, .. } => Some(2 + u8::from(*signal == libc::SIGKILL)),
            Self::Spawned(_, ending) => ending.severity(),
            _ => None,
        }
    }

    /// The same for a rank of this job, where 0 is the one that was not spawned.
    pub(crate) fn in_job(self, job: usize) -> Self {
        if job == 0 { self } else { Self::Spawned(job, self.into()) }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Success => write!(f, "every rank exited with status 0"),
            Self::Failed { rank, status } => write!(f, "rank {rank} exited with status {status}"),
            Self::Killed { rank, signal } => {
                write!(f, "rank {rank} was killed by {}", Name(*signal))
            }
            Self::Aborted { rank, code: 0 } => write!(f, "rank {rank} ended the job"),
            Self::Aborted { rank, code } => {
                write!(f, "rank {rank} aborted the job with code {code}")
            }
            Self::Unfinalized { rank, status } => {
                write!(f, "rank {rank} exited with status {status} without calling finalize")
            }
            Self::Absent { rank } => {
                write!(f, "rank {rank} exited while other ranks waited for it to initialise")
            }
            Self::UnsupportedRequest { rank, request } => {
                write!(f, "rank {rank} sent the unsupported PMI request {request:?}")
            }
            Self::Interrupted { signal } => write!(f, "the job was ended by {}", Name(*signal)),
            Self::TimedOut(limit) => write!(f, "the job outran its time limit of {limit:?}"),
            Self::Spawned(job, ending) => write!(f, "in spawned job {job}, {ending}"),
        }
    }
}
