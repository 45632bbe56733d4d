//! Every kernel against scalar arithmetic, at every alignment.

use farside_core::ErrorClass;
use farside_core::arch::{LONG_DOUBLE_BYTES, copy_racy, long_double_from_binary128};
use farside_core::datatype::{Element, Run};
use farside_core::reduce::{Kernel, Op};
use fastrand::Rng;

/// A real part or value, and an imaginary part or index. Small integers are exact in every format.
type Value = (i128, i128);

/// The IEEE encoding of a small integer.
fn ieee(value: i128, exponent_bits: u32, bytes: usize) -> Vec<u8> {
    let fraction_bits = 8 * bytes as u32 - 1 - exponent_bits;
    let magnitude = value.unsigned_abs();
    let bits = magnitude.checked_ilog2().map_or(0, |power| {
        let exponent = (1 << (exponent_bits - 1)) - 1 + u128::from(power);
        exponent << fraction_bits | (magnitude - (1 << power)) << (fraction_bits - power)
    });
    (bits | u128::from(value < 0) << (8 * bytes - 1)).to_le_bytes()[..bytes].to_vec()
}

/// Writes a value, but no hole or padding.
fn encode(element: Element, (first, second): Value, to: &mut [u8]) {
    if let Some((a, b)) = element.pair().or(element.complex_part().map(|part| (part, part))) {
        encode(a, (first, 0), to);
        return encode(b, (second, 0), &mut to[element.width() - b.width()..]);
    }
    let bytes = match element {
        Element::F16 => ieee(first, 5, 2),
        Element::F32 => (first as f32).to_le_bytes().to_vec(),
        Element::F64 => (first as f64).to_le_bytes().to_vec(),
        Element::F128 => ieee(first, 15, 16),
        Element::LongDouble => {
            let quad = ieee(first, 15, 16).try_into().unwrap();
            long_double_from_binary128(quad)[..LONG_DOUBLE_BYTES].to_vec()
        }
        _ => first.to_le_bytes()[..element.width()].to_vec(),
    };
    to[..bytes.len()].copy_from_slice(&bytes);
}

fn random_value(op: Op, element: Element, rng: &mut Rng) -> Value {
    if element.is_integer() || element == Element::Byte {
        let zeros = matches!(op, Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor) && rng.bool();
        let wide = if zeros { 0 } else { rng.i128(..) };
        return (wide >> (128 - 8 * element.width()), 0);
    }
    // A product with zero has a sign, which integers cannot model.
    let mut small = || {
        if op == Op::Prod { rng.i128(1..=5) * (rng.i128(0..2) * 2 - 1) } else { rng.i128(-2..=2) }
    };
    (small(), small())
}

fn expected(op: Op, element: Element, old: Value, new: Value) -> Value {
    let ((a, b), (c, d)) = (old, new);
    let less = match element.is_integer() && !element.is_signed_integer() {
        true => (c as u128) < a as u128,
        false => c < a,
    };
    match op {
        Op::Sum => (a.wrapping_add(c), b + d),
        Op::Prod if element.complex_part().is_some() => (a * c - b * d, a * d + b * c),
        Op::Prod => (a.wrapping_mul(c), 0),
        Op::MinLoc | Op::MaxLoc if a == c => (a, b.min(d)),
        Op::Min | Op::MinLoc => [old, new][usize::from(less)],
        Op::Max | Op::MaxLoc => [new, old][usize::from(less)],
        Op::LogicalAnd => ((a != 0 && c != 0).into(), 0),
        Op::LogicalOr => ((a != 0 || c != 0).into(), 0),
        Op::LogicalXor => (((a != 0) != (c != 0)).into(), 0),
        Op::BitAnd => (a & c, 0),
        Op::BitOr => (a | c, 0),
        Op::BitXor => (a ^ c, 0),
        Op::Replace => new,
        Op::NoOp => old,
    }
}

fn is_defined(op: Op, element: Element) -> bool {
    let real = element.is_integer() || element.is_float();
    match op {
        Op::Sum | Op::Prod => real || element.complex_part().is_some(),
        Op::Min | Op::Max => real,
        Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor => real || element.is_logical(),
        Op::BitAnd | Op::BitOr | Op::BitXor => element.is_integer() || element == Element::Byte,
        Op::MinLoc | Op::MaxLoc => element.pair().is_some(),
        Op::Replace | Op::NoOp => true,
    }
}

