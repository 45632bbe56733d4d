//! IEEE binary16, computed in `f32`, which has enough bits that rounding twice does no harm.

use std::cmp::Ordering;

use super::rules::{Arithmetic, Float, Real, Stored};

const SIGN: u16 = 0x8000;
const INFINITY: u16 = 0x7c00;
const QUIET_NAN: u16 = 0x7e00;
/// The fraction bits that `f32` has and binary16 lacks.
const EXTRA_BITS: u32 = 13;
/// Two to the difference between the formats' exponent biases.
const REBIAS: f32 = f32::from_bits((127 + 112) << 23);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Half(u16);

impl Half {
    fn widen(self) -> f32 {
        let magnitude = match self.0 & !SIGN {
            INFINITY => f32::INFINITY,
            bits if bits > INFINITY => f32::NAN,
            bits => f32::from_bits(u32::from(bits) << EXTRA_BITS) * REBIAS,
        };
        if self.0 & SIGN == 0 { magnitude } else { -magnitude }
    }

    /// Rounds to nearest, ties to even.
    fn narrow(value: f32) -> Self {
        const SMALLEST_NORMAL: f32 = 1.0 / (1 << 14) as f32;
        const SUBNORMALS_PER_UNIT: f32 = (1 << 24) as f32;
        let magnitude = value.abs();
        let bits = if value.is_nan() {
            QUIET_NAN
        } else if magnitude < SMALLEST_NORMAL {
            (magnitude * SUBNORMALS_PER_UNIT).round_ties_even() as u16
        } else {
            let bits = (magnitude / REBIAS).to_bits();
            let nudge = (1 << (EXTRA_BITS - 1)) - 1 + ((bits >> EXTRA_BITS) & 1);
            ((bits + nudge) >> EXTRA_BITS).min(INFINITY.into()) as u16
        };
        Self(if value.is_sign_negative() { bits | SIGN } else { bits })
    }
}

impl PartialEq for Half {
    fn eq(&self, other: &Self) -> bool {
        self.widen() == other.widen()
    }
}

impl PartialOrd for Half {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.widen().partial_cmp(&other.widen())
    }
}

impl Stored for Half {}

impl Arithmetic for Half {
    fn plus(self, other: Self) -> Self {
        Self::narrow(self.widen() + other.widen())
    }

    fn times(self, other: Self) -> Self {
        Self::narrow(self.widen() * other.widen())
    }
}

impl Real for Half {
    fn from_bool(truth: bool) -> Self {
        Self::narrow(truth.into())
    }
}

impl Float for Half {
    fn minus(self, other: Self) -> Self {
        Self::narrow(self.widen() - other.widen())
    }
}
