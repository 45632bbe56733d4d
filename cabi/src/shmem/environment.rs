//! The standard's environment variables.

use std::env;
use std::io::{Write, stdout};

use farside_core::{Rank, Result, ensure, error};
use farside_rma::Heap;
use farside_rma::say;

use super::constants::{MAJOR_VERSION, MINOR_VERSION};

pub const NAME: &str = concat!("Farside ", env!("CARGO_PKG_VERSION"));

const HELP: &str = "\
SHMEM_VERSION         Prints the library's version at start-up.
SHMEM_INFO            Prints this text at start-up.
SHMEM_SYMMETRIC_SIZE  The least that the symmetric heap must be able to hold, such as 512M or 1.5G.
                      There is no need to set it: the heap grows as it is allocated.
SHMEM_DEBUG           Describes the heap at start-up, and says why an allocation fails.
Each is also read with SMA_ in place of SHMEM_. `farside info` lists Farside's own settings.";

pub struct Environment {
    pub debug: bool,
    symmetric_size: usize,
}

fn variable(name: &str) -> Option<String> {
    let value = ["SHMEM_", "SMA_"].iter().find_map(|prefix| env::var_os(format!("{prefix}{name}")));
    value.map(|value| value.to_string_lossy().into())
}

impl Environment {
    pub fn read() -> Result<Self> {
        let symmetric_size = variable("SYMMETRIC_SIZE").map_or(Ok(0), |text| {
            parse_size(&text).ok_or_else(|| {
                error!(Arg, "SHMEM_SYMMETRIC_SIZE is {text:?}, and must be a size such as 1.5G")
            })
        })?;
        Ok(Self { debug: variable("DEBUG").is_some(), symmetric_size })
    }

    /// Prints what was asked for, and checks that the heap can grow as far as it must.
    pub fn apply(&self, pe: Rank, heap: &Heap) -> Result<()> {
        let (wanted, capacity) = (self.symmetric_size, heap.capacity());
        let wants_help = variable("INFO").is_some();
        if pe == 0 && (wants_help || variable("VERSION").is_some()) {
            _ = writeln!(stdout(), "{NAME}, OpenSHMEM {MAJOR_VERSION}.{MINOR_VERSION}");
        }
        if pe == 0 && wants_help {
            _ = writeln!(stdout(), "{HELP}");
        }
        if self.debug {
            say(&format!("rank {pe}: the symmetric heap can grow to {capacity} bytes"));
        }
        ensure!(
            wanted <= capacity,
            NoMem,
            "SHMEM_SYMMETRIC_SIZE asks for {wanted} bytes, and the heap can hold only {capacity}"
        );
        Ok(())
    }
}

/// A number, and perhaps a multiplier. The standard ignores whatever follows that.
fn parse_size(text: &str) -> Option<usize> {
    let (number, shift) = match text.find(|c| "kKmMgGtT".contains(c)) {
        None => (text, 0),
        Some(at) => (&text[..at], 10 + 10 * "kmgt".find(&text[at..=at].to_ascii_lowercase())?),
    };
    let number = number.trim().parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0)?;
    Some((number * (1u64 << shift) as f64).ceil() as usize)
}
