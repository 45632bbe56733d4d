//! A histogram and an index-gather on a table that spans the ranks, each written in several ways.
//! Run it as `cargo bench --bench pgas -- [WORDS_PER_RANK [ROW...]]`. It starts two ranks, unless a
//! launcher has started it.

#![forbid(unsafe_code)]

use std::time::Instant;

use farside::{Communicator, GlobalArray, Layout, Op, Result};

const BATCH: usize = 4096;
const REPEATS: usize = 7;
const LEAST_SECONDS: f64 = 0.02;
const MOST_OPERATIONS: usize = 1 << 23;

/// Returns the nanoseconds of one operation.
type Row = fn(&Bench) -> Result<f64>;

const ROWS: &[(&str, Row)] = &[
    ("histogram/loop", |bench| {
        bench.count_in_array(|table, indices| {
            indices.iter().try_for_each(|&index| table.accumulate(index, &[1], Op::Sum))
        })
    }),
    ("histogram/batch", |bench| {
        bench.count_in_array(|table, indices| {
            indices.chunks(BATCH).try_for_each(|it| table.scatter_add(it, &[1; BATCH][..it.len()]))
        })
    }),
    ("histogram/stream", |bench| {
        bench.count_in_array(|table, indices| {
            table.accumulate_each(indices.iter().map(|&index| (index, 1)), Op::Sum)
        })
    }),
    ("histogram/exchange", |bench| {
        bench.count_at_owners(|bins, indices| {
            bench.world.exchange(
                |_, [bin, count]: [u64; 2]| bins[bin as usize] += count,
                |out| {
                    let mut places = indices.iter().map(|&index| bench.place(index));
                    places.try_for_each(|(owner, bin)| out.push(owner, [bin as u64, 1]))
                },
            )
        })
    }),
    ("histogram/all-to-all", |bench| {
        let mut parts = vec![Vec::new(); bench.world.size()];
        bench.count_at_owners(|bins, indices| {
            indices.chunks(BATCH).try_for_each(|batch| {
                parts.iter_mut().for_each(Vec::clear);
                for (owner, bin) in batch.iter().map(|&index| bench.place(index)) {
                    parts[owner].push([bin as u64, 1]);
                }
                for part in bench.world.all_to_all_uneven(&parts)? {
                    part.into_iter().for_each(|[bin, count]| bins[bin as usize] += count);
                }
                Ok(())
            })
        })
    }),
    ("gather/loop", |bench| {
        bench.read(|table, indices, into| {
            indices.iter().zip(into.chunks_mut(1)).try_for_each(|(&at, into)| table.get(at, into))
        })
    }),
    ("gather/batch", |bench| {
        bench.read(|table, indices, into| {
            let mut batches = indices.chunks(BATCH).zip(into.chunks_mut(BATCH));
            batches.try_for_each(|(indices, into)| table.gather(indices, into))
        })
    }),
    ("gather/all-to-all", |bench| {
        let own = bench.own_values();
        bench.read(|_, indices, into| bench.ask_owners(indices, into, |_, at| at, |at| own[at]))
    }),
    ("swap/loop", |bench| {
        bench.read(|table, indices, into| {
            indices.iter().zip(into).try_for_each(|(&index, into)| {
                table.compare_and_swap(index, index as u64, index as u64).map(|old| *into = old)
            })
        })
    }),
    ("swap/batch", |bench| {
        bench.read(|table, indices, into| {
            indices.chunks(BATCH).zip(into.chunks_mut(BATCH)).try_for_each(|(indices, into)| {
                let swaps = indices.iter().map(|&index| (index, index as u64, index as u64));
                table.compare_and_swap_each(swaps).map(|old| into.copy_from_slice(&old))
            })
        })
    }),
    ("swap/all-to-all", |bench| {
        let mut own = bench.own_values();
        let mut swap = |[at, expected, new]: [usize; 3]| {
            let word = &mut own[at];
            std::mem::replace(word, if *word == expected as u64 { new as u64 } else { *word })
        };
        bench.read(|_, indices, into| {
            bench.ask_owners(indices, into, |it, at| [at, it, it], &mut swap)
        })
    }),
];

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1).filter(|word| !word.starts_with('-'));
    let words_per_rank = words.next().map_or(1 << 16, |it| it.parse().expect("a whole number"));
    let wanted = Vec::from_iter(words);
    farside::launch(2, |world| {
        let mut random = fastrand::Rng::with_seed(world.rank() as u64);
        let indices = (0..MOST_OPERATIONS).map(|_| random.usize(..words_per_rank * world.size()));
        let bench = Bench { world, words: words_per_rank, indices: indices.collect() };
        for (name, row) in ROWS {
            if wanted.is_empty() || wanted.iter().any(|word| name.contains(word)) {
                let nanoseconds = row(&bench)?;
                if world.rank() == 0 {
                    println!("{name:24} {nanoseconds:10.1} ns");
                }
            }
        }
        Ok(())
    })
}

