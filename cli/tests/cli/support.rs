//! Commands with a time limit, installations, and the rule for skipping.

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
