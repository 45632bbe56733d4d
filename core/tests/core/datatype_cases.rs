//! Datatypes too large, deep or wrong for the random model.

use farside_core::datatype::{
    Datatype, Distribution, Element, Order, ProcessAxis, Run, SubarrayAxis,
};
use farside_core::{ErrorClass, Result};

const BYTE: &Datatype = Datatype::of(Element::Byte);
const DOUBLE: &Datatype = Datatype::of(Element::F64);

fn runs(datatype: &Datatype, count: usize) -> Vec<Run> {
    let mut cursor = datatype.layout().cursor(count);
    std::iter::from_fn(|| cursor.next_run(usize::MAX)).collect()
}

#[test]
fn evenly_spaced_blocks_are_one_run_however_described() -> Result<()> {
    let expected = [Run { offset: 0, len: 8, stride: 16, count: 4096 }];
    let half = Datatype::vector(2048, 1, 2, DOUBLE)?;
    assert_eq!(runs(&Datatype::vector(4096, 1, 2, DOUBLE)?, 1), expected);
    assert_eq!(runs(&Datatype::hvector(2, 1, 2048 * 16, &half)?, 1), expected);
    assert_eq!(runs(&Datatype::indexed((0..4096).map(|i| (1, 2 * i)), DOUBLE)?, 1), expected);
    assert_eq!(runs(&Datatype::resized(0, 16, DOUBLE)?, 4096), expected);
    Ok(())
}

#[test]
fn a_huge_type_is_built_and_skipped_without_visiting_its_blocks() -> Result<()> {
    let record = Datatype::structure([(1, 0, BYTE), (1, 8, DOUBLE)])?;
    let huge = Datatype::vector(1 << 25, 1 << 25, 1 << 26, &record)?;
    assert_eq!(huge.size(), 9 << 50);
    assert_eq!(huge.elements_in(huge.size() - 8), Some((2 << 50) - 1));
    let mut cursor = huge.layout().cursor(1);
    cursor.skip(huge.size() - 3);
    assert_eq!(cursor.next_run(100), Some(Run::block(huge.extent() - 3, 3)));
    Ok(())
}

#[test]
fn deep_nesting_needs_no_stack() {
    const DEPTH: usize = 20_000;
    let nest = || -> Result<()> {
        let mut datatype = BYTE.clone();
        for level in 0..DEPTH {
            let field = if level % 2 == 0 { DOUBLE } else { BYTE };
            datatype = Datatype::structure([(1, 0, field), (1, 16, &datatype)])?;
            datatype = Datatype::contiguous(1, &datatype)?;
        }
        assert_eq!(datatype.elements_in(datatype.size() - 1), Some(DEPTH));
        assert_eq!(runs(&datatype, 1).last().unwrap().span().unwrap().end, 16 * DEPTH as isize + 1);
        Ok(())
    };
    let thread = std::thread::Builder::new().stack_size(64 << 10).spawn(nest).unwrap();
    thread.join().unwrap().unwrap();
}

#[test]
fn overflow_is_an_error() -> Result<()> {
    let far = Datatype::resized(0, isize::MAX / 2 + 1, BYTE)?;
    for result in [
        Datatype::contiguous(usize::MAX, BYTE),
        Datatype::contiguous(1 << 60, DOUBLE),
        Datatype::contiguous(2, &far),
        Datatype::hvector(1 << 40, 1 << 40, 0, BYTE),
        Datatype::vector(2, 1, isize::MAX, DOUBLE),
        Datatype::hindexed([(1, isize::MAX)], BYTE),
        Datatype::hindexed([(1, isize::MIN), (1, 0)], BYTE),
        Datatype::structure([(1, 0, DOUBLE), (1, isize::MAX - 1, BYTE)]),
        Datatype::resized(isize::MAX, 1, BYTE),
    ] {
        assert_eq!(result.unwrap_err().class(), ErrorClass::Arg);
    }
    assert_eq!(far.layout().span(3), None);
    assert_eq!(DOUBLE.layout().span(1 << 60), None);
    assert_eq!(DOUBLE.layout().contiguous(1 << 60), None);
    assert_eq!(Run { offset: 0, len: 1, stride: isize::MIN, count: 3 }.span(), None);
    Ok(())
}

#[test]
fn malformed_arrays_are_refused() {
    let subarray =
        |axes: &[_]| Datatype::subarray(axes, Order::RowMajor, BYTE).unwrap_err().class();
    assert_eq!(subarray(&[]), ErrorClass::Dims);
    assert_eq!(subarray(&[SubarrayAxis { size: 4, start: 2, len: 3 }]), ErrorClass::Arg);
    let darray = |rank, distribution| {
        let axis = ProcessAxis { size: 9, processes: 2, distribution };
        Datatype::darray(rank, &[axis], Order::RowMajor, BYTE).unwrap_err().class()
    };
    assert_eq!(darray(2, Distribution::Block(None)), ErrorClass::Rank);
    assert_eq!(darray(0, Distribution::Block(Some(4))), ErrorClass::Arg);
    assert_eq!(darray(0, Distribution::Cyclic(0)), ErrorClass::Arg);
}

#[test]
fn pairs_have_the_layout_of_c_structs() {
    for (element, size, true_extent, extent) in [
        (Element::ShortInt, 6, 8, 8),
        (Element::DoubleInt, 12, 12, 16),
        (Element::LongDoubleInt, 20, 20, 32),
    ] {
        let pair = Datatype::of(element);
        assert_eq!((pair.size(), pair.true_extent(), pair.extent()), (size, true_extent, extent));
    }
}
