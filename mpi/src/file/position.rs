//! Setting a file's view, and moving its pointers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::team::finish;
use super::view::View;
use super::{File, MPI_File};
use crate::datatype::MPI_Datatype;
use crate::info::MPI_Info;
use crate::prelude::*;

/// Stands for values that all ranks must give alike.
fn digest(values: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(values)
}

pub fn MPI_File_set_view(
    file: MPI_File,
    displacement: i64,
    etype: MPI_Datatype,
    filetype: MPI_Datatype,
    representation: &CStr,
    info: MPI_Info,
) -> Result<()> {
    let file = file.share()?;
    let (team, is_current) = (file.team()?, displacement == MPI_DISPLACEMENT_CURRENT);
    let check = || {
        let is_allowed = !is_current || file.mode & MPI_MODE_SEQUENTIAL != 0;
        ensure!(is_allowed, MPI_ERR_ARG, "MPI_DISPLACEMENT_CURRENT is only for a sequential file");
        let displacement = if is_current { 0 } else { displacement };
        let view = View::new(displacement, etype, filetype, representation)?;
        view.check_order(file.mode & MPI_MODE_RDONLY == 0)?;
        Ok((view, info.contents()?))
    };
    let checked = check();
    let name = checked.as_ref().map_or(0, |(view, _)| digest(view.representation.name()));
    let (mut view, info) = finish(team.agree_on(checked, "the data representation", name))?;

    let shared = if team.is_first() { file.control.seek(0)? } else { 0 };
    let shared = finish(team.broadcast(shared, 0))?;
    if is_current {
        view.displacement = file.view().offset_of(shared)? as i64;
    }
    *file.view.lock() = Arc::new(view);
    *file.pointer.lock() = 0;
    file.hints.lock().update(&info);
    Ok(())
}

pub fn MPI_File_get_view(
    file: MPI_File,
    displacement: Out<i64>,
    etype: Out<MPI_Datatype>,
    filetype: Out<MPI_Datatype>,
    representation: Text,
) -> Result<()> {
    let view = file.get()?.view();
    representation.write(view.representation.name().to_bytes())?;
    displacement.set(view.displacement);
    etype.set(view.etype.export()?);
    filetype.set(view.filetype.export()?);
    Ok(())
}

pub fn MPI_File_get_type_extent(
    file: MPI_File,
    datatype: MPI_Datatype,
    extent: Out<i64>,
) -> Result<()> {
    extent.set(file.get()?.view().representation.in_file(datatype)?.extent() as i64);
    Ok(())
}

pub fn MPI_File_get_byte_offset(file: MPI_File, etypes: i64, offset: Out<i64>) -> Result<()> {
    let view = file.get()?.view();
    offset.set(view.offset_of(view.position_of(etypes)?)? as i64);
    Ok(())
}

/// Where a seek takes a pointer that is at `position`.
fn destination(file: &File, position: u64, etypes: i64, whence: i32) -> Result<u64> {
    file.check_seekable()?;
    let view = file.view();
    let origin = match whence {
        MPI_SEEK_SET => 0,
        MPI_SEEK_CUR => (position / view.unit) as i64,
        MPI_SEEK_END => view.etypes_in(file.storage.len()?),
        _ => return Err(error!(MPI_ERR_ARG, "{} is no way to seek", shown(whence))),
    };
    view.position_of(origin.saturating_add(etypes))
}

pub fn MPI_File_seek(file: MPI_File, etypes: i64, whence: i32) -> Result<()> {
    let file = file.get()?;
    let mut pointer = file.pointer.lock();
    *pointer = destination(file, *pointer, etypes, whence)?;
    Ok(())
}

pub fn MPI_File_seek_shared(file: MPI_File, etypes: i64, whence: i32) -> Result<()> {
    let file = file.share()?;
    let team = file.team()?;
    finish(team.agree_on(Ok(()), "where to seek", digest((etypes, whence))))?;
    let seek = || file.control.seek(destination(&file, file.control.advance(0)?, etypes, whence)?);
    finish(team.agree(if team.is_first() { seek().map(drop) } else { Ok(()) }))
}

pub fn MPI_File_get_position(file: MPI_File, etypes: Out<i64>) -> Result<()> {
    let file = file.get()?;
    file.check_seekable()?;
    let position = *file.pointer.lock();
    etypes.set((position / file.view().unit) as i64);
    Ok(())
}

pub fn MPI_File_get_position_shared(file: MPI_File, etypes: Out<i64>) -> Result<()> {
    let file = file.get()?;
    etypes.set((file.control.advance(0)? / file.view().unit) as i64);
    Ok(())
}
