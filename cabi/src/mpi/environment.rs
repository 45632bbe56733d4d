//! Questions that need no runtime: versions, the ABI, the machine and the time.

use std::sync::OnceLock;

use rustix::time::{ClockId, clock_getres, clock_gettime};

use super::info::Info;
use super::prelude::*;

pub fn MPI_Get_version(version: Out<c_int>, subversion: Out<c_int>) -> Result<()> {
    version.set(MPI_VERSION);
    subversion.set(MPI_SUBVERSION);
    Ok(())
}

pub fn MPI_Abi_get_version(major: Out<c_int>, minor: Out<c_int>) -> Result<()> {
    major.set(MPI_ABI_VERSION);
    minor.set(MPI_ABI_SUBVERSION);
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

pub fn MPI_Get_library_version(version: Text, len: Out<c_int>) -> Result<()> {
    let text = concat!("Farside ", env!("CARGO_PKG_VERSION"), ", MPI 5.0 standard ABI");
    len.set(version.write(text, MPI_MAX_LIBRARY_VERSION_STRING)?);
    Ok(())
}

pub fn MPI_Get_processor_name(name: Text, len: Out<c_int>) -> Result<()> {
    len.set(name.write(rustix::system::uname().nodename().to_bytes(), MPI_MAX_PROCESSOR_NAME)?);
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
