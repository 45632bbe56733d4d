//! Sessions and their process sets.

use farside_collectives as collectives;
use farside_core::Group;
use farside_rma::Start;

use crate::errhandler::{
    HandlerCell, HasHandler, MPI_ERRHANDLER_NULL, MPI_ERRORS_ARE_FATAL, MPI_Errhandler,
};

use crate::hints::MEMORY_KINDS;
use crate::info::{Info, MPI_Info};
use crate::prelude::*;

use crate::runtime;

pub type MPI_Session = Handle<Session>;

predefined! { MPI_Session: MPI_SESSION_NULL }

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
pub(crate) fn core(session: MPI_Session) -> Result<collectives::Session> {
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
        let is_known = (MPI_THREAD_SINGLE..=MPI_THREAD_MULTIPLE).any(|it| shown(it) == level);
        ensure!(is_known, MPI_ERR_ARG, "`{level}` is not a thread level");
    }
    let core = runtime::acquire(Start::Alone)?.engine.session();
    runtime::keep_until_exit(runtime::Finalizing::Alone);
    session.set(Handle::new(Session { core, handler })?);
    Ok(())
}

pub fn MPI_Session_get_info(session: MPI_Session, info: Out<MPI_Info>) -> Result<()> {
    session.get()?;
    info.set(Handle::new(Info::from_iter([
        ("thread_level", "MPI_THREAD_MULTIPLE"),
        MEMORY_KINDS,
    ]))?);
    Ok(())
}

pub fn MPI_Session_get_num_psets(session: MPI_Session, _: MPI_Info, count: Out<i32>) -> Result<()> {
    session.get()?;
    count.set(PROCESS_SETS.len() as i32);
    Ok(())
}

pub fn MPI_Session_get_nth_pset(
    session: MPI_Session,
    _: MPI_Info,
    index: i32,
    capacity: Out<i32>,
    name: Text,
) -> Result<()> {
    session.get()?;
    let set = usize::try_from(index).ok().and_then(|index| PROCESS_SETS.get(index));
    let set = set.ok_or_else(|| error!(MPI_ERR_ARG, "there is no process set number {index}"))?;
    name.with_capacity(capacity.get()).write(set)?;
    capacity.set(set.len() as i32 + 1);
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