fn check(kernel: &Kernel, run: Run, rng: &mut Rng) {
    let (op, element, width) = (kernel.op(), kernel.element(), kernel.element().width());
    let mut target = vec![0xa5; run.span().unwrap().end as usize + 40];
    let (mut result, skew) = (target.clone(), rng.usize(..16));
    // Replacing copies the padding of an x87 number. Nothing else may copy padding or a hole.
    let filler = if op == Op::Replace && element != Element::ShortInt { 0xa5 } else { 0x3c };
    let mut operands = vec![filler; skew + run.bytes()];
    let starts = run.blocks().flat_map(|at| (at as usize..).step_by(width).take(run.len / width));
    for (at, operand) in starts.zip(operands[skew..].chunks_mut(width)) {
        let (old, new) = (random_value(op, element, rng), random_value(op, element, rng));
        encode(element, old, &mut target[at..]);
        encode(element, new, operand);
        encode(element, expected(op, element, old, new), &mut result[at..]);
        if width <= 8 {
            let word = |bytes: &[u8]| bytes[..width].iter().rfold(0, |w, &b| w << 8 | u64::from(b));
            let combined = kernel.combine_word(word(&target[at..]), word(operand));
            assert_eq!(combined, word(&result[at..]), "{kernel:?}: {old:?} with {new:?}");
        }
    }
    // SAFETY: the target covers the run, and there is an operand for each of its elements.
    unsafe { kernel.apply_run(target.as_mut_ptr(), run, operands[skew..].as_ptr()) };
    assert!(target == result, "{kernel:?} on {run:?}");
}

#[test]
fn kernels_match_scalar_arithmetic() {
    let mut rng = Rng::with_seed(1);
    for (op, element) in Op::ALL.into_iter().flat_map(|op| Element::ALL.map(|e| (op, e))) {
        let found = Kernel::find(op, element).map_err(|error| error.class());
        assert_eq!(found.err(), (!is_defined(op, element)).then_some(ErrorClass::Op));
        let (Ok(kernel), width) = (found, element.width()) else { continue };
        for offset in 0..32 {
            // Long enough, at times, for an unrolled SIMD loop and its tail.
            check(kernel, Run::block(offset, rng.usize(..300 / width) * width), &mut rng);
        }
        for len in [width, 3 * width] {
            let stride = len as isize + 3;
            check(kernel, Run { offset: 1, len, stride, count: 5 }, &mut rng);
            check(kernel, Run { offset: 4 * stride, len, stride: -stride, count: 5 }, &mut rng);
        }
    }
}

#[test]
fn half_precision_rounds_to_even_and_keeps_special_values() {
    let [sum, prod] = [Op::Sum, Op::Prod].map(|op| Kernel::find(op, Element::F16).unwrap());
    let (half, one, two_to_11, largest, infinity) = (0x3800, 0x3c00, 0x6800, 0x7bff, 0x7c00);
    for bits in (0..=infinity).flat_map(|bits| [bits, bits | 0x8000]) {
        assert_eq!(prod.combine_word(bits, one), bits);
    }
    assert_eq!(sum.combine_word(two_to_11, one), two_to_11);
    assert_eq!(sum.combine_word(two_to_11 + 1, one), two_to_11 + 2);
    assert_eq!([1, 3, 5].map(|subnormal| prod.combine_word(subnormal, half)), [0, 2, 2]);
    assert_eq!(sum.combine_word(largest, largest), infinity);
    assert!(prod.combine_word(infinity, 0) & 0x7fff > infinity);
}

#[test]
fn racy_copies_move_exactly_their_bytes() {
    let source: Vec<u8> = (1..=64).collect();
    for (len, at) in (0..40).flat_map(|len| (0..17).map(move |at| (len, at))) {
        let (mut actual, mut expected) = ([0; 64], [0; 64]);
        expected[at..at + len].copy_from_slice(&source[3..3 + len]);
        // SAFETY: both ranges are within their arrays.
        unsafe { copy_racy(actual[at..].as_mut_ptr(), source[3..].as_ptr(), len) };
        assert_eq!(actual, expected);
    }
}
