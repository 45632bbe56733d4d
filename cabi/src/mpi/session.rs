//! Sessions and their process sets.

use farside_collectives as collectives;
use farside_core::Group;

use super::errors::handler::{HandlerCell, HasHandler};
use super::group::ProcessGroup;
use super::hints::MEMORY_KINDS;
use super::info::Info;
use super::prelude::*;
use super::world;
use crate::runtime;

const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

pub struct Session {
    pub core: collectives::Session,
    handler: HandlerCell,
}

impl Object for Session {
    const KIND: Kind = Kind::Session;
}

impl HasHandler for Session {
    fn handler(&self) -> &HandlerCell {
        &self.handler
    }
}

/// The session of a group. One from the world model gets a session of its own.
pub fn core(session: MPI_Session) -> Result<collectives::Session> {
    if session == MPI_SESSION_NULL {
        return Ok(runtime::get()?.engine.session());
    }
    Ok(session.get()?.core.clone())
}

pub fn process_set(name: &[u8]) -> Result<&'static Group> {
    let process = runtime::get()?;
    match PROCESS_SETS.iter().position(|set| set.as_bytes().eq_ignore_ascii_case(name)) {
        Some(0) => Ok(process.world.group()),
        Some(_) => Ok(process.alone.group()),
        None => Err(error!(MPI_ERR_ARG, "`{}` is not a process set", name.escape_ascii())),
    }
}

pub fn MPI_Session_init(
    info: MPI_Info,
    handler: MPI_Errhandler,
    session: Out<MPI_Session>,
) -> Result<()> {
    let handler = if handler == MPI_ERRHANDLER_NULL { MPI_ERRORS_ARE_FATAL } else { handler };
    let handler = HandlerCell::with::<Session>(handler)?;
    if let Some(level) = info.contents()?.get("thread_level") {
        let is_known = world::THREAD_LEVELS.iter().any(|&(_, name)| name == level);
        ensure!(is_known, MPI_ERR_ARG, "`{level}` is not a thread level");
    }
    let core = runtime::acquire()?.engine.session();
    runtime::keep_until_exit(runtime::Finalizing::Alone);
    session.set(Handle::new(Session { core, handler })?);
    Ok(())
}

pub fn MPI_Session_finalize(session: Out<MPI_Session>) -> Result<()> {
    session.get().share()?.core.finish()?;
    session.free()?;
    world::report_leaks()?;
    Ok(runtime::release()?)
}

pub fn MPI_Session_get_info(session: MPI_Session, info: Out<MPI_Info>) -> Result<()> {
    session.get()?;
    info.set(Handle::new(Info::from_iter([
        ("thread_level", "MPI_THREAD_MULTIPLE"),
        MEMORY_KINDS,
    ]))?);
    Ok(())
}

pub fn MPI_Session_get_num_psets(
    session: MPI_Session,
    _: MPI_Info,
    count: Out<c_int>,
) -> Result<()> {
    session.get()?;
    count.set(PROCESS_SETS.len() as c_int);
    Ok(())
}

pub fn MPI_Session_get_nth_pset(
    session: MPI_Session,
    _: MPI_Info,
    index: c_int,
    capacity: Out<c_int>,
    name: Text,
) -> Result<()> {
    session.get()?;
    let set = usize::try_from(index).ok().and_then(|index| PROCESS_SETS.get(index));
    let set = set.ok_or_else(|| error!(MPI_ERR_ARG, "there is no process set number {index}"))?;
    name.write(set, capacity.get())?;
    capacity.set(set.len() as c_int + 1);
    Ok(())
}

pub fn MPI_Session_get_pset_info(
    session: MPI_Session,
    name: &CStr,
    info: Out<MPI_Info>,
) -> Result<()> {
    session.get()?;
    let size = process_set(name.to_bytes())?.size().to_string();
    info.set(Handle::new(Info::from_iter([("mpi_size", size.as_str())]))?);
    Ok(())
}

pub fn MPI_Group_from_session_pset(
    session: MPI_Session,
    name: &CStr,
    group: Out<MPI_Group>,
) -> Result<()> {
    session.get()?;
    let members = process_set(name.to_bytes())?.clone();
    group.set(ProcessGroup::handle(members, session)?);
    Ok(())
}
