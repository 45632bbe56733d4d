//! The calls that begin, end and order access to a window.

use std::sync::atomic::Ordering;

use farside_rma::{FenceHints, LockKind};

use super::{MPI_Win, Win};
use crate::comm::peer;
use crate::group::MPI_Group;
use crate::prelude::*;

impl Win {
    /// Fails unless an operation on `MPI_PROC_NULL` is allowed now.
    #[cold]
    pub(super) fn check_null_access(&self) -> Result<()> {
        // Relaxed, here and below: the count guards no data.
        if self.null_locks.load(Ordering::Relaxed) == 0 {
            self.core.check_epoch()?;
        }
        Ok(())
    }
}

fn check_assertions(given: i32, allowed: i32) -> Result<()> {
    ensure!(given & !allowed == 0, MPI_ERR_ASSERT, "an assertion is not one that this call takes");
    Ok(())
}

pub fn MPI_Win_fence(assertions: i32, win: MPI_Win) -> Result<()> {
    let allowed = MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;
    check_assertions(assertions, allowed | MPI_MODE_NOCHECK)?;
    Ok(win.get()?.core.fence(FenceHints { no_succeed: assertions & MPI_MODE_NOSUCCEED != 0 })?)
}

pub fn MPI_Win_post(origins: MPI_Group, assertions: i32, win: MPI_Win) -> Result<()> {
    check_assertions(assertions, MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT)?;
    Ok(win.get()?.core.post(&origins.get()?.members)?)
}

pub fn MPI_Win_start(targets: MPI_Group, assertions: i32, win: MPI_Win) -> Result<()> {
    check_assertions(assertions, MPI_MODE_NOCHECK)?;
    Ok(win.get()?.core.start(&targets.get()?.members)?)
}

pub fn MPI_Win_complete(win: MPI_Win) -> Result<()> {
    Ok(win.get()?.core.complete()?)
}

pub fn MPI_Win_wait(win: MPI_Win) -> Result<()> {
    Ok(win.get()?.core.wait()?)
}

pub fn MPI_Win_test(win: MPI_Win, flag: Out<i32>) -> Result<()> {
    flag.set(win.get()?.core.test()?.into());
    Ok(())
}

pub fn MPI_Win_lock(kind: i32, rank: i32, assertions: i32, win: MPI_Win) -> Result<()> {
    let win = win.get()?;
    check_assertions(assertions, MPI_MODE_NOCHECK)?;
    let kind = match kind {
        MPI_LOCK_SHARED => LockKind::Shared,
        MPI_LOCK_EXCLUSIVE => LockKind::Exclusive,
        _ => return Err(error!(MPI_ERR_LOCKTYPE, "{kind} is not a lock type")),
    };
    let Some(rank) = peer(rank)? else {
        win.null_locks.fetch_add(1, Ordering::Relaxed);
        return Ok(());
    };
    Ok(win.core.lock(rank, if assertions == 0 { kind } else { LockKind::Unchecked })?)
}

pub fn MPI_Win_unlock(rank: i32, win: MPI_Win) -> Result<()> {
    let win = win.get()?;
    let Some(rank) = peer(rank)? else {
        let release = |held: usize| held.checked_sub(1);
        let was_held = win.null_locks.fetch_update(Ordering::Relaxed, Ordering::Relaxed, release);
        ensure!(was_held.is_ok(), MPI_ERR_RMA_SYNC, "MPI_PROC_NULL is not locked");
        return Ok(());
    };
    Ok(win.core.unlock(rank)?)
}

pub fn MPI_Win_lock_all(assertions: i32, win: MPI_Win) -> Result<()> {
    check_assertions(assertions, MPI_MODE_NOCHECK)?;
    Ok(win.get()?.core.lock_all(assertions != 0)?)
}

pub fn MPI_Win_unlock_all(win: MPI_Win) -> Result<()> {
    Ok(win.get()?.core.unlock_all()?)
}

#[inline(always)]
pub fn MPI_Win_flush(rank: i32, win: MPI_Win) -> Result<()> {
    let win = win.get()?;
    peer(rank)?.map_or(Ok(()), |rank| Ok(win.core.flush(rank)?))
}

#[inline(always)]
pub fn MPI_Win_flush_local(rank: i32, win: MPI_Win) -> Result<()> {
    let win = win.get()?;
    peer(rank)?.map_or(Ok(()), |rank| Ok(win.core.flush_local(rank)?))
}

pub fn MPI_Win_flush_all(win: MPI_Win) -> Result<()> {
    Ok(win.get()?.core.flush_all()?)
}

pub fn MPI_Win_flush_local_all(win: MPI_Win) -> Result<()> {
    Ok(win.get()?.core.flush_local_all()?)
}

pub fn MPI_Win_sync(win: MPI_Win) -> Result<()> {
    win.get()?.core.sync();
    Ok(())
}
