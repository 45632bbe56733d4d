//! What a launcher does for a job that grows: it starts further jobs, and keeps published names.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use farside_core::settings::Reach;
use farside_core::{Result, Settings, ensure, error};

use crate::Job;
use crate::port_name::PortName;

/// A launcher's services. Any thread may call them.
pub trait Services: Sync {
    /// Starts one job of these programs. Returns a number for [`Self::is_spawn_running`].
    fn spawn(&self, programs: &[Program], parent: Parent) -> Result<usize>;

    /// False if the job is known to have ended.
    fn is_spawn_running(&self, _spawn: usize) -> bool {
        true
    }

    /// Publishes `port` as `service`, for this job, its parents and their children.
    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()>;

    /// Withdraws a name.
    fn unpublish(&self, service: &[u8]) -> Result<()>;

    /// The port that is published as `service`.
    fn look_up(&self, service: &[u8]) -> Result<Vec<u8>>;
}

/// Some ranks of a job to spawn.
pub struct Program {
    /// How many.
    pub ranks: usize,
    /// An absolute path.
    pub executable: PathBuf,
    /// Those after its name.
    pub arguments: Vec<OsString>,
    /// Where they start.
    pub folder: PathBuf,
    /// Where a launcher of several machines should put them.
    pub host: Option<String>,
}

impl Program {
    /// Finds `command` from the `folder` in which it will run or from ours, and a bare name also in
    /// `search` and `PATH`. Some launchers end the whole job if they cannot find a program.
    pub fn locate(command: &Path, folder: Option<&str>, search: Option<&str>) -> Result<Self> {
        let here = env::current_dir().map_err(|why| error!(Spawn, "no working folder: {why}"))?;
        let folder = folder.map_or(here.clone(), |folder| here.join(folder));
        ensure!(folder.is_dir(), Spawn, "{} is no folder", folder.display());
        let is_bare = !command.as_os_str().as_encoded_bytes().contains(&b'/');
        let path = env::var_os("PATH").filter(|_| is_bare);
        let searched = search.into_iter().flat_map(env::split_paths);
        let mut places = searched
            .chain(path.iter().flat_map(env::split_paths))
            .chain([folder.clone(), here.clone()]);
        let can_run = |file: &PathBuf| {
            file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        let executable =
            places.find_map(|place| Some(here.join(place).join(command)).filter(can_run));
        let executable = executable
            .ok_or_else(|| error!(Spawn, "there is no executable {}", command.display()))?;
        Ok(Self { ranks: 1, executable, arguments: Vec::new(), folder, host: None })
    }
}

/// What a spawned job needs to know of the one that has spawned it.
#[derive(Clone, Copy)]
pub struct Parent {
    /// Where it waits for its children.
    pub port: PortName,
    /// What the children need in order to reach all its ranks.
    reach: Reach,
}

impl Parent {
    const REACHES: [Reach; 3] = [Reach::Job, Reach::Machine, Reach::Network];

    /// `job`, which waits at `port`.
    pub fn new(job: &Job, port: PortName) -> Self {
        let reach = match (job.needs_network(), job.is_on_one_machine()) {
            (false, _) => Reach::Job,
            (true, true) => Reach::Machine,
            (true, false) => Reach::Network,
        };
        Self { port, reach }
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let (reach, port) = text.split_once(',')?;
        let reach = Self::REACHES.into_iter().find(|it| it.word() == reach)?;
        Some(Self { port: PortName::parse(port)?, reach })
    }

    /// Makes a child start the fabrics that its parent has.
    pub fn adapt(self, settings: &mut Settings) {
        settings.reach = self.reach;
        if self.reach == Reach::Job {
            // No pretend node could reach a parent that has shared memory alone.
            settings.ranks_per_node = None;
        }
    }
}

impl fmt::Display for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.reach.word(), self.port)
    }
}
