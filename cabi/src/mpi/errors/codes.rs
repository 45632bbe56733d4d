//! Error classes, codes and strings.
//!
//! The library's own codes are bare classes, so a program that compares a code with a class works.
//! Each thread remembers the latest cause of each class, and `MPI_Error_string` appends it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI32, Ordering};

use parking_lot::Mutex;

use crate::mpi::prelude::*;

/// What each class means, by its value.
const CLASSES: [&str; MPI_ERR_ABI as usize + 1] = [
    "no error",
    "invalid buffer",
    "invalid count",
    "invalid datatype",
    "invalid tag",
    "invalid communicator",
    "invalid rank",
    "invalid request",
    "invalid root",
    "invalid group",
    "invalid operation",
    "invalid topology",
    "invalid dimensions",
    "invalid argument",
    "unknown error",
    "message truncated",
    "other error",
    "internal error",
    "request pending",
    "error code in status",
    "permission denied",
    "invalid access mode",
    "invalid assertion",
    "invalid file name",
    "invalid base address",
    "data conversion failed",
    "invalid displacement",
    "data representation already defined",
    "file exists",
    "file in use",
    "invalid file",
    "invalid info key",
    "no such info key",
    "invalid info value",
    "invalid info object",
    "I/O error",
    "invalid attribute key",
    "invalid lock type",
    "no such service name",
    "out of memory",
    "arguments differ between processes",
    "no space left",
    "no such file",
    "invalid port",
    "quota exceeded",
    "read-only file",
    "memory cannot be attached",
    "conflicting accesses to a window",
    "access outside the window",
    "memory cannot be shared",
    "wrong synchronization of one-sided calls",
    "invalid service",
    "invalid size",
    "processes cannot be spawned",
    "unsupported data representation",
    "unsupported operation",
    "invalid window",
    "wrong window flavor",
    "a process aborted",
    "value too large",
    "invalid session",
    "invalid error handler",
    "ABI error",
];

/// A class or code that the program added.
struct Added {
    class: c_int,
    string: Option<Vec<u8>>,
    /// How many codes have this class.
    codes: usize,
}

static ADDED: Mutex<BTreeMap<c_int, Added>> = Mutex::new(BTreeMap::new());

/// The value of the attribute `MPI_LASTUSEDCODE`.
pub static LAST_CLASS: AtomicI32 = AtomicI32::new(MPI_ERR_LASTCODE);

thread_local! {
    static CAUSES: RefCell<BTreeMap<c_int, String>> = const { RefCell::new(BTreeMap::new()) };
}

/// Notes why this thread's call is about to return `code`.
pub fn remember(code: c_int, cause: String) {
    // A thread that is exiting gets the plain string.
    let _ = CAUSES.try_with(|causes| causes.borrow_mut().insert(code, cause));
}

fn predefined(code: c_int) -> Option<&'static str> {
    match code {
        MPI_T_ERR_CANNOT_INIT..=MPI_T_ERR_PVAR_NO_ATOMIC => Some("error in the tool interface"),
        MPI_ERR_LASTCODE => Some("last predefined error code"),
        _ => CLASSES.get(usize::try_from(code).ok()?).copied(),
    }
}

/// The string of a code, unless it is not one.
pub fn describe(code: c_int) -> Option<Vec<u8>> {
    let Some(meaning) = predefined(code) else {
        return ADDED.lock().get(&code).map(|added| added.string.clone().unwrap_or_default());
    };
    let cause = CAUSES.try_with(|causes| causes.borrow().get(&code).cloned()).ok().flatten();
    Some(cause.map_or(meaning.into(), |cause| format!("{meaning} ({cause})")).into())
}

fn unknown(code: c_int) -> Error {
    error!(MPI_ERR_ARG, "{code} is not an error code")
}

fn class_of(code: c_int) -> Result<c_int> {
    let added = || ADDED.lock().get(&code).map(|added| added.class);
    predefined(code).map(|_| code).or_else(added).ok_or_else(|| unknown(code))
}

pub fn MPI_Error_class(code: c_int, class: Out<c_int>) -> Result<()> {
    class.set(class_of(code)?);
    Ok(())
}

pub fn MPI_Error_string(code: c_int, string: Text, len: Out<c_int>) -> Result<()> {
    len.set(string.write(describe(code).ok_or_else(|| unknown(code))?, MPI_MAX_ERROR_STRING)?);
    Ok(())
}

/// Changes the added codes, and keeps `MPI_LASTUSEDCODE` true.
fn edit<R>(change: impl FnOnce(&mut BTreeMap<c_int, Added>) -> R) -> R {
    let mut added = ADDED.lock();
    let result = change(&mut added);
    let last = added.iter().rfind(|(code, entry)| **code == entry.class);
    // Relaxed: the program reads it as a plain int.
    LAST_CLASS.store(last.map_or(MPI_ERR_LASTCODE, |(code, _)| *code), Ordering::Relaxed);
    result
}

fn add(class: Option<c_int>) -> c_int {
    edit(|added| {
        let code = added.last_key_value().map_or(MPI_ERR_LASTCODE, |(code, _)| *code) + 1;
        added.insert(code, Added { class: class.unwrap_or(code), string: None, codes: 0 });
        if let Some(class) = class.and_then(|class| added.get_mut(&class)) {
            class.codes += 1;
        }
        code
    })
}

fn remove(code: c_int, is_class: bool) -> Result<()> {
    edit(|added| {
        let what = if is_class { "class" } else { "code" };
        let entry = added.get(&code).filter(|entry| (entry.class == code) == is_class);
        let entry = entry.ok_or_else(|| error!(MPI_ERR_ARG, "{code} is not an added {what}"))?;
        ensure!(entry.string.is_none(), MPI_ERR_OTHER, "the {what} {code} still has a string");
        ensure!(entry.codes == 0, MPI_ERR_OTHER, "the class {code} still has codes");
        let class = entry.class;
        added.remove(&code);
        added.entry(class).and_modify(|class| class.codes -= 1);
        Ok(())
    })
}

fn replace_string(code: c_int, string: Option<Vec<u8>>) -> Result<Option<Vec<u8>>> {
    let mut added = ADDED.lock();
    let entry = added.get_mut(&code);
    let entry = entry.ok_or_else(|| error!(MPI_ERR_ARG, "{code} is not an added class or code"))?;
    Ok(std::mem::replace(&mut entry.string, string))
}

pub fn MPI_Add_error_class(class: Out<c_int>) -> Result<()> {
    class.set(add(None));
    Ok(())
}

pub fn MPI_Add_error_code(class: c_int, code: Out<c_int>) -> Result<()> {
    let is_class = class != MPI_SUCCESS && class_of(class)? == class;
    ensure!(is_class, MPI_ERR_ARG, "{class} is not an error class");
    code.set(add(Some(class)));
    Ok(())
}

pub fn MPI_Add_error_string(code: c_int, string: &CStr) -> Result<()> {
    let fits = string.count_bytes() <= MPI_MAX_ERROR_STRING as usize;
    ensure!(fits, MPI_ERR_ARG, "the string is longer than MPI_MAX_ERROR_STRING");
    replace_string(code, Some(string.to_bytes().into())).map(drop)
}

pub fn MPI_Remove_error_class(class: c_int) -> Result<()> {
    remove(class, true)
}

pub fn MPI_Remove_error_code(code: c_int) -> Result<()> {
    remove(code, false)
}

pub fn MPI_Remove_error_string(code: c_int) -> Result<()> {
    ensure!(replace_string(code, None)?.is_some(), MPI_ERR_OTHER, "{code} has no string");
    Ok(())
}
