//! The safe API does what it says, on every flavour of window.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use farside::{Address, Communicator, Datatype, ErrorClass, Op, Pod, Result, Window};
use farside_fabrics::Job;
use farside_fabrics::net::Network;

use crate::harness::{self, ranks};

/// A body for the harness.
pub fn safely(body: impl Fn(&Communicator) -> Result<()>) -> impl Fn(Job, Option<Network>) {
    move |job, network| farside::run_on(job, network, &body).unwrap()
}

pub fn next(world: &Communicator) -> usize {
    (world.rank() + 1) % world.size()
}

#[track_caller]
pub fn refused<T>(result: Result<T>, class: ErrorClass) {
    assert_eq!(result.err().map(|error| error.class()), Some(class));
}

/// Runs `body` on zeroed windows of each static flavour, and checks this rank's elements after.
fn on_each<T: Pod + PartialEq + std::fmt::Debug>(
    world: &Communicator,
    expected: &[T],
    body: impl Fn(&mut Window<T>) -> Result<()>,
) -> Result<()> {
    let (len, mut zeros) = (expected.len(), vec![T::zeroed(); expected.len()]);
    let mut windows = vec![Window::allocate(world, len)?, Window::from_vec(world, zeros.clone())?];
    match Window::allocate_shared(world, len) {
        Ok(window) => windows.push(window),
        Err(error) => assert_eq!(error.class(), ErrorClass::RmaShared),
    }
    for mut window in windows {
        body(&mut window)?;
        assert_eq!(window.into_vec()?, expected);
    }
    Window::with_slice(world, &mut zeros, body)?;
    assert_eq!(zeros, expected);
    Ok(())
}

#[test]
fn each_form_of_buffer_works_in_each_kind_of_epoch() {
    type Particle = [u16; 3];
    type Step<'a> = &'a dyn Fn(&farside::Epoch<Particle>) -> Result<()>;
    let data = Vec::from_iter((0..300).map(|index| [index, 1, 2]));
    ranks(3).also_over_ofi().run(safely(|world| {
        let (peer, previous) = (next(world), (world.rank() + 2) % 3);
        let put = |epoch: &farside::Epoch<Particle>| {
            let mut reused = data[..100].to_vec();
            epoch.put(&reused, (peer, 0))?;
            reused.copy_from_slice(&data[100..200]);
            epoch.scope(|scope| scope.put(&reused, (peer, 100)))?;
            reused.copy_from_slice(&data[200..]);
            epoch.start_put(reused, (peer, 200))?.wait()?.fill([0; 3]);
            Ok(())
        };
        let get = |epoch: &farside::Epoch<Particle>| {
            let transfer = epoch.start_get(vec![[0; 3]; 100], (peer, 200))?;
            let (mut first, mut second) = ([[0; 3]; 100], [[0; 3]; 100]);
            epoch.scope(|scope| scope.get(&mut second, (peer, 100)))?;
            assert_eq!(second, data[100..200]);
            epoch.get(&mut first, (peer, 0))?;
            assert_eq!(first, data[..100]);
            let (mut future, mut context) = (transfer, Context::from_waker(Waker::noop()));
            harness::watch_until(|| match Pin::new(&mut future).poll(&mut context) {
                Poll::Ready(fetched) => {
                    assert_eq!(fetched.unwrap(), data[200..]);
                    true
                }
                Poll::Pending => false,
            });
            Ok(())
        };
        on_each(world, &data, |window| {
            let steps: [Step; 2] = [&put, &get];
            for kind in 0..4 {
                window.local()?.fill([0; 3]);
                for step in steps {
                    world.barrier()?;
                    match kind {
                        0 => step(&window.fence()?)?,
                        1 => step(&window.post_and_start(&[previous], &[peer])?)?,
                        2 => step(&*window.lock(peer)?)?,
                        _ => step(&*window.lock_all()?)?,
                    }
                }
                world.barrier()?;
            }
            Ok(())
        })
    }));
}

