//! Jacobi iteration for Laplace's equation in a cube: `jacobi [SIDE [STEPS]]`.
//!
//! Each rank relaxes its own block, and the array brings it the neighbouring faces as ghost cells.
//! Those beyond the cube stay zero. `benches/apps/jacobi.c` is the same solver in C.

#![forbid(unsafe_code)]

use std::time::Instant;

use farside::{Block, BlockArray, BlockMut};

fn main() -> farside::Result<()> {
    let argument = |at| std::env::args().nth(at).map(|it| it.parse().expect("a whole number"));
    let (side, steps) = (argument(1).unwrap_or(24), argument(2).unwrap_or(20));

    farside::launch(4, |world| {
        let grid = world.cartesian([0; 3], [false; 3])?;
        let new_field = || BlockArray::<f64, 3>::new(&grid, [side; 3], [1; 3]);
        let (mut field, mut next) = (new_field()?, new_field()?);
        field.local_mut()?.fill_with(initial);

        world.barrier()?;
        let start = Instant::now();
        for _ in 0..steps {
            field.update_ghosts()?;
            relax(&field.local()?, &mut next.local_mut()?);
            std::mem::swap(&mut field, &mut next);
        }
        world.barrier()?;
        let time = start.elapsed() / steps.max(1) as u32;

        let expected = solve_serially(side, steps);
        for (index, value) in field.local()?.owned() {
            assert_eq!(value, expected(index), "at {index:?}");
        }
        world.barrier()?;
        if world.rank() == 0 {
            let (ranks, nanoseconds) = (grid.shape(), time.as_nanos());
            println!("{ranks:?} ranks took {nanoseconds} ns a step, and all are right");
        }
        Ok(())
    })
}

fn initial([x, y, z]: [usize; 3]) -> f64 {
    ((7 * x + 3 * y + z) % 11) as f64
}

/// Sets each cell to the mean of its six neighbours.
fn relax(old: &Block<f64, 3>, new: &mut BlockMut<f64, 3>) {
    let [xs, ys, zs] = old.interior();
    for x in xs {
        for y in ys.clone() {
            let row = |x, y, z| &old.row([x, y, z])[..zs.len()];
            let (west, east) = (row(x - 1, y, 1), row(x + 1, y, 1));
            let (south, north) = (row(x, y - 1, 1), row(x, y + 1, 1));
            let (below, above) = (row(x, y, 0), row(x, y, 2));
            let cells = &mut new.row_mut([x, y, 1])[..zs.len()];
            for z in 0..zs.len() {
                cells[z] = (west[z] + east[z] + south[z] + north[z] + below[z] + above[z]) / 6.0;
            }
        }
    }
}

/// The same steps on one whole cube, with a layer of zeros round it.
fn solve_serially(side: usize, steps: usize) -> impl Fn([usize; 3]) -> f64 {
    let (line, plane) = (side + 2, (side + 2) * (side + 2));
    let at = move |[x, y, z]: [usize; 3]| (x + 1) * plane + (y + 1) * line + z + 1;
    let cells = || (0..side.pow(3)).map(|it| [it / side / side, it / side % side, it % side]);
    let (mut old, mut new) = (vec![0.0; plane * line], vec![0.0; plane * line]);
    cells().for_each(|cell| old[at(cell)] = initial(cell));
    for _ in 0..steps {
        for it in cells().map(at) {
            let around = [it - plane, it + plane, it - line, it + line, it - 1, it + 1];
            new[it] = around.iter().map(|&it| old[it]).sum::<f64>() / 6.0;
        }
        std::mem::swap(&mut old, &mut new);
    }
    move |cell| old[at(cell)]
}
