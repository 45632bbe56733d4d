//! The values that Fortran represents otherwise than C does.

use std::marker::PhantomData;
use std::sync::atomic::Ordering;

use farside_mpi::api::Attribute;
use farside_mpi::args::Repr;

use crate::mpi::repr::CAbi;

/// A position in an array, or `MPI_UNDEFINED`. `R` is C's.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct OneBased<R>(R);

impl<R: Repr<Value = i32>> Repr for OneBased<R> {
    type Value = i32;

    fn decode(self) -> i32 {
        let index = self.0.decode();
        index - i32::from(index > 0)
    }

    fn encode(index: i32) -> Self {
        Self(R::encode(index + i32::from(index >= 0)))
    }
}

/// The room for a string, or its length. C counts a terminator too.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct StringLength(i32);

impl Repr for StringLength {
    type Value = i32;

    fn decode(self) -> i32 {
        self.0.saturating_add((self.0 > 0).into())
    }

    fn encode(with_terminator: i32) -> Self {
        Self(with_terminator - 1)
    }
}

macro_rules! attribute {
    ($name:ident($integer:ty) = $variant:ident) => {
        /// An attribute's value. Fortran reads the integer that C is given a pointer to.
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name<A>($integer, PhantomData<A>);

        impl<A: CAbi> Repr for $name<A> {
            type Value = Attribute;

            fn decode(self) -> Attribute {
                Attribute::$variant(self.0.into())
            }

            fn encode(value: Attribute) -> Self {
                Self(integer::<A>(value) as $integer, PhantomData)
            }
        }
    };
}

attribute!(NarrowAttribute(i32) = Int);
attribute!(WideAttribute(isize) = Aint);

fn integer<A: CAbi>(value: Attribute) -> isize {
    match value {
        Attribute::Address(address) => address as isize,
        Attribute::Int(integer) => *integer as isize,
        Attribute::Aint(integer) => *integer,
        Attribute::Constant(value) => A::symbols().encode(value) as isize,
        // Relaxed: it guards no other data.
        Attribute::Variable(integer) => integer.load(Ordering::Relaxed) as isize,
    }
}