#[test]
fn each_operation_means_what_its_name_says() {
    let (old, operand) = (-12_i32, 10);
    let table = [
        (Op::Sum, old + operand),
        (Op::Product, old * operand),
        (Op::Min, old),
        (Op::Max, operand),
        (Op::And, old & operand),
        (Op::Or, old | operand),
        (Op::Xor, old ^ operand),
        (Op::Replace, operand),
    ];
    let expected = Vec::from_iter(table.iter().flat_map(|&(_, new)| [new; 5]).chain([3]));
    ranks(2).run(safely(|world| {
        let peer = next(world);
        on_each(world, &expected, |window| {
            window.write_local(0, &[old; 41])?;
            let epoch = window.fence()?;
            for (at, (op, new)) in (0..).step_by(5).zip(table) {
                let mut olds = [[0]; 2];
                epoch.accumulate(&[operand], (peer, at), op)?;
                assert_eq!(epoch.fetch_and_op(operand, (peer, at + 1), op)?, old);
                epoch.fetch_accumulate(&[operand], &mut olds[0], (peer, at + 2), op)?;
                epoch.scope(|it| {
                    it.fetch_accumulate(&[operand], &mut olds[1], (peer, at + 3), op)
                })?;
                let transfer =
                    epoch.start_fetch_accumulate(&[operand], vec![0], (peer, at + 4), op)?;
                assert_eq!((olds, transfer.wait()?), ([[old]; 2], vec![old]));
                epoch.get_atomic(&mut olds[0], (peer, at))?;
                epoch.scope(|scope| scope.get_atomic(&mut olds[1], (peer, at + 1)))?;
                assert_eq!((olds, epoch.fetch((peer, at + 2))?), ([[new]; 2], new));
            }
            assert_eq!(epoch.compare_and_swap(0, 2, (peer, 40))?, old);
            assert_eq!(epoch.compare_and_swap(old, 3, (peer, 40))?, old);
            epoch.close()
        })
    }));
}

#[test]
fn datatypes_select_on_either_side() {
    let values = Vec::from_iter((0..12).map(f64::from));
    let expected = [0, 0, 0, 0, 0, 9, 10, 0, 0, 2, 3, 0].map(|value| 2.0 * f64::from(value));
    ranks(2).run(safely(|world| {
        let (peer, shuffled) = (next(world), Datatype::indexed([9..11, 5..5, 2..4])?);
        let (inner, spaced) =
            (Datatype::subarray([3, 4], [1..3, 1..3])?, Datatype::strided(4, 1, 2)?);
        on_each(world, &expected, |window| {
            let (epoch, mut old) = (window.lock_shared(peer)?, [-1.0; 7]);
            epoch.put(shuffled.of(&values)?, (peer, 0, &inner))?;
            epoch.flush(peer)?;
            epoch.fetch_accumulate(
                shuffled.of(&values)?,
                spaced.of_mut(&mut old)?,
                (peer, 0, &inner),
                Op::Sum,
            )?;
            assert_eq!(old, [9.0, -1.0, 10.0, -1.0, 2.0, -1.0, 3.0]);
            epoch.flush_all()?;
            epoch.get(&mut old[..4], (peer, 0, &inner))?;
            assert_eq!(old[..4], [18.0, 20.0, 4.0, 6.0]);
            epoch.close()
        })
    }));
}

#[test]
fn locks_pass_hand_over_hand_and_threads_share_an_epoch() {
    ranks(3).run(safely(|world| {
        on_each(world, &[3 + 3 * 2], |window| {
            let mut epoch = window.lock(0)?;
            for rank in 0..3 {
                let mut value = [0_u64];
                epoch.get(&mut value, (rank, 0))?;
                epoch.put(&[value[0] + 1], (rank, 0))?;
                if rank < 2 {
                    epoch.lock(rank + 1)?;
                    epoch.unlock(rank)?;
                }
            }
            epoch.close()?;
            world.barrier()?;
            let epoch = window.lock_all()?;
            harness::threads(2, |_| {
                (0..3).for_each(|rank| epoch.accumulate(&[1], (rank, 0), Op::Sum).unwrap())
            });
            epoch.close()
        })
    }));
}

