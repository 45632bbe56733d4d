//! Opening, closing and deleting files, and their sizes, hints and consistency.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering;

use super::control::Control;
use super::hints::{self, Hints};
use super::storage::{Storage, failure};
use super::team::{Team, finish};
use super::view::View;
use super::{File, Handler, MPI_FILE_NULL, MPI_File};
use crate::comm::MPI_Comm;
use crate::group::{MPI_Group, ProcessGroup};
use crate::info::MPI_Info;
use crate::prelude::*;
use crate::runtime;

/// The name, without a prefix by which other libraries choose a driver for a POSIX file system.
fn path_of(name: &CStr) -> &Path {
    const PREFIXES: [&str; 7] = ["ufs:", "nfs:", "lustre:", "gpfs:", "xfs:", "panfs:", "beegfs:"];
    let name = name.to_bytes();
    let rest = PREFIXES.iter().find_map(|prefix| {
        let (start, rest) = name.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
    });
    Path::new(OsStr::from_bytes(rest.unwrap_or(name)))
}

fn check_mode(mode: i32) -> Result<()> {
    const ACCESS: i32 = MPI_MODE_RDONLY | MPI_MODE_RDWR | MPI_MODE_WRONLY;
    const CREATION: i32 = MPI_MODE_CREATE | MPI_MODE_EXCL;
    const OTHERS: i32 =
        MPI_MODE_APPEND | MPI_MODE_DELETE_ON_CLOSE | MPI_MODE_SEQUENTIAL | MPI_MODE_UNIQUE_OPEN;
    let has = |bits| mode & bits != 0;
    let fault = match () {
        () if has(!(ACCESS | CREATION | OTHERS)) => "has a bit that means nothing for a file",
        () if (mode & ACCESS).count_ones() != 1 => "needs just one of RDONLY, RDWR and WRONLY",
        () if has(MPI_MODE_RDONLY) && has(CREATION) => "cannot have CREATE or EXCL with RDONLY",
        () if has(MPI_MODE_RDWR) && has(MPI_MODE_SEQUENTIAL) => "cannot have SEQUENTIAL with RDWR",
        () => return Ok(()),
    };
    Err(error!(MPI_ERR_AMODE, "the access mode {fault}"))
}

pub fn MPI_File_open(
    comm: MPI_Comm,
    name: &CStr,
    mode: i32,
    info: MPI_Info,
    file: Out<MPI_File>,
) -> Result<()> {
    file.set(MPI_FILE_NULL);
    let (parent, path) = (comm.share()?, path_of(name));
    let comm = parent.intra()?.duplicate_privately()?;
    comm.set_purpose(format!("a collective call on the file {path:?}"));
    let team = Team::blocking(&comm);
    let info = check_mode(mode).and(info.contents());
    let info = finish(team.agree_on(info, "the access mode", mode as u64))?;

    // One rank creates the file, so that the others do not find that it exists.
    let open = |mode| Storage::open(path, mode, hints::permissions(&info));
    let creates = mode & MPI_MODE_CREATE != 0;
    let created = match creates {
        true => finish(team.agree(team.is_first().then(|| open(mode)).transpose()))?,
        false => None,
    };
    let prepare = || {
        let storage = created.map_or_else(|| open(mode & !MPI_MODE_EXCL), Ok)?;
        let position = if mode & MPI_MODE_APPEND != 0 { storage.len()? } else { 0 };
        let temporary = (mode & MPI_MODE_DELETE_ON_CLOSE != 0).then(|| std::path::absolute(path));
        Ok((storage, position, temporary.transpose().map_err(|it| failure("locate", path, it))?))
    };
    let (storage, position, temporary) = finish(team.agree(prepare()))?;
    file.set(Handle::new(File {
        control: finish(Control::create(team, position))?,
        hints: Hints::new(&comm, &storage, &info).into(),
        comm,
        session: parent.session,
        storage,
        mode,
        temporary,
        handler: Handler::inherited(),
        view: Arc::new(View::whole()?).into(),
        pointer: position.into(),
        is_atomic: false.into(),
        exchange: None.into(),
        queue: Default::default(),
        split: None.into(),
    })?);
    Ok(())
}

