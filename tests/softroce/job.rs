//! Jobs whose ranks are copies of the calling test, and which meet through the launcher alone, so
//! that every packet on the device is the test's own.

use std::cell::Cell;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use farside_collectives::BOOTSTRAP_LEN;
use farside_core::datatype::{Datatype, Element, Scalar};
use farside_core::reduce::Op;
use farside_core::{Group, Rank, Result};
use farside_rma::{Buffer, Hints, Place, Runtime, Team, Window};

/// In a rank's environment, its locked-memory limit.
pub const LOCKED_KIB: &str = "TEST_LOCKED_KIB";
const IS_RANK: &str = "TEST_IS_RANK";
const FINISHED: &str = "this rank ran the whole body";

/// Runs `body` as each rank, over verbs with one rank to a node unless `prepare` changes that, and
/// returns what they printed. A test calls it once.
pub fn run(ranks: usize, prepare: impl Fn(Rank, &mut Command), body: impl FnOnce()) -> String {
    if env::var_os(IS_RANK).is_some() {
        if let Ok(limit) = env::var(LOCKED_KIB) {
            limit_locked_memory(limit.parse::<u64>().unwrap() << 10);
        }
        body();
        println!("{FINISHED}");
        std::process::exit(0);
    }
    let command = |rank| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.arg(thread::current().name().expect("the runner names the thread after the test"));
        command.args(["--exact", "--include-ignored", "--nocapture", "--quiet"]);
        command.envs([
            (IS_RANK, "1"),
            ("FARSIDE_FABRIC", "verbs"),
            ("FARSIDE_RANKS_PER_NODE", "1"),
        ]);
        prepare(rank, &mut command);
        command
    };
    let first = farside_launcher::Job::new(1, command(0));
    let job = (1..ranks).fold(first, |job, rank| job.and(1, command(rank)));
    let output = job.timeout(Duration::from_secs(400)).output().unwrap();
    assert!(
        output.ending.success() && output.stdout.matches(FINISHED).count() == ranks,
        "{output}"
    );
    output.stdout
}

/// Also gives up this thread's capabilities, since the limit does not apply to root otherwise.
fn limit_locked_memory(bytes: u64) {
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    let (mut header, none) = ([CAPABILITY_VERSION_3, 0], [0u32; 6]);
    // SAFETY: each call gets structures of the size that it expects.
    unsafe {
        assert_eq!(libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit), 0);
        assert_eq!(libc::syscall(libc::SYS_capset, header.as_mut_ptr(), none.as_ptr()), 0);
    }
}

/// Like [`run`] for a job that starts, and passes on the lines that hold measurements.
pub fn run_started(ranks: usize, prepare: impl Fn(Rank, &mut Command), body: impl FnOnce(&World)) {
    let output = run(ranks, prepare, || {
        let runtime = Runtime::start(BOOTSTRAP_LEN).unwrap();
        let world = World {
            runtime,
            group: Group::from_ranks((0..ranks).collect()),
            exchanges: Cell::new(0),
        };
        body(&world);
        world.barrier();
        world.runtime.finish().unwrap();
    });
    output.lines().filter(|line| line.starts_with("measured")).for_each(|line| println!("{line}"));
}

pub struct World {
    runtime: Arc<Runtime>,
    group: Group,
    exchanges: Cell<usize>,
}

impl World {
    pub fn writes_in_order(&self) -> bool {
        self.runtime.endpoint().network().unwrap().writes_in_order
    }

    pub fn barrier(&self) {
        self.runtime.endpoint().job().launcher.fence().unwrap();
    }

    /// Every rank's words. Collective.
    pub fn gather(&self, words: &[u64]) -> Vec<Vec<u64>> {
        let job = self.runtime.endpoint().job();
        let key = format!("test{}", self.exchanges.replace(self.exchanges.get() + 1));
        job.launcher.put(&key, bytemuck::cast_slice(words)).unwrap();
        self.barrier();
        let of = |rank| {
            let bytes = job.launcher.get(rank, &key).unwrap();
            bytes.chunks(8).map(bytemuck::pod_read_unaligned).collect()
        };
        (0..job.size).map(of).collect()
    }

    /// Runs `body` on a zeroed window of 8-byte words, inside an epoch on all ranks. Collective.
    pub fn with_window(&self, words: usize, body: impl FnOnce(&Words)) {
        let window = Words(Window::allocate(self, 8 * words, 8, Hints::default()).unwrap());
        // SAFETY: the memory is ours, and nobody else knows that it is ready.
        unsafe { window.0.local().base.write_bytes(0, 8 * words) };
        self.barrier();
        window.0.lock_all(false).unwrap();
        body(&window);
        self.barrier();
        window.0.unlock_all().unwrap();
        window.0.free().unwrap();
    }
}

