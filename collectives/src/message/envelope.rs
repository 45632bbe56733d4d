//! What a message is matched by, and what a finished one reports.

use bytemuck::{Pod, Zeroable};
use farside_core::{Error, Rank, Result};

/// The application's label on a message: any value that is not negative.
pub type Tag = i32;

/// Whose messages a receive takes, or who sent one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// This rank's.
    Rank(Rank),
    /// Anybody's.
    Any,
    /// Nobody's: the receive completes at once, with nothing.
    Null,
}

/// Where a message goes.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    /// The receiver, or `None` to send nothing.
    pub rank: Option<Rank>,
    /// The tag.
    pub tag: Tag,
}

/// Which messages a receive takes.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    /// The sender.
    pub source: Source,
    /// The tag, or `None` for any.
    pub tag: Option<Tag>,
}

/// How an operation ended.
#[derive(Clone, Debug)]
pub struct Status {
    /// The sender of a message that was received.
    pub source: Source,
    /// The tag of a message that was received.
    pub tag: Option<Tag>,
    /// How much was received.
    pub bytes: usize,
    /// Whether it was withdrawn before anything matched it.
    pub cancelled: bool,
    /// What went wrong, such as a message that did not fit.
    pub error: Option<Error>,
}

impl Status {
    /// Success with nothing received.
    pub const EMPTY: Self =
        Self { source: Source::Any, tag: None, bytes: 0, cancelled: false, error: None };
    pub(crate) const NULL: Self = Self { source: Source::Null, ..Self::EMPTY };
    pub(crate) const CANCELLED: Self = Self { cancelled: true, ..Self::EMPTY };

    /// The error if there is one, else the status.
    #[inline]
    pub fn checked(mut self) -> Result<Self> {
        self.error.take().map_or(Ok(self), Err)
    }

    /// That of a message with this key and length.
    #[inline]
    pub(super) fn of(key: Key, bytes: usize) -> Self {
        Self { source: Source::Rank(key.source as Rank), tag: Some(key.tag), bytes, ..Self::EMPTY }
    }
}

impl From<Result<()>> for Status {
    fn from(result: Result<()>) -> Self {
        Self { error: result.err(), ..Self::EMPTY }
    }
}

/// The kinds of traffic on a communicator. No two match each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    /// The application's messages.
    Messages,
    /// Collectives, tagged in the order they begin.
    Collective,
    /// The creation of communicators, tagged as collectives are. A collective that another rank
    /// makes in its place could otherwise dictate the new id.
    Creation,
    /// The same for communicators that the application never gets to use.
    PrivateCreation,
    /// Persistent collectives, tagged in the order they are prepared.
    Persistent,
    /// Setting up shared buffers, under the tag of the collective that first uses them.
    Buffers,
    /// The creation of a communicator by some of the ranks, under the application's tag.
    CreateGroup,
    /// The leaders of two groups that form an intercommunicator, under the application's tag.
    Bridge,
    /// The epochs of the window that the communicator was made for. No message has this kind: it
    /// only names them in questions to ranks that may have left.
    Window,
    /// A partitioned receive's buffer, under the application's tag.
    PartitionOffer,
    /// The start of a partitioned receive, under a tag that its offer gave.
    PartitionStart,
}

/// One kind of traffic on one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Context(u64);

impl Context {
    /// How many of the low bits of a communicator's id count.
    pub const ID_BITS: u32 = 60;

    /// Whether it is for [`Traffic::Messages`].
    pub fn is_programs(self) -> bool {
        self == Self::new(self.id(), Traffic::Messages)
    }

    #[inline]
    pub fn new(id: u64, traffic: Traffic) -> Self {
        Self(id << (u64::BITS - Self::ID_BITS) | traffic as u64)
    }

    /// The communicator's id.
    pub fn id(self) -> u64 {
        self.0 >> (u64::BITS - Self::ID_BITS)
    }

    /// Whether every member of the communicator has a part in this kind of traffic.
    pub(super) fn involves_all(self) -> bool {
        use Traffic::*;
        let kinds = [Collective, Creation, PrivateCreation, Persistent, Buffers];
        kinds.into_iter().any(|traffic| self == Self::new(self.id(), traffic))
    }

    /// Spreads contexts evenly over `0..count`.
    #[inline]
    pub(super) fn bucket(self, count: usize) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        ((self.0.wrapping_mul(GOLDEN_RATIO) >> 32) as usize * count) >> 32
    }
}

/// A message's envelope or, with wildcards, a receive's pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Key {
    pub(super) context: Context,
    source: u32,
    pub(super) tag: Tag,
}

impl Key {
    const ANY_SOURCE: u32 = u32::MAX;
    const ANY_TAG: Tag = -1;

    #[inline]
    pub fn new(context: Context, source: Rank, tag: Tag) -> Self {
        Self { context, source: source as u32, tag }
    }

    #[inline]
    pub fn pattern(context: Context, source: Option<Rank>, tag: Option<Tag>) -> Self {
        let source = source.map_or(Self::ANY_SOURCE, |rank| rank as u32);
        Self { context, source, tag: tag.unwrap_or(Self::ANY_TAG) }
    }

    /// Whether this pattern takes `message`.
    #[inline]
    pub(super) fn accepts(self, message: Self) -> bool {
        self.context == message.context
            && (self.source == message.source || self.source == Self::ANY_SOURCE)
            && (self.tag == message.tag || self.tag == Self::ANY_TAG)
    }

    /// Every pattern that takes this message.
    pub(super) fn patterns(self) -> [Self; 4] {
        let (source, tag) = (Self::ANY_SOURCE, Self::ANY_TAG);
        [self, Self { source, ..self }, Self { tag, ..self }, Self { source, tag, ..self }]
    }
}

impl From<Key> for Pattern {
    fn from(Key { source, tag, .. }: Key) -> Self {
        let source =
            if source == Key::ANY_SOURCE { Source::Any } else { Source::Rank(source as Rank) };
        Self { source, tag: (tag != Key::ANY_TAG).then_some(tag) }
    }
}
