//! Windows, epochs and atomics, on whichever fabric the job has.
//!
//! This crate is internal: it changes without notice. Depend on `farside` instead.

mod atomics;
mod check;
mod control;
mod directory;
mod epoch;
mod express;
mod handlers;
mod heap;
mod observe;
mod record;
mod runtime;
mod signal;
mod transfer;
mod window;
mod wire;

pub use atomics::route::{Action, Executor, Route, route};
pub use check::{Checker, Gathering, Inside, Series};
pub use epoch::{FenceHints, LockKind, Request};
pub use express::Express;
pub use heap::{Finish, Heap, HeapSignal, QueueLock, Strides};
pub use record::{Recorder, Records, Table, Timeline, TraceWriter};
pub use runtime::{BUILD, Runtime};
pub use signal::{Comparison, Signal};
pub use transfer::{Buffer, Place};
pub use window::{Flavour, Hints, Portion, Team, Window};

/// Memory and transfers without epochs or datatypes, for the protocols that are built on RMA.
pub mod raw {
    pub use farside_fabrics::contract::{
        ALWAYS_COPIED, Abilities, Atomic, AtomicOp, AtomicSet, Completion, Piece, Ticket,
    };
    pub use farside_fabrics::endpoint::{
        Audience, Awaiting, Descriptor, Domain, Endpoint, Exposure, Question, Remote, Signal,
        SignalOp, Stall, Waiter, Witness,
    };
    pub use farside_fabrics::net::Network;
    pub use farside_fabrics::shm::{Block, remote_fence};
    pub use farside_fabrics::{Job, say};
}
