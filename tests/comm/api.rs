//! The safe Rust API.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Context, Poll, Waker};

use farside::{Communicator, Datatype, ErrorClass, Op, Result};

use crate::harness::{compute_until, ranks};

fn run(size: usize, body: impl Fn(&Communicator) -> Result<()>) {
    ranks(size).run(|job, network| farside::run_on(job, network, &body).unwrap());
}

fn class<T>(outcome: Result<T>) -> Option<ErrorClass> {
    outcome.err().map(|error| error.class())
}

#[test]
fn messages_arrive_in_each_form() {
    run(3, |world| {
        let (rank, next, previous) = (world.rank(), (world.rank() + 1) % 3, (world.rank() + 2) % 3);
        let sent = world.start_send(vec![rank; 9_000], next, 1)?;
        let (values, envelope) = world.receive_vec::<usize>(None, 1)?;
        assert_eq!((envelope.from, envelope.tag, envelope.len), (previous, 1, 9_000));
        assert!(values == [previous; 9_000] && sent.wait()? == [rank; 9_000]);

        let request = world.start_receive(vec![0u16; 5], previous, None)?;
        world.send(&[7u16, 8], next, 2)?;
        let (mut request, mut outcome) = (std::pin::pin!(request), Poll::Pending);
        compute_until(|| {
            outcome = request.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            outcome.is_ready()
        });
        assert_eq!(outcome?.map(|(values, _)| values), Poll::Ready(vec![7, 8]));

        let (ours, mut theirs) = ([rank; 2], [9; 4]);
        let even = Datatype::strided(2, 1, 2)?;
        world.send_receive(&ours, next, even.of_mut(&mut theirs)?, previous, 3)?;
        world.messages(|messages| {
            messages.receive(even.of_mut(&mut theirs[1..])?, next, 4)?;
            messages.send(&ours, previous, 4)
        })?;
        assert_eq!(theirs, [previous, next, previous, next]);
        Ok(())
    });
}

#[test]
fn collectives_give_what_their_names_say() {
    run(3, |world| {
        let rank = world.rank();
        let (mut one, mut three) = ([rank], [9; 3]);
        world.broadcast(&mut one, 2)?;
        world.gather(&[rank], if rank == 1 { &mut three } else { &mut [] }, 1)?;
        assert_eq!((one, three), ([2], if rank == 1 { [0, 1, 2] } else { [9; 3] }));
        world.scatter(&three, &mut one, 1)?;
        world.all_to_all(&[rank, rank + 10, rank + 20], &mut three)?;
        assert_eq!((one, three), ([rank], [0, 1, 2].map(|from| from + 10 * rank)));
        assert_eq!(world.all_gather_uneven(&vec![rank; rank])?, [vec![], vec![1], vec![2, 2]]);
        let parts = world.all_to_all_uneven(&[0, 1, 2].map(|to| vec![rank; to]))?;
        assert_eq!(parts, [0, 1, 2].map(|from| vec![from; rank]));

        let [mut all, mut root, mut prefix, mut before] = [[rank + 1]; 4];
        world.all_reduce(&mut all, Op::Product)?;
        world.reduce(&mut root, Op::Sum, 0)?;
        world.scan(&mut prefix, Op::Sum)?;
        world.exclusive_scan(&mut before, Op::Sum)?;
        world.reduce_scatter(&[1, 2, 3], &mut one, Op::Sum)?;
        let expected = [6, [6, 2, 3][rank], [1, 3, 6][rank], [1, 1, 3][rank], 3 * (rank + 1)];
        assert_eq!([all, root, prefix, before, one].concat(), expected);
        let mut digits = [[rank + 1, 10]];
        world.all_reduce_with(&mut digits, |low, high| {
            [low[0] * high[1] + high[0], low[1] * high[1]]
        })?;
        assert_eq!(digits, [[123, 1000]]);

        let reversed = world.duplicate()?.split(0, -(rank as i32))?;
        let (barrier, first) = (world.start_barrier()?, reversed.start_broadcast(vec![rank], 0)?);
        assert_eq!(world.start_all_reduce(vec![rank], Op::Max)?.wait()?, first.wait()?);
        barrier.wait()
    });
}

#[test]
fn misuse_is_an_error_and_leaves_the_communicator_usable() {
    run(2, |world| {
        let (rank, other) = (world.rank(), 1 - world.rank());
        assert_eq!(class(world.send(&[0u8], 2, 0)), Some(ErrorClass::Rank));
        assert_eq!(class(world.send(&[0u8], other, u32::MAX)), Some(ErrorClass::Tag));
        assert_eq!(class(world.all_gather(&[0u8], &mut [0; 3])), Some(ErrorClass::Count));
        assert_eq!(class(world.all_to_all(&[0u8; 3], &mut [0; 3])), Some(ErrorClass::Count));
        assert_eq!(class(world.all_reduce(&mut [0u8], Op::Replace)), Some(ErrorClass::Op));
        (0..2).try_for_each(|_| world.send(&[1u8; 3], other, 0))?;
        assert_eq!(class(world.receive(&mut [0u8; 2], other, 0)), Some(ErrorClass::Truncate));
        assert_eq!(class(world.receive_vec::<u16>(other, 0)), Some(ErrorClass::Type));

        let failing =
            || world.all_reduce_with(&mut [rank], |_, _| std::panic::resume_unwind(Box::new(())));
        assert!(catch_unwind(AssertUnwindSafe(failing)).is_err());
        world.barrier()
    });
}

#[test]
fn what_is_abandoned_lets_go_of_its_buffer() {
    run(2, |world| {
        let other = 1 - world.rank();
        drop(world.start_receive(vec![0u8; 4], other, 0)?);
        std::mem::forget(world.start_receive(vec![0u8; 1], other, 1)?);
        let (long, mut room) = (vec![1u8; 100_000], [0u8; 4]);
        let failed = world.messages(|messages| {
            messages.receive(&mut room, other, 0)?;
            messages.send(&long, other, 2)?;
            messages.send(&long, 2, 0)
        });
        assert_eq!(class(failed), Some(ErrorClass::Rank));
        world.barrier()?;
        (0..2).rev().try_for_each(|tag| world.send(&[5u8], other, tag))?;
        assert_eq!(world.receive_vec::<u8>(None, None)?.1.tag, 0);
        assert_eq!((room, world.probe::<u8>(None, None)?), ([0; 4], None));
        Ok(())
    });
}
