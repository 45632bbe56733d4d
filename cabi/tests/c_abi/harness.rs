//! Builds and runs the programs in `tests/c`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use farside_launcher::{Job, Output};
use tempfile::TempDir;

pub const INCLUDE: &str = concat!(env!("OUT_DIR"), "/include");
pub const PEER_LIBRARIES: &str = concat!(env!("OUT_DIR"), "/peers");
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// The path of a file in `tests/c`.
pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/c").join(name)
}

/// The value of a variable that a test needs. Without it the test is skipped, except in CI.
pub fn required_variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).map(PathBuf::from);
    if value.is_none() {
        assert!(env::var_os("CI").is_none(), "{name} must be set in CI");
        eprintln!("skipped: {name} is not set");
    }
    value
}

/// Runs a tool, which must succeed, and returns its output.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// A compiled program, in a folder of its own with the library.
pub struct Program {
    folder: TempDir,
    /// Whether it was linked to MPICH or Open MPI, in whose place the loader must take ours.
    is_foreign: bool,
}

impl Program {
    /// Compiles a file in `tests/c` with our headers and library.
    pub fn build(name: &str) -> Self {
        Self::build_with(|compiler| compiler.arg(source(name)))
    }

    /// The same, for whatever files and flags `add` gives the compiler.
    pub fn build_with(add: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut compiler = Command::new("cc");
        compiler.args(["-std=gnu11", "-g", "-Wall", "-Werror", "-pthread", "-I", INCLUDE]);
        add(compiler.arg("-I").arg(source("")));
        Self::link(compiler.args(["-lmpi_abi", "-lm", "-ldl"]))
    }

    /// Runs a complete compiler command.
    pub fn link(compiler: &mut Command) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let program = Self { folder, is_foreign: false };
        let library = env::current_exe().unwrap().with_file_name("libmpi_abi.so");
        for name in ["libmpi_abi.so", "libmpi_abi.so.1"] {
            fs::hard_link(&library, program.folder.path().join(name)).unwrap();
        }
        succeed(compiler.arg("-L").arg(program.folder.path()).arg("-o").arg(program.path()));
        program
    }

    /// Runs a complete command of MPICH's or Open MPI's compiler wrapper.
    pub fn link_to_peer(wrapper: &mut Command) -> Self {
        for (language, compiler) in [("CC", "cc"), ("FC", "gfortran")] {
            wrapper.envs(
                ["MPICH", "OMPI", "OSHMEM"].map(|peer| (format!("{peer}_{language}"), compiler)),
            );
        }
        let program = Self { is_foreign: true, ..Self::link(wrapper) };
        for library in fs::read_dir(PEER_LIBRARIES).unwrap().map(Result::unwrap) {
            fs::copy(library.path(), program.folder.path().join(library.file_name())).unwrap();
        }
        let links = [
            ("libmpi.so.12", "libmpifort.so.12"),
            ("libmpi.so.40", "libmpi_mpifh.so.40"),
            ("libmpi.so.40", "libmpi_usempi_ignore_tkr.so.40"),
            ("libmpi.so.40", "libmpi_usempif08.so.40"),
        ];
        for (target, name) in links {
            std::os::unix::fs::symlink(target, program.folder.path().join(name)).unwrap();
        }
        program
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("program")
    }

    /// The command for one rank.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut paths = vec![self.folder.path().to_owned()];
        paths.extend(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
        let mut command = Command::new(self.path());
        command.args(arguments.iter().map(OsStr::new));
        command.env("LD_LIBRARY_PATH", env::join_paths(paths).unwrap());
        command.envs(
            self.is_foreign.then(|| ("LD_AUDIT", self.folder.path().join("farside-audit.so"))),
        );
        command
    }

    /// Runs it on each of these numbers of ranks. Every job must succeed.
    pub fn passes_on(&self, rank_counts: &[usize]) {
        for &ranks in rank_counts {
            let output = launch(ranks, self.command(&[]));
            assert!(output.ending.success(), "on {ranks} ranks: {output}");
        }
    }
}

pub fn launch(ranks: usize, command: Command) -> Output {
    Job::new(ranks, command).timeout(TIME_LIMIT).output().unwrap()
}

/// Declares a test for each program in a folder of `tests/c`, with its numbers of ranks.
macro_rules! programs {
    ($folder:literal: $($name:ident on $ranks:expr,)+) => {$(
        #[test]
        fn $name() {
            let file = concat!($folder, "/", stringify!($name), ".c");
            $crate::harness::Program::build(file).passes_on(&$ranks);
        }
    )+};
}

pub(crate) use programs;
