//! Where a peer's Fortran sentinels are. They are data of its own library, or of the program.

use std::sync::atomic::AtomicUsize;
// The loader's lock orders `register` before any use of the library that calls it.
use std::sync::atomic::Ordering::Relaxed;

use super::fortran::Sentinel;

const COUNT: usize = Sentinel::ConversionFnNull as usize + 1;

/// For each [`Sentinel`] in turn, the address for `mpif.h` and `use mpi`, and that for `mpi_f08`.
pub type Addresses = [[usize; 2]; COUNT];

pub struct Sentinels([[AtomicUsize; 2]; COUNT]);

impl Sentinels {
    pub const fn new() -> Self {
        Self([const { [const { AtomicUsize::new(0) }; 2] }; _])
    }

    pub fn register(&self, addresses: &Addresses) {
        for (slot, &address) in self.0.as_flattened().iter().zip(addresses.as_flattened()) {
            slot.store(address, Relaxed);
        }
    }

    #[inline(always)]
    pub fn get(&self, sentinel: Sentinel) -> [usize; 2] {
        let [mpif, f08] = &self.0[sentinel as usize];
        [mpif.load(Relaxed), f08.load(Relaxed)]
    }
}

/// Gives the ABI of this name its Fortran entry points. The caller has `FortranHandle<H>`.
macro_rules! peer_fortran {
    ($abi:literal) => {
        mod fortran {
            use super::*;
            use crate::mpi::fortran::prelude::*;
            use crate::mpi::sentinels::{Addresses, Sentinels};

            static SENTINELS: Sentinels = Sentinels::new();

            /// The constructor of the peer's library calls it.
            #[unsafe(export_name = concat!("farside_", $abi, "_sentinels"))]
            extern "C" fn register(addresses: &Addresses) {
                SENTINELS.register(addresses);
            }

            impl FortranAbi for This {
                type FortranStatus = Status;

                #[inline(always)]
                fn addresses(sentinel: Sentinel) -> [usize; 2] {
                    SENTINELS.get(sentinel)
                }
            }

            // SAFETY, for every entry point: the arguments are what the standard requires of a
            // Fortran caller.
            #[allow(non_snake_case, unused_unsafe, unused_variables, reason = "it is generated")]
            #[allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "it is generated")]
            mod entry {
                use super::*;

                include!(concat!(env!("OUT_DIR"), "/", $abi, "_fortran.rs"));
            }
        }
    };
}

pub(super) use peer_fortran;
