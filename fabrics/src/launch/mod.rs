//! The launcher's services: who we are, where the others run, and a store for start-up data.

mod claim;
mod placement;
mod pmi;
mod pmix;
mod services;
mod singleton;
mod stall;

use std::env;

use farside_core::{Rank, Result, ensure, error};
use rustix::process::Pid;

pub use placement::Placement;
pub use pmi::wire as pmi_wire;
pub use services::{Parent, Program, Services};
pub use singleton::Singleton;
pub use stall::watch_start;

/// One rank's line to whatever started the job. Any thread may call it.
pub trait Launcher: Send + Sync {
    /// This process's rank.
    fn rank(&self) -> Rank;
    /// The number of ranks in the job.
    fn size(&self) -> usize;
    /// Which of the job's programs this rank runs, if the launcher says.
    fn application(&self) -> Option<usize>;
    /// Which ranks share a machine.
    fn machines(&self) -> Result<Placement>;
    /// Publishes a value of any length under this rank and `key`.
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;
    /// Waits for every rank, after which all that they have published can be read.
    fn fence(&self) -> Result<()>;
    /// The ranks that are not in a fence now, if the launcher can tell.
    fn absent_from_fence(&self) -> Option<Vec<Rank>> {
        None
    }
    /// Fetches what `rank` published under `key` before an earlier fence.
    fn get(&self, rank: Rank, key: &str) -> Result<Vec<u8>>;
    /// The value of the job's first rank to call this, if the launcher can tell. Such a launcher lets
    /// [`Self::get`] read what has been published without a fence.
    fn propose(&self, _value: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Whether `rank` is known not to have exited.
    fn is_running(&self, _rank: Rank) -> bool {
        false
    }

    /// How many processes could usefully run, this job's included, if the launcher says.
    fn universe_size(&self) -> Option<usize> {
        None
    }

    /// What the job that spawned this one has left for it.
    fn parent(&self) -> Option<Parent> {
        None
    }

    /// Who starts further jobs and keeps names for this one.
    fn services(&self) -> Result<&dyn Services> {
        pmi::adopter::services()
    }

    /// Prepares this rank for the way in which the launcher announces a death.
    fn outlive_deaths(&self) {}

    /// Tells the launcher that this rank ends in good order.
    fn finalize(&self) -> Result<()>;

    /// Undoes [`Self::finalize`].
    fn resume(&self) -> Result<()> {
        Ok(())
    }
    /// Whether [`Self::abort`] loses the status, because the job's is that of the ranks that it kills.
    fn loses_status(&self) -> bool {
        false
    }
    /// Ends the whole job with this exit status.
    fn abort(&self, status: i32) -> !;
}

/// Variables in which launchers say how to reach them.
const SERVERS: [&str; 3] = ["PMI_FD", "PMI_PORT", "PMIX_NAMESPACE"];
/// Variables in which launchers give the number of processes that they started together.
const JOB_SIZES: [&str; 4] =
    ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PALS_LOCAL_SIZE"];

/// Connects to whatever started this process. With no launcher, the job is this process alone.
///
/// A launcher serves each rank once, so under one a second call is an error.
pub fn connect() -> Result<Box<dyn Launcher>> {
    ensure!(!claim::is_held(), Other, "this process has already joined its job, and cannot rejoin");
    let mut started_by_a_rank = false;
    let mut offered = |variables: &[&str], server| {
        let present = env::var_os(variables[0]).is_some();
        let taken = present && claim::is_held_by_ancestor(variables, server);
        started_by_a_rank |= taken;
        present && !taken
    };

    // Launchers nest, and each leaves its variables to the next. An open socket is the surest
    // sign of the innermost one, and a closed one counts only if there is nothing else.
    let server = pmi::inherited_server();
    let pmi_fd = offered(&["PMI_FD", "PMI_RANK"], server);
    let launcher: Box<dyn Launcher> = if pmi_fd && server.is_some() {
        Box::new(pmi::Pmi::over_inherited_socket()?)
    } else if offered(&["PMI_PORT", "PMI_ID"], None) {
        Box::new(pmi::Pmi::over_port()?)
    } else if offered(&["PMIX_NAMESPACE", "PMIX_RANK"], None) {
        Box::new(pmix::Pmix::connect()?)
    } else {
        if !started_by_a_rank {
            ensure_alone(pmi_fd)?;
        }
        return Ok(Box::new(Singleton::default()));
    };
    claim::hold()?;
    Ok(launcher)
}

/// Whether a launcher started this process, even one that it cannot talk to.
pub fn is_launched() -> bool {
    SERVERS.iter().any(|name| env::var_os(name).is_some()) || announced_size().is_some()
}

/// The process that started this machine's ranks, behind any wrapper scripts.
pub(crate) fn process() -> Option<Pid> {
    // Process 1 also adopts orphans, so it must show that it is a launcher.
    let serves = |pid| pmi::inherited_server() == Some(pid) || pmix::library_of(pid).is_some();
    let pid = claim::launcher(&SERVERS).filter(|&pid| pid != 1 || serves(pid))?;
    Pid::from_raw(pid as i32)
}

/// How many cores the ranks of this machine have between them.
pub(crate) fn cores() -> usize {
    // The launcher may have bound each rank to a few cores of its own, so ask for its mask.
    let launcher = claim::launcher(&SERVERS).and_then(|pid| Pid::from_raw(pid as i32));
    // SAFETY: `sysconf` has no preconditions.
    let online = |_| unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as usize;
    rustix::thread::sched_getaffinity(launcher).map_or_else(online, |mask| mask.count() as usize)
}

/// The variable that says that this process is one of several, and how many.
fn announced_size() -> Option<(&'static str, usize)> {
    let size = |name| env::var(name).ok()?.parse::<usize>().ok().filter(|&size| size > 1);
    JOB_SIZES.into_iter().find_map(|name| Some((name, size(name)?)))
}

/// Refuses to run as one of several jobs of one rank, which would give wrong answers quietly.
fn ensure_alone(lost_pmi_fd: bool) -> Result<()> {
    let Some((name, size)) = announced_size() else { return Ok(()) };
    let cause = if lost_pmi_fd {
        "the socket that PMI_FD names is not open; a program between the launcher and this one \
         must pass that descriptor on"
    } else {
        "its launcher offers neither PMI-1 nor PMIx; use `srun --mpi=pmi2`, `srun --mpi=pmix`, \
         `mpiexec` or `farside run`"
    };
    Err(error!(Other, "this process is one of {size} ({name}), but {cause}"))
}

/// Ends this process without running exit handlers, which may call the library again. A failure
/// that the shell would read as success becomes 1.
pub fn exit_aborted(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(failing(status)) }
}

fn failing(status: i32) -> i32 {
    if status != 0 && status as u8 == 0 { 1 } else { status }
}
