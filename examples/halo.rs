//! Heat spreading round a ring, with halos that are exchanged by put-with-signal.
//!
//! There is no barrier in the loop: a rank waits only for its two neighbours. It can be one step
//! ahead of them, so steps use two sets of halo cells and signals in turn.

#![forbid(unsafe_code)]

use farside::{Signals, Symmetric};

const CELLS_PER_RANK: usize = 256;
const STEPS: u64 = 500;

fn main() -> farside::Result<()> {
    farside::run(|world| {
        let (rank, ranks) = (world.rank(), world.size());
        let (left, right) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
        let own = rank * CELLS_PER_RANK..(rank + 1) * CELLS_PER_RANK;
        let mut cells = Vec::from_iter(own.clone().map(initial));

        let halos = Symmetric::<f64>::new(world, 4)?;
        let arrived = Signals::new(world, 4)?;
        for step in 1..=STEPS {
            let from_left = step as usize % 2 * 2;
            let from_right = from_left + 1;
            let (first, last) = (&cells[..1], &cells[CELLS_PER_RANK - 1..]);
            halos.put_signal(last, (right, from_left), arrived.set(from_left, step))?;
            halos.put_signal(first, (left, from_right), arrived.set(from_right, step))?;

            arrived.wait_until(from_left, |latest| latest == step)?;
            arrived.wait_until(from_right, |latest| latest == step)?;
            let mut edges = [0.0; 2];
            halos.read_local(from_left, &mut edges)?;
            cells = diffuse(edges[0], &cells, edges[1]);
        }

        let mut ring = Vec::from_iter((0..ranks * CELLS_PER_RANK).map(initial));
        for _ in 0..STEPS {
            ring = diffuse(ring[ring.len() - 1], &ring, ring[0]);
        }
        assert_eq!(cells, ring[own]);

        world.barrier()?;
        if rank == 0 {
            println!("{ranks} ranks took {STEPS} steps on {} cells, and all are right", ring.len());
        }
        Ok(())
    })
}

fn initial(cell: usize) -> f64 {
    (cell * cell % 101) as f64
}

fn diffuse(before: f64, cells: &[f64], after: f64) -> Vec<f64> {
    let padded = [&[before], cells, &[after]].concat();
    padded.array_windows().map(|[left, cell, right]| (left + 2.0 * cell + right) / 4.0).collect()
}
