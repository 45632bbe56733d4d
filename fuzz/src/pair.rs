//! A job of two ranks on one thread, whose network is two queues of packets.
//!
//! It stands in at the three stable interfaces: the host, the launcher and the fabric contract.
//! The fabric moves no data itself, so every operation is a request to the other rank's agent.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use farside_core::host::{self, Host, Task};
use farside_core::{Group, Rank, Result, Settings};
use farside_fabrics::Job;
use farside_fabrics::contract::{
    Atomic, AtomicSet, Capabilities, Completion, Fabric, Key, PackedKey, Piece, Posted,
    Registration, RemoteAddress, Urgency,
};
use farside_fabrics::launch::{Launcher, Placement};
use farside_fabrics::net::Network;
use farside_rma::{Runtime, Team, Window};

/// The most bytes in a packet.
pub const MAX_PACKET: usize = 4096;

/// Rank 0 and rank 1. Whichever waits for the other also serves it.
pub struct Pair {
    runtimes: [Arc<Runtime>; 2],
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    store: Mutex<BTreeMap<(Rank, String), Vec<u8>>>,
    inboxes: [Mutex<VecDeque<Vec<u8>>>; 2],
    runtimes: OnceLock<[Weak<Runtime>; 2]>,
    /// Every packet that rank 1 has sent.
    transcript: Mutex<Vec<Vec<u8>>>,
    /// Whether rank 1 has stopped. Relaxed: there is only one thread.
    is_silent: AtomicBool,
}

impl Pair {
    pub fn start() -> Self {
        host::replace(&OneThread);
        let shared = Arc::<Shared>::default();
        let runtimes = [0, 1].map(|rank| {
            let side = Arc::new(Side { rank, shared: shared.clone() });
            let job = Job::join(side.clone(), Settings::default(), "fuzz").unwrap();
            let network = Network {
                capabilities: side.capabilities(),
                fabric: side,
                protocol: "pair".into(),
                must_connect_early: false,
            };
            Runtime::start_with(job, Some(network), 0).unwrap()
        });
        shared.runtimes.set(runtimes.each_ref().map(Arc::downgrade)).unwrap();
        Self { runtimes, shared }
    }

    /// Each rank's side of the window that `create` makes.
    pub fn window(&self, create: impl Fn(&dyn Team) -> Result<Window>) -> [Window; 2] {
        let (group, words) = (Group::world(2), RefCell::default());
        self.runtimes.each_ref().map(|runtime| {
            let window = create(&Member { runtime, group: &group, words: &words }).unwrap();
            // SAFETY: no rank runs while the windows are dropped.
            unsafe { window.release_on_drop() };
            window
        })
    }

    /// Takes the packets that rank 1 has sent so far.
    pub fn transcript(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.shared.transcript.lock().unwrap())
    }

    /// From now on rank 1 serves nothing.
    pub fn silence_rank_1(&self) {
        self.shared.is_silent.store(true, Relaxed);
    }

    /// Has rank 0 serve `packet`. Returns false if it has to wait for one of its locks: a peer may
    /// write to those, as it could by RDMA, and here nobody would ever release one.
    pub fn inject(&self, packet: &[u8]) -> bool {
        self.shared.inboxes[0].lock().unwrap().push_back(packet.into());
        let serve = AssertUnwindSafe(|| while self.runtimes[0].endpoint().poll() {});
        catch_unwind(serve).is_ok()
    }
}

/// Rank 0 makes all its calls before rank 1 makes any. Only rank 0 has anything to tell.
struct Member<'a> {
    runtime: &'a Arc<Runtime>,
    group: &'a Group,
    words: &'a RefCell<VecDeque<u64>>,
}

impl Team for Member<'_> {
    fn runtime(&self) -> &Arc<Runtime> {
        self.runtime
    }

    fn group(&self) -> &Group {
        self.group
    }

    fn rank(&self) -> Rank {
        self.runtime.endpoint().job().rank
    }

    fn combine(&self, words: &mut [u64]) -> Result<()> {
        let mut told = self.words.borrow_mut();
        match self.rank() {
            0 => told.extend(&*words),
            _ => words.fill_with(|| told.pop_front().unwrap()),
        }
        Ok(())
    }
}

