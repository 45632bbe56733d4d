//! `farside install`. Nothing that it writes names the prefix, so the tree can be moved.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process;

use clap::{ArgMatches, Command, arg, value_parser};

use crate::{Result, TOOLS, VERSION, answer};

pub static LIBRARY: &[u8] = farside_embed::library!();
static HEADERS: &[(&str, &[u8])] = &[
    ("mpi.h", farside_embed::generated!("include/mpi.h")),
    ("mpi-ext.h", farside_embed::generated!("include/mpi-ext.h")),
    ("shmem.h", farside_embed::generated!("include/shmem.h")),
    ("shmemx.h", farside_embed::generated!("include/shmemx.h")),
    ("pshmem.h", farside_embed::generated!("include/pshmem.h")),
    ("mpp/shmem.h", farside_embed::generated!("include/mpp/shmem.h")),
    ("mpp/shmemx.h", farside_embed::generated!("include/mpp/shmemx.h")),
];

/// Our own name for pkg-config, and those under which build systems look for any MPI or OpenSHMEM.
const PACKAGES: [&str; 5] = ["farside", "mpi", "mpi-c", "mpi-cxx", "oshmem"];

enum Content<'a> {
    Data(&'a [u8]),
    Program(&'a [u8]),
    Link(&'a str),
}

pub fn command() -> Command {
    let prefix = arg!(--prefix <DIR> "The folder that gets bin, include and lib");
    Command::new("install")
        .about("Write the C library, its headers, the compiler wrappers and mpiexec")
        .arg(prefix.required(true).value_parser(value_parser!(PathBuf)))
}

pub fn main(matches: &ArgMatches) -> Result {
    let prefix: &PathBuf = matches.get_one("prefix").expect("required");
    let ourselves = fs::read("/proc/self/exe")
        .map_err(|cause| format!("cannot read this program's own file: {cause}"))?;
    let package = package_description();

    let mut files = vec![
        ("bin/farside".to_string(), Content::Program(&ourselves)),
        ("lib/libmpi_abi.so.1".into(), Content::Program(LIBRARY)),
        ("lib/libmpi_abi.so".into(), Content::Link("libmpi_abi.so.1")),
    ];
    files.extend(TOOLS.iter().map(|(name, _)| (format!("bin/{name}"), Content::Link("farside"))));
    files.extend(
        HEADERS.iter().map(|(name, text)| (format!("include/{name}"), Content::Data(text))),
    );
    files.extend(
        PACKAGES
            .map(|name| (format!("lib/pkgconfig/{name}.pc"), Content::Data(package.as_bytes()))),
    );
    for (name, content) in files {
        let path = prefix.join(name);
        replace(&path, &content)
            .map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    }
    answer(format!("Installed Farside {VERSION}. Add {} to PATH.", prefix.join("bin").display()))
}

fn package_description() -> String {
    format!(
        "prefix=${{pcfiledir}}/../..\n\
         includedir=${{prefix}}/include\n\
         libdir=${{prefix}}/lib\n\
         \n\
         Name: Farside\n\
         Description: RDMA-first one-sided communication with the MPI standard ABI\n\
         Version: {VERSION}\n\
         Cflags: -I${{includedir}}\n\
         Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} -Wl,--enable-new-dtags -lmpi_abi\n"
    )
}

/// Puts a file in place in one step, so that jobs that are running the old one go on unharmed.
fn replace(path: &Path, content: &Content) -> io::Result<()> {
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
