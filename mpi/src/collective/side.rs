//! The sending or the receiving side of a collective, in its plain, `v` or `w` form.

use farside_collectives::{Blocks, Buffer};
use smallvec::SmallVec;

use crate::datatype::MPI_Datatype;
use crate::datatype::buffer::{buffer, items};
use crate::prelude::*;

/// Unchecked arguments, since on many ranks they do not matter.
#[derive(Clone, Copy)]
pub enum Side {
    /// The same count for each peer, back to back.
    Even(*const u8, i64, MPI_Datatype),
    /// A count and an offset in items for each peer.
    Varied(*const u8, Array<i64>, Array<i64>, MPI_Datatype),
    /// A count, an offset in bytes and a datatype for each peer.
    Typed(*const u8, Array<i64>, Array<i64>, Array<MPI_Datatype>),
}

/// A checked side.
pub enum Parts<'call> {
    Even(Buffer<'call>),
    Each(SmallVec<[Buffer<'call>; 4]>),
}

impl Side {
    fn base(self) -> *const u8 {
        let (Self::Even(base, ..) | Self::Varied(base, ..) | Self::Typed(base, ..)) = self;
        base
    }

    pub fn is_in_place(self) -> bool {
        self.base() == MPI_IN_PLACE
    }

    /// The part for the peer at `index`.
    #[inline(always)]
    pub fn part<'call>(self, index: usize) -> Result<Buffer<'call>> {
        let (count, offset, datatype) = match self {
            Self::Even(_, count, datatype) => (count, count.checked_mul(index as i64), datatype),
            Self::Varied(_, counts, offsets, datatype) => {
                (counts.get(index)?, Some(offsets.get(index)?), datatype)
            }
            Self::Typed(_, counts, offsets, types) => {
                (counts.get(index)?, Some(offsets.get(index)?), types.get(index)?)
            }
        };
        let unit = match self {
            Self::Typed(..) => 1,
            _ => items(self.base(), count, datatype)?.datatype.extent() as i64,
        };
        let bytes = offset.and_then(|offset| offset.checked_mul(unit));
        let bytes =
            bytes.ok_or_else(|| error!(MPI_ERR_COUNT, "part {index}'s offset overflows"))?;
        // From `MPI_BOTTOM`, an offset is an address.
        let shift = if self.is_in_place() { 0 } else { bytes as isize };
        buffer(self.base().wrapping_offset(shift), count, datatype)
    }

    #[inline(always)]
    pub fn parts<'call>(self, peers: usize) -> Result<Parts<'call>> {
        match self {
            Self::Even(..) => self.part(0).map(Parts::Even),
            _ => {
                let mut parts = SmallVec::with_capacity(peers);
                (0..peers).try_for_each(|index| self.part(index).map(|it| parts.push(it)))?;
                Ok(Parts::Each(parts))
            }
        }
    }
}

impl Parts<'_> {
    pub fn blocks(&self) -> Blocks<'_> {
        match self {
            Self::Even(buffer) => Blocks::Even(*buffer),
            Self::Each(buffers) => Blocks::Each(buffers),
        }
    }
}

/// Defines collectives that have a sending and a receiving side. A row gives the function's name,
/// the function that does the work, the variant of each [`Side`], and whether a root follows them.
macro_rules! two_sided {
    ($($name:ident = $body:ident($send:ident, $receive:ident $(, $root:ident)?);)+) => {
        $(two_sided!(@ [$name $body $($root)?] [] [] $send $receive);)+
    };
    // Each step turns one side into its parameters and the expression that gathers them.
    (@ $row:tt [$($list:tt)*] [$($sides:tt)*] Even $($rest:ident)?) => {
        two_sided!(@ $row [$($list)* base: *const u8, count: i64, datatype: MPI_Datatype,]
            [$($sides)* Side::Even(base, count, datatype),] $($rest)?);
    };
    (@ $row:tt [$($list:tt)*] [$($sides:tt)*] $variant:ident $($rest:ident)?) => {
        two_sided!(@ $row
            [$($list)* base: *const u8, counts: Array<i64>, offsets: Array<i64>,
                types: two_sided!(@types $variant),]
            [$($sides)* Side::$variant(base, counts, offsets, types),] $($rest)?);
    };
    (@types Varied) => { MPI_Datatype };
    (@types Typed) => { Array<MPI_Datatype> };
    (@ [$name:ident $body:ident $($root:ident)?] [$($list:tt)*] [$($sides:tt)*]) => {
        pub fn $name($($list)* $($root: i32,)? comm: MPI_Comm, form: Form) -> Result<()> {
            $body($($sides)* $($root,)? comm, form)
        }
    };
}

pub(super) use two_sided;
