//! A histogram whose bins are spread over all ranks.
//!
//! Each rank draws samples and counts each with one atomic add on whichever rank owns its bin. The
//! owners take no part. At the end each rank checks its bins against a serial count.

use farside::{Op, Window};

const BINS_PER_RANK: usize = 1024;
const SAMPLES_PER_RANK: usize = 100_000;

fn main() -> farside::Result<()> {
    farside::run(|world| {
        let bins = BINS_PER_RANK * world.size();
        let mut histogram = Window::<u64>::allocate(world, BINS_PER_RANK)?;

        let epoch = histogram.lock_all()?;
        for bin in samples(world.rank(), bins) {
            epoch.accumulate(&[1], (bin / BINS_PER_RANK, bin % BINS_PER_RANK), Op::Sum)?;
        }
        epoch.close()?;

        // This waits for the other ranks, so every sample is in.
        let counts = histogram.into_vec()?;

        let mut expected = vec![0; bins];
        (0..world.size()).flat_map(|rank| samples(rank, bins)).for_each(|bin| expected[bin] += 1);
        assert_eq!(counts, expected[world.rank() * BINS_PER_RANK..][..BINS_PER_RANK]);

        world.barrier()?;
        if world.rank() == 0 {
            let (ranks, total) = (world.size(), world.size() * SAMPLES_PER_RANK);
            println!("{ranks} ranks counted {total} samples into {bins} bins, and all are right");
        }
        Ok(())
    })
}

/// The bins of one rank's samples: the same on every run, and crowded towards the middle.
fn samples(rank: usize, bins: usize) -> impl Iterator<Item = usize> {
    let mut state = rank as u64;
    let mut uniform = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bins
    };
    (0..SAMPLES_PER_RANK).map(move |_| (uniform() + uniform()) / 2)
}
