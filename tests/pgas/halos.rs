//! Halo exchanges within one array, one-sided and two-sided.

use farside::{Datatype, ErrorClass, Window};

use crate::{harness, run};

/// Rows of a ghost cell, two elements and a ghost cell. They are enough for a long message.
const ROWS: usize = 3000;

fn matrix(ghosts: impl Fn(usize) -> [usize; 2], rank: usize) -> Vec<usize> {
    let row = |row| [ghosts(row)[0], 10 * row + rank, 10 * row + 5 + rank, ghosts(row)[1]];
    (0..ROWS).flat_map(row).collect()
}

#[test]
fn columns_go_round_a_ring() {
    let body = |world: &farside::Communicator| {
        let (rank, ring) = (world.rank(), world.cartesian([0], [true])?);
        let [left, right] = [-1, 1].map(|step| ring.neighbour(0, step).unwrap());
        let before = matrix(|_| [0; 2], rank);
        let after = matrix(|row| [10 * row + 5 + left, 10 * row + right], rank);
        let column = Datatype::strided(ROWS, 1, 4)?;

        let mut cells = before.clone();
        ring.send_receive_within(&mut cells, (2, &column), right, &column, left, 0)?;
        ring.send_receive_within(&mut cells, (1, &column), left, (3, &column), right, 0)?;
        assert!(cells == after);

        let mut allocated = Window::allocate(world, 4 * ROWS)?;
        allocated.local()?.copy_from_slice(&before);
        for mut window in [allocated, Window::from_vec(world, before)?] {
            let epoch = window.fence()?;
            epoch.put_own((2, &column), (right, 0, &column))?;
            epoch.put_own((1, &column), (left, 3, &column))?;
            let outside = epoch.put_own((4, &column), (left, 0, &column));
            assert_eq!(outside.unwrap_err().class(), ErrorClass::Buffer);
            epoch.close()?;
            assert!(window.into_vec()? == after);
        }
        Ok(())
    };
    run(harness::ranks(1).only_real(), body);
    run(harness::ranks(3).also_over_ofi(), body);
}

#[test]
fn parts_may_overlap_and_a_line_has_ends() {
    const LEN: usize = 20_000;
    run(harness::ranks(3), |world| {
        let (rank, line) = (world.rank(), world.cartesian([0], [false])?);
        let (left, right) = (line.neighbour(0, -1), line.neighbour(0, 1));
        let mut cells = Vec::from_iter((0..=LEN).map(|at| rank * LEN + at));
        let envelope = line.send_receive_within(&mut cells, 1..LEN + 1, right, 0..LEN, left, 0)?;
        assert_eq!(envelope.map(|it| (it.from, it.len)), left.map(|from| (from, LEN)));
        let first = left.map_or(0, |left| left * LEN + 1);
        assert!(cells.into_iter().eq((first..first + LEN).chain([(rank + 1) * LEN])));
        Ok(())
    });
}
