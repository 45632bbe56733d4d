//! Which operation is defined for which element.
//!
//! Beyond the standard, the logical operations accept floating-point numbers.

use std::ops;

use half::f16;

use super::loops::Loops;
use super::rules::*;
use super::wide::{LongDouble, Quad};
use super::{Kernel, Op};
use crate::datatype::Element;

pub(super) static KERNELS: [[Option<Kernel>; Op::ALL.len()]; Element::ALL.len()] = {
    let mut table = [[None; Op::ALL.len()]; Element::ALL.len()];
    let mut index = 0;
    while index < Element::ALL.len() * Op::ALL.len() {
        let (element, op) = (Element::ALL[index / Op::ALL.len()], Op::ALL[index % Op::ALL.len()]);
        if let Some(loops) = loops(op, element) {
            let width = element.width() as u8;
            table[element as usize][op as usize] = Some(Kernel { op, element, width, loops });
        }
        index += 1;
    }
    table
};

/// Defines a function from an operation to its loops on `T`, for the listed operations.
macro_rules! family {
    ($name:ident<T: $bound:path>, $build:ident, [$($op:ident),*], $otherwise:expr) => {
        const fn $name<T: $bound>(op: Op) -> Option<Loops> {
            match op {
                $(Op::$op => Loops::$build::<$op<T>>(),)*
                _ => $otherwise(op),
            }
        }
    };
}

trait Bits:
    Real + ops::BitAnd<Output = Self> + ops::BitOr<Output = Self> + ops::BitXor<Output = Self>
{
}

impl<T: Real + ops::BitAnd<Output = T> + ops::BitOr<Output = T> + ops::BitXor<Output = T>> Bits
    for T
{
}

family!(bitwise<T: Bits>, vector, [BitAnd, BitOr, BitXor], undefined);
family!(logical<T: Real>, scalar, [LogicalAnd, LogicalOr, LogicalXor], undefined);
family!(truth<T: Real>, vector, [LogicalAnd, LogicalOr, LogicalXor], undefined);
family!(unsigned<T: Bits>, vector, [Sum, Prod, Min, Max, BitAnd, BitOr, BitXor], truth::<T>);
family!(float<T: Real>, vector, [Sum, Prod, Min, Max], logical::<T>);
family!(emulated<T: Real>, scalar, [Sum, Prod, Min, Max], logical::<T>);
family!(complex<T: Arithmetic>, vector, [Sum, Prod], undefined);
family!(emulated_complex<T: Arithmetic>, scalar, [Sum, Prod], undefined);

const fn undefined(_: Op) -> Option<Loops> {
    None
}

/// Only comparisons tell a signed integer from its unsigned twin `U`.
const fn signed<T: Real, U: Bits>(op: Op) -> Option<Loops> {
    match op {
        Op::Min => Loops::vector::<Min<T>>(),
        Op::Max => Loops::vector::<Max<T>>(),
        _ => unsigned::<U>(op),
    }
}

const fn pair<V: Real, I: Real>(op: Op) -> Option<Loops> {
    match op {
        Op::MinLoc => Loops::scalar::<Locate<V, I, false>>(),
        Op::MaxLoc => Loops::scalar::<Locate<V, I, true>>(),
        _ => None,
    }
}

const fn replace(element: Element) -> Option<Loops> {
    match element.size() {
        1 => Loops::copy::<1>(),
        2 => Loops::copy::<2>(),
        4 => Loops::copy::<4>(),
        6 => Loops::scalar::<ReplaceShortInt>(),
        8 => Loops::copy::<8>(),
        12 => Loops::copy::<12>(),
        16 => Loops::copy::<16>(),
        20 => Loops::copy::<20>(),
        32 => Loops::copy::<32>(),
        _ => panic!("an element has a size that `Replace` does not know"),
    }
}

const fn loops(op: Op, element: Element) -> Option<Loops> {
    match element {
        _ if matches!(op, Op::NoOp) => Some(Loops::NOTHING),
        _ if matches!(op, Op::Replace) => replace(element),
        Element::I8 => signed::<i8, u8>(op),
        Element::I16 => signed::<i16, u16>(op),
        Element::I32 => signed::<i32, u32>(op),
        Element::I64 => signed::<i64, u64>(op),
        Element::I128 => signed::<i128, u128>(op),
        Element::U8 => unsigned::<u8>(op),
        Element::U16 => unsigned::<u16>(op),
        Element::U32 => unsigned::<u32>(op),
        Element::U64 => unsigned::<u64>(op),
        Element::U128 => unsigned::<u128>(op),
        Element::F16 => emulated::<f16>(op),
        Element::F32 => float::<f32>(op),
        Element::F64 => float::<f64>(op),
        Element::LongDouble => emulated::<LongDouble>(op),
        Element::F128 => emulated::<Quad>(op),
        Element::ComplexF16 => emulated_complex::<Complex<f16>>(op),
        Element::ComplexF32 => complex::<Complex<f32>>(op),
        Element::ComplexF64 => complex::<Complex<f64>>(op),
        Element::ComplexLongDouble => emulated_complex::<Complex<LongDouble>>(op),
        Element::ComplexF128 => emulated_complex::<Complex<Quad>>(op),
        Element::Bool => truth::<u8>(op),
        Element::Logical16 => truth::<u16>(op),
        Element::Logical32 => truth::<u32>(op),
        Element::Logical64 => truth::<u64>(op),
        Element::Logical128 => truth::<u128>(op),
        Element::Byte => bitwise::<u8>(op),
        Element::Opaque => None,
        Element::ShortInt => pair::<i16, i32>(op),
        Element::IntInt => pair::<i32, i32>(op),
        Element::LongInt => pair::<i64, i32>(op),
        Element::FloatInt => pair::<f32, i32>(op),
        Element::DoubleInt => pair::<f64, i32>(op),
        Element::LongDoubleInt => pair::<LongDouble, i32>(op),
        Element::FloatFloat => pair::<f32, f32>(op),
        Element::DoubleDouble => pair::<f64, f64>(op),
    }
}
