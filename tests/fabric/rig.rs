//! A bare fabric, with no more around it than the contract demands.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytemuck::Pod;
use farside_core::arch::copy_racy;
use farside_core::progress::Backoff;
use farside_core::{Error, Lock, Rank, Result, host};
use farside_fabrics::Job;
use farside_fabrics::contract::{
    Atomic, Capabilities, Completion, Fabric, PackedKey, Piece, Posted, Registration, RemoteAddress,
};
use farside_fabrics::net::Network;
use farside_fabrics::shm::{Block, Shm};

/// So long that a lost wake-up hangs the test.
const SLEEP_LIMIT: Duration = Duration::from_secs(3600);

/// One rank's fabric: the network if the job has one, for neighbours too, or else shared memory.
pub struct Rig {
    pub job: Job,
    pub fabric: Arc<dyn Fabric>,
    pub capabilities: Capabilities,
    pub is_network: bool,
    /// The requests that have arrived.
    pub received: Mutex<Vec<Vec<u8>>>,
    /// What polls have reported. Unless a test takes it, it fails the test.
    pub losses: Mutex<Vec<Error>>,
    /// Test jobs run on one machine, so a rank can look at a peer's memory behind the network's back.
    shm: Arc<Shm>,
    polling: Lock<()>,
    stopping: AtomicBool,
    exchanges: AtomicUsize,
}

impl Rig {
    /// Runs `body` while an agent polls and sleeps.
    pub fn run(job: Job, network: Option<Network>, body: impl FnOnce(&Self)) {
        let launcher = Arc::clone(&job.launcher);
        Self::run_without_finishing(job, network, body);
        launcher.finalize().unwrap();
    }

    /// The same, but the rank stays in the job after its fabric has closed.
    pub fn run_without_finishing(job: Job, network: Option<Network>, body: impl FnOnce(&Self)) {
        let rig = Arc::new(Self::without_agent(job, network));
        let agent = Arc::clone(&rig);
        let agent = host::spawn("agent", move || {
            while !agent.stopping.load(SeqCst) {
                if !agent.poll_exclusively(agent.polling.lock()) {
                    agent.fabric.sleep(SLEEP_LIMIT);
                }
            }
        });
        body(&rig);
        rig.barrier();
        rig.stopping.store(true, SeqCst);
        rig.fabric.wake();
        agent.unwrap().join();
        let losses = std::mem::take(&mut *rig.losses.lock().unwrap());
        assert!(losses.is_empty(), "{losses:?}");
        rig.barrier();
    }

    pub fn without_agent(job: Job, network: Option<Network>) -> Self {
        let shm = Arc::new(Shm::open(&job).unwrap());
        job.launcher.fence().unwrap();
        let is_network = network.is_some();
        let (fabric, capabilities) = network
            .map_or((shm.clone() as _, shm.capabilities()), |it| (it.fabric, it.capabilities));
        let (received, losses, polling, stopping, exchanges) = Default::default();
        Self {
            job,
            fabric,
            capabilities,
            is_network,
            received,
            losses,
            shm,
            polling,
            stopping,
            exchanges,
        }
    }

    pub fn finish(&self) {
        self.barrier();
        self.job.launcher.finalize().unwrap();
    }

    /// The next rank in a ring, and this rank itself.
    pub fn peers(&self) -> [Rank; 2] {
        [(self.job.rank + 1) % self.job.size, self.job.rank]
    }

    /// Waits for all ranks without polling.
    pub fn barrier(&self) {
        self.job.launcher.fence().unwrap();
    }

    /// Every rank's value. Collective.
    pub fn gather<T: Pod>(&self, value: T) -> Vec<T> {
        gather(&self.job, self.exchanges.fetch_add(1, SeqCst), value)
    }

    pub fn poll(&self) -> bool {
        self.polling.try_lock().is_some_and(|turn| self.poll_exclusively(turn))
    }

    fn poll_exclusively(&self, _turn: impl Sized) -> bool {
        let mut deliver = |request: &[u8]| self.received.lock().unwrap().push(request.into());
        self.fabric.poll(&mut deliver).unwrap_or_else(|lost| {
            self.losses.lock().unwrap().push(lost);
            true
        })
    }

