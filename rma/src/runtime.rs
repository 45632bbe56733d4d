//! One rank, from start-up to finish.

use std::sync::Arc;

use farside_core::{Result, Settings, settings};
use farside_fabrics::endpoint::Endpoint;
use farside_fabrics::launch::Launcher;
use farside_fabrics::net::{self, Network};
use farside_fabrics::shm::remote_fence;
use farside_fabrics::{Job, Start, launch, log, say};

use crate::check::{Checker, Log};
use crate::directory::Directory;
use crate::ending;
use crate::handlers::Handlers;
use crate::record::Recorder;

/// What all ranks of a job must have in common.
pub const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("PROTOCOL_DIGEST"), ")");

/// One rank's endpoint, and the windows that it serves.
pub struct Runtime {
    endpoint: Arc<Endpoint>,
    pub(crate) handlers: Arc<Handlers>,
    pub(crate) directory: Directory,
    pub(crate) checker: Option<Arc<Checker>>,
    recorder: Option<Arc<Recorder>>,
}

impl Runtime {
    /// Joins the job that started this process, or starts a job of one rank. The first `bootstrap_len`
    /// bytes of each rank's [`Endpoint::bootstrap`] are the caller's. Collective.
    pub fn start(bootstrap_len: usize) -> Result<Arc<Self>> {
        Self::start_as(Start::Together, bootstrap_len)
    }

    /// [`Self::start`] for a rank that may be the only one to start.
    pub fn start_as(start: Start, bootstrap_len: usize) -> Result<Arc<Self>> {
        // Before any library has started a thread.
        remote_fence::register();
        let launcher = Arc::<dyn Launcher>::from(launch::connect()?);
        if launcher.rank() == 0 {
            let unknown = |(name, _): (String, _)| settings::warn_if_unknown(&name);
            for warning in settings::environment().filter_map(unknown) {
                say(&warning);
            }
        }
        let mut settings = Settings::from_env()?;
        launcher.parent().inspect(|parent| parent.adapt(&mut settings));
        launch::watch_start(Arc::clone(&launcher), settings.stall_warning.0, || {
            let job = Job::join_as(start, Arc::clone(&launcher), settings, BUILD)?;
            let network = net::open(&job)?;
            Self::start_with(job, network, bootstrap_len)
        })
    }

    /// [`Self::start`] for a job and a network that the caller has set up.
    pub fn start_with(
        job: Job,
        network: Option<Network>,
        bootstrap_len: usize,
    ) -> Result<Arc<Self>> {
        log_choices(&job, network.as_ref());
        let recorder = Recorder::new(&job)?.map(Arc::new);
        let directory = Directory::after(bootstrap_len);
        let log = job.settings.check.then(|| directory.end().next_multiple_of(align_of::<Log>()));
        let endpoint =
            Endpoint::start(job, network, log.map_or(directory.end(), |at| at + size_of::<Log>()))?;
        let handlers = Arc::<Handlers>::default();
        endpoint.set_service(handlers.clone());
        endpoint.add_stall_handler(handlers.clone());
        if let Some(recorder) = recorder.clone() {
            endpoint.time_waits(move |what, since| recorder.note_wait(what, since));
        }
        let checker = log.map(|at| Checker::new(&endpoint, at));
        let runtime = Arc::new(Self { endpoint, handlers, directory, checker, recorder });
        if let Some(checker) = &runtime.checker {
            runtime.handlers.state.get_or_init(|| Arc::clone(&checker.state));
            // Unlike other requests, a query may be the first thing that a rank sends.
            runtime.endpoint.job().launcher.fence()?;
        }
        if runtime.endpoint.job().settings.survive {
            runtime.endpoint.watch_job()?;
        }
        Ok(runtime)
    }

    /// The checker, if `FARSIDE_CHECK` is on.
    #[inline]
    pub fn checker(&self) -> Option<&Checker> {
        self.checker.as_deref()
    }

    /// The recorder, if `FARSIDE_STATS` or `FARSIDE_TRACE` is on.
    pub fn recorder(&self) -> Option<&Recorder> {
        self.recorder.as_deref()
    }

    /// This rank's way to the others.
    #[inline]
    pub fn endpoint(&self) -> &Arc<Endpoint> {
        &self.endpoint
    }

    /// Leaves the job. Collective; pass a barrier of all ranks first.
    pub fn finish(&self) -> Result<()> {
        log!(self.endpoint.job(), Info, Start, "leaving the job");
        self.endpoint.finish()
    }

    /// Ends the whole job as a failure: with this exit status, or 1 in place of 0.
    pub fn abort(&self, status: i32) -> ! {
        let status = if status == 0 { 1 } else { status };
        ending::exit_together_if_needed(&self.endpoint, status);
        self.endpoint.job().launcher.abort(status)
    }

    /// Ends the whole job with this exit status, which may be success, once every rank has flushed
    /// its streams.
    pub fn exit(&self, status: i32) -> ! {
        ending::exit_together_if_needed(&self.endpoint, status);
        ending::flush_all_ranks(&self.endpoint);
        self.endpoint.job().launcher.abort(status)
    }
}

fn log_choices(job: &Job, network: Option<&Network>) {
    let (size, node, nodes) = (job.size, job.node_of(job.rank), job.node_count());
    let (system, process) = (rustix::system::uname(), std::process::id());
    let machine = system.nodename().to_string_lossy();
    log!(
        job,
        Info,
        Start,
        "Farside {BUILD}, {size} ranks; process {process} on {machine}, node {node} of {nodes}"
    );
    match network.map(|it| (it.fabric.name(), it.capabilities)) {
        None => log!(job, Info, Fabric, "shared memory only"),
        Some((name, capabilities)) => {
            log!(job, Info, Fabric, "{name} between nodes: {capabilities:?}");
            if !capabilities.hardware {
                log!(job, Warn, Fallback, "{name} is software, and needs the target's CPU");
            }
        }
    }
    let Job { ranks_on_machine: ranks, cores, .. } = *job;
    if ranks > cores {
        log!(job, Warn, Fallback, "{ranks} ranks outnumber {cores} cores, so waits hardly spin");
    }
    if !remote_fence::register() {
        log!(job, Warn, Fallback, "membarrier is denied, so atomics on shared memory take a lock");
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if !self.endpoint.is_lingering() {
            self.endpoint.stop_agents();
        }
    }
}
