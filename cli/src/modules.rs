//! Fortran's module files. Only the compiler that wrote one can read it, so each compiler gets its own
//! the first time that they are needed.

use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, io};

use crate::Result;

static SOURCE: &[u8] = farside_embed::generated!("mpi_modules.F90");

/// The archive of the modules' own code, which is beside their files.
pub const LIBRARY: &str = "mpi_modules";

/// Under the prefix. pkg-config cannot run a compiler, so it names the link [`DEFAULT`] there.
pub const FOLDER: &str = "lib/fortran";
pub const DEFAULT: &str = "default";

pub struct Compiler<'a> {
    command: &'a [OsString],
    /// What it says to `--version`.
    version: String,
}

impl<'a> Compiler<'a> {
    pub fn identify(command: &'a [OsString]) -> Result<Self> {
        let said = Command::new(&command[0])
            .args(&command[1..])
            .arg("--version")
            .env("LC_ALL", "C")
            .output();
        let said = said.map_err(|cause| format!("cannot run {}: {cause}", command[0].display()))?;
        Ok(Self { command, version: String::from_utf8_lossy(&said.stdout).into() })
    }

    /// Whether its version has these words.
    pub fn says(&self, words: &str) -> bool {
        self.version.contains(words)
    }

    /// Since version 10, gfortran refuses a file that passes buffers of two types to one procedure of
    /// `mpif.h`.
    pub fn flags(&self) -> Option<&'static str> {
        let (_, number) = self.version.strip_prefix("GNU Fortran")?.split_once(") ")?;
        let major: u32 = number.split('.').next()?.parse().ok()?;
        (major >= 10).then_some("-fallow-argument-mismatch")
    }

    /// The folder of its modules: under `prefix`, or in the user's cache if that cannot be written.
    pub fn modules(&self, prefix: &Path) -> Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        (&self.version, &self.command[1..], env::consts::ARCH, SOURCE).hash(&mut hasher);
        let name = format!("{:016x}", hasher.finish());
        let variable = |name| env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let parents = [Some(prefix.join(FOLDER)), cache.map(|cache| cache.join("farside/fortran"))];
        let parents = || parents.iter().flatten();
        if let Some(folder) = parents().map(|it| it.join(&name)).find(|it| it.is_dir()) {
            return Ok(folder);
        }
        let mut causes = Vec::new();
        for parent in parents() {
            match lock(parent) {
                Ok(_lock) => return self.make(parent.join(&name)),
                Err(cause) => causes.push(format!("{}: {cause}", parent.display())),
            }
        }
        let causes = causes.join("; ");
        Err(format!("cannot write Fortran's module files ({causes}); set XDG_CACHE_HOME").into())
    }

    /// The folder appears whole or not at all, also where the file system has no locks.
    fn make(&self, folder: PathBuf) -> Result<PathBuf> {
        if folder.is_dir() {
            return Ok(folder);
        }
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let draft = folder.with_added_extension(format!("{host}.{}.new", process::id()));
        let made = self.compile(&draft).and_then(|()| Ok(fs::rename(&draft, &folder)?));
        _ = fs::remove_dir_all(&draft);
        match made {
            Err(cause) if !folder.is_dir() => {
                Err(format!("cannot make the modules in {}: {cause}", folder.display()).into())
            }
            _ => Ok(folder),
        }
    }

    fn compile(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("mpi_modules.F90"), SOURCE)?;
        // It runs in another folder.
        let is_path = Path::new(&self.command[0]).components().count() > 1;
        let program = if is_path {
            std::path::absolute(&self.command[0])?
        } else {
            (&self.command[0]).into()
        };
        let mut compiler = Command::new(program);
        compiler.args(&self.command[1..]).args(["-c", "-O1", "-fPIC", "mpi_modules.F90"]);
        let mut archiver = Command::new("ar");
        archiver.args(["rcs", &format!("lib{LIBRARY}.a"), "mpi_modules.o"]);
        for mut tool in [compiler, archiver] {
            let name = tool.get_program().display().to_string();
            let output = tool.current_dir(folder).output();
            let output = output.map_err(|cause| format!("cannot run {name}: {cause}"))?;
            if !output.status.success() {
                let said = String::from_utf8_lossy(&output.stderr);
                let start = Vec::from_iter(said.lines().take(20)).join("\n");
                return Err(format!("{name} ended with {}\n{start}", output.status).into());
            }
        }
        Ok(fs::remove_file(folder.join("mpi_modules.o"))?)
    }
}

/// Under `make -j`, one wrapper compiles while the others wait.
fn lock(parent: &Path) -> io::Result<File> {
    fs::create_dir_all(parent)?;
    rustix::fs::access(parent, rustix::fs::Access::WRITE_OK)?;
    let folder = File::open(parent)?;
    _ = folder.lock();
    Ok(folder)
}

/// Makes these the modules that `mpi-fort.pc` names, if they are under the prefix and it names none.
pub fn offer_as_default(prefix: &Path, modules: &Path) {
    if let Ok(name) = modules.strip_prefix(prefix.join(FOLDER)) {
        _ = symlink(name, modules.with_file_name(DEFAULT));
    }
}
