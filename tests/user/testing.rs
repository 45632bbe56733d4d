//! `farside::test` itself.

use std::time::Duration;

use farside::{Error, ErrorClass, Op};

#[test]
fn each_call_is_a_job_of_its_own() {
    for ranks in 1..=3 {
        farside::test(ranks, |world| {
            let mut processes = vec![0; ranks];
            world.all_gather(&[std::process::id()], &mut processes)?;
            processes.dedup();
            assert_eq!(processes.len(), ranks);
            Ok(())
        });
    }
}

#[test]
#[should_panic(expected = "[2] the third rank disagrees")]
fn a_rank_s_panic_is_the_test_s() {
    farside::test(3, |world| {
        assert!(world.rank() != 2, "the third rank disagrees");
        world.all_reduce(&mut [1], Op::Sum)
    });
}

#[test]
#[should_panic(expected = "[1] Error: Other: no input")]
fn so_is_its_error() {
    farside::test(2, |world| match world.rank() {
        1 => Err(Error::new(ErrorClass::Other, "no input")),
        _ => world.barrier(),
    });
}

#[test]
#[should_panic(expected = "outran its time limit")]
fn a_job_that_hangs_is_ended() {
    farside::test_within(Duration::from_millis(300), 2, |world| {
        world.receive(&mut [0], 1 - world.rank(), 0).map(drop)
    });
}

#[test]
#[should_panic(expected = "only 0 of 2 ranks")]
fn ranks_that_skip_the_body_do_not_pass() {
    if std::env::var_os("PMI_RANK").is_some() {
        std::process::exit(0);
    }
    farside::test(2, |_| Ok(()));
}
