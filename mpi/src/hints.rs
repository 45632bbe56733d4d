//! The hints that a communicator or a window understands, and their current values.

use crate::info::Info;

/// The kinds of memory that every object accepts.
pub const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

pub struct Hint {
    pub key: &'static str,
    pub default: &'static str,
    /// Whether a value is well formed. Others are ignored.
    pub accepts: fn(&str) -> bool,
}

impl Hint {
    /// A boolean that is false by default.
    pub const fn flag(key: &'static str) -> Self {
        Self { key, default: "false", accepts: |value| matches!(value, "true" | "false") }
    }
}

pub struct Hints {
    known: &'static [Hint],
    given: Info,
}

impl Hints {
    pub fn new(known: &'static [Hint], info: &Info) -> Self {
        let hints = Self { known, given: Info::default() };
        hints.update(info);
        hints
    }

    /// Takes the well-formed values of known keys, in any letter case.
    pub fn update(&self, info: &Info) {
        for hint in self.known {
            let value = info.get(hint.key).map(|value| value.to_ascii_lowercase());
            if let Some(value) = value.filter(|value| (hint.accepts)(value)) {
                self.given.set(hint.key, value);
            }
        }
    }
}

/// Every known hint with its value.
pub fn report(sets: &[&Hints]) -> Info {
    let info = Info::from_iter([MEMORY_KINDS]);
    for Hints { known, given } in sets {
        for hint in *known {
            info.set(hint.key, given.get(hint.key).as_deref().unwrap_or(hint.default));
        }
    }
    info
}
