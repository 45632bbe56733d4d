//! The features `serde`, `num-complex` and `ndarray`.

use std::collections::BTreeMap;

use farside::{BlockArray, ErrorClass, GlobalArray, Layout, Op};
use ndarray::{Zip, s};
use num_complex::Complex;
use serde::{Deserialize, Serialize};

/// Forms that a format loses unless it describes itself, and one that most of those lose.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Settings {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    title: String,
    limit: Option<Option<u128>>,
    shapes: Vec<Shape>,
    counts: BTreeMap<String, usize>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Shape {
    Point(f64),
    Named { name: String },
}

fn settings(rank: usize) -> Settings {
    Settings {
        title: "long".repeat(rank * 10_000),
        limit: [Some(None), None, Some(Some(u128::MAX))][rank],
        shapes: vec![Shape::Point(0.5), Shape::Named { name: rank.to_string() }],
        counts: [("rank".into(), rank)].into(),
    }
}

#[test]
fn serialisable_values_travel() {
    farside::test(3, |world| {
        let (rank, all) = (world.rank(), Vec::from_iter((0..3).map(settings)));
        assert_eq!(world.broadcast_value(|| settings(rank), 2)?, all[2]);
        assert_eq!(world.all_gather_values(&all[rank])?, all);
        assert_eq!(world.all_gather_values(&())?, [(); 3]);
        assert_eq!(world.gather_values(&all[rank], 1)?.as_ref(), (rank == 1).then_some(&all));
        if rank == 1 {
            world.send_value(&all[1], 0, 5)?;
            world.send_value("text", 0, 6)?;
        } else if rank == 0 {
            let (value, envelope) = world.receive_value::<Settings>(None, None)?;
            assert_eq!((&value, envelope.from, envelope.tag), (&all[1], 1, 5));
            assert_eq!(world.receive_value::<u32>(1, 6).unwrap_err().class(), ErrorClass::Type);
        }
        Ok(())
    });
}

#[test]
fn a_value_that_cannot_be_serialised_is_an_error_wherever_it_is_needed() {
    #[derive(Debug, Serialize, Deserialize)]
    enum Fickle {
        Fine,
        #[serde(skip)]
        Unspeakable,
    }
    farside::test(2, |world| {
        let own = || if world.rank() == 0 { Fickle::Unspeakable } else { Fickle::Fine };
        assert_eq!(world.broadcast_value(own, 0).unwrap_err().class(), ErrorClass::Type);
        assert_eq!(world.all_gather_values(&own()).unwrap_err().class(), ErrorClass::Type);
        world.barrier()
    });
}

#[test]
fn a_flattened_field_is_an_error_and_not_a_wrong_value() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Flat {
        #[serde(flatten)]
        counts: BTreeMap<String, usize>,
    }
    farside::test(1, |world| {
        let received = world.all_gather_values(&Flat { counts: [("one".into(), 1)].into() });
        assert_eq!(received.unwrap_err().class(), ErrorClass::Type);
        Ok(())
    });
}

#[test]
fn complex_numbers_accumulate_and_reduce() {
    farside::test(3, |world| {
        let mut product = [Complex::new(0.0_f32, 2.0)];
        world.all_reduce(&mut product, Op::Product)?;
        assert_eq!(product, [Complex::new(0.0, -8.0)]);
        assert_eq!(world.all_reduce(&mut product, Op::Max).unwrap_err().class(), ErrorClass::Op);

        let array = GlobalArray::new(world, 6, Layout::Cyclic)?;
        array.accumulate(0, &[Complex::new(1.0_f64, -1.0); 6], Op::Sum)?;
        array.accumulate_each((0..600).map(|at| (at % 6, Complex::i())), Op::Sum)?;
        array.barrier()?;
        assert_eq!(array.fetch(4)?, Complex::new(3.0, 297.0));
        Ok(())
    });
}

#[test]
fn rayon_works_on_a_view_of_the_local_block() {
    farside::test(2, |world| {
        let grid = world.cartesian([0, 0], [true; 2])?;
        let new = || BlockArray::<usize, 2>::new(&grid, [6, 5], [1; 2]);
        let (mut field, mut sums) = (new()?, new()?);
        field.local_mut()?.fill_with(|[row, _]| row);
        field.update_ghosts()?;
        let (field, mut sums) = (field.local()?, sums.local_mut()?);
        Zip::from(sums.interior_view_mut())
            .and(field.view().slice(s![..3, 1..6]))
            .and(field.interior_view())
            .par_for_each(|sum, above, own| *sum = 10 * above + own);
        assert_eq!(sums.owned().count(), 15);
        assert!(sums.owned().all(|([row, _], sum)| sum == (row + 5) % 6 * 10 + row));
        Ok(())
    });
}
