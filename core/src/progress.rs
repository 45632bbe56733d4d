//! How a rank waits, and what it does meanwhile.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU32, Ordering, fence};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use smallvec::SmallVec;

use crate::host;

/// Work that goes on whenever the application waits, tests, flushes or syncs.
pub trait Hook: Send + Sync {
    /// Advances what can advance without waiting for another rank's application, and says whether
    /// anything did. Several threads may call it at once, and it may be re-entered.
    fn poll(&self) -> bool;

    /// As much of [`Self::poll`] as a thread of the library may do: it calls none of the program's code.
    fn poll_in_background(&self) -> bool {
        false
    }

    /// Whether something is unfinished that [`Self::poll_in_background`] may have to see to.
    fn has_background_work(&self) -> bool {
        false
    }
}

/// The hooks of one rank.
#[derive(Default)]
pub struct Registry {
    first: OnceLock<Box<Entry>>,
}

struct Entry {
    hook: Weak<dyn Hook>,
    kept: OnceLock<Arc<dyn Hook>>,
    rest: Registry,
}

impl Registry {
    /// Polls `hook` from now until it is dropped.
    pub fn register(&self, hook: Weak<dyn Hook>) {
        let entry = Entry { hook, kept: OnceLock::new(), rest: Registry::default() };
        if let Err(entry) = self.first.set(Box::new(entry)) {
            self.first.wait().rest.register(entry.hook);
        }
    }

    /// Keeps a registered hook alive for as long as the registry, so that polls count no references.
    pub fn keep(&self, hook: Arc<dyn Hook>) {
        let is_it = |entry: &&Entry| std::ptr::addr_eq(entry.hook.as_ptr(), Arc::as_ptr(&hook));
        self.entries().find(is_it).expect("it is registered").kept.get_or_init(|| hook);
    }

    /// Polls every hook, and says whether any advanced.
    #[inline]
    pub fn poll(&self) -> bool {
        self.live().fold(false, |advanced, hook| hook.poll() | advanced)
    }

    /// The hooks, for a caller that polls them over and over.
    #[inline]
    pub fn hold(&self) -> Hooks<'_> {
        let mut hooks = SmallVec::new();
        self.live().for_each(|hook| hooks.push(hook));
        Hooks(hooks)
    }

    #[inline]
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        std::iter::successors(self.first.get(), |entry| entry.rest.first.get()).map(|it| &**it)
    }

    #[inline]
    fn live(&self) -> impl Iterator<Item = Cow<'_, Arc<dyn Hook>>> {
        self.entries().filter_map(|it| {
            it.kept.get().map(Cow::Borrowed).or_else(|| it.hook.upgrade().map(Cow::Owned))
        })
    }
}

/// Hooks that are kept alive, so that a poll counts no references.
pub struct Hooks<'a>(SmallVec<[Cow<'a, Arc<dyn Hook>>; 2]>);

impl Hooks<'_> {
    /// As [`Registry::poll`].
    #[inline]
    pub fn poll(&self) -> bool {
        self.ask_each(|hook| hook.poll())
    }

    /// Whether any hook says yes. Each is asked.
    #[inline]
    pub fn ask_each(&self, ask: impl Fn(&dyn Hook) -> bool) -> bool {
        self.0.iter().fold(false, |any, hook| ask(&***hook) | any)
    }
}

/// Where threads sleep until someone, perhaps in another process, has published something
/// that they wait for.
///
/// All zeros is a valid doorbell, so it can live in freshly shared memory.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Doorbell {
    rings: AtomicU32,
    sleepers: AtomicU32,
}

impl Doorbell {
    /// Wakes the sleepers, and says whether there were any. Publish the change first.
    #[inline]
    pub fn ring(&self) -> bool {
        // Pairs with the fence in `sleep_unless`: the sleeper sees the change, or we see the sleeper.
        fence(Ordering::SeqCst);
        self.nudge()
    }

    /// [`Self::ring`] without its fence, which would wait for the change to reach its reader's core.
    /// A thread that falls asleep in that instant misses it, and so sleeps to its limit, which a
    /// [`Backoff`] keeps about as short as the wait so far.
    #[inline]
    pub fn nudge(&self) -> bool {
        let occupied = self.has_sleepers();
        if occupied {
            // Release: a sleeper that reads the new count also sees the change.
            self.rings.fetch_add(1, Ordering::Release);
            host::wake_all(&self.rings);
        }
        occupied
    }