#[test]
fn ranks_link_a_list_through_a_dynamic_window() {
    #[derive(Clone, Copy, Pod)]
    #[repr(C)]
    struct Node {
        value: usize,
        next: Address<Node>,
    }

    ranks(3).run(safely(|world| {
        let mut nodes = Window::<Node>::dynamic(world)?;
        let mut head = Window::<Address<Node>>::allocate(world, usize::from(world.rank() == 0))?;
        for value in [world.rank(), world.rank() + 3] {
            let (epoch, mut first) = (head.lock(0)?, [Address::default()]);
            epoch.get(&mut first, (0, 0))?;
            epoch.put(&[nodes.attach(vec![Node { value, next: first[0] }])?], (0, 0))?;
        }
        world.barrier()?;
        let (mut link, mut values) = ([Address::default()], Vec::new());
        head.lock_shared(0)?.get(&mut link, (0, 0))?;
        let (epoch, mut node) = (nodes.lock_all()?, [Node { value: 0, next: link[0] }]);
        while node[0].next != Address::default() {
            let address = node[0].next;
            epoch.get(&mut node, address)?;
            assert_eq!(address.rank(), node[0].value % 3);
            values.push(node[0].value);
        }
        values.sort_unstable();
        assert_eq!(values, [0, 1, 2, 3, 4, 5]);
        refused(epoch.get(&mut node, (0, 0)), ErrorClass::RmaFlavor);
        let mut plain = Window::<Node>::allocate(world, 1)?;
        refused(plain.lock_all()?.get(&mut node, link[0]), ErrorClass::RmaFlavor);
        Ok(())
    }));
}

#[test]
fn lengths_differ_by_rank_and_neighbours_are_reached_by_pointer() {
    #[derive(Clone, Copy, Pod)]
    #[repr(C, align(512))]
    struct Aligned([u8; 512]);

    ranks(3).run(safely(|world| {
        let mut window = Window::<Aligned>::allocate(world, world.rank())?;
        assert!(window.local()?.as_ptr().is_aligned() && window.len() == world.rank());
        assert_eq!(window.len_of(next(world))?, next(world));
        if let Ok(shared) = Window::<u32>::allocate_shared(world, world.rank()) {
            let [one, two] = [shared.as_ptr(1)?, shared.as_ptr(2)?];
            assert_eq!((one.cast::<u32>().wrapping_add(1), two.len()), (two.cast(), 2));
        }
        Ok(())
    }));
}

#[test]
fn bad_arguments_are_errors_and_the_epoch_goes_on() {
    ranks(2).run(safely(|world| {
        let (peer, pair) = (next(world), Datatype::strided(2, 1, 3)?);
        refused(pair.of(&[0.0; 3]), ErrorClass::Buffer);
        refused(Datatype::<u8>::strided(2, 3, 2), ErrorClass::Type);
        refused(Datatype::<u8>::indexed([4..6, 0..5]), ErrorClass::Type);
        refused(Datatype::<u8>::subarray([4, 4], [0..1, 3..5]), ErrorClass::Arg);
        assert!(Datatype::<u64>::strided(usize::MAX / 8, 1, usize::MAX / 8).is_err());
        refused(Window::<u64>::allocate(world, usize::MAX / 4), ErrorClass::NoMem);
        on_each(world, &[0.0, 0.0, 0.0, 1.0_f32], |window| {
            refused(window.lock(2), ErrorClass::Rank);
            assert!(window.post_and_start(&[2], &[]).is_err());
            refused(window.read_local(usize::MAX, &mut [0.0; 2]), ErrorClass::RmaRange);
            refused(window.write_local(3, &[9.0; 2]), ErrorClass::RmaRange);
            refused(window.attach(vec![0.0]), ErrorClass::RmaFlavor);
            let mut epoch = window.lock(peer)?;
            refused(epoch.lock_shared(peer), ErrorClass::RmaSync);
            refused(epoch.put(&[9.0], (world.rank(), 0)), ErrorClass::RmaSync);
            refused(epoch.get(&mut [9.0], (7, 0)), ErrorClass::Rank);
            for index in [3, usize::MAX, usize::MAX / 4 + 1] {
                refused(epoch.put(&[9.0; 2], (peer, index)), ErrorClass::RmaRange);
                refused(epoch.start_get(vec![0.0; 2], (peer, index)), ErrorClass::RmaRange);
            }
            refused(epoch.put(&[9.0; 2], (peer, 1, &pair)), ErrorClass::RmaRange);
            refused(epoch.put(&[9.0], (peer, 0, &pair)), ErrorClass::Count);
            refused(
                epoch.fetch_accumulate(&[9.0; 2], &mut [0.0], (peer, 0), Op::Sum),
                ErrorClass::Count,
            );
            refused(epoch.fetch((peer, 0, &pair)), ErrorClass::Type);
            refused(epoch.accumulate(&[9.0], (peer, 0), Op::Xor), ErrorClass::Op);
            epoch.put(&[1.0], (peer, 3))
        })
    }));
}
