//! The wire form of queries and answers.

use std::ops::Range;

use farside_core::datatype::{Element, Run};
use farside_core::{Result, error};
use farside_fabrics::endpoint::{Question, take};

/// A value that can travel between ranks of one build.
pub(super) trait Codec: Sized {
    fn write(&self, to: &mut Vec<u8>);
    fn read(from: &mut &[u8]) -> Result<Self>;
}

/// Declares a struct that travels as its fields do.
macro_rules! record {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_visibility:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        $visibility struct $name {
            $($(#[$field_meta])* $field_visibility $field: $type,)*
        }

        impl $crate::check::codec::Codec for $name {
            fn write(&self, _to: &mut Vec<u8>) {
                $($crate::check::codec::Codec::write(&self.$field, _to);)*
            }

            fn read(_from: &mut &[u8]) -> farside_core::Result<Self> {
                Ok(Self { $($field: $crate::check::codec::Codec::read(_from)?,)* })
            }
        }
    };
}
/// Declares an enum without fields, which travels as one byte.
macro_rules! choice {
    ($(#[$meta:meta])* $visibility:vis enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        $visibility enum $name { $($(#[$variant_meta])* $variant),+ }

        impl $crate::check::codec::Codec for $name {
            fn write(&self, to: &mut Vec<u8>) {
                to.push(*self as u8);
            }

            fn read(from: &mut &[u8]) -> farside_core::Result<Self> {
                let code = <u8 as $crate::check::codec::Codec>::read(from)?;
                let found = [$(Self::$variant),+].get(usize::from(code)).copied();
                found.ok_or_else(|| farside_core::error!(Intern, "a choice is unknown"))
            }
        }
    };
}

pub(super) use {choice, record};

macro_rules! plain {
    ($($type:ty),+) => {$(
        impl Codec for $type {
            fn write(&self, to: &mut Vec<u8>) {
                to.extend(bytemuck::bytes_of(self));
            }

            fn read(from: &mut &[u8]) -> Result<Self> {
                take(from)
            }
        }
    )+};
}
plain!((), u8, u64, usize, Run, Question);

impl Codec for bool {
    fn write(&self, to: &mut Vec<u8>) {
        to.push((*self).into());
    }

    fn read(from: &mut &[u8]) -> Result<Self> {
        Ok(u8::read(from)? != 0)
    }
}

impl Codec for Element {
    fn write(&self, to: &mut Vec<u8>) {
        to.push(*self as u8);
    }

    fn read(from: &mut &[u8]) -> Result<Self> {
        Self::from_code(u8::read(from)?).ok_or_else(|| error!(Intern, "an element is unknown"))
    }
}

impl Codec for String {
    fn write(&self, to: &mut Vec<u8>) {
        self.as_bytes().to_vec().write(to);
    }

    fn read(from: &mut &[u8]) -> Result<Self> {
        Ok(Self::from_utf8_lossy(&Vec::read(from)?).into())
    }
}

impl<T: Codec> Codec for Option<T> {
    fn write(&self, to: &mut Vec<u8>) {
        self.is_some().write(to);
        self.iter().for_each(|value| value.write(to));
    }

    fn read(from: &mut &[u8]) -> Result<Self> {
        bool::read(from)?.then(|| T::read(from)).transpose()
    }
}

impl<T: Codec> Codec for Vec<T> {
    fn write(&self, to: &mut Vec<u8>) {
        self.len().write(to);
        self.iter().for_each(|item| item.write(to));
    }

    fn read(from: &mut &[u8]) -> Result<Self> {
        (0..usize::read(from)?).map(|_| T::read(from)).collect()
    }
}

impl<T: Codec> Codec for Range<T> {
    fn write(&self, to: &mut Vec<u8>) {
        self.start.write(to);
        self.end.write(to);
    }

    fn read(from: &mut &[u8]) -> Result<Self> {
        Ok(T::read(from)?..T::read(from)?)
    }
}

impl<A: Codec, B: Codec> Codec for (A, B) {
    fn write(&self, to: &mut Vec<u8>) {
        self.0.write(to);
        self.1.write(to);
    }

    fn read(from: &mut &[u8]) -> Result<Self> {
        Ok((A::read(from)?, B::read(from)?))
    }
}
