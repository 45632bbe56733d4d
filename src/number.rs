//! The types that can be combined, and the ways to combine them.

use bytemuck::Pod;
use farside_core::reduce;

/// A primitive integer or floating-point type. The trait is sealed.
pub trait Number: Pod + Send + Sync + sealed::Sealed {}

/// A primitive integer type. The trait is sealed.
pub trait Integer: Number {}

mod sealed {
    pub trait Sealed: farside_core::datatype::Scalar {}
}

macro_rules! numbers {
    (integers: $($integer:ty)*; floats: $($float:ty)*) => {
        $(impl sealed::Sealed for $integer {})*
        $(impl Number for $integer {})*
        $(impl Integer for $integer {})*
        $(impl sealed::Sealed for $float {})*
        $(impl Number for $float {})*
    };
}

numbers!(integers: i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize; floats: f32 f64);

/// A way to combine a [`Number`] with an operand. Integers wrap around.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The lesser.
    Min,
    /// The greater.
    Max,
    /// Bitwise and, for integers only.
    And,
    /// Bitwise or, for integers only.
    Or,
    /// Bitwise exclusive or, for integers only.
    Xor,
    /// The operand, for windows only.
    Replace,
}

impl Op {
    #[inline]
    pub(crate) fn raw(self) -> reduce::Op {
        match self {
            Self::Sum => reduce::Op::Sum,
            Self::Product => reduce::Op::Prod,
            Self::Min => reduce::Op::Min,
            Self::Max => reduce::Op::Max,
            Self::And => reduce::Op::BitAnd,
            Self::Or => reduce::Op::BitOr,
            Self::Xor => reduce::Op::BitXor,
            Self::Replace => reduce::Op::Replace,
        }
    }
}
