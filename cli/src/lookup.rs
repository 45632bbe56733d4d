//! From a program's name to its file.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// Finds a program as other launchers do: a bare name that is not on `PATH` may be a file here,
/// and a path that leads nowhere from the ranks' `folder` is taken from ours.
pub fn locate(program: &OsStr, folder: Option<&Path>) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let bare = !program.as_encoded_bytes().contains(&b'/');
    if bare && search(program, &path).is_some() {
        return program.into();
    }
    let nearby = folder.into_iter().chain([Path::new(".")]).map(|folder| folder.join(program));
    let found =
        nearby.filter(|file| file.is_file()).find_map(|file| std::path::absolute(file).ok());
    found.filter(|_| bare || folder.is_some()).unwrap_or_else(|| program.into())
}

/// The file that a program's name stands for, with this value of `PATH`.
pub fn search(program: &OsStr, path: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(PathBuf::from(program)).filter(|file| file.is_file());
    }
    env::split_paths(path).map(|folder| folder.join(program)).find(|file| file.is_file())
}
