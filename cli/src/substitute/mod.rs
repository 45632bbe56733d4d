//! Puts Farside under a program that was linked to another MPI.

mod folder;
mod program;
mod report;

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::LazyLock;

use clap::{Arg, arg};

use crate::{Result, lookup};
pub use folder::files;
use program::Object;
pub use report::report;

/// With an auditor, the loader must fit the program's libraries into the thread-local storage that
/// it keeps spare. This is enough for allocators such as jemalloc.
const SPARE_TLS: &str = "glibc.rtld.optional_static_tls=4096";

/// These need more thread-local storage than can be kept spare.
const SANITIZERS: [&str; 2] = ["libtsan.", "liblsan."];

pub fn keep_flag() -> Arg {
    arg!(--"keep-mpi" "Leave the program the MPI library that it would load by itself")
}

/// Sets the variables with which the program, and all that it starts, loads our MPI libraries.
pub fn apply(command: &mut process::Command) -> Result<()> {
    static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let warn = |why: &_| _ = writeln!(io::stderr(), "farside: programs keep their MPI: {why}");
        folder::find().inspect_err(warn).ok()
    });
    // A script, or a file that is not there, needs nothing that we can see.
    let path = lookup::search(command.get_program(), &variable(command, "PATH"));
    let object = path.and_then(|path| Object::read(&path).ok()).unwrap_or_default();
    if let Some(library) = object.needed.iter().find(|name| folder::is_another_abi(name)) {
        let program = command.get_program().display();
        return Err(format!(
            "{program} needs {library}, an ABI that Farside does not have; rebuild it with \
             Farside's mpicc, or pass --keep-mpi"
        )
        .into());
    }
    let Some(folder) = &*FOLDER else { return Ok(()) };
    // Under any auditor, Valgrind reports a bad `free` in glibc's own clean-up.
    let is_valgrind = Path::new(command.get_program()).ends_with("valgrind");
    if is_valgrind || is_led_by_library_path(&object) {
        prepend(command, "LD_LIBRARY_PATH", folder.as_os_str());
    } else {
        audit(command, folder);
    }
    Ok(())
}

fn audit(command: &mut process::Command, folder: &Path) {
    prepend(command, "LD_AUDIT", folder.join(folder::AUDITOR).as_os_str());
    prepend(command, "GLIBC_TUNABLES", SPARE_TLS.as_ref());
}

/// Whether to do without the auditor, which before glibc 2.35 slows every call between libraries.
fn is_led_by_library_path(program: &Object) -> bool {
    let needs = |test: fn(&str) -> bool| program.needed.iter().any(|name| test(name));
    let is_plain = !program.has_rpath && !needs(folder::has_fallback);
    is_plain && needs(|name| folder::abi_of(name).is_some())
        || needs(|name| SANITIZERS.iter().any(|it| name.starts_with(it)))
}

/// Puts `first` at the head of a list that colons separate, unless an outer launcher has done so.
fn prepend(command: &mut process::Command, name: &str, first: &OsStr) {
    let rest = variable(command, name);
    if rest.is_empty() {
        command.env(name, first);
    } else if env::split_paths(&rest).next().is_none_or(|head| head != first) {
        command.env(name, [first, &rest].join(":".as_ref()));
    }
}

/// The value that the program would get.
fn variable(command: &process::Command, name: &str) -> OsString {
    let given = command.get_envs().find(|(key, _)| *key == name);
    given.map_or_else(|| env::var_os(name), |(_, value)| value.map(Into::into)).unwrap_or_default()
}
