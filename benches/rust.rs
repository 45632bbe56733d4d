//! Rows of the C benchmark through the Rust API, with the same names, checks and method.
//! `benches/compare.py` runs it; by hand it is `farside run -n 2 PROGRAM [ROW...]`.

#![forbid(unsafe_code)]

use std::hint::black_box;
use std::ops::Range;
use std::time::Instant;

use farside::{Communicator, Number, Op, Result, Window};

const WORDS: usize = (1 << 20) / 8;
const BATCHES: usize = 21;
const BATCH_SECONDS: f64 = 0.003;

/// Returns the seconds of one iteration.
type Row = fn(&Bench) -> Result<f64>;

const ROWS: &[(&str, Row)] = &[
    ("put-8/allocated", |bench| put(bench, 1)),
    ("get-8/allocated", |bench| get(bench, 1)),
    ("fetch-add-8/allocated", fetch_add),
    ("compare-swap-8/allocated", compare_swap),
    ("sum-8/allocated", |bench| sum(bench, 1)),
    ("lock-put-unlock/allocated", lock_put_unlock),
    ("put-1m/allocated", |bench| put(bench, WORDS)),
    ("get-1m/allocated", |bench| get(bench, WORDS)),
    ("sum-1m/allocated", |bench| sum(bench, WORDS)),
    ("round-trip-8", round_trip),
    ("barrier", |bench| bench.time(true, |_| bench.world.barrier()).map(|timed| timed.seconds)),
    ("allreduce-8", allreduce),
];

fn main() -> Result<()> {
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    farside::run(|world| {
        if world.size() < 2 {
            eprintln!("this benchmark needs 2 ranks: run benches/compare.py");
            return Ok(());
        }
        let bench = Bench { world, is_origin: world.rank() == 0, target: world.size() - 1 };
        for (name, row) in ROWS {
            if wanted.is_empty() || wanted.iter().any(|word| word == name) {
                let nanoseconds = row(&bench)? * 1e9;
                if bench.is_origin {
                    println!("{name:36} {nanoseconds:12.1} ns");
                }
            }
        }
        Ok(())
    })
}

struct Bench<'w> {
    world: &'w Communicator,
    is_origin: bool,
    target: usize,
}

struct Timed {
    seconds: f64,
    iterations: i64,
}

impl Bench<'_> {
    /// Times `step`, which is told the number of its iteration, on the ranks where it `runs`.
    fn time(&self, runs: bool, mut step: impl FnMut(i64) -> Result<()>) -> Result<Timed> {
        let mut iterations = 0;
        let mut batch = |count: i64| {
            iterations += count;
            let range = iterations - count..iterations;
            self.slowest(if runs { range } else { 0..0 }, &mut step)
        };
        let mut count = 1;
        while batch(count)? < BATCH_SECONDS || batch(count)? < BATCH_SECONDS {
            count *= 2;
        }
        let mut times = (0..BATCHES).map(|_| batch(count)).collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        Ok(Timed { seconds: times[BATCHES / 2] / count as f64, iterations })
    }

    #[inline(never)]
    fn slowest(&self, mut range: Range<i64>, step: impl FnMut(i64) -> Result<()>) -> Result<f64> {
        self.world.barrier()?;
        let start = Instant::now();
        range.try_for_each(step)?;
        let mut seconds = [start.elapsed().as_secs_f64()];
        self.world.barrier()?;
        self.world.all_reduce(&mut seconds, Op::Max)?;
        Ok(seconds[0])
    }

    /// Checks that word 0 of the target's window has counted the iterations.
    fn counted<T>(&self, mut window: Window<T>, timed: Timed, word: fn(i64) -> T) -> Result<f64>
    where
        T: Number + PartialEq + std::fmt::Debug,
    {
        self.world.barrier()?;
        if self.world.rank() == self.target {
            assert_eq!(window.local()?[0], word(timed.iterations));
        }
        Ok(timed.seconds)
    }
}

fn put(bench: &Bench, words: usize) -> Result<f64> {
    let mut window = Window::allocate(bench.world, WORDS)?;
    let (epoch, mut source) = (window.lock_all()?, vec![1; black_box(words)]);
    let timed = bench.time(bench.is_origin, |i| {
        source[0] = i + 1;
        epoch.put(&source, (bench.target, 0))?;
        epoch.flush(bench.target)
    })?;
    epoch.close()?;
    bench.counted(window, timed, |count| count)
}

fn get(bench: &Bench, words: usize) -> Result<f64> {
    let mut window = Window::<i64>::allocate(bench.world, WORDS)?;
    window.local()?.fill(7);
    bench.world.barrier()?;
    let (epoch, mut result) = (window.lock_all()?, vec![0; black_box(words)]);
    let timed = bench.time(bench.is_origin, |_| {
        result[words - 1] = 0;
        epoch.get(&mut result, (bench.target, 0))?;
        assert_eq!(result[words - 1], 7);
        Ok(())
    })?;
    Ok(timed.seconds)
}

fn sum(bench: &Bench, words: usize) -> Result<f64> {
    let mut window = Window::allocate(bench.world, WORDS)?;
    let (epoch, source) = (window.lock_all()?, vec![1.0; black_box(words)]);
    let timed = bench.time(bench.is_origin, |_| {
        epoch.accumulate(&source, (bench.target, 0), Op::Sum)?;
        epoch.flush(bench.target)
    })?;
    epoch.close()?;
    bench.counted(window, timed, |count| count as f64)
}

fn fetch_add(bench: &Bench) -> Result<f64> {
    let mut window = Window::allocate(bench.world, WORDS)?;
    let epoch = window.lock_all()?;
    let timed = bench.time(bench.is_origin, |i| {
        assert_eq!(epoch.fetch_and_op(1, (bench.target, 0), Op::Sum)?, i);
        epoch.flush(bench.target)
    })?;
    epoch.close()?;
    bench.counted(window, timed, |count| count)
}

fn compare_swap(bench: &Bench) -> Result<f64> {
    let mut window = Window::allocate(bench.world, WORDS)?;
    let epoch = window.lock_all()?;
    let timed = bench.time(bench.is_origin, |i| {
        assert_eq!(epoch.compare_and_swap(i, i + 1, (bench.target, 0))?, i);
        epoch.flush(bench.target)
    })?;
    epoch.close()?;
    bench.counted(window, timed, |count| count)
}

fn lock_put_unlock(bench: &Bench) -> Result<f64> {
    let mut window = Window::allocate(bench.world, WORDS)?;
    let timed = bench.time(bench.is_origin, |i| {
        let epoch = window.lock(bench.target)?;
        epoch.put(&[i + 1], (bench.target, 0))?;
        epoch.close()
    })?;
    bench.counted(window, timed, |count| count)
}

fn round_trip(bench: &Bench) -> Result<f64> {
    let world = bench.world;
    let other = if bench.is_origin { bench.target } else { 0 };
    let timed = bench.time(bench.is_origin || world.rank() == bench.target, |i| {
        let mut word = [-1];
        if bench.is_origin {
            world.send(&[i], other, 0)?;
        }
        world.receive(&mut word, other, 0)?;
        assert_eq!(word, [i]);
        if bench.is_origin { Ok(()) } else { world.send(&word, other, 0) }
    })?;
    Ok(timed.seconds)
}

fn allreduce(bench: &Bench) -> Result<f64> {
    let timed = bench.time(true, |i| {
        let mut total = [i as f64];
        bench.world.all_reduce(&mut total, Op::Sum)?;
        assert_eq!(total, [i as f64 * bench.world.size() as f64]);
        Ok(())
    })?;
    Ok(timed.seconds)
}
