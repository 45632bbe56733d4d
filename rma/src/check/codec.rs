//! The wire form of queries and answers.

use std::ops::Range;

use farside_core::datatype::{Element, Run};
use farside_core::{Result, error};
use farside_fabrics::endpoint::take;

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
pub(super) use record;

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
plain!((), u8, u64, usize, Run);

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
