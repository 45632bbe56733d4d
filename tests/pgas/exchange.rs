//! Exchanges: order, handlers that push, the end, flow control and failures.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use farside::{Communicator, Error, ErrorClass, Op, Result};
use farside_sim::{Device, Simulation};

use crate::{harness, run};

/// Every rank numbers its items for each owner, which must get them all, once and in order.
fn items_arrive_in_order<const WORDS: usize>(world: &Communicator, count: usize) -> Result<()> {
    let mut next = vec![0; world.size()];
    world.exchange(
        |origin, item: [usize; WORDS]| {
            assert_eq!(item, [next[origin] * world.size() + world.rank(); WORDS]);
            next[origin] += 1;
        },
        |out| (0..count * world.size()).try_for_each(|at| out.push(at % world.size(), [at; WORDS])),
    )?;
    assert_eq!(next, vec![count; world.size()]);
    Ok(())
}

/// Each item leads to two more, at other ranks, until its depth is used up.
fn a_tree_is_walked_to_its_end(world: &Communicator, depth: u32) -> Result<()> {
    let mut visits = [0];
    world.exchange_recursive(
        |_, [node, depth]: [u32; 2], out| {
            visits[0] += 1;
            let mut children = (2 * node..2 * node + 2).filter(|_| depth != 0);
            children
                .try_for_each(|it| out.push(it as usize * 7 / 3 % world.size(), [it, depth - 1]))
        },
        |out| if world.rank() == 0 { out.push(world.size() - 1, [1, depth]) } else { Ok(()) },
    )?;
    world.all_reduce(&mut visits, Op::Sum)?;
    assert_eq!(visits, [(2 << depth) - 1]);
    Ok(())
}

#[test]
fn items_of_any_size_and_number_arrive_once_and_in_order() {
    let body = |world: &Communicator| {
        items_arrive_in_order::<1>(world, 0)?;
        items_arrive_in_order::<1>(world, 3)?;
        items_arrive_in_order::<127>(world, 1500)?;
        // Larger than a slot.
        items_arrive_in_order::<5000>(world, if harness::is_simulated() { 0 } else { 6 })?;
        a_tree_is_walked_to_its_end(world, 10)
    };
    run(harness::ranks(1).only_real(), body);
    run(harness::ranks(3).also_over_ofi(), body);
}

#[test]
fn in_a_large_job_items_pass_through_other_ranks() {
    let simulation = Simulation { ranks_per_node: 8, ..Simulation::new(Device::UNORDERED, 37, 1) };
    harness::simulate(&simulation, &|job, network| {
        let body = |world: &Communicator| {
            items_arrive_in_order::<127>(world, 20)?;
            a_tree_is_walked_to_its_end(world, 6)
        };
        farside::run_on(job, network, body).unwrap();
    });
}

/// Rank 0 feeds rank 1, whose handler passes everything on to the slow rank 2.
#[test]
fn a_slow_rank_holds_back_a_producer_that_never_sends_to_it() {
    type Item = [u64; 512];
    const ITEMS: u64 = 8000;
    run(harness::ranks(3).only_real(), |world| {
        let handled = farside::Symmetric::<u64>::new(world, 1)?;
        let furthest_ahead = Cell::new(0);
        world.exchange_recursive(
            |_, item: Item, out| match world.rank() {
                1 => out.push(2, item),
                _ => {
                    if item[0].is_multiple_of(16) {
                        harness::sleep(Duration::from_millis(1));
                    }
                    handled.accumulate(&[1], (0, 0), Op::Sum)
                }
            },
            |out| {
                (0..ITEMS).filter(|_| world.rank() == 0).try_for_each(|number| {
                    furthest_ahead.set(furthest_ahead.get().max(number - handled.fetch((0, 0))?));
                    out.push(1, [number; 512])
                })
            },
        )?;
        // Two allowances and the buffers on the way, unless a network makes those larger.
        let most = if harness::is_fabric_given() { ITEMS } else { ITEMS / 4 };
        assert!(furthest_ahead.get() < most, "{} items", furthest_ahead.get());
        Ok(())
    });
}

#[derive(Debug, PartialEq)]
enum Failure {
    Own,
    Farside(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Farside(error.to_string())
    }
}

#[test]
fn a_failure_on_one_rank_reaches_all_and_the_next_exchange_works() {
    run(harness::ranks(3), |world| {
        let fail_here = || if world.rank() == 1 { Err(Failure::Own) } else { Ok(()) };
        let flood = |out: &mut farside::Outbox<[u64; 512]>| -> Result<(), Failure> {
            loop {
                out.push(1, [0; 512])?;
            }
        };
        let expected = Err(fail_here()
            .err()
            .unwrap_or(Failure::Farside("the exchange has failed on rank 1".into())));
        assert_eq!(world.try_exchange(|_, _: u8, _| Ok(()), |_| fail_here()), expected);
        assert_eq!(world.try_exchange(|_, _, _| fail_here(), flood), expected);

        let panics = || world.try_exchange(|_, _, _| std::panic::resume_unwind(Box::new(7)), flood);
        match catch_unwind(AssertUnwindSafe(panics)) {
            Ok(outcome) => assert!(world.rank() != 1 && outcome == expected),
            Err(panic) => assert_eq!(panic.downcast_ref(), Some(&7)),
        }

        let mixed = match world.rank() {
            0 => world.exchange(|_, _: f64| (), |_| Ok(())),
            _ => world.exchange(|_, _: u64| (), |_| Ok(())),
        };
        assert_eq!(mixed.unwrap_err().class(), ErrorClass::Type);
        let refusal = world.exchange(|_, _| panic!(), |out| Ok(out.push(3, 0_u8).unwrap_err()))?;
        assert_eq!(refusal.class(), ErrorClass::Rank);
        items_arrive_in_order::<1>(world, 3)
    });
}

#[test]
fn progress_delivers_a_lone_item_while_the_producer_goes_on() {
    run(harness::ranks(2), |world| {
        let has_arrived = Cell::new(false);
        world.exchange(
            |_, _: u8| has_arrived.set(true),
            |out| {
                out.push(1 - world.rank(), 1)?;
                out.progress()?;
                while !has_arrived.get() {
                    harness::sleep(Duration::from_micros(50));
                    out.progress()?;
                }
                Ok(())
            },
        )
    });
}
