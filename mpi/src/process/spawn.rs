//! Spawning: the root has the launcher start a job, which connects to a port of its own in `MPI_Init`.

use std::cell::Cell;
use std::ffi::{CString, OsStr, OsString};
use std::net::TcpStream;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::OnceLock;
use std::time::Duration;

use farside_collectives as collectives;
use farside_core::{ErrorClass, host};
use farside_rma::jobs::{Parent, Port, Program};

use super::join;
use crate::args::{WordLists, Words, null};
use crate::comm::{Comm, MPI_COMM_NULL, MPI_Comm, rank};
use crate::info::MPI_Info;
use crate::prelude::*;
use crate::runtime::{self, Process};

/// How often the root asks the launcher whether the job that it waits for still runs.
const ASK_EVERY: Duration = Duration::from_millis(100);

/// It is stale once the program has freed it.
static PARENT: OnceLock<MPI_Comm> = OnceLock::new();

fn program(
    command: Option<&CStr>,
    argument: impl Fn(usize) -> Option<CString>,
    ranks: i32,
    info: MPI_Info,
) -> Result<Program> {
    ensure!(ranks > 0, MPI_ERR_ARG, "cannot spawn {ranks} processes");
    let command = OsStr::from_bytes(command.ok_or_else(|| null("command"))?.to_bytes());
    let info = info.contents()?;
    let (folder, search) = (info.get("wdir"), info.get("path"));
    Ok(Program {
        ranks: ranks as usize,
        arguments: (0..).map_while(argument).map(|it| OsString::from_vec(it.into())).collect(),
        host: info.get("host"),
        ..Program::locate(command.as_ref(), folder.as_deref(), search.as_deref())?
    })
}

/// Starts the job, and waits for its first rank to connect.
fn start(comm: &collectives::Comm, programs: &[Program]) -> Result<TcpStream> {
    let endpoint = runtime::get()?.endpoint();
    let (job, port) = (endpoint.job(), Port::open(endpoint.job())?);
    let services = job.launcher.services()?;
    let spawn = services.spawn(programs, Parent::new(job, port.name()))?;
    let asked = Cell::new(host::now());
    let check = || {
        if host::now() - asked.get() > ASK_EVERY {
            asked.set(host::now());
            let (is_running, name) =
                (services.is_spawn_running(spawn), programs[0].executable.display());
            farside_core::ensure!(is_running, Spawn, "{name} has ended without calling MPI_Init");
        }
        comm.check_revoked()
    };
    Ok(port.accept(endpoint, check)?)
}

/// Only the root calls `programs`, and `wanted` for their number of processes.
fn spawn(
    programs: impl FnOnce() -> Result<Vec<Program>>,
    wanted: impl FnOnce() -> usize,
    root: i32,
    comm: MPI_Comm,
    new: Out<MPI_Comm>,
    codes: Option<ArrayMut<i32>>,
) -> Result<()> {
    let (comm, root) = (comm.share()?, rank(root)?);
    new.set(MPI_COMM_NULL);
    let joined = join(&comm, root, ErrorClass::Spawn, |comm| start(comm, &programs()?));
    let (code, count) = match &joined {
        Ok(joined) => (MPI_SUCCESS, joined.core.remote_group().map_or(0, |it| it.size())),
        Err(_) => (MPI_ERR_SPAWN, if comm.core.rank() == root { wanted() } else { 0 }),
    };
    codes.map_or(Ok(()), |codes| codes.write(&vec![code; count]))?;
    new.set(Handle::new(joined?)?);
    Ok(())
}

pub fn MPI_Comm_spawn(
    command: Option<&CStr>,
    arguments: Words,
    ranks: i32,
    info: MPI_Info,
    root: i32,
    comm: MPI_Comm,
    new: Out<MPI_Comm>,
    codes: Option<ArrayMut<i32>>,
) -> Result<()> {
    let programs = || Ok(vec![program(command, arguments, ranks, info)?]);
    spawn(programs, || ranks.max(0) as usize, root, comm, new, codes)
}

pub fn MPI_Comm_spawn_multiple(
    count: i32,
    commands: Words,
    arguments: WordLists,
    ranks: Array<i32>,
    infos: Array<MPI_Info>,
    root: i32,
    comm: MPI_Comm,
    new: Out<MPI_Comm>,
    codes: Option<ArrayMut<i32>>,
) -> Result<()> {
    let one = |at| {
        program(commands(at).as_deref(), |it| arguments(at, it), ranks.get(at)?, infos.get(at)?)
    };
    let programs = || {
        ensure!(count > 0, MPI_ERR_ARG, "cannot spawn {count} commands");
        (0..count as usize).map(one).collect()
    };
    let wanted = || {
        ranks.iter(count.max(0) as usize).map_or(0, |all| all.map(|it| it.max(0) as usize).sum())
    };
    spawn(programs, wanted, root, comm, new, codes)
}

/// Joins the job that spawned this one, if one did. Collective over both.
pub(crate) fn join_parent(process: &Process) -> Result<()> {
    let Some(parent) = process.endpoint().job().launcher.parent() else { return Ok(()) };
    let connect = |_: &_| Ok(parent.port.connect(process.endpoint(), None)?);
    // Not on the world itself, which a rank that returns first may revoke.
    let all = process.world.duplicate_privately().map_err(Error::from);
    let joined = all.and_then(|all| join(&Comm::new(all, ""), 0, ErrorClass::Spawn, connect));
    if process.settings().survive
        && let Err(error) = &joined
    {
        // An error of `MPI_Init` would end the parents too, who may be recovering from a death.
        runtime::abort_alone(1, &format!("cannot join its parents: {}", error.message()));
    }
    let handle = Handle::new(Comm::new(joined?.core, "MPI_COMM_PARENT"))?;
    PARENT.get_or_init(|| handle);
    Ok(())
}

/// The null handle, unless this job was spawned and has kept its parent.
pub(crate) fn parent() -> MPI_Comm {
    PARENT.get().copied().filter(|it| it.find().is_some()).unwrap_or(MPI_COMM_NULL)
}

pub fn MPI_Comm_get_parent(comm: Out<MPI_Comm>) -> Result<()> {
    comm.set(parent());
    Ok(())
}
