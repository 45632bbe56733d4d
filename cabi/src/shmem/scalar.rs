//! The types of the typed families.

use farside_core::datatype::Element;

/// A type for which any bits are a value.
pub trait Scalar: Copy + Default {
    const ELEMENT: Element;
}

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct LongDouble([u8; 16]);

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct ComplexF32([f32; 2]);

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct ComplexF64([f64; 2]);

macro_rules! scalars {
    ($($type:ty: $element:ident,)*) => {$(
        impl Scalar for $type {
            const ELEMENT: Element = Element::$element;
        }
        const _: () = assert!(size_of::<$type>() == Element::$element.width());
    )*};
}

scalars! {
    i8: I8, i16: I16, i32: I32, i64: I64, isize: I64,
    u8: U8, u16: U16, u32: U32, u64: U64, usize: U64,
    f32: F32, f64: F64, LongDouble: LongDouble, ComplexF32: ComplexF32, ComplexF64: ComplexF64,
}
