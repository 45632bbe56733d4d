//! Sets of a target's stripes.

use std::ops::{BitOr, Sub};

use crate::control::STRIPES;

/// One bit for each stripe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stripes(pub(crate) u32);

impl Stripes {
    pub(crate) const ALL: Self = Self(u32::MAX >> (32 - STRIPES));

    pub(crate) fn one(stripe: usize) -> Self {
        Self(1 << stripe)
    }

    /// `count` stripes, more than 0, from `first` on and round the end.
    pub(crate) fn consecutive(first: usize, count: usize) -> Self {
        const { assert!(STRIPES == u32::BITS as usize) };
        Self((u32::MAX >> STRIPES.saturating_sub(count)).rotate_left(first as u32))
    }

    pub(crate) fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// In ascending order.
    pub(crate) fn iter(self) -> impl Iterator<Item = usize> + Clone {
        let rests = std::iter::successors(Some(self.0), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
    }

    pub(crate) fn filter(self, mut keep: impl FnMut(usize) -> bool) -> Self {
        self.iter().filter(|&stripe| keep(stripe)).map(Self::one).fold(Self(0), Self::bitor)
    }
}

impl BitOr for Stripes {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for Stripes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
