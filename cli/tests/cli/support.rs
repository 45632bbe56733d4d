//! Commands with a time limit, installations, and the rule for skipping.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs, io};

use tempfile::TempDir;

pub const FARSIDE: &str = env!("CARGO_BIN_EXE_farside");
pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
/// What `job.c` prints on three ranks.
pub const TOTAL_OF_3: &str = "Farside: 3 ranks, total 6\n";
/// Runs a command as a user other than root.
pub const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "\n{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn sorted_lines(self) -> Vec<String> {
        let mut lines: Vec<String> = self.ok().lines().map(Into::into).collect();
        lines.sort();
        lines
    }

    #[track_caller]
    pub fn fails(&self, status: i32, message: &str) {
        assert!(self.status == status && self.stderr.contains(message), "{self:#?}");
    }
}

/// A temporary folder in which to run shell scripts.
pub struct Shell {
    folder: TempDir,
    seconds: u32,
}

impl Shell {
    pub fn new() -> Self {
        Self::with_limit(120)
    }

    pub fn with_limit(seconds: u32) -> Self {
        Self { folder: TempDir::new().unwrap(), seconds }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path().join(name), text).unwrap();
    }

    /// Runs a script with the shared installation on `PATH`. `$PROGRAMS` is the folder of test
    /// programs, and `$TESTS` is this executable.
    pub fn run(&self, script: &str) -> Outcome {
        let path = format!("{}/bin:{}", PREFIX.display(), env::var("PATH").unwrap());
        let output = Command::new("timeout")
            .args(["-k5", &self.seconds.to_string(), "bash", "-euc", script])
            .current_dir(self.path())
            .env("PATH", path)
            .env("PROGRAMS", PROGRAMS)
            .env("TESTS", env::current_exe().unwrap())
            .env("CARGO_PROFILE_DEV_DEBUG", "0")
            .env_remove("LD_LIBRARY_PATH")
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let status = output.status.code().unwrap_or(-1);
        Outcome { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Builds `job.c` as `./job`.
    pub fn with_job(self) -> Self {
        self.run(r#"mpicc "$PROGRAMS/job.c" -o job"#).ok();
        self
    }

    /// Builds each of these programs, as `./NAME`.
    pub fn with_programs(self, names: &str) -> Self {
        self.run(&format!(
            r#"umask 022; PATH=$PWD/bin:$PATH
               for name in {names}; do
                   mpicc -D_GNU_SOURCE -Wall -Werror -I "$PROGRAMS/../../../cabi/tests/c" \
                       "$PROGRAMS/$name.c" -o $name -lrt
               done"#
        ))
        .ok();
        self
    }

    /// Lets every user into the folder, and installs there, since the build may be out of reach.
    pub fn open_to_all(self) -> Self {
        self.run("umask 022; chmod 755 .; farside install --prefix .").ok();
        self
    }

    /// Runs a script as root, with a loopback network, System V objects and a 1 MiB `/dev/shm` of
    /// its own. If that cannot be had, the test is skipped.
    pub fn run_contained(&self, script: &str) -> Option<Outcome> {
        let enter = r#"PATH=$PATH:/usr/sbin; ((EUID == 0)) || set -- sudo -n
            "$@" env PATH="$PATH" OUTER_NETWORK=$(readlink /proc/self/ns/net) \
                unshare --net --mount --ipc bash -eu"#;
        let setup = "ip link set lo up; mount -t sysfs sys /sys
            mount -t tmpfs -o size=1m shm /dev/shm";
        self.write("contained", &format!("{setup}\ntouch entered\n{script}"));
        let outcome = self.run(&format!("{enter} contained"));
        let has_run = self.path().join("entered").exists() || skip(outcome.stderr.trim());
        has_run.then_some(outcome)
    }

    /// Whether these commands exist. If not, the test is skipped.
    pub fn has(&self, commands: &str) -> bool {
        let found = self.run(&format!("PATH=$PATH:/usr/sbin; type {commands}"));
        found.status == 0 || skip(found.stderr.trim())
    }
}

/// Runs a script in a folder of its own.
pub fn sh(script: &str) -> Outcome {
    Shell::new().run(script)
}

pub fn is_full_matrix() -> bool {
    env::var("FULL_MATRIX").is_ok_and(|it| it == "1")
}

/// The settings for shared memory, and then for each network on TCP whose library is here.
pub fn fabrics() -> Vec<&'static str> {
    let libraries = sh("PATH=$PATH:/usr/sbin:/sbin; ldconfig -p").ok();
    let networks = [
        ("libfabric.so.1", "FARSIDE_FABRIC=ofi FARSIDE_RANKS_PER_NODE=2"),
        ("libucp.so.0", "FARSIDE_FABRIC=ucx FARSIDE_RANKS_PER_NODE=2"),
    ];
    let is_here = |(name, _): &(&str, _)| libraries.contains(name) || skip(&format!("no {name}"));
    let networks = networks.into_iter().filter(is_here).map(|(_, settings)| settings);
    ["FARSIDE_FABRIC=shm"].into_iter().chain(networks).collect()
}

/// One installation for all the tests that do not change it.
pub static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cli-prefix");
    let output = Command::new(FARSIDE).args(["install", "--prefix"]).arg(&prefix).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    prefix
});

/// Says why a test cannot run, which in CI is a failure. Returns false.
pub fn skip(reason: &str) -> bool {
    assert!(env::var_os("CI").is_none(), "cannot run: {reason}");
    // Written directly, since the harness hides what a passing test prints.
    _ = writeln!(io::stderr(), "skipped: {reason}");
    false
}
