//! The ways to make a communicator.

use farside_collectives as collectives;

use super::{Comm, MPI_COMM_NULL, MPI_Comm, rank};
use crate::attribute;
use crate::errhandler::{HandlerCell, MPI_Errhandler};
use crate::group::{MPI_GROUP_EMPTY, MPI_Group, ProcessGroup};
use crate::info::{MPI_INFO_NULL, MPI_Info};
use crate::prelude::*;
use crate::request::{MPI_Request, Request};
use crate::session;
use crate::session::MPI_SESSION_NULL;

/// Stores the handle of a child of `parent`, or the null handle on a rank that is left out.
fn deliver(parent: &Comm, core: Option<collectives::Comm>, out: Out<MPI_Comm>) -> Result<()> {
    out.set(core.map_or(Ok(MPI_COMM_NULL), |core| Handle::new(parent.child(core)))?);
    Ok(())
}

/// Gives a duplicate the topology and the attributes of its original.
fn adopt(original: MPI_Comm, core: collectives::Comm, info: MPI_Info) -> Result<MPI_Comm> {
    let parent = original.get()?;
    let comm = Comm { topology: parent.topology.clone(), ..parent.child(core) };
    comm.hints.update(&info.contents()?);
    let duplicate = Handle::new(comm)?;
    if let Err(error) = attribute::copy_all(original, duplicate) {
        duplicate.remove()?;
        return Err(error);
    }
    Ok(duplicate)
}

pub fn MPI_Comm_dup(comm: MPI_Comm, new: Out<MPI_Comm>) -> Result<()> {
    MPI_Comm_dup_with_info(comm, MPI_INFO_NULL, new)
}

pub fn MPI_Comm_dup_with_info(comm: MPI_Comm, info: MPI_Info, new: Out<MPI_Comm>) -> Result<()> {
    let core = comm.share()?.core.duplicate()?;
    new.set(MPI_COMM_NULL);
    new.set(adopt(comm, core, info)?);
    Ok(())
}

pub fn MPI_Comm_idup(comm: MPI_Comm, new: Out<MPI_Comm>, request: Out<MPI_Request>) -> Result<()> {
    MPI_Comm_idup_with_info(comm, MPI_INFO_NULL, new, request)
}

pub fn MPI_Comm_idup_with_info(
    comm: MPI_Comm,
    info: MPI_Info,
    new: Out<MPI_Comm>,
    request: Out<MPI_Request>,
) -> Result<()> {
    let (core, started) = comm.get()?.core.start_duplicate()?;
    new.set(MPI_COMM_NULL);
    new.set(adopt(comm, core, info)?);
    Request::deliver(comm.hold()?.into(), started, request)
}

pub fn MPI_Comm_split(comm: MPI_Comm, colour: i32, key: i32, new: Out<MPI_Comm>) -> Result<()> {
    let comm = comm.share()?;
    ensure!(colour >= 0 || colour == MPI_UNDEFINED, MPI_ERR_ARG, "the colour {colour} is negative");
    deliver(&comm, comm.core.split(colour.try_into().ok(), key)?, new)
}

/// The node is the only level of hardware that Farside tells apart.
pub fn MPI_Comm_split_type(
    comm: MPI_Comm,
    kind: i32,
    key: i32,
    info: MPI_Info,
    new: Out<MPI_Comm>,
) -> Result<()> {
    let (comm, info) = (comm.share()?, info.contents()?);
    let by_node = |take_part| comm.core.split_by_node(take_part, key);
    let core = match (kind, info.get("mpi_pset_name")) {
        (MPI_UNDEFINED, _) => by_node(false)?,
        (MPI_COMM_TYPE_SHARED, _) => by_node(true)?,
        (MPI_COMM_TYPE_HW_UNGUIDED, _) => by_node(true)?.filter(|it| it.size() < comm.core.size()),
        (MPI_COMM_TYPE_RESOURCE_GUIDED, Some(name)) => {
            let set = session::process_set(name.as_bytes()).ok();
            let set = set.filter(|_| comm.session != MPI_SESSION_NULL);
            comm.core.split(set.map(|set| set.job_rank(0) as u32), key)?
        }
        (MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED, _) => {
            by_node(info.get("mpi_hw_resource_type").is_some_and(|it| it == "mpi_shared_memory"))?
        }
        _ => return Err(error!(MPI_ERR_ARG, "{kind} is not a split type")),
    };
    deliver(&comm, core, new)
}

