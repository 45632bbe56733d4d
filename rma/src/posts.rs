//! How an origin learns that a target has begun an exposure epoch for it.
//!
//! A word for every rank of every window would not scale. So a control block has a few, each owned
//! for good by the first neighbour to use it, and all other posts arrive as requests.

use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

use bytemuck::{Pod, Zeroable, bytes_of};
use farside_core::{Lock, Rank, Result};
use farside_fabrics::contract::Urgency;
use farside_fabrics::endpoint::{Endpoint, Remote};

use crate::control::{Control, OwnControl, POST_WORDS};
use crate::name::WindowId;
use crate::wire::{Header, Kind};

/// What one of those words holds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PostCount {
    /// The rank that owns the word, plus 1.
    owner: u32,
    /// How often it has posted, wrapping.
    posts: u32,
}

/// The posts that have reached this rank.
pub(crate) struct Posts {
    control: OwnControl,
    /// How many of each word's posts have been used. Relaxed: the target's `opening` lock orders
    /// the one thread that writes.
    used: [AtomicU32; POST_WORDS],
    /// The targets whose post came as a request and is unused, in order.
    requested: Lock<Vec<Rank>>,
    /// How many those are, which spares a wait the lock. Relaxed: the lock guards them.
    requested_len: AtomicUsize,
}

impl Posts {
    pub(crate) fn new(control: OwnControl) -> Self {
        let (used, requested, requested_len) = Default::default();
        Self { control, used, requested, requested_len }
    }

    /// Notes a post that came as a request.
    pub(crate) fn record(&self, target: Rank) {
        let mut requested = self.requested.lock();
        let (Ok(place) | Err(place)) = requested.binary_search(&target);
        requested.insert(place, target);
        self.requested_len.store(requested.len(), Ordering::Relaxed);
    }

    /// Whether `target` has made a post that no start epoch has used.
    pub(crate) fn has_unused(&self, target: Rank) -> bool {
        self.counted_post(target).is_some() || self.requested.lock().binary_search(&target).is_ok()
    }

    /// Uses such a post, if there is one.
    pub(crate) fn take(&self, target: Rank) -> bool {
        let Self { used, requested, requested_len, .. } = self;
        if let Some(number) = self.counted_post(target) {
            used[target % POST_WORDS].store(number, Ordering::Relaxed);
            return true;
        }
        requested_len.load(Ordering::Relaxed) != 0 && {
            let mut requested = requested.lock();
            let found = requested.binary_search(&target).map(|place| requested.remove(place));
            requested_len.store(requested.len(), Ordering::Relaxed);
            found.is_ok()
        }
    }

    /// The number of the unused post in the word of `target`. It cannot post again before we have
    /// completed, so there is at most one.
    fn counted_post(&self, target: Rank) -> Option<u32> {
        // Acquire: pairs with `count_post`, so we see what the target did before its post.
        let word = self.control.word(Control::post_word(target)).load(Ordering::Acquire);
        let PostCount { owner, posts } = bytemuck::cast(word);
        let used = self.used[target % POST_WORDS].load(Ordering::Relaxed);
        (owner as Rank == target + 1 && posts != used).then_some(posts)
    }
}

/// Tells the job rank `origin` that we, the rank `target` of `window`, have posted. `control` is its
/// control block, if it is a neighbour.
///
/// # Safety
/// The control block is still exposed.
pub(crate) unsafe fn send(
    endpoint: &Endpoint,
    (window, target): (WindowId, Rank),
    origin: Rank,
    control: Option<&Remote>,
) -> Result<()> {
    let word =
        control.and_then(Remote::mapped).map(|it| it.wrapping_add(Control::post_word(target)));
    // SAFETY: the word is mapped and aligned, and only CPUs touch it.
    if word.is_some_and(|word| count_post(unsafe { AtomicU64::from_ptr(word.cast()) }, target)) {
        return endpoint.ring(origin);
    }
    let header = Header::new(Kind::Posted, window, target as u64);
    endpoint.notify(origin, &[bytes_of(&header)], Urgency::WhenPolled)
}

/// Counts a post of `target`, unless another rank owns the word.
fn count_post(word: &AtomicU64, target: Rank) -> bool {
    let ours = target as u32 + 1;
    let counted = |word| {
        let PostCount { owner, posts } = bytemuck::cast(word);
        let next = PostCount { owner: ours, posts: posts.wrapping_add(1) };
        (owner == 0 || owner == ours).then(|| bytemuck::cast(next))
    };
    // Release: see `counted_post`.
    word.fetch_update(Ordering::Release, Ordering::Relaxed, counted).is_ok()
}
