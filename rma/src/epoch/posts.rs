//! How an origin learns that a target has begun an exposure epoch for it.
//!
//! A word for every rank of every window would not scale. So a control block has a few, each kept
//! for good by the first neighbour to use it, and all other posts arrive as requests.

use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

use bytemuck::{Pod, Zeroable, bytes_of};
use farside_core::{Lock, Rank, Result};
use farside_fabrics::contract::Urgency;

use crate::Window;
use crate::control::{Control, POST_WORDS};
use crate::window::Served;
use crate::wire::{Header, Kind};

/// What one of those words holds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tally {
    /// The rank that keeps the word, plus 1.
    keeper: u32,
    /// How often it has posted, wrapping.
    posts: u32,
}

/// The posts that have reached this rank.
#[derive(Default)]
pub(crate) struct Posts {
    /// How many of each word's posts have been used. Relaxed: the target's `opening` lock orders
    /// the one thread that writes.
    used: [AtomicU32; POST_WORDS],
    /// The targets whose post came as a request and is unused, in order.
    requested: Lock<Vec<Rank>>,
    /// How many those are, which spares a wait the lock. Relaxed: the lock guards them.
    requested_len: AtomicUsize,
}

impl Served {
    /// Notes a post that came as a request.
    pub(crate) fn record_post(&self, target: Rank) {
        let mut requested = self.posts.requested.lock();
        let (Ok(place) | Err(place)) = requested.binary_search(&target);
        requested.insert(place, target);
        self.posts.requested_len.store(requested.len(), Ordering::Relaxed);
    }

    /// Whether `target` has made a post that no start epoch has used.
    pub(crate) fn has_post(&self, target: Rank) -> bool {
        self.tallied_post(target).is_some()
            || self.posts.requested.lock().binary_search(&target).is_ok()
    }

    /// Uses such a post, if there is one.
    pub(super) fn take_post(&self, target: Rank) -> bool {
        let Posts { used, requested, requested_len } = &self.posts;
        if let Some(number) = self.tallied_post(target) {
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
    fn tallied_post(&self, target: Rank) -> Option<u32> {
        // Acquire: pairs with `add_to_tally`, so we see what the target did before its post.
        let word = self.word(Control::post_word(target)).load(Ordering::Acquire);
        let Tally { keeper, posts } = bytemuck::cast(word);
        let used = self.posts.used[target % POST_WORDS].load(Ordering::Relaxed);
        (keeper as Rank == target + 1 && posts != used).then_some(posts)
    }
}

impl Window {
    /// Tells `origin`, a job rank of this window, that we have posted.
    pub(super) fn send_post(&self, origin: Rank) -> Result<()> {
        let endpoint = self.endpoint();
        if endpoint.job().is_neighbour(origin)
            && let Some(index) = self.group().index_of(origin)
            && let Some(control) = self.target(index)?.control.mapped()
        {
            let word = control.wrapping_add(Control::post_word(self.rank()));
            // SAFETY: the word is aligned, only CPUs touch it, and it stays mapped until the free.
            if add_to_tally(unsafe { AtomicU64::from_ptr(word.cast()) }, self.rank()) {
                return endpoint.ring(origin);
            }
        }
        let header = Header::new(Kind::Posted, self.served.card.window, self.rank() as u64);
        endpoint.notify(origin, &[bytes_of(&header)], Urgency::WhenPolled)
    }
}

/// Counts a post of `target`, unless another rank keeps the word.
fn add_to_tally(word: &AtomicU64, target: Rank) -> bool {
    let ours = target as u32 + 1;
    let counted = |word| {
        let Tally { keeper, posts } = bytemuck::cast(word);
        let next = Tally { keeper: ours, posts: posts.wrapping_add(1) };
        (keeper == 0 || keeper == ours).then(|| bytemuck::cast(next))
    };
    // Release: see `tallied_post`.
    word.fetch_update(Ordering::Release, Ordering::Relaxed, counted).is_ok()
}