fn delete(path: &Path) -> Result<()> {
    std::fs::remove_file(path).map_err(|cause| failure("delete", path, cause))
}

pub fn MPI_File_close(handle: Out<MPI_File>) -> Result<()> {
    if runtime::is_forked() {
        return handle.abandon();
    }
    let file = handle.get().share()?;
    let team = file.team()?;
    // After this, no rank touches another's memory for the file's sake.
    let mut closed = finish(team.agree(file.note_loss(file.storage.close())));
    if let Some(path) = &file.temporary {
        closed =
            closed.and(finish(team.agree(if team.is_first() { delete(path) } else { Ok(()) })));
    }
    let recipient = super::recipient(handle.get());
    handle.free()?;
    closed.map_err(|error| error.to(recipient))
}

pub fn MPI_File_delete(name: &CStr, info: MPI_Info) -> Result<()> {
    info.contents()?;
    delete(path_of(name))
}

/// The first rank applies `change`, after all ranks' earlier accesses and before their later ones.
fn resize(file: MPI_File, size: i64, change: fn(&Storage, u64) -> Result<()>) -> Result<()> {
    let file = file.share()?;
    let team = file.team()?;
    let check = || {
        ensure!(size >= 0, MPI_ERR_ARG, "the size {size} is negative");
        file.check_writable().and(file.check_seekable())
    };
    finish(team.agree_on(check(), "the size", size as u64))?;
    finish(team.agree(if team.is_first() { change(&file.storage, size as u64) } else { Ok(()) }))
}

pub fn MPI_File_set_size(file: MPI_File, size: i64) -> Result<()> {
    resize(file, size, Storage::set_len)
}

pub fn MPI_File_preallocate(file: MPI_File, size: i64) -> Result<()> {
    resize(file, size, Storage::preallocate)
}

pub fn MPI_File_get_size(file: MPI_File, size: Out<i64>) -> Result<()> {
    size.set(file.get()?.storage.len()? as i64);
    Ok(())
}

pub fn MPI_File_get_group(file: MPI_File, group: Out<MPI_Group>) -> Result<()> {
    let File { comm, session, .. } = file.get()?;
    group.set(ProcessGroup::handle(comm.group().clone(), *session)?);
    Ok(())
}

pub fn MPI_File_get_amode(file: MPI_File, mode: Out<i32>) -> Result<()> {
    mode.set(file.get()?.mode);
    Ok(())
}

pub fn MPI_File_set_info(file: MPI_File, info: MPI_Info) -> Result<()> {
    file.get()?.hints.lock().update(&info.contents()?);
    Ok(())
}

pub fn MPI_File_get_info(file: MPI_File, info: Out<MPI_Info>) -> Result<()> {
    let File { hints, storage, .. } = file.get()?;
    info.set(Handle::new(hints.lock().report(storage))?);
    Ok(())
}

pub fn MPI_File_set_atomicity(file: MPI_File, flag: i32) -> Result<()> {
    let file = file.share()?;
    finish(file.team()?.agree_on(Ok(()), "the atomicity", flag as u64))?;
    file.is_atomic.store(flag != 0, Ordering::Relaxed);
    Ok(())
}

pub fn MPI_File_get_atomicity(file: MPI_File, flag: Out<i32>) -> Result<()> {
    flag.set(file.get()?.is_atomic().into());
    Ok(())
}

/// A failure reaches every rank, since an aggregator holds the others' data.
pub fn MPI_File_sync(file: MPI_File) -> Result<()> {
    let file = file.share()?;
    let team = file.team()?;
    let synced = if file.mode & MPI_MODE_RDONLY == 0 { file.storage.sync() } else { Ok(()) };
    file.note_loss(finish(team.agree(synced)))
}
