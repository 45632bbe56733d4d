//! The kinds of value that a setting takes, and how people write them.

use std::num::NonZeroUsize;
use std::time::Duration;

pub(super) trait Value: Sized {
    /// Reads trimmed text.
    fn parse(text: &str) -> Option<Self>;
    /// Completes "must be ...".
    fn expects() -> String;
}

/// Declares an enum whose variants are written as words.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$about])* $variant,)+
        }

        impl $name {
            /// The word that selects this choice.
            pub const fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl Value for $name {
            fn parse(text: &str) -> Option<Self> {
                [$(Self::$variant),+].into_iter().find(|it| it.word().eq_ignore_ascii_case(text))
            }

            fn expects() -> String {
                format!("one of {}", [$($word),+].join(", "))
            }
        }
    };
}
pub(super) use choices;

/// A size, written as `4096`, `64k` or `1.5G`. The suffixes are powers of 1,024.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub usize);

impl Bytes {
    /// Reads a size, or returns `None` if `text` is none.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
        let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == unit)?;
        let bytes = number.trim().parse::<f64>().ok()? * (1u64 << (10 * power)) as f64;
        (0.0..isize::MAX as f64).contains(&bytes).then_some(Self(bytes.ceil() as usize))
    }
}

impl Value for Bytes {
    fn parse(text: &str) -> Option<Self> {
        Self::parse(text)
    }

    fn expects() -> String {
        "a size such as 4096, 64k or 1.5G".into()
    }
}

/// A time, written as `90`, `500ms`, `1.5 min` or `2h`; or none, written as `off` or `0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay(pub Option<Duration>);

impl Value for Delay {
    fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let seconds = match unit {
            "off" | "false" | "no" | "never" if number.is_empty() => return Some(Self(None)),
            "ms" | "msec" => 0.001,
            "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3600.0,
            _ => return None,
        };
        let time =
            Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()?;
        Some(Self((!time.is_zero()).then_some(time)))
    }

    fn expects() -> String {
        "a time such as 90, 500ms, 1.5min or 2h, or off".into()
    }
}

impl Value for bool {
    fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "true" | "on" | "yes" => Some(true),
            "0" | "false" | "off" | "no" => Some(false),
            _ => None,
        }
    }

    fn expects() -> String {
        "on or off (or 1, true, yes; 0, false, no)".into()
    }
}

macro_rules! parsed_as_usual {
    ($($type:ty: $expects:literal,)+) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }

            fn expects() -> String {
                $expects.into()
            }
        }
    )+};
}

parsed_as_usual! {
    u8: "a number from 0 to 255",
    NonZeroUsize: "a number from 1 up",
    String: "text",
}

impl Value for u16 {
    fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().strip_prefix("0x") {
            Some(digits) => Self::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        }
    }

    fn expects() -> String {
        "a number from 0 to 0xffff".into()
    }
}

impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Option<Self> {
        if text.is_empty() { Some(None) } else { T::parse(text).map(Some) }
    }

    fn expects() -> String {
        T::expects()
    }
}
