//! Error classes, codes and strings.
//!
//! The library's own codes are bare classes, so a program that compares a code with a class works.
//! Each thread remembers the latest cause of each class, and `MPI_Error_string` appends it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI32, Ordering};

use parking_lot::Mutex;

use crate::prelude::*;

/// What each class means.
const CLASSES: &[(i32, &str)] = &[
    (MPI_SUCCESS, "no error"),
    (MPI_ERR_BUFFER, "invalid buffer"),
    (MPI_ERR_COUNT, "invalid count"),
    (MPI_ERR_TYPE, "invalid datatype"),
    (MPI_ERR_TAG, "invalid tag"),
    (MPI_ERR_COMM, "invalid communicator"),
    (MPI_ERR_RANK, "invalid rank"),
    (MPI_ERR_REQUEST, "invalid request"),
    (MPI_ERR_ROOT, "invalid root"),
    (MPI_ERR_GROUP, "invalid group"),
    (MPI_ERR_OP, "invalid operation"),
    (MPI_ERR_TOPOLOGY, "invalid topology"),
    (MPI_ERR_DIMS, "invalid dimensions"),
    (MPI_ERR_ARG, "invalid argument"),
    (MPI_ERR_UNKNOWN, "unknown error"),
    (MPI_ERR_TRUNCATE, "message truncated"),
    (MPI_ERR_OTHER, "other error"),
    (MPI_ERR_INTERN, "internal error"),
    (MPI_ERR_PENDING, "request pending"),
    (MPI_ERR_IN_STATUS, "error code in status"),
    (MPI_ERR_ACCESS, "permission denied"),
    (MPI_ERR_AMODE, "invalid access mode"),
    (MPI_ERR_ASSERT, "invalid assertion"),
    (MPI_ERR_BAD_FILE, "invalid file name"),
    (MPI_ERR_BASE, "invalid base address"),
    (MPI_ERR_CONVERSION, "data conversion failed"),
    (MPI_ERR_DISP, "invalid displacement"),
    (MPI_ERR_DUP_DATAREP, "data representation already defined"),
    (MPI_ERR_FILE_EXISTS, "file exists"),
    (MPI_ERR_FILE_IN_USE, "file in use"),
    (MPI_ERR_FILE, "invalid file"),
    (MPI_ERR_INFO_KEY, "invalid info key"),
    (MPI_ERR_INFO_NOKEY, "no such info key"),
    (MPI_ERR_INFO_VALUE, "invalid info value"),
    (MPI_ERR_INFO, "invalid info object"),
    (MPI_ERR_IO, "I/O error"),
    (MPI_ERR_KEYVAL, "invalid attribute key"),
    (MPI_ERR_LOCKTYPE, "invalid lock type"),
    (MPI_ERR_NAME, "no such service name"),
    (MPI_ERR_NO_MEM, "out of memory"),
    (MPI_ERR_NOT_SAME, "arguments differ between processes"),
    (MPI_ERR_NO_SPACE, "no space left"),
    (MPI_ERR_NO_SUCH_FILE, "no such file"),
    (MPI_ERR_PORT, "invalid port"),
    (MPI_ERR_QUOTA, "quota exceeded"),
    (MPI_ERR_READ_ONLY, "read-only file"),
    (MPI_ERR_RMA_ATTACH, "memory cannot be attached"),
    (MPI_ERR_RMA_CONFLICT, "conflicting accesses to a window"),
    (MPI_ERR_RMA_RANGE, "access outside the window"),
    (MPI_ERR_RMA_SHARED, "memory cannot be shared"),
    (MPI_ERR_RMA_SYNC, "wrong synchronization of one-sided calls"),
    (MPI_ERR_SERVICE, "invalid service"),
    (MPI_ERR_SIZE, "invalid size"),
    (MPI_ERR_SPAWN, "processes cannot be spawned"),
    (MPI_ERR_UNSUPPORTED_DATAREP, "unsupported data representation"),
    (MPI_ERR_UNSUPPORTED_OPERATION, "unsupported operation"),
    (MPI_ERR_WIN, "invalid window"),
    (MPI_ERR_RMA_FLAVOR, "wrong window flavor"),
    (MPI_ERR_PROC_ABORTED, "a process aborted"),
    (MPI_ERR_VALUE_TOO_LARGE, "value too large"),
    (MPI_ERR_SESSION, "invalid session"),
    (MPI_ERR_ERRHANDLER, "invalid error handler"),
    (MPI_ERR_ABI, "ABI error"),
    (MPIX_ERR_PROC_FAILED, "a process failed"),
    (MPIX_ERR_PROC_FAILED_PENDING, "request pending, and a possible sender failed"),
    (MPIX_ERR_REVOKED, "revoked"),
    (MPI_ERR_LASTCODE, "last predefined error code"),
];

/// The largest `MPI_MAX_ERROR_STRING` of any ABI.
const MAX_STRING: usize = 512;

/// A class or code that the program added.
struct Added {
    class: i32,
    string: Option<Vec<u8>>,
    /// How many codes have this class.
    codes: usize,
}

static ADDED: Mutex<BTreeMap<i32, Added>> = Mutex::new(BTreeMap::new());