pub fn MPI_Comm_create(comm: MPI_Comm, group: MPI_Group, new: Out<MPI_Comm>) -> Result<()> {
    let comm = comm.share()?;
    deliver(&comm, comm.core.create(&group.share()?.members)?, new)
}

pub fn MPI_Comm_create_group(
    comm: MPI_Comm,
    group: MPI_Group,
    tag: i32,
    new: Out<MPI_Comm>,
) -> Result<()> {
    let comm = comm.share()?;
    deliver(&comm, comm.intra()?.create_group(&group.share()?.members, tag)?, new)
}

pub fn MPI_Intercomm_create(
    local: MPI_Comm,
    local_leader: i32,
    peer: MPI_Comm,
    remote_leader: i32,
    tag: i32,
    new: Out<MPI_Comm>,
) -> Result<()> {
    let (local, leader) = (local.share()?, rank(local_leader)?);
    let is_leader = local.core.rank() == leader;
    let bridge = if is_leader { Some((&peer.get()?.core, rank(remote_leader)?)) } else { None };
    deliver(&local, Some(local.intra()?.create_intercomm(leader, bridge, tag)?), new)
}

pub fn MPI_Intercomm_merge(comm: MPI_Comm, high: i32, new: Out<MPI_Comm>) -> Result<()> {
    let comm = comm.share()?;
    comm.remote_group()?;
    deliver(&comm, Some(comm.core.merge(high != 0)?), new)
}

/// Makes a communicator that has no parent.
fn from_groups(
    group: MPI_Group,
    info: MPI_Info,
    handler: MPI_Errhandler,
    new: Out<MPI_Comm>,
    create: impl FnOnce(&collectives::Session, &ProcessGroup) -> Result<collectives::Comm>,
) -> Result<()> {
    let handler = HandlerCell::with::<Comm>(handler)?;
    let (group, info) = (group.share()?, info.contents()?);
    new.set(MPI_COMM_NULL);
    if group.members.size() > 0 {
        let core = create(&session::core(group.session)?, &group)?;
        let comm = Comm { session: group.session, handler, ..Comm::new(core, "") };
        comm.hints.update(&info);
        new.set(Handle::new(comm)?);
    }
    Ok(())
}

pub fn MPI_Comm_create_from_group(
    group: MPI_Group,
    tag: &CStr,
    info: MPI_Info,
    handler: MPI_Errhandler,
    new: Out<MPI_Comm>,
) -> Result<()> {
    from_groups(group, info, handler, new, |session, group| {
        Ok(session.comm_from_group(&group.members, &tag.to_bytes().escape_ascii().to_string())?)
    })
}

pub fn MPI_Intercomm_create_from_groups(
    local: MPI_Group,
    local_leader: i32,
    remote: MPI_Group,
    remote_leader: i32,
    tag: &CStr,
    info: MPI_Info,
    handler: MPI_Errhandler,
    new: Out<MPI_Comm>,
) -> Result<()> {
    let local = if remote == MPI_GROUP_EMPTY { remote } else { local };
    from_groups(local, info, handler, new, |session, local| {
        let (local, remote) = (&local.members, &remote.share()?.members);
        let (ours, theirs) = (rank(local_leader)?, rank(remote_leader)?);
        let tag = tag.to_bytes().escape_ascii().to_string();
        Ok(session.intercomm_from_groups(local, ours, remote, theirs, &tag)?)
    })
}
