//! Ports, at which jobs that were started separately meet.

use std::time::Duration;

use farside_core::{ErrorClass, host};
use farside_rma::jobs::{Port, PortName};
use parking_lot::Mutex;

use super::join;
use crate::args::null;
use crate::comm::{MPI_Comm, rank};
use crate::info::MPI_Info;
use crate::prelude::*;
use crate::runtime;

static OPEN: Mutex<Vec<Arc<Port>>> = Mutex::new(Vec::new());

fn parse(name: Option<&CStr>) -> Result<PortName> {
    let text = name.ok_or_else(|| null("port_name"))?.to_string_lossy();
    PortName::parse(&text)
        .ok_or_else(|| error!(MPI_ERR_PORT, "`{text}` is not from Farside's MPI_Open_port"))
}

fn find(name: PortName) -> farside_core::Result<Arc<Port>> {
    let port = OPEN.lock().iter().find(|port| port.name() == name).cloned();
    port.ok_or_else(|| farside_core::error!(Port, "this process has no such port open"))
}

/// MPICH's hint, in seconds.
fn timeout(info: MPI_Info) -> Result<Option<Duration>> {
    let seconds = info.contents()?.get("timeout").and_then(|text| text.parse().ok());
    Ok(seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
}

pub fn MPI_Open_port(info: MPI_Info, name: Text) -> Result<()> {
    info.contents()?;
    let port = Port::open(runtime::get()?.endpoint().job())?;
    name.write(port.name().to_string())?;
    OPEN.lock().push(port.into());
    Ok(())
}

pub fn MPI_Close_port(name: &CStr) -> Result<()> {
    let port = find(parse(Some(name))?)?;
    OPEN.lock().retain(|it| !Arc::ptr_eq(it, &port));
    Ok(())
}

pub fn MPI_Comm_accept(
    name: Option<&CStr>,
    info: MPI_Info,
    root: i32,
    comm: MPI_Comm,
    new: Out<MPI_Comm>,
) -> Result<()> {
    let joined = join(&*comm.share()?, rank(root)?, ErrorClass::Port, |comm| {
        let (name, limit, start) = (parse(name)?, timeout(info)?, host::now());
        let check = || {
            let is_in_time = limit.is_none_or(|limit| host::now() - start < limit);
            farside_core::ensure!(is_in_time, Port, "nobody has connected in time");
            find(name).and(comm.check_whole())
        };
        Ok(find(name)?.accept(runtime::get()?.endpoint(), check)?)
    });
    new.set(Handle::new(joined?)?);
    Ok(())
}

pub fn MPI_Comm_connect(
    name: Option<&CStr>,
    info: MPI_Info,
    root: i32,
    comm: MPI_Comm,
    new: Out<MPI_Comm>,
) -> Result<()> {
    let connect = |_: &_| Ok(parse(name)?.connect(runtime::get()?.endpoint(), timeout(info)?)?);
    new.set(Handle::new(join(&*comm.share()?, rank(root)?, ErrorClass::Port, connect)?)?);
    Ok(())
}
