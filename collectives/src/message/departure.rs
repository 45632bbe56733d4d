//! Finding out that a peer's program has ended without doing what this rank waits for.
//!
//! A rank has *left* once its program will begin no more operations. It still makes progress until
//! the job ends. A long wait asks the peers that it depends on, so a short one costs nothing. The
//! answer follows the peer's messages through its channel, so none of those is still on its way.

use std::sync::OnceLock;
use std::time::Duration;

use farside_core::{Rank, host};

use super::wire::Kind;
use super::{Context, Key, Messaging, Tag};

/// The time between two questions to one peer.
const INTERVAL: Duration = Duration::from_secs(1);

/// Set when this rank leaves. It says whether the rank has no part left in an operation, given the
/// job rank that asks and the operation's context and tag.
pub(super) type Departures = OnceLock<Box<dyn Fn(Rank, Context, Tag) -> bool + Send + Sync>>;

/// The last question to one peer.
#[derive(Clone, Copy, Default)]
pub(super) enum Inquiry {
    #[default]
    None,
    Unanswered,
    /// At this time, it could still take part.
    NotLeft(Duration),
    /// It has left without the operation of this key.
    Left(Key),
}

impl Messaging {
    /// From now on, `is_abandoned` answers the questions of waiting ranks.
    pub fn leave(&self, is_abandoned: impl Fn(Rank, Context, Tag) -> bool + Send + Sync + 'static) {
        self.departures.get_or_init(|| Box::new(is_abandoned));
    }

    /// Whether the job rank `peer` is known to have left without this operation. If not, asks it.
    pub fn has_left(&self, peer: Rank, context: Context, tag: Tag) -> bool {
        let key = Key::new(context, 0, tag);
        let mut inquiry = self.peer(peer).inquiry.lock();
        match *inquiry {
            Inquiry::Left(without) if without == key => return true,
            Inquiry::Unanswered => return false,
            Inquiry::NotLeft(then) if host::now() < then + INTERVAL => return false,
            _ => *inquiry = Inquiry::Unanswered,
        }
        drop(inquiry);
        self.send_key(peer, Kind::Query, key);
        false
    }

    /// The job ranks with which a collective of this context and tag has an unmatched transfer.
    pub fn unmatched_peers(&self, context: Context, tag: Tag) -> Vec<Rank> {
        let key = Key::new(context, 0, tag);
        let senders = self.matcher(key).find_posted(|it| {
            ((it.key.context, it.key.tag) == (context, tag)).then(|| it.sender())?
        });
        let receivers = self.peers.iter().filter_map(|(rank, peer)| {
            peer.outgoing
                .lock()
                .unmatched_keys()
                .any(|it| (it.context, it.tag) == (context, tag))
                .then_some(rank)
        });
        senders.into_iter().chain(receivers).collect()
    }

    /// Whether a receive with this pattern is posted, and no message has matched it.
    pub fn is_unmatched(&self, pattern: Key) -> bool {
        !self.matcher(pattern).find_posted(|it| (it.key == pattern).then_some(())).is_empty()
    }

    pub(super) fn on_query(&self, from: Rank, key: Key) {
        let has_left = self.departures.get().is_some_and(|it| it(from, key.context, key.tag));
        self.send_key(from, if has_left { Kind::Left } else { Kind::NotLeft }, key);
    }

    pub(super) fn on_query_answered(&self, from: Rank, key: Key, has_left: bool) {
        let answer = if has_left { Inquiry::Left(key) } else { Inquiry::NotLeft(host::now()) };
        *self.peer(from).inquiry.lock() = answer;
    }
}
