//! Breadth-first search with work stealing: `search [VERTICES]`.
//!
//! Each rank lists the vertices that it has found. In the next level it takes them a chunk at a time
//! by fetch-and-add, and then takes the other ranks' in the same way. One batch of compare-and-swap
//! claims all the neighbours of a chunk, whichever ranks hold them.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

use farside::{GlobalArray, Layout, Op, Symmetric};

const DEGREE: usize = 4;
const CHUNK: usize = 256;
const UNSEEN: u32 = 0;

fn main() -> farside::Result<()> {
    let vertices = std::env::args().nth(1).map_or(20_000, |it| it.parse().expect("a whole number"));

    farside::launch(4, |world| {
        let (rank, ranks) = (world.rank(), world.size());
        let levels = GlobalArray::<u32>::new(world, vertices, Layout::Cyclic)?;
        let frontier = Symmetric::<usize>::new(world, vertices)?;
        let taken = Symmetric::<usize>::new(world, 1)?;
        let is_first = levels.compare_and_swap(0, UNSEEN, 1)? == UNSEEN;
        let (mut found, mut stolen) = (Vec::from_iter(is_first.then_some(0)), [0]);

        for level in 2.. {
            frontier.write_local(0, &found)?;
            taken.write_local(0, &[0])?;
            let mut lens = vec![0; ranks];
            world.all_gather(&[std::mem::take(&mut found).len()], &mut lens)?;
            if lens.iter().all(|&len| len == 0) {
                break;
            }
            for victim in (rank..ranks).chain(0..rank) {
                while let start = taken.fetch_and_op(CHUNK, (victim, 0), Op::Sum)?
                    && start < lens[victim]
                {
                    let mut chunk = vec![0; CHUNK.min(lens[victim] - start)];
                    frontier.get(&mut chunk, (victim, start))?;
                    let ends = || chunk.iter().flat_map(|&vertex| neighbours(vertex, vertices));
                    let former =
                        levels.compare_and_swap_each(ends().map(|it| (it, UNSEEN, level)))?;
                    found.extend(ends().zip(former).filter(|it| it.1 == UNSEEN).map(|it| it.0));
                    stolen[0] += if victim == rank { 0 } else { chunk.len() };
                }
            }
            world.barrier()?;
        }

        let mut all = vec![0; vertices];
        levels.get(0, &mut all)?;
        assert!(all == search_serially(vertices), "the levels differ from a serial search");

        world.all_reduce(&mut stolen, Op::Sum)?;
        if rank == 0 {
            let (reached, [stolen]) = (all.iter().filter(|&&it| it != UNSEEN).count(), stolen);
            println!("{reached} vertices were reached, {stolen} stolen, and all are right");
        }
        Ok(())
    })
}

/// The ends of a vertex's edges: random, and the same on every rank.
fn neighbours(vertex: usize, vertices: usize) -> impl Iterator<Item = usize> {
    (0..DEGREE).map(move |edge| {
        let word = (vertex * DEGREE + edge + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((word ^ word >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) % vertices
    })
}

fn search_serially(vertices: usize) -> Vec<u32> {
    let (mut levels, mut queue) = (vec![UNSEEN; vertices], VecDeque::from([(0, 1)]));
    while let Some((vertex, level)) = queue.pop_front() {
        if levels[vertex] == UNSEEN {
            levels[vertex] = level;
            queue.extend(neighbours(vertex, vertices).map(|it| (it, level + 1)));
        }
    }
    levels
}
