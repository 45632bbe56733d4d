//! The types that can be combined, and the ways to combine them.

use std::any::type_name;

use bytemuck::Pod;
use farside_core::datatype::Element;
use farside_core::{Error, Result, error, reduce};

/// A primitive integer or floating-point type or, with the feature `num-complex`, a `Complex<f32>`
/// or a `Complex<f64>`. The trait is sealed.
pub trait Number: Pod + Send + Sync + sealed::Sealed {}

/// A primitive integer type. The trait is sealed.
pub trait Integer: Number {}

mod sealed {
    pub trait Sealed {
        /// Its representation, whose width is the size of the type.
        const ELEMENT: super::Element;
    }
}

macro_rules! numbers {
    ($($type:ty: $element:ident),*) => {$(
        impl sealed::Sealed for $type {
            const ELEMENT: Element = Element::$element;
        }
        impl Number for $type {}
        const _: () = assert!(size_of::<$type>() == Element::$element.width());
    )*};
}

macro_rules! integers {
    ($($type:ty: $element:ident),*) => {
        numbers!($($type: $element),*);
        $(impl Integer for $type {})*
    };
}

integers!(i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, isize: I64);
integers!(u8: U8, u16: U16, u32: U32, u64: U64, u128: U128, usize: U64);
numbers!(f32: F32, f64: F64);
#[cfg(feature = "num-complex")]
numbers!(num_complex::Complex<f32>: ComplexF32, num_complex::Complex<f64>: ComplexF64);

/// A way to combine a [`Number`] with an operand. Integers wrap around.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The lesser, for all but complex numbers.
    Min,
    /// The greater, for all but complex numbers.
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
    /// The operation underneath, if it is defined for `T`.
    #[inline(always)]
    pub(crate) fn on<T: Number>(self) -> Result<reduce::Op> {
        let (is_real, is_integer) = (T::ELEMENT.complex_part().is_none(), T::ELEMENT.is_integer());
        Ok(match self {
            Self::Sum => reduce::Op::Sum,
            Self::Product => reduce::Op::Prod,
            Self::Min if is_real => reduce::Op::Min,
            Self::Max if is_real => reduce::Op::Max,
            Self::And if is_integer => reduce::Op::BitAnd,
            Self::Or if is_integer => reduce::Op::BitOr,
            Self::Xor if is_integer => reduce::Op::BitXor,
            Self::Replace => reduce::Op::Replace,
            _ => return Err(self.undefined_for(type_name::<T>())),
        })
    }

    #[cold]
    fn undefined_for(self, name: &str) -> Error {
        error!(Op, "Op::{self:?} is not defined for {name}")
    }
}
