//! What may be passed as a buffer, and as its elements.

use std::sync::Arc;

use farside::{Communicator, Datatype, Op, Pod, Result, Window};

#[derive(Clone, Copy, Debug, PartialEq, Pod)]
#[repr(C)]
struct Particle {
    position: Pair<f32>,
    id: Id,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod)]
#[repr(C)]
struct Pair<T>(T, T);

#[derive(Clone, Copy, Debug, PartialEq, Pod)]
#[repr(transparent)]
struct Id(u64);

#[test]
fn a_derived_struct_travels() {
    farside::test(2, |world| {
        let particle = |rank| Particle { position: Pair(0.5, rank as f32), id: Id(rank as u64) };
        let parts = world.all_gather_uneven(&[particle(world.rank())])?;
        assert_eq!(parts, [[particle(0)], [particle(1)]]);
        Ok(())
    });
}

fn use_many_times(world: &Communicator, data: &mut [u32]) -> Result<()> {
    world.broadcast(data, 0)?;
    world.all_reduce(data, Op::Sum)?;
    world.send(data, world.rank(), 0)?;
    world.receive(data, world.rank(), 0)?;
    let mut window = Window::allocate(world, 2)?;
    let epoch = window.lock(world.rank())?;
    epoch.put(data, (world.rank(), 0))?;
    epoch.get(data, (world.rank(), 0))?;
    assert_eq!(data, [2, 4]);
    Ok(())
}

#[test]
fn any_container_is_a_buffer_and_is_only_borrowed() {
    farside::test(2, |world| {
        let mut boxed: Box<[u32]> = [1 + world.rank() as u32, 2].into();
        use_many_times(world, &mut boxed)?;
        world.send(&boxed, world.rank(), 0)?;
        world.send(&Arc::<[u32]>::from([5, 6]), world.rank(), 0)?;
        world.receive(&mut boxed, world.rank(), 0)?;
        let mut window = Window::<u32>::allocate(world, 2)?;
        world.receive(&mut window.local()?, world.rank(), 0)?;
        assert_eq!((&*boxed, &*window.into_vec()?), (&[2, 4][..], &[5, 6][..]));

        let (every_other, mut cells) = (Datatype::strided(2, 1, 2)?, [world.rank() + 1; 3]);
        let selected = every_other.of_mut(&mut cells)?;
        world.broadcast(selected, 1)?;
        world.all_reduce(selected, Op::Sum)?;
        assert_eq!(cells, [4, world.rank() + 1, 4]);
        Ok(())
    });
}