    /// Whether a thread sleeps here or is about to.
    #[inline]
    pub fn has_sleepers(&self) -> bool {
        // Relaxed: a caller that needs order brings its own fence.
        self.sleepers.load(Ordering::Relaxed) != 0
    }

    /// Sleeps until the doorbell rings or `limit` passes, unless `is_ready` first. Returns
    /// false if the time ran out.
    pub fn sleep_unless(&self, limit: Duration, is_ready: impl FnOnce() -> bool) -> bool {
        // Relaxed: the fence orders the count before the look at the condition; see `ring`.
        self.sleepers.fetch_add(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        // Acquire: pairs with `ring`.
        let rings = self.rings.load(Ordering::Acquire);
        let woken = is_ready() || {
            host::sleep_while(&self.rings, rings, limit);
            self.rings.load(Ordering::Acquire) != rings
        };
        // Relaxed: a ringer that still counts us only wastes a system call.
        self.sleepers.fetch_sub(1, Ordering::Relaxed);
        woken
    }
}

/// How long a wait stays in each of its stages.
#[derive(Clone, Copy, Debug)]
pub struct BackoffPolicy {
    /// Turns of busy waiting.
    pub spins: u32,
    /// How many of the first of those have no pause instruction, which takes about as long as a
    /// store needs to cross from another core.
    pub tight_spins: u32,
    /// Turns of giving the CPU away, after the spins.
    pub yields: u32,
    /// Whether the thread that is waited for may need this core.
    pub shares_core: bool,
    /// The cap on one sleep, after the yields.
    pub longest_sleep: Duration,
}

impl BackoffPolicy {
    /// With a core for each rank, latency matters most. With fewer, whoever we wait for may need
    /// this one.
    pub const fn for_machine(is_oversubscribed: bool) -> Self {
        let (shares_core, longest_sleep) = (is_oversubscribed, Duration::from_millis(20));
        match is_oversubscribed {
            false => Self { spins: 350, tight_spins: 50, yields: 1000, shares_core, longest_sleep },
            true => Self { spins: 2, tight_spins: 0, yields: 50, shares_core, longest_sleep },
        }
    }

    /// The same, for a condition that rings no doorbell, so that only looking again finds it.
    pub const fn with_short_sleeps(self) -> Self {
        Self { longest_sleep: Duration::from_millis(1), ..self }
    }
}

/// The pauses of one wait: spin, then yield, then sleep for longer and longer.
#[derive(Debug)]
pub struct Backoff {
    policy: BackoffPolicy,
    turn: u32,
}

impl Backoff {
    const FIRST_SLEEP: Duration = Duration::from_micros(50);

    /// A wait that has not paused yet.
    pub const fn new(policy: BackoffPolicy) -> Self {
        Self { policy, turn: 0 }
    }

    /// A wait for a short critical section.
    pub const fn brief() -> Self {
        Self::new(BackoffPolicy {
            spins: 64,
            ..BackoffPolicy::for_machine(true).with_short_sleeps()
        })
    }

    /// Starts over, because something happened and more may follow.
    pub fn reset(&mut self) {
        self.turn = 0;
    }

    /// Spins or yields once. When those stages are over, returns how long to sleep instead.
    #[inline]
    pub fn step(&mut self) -> Option<Duration> {
        let turn = self.turn;
        self.turn = turn.saturating_add(1);
        let Some(yields) = turn.checked_sub(self.policy.spins) else {
            if turn < self.policy.tight_spins {
                host::spin_tightly()
            } else {
                host::spin()
            }
            return None;
        };
        if yields < self.policy.yields {
            if host::offer_cpu() {
                return None;
            }
            if !self.policy.shares_core {
                host::spin();
                return None;
            }
            // A thread that is woken gets the CPU back sooner than one that has yielded.
            self.turn = self.policy.spins + self.policy.yields + 1;
        }
        let sleeps = yields.saturating_sub(self.policy.yields);
        Some((Self::FIRST_SLEEP * (1 << sleeps.min(16))).min(self.policy.longest_sleep))
    }

    /// Pauses once, with no doorbell to cut a sleep short.
    pub fn pause(&mut self) {
        if let Some(limit) = self.step() {
            host::sleep_while(&AtomicU32::new(0), 0, limit);
        }
    }
}
