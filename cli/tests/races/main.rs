//! The checker: wrong programs, their corrected twins, and programs that were right all along.

#[path = "../cli/support.rs"]
mod support;

mod reports;
mod silence;
mod table;

/// Compiles a file that may include the headers of the C ABI's tests.
const MPICC: &str = "mpicc -g -Wall -Werror -fopenmp -I $PROGRAMS/../../../cabi/tests/c";