impl Team for World {
    fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    fn group(&self) -> &Group {
        &self.group
    }

    fn rank(&self) -> Rank {
        self.runtime.endpoint().job().rank
    }

    fn combine(&self, words: &mut [u64]) -> Result<()> {
        for theirs in self.gather(words) {
            words.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours |= theirs);
        }
        Ok(())
    }
}

/// A window whose operations each end with a flush.
pub struct Words(pub Window);

impl Words {
    pub fn put(&self, rank: Rank, index: usize, values: &[u64]) {
        let (buffer, place) =
            sides(values.as_ptr().cast(), values.len(), Element::U64, rank, index);
        // SAFETY: the values outlive the flush.
        unsafe { self.0.put(buffer, place) }.and(self.0.flush(rank)).unwrap();
    }

    pub fn get(&self, rank: Rank, index: usize, count: usize) -> Vec<u64> {
        let mut values = vec![0; count];
        let (buffer, place) = sides(values.as_mut_ptr() as _, count, Element::U64, rank, index);
        // SAFETY: the values outlive the flush.
        unsafe { self.0.get(buffer, place) }.and(self.0.flush(rank)).unwrap();
        values
    }

    /// What a word holds before and after `value` is put there, with one flush for all three.
    pub fn get_put_get(&self, rank: Rank, index: usize, value: u64) -> [u64; 2] {
        let mut words = [0, value, 0];
        let [before, put, after] =
            words.each_mut().map(|it| sides((&raw mut *it).cast(), 1, Element::U64, rank, index));
        // SAFETY: the words outlive the flush.
        unsafe {
            self.0.get(before.0, before.1).unwrap();
            self.0.put(put.0, put.1).unwrap();
            self.0.get(after.0, after.1).unwrap();
        }
        self.0.flush(rank).unwrap();
        [words[0], words[2]]
    }

    pub fn sum(&self, rank: Rank, values: &[f64]) {
        let (buffer, place) = sides(values.as_ptr().cast(), values.len(), Element::F64, rank, 0);
        // SAFETY: the values outlive the call.
        unsafe { self.0.accumulate(buffer, place, Op::Sum) }.and(self.0.flush(rank)).unwrap();
    }

    pub fn fetch_add(&self, rank: Rank, index: usize, operand: u64) -> u64 {
        let (operand, index) = ((&raw const operand).cast(), index as isize);
        // SAFETY: both are words that outlive the flush.
        self.fetched(rank, |old| unsafe {
            self.0.fetch_and_op(operand, old, Element::U64, rank, index, Op::Sum)
        })
    }

    /// The same on the first four bytes of the word.
    pub fn fetch_add_half(&self, rank: Rank, index: usize, operand: u32) -> u64 {
        let (operand, index) = ((&raw const operand).cast(), index as isize);
        // SAFETY: both outlive the flush.
        self.fetched(rank, |old| unsafe {
            self.0.fetch_and_op(operand, old, Element::U32, rank, index, Op::Sum)
        })
    }

    /// Adds the values to one item of `layout` at the word `index`.
    pub fn sum_into<T: Scalar>(&self, rank: Rank, index: usize, values: &[T], layout: &Datatype) {
        let (buffer, place) = sides(values.as_ptr().cast(), values.len(), T::ELEMENT, rank, index);
        let place = Place { count: 1, datatype: layout, ..place };
        // SAFETY: the values outlive the call.
        unsafe { self.0.accumulate(buffer, place, Op::Sum) }.and(self.0.flush(rank)).unwrap();
    }

    pub fn compare_swap(&self, rank: Rank, index: usize, expected: u64, new: u64) -> u64 {
        let (new, expected) = ((&raw const new).cast(), (&raw const expected).cast());
        // SAFETY: all three are words that outlive the flush.
        self.fetched(rank, |old| unsafe {
            self.0.compare_and_swap(new, expected, old, Element::U64, rank, index as isize)
        })
    }

    fn fetched(&self, rank: Rank, post: impl FnOnce(*mut u8) -> Result<()>) -> u64 {
        let mut old = 0u64;
        post((&raw mut old).cast()).and(self.0.flush(rank)).unwrap();
        old
    }
}

fn sides(
    base: *const u8,
    count: usize,
    element: Element,
    rank: Rank,
    index: usize,
) -> (Buffer<'static>, Place<'static>) {
    let (datatype, displacement) = (Datatype::of(element), index as isize);
    (
        Buffer { base: base.cast_mut(), count, datatype },
        Place { rank, displacement, count, datatype },
    )
}
