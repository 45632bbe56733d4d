//! What the files of an installation hold, and writing one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use std::process;

/// `libmpi_abi.so.1`.
pub static LIBRARY: &[u8] = farside_embed::library!();

pub enum Content<'a> {
    Data(&'a [u8]),
    Program(&'a [u8]),
    Link(&'a str),
}

/// Puts a file in place in one step, so that jobs that are running the old one go on unharmed.
pub fn replace(path: &Path, content: &Content) -> io::Result<()> {
    fs::create_dir_all(path.parent().expect("every file is in a folder"))?;
    let draft = path.with_added_extension(format!("{}.new", process::id()));
    let write = |bytes, mode| {
        File::options().write(true).create_new(true).mode(mode).open(&draft)?.write_all(bytes)
    };
    let written = match *content {
        Content::Data(bytes) => write(bytes, 0o666),
        Content::Program(bytes) => write(bytes, 0o777),
        Content::Link(target) => symlink(target, &draft),
    };
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}
