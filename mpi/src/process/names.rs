//! The name service, which is the launcher's.

use farside_rma::jobs::Services;

use crate::info::MPI_Info;
use crate::prelude::*;
use crate::runtime;

fn services(info: MPI_Info) -> Result<&'static dyn Services> {
    info.contents()?;
    Ok(runtime::get()?.endpoint().job().launcher.services()?)
}

/// Only a lookup fails with `MPI_ERR_NAME`.
fn refused(why: farside_core::Error) -> Error {
    Error::from(why).with_code(MPI_ERR_SERVICE)
}

pub fn MPI_Publish_name(service: &CStr, info: MPI_Info, port: &CStr) -> Result<()> {
    services(info)?.publish(service.to_bytes(), port.to_bytes()).map_err(refused)
}

pub fn MPI_Unpublish_name(service: &CStr, info: MPI_Info, _port: &CStr) -> Result<()> {
    services(info)?.unpublish(service.to_bytes()).map_err(refused)
}

pub fn MPI_Lookup_name(service: &CStr, info: MPI_Info, port: Text) -> Result<()> {
    port.write(services(info)?.look_up(service.to_bytes())?).map(drop)
}