/// Starts no agent, and ends any wait that would sleep.
struct OneThread;

impl Host for OneThread {
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn spin(&self) {}

    fn yield_now(&self) {}

    fn sleep_while(&self, _: &AtomicU32, _: u32, _: Duration) {
        // Unlike a panic, this passes by libFuzzer's hook.
        resume_unwind(Box::new("nobody can end this wait"));
    }

    fn wake_all(&self, _: &AtomicU32) {}

    fn spawn(&self, _: &str, _: Task) -> Result<Task> {
        Ok(Box::new(|| ()))
    }
}

/// One rank's launcher and fabric.
struct Side {
    rank: Rank,
    shared: Arc<Shared>,
}

impl Launcher for Side {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> usize {
        2
    }

    fn application(&self) -> Option<usize> {
        None
    }

    fn machines(&self) -> Result<Placement> {
        Ok(Placement::block_cyclic(2, 1, 2))
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.shared.store.lock().unwrap().insert((self.rank, key.into()), value.into());
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        Ok(())
    }

    fn get(&self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        Ok(self.shared.store.lock().unwrap()[&(rank, key.into())].clone())
    }

    fn finalize(&self) -> Result<()> {
        Ok(())
    }

    fn abort(&self, status: i32) -> ! {
        panic!("rank {} aborted the job with status {status}", self.rank);
    }
}

impl Fabric for Side {
    fn name(&self) -> &str {
        "pair"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            hardware: false,
            atomics: AtomicSet::NONE,
            writes_in_order: false,
            signals_follow_writes: false,
            direct_transfers: false,
            atomics_in_order: false,
            checks_keys: true,
            max_transfer: 1 << 30,
            max_pieces: 1,
            max_request: MAX_PACKET,
        }
    }

    unsafe fn register(&self, _: *mut u8, _: usize) -> Result<Registration> {
        Ok(Registration { key: PackedKey([0; _]), guard: Box::new(()) })
    }

    fn import(&self, _: Rank, _: &PackedKey) -> Result<Option<Key>> {
        Ok(Some(Key::default()))
    }

    fn forget(&self, _: Rank, _: Key) {}

    unsafe fn put(&self, _: RemoteAddress, _: &[Piece], _: Option<&Completion>) -> Result<Posted> {
        Ok(Posted::Unsupported)
    }

    unsafe fn get(
        &self,
        _: RemoteAddress,
        _: *mut u8,
        _: usize,
        _: Option<&Completion>,
    ) -> Result<Posted> {
        Ok(Posted::Unsupported)
    }

    unsafe fn atomic(
        &self,
        _: RemoteAddress,
        _: Atomic,
        _: *mut u8,
        _: Option<&Completion>,
    ) -> Result<Posted> {
        Ok(Posted::Unsupported)
    }

    unsafe fn flush(&self, _: Rank, _: &Completion) -> Result<Posted> {
        Ok(Posted::Accepted)
    }

    fn send(&self, peer: Rank, parts: &[&[u8]], _: Urgency) -> Result<Posted> {
        let packet = parts.concat();
        assert!(peer < 2 && packet.len() <= MAX_PACKET, "{} bytes for rank {peer}", packet.len());
        if self.rank == 1 {
            self.shared.transcript.lock().unwrap().push(packet.clone());
        }
        self.shared.inboxes[peer].lock().unwrap().push_back(packet);
        Ok(Posted::Accepted)
    }

    fn poll(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        // A poll of an endpoint that is being polled does nothing, which ends the recursion.
        if !self.shared.is_silent.load(Relaxed)
            && let Some(other) =
                self.shared.runtimes.get().and_then(|it| it[1 - self.rank].upgrade())
        {
            other.endpoint().poll();
        }
        let packet = self.shared.inboxes[self.rank].lock().unwrap().pop_front();
        Ok(packet.map(|packet| deliver(&packet)).is_some())
    }

    fn disconnect(&self, _: Rank, _: &farside_core::Error) {}

    fn sleep(&self, _: Duration) {}

    fn wake(&self) {}
}
