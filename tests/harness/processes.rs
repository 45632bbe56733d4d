//! Real jobs: the test binary starts copies of itself, each of which runs just the calling test.

use std::cell::Cell;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fmt, thread};

use farside_core::Settings;
use farside_core::settings::FabricChoice;
use farside_fabrics::net::{self, Network};
use farside_fabrics::{Job, launch};

use super::{announce, time_limit, variable};

/// In a rank, says which of its test's jobs it belongs to.
const CALL: &str = "TEST_RANK_OF_CALL";
/// What each rank prints last, so that a job that never reached the body cannot pass.
const FAREWELL: &str = "this rank ran the whole body";

pub fn is_rank() -> bool {
    static IS_RANK: LazyLock<bool> = LazyLock::new(|| variable(CALL).is_some());
    *IS_RANK
}

/// In the test runner, numbers this call within its test. In a rank of this call, runs `body` and
/// exits. In a rank of a later call, returns `None`.
pub fn enter(body: &dyn Fn(Job, Option<Network>)) -> Option<usize> {
    thread_local!(static CALLS: Cell<usize> = const { Cell::new(0) });
    let call = CALLS.replace(CALLS.get() + 1);
    let Some(wanted) = variable(CALL) else { return Some(call) };
    if wanted != call.to_string() {
        return None;
    }
    let launcher = launch::connect().unwrap().into();
    let job = Job::join(launcher, Settings::from_env().unwrap(), "test").unwrap();
    let network = net::open(&job).unwrap();
    body(job, network);
    println!("{FAREWELL}");
    std::process::exit(0);
}

/// A job of real processes.
pub struct Processes {
    ranks: usize,
    settings: Vec<(String, String)>,
    needs_ofi: bool,
}

impl Processes {
    pub fn shm(ranks: usize) -> Self {
        Self::on("shm", ranks, ranks)
    }

    pub fn ofi(ranks: usize, per_node: usize) -> Self {
        Self { needs_ofi: true, ..Self::on("ofi", ranks, per_node) }
    }

    /// As the environment has it.
    pub fn given(ranks: usize) -> Self {
        let matters =
            |name: &str| ["FARSIDE_", "FI_", "UCX_"].iter().any(|it| name.starts_with(it));
        let settings = env::vars().filter(|(name, _)| matters(name)).collect();
        Self { ranks, settings, needs_ofi: false }
    }

    fn on(fabric: &str, ranks: usize, per_node: usize) -> Self {
        let settings = vec![
            ("FARSIDE_FABRIC".into(), fabric.into()),
            ("FARSIDE_RANKS_PER_NODE".into(), per_node.to_string()),
        ];
        Self { ranks, settings, needs_ofi: false }
    }

    #[track_caller]
    pub fn run(&self, call: usize) {
        let runner = thread::current();
        let test = runner.name().expect("the test runner names each thread after its test");
        if self.needs_ofi
            && let Err(why) = &*OFI
        {
            assert!(variable("CI").is_none_or(|it| it != "true"), "{self}: {why}");
            return announce(format_args!("{test} skips {self}: {why}"));
        }
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([test, "--exact", "--include-ignored", "--nocapture", "--quiet"]);
        command.envs(self.settings.iter().cloned()).env(CALL, call.to_string());
        let job = farside_launcher::Job::new(self.ranks, command).label(true);
        let output = job.timeout(time_limit()).output().unwrap();
        let finished = output.stdout.matches(FAREWELL).count();
        assert!(output.ending.success() && finished == self.ranks, "{self}: {output}");
    }
}

impl fmt::Display for Processes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} processes with", self.ranks)?;
        self.settings.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

/// Whether this machine can run libfabric, or why not.
static OFI: LazyLock<Result<(), String>> = LazyLock::new(|| {
    let listing = net::list_devices(&Settings::default()).into_iter();
    let found = listing.filter(|it| it.fabric == FabricChoice::Ofi).map(|it| it.devices).next();
    let devices = found.ok_or("this build has no libfabric")?.map_err(|why| why.to_string())?;
    let is_usable = devices.iter().any(|device| device.state.is_ok());
    is_usable.then_some(()).ok_or_else(|| "libfabric has no usable provider".into())
});
