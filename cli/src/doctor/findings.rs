//! What a rank finds out, in the form in which it travels to rank 0.

use farside_fabrics::Job;
use farside_fabrics::net::{self, Network};
use rustix::process::{Resource, getrlimit};

/// Below this, a limit on locked memory refuses ordinary windows.
const AMPLE_LOCKED_MEMORY: u64 = 1 << 30;

/// What one rank has to work with.
pub(super) struct Facts {
    pub host: String,
    /// Its fabric and device, and why those.
    pub device: String,
    pub locked_memory: String,
    /// What will slow or stop some programs, each with its cure.
    pub warnings: Vec<String>,
}

impl Facts {
    pub(super) fn of(job: &Job, network: Option<&Network>) -> Self {
        let device =
            network.map_or("no network".into(), |Network { fabric, .. }| match fabric.details() {
                "" => fabric.name().into(),
                details => format!("{}, {details}", fabric.name()),
            });
        let limit = getrlimit(Resource::Memlock).current;
        let locked_memory = limit.map_or("unlimited".into(), |it| format!("{} KiB", it / 1024));
        let mut warnings = Vec::new();
        match network.map(|it| it.capabilities.direct_transfers) {
            Some(true) if limit.is_some_and(|it| it < AMPLE_LOCKED_MEMORY) => warnings.push(format!(
                "A rank's windows cannot exceed its {locked_memory} of locked memory. Raise that with \
                 `ulimit -l unlimited`, with memlock in /etc/security/limits.conf, or with \
                 LimitMEMLOCK for the launcher's daemon."
            )),
            Some(false) => warnings.extend(over_sockets(job)),
            _ => {}
        }
        if job.is_oversubscribed() {
            warnings.push(format!(
                "{} ranks share {} cores, so they wait for each other's turns. Start fewer, or widen \
                 the launcher's CPU mask.",
                job.ranks_on_machine, job.cores
            ));
        }
        let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        if job.neighbours().size() > 1 && yama.is_ok_and(|scope| scope.trim() >= "2") {
            warnings.push(
                "Ranks may not copy each other's own memory, so long messages are slow. Set \
                 kernel.yama.ptrace_scope to 1."
                    .into(),
            );
        }
        let host = rustix::system::uname().nodename().to_string_lossy().into();
        Self { host, device, locked_memory, warnings }
    }

    pub(super) fn to_text(&self) -> String {
        let fields =
            [&self.host, &self.device, &self.locked_memory].into_iter().chain(&self.warnings);
        Vec::from_iter(fields.map(String::as_str)).join("\0")
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('\0').map(String::from);
        let (host, device, locked_memory) = (fields.next()?, fields.next()?, fields.next()?);
        Some(Self { host, device, locked_memory, warnings: fields.collect() })
    }
}

/// The warnings for a job whose traffic passes through the kernel.
fn over_sockets(job: &Job) -> Vec<String> {
    let why = match net::list_verbs_ports(&job.settings) {
        Err(why) => why.to_string(),
        Ok(ports) if ports.iter().any(|port| port.state.is_ok()) => {
            "it has one, but FARSIDE_FABRIC or another node rules it out; FARSIDE_FABRIC=verbs tells which".into()
        }
        Ok(ports) => {
            let reason = |it: net::Device| Some(format!("{}: {}", it.name, it.state.err()?));
            Vec::from_iter(ports.into_iter().filter_map(reason)).join("; ")
        }
    };
    let mut warnings = vec![format!("Traffic goes over TCP, and no RDMA device is used: {why}.")];
    if let Some(files) =
        getrlimit(Resource::Nofile).current.filter(|&it| it < 2 * job.size as u64 + 64)
    {
        warnings.push(format!(
            "Each peer takes file descriptors, and {files} are too few for all. Raise `ulimit -n`."
        ));
    }
    warnings
}

/// What a pair has measured, in seconds and in bytes a second.
#[derive(Clone, Copy, Default)]
pub(super) struct Speed {
    pub put: f64,
    pub fetch_add: f64,
    pub message: f64,
    pub bandwidth: f64,
}

/// How a pair's checks went, as one of the two sees it.
pub(super) enum Outcome {
    Passed(Speed),
    Failed(String),
    /// One of the two had lost another peer before.
    Skipped,
}

impl Outcome {
    pub(super) fn to_text(&self) -> String {
        match self {
            Self::Passed(it) => {
                format!("passed {} {} {} {}", it.put, it.fetch_add, it.message, it.bandwidth)
            }
            Self::Failed(why) => why.clone(),
            Self::Skipped => "skipped".into(),
        }
    }

    pub(super) fn parse(text: &str) -> Self {
        let numbers =
            text.strip_prefix("passed ").unwrap_or_default().split(' ').flat_map(str::parse);
        match *Vec::from_iter(numbers) {
            [put, fetch_add, message, bandwidth] => {
                Self::Passed(Speed { put, fetch_add, message, bandwidth })
            }
            _ if text == "skipped" => Self::Skipped,
            _ => Self::Failed(text.into()),
        }
    }

    /// The first rank's view, unless only the `second` saw a failure.
    pub(super) fn or(self, second: Self) -> Self {
        match (self, second) {
            (Self::Passed(_), failure @ Self::Failed(_)) => failure,
            (first, _) => first,
        }
    }
}
