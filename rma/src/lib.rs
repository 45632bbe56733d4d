//! Windows, epochs and atomics, on whichever fabric the job has.
//!
//! A [`Window`] is built in layers, each of which knows only those before it:
//!
//! | Layer | Its state |
//! |---|---|
//! | `served` | What this rank's agent needs to serve the window |
//! | `members` | The group, and a `target` for each rank that has been touched |
//! | `mapped`, `origin` | None: the fast and the general tier of operations on one target |
//! | `epoch` | Which targets are open, and by what right |
//! | `window` | This rank's memory |
//!
//! This crate is internal: it changes without notice. Depend on `farside` instead.

mod atomics;
mod buffer;
mod check;
mod control;
mod deadlock;
mod directory;
mod ending;
mod epoch;
mod failure;
mod handlers;
mod heap;
mod indexed;
mod list;
mod loss;
mod mapped;
mod members;
mod name;
mod origin;
mod posts;
mod properties;
mod record;
mod regions;
mod robust_lock;
mod runtime;
mod rwlock;
mod served;
mod stall;
mod target;
mod window;
mod wire;

pub use atomics::route::{Action, Executor, Route, route};
pub use buffer::{Buffer, Place};
pub use check::{Checker, CollectiveCall, InCollective, InMessaging, Receipt, Series, program};
pub use epoch::{Awaited, FenceHints, FenceProgress, Request};
pub use farside_fabrics::contract::Piece;
pub use farside_fabrics::endpoint::SignalOp;
pub use farside_fabrics::net::Network;
pub use farside_fabrics::shm::Block;
pub use farside_fabrics::{Job, Start, say};
pub use heap::{Finish, Heap, HeapSignal, QueueLock, Strides, Unflushed};
pub use indexed::{Indexed, Indices};
pub use loss::ignoring_loss;
pub use properties::{Flavour, Hints, LockKind, Portion};
pub use record::{Activity, Recorder, Records, Table, Timeline, TraceWriter};
pub use runtime::{BUILD, Runtime};
pub use window::{Comparison, FastPath, Freed, Signal, Team, Window};

/// One-sided operations with no window, epoch or datatype, for the protocols of messages.
///
/// A rank [exposes](one_sided::Endpoint::expose) memory and sends its descriptor to a peer, which
/// [opens](one_sided::Endpoint::open) it and then [operates](one_sided::Endpoint::at) on it. Each
/// rank's [bootstrap segment](one_sided::Endpoint::bootstrap_of) is open to all from the start.
pub mod one_sided {
    pub use farside_fabrics::contract::{Atomic, Completion, Domain, Ticket};
    pub use farside_fabrics::endpoint::{Audience, Descriptor, Endpoint, Exposure, Remote, Signal};
    pub use farside_fabrics::shm::remote_fence;
}

/// Waiting, and saying what a long wait is for.
pub mod wait {
    pub use farside_fabrics::endpoint::{Awaiting, Cause, Question, Stall, StallHandler};

    pub use crate::deadlock::{Deadlocks, Threads, Watch};
}

/// Starting and meeting other jobs.
pub mod jobs {
    pub use farside_fabrics::ProcessName;
    pub use farside_fabrics::launch::{Parent, Program, Services};
    pub use farside_fabrics::port::{Line, Port, PortName};
}
