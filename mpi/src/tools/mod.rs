//! The tool interface: starting and ending it, and what its kinds of item share.

pub mod category;
pub mod control;
pub mod event;
pub mod performance;

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::prelude::*;

/// How often it was initialized and not finalized. Relaxed throughout: it guards no other data.
static USERS: AtomicUsize = AtomicUsize::new(0);

/// Above every ABI's named handles.
const FIRST_HANDLE: usize = 4096;

/// An output that the program may decline.
type Maybe<T> = Option<Out<T>>;

fn tell<T: Copy>(out: Maybe<T>, value: T) {
    out.inspect(|out| out.set(value));
}

/// Stores as much of `text` as `len` allows, and then its length with the terminator. With no room,
/// that is the length of all of it.
fn tell_text(room: Option<Text>, len: Maybe<i32>, text: &str) -> Result<()> {
    let Some(len) = len else { return Ok(()) };
    let stored =
        room.filter(|_| len.get() > 0).map(|room| room.with_capacity(len.get()).write(text));
    len.set(stored.transpose()?.unwrap_or(text.len() as i32) + 1);
    Ok(())
}

fn check_initialized() -> Result<()> {
    let is_initialized = USERS.load(Ordering::Relaxed) > 0;
    ensure!(is_initialized, MPI_T_ERR_NOT_INITIALIZED, "the tool interface is not initialized");
    Ok(())
}

/// The item that a call names, or else an error of this code.
fn known<T>(item: Option<T>, code: i32) -> Result<T> {
    check_initialized()?;
    item.ok_or_else(|| Error::new(code, "there is no such item"))
}

fn item_at<T>(items: &[T], index: i32) -> Result<&T> {
    known(items.get(index as usize), MPI_T_ERR_INVALID_INDEX)
}

fn tell_index<T>(items: &[T], is_it: impl FnMut(&T) -> bool, index: Out<i32>) -> Result<()> {
    index.set(known(items.iter().position(is_it), MPI_T_ERR_INVALID_NAME)? as i32);
    Ok(())
}

fn tell_count(count: usize, out: Out<i32>) -> Result<()> {
    check_initialized().map(|()| out.set(count as i32))
}

pub fn MPI_T_init_thread(required: i32, provided: Out<i32>) -> Result<()> {
    USERS.fetch_add(1, Ordering::Relaxed);
    provided.set(required.clamp(MPI_THREAD_SINGLE, MPI_THREAD_MULTIPLE));
    Ok(())
}

pub fn MPI_T_finalize() -> Result<()> {
    let left = USERS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1));
    match left {
        Ok(1) => performance::free_sessions(),
        Ok(_) => {}
        Err(_) => return Err(error!(MPI_T_ERR_NOT_INITIALIZED, "it was already finalized")),
    }
    Ok(())
}

/// No variable has an enumeration.
pub fn MPI_T_enum_get_info(_: usize, _: Maybe<i32>, _: Option<Text>, _: Maybe<i32>) -> Result<()> {
    known(None, MPI_T_ERR_INVALID_HANDLE)
}

pub fn MPI_T_enum_get_item(
    _: usize,
    _: i32,
    _: Maybe<i32>,
    _: Option<Text>,
    _: Maybe<i32>,
) -> Result<()> {
    known(None, MPI_T_ERR_INVALID_HANDLE)
}

/// Only a profiling library gives the level a meaning. On both architectures a variadic call passes
/// its first argument as a fixed one does.
pub fn MPI_Pcontrol(_level: i32) -> Result<()> {
    Ok(())
}