    pub fn poll_until(&self, mut done: impl FnMut() -> bool) {
        let mut backoff = Backoff::brief();
        while !done() {
            if self.poll() { backoff.reset() } else { backoff.pause() }
        }
    }

    /// Tries until the fabric takes the operation.
    #[track_caller]
    pub fn post(&self, mut attempt: impl FnMut(&dyn Fabric) -> Result<Posted>) {
        let mut refusals = 0;
        self.poll_until(|| {
            let posted = attempt(&*self.fabric).unwrap();
            // The simulator refuses at random. A fabric that always does is of no use.
            refusals += usize::from(posted == Posted::Unsupported);
            assert!(refusals < 20, "{} is unable to do this", self.fabric.name());
            posted == Posted::Accepted
        });
    }

    /// Fences, or flushes if the fabric cannot.
    pub fn fence(&self, peer: Rank) {
        let mut posted = Posted::Again;
        self.poll_until(|| {
            posted = self.fabric.fence(peer).unwrap();
            posted != Posted::Again
        });
        if posted == Posted::Unsupported {
            self.flush(peer);
        }
    }

    /// Lets `post` draw tickets, and waits for them.
    pub fn completing(&self, post: impl FnOnce(&Completion)) {
        let done = Completion::new();
        post(&done);
        self.poll_until(|| done.is_done());
        done.result().unwrap();
    }

    pub fn flush(&self, peer: Rank) {
        // SAFETY: `completing` outlasts the ticket.
        self.completing(|done| self.post(|fabric| unsafe { fabric.flush(peer, done) }));
    }

    /// Starts a put that only a flush completes.
    ///
    /// # Safety
    /// More than `ALWAYS_COPIED` bytes stay as they are until that flush.
    pub unsafe fn start_put(&self, to: RemoteAddress, bytes: &[u8]) {
        // SAFETY: passed on from the caller.
        self.post(|fabric| unsafe { fabric.put(to, &[Piece::from(bytes)], None) });
    }

    /// Puts and flushes.
    pub fn write(&self, to: RemoteAddress, bytes: &[u8]) {
        // A fabric may leave a constant, which is read-only, to the agent.
        let bytes = bytes.to_vec();
        // SAFETY: the flush follows.
        unsafe { self.start_put(to, &bytes) };
        self.flush(to.peer);
    }

    /// Gets, and waits for the ticket alone.
    pub fn read(&self, from: RemoteAddress, len: usize) -> Vec<u8> {
        let mut bytes = vec![0xee; len + 2];
        let to = bytes[1..].as_mut_ptr();
        // SAFETY: `completing` outlasts the ticket.
        self.completing(|done| self.post(|it| unsafe { it.get(from, to, len, Some(done)) }));
        assert_eq!([bytes[0], bytes[len + 1]], [0xee; 2], "a get wrote outside its buffer");
        bytes[1..=len].into()
    }

    /// Applies an atomic, and waits for the ticket alone.
    pub fn fetch(&self, at: RemoteAddress, atomic: Atomic) -> u64 {
        let mut bytes = [0xee; 10];
        let old = bytes[1..].as_mut_ptr();
        // SAFETY: `completing` outlasts the ticket.
        self.completing(|done| self.post(|it| unsafe { it.atomic(at, atomic, old, Some(done)) }));
        let beside = [bytes[0], bytes[1 + usize::from(atomic.width)]];
        assert_eq!(beside, [0xee; 2], "{atomic:?} wrote outside its result");
        // SAFETY: the buffer holds the widest word.
        unsafe { Atomic::load_value(bytes[1..].as_ptr(), atomic.width) }
    }

    /// Zeroed memory that both the fabric and shared memory can reach.
    pub fn allocate(&self, len: usize) -> Block {
        let block = self.shm.reserve(len).unwrap();
        block.commit(0..len).unwrap();
        // SAFETY: the block is new, and that long.
        unsafe { block.start().write_bytes(0, len) };
        block
    }

