//! The ids of communicators, and what other ranks may ask about this rank's progress on them.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use farside_core::{Group, Rank};
use farside_rma::wait::{Question, StallHandler};
use parking_lot::Mutex;

use crate::Tag;
use crate::message::{Context, Traffic};

/// A communicator's id is the job rank that made it up, followed by that rank's count of them, so
/// no two ranks or threads ever have to agree on a free one. The top bit marks ids that are hashes,
/// as those are that must differ from other jobs' too.
pub(super) const SERIAL_BITS: u32 = 35;
pub(crate) const HASHED_ID: u64 = 1 << (Context::ID_BITS - 1);

/// The serial numbers that need no message.
pub(crate) enum Reserved {
    World,
    Alone,
    FinishWorld,
    Finish,
    Report,
    /// That of a communicator whose creation is under way.
    Unsettled,
    FirstFree,
}

pub(crate) fn id(maker: Rank, serial: u64) -> u64 {
    (maker as u64) << SERIAL_BITS | serial
}

fn is_for_finishing(comm_id: u64) -> bool {
    [Reserved::FinishWorld, Reserved::Finish].map(|it| id(0, it as u64)).contains(&comm_id)
}

/// The topic of a stall query whose subject is a communicator's id, and its detail a collective's tag.
pub(crate) const COLLECTIVE: [u8; 8] = *b"collect ";

/// The bit that sets the tags of nonblocking collectives apart, where those are counted apart.
pub(crate) const NONBLOCKING: Tag = 1 << 30;

/// Given the job rank that asks and its tag: whether a rank that has left is done with a window.
pub(crate) type WindowQuery = Box<dyn Fn(Rank, Tag) -> bool + Send + Sync>;

/// How far this rank has come on one communicator. Relaxed: a stale count only misleads a stall
/// report, and the counts no longer change once the rank has left.
pub(crate) struct CommState {
    pub id: AtomicU64,
    /// Its groups, of which the second may be empty.
    pub groups: [Group; 2],
    pub is_connected: AtomicBool,
    /// Whether it is revoked, and whether it is that or has a failed member. They spare a look at
    /// [`crate::message::Messaging::interruption_of`].
    pub is_revoked: AtomicBool,
    pub is_interrupted: AtomicBool,
    /// How many collectives have begun, without and with [`NONBLOCKING`] in their tags.
    pub collectives: [AtomicU32; 2],
    pub window: OnceLock<WindowQuery>,
}

impl CommState {
    pub fn has_member(&self, rank: Rank) -> bool {
        self.groups.iter().any(|group| group.contains(rank))
    }
    fn has_begun(&self, tag: Tag) -> bool {
        // Tags have the count's low 30 bits, and wrap.
        let count = self.collectives[usize::from(tag & NONBLOCKING != 0)].load(Ordering::Relaxed);
        ((tag as u32).wrapping_sub(count) << 2).cast_signed() < 0
    }
}

/// The state of each of this rank's communicators.
#[derive(Default)]
pub(crate) struct Registry(Mutex<Vec<Weak<CommState>>>);

impl Registry {
    pub fn add(&self, id: u64, groups: [Group; 2]) -> Arc<CommState> {
        let (collectives, window, is_revoked, is_interrupted) = Default::default();
        let state = Arc::new(CommState {
            id: id.into(),
            groups,
            is_connected: true.into(),
            is_revoked,
            is_interrupted,
            collectives,
            window,
        });
        let mut list = self.0.lock();
        if list.len() == list.capacity() {
            list.retain(|entry| entry.strong_count() != 0);
            // Room for as many again keeps the sweeps rare.
            let len = list.len();
            list.reserve(len);
        }
        list.push(Arc::downgrade(&state));
        state
    }

    /// Whether this rank, whose program has ended, has no part left in an operation of `asker`.
    pub fn has_abandoned(&self, asker: Rank, context: Context, tag: Tag) -> bool {
        // Whatever is under way keeps its communicator alive.
        let Some(state) = self.find(context.id()) else { return true };
        let is = |traffic| context == Context::new(context.id(), traffic);
        if is(Traffic::Window) {
            return state.window.get().is_some_and(|is_done| is_done(asker, tag));
        }
        is(Traffic::Messages) || !state.has_begun(tag)
    }

    pub(super) fn all(&self) -> Vec<Arc<CommState>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn find(&self, id: u64) -> Option<Arc<CommState>> {
        let is_it = |state: &Arc<CommState>| state.id.load(Ordering::Relaxed) == id;
        self.0.lock().iter().filter_map(Weak::upgrade).find(is_it)
    }
}

impl StallHandler for Registry {
    fn holds_up(&self, Question { topic, subject, detail }: Question) -> bool {
        // A communicator that we lack has been freed, unless it is one that finishing makes.
        let is_behind = |state: Arc<CommState>| !state.has_begun(detail as Tag);
        topic == COLLECTIVE && self.find(subject).map_or(is_for_finishing(subject), is_behind)
    }
}
