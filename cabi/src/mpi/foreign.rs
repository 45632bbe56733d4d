//! Recognises a handle that came in through the wrong ABI.

use std::io::{self, Write};

use farside_mpi::api::{MPI_COMM_SELF, MPI_COMM_WORLD, MPI_Comm};

use super::{mpich, openmpi, standard};

/// An ABI's name, and its bits for a communicator. An `int` parameter keeps only the low ones.
type Dialect = (&'static str, fn(MPI_Comm) -> u32);

const DIALECTS: [Dialect; 3] =
    [(standard::NAME, standard::bits), (mpich::NAME, mpich::bits), (openmpi::NAME, openmpi::bits)];

/// Says so if a call through `abi` failed because its communicator is another ABI's.
#[cold]
#[inline(never)]
pub fn notice(abi: &str, comm: u32) {
    for (owner, bits) in DIALECTS.into_iter().filter(|&(owner, _)| owner != abi) {
        for (name, ours) in [("MPI_COMM_WORLD", MPI_COMM_WORLD), ("MPI_COMM_SELF", MPI_COMM_SELF)] {
            if bits(ours) == comm {
                let message = format!(
                    "farside: {name} of {owner} was passed to a function of {abi}, so parts of \
                     this program were built for different MPIs\n"
                );
                _ = io::stderr().write_all(message.as_bytes());
            }
        }
    }
}