    /// Registers each rank's memory, and opens it on all of them. Collective.
    ///
    /// # Safety
    /// As for [`Fabric::register`].
    pub unsafe fn share(&self, start: *mut u8, len: usize) -> Shared<'_> {
        // SAFETY: passed on from the caller.
        unsafe { self.share_on(&*self.fabric, start, len) }
    }

    /// # Safety
    /// As for [`Fabric::register`].
    unsafe fn share_on<'a>(
        &'a self,
        fabric: &'a dyn Fabric,
        start: *mut u8,
        len: usize,
    ) -> Shared<'a> {
        #[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
        #[repr(C)]
        struct Descriptor(u64, PackedKey);

        // SAFETY: passed on from the caller.
        let registration = unsafe { fabric.register(start, len) }.unwrap();
        let descriptors =
            self.gather(Descriptor(start.expose_provenance() as u64, registration.key));
        let open = |(peer, Descriptor(address, packed))| {
            let mut key = None;
            self.poll_until(|| {
                key = fabric.import(peer, &packed).unwrap();
                key.is_some()
            });
            RemoteAddress { peer, key: key.unwrap(), address }
        };
        let starts = descriptors.into_iter().enumerate().map(open).collect();
        Shared { rig: self, fabric, starts, registration: Some(registration) }
    }

    /// `len` zeroed bytes on each rank. Collective, and so is dropping it.
    pub fn region(&self, len: usize) -> Region<'_> {
        let block = self.allocate(len);
        // SAFETY: the block drops last.
        let [main, side] = [&*self.fabric, &*self.shm]
            .map(|fabric| unsafe { self.share_on(fabric, block.start(), len) });
        Region { main, side, block }
    }
}

/// Every rank's value, through the launcher. Each `round` serves once. Collective.
pub fn gather<T: Pod>(job: &Job, round: usize, value: T) -> Vec<T> {
    let key = format!("test{round}");
    job.launcher.put(&key, bytemuck::bytes_of(&value)).unwrap();
    job.launcher.fence().unwrap();
    let get = |rank| bytemuck::pod_read_unaligned(&job.launcher.get(rank, &key).unwrap());
    (0..job.size).map(get).collect()
}

/// A copy of memory that peers may be writing.
///
/// # Safety
/// It is readable.
pub unsafe fn snapshot(start: *const u8, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    // SAFETY: passed on from the caller.
    unsafe { copy_racy(bytes.as_mut_ptr(), start, len) };
    bytes
}

/// A registration on each rank, and the keys to them all. Dropping it is collective.
pub struct Shared<'a> {
    rig: &'a Rig,
    fabric: &'a dyn Fabric,
    /// The keys that are still to be forgotten, by rank.
    pub starts: Vec<RemoteAddress>,
    pub registration: Option<Registration>,
}

impl Shared<'_> {
    pub fn at(&self, peer: Rank, offset: usize) -> RemoteAddress {
        RemoteAddress { address: self.starts[peer].address + offset as u64, ..self.starts[peer] }
    }
}

impl Drop for Shared<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // Peers may still be at work, and their failures would hide the first.
            return std::mem::forget(self.registration.take());
        }
        self.starts.iter().for_each(|start| self.fabric.forget(start.peer, start.key));
        self.rig.barrier();
    }
}

pub struct Region<'a> {
    pub main: Shared<'a>,
    side: Shared<'a>,
    block: Block,
}

impl Region<'_> {
    pub fn at(&self, peer: Rank, offset: usize) -> RemoteAddress {
        self.main.at(peer, offset)
    }

    /// What is in the memory of `peer` at this instant.
    pub fn peek(&self, peer: Rank, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let from = self.side.at(peer, offset);
        // SAFETY: a get of mapped memory is complete when it returns.
        let posted = unsafe { self.side.fabric.get(from, bytes.as_mut_ptr(), len, None) };
        assert_eq!(posted.unwrap(), Posted::Accepted);
        bytes
    }

    /// A word of this rank's own memory.
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset + 8 <= self.block.size());
        // SAFETY: it is inside the block, and aligned.
        unsafe { AtomicU64::from_ptr(self.block.start().add(offset).cast()) }
    }
}
