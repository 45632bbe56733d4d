//! The machine representations that datatypes are made of.

use bytemuck::Pod;

macro_rules! elements {
    ($($(#[$doc:meta])* $name:ident: $width:literal, $alignment:literal;)*) => {
        /// A machine representation: what a reduction works on and what an atomic updates whole.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Element {
            $($(#[$doc])* $name,)*
        }

        impl Element {
            /// Every element, in the order of their codes.
            pub const ALL: [Self; [$($width),*].len()] = [$(Self::$name),*];

            /// The bytes from the element's first to its last, with any hole between them.
            #[inline]
            pub const fn width(self) -> usize {
                match self {
                    $(Self::$name => $width,)*
                }
            }

            /// How many whole elements `bytes` hold.
            #[inline]
            pub const fn count_in(self, bytes: usize) -> usize {
                // A division would take longer than updating a short array.
                let width = self.width();
                if width.is_power_of_two() { bytes >> width.trailing_zeros() } else { bytes / width }
            }

            /// The alignment that a C compiler gives the element.
            #[inline]
            pub const fn alignment(self) -> usize {
                match self {
                    $(Self::$name => $alignment,)*
                }
            }
        }
    };
}

elements! {
    /// `i8`.
    I8: 1, 1;
    /// `i16`.
    I16: 2, 2;
    /// `i32`.
    I32: 4, 4;
    /// `i64`.
    I64: 8, 8;
    /// `i128`.
    I128: 16, 16;
    /// `u8`.
    U8: 1, 1;
    /// `u16`.
    U16: 2, 2;
    /// `u32`.
    U32: 4, 4;
    /// `u64`.
    U64: 8, 8;
    /// `u128`.
    U128: 16, 16;
    /// IEEE binary16.
    F16: 2, 2;
    /// `f32`.
    F32: 4, 4;
    /// `f64`.
    F64: 8, 8;
    /// C's `long double`: x87 extended on x86-64, binary128 on AArch64.
    LongDouble: 16, 16;
    /// IEEE binary128.
    F128: 16, 16;
    /// A complex number of two `F16`.
    ComplexF16: 4, 2;
    /// A complex number of two `F32`.
    ComplexF32: 8, 4;
    /// A complex number of two `F64`.
    ComplexF64: 16, 8;
    /// A complex number of two `LongDouble`.
    ComplexLongDouble: 32, 16;
    /// A complex number of two `F128`.
    ComplexF128: 32, 16;
    /// C's `bool`, or a Fortran logical of 8 bits.
    Bool: 1, 1;
    /// A Fortran logical of 16 bits.
    Logical16: 2, 2;
    /// A Fortran logical of 32 bits.
    Logical32: 4, 4;
    /// A Fortran logical of 64 bits.
    Logical64: 8, 8;
    /// A Fortran logical of 128 bits.
    Logical128: 16, 16;
    /// Eight bits with bitwise operations only.
    Byte: 1, 1;
    /// A byte with no arithmetic at all.
    Opaque: 1, 1;
    /// An `I16` value, a hole of two bytes and an `I32` index.
    ShortInt: 8, 4;
    /// An `I32` value and an `I32` index.
    IntInt: 8, 4;
    /// An `I64` value and an `I32` index.
    LongInt: 12, 8;
    /// An `F32` value and an `I32` index.
    FloatInt: 8, 4;
    /// An `F64` value and an `I32` index.
    DoubleInt: 12, 8;
    /// A `LongDouble` value and an `I32` index.
    LongDoubleInt: 20, 16;
    /// An `F32` value and an `F32` index.
    FloatFloat: 8, 4;
    /// An `F64` value and an `F64` index.
    DoubleDouble: 16, 8;
}

impl Element {
    /// The inverse of `as u8`.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }

    /// The bytes that hold data: the width less any hole.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::ShortInt => 6,
            _ => self.width(),
        }
    }

    /// The value and the index, if this is a pair.
    pub const fn pair(self) -> Option<(Self, Self)> {
        Some(match self {
            Self::ShortInt => (Self::I16, Self::I32),
            Self::IntInt => (Self::I32, Self::I32),
            Self::LongInt => (Self::I64, Self::I32),
            Self::FloatInt => (Self::F32, Self::I32),
            Self::DoubleInt => (Self::F64, Self::I32),
            Self::LongDoubleInt => (Self::LongDouble, Self::I32),
            Self::FloatFloat => (Self::F32, Self::F32),
            Self::DoubleDouble => (Self::F64, Self::F64),
            _ => return None,
        })
    }

    /// The type of each half, if this is a complex number.
    pub const fn complex_part(self) -> Option<Self> {
        Some(match self {
            Self::ComplexF16 => Self::F16,
            Self::ComplexF32 => Self::F32,
            Self::ComplexF64 => Self::F64,
            Self::ComplexLongDouble => Self::LongDouble,
            Self::ComplexF128 => Self::F128,
            _ => return None,
        })
    }

    /// Whether this is a signed integer.
    #[inline]
    pub const fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::I128)
    }

    /// Whether this is an integer, signed or not.
    #[inline]
    pub const fn is_integer(self) -> bool {
        self.is_signed_integer()
            || matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64 | Self::U128)
    }

    /// Whether this is a real floating-point number.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64 | Self::LongDouble | Self::F128)
    }

    /// Whether this is a truth value.
    #[inline]
    pub const fn is_logical(self) -> bool {
        use Element::*;
        matches!(self, Bool | Logical16 | Logical32 | Logical64 | Logical128)
    }
}

/// A Rust number that reductions and atomics work on. The trait is sealed.
pub trait Scalar: Pod + Send + Sync + sealed::Sealed {
    /// Its representation, whose width is the size of the type.
    const ELEMENT: Element;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! scalars {
    ($($type:ty: $element:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Scalar for $type {
            const ELEMENT: Element = Element::$element;
        }
        const _: () = assert!(size_of::<$type>() == Element::$element.width());
    )*};
}

scalars!(i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, isize: I64);
scalars!(u8: U8, u16: U16, u32: U32, u64: U64, u128: U128, usize: U64);
scalars!(f32: F32, f64: F64);
