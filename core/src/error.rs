//! The one error type.

use std::fmt;
use std::sync::Arc;

use crate::Rank;

/// The result of a Farside call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of an [`Error`]. Each corresponds to the MPI error class of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorClass {
    /// A buffer is missing or too small.
    Buffer,
    /// A count is negative, too large, or differs between two sides.
    Count,
    /// A datatype is malformed or does not fit the call.
    Type,
    /// A tag is out of range.
    Tag,
    /// A communicator does not fit the call.
    Comm,
    /// A rank is not in the group.
    Rank,
    /// A request is in the wrong state.
    Request,
    /// A root is not in the group.
    Root,
    /// A group does not fit the call.
    Group,
    /// An operation is not defined for the datatype.
    Op,
    /// A topology is missing or malformed.
    Topology,
    /// Dimensions are malformed.
    Dims,
    /// Some other argument is invalid.
    Arg,
    /// A message is longer than the buffer that receives it.
    Truncate,
    /// The system, the launcher or the network refused; the message says why.
    Other,
    /// Farside broke one of its own invariants.
    Intern,
    /// A base address is invalid.
    Base,
    /// A displacement or displacement unit is invalid.
    Disp,
    /// Memory could not be allocated or registered.
    NoMem,
    /// Memory cannot be attached to, or detached from, a window.
    RmaAttach,
    /// An access lies outside the window.
    RmaRange,
    /// Memory cannot be shared by load and store.
    RmaShared,
    /// A call does not fit the window's current epoch.
    RmaSync,
    /// A call does not fit the way the window was created.
    RmaFlavor,
    /// A size is invalid.
    Size,
    /// Farside does not implement the call.
    UnsupportedOperation,
    /// A peer died, or the connection to it was lost.
    ProcAborted,
    /// A rank that the call depends on has died, in a job that survives that.
    ProcFailed,
    /// A rank has revoked the communicator or the window.
    Revoked,
    /// Processes could not be started.
    Spawn,
    /// A port is malformed, closed or out of reach.
    Port,
    /// A service name is not published, or is so already.
    Name,
}

impl ErrorClass {
    /// Whether a program may recover from it by shrinking: a rank has died, or has revoked.
    pub fn is_recoverable(self) -> bool {
        matches!(self, Self::ProcFailed | Self::Revoked)
    }
}

/// Why a call failed: a class for programs and a message for people.
///
/// It is one pointer wide, so that a `Result<()>` returns in a register.
#[derive(Clone)]
pub struct Error(Arc<(ErrorClass, String, Facts)>);

/// What the layers above read of an error.
#[derive(Clone, Copy)]
enum Facts {
    None,
    Lost(Rank),
    Lengths { sender: Option<Rank>, sent: usize, room: usize },
}

impl Error {
    /// An error whose message names the cause.
    #[cold]
    pub fn new(class: ErrorClass, message: impl fmt::Display) -> Self {
        Self(Arc::new((class, message.to_string(), Facts::None)))
    }

    /// An error that is due to the loss of the job rank `rank`.
    #[cold]
    #[doc(hidden)]
    pub fn lost(class: ErrorClass, rank: Rank, message: impl fmt::Display) -> Self {
        Self(Arc::new((class, message.to_string(), Facts::Lost(rank))))
    }

    /// A message of `sent` bytes does not suit its receive. A collective names the `sender`.
    #[cold]
    #[doc(hidden)]
    pub fn of_lengths(sender: Option<Rank>, sent: usize, room: usize) -> Self {
        let class = if sent > room { ErrorClass::Truncate } else { ErrorClass::Count };
        let message = describe_lengths(sender, sent, room, "bytes");
        Self(Arc::new((class, message, Facts::Lengths { sender, sent, room })))
    }

    /// Says such lengths in elements of `T`, if both are whole. Other errors stay as they are.
    #[cold]
    #[doc(hidden)]
    pub fn in_elements<T>(self) -> Self {
        let Facts::Lengths { sender, sent, room } = self.0.2 else { return self };
        let size = size_of::<T>();
        let count = |bytes: usize| bytes.checked_div(size).filter(|it| it * size == bytes);
        let Some((sent, room)) = count(sent).zip(count(room)) else { return self };
        Self::new(self.class(), describe_lengths(sender, sent, room, "elements"))
    }

    /// The rank, in the whole job, whose loss caused it, if one is known to have.
    pub fn lost_rank(&self) -> Option<Rank> {
        if let Facts::Lost(rank) = self.0.2 { Some(rank) } else { None }
    }

    /// The kind of failure.
    pub fn class(&self) -> ErrorClass {
        self.0.0
    }
}

fn describe_lengths(sender: Option<Rank>, sent: usize, room: usize, unit: &str) -> String {
    match sender {
        Some(rank) => format!("rank {rank} sent {sent} {unit} where {room} were expected"),
        None => format!("a message of {sent} {unit} does not fit in a buffer of {room}"),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.class())
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] from a class name and format arguments.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorClass::$class, format_args!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $class:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error!($class, $($message)+).into());
        }
    };
}