/// Updates the attribute `MPI_LASTUSEDCODE`, to which the program may keep a pointer.
pub(crate) fn last_class(abi: &Abi) -> &'static AtomicI32 {
    static LAST_CLASS: AtomicI32 = AtomicI32::new(0);
    let added = ADDED.lock();
    let last = added.iter().rfind(|(code, it)| **code == it.class);
    // Relaxed: the program reads it as a plain int.
    LAST_CLASS.store(last.map_or((abi.encode)(MPI_ERR_LASTCODE), |it| *it.0), Ordering::Relaxed);
    &LAST_CLASS
}

thread_local! {
    static CAUSES: RefCell<BTreeMap<i32, String>> = const { RefCell::new(BTreeMap::new()) };
}

/// Notes why this thread's call is about to return `code`.
pub(crate) fn remember(code: i32, cause: String) {
    // A thread that is exiting gets the plain string.
    let _ = CAUSES.try_with(|causes| causes.borrow_mut().insert(code, cause));
}

fn predefined(code: i32) -> Option<&'static str> {
    match code {
        MPI_T_ERR_CANNOT_INIT..=MPI_T_ERR_PVAR_NO_ATOMIC => Some("error in the tool interface"),
        _ => CLASSES.iter().find(|class| class.0 == code).map(|class| class.1),
    }
}

/// The string of a code, unless it is not one.
pub(crate) fn describe(code: i32) -> Option<Vec<u8>> {
    let Some(meaning) = predefined(code) else {
        return ADDED.lock().get(&code).map(|added| added.string.clone().unwrap_or_default());
    };
    let cause = CAUSES.try_with(|causes| causes.borrow().get(&code).cloned()).ok().flatten();
    Some(cause.map_or(meaning.into(), |cause| format!("{meaning} ({cause})")).into())
}

fn unknown(code: i32) -> Error {
    error!(MPI_ERR_ARG, "{code} is not an error code")
}

fn class_of(code: i32) -> Result<i32> {
    let added = || ADDED.lock().get(&code).map(|added| added.class);
    predefined(code).map(|_| code).or_else(added).ok_or_else(|| unknown(code))
}

pub fn MPI_Error_class(code: i32, class: Out<i32>) -> Result<()> {
    class.set(class_of(code)?);
    Ok(())
}

pub fn MPI_Error_string(code: i32, string: Text, len: Out<i32>) -> Result<()> {
    len.set(string.write(describe(code).ok_or_else(|| unknown(code))?)?);
    Ok(())
}

/// Added codes follow the ABI's `MPI_ERR_LASTCODE`, so bindings need not translate them.
fn add(class: Option<i32>, abi: &Abi) -> i32 {
    let added = &mut *ADDED.lock();
    let last = added.last_key_value().map_or((abi.encode)(MPI_ERR_LASTCODE), |(code, _)| *code);
    let code = last + 1;
    added.insert(code, Added { class: class.unwrap_or(code), string: None, codes: 0 });
    if let Some(class) = class.and_then(|class| added.get_mut(&class)) {
        class.codes += 1;
    }
    code
}

fn remove(code: i32, is_class: bool) -> Result<()> {
    let added = &mut *ADDED.lock();
    let what = if is_class { "class" } else { "code" };
    let entry = added.get(&code).filter(|entry| (entry.class == code) == is_class);
    let entry =
        entry.ok_or_else(|| error!(MPI_ERR_ARG, "{} is not an added {what}", shown(code)))?;
    ensure!(entry.string.is_none(), MPI_ERR_OTHER, "the {what} {code} still has a string");
    ensure!(entry.codes == 0, MPI_ERR_OTHER, "the class {code} still has codes");
    let class = entry.class;
    added.remove(&code);
    added.entry(class).and_modify(|class| class.codes -= 1);
    Ok(())
}

fn replace_string(code: i32, string: Option<Vec<u8>>) -> Result<Option<Vec<u8>>> {
    let mut added = ADDED.lock();
    let entry = added.get_mut(&code);
    let entry = entry.ok_or_else(|| error!(MPI_ERR_ARG, "{} is not an added code", shown(code)))?;
    Ok(std::mem::replace(&mut entry.string, string))
}

pub fn MPI_Add_error_class(class: Out<i32>, abi: &Abi) -> Result<()> {
    class.set(add(None, abi));
    last_class(abi);
    Ok(())
}

pub fn MPI_Add_error_code(class: i32, code: Out<i32>, abi: &Abi) -> Result<()> {
    let is_class = class != MPI_SUCCESS && class_of(class)? == class;
    ensure!(is_class, MPI_ERR_ARG, "{class} is not an error class");
    code.set(add(Some(class), abi));
    Ok(())
}

pub fn MPI_Add_error_string(code: i32, string: &CStr) -> Result<()> {
    let fits = string.count_bytes() <= MAX_STRING;
    ensure!(fits, MPI_ERR_ARG, "the string is longer than MPI_MAX_ERROR_STRING");
    replace_string(code, Some(string.to_bytes().into())).map(drop)
}

pub fn MPI_Remove_error_class(class: i32, abi: &Abi) -> Result<()> {
    remove(class, true)?;
    last_class(abi);
    Ok(())
}

pub fn MPI_Remove_error_code(code: i32) -> Result<()> {
    remove(code, false)
}

pub fn MPI_Remove_error_string(code: i32) -> Result<()> {
    ensure!(replace_string(code, None)?.is_some(), MPI_ERR_OTHER, "{code} has no string");
    Ok(())
}
