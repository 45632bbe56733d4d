//! `farside install`. Nothing that it writes names the prefix, so the tree can be moved.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{ArgMatches, Command, arg, value_parser};

use crate::content::{Content, LIBRARY, replace};
use crate::{Result, TOOLS, VERSION, answer, compiler, instrument, modules};

static HEADERS: &[(&str, &[u8])] = &[
    ("mpi.h", farside_embed::generated!("include/mpi.h")),
    ("mpi-ext.h", farside_embed::generated!("include/mpi-ext.h")),
    ("mpif.h", farside_embed::generated!("include/mpif.h")),
    ("mpif-ext.h", b"! mpif.h has the constants of the extensions.\n"),
    ("shmem.h", farside_embed::generated!("include/shmem.h")),
    ("shmemx.h", farside_embed::generated!("include/shmemx.h")),
    ("pshmem.h", farside_embed::generated!("include/pshmem.h")),
    ("mpp/shmem.h", farside_embed::generated!("include/mpp/shmem.h")),
    ("mpp/shmemx.h", farside_embed::generated!("include/mpp/shmemx.h")),
];

/// Our own name for pkg-config, and those under which build systems look for any MPI or OpenSHMEM.
const PACKAGES: [&str; 5] = ["farside", "mpi", "mpi-c", "mpi-cxx", "oshmem"];

pub fn command() -> Command {
    let prefix = arg!(--prefix <DIR> "The folder that gets bin, include and lib");
    Command::new("install")
        .about("Write the library, its headers, the compiler wrappers and mpiexec")
        .arg(prefix.required(true).value_parser(value_parser!(PathBuf)))
}

pub fn main(matches: &ArgMatches) -> Result {
    let prefix: &PathBuf = matches.get_one("prefix").expect("required");
    let ourselves = fs::read("/proc/self/exe")
        .map_err(|cause| format!("cannot read this program's own file: {cause}"))?;
    let package = package_description("", "");
    let default_modules = Path::new(modules::FOLDER).join(modules::DEFAULT);
    let folder = format!("${{prefix}}/{}", default_modules.display());
    let fortran_package = package_description(
        &format!("-I{folder} "),
        &format!("-L{folder} -l{} ", modules::LIBRARY),
    );

    let mut files = vec![
        ("bin/farside".to_string(), Content::Program(&ourselves)),
        ("lib/libmpi_abi.so.1".into(), Content::Program(LIBRARY)),
        ("lib/libmpi_abi.so".into(), Content::Link("libmpi_abi.so.1")),
        ("lib/libfarside-check.so".into(), Content::Program(instrument::HOOKS)),
        (instrument::SPECS_FILE.into(), Content::Data(instrument::SPECS.as_bytes())),
        ("lib/pkgconfig/mpi-fort.pc".into(), Content::Data(fortran_package.as_bytes())),
    ];
    files.extend(TOOLS.iter().map(|(name, _)| (format!("bin/{name}"), Content::Link("farside"))));
    files.extend(
        HEADERS.iter().map(|(name, text)| (format!("include/{name}"), Content::Data(text))),
    );
    files.extend(
        PACKAGES
            .map(|name| (format!("lib/pkgconfig/{name}.pc"), Content::Data(package.as_bytes()))),
    );
    files.extend(crate::substitute::files());
    for (name, content) in files {
        let path = prefix.join(name);
        replace(&path, &content)
            .map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    }
    // An older installation's link leads to its own modules.
    _ = fs::remove_file(prefix.join(default_modules));
    if let Err(cause) = compiler::make_default_modules(prefix) {
        writeln!(io::stderr(), "farside: Fortran programs cannot be built yet: {cause}")?;
    }
    answer(format!("Installed Farside {VERSION}. Add {} to PATH.", prefix.join("bin").display()))
}

/// The arguments go before the flags that every language has.
fn package_description(compile: &str, link: &str) -> String {
    format!(
        "prefix=${{pcfiledir}}/../..\n\
         includedir=${{prefix}}/include\n\
         libdir=${{prefix}}/lib\n\
         \n\
         Name: Farside\n\
         Description: RDMA-first one-sided communication with the MPI standard ABI\n\
         Version: {VERSION}\n\
         Cflags: {compile}-I${{includedir}}\n\
         Libs: {link}-L${{libdir}} -Wl,-rpath,${{libdir}} -Wl,--enable-new-dtags -lmpi_abi\n"
    )
}
