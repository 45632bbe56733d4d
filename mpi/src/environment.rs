//! Questions that need no runtime: versions, the ABI, the machine and the time.

use std::sync::OnceLock;

use rustix::time::{ClockId, clock_getres, clock_gettime};

use crate::info::{Info, MPI_Info};
use crate::prelude::*;

pub fn MPI_Get_version(version: Out<i32>, subversion: Out<i32>, abi: &Abi) -> Result<()> {
    version.set(abi.standard.0);
    subversion.set(abi.standard.1);
    Ok(())
}

pub fn MPI_Abi_get_version(major: Out<i32>, minor: Out<i32>, abi: &Abi) -> Result<()> {
    major.set(abi.version.0);
    minor.set(abi.version.1);
    Ok(())
}

pub fn MPI_Abi_get_info(info: Out<MPI_Info>) -> Result<()> {
    let keys = ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"];
    let sizes = [size_of::<isize>(), size_of::<i64>(), size_of::<i64>()].map(|it| it.to_string());
    info.set(Handle::new(Info::from_iter(keys.into_iter().zip(sizes)))?);
    Ok(())
}

/// The node is the only level of hardware that Farside tells apart.
pub fn MPI_Get_hw_resource_info(info: Out<MPI_Info>) -> Result<()> {
    info.set(Handle::new(Info::from_iter([("mpi_shared_memory", "true")]))?);
    Ok(())
}

pub fn MPI_Get_library_version(version: Text, len: Out<i32>, abi: &Abi) -> Result<()> {
    len.set(version.write(abi.library_version)?);
    Ok(())
}

pub fn MPI_Get_processor_name(name: Text, len: Out<i32>) -> Result<()> {
    len.set(name.write(rustix::system::uname().nodename().to_bytes())?);
    Ok(())
}

/// Programs call it around single operations, and `Instant` would cost more than one of those.
pub fn MPI_Wtime() -> f64 {
    // Counting from boot would leave a double too few bits for the nanoseconds.
    static FIRST_SECOND: OnceLock<i64> = OnceLock::new();
    let now = clock_gettime(ClockId::Monotonic);
    (now.tv_sec - FIRST_SECOND.get_or_init(|| now.tv_sec)) as f64 + now.tv_nsec as f64 * 1e-9
}

pub fn MPI_Wtick() -> f64 {
    let tick = clock_getres(ClockId::Monotonic);
    tick.tv_sec as f64 + tick.tv_nsec as f64 * 1e-9
}
