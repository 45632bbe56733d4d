use farside::{Datatype, ErrorClass, Signals, Symmetric};

use crate::{harness, run};

#[test]
fn a_signal_is_never_seen_before_its_data() {
    const MOST: usize = 3000;
    run(harness::ranks(3).also_over_ofi(), |world| {
        let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
        let inbox = Symmetric::<u64>::new(world, 2 * MOST)?;
        let (signals, arrived, read) = (Signals::new(world, 2)?, 0, 1);
        for round in 1..=24 {
            let (len, stride) = ([1, 20, MOST][round as usize % 3], 1 + round as usize % 2);
            let signal = match round % 4 {
                0 | 1 => signals.add(arrived, 1),
                _ => signals.set(arrived, round),
            };
            inbox.put_signal(
                &vec![round; len],
                (next, 0, &Datatype::strided(len, 1, stride)?),
                signal,
            )?;

            assert_eq!(signals.wait_until(arrived, |latest| latest >= round)?, round);
            let mut seen = vec![0; len * stride];
            inbox.read_local(0, &mut seen)?;
            assert!(seen.iter().step_by(stride).all(|&word| word == round), "round {round}");
            signals.add(read, 1).send(previous)?;
            signals.wait_until(read, |count| count == round)?;
        }
        Ok(())
    });
}

#[test]
fn a_bad_signal_keeps_its_data_from_being_written() {
    run(harness::ranks(2).only_real(), |world| {
        let inbox = Symmetric::<u8>::new(world, 1)?;
        let signals = Signals::new(world, 1)?;
        let reversed = Signals::new(&world.split(0, -(world.rank() as i32))?, 1)?;
        let class = |signal| inbox.put_signal(&[1], (0, 0), signal).unwrap_err().class();
        assert_eq!(class(signals.add(1, 1)), ErrorClass::RmaRange);
        assert_eq!(class(reversed.add(0, 1)), ErrorClass::Rank);
        assert_eq!(signals.wait_until(1, |_| false).unwrap_err().class(), ErrorClass::RmaRange);
        inbox.barrier()?;
        assert_eq!((inbox.fetch((0, 0))?, signals.read(0)?), (0, 0));

        let unlike = Symmetric::<u8>::new(world, world.rank());
        assert_eq!(unlike.unwrap_err().class(), ErrorClass::Arg);
        Ok(())
    });
}
