//! Errors speak the user's language.

use std::error::Error;

use farside::{Datatype, ErrorClass, Op, Result, Window};

#[track_caller]
fn says<T>(result: Result<T>, text: &str) {
    let error = result.map(drop).unwrap_err().to_string();
    assert!(error.contains(text), "{error}");
}

#[test]
fn they_count_elements_and_name_operations_as_the_user_did() {
    farside::test(2, |world| {
        let mut window = Window::<f64>::allocate(world, 12)?;
        let (epoch, column) = (window.lock_all()?, Datatype::strided(2, 1, 5)?);
        let outside = "3 elements from index 10 lie outside the 12 of rank 1";
        says(epoch.put(&[0.0; 3], (1, 10)), outside);
        says(epoch.get(&mut [0.0; 3], (1, 10)), outside);
        says(epoch.accumulate(&[0.0; 3], (1, 10), Op::Sum), outside);
        says(epoch.get_atomic(&mut [0.0; 3], (1, 10)), outside);
        says(epoch.put(&[0.0; 2], (1, 7, &column)), "6 elements from index 7");
        says(epoch.fetch((1, 12)), "from index 12 lie outside the 12");
        says(epoch.accumulate(&[0.0], (1, 0), Op::Xor), "Op::Xor is not defined for f64");
        says(world.all_reduce(&mut [0.0_f32], Op::And), "Op::And is not defined for f32");

        says(world.all_gather(&[0_u64; 2], &mut [0; 3]), "3 elements is not 2 parts of 2");
        let too_long = "a message of 3 elements does not fit in a buffer of 2";
        (0..2).try_for_each(|_| world.send(&[0_u32; 3], world.rank(), 0))?;
        says(world.receive(&mut [0_u32; 2], world.rank(), 0), too_long);
        let mut room = [0_u32; 2];
        says(world.messages(|it| it.receive(&mut room, world.rank(), 0)), too_long);
        let unequal = world.broadcast(&mut vec![0_u64; 2 + world.rank()], 0);
        if world.rank() == 1 {
            says(unequal, "2 elements where 3");
        }
        Ok(())
    });
}

#[test]
fn ranks_that_disagree_on_the_element_type_get_one() {
    farside::test(2, |world| {
        let window = match world.rank() {
            0 => Window::<f64>::allocate(world, 1).map(drop),
            _ => Window::<u64>::allocate(world, 1).map(drop),
        };
        assert_eq!(window.unwrap_err().class(), ErrorClass::Type);

        let sums = match world.rank() {
            0 => [
                world.all_reduce(&mut [1.0_f64], Op::Sum),
                world.all_reduce_with(&mut [1_u8], u8::max),
            ],
            _ => [
                world.all_reduce(&mut [1_u64], Op::Sum),
                world.all_reduce_with(&mut [1_i8], i8::max),
            ],
        };
        sums.into_iter().for_each(|sum| says(sum, "pass different counts, types"));
        world.barrier()
    });
}

#[test]
fn a_scope_returns_the_user_s_own() {
    farside::test(1, |world| {
        let (mut window, mut word) = (Window::from_vec(world, vec![7])?, [0]);
        let parsed: Result<u8, Box<dyn Error>> = window.lock_all()?.try_scope(|scope| {
            scope.get(&mut word, (0, 0))?;
            Ok("x".parse()?)
        });
        assert!(word == [7] && parsed.unwrap_err().is::<std::num::ParseIntError>());
        let parsed: Result<u8, Box<dyn Error>> = world.try_messages(|messages| {
            messages.receive(&mut word, 0, 0)?;
            Ok("x".parse()?)
        });
        assert!(parsed.unwrap_err().is::<std::num::ParseIntError>());
        Ok(())
    });
}
