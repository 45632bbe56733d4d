//! The histogram and the index-gather of `benches/pgas.rs` on Lamellar's arrays: `kernels [WORDS_PER_RANK]`.

use std::time::Instant;

use lamellar::array::prelude::*;
use lamellar::{LamellarWorld, LamellarWorldBuilder};

const OPERATIONS: usize = 1 << 21;
const REPEATS: usize = 7;
/// Lamellar likes long batches, so each kernel also gets all its indices in one call.
const BATCHES: [(&str, usize); 2] = [("batch", 4096), ("stream", OPERATIONS)];

fn main() {
    let words = std::env::args().nth(1).map_or(1 << 16, |it| it.parse().expect("a whole number"));
    let world = LamellarWorldBuilder::new().build();
    let (rank, len) = (world.my_pe(), words * world.num_pes());
    let mut random = fastrand::Rng::with_seed(rank as u64);
    let indices = Vec::from_iter((0..OPERATIONS).map(|_| random.usize(..len)));

    for (name, batch) in BATCHES {
        let bins = AtomicArray::<usize>::new(&world, len, Distribution::Block).block();
        time(&world, &format!("histogram/{name}"), || {
            indices.chunks(batch).for_each(|indices| drop(bins.batch_add(indices, 1).spawn()));
            bins.wait_all();
        });
        assert_eq!(bins.sum().block(), Some((1 + REPEATS) * OPERATIONS * world.num_pes()));
        world.barrier();
    }

    let table = LocalLockArray::<usize>::new(&world, len, Distribution::Block).block();
    table.write_local_data().block().iter_mut().zip(rank * words..).for_each(|(to, at)| *to = at);
    let table = table.into_read_only().block();
    for (name, batch) in BATCHES {
        let mut values = Vec::new();
        time(&world, &format!("gather/{name}"), || {
            let loads =
                Vec::from_iter(indices.chunks(batch).map(|it| table.batch_load(it).spawn()));
            values = Vec::from_iter(loads.into_iter().map(|load| load.block()));
        });
        assert!(values.concat() == indices);
    }
}

/// Prints the median time of one operation, after a warm-up.
fn time(world: &LamellarWorld, name: &str, mut work: impl FnMut()) {
    let once = |_| {
        world.barrier();
        let start = Instant::now();
        work();
        world.barrier();
        start.elapsed().as_secs_f64()
    };
    let mut times = Vec::from_iter((0..=REPEATS).map(once)).split_off(1);
    times.sort_by(f64::total_cmp);
    if world.my_pe() == 0 {
        println!("{name:24} {:10.1} ns", times[REPEATS / 2] * 1e9 / OPERATIONS as f64);
    }
}