struct Bench<'w> {
    world: &'w Communicator,
    words: usize,
    indices: Vec<usize>,
}

impl Bench<'_> {
    /// The owner of an element, and its index there.
    fn place(&self, index: usize) -> (usize, usize) {
        (index / self.words, index % self.words)
    }

    fn new_table(&self) -> Result<GlobalArray<u64>> {
        GlobalArray::new(self.world, self.words * self.world.size(), Layout::Block)
    }

    /// This rank's part of a table in which each element is its own index.
    fn own_values(&self) -> Vec<u64> {
        (0..self.words).map(|at| (self.world.rank() * self.words + at) as u64).collect()
    }

    /// Times `work` on enough of the indices. Returns the median, and how many it has had in all.
    fn time(&self, mut work: impl FnMut(&[usize]) -> Result<()>) -> Result<(f64, usize)> {
        let mut total = 0;
        let mut slowest = |count: usize| {
            total += count;
            self.world.barrier()?;
            let start = Instant::now();
            work(&self.indices[..count])?;
            let mut seconds = [start.elapsed().as_secs_f64()];
            self.world.all_reduce(&mut seconds, Op::Max).map(|()| seconds[0])
        };
        let mut count = BATCH;
        while count < MOST_OPERATIONS && slowest(count)?.min(slowest(count)?) < LEAST_SECONDS {
            count *= 2;
        }
        let mut times = (0..REPEATS).map(|_| slowest(count)).collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        Ok((times[REPEATS / 2] * 1e9 / count as f64, total))
    }

    fn count_in_array(
        &self,
        add: impl Fn(&GlobalArray<u64>, &[usize]) -> Result<()>,
    ) -> Result<f64> {
        let (table, mut bins) = (self.new_table()?, vec![0; self.words]);
        let timed = self.time(|indices| add(&table, indices).and_then(|()| table.flush()))?;
        table.get(self.world.rank() * self.words, &mut bins)?;
        self.check_counts(&bins, timed)
    }

    fn count_at_owners(
        &self,
        mut add: impl FnMut(&mut [u64], &[usize]) -> Result<()>,
    ) -> Result<f64> {
        let mut bins = vec![0; self.words];
        let timed = self.time(|indices| add(&mut bins, indices))?;
        self.check_counts(&bins, timed)
    }

    fn check_counts(&self, bins: &[u64], (time, total): (f64, usize)) -> Result<f64> {
        let mut sum = [bins.iter().sum::<u64>()];
        self.world.all_reduce(&mut sum, Op::Sum)?;
        assert_eq!(sum, [(total * self.world.size()) as u64]);
        Ok(time)
    }

    fn read(
        &self,
        mut get: impl FnMut(&GlobalArray<u64>, &[usize], &mut [u64]) -> Result<()>,
    ) -> Result<f64> {
        let (table, mut values, mut most) = (self.new_table()?, vec![0; MOST_OPERATIONS], 0);
        table.put(self.world.rank() * self.words, &self.own_values())?;
        table.barrier()?;
        let (time, _) = self.time(|indices| {
            most = indices.len();
            get(&table, indices, &mut values[..most])
        })?;
        assert!(values[..most].iter().zip(&self.indices).all(|(&value, &at)| value == at as u64));
        Ok(time)
    }

    /// Sends each owner its questions, and puts the answers in the order of the indices.
    fn ask_owners<Q: farside::Pod>(
        &self,
        indices: &[usize],
        into: &mut [u64],
        question: impl Fn(usize, usize) -> Q,
        mut answer: impl FnMut(Q) -> u64,
    ) -> Result<()> {
        let mut questions = vec![Vec::new(); self.world.size()];
        let mut places = Vec::with_capacity(BATCH);
        indices.chunks(BATCH).zip(into.chunks_mut(BATCH)).try_for_each(|(indices, into)| {
            questions.iter_mut().for_each(Vec::clear);
            places.clear();
            for &index in indices {
                let (owner, at) = self.place(index);
                places.push((owner, questions[owner].len()));
                questions[owner].push(question(index, at));
            }
            let asked = self.world.all_to_all_uneven(&questions)?.into_iter();
            let answers = asked.map(|part| Vec::from_iter(part.into_iter().map(&mut answer)));
            let answers = self.world.all_to_all_uneven(&Vec::from_iter(answers))?;
            into.iter_mut()
                .zip(&places)
                .for_each(|(into, &(owner, at))| *into = answers[owner][at]);
            Ok(())
        })
    }
}
