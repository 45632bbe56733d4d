//! PMI-1, the text protocol of `farside run`, Hydra and Slurm's `pmi2` plugin.

pub(super) mod adopter;
mod channel;
mod services;
pub mod wire;

use std::env;
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use farside_core::{Rank, Result, ensure, error};
use parking_lot::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};

use super::{Launcher, Parent, Placement, Services};
use channel::Channel;

/// Servers read lines into buffers of this size, whatever they give as the limit on a value.
const LONGEST_LINE: usize = 1024;
/// A bound on what a confused server can make us collect.
const MOST_PIECES: usize = 1 << 20;

/// The server that has yet to be told that this rank has finalized, and the rank's process.
static FINISHED: Mutex<Option<(Arc<Channel>, u32)>> = Mutex::new(None);

pub struct Pmi {
    channel: Arc<Channel>,
    rank: Rank,
    size: usize,
    application: Option<usize>,
    store: String,
    longest_key: usize,
    longest_piece: usize,
    mapping: Option<String>,
}

/// If `PMI_FD` names an open socket, the process that made it, or 0 if that cannot be told.
pub fn inherited_server() -> Option<u32> {
    let fd: RawFd = variable("PMI_FD").ok()?;
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: `peer` is writable for `length` bytes.
    let status = unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    };
    (status == 0).then_some(peer.pid as u32)
}

impl Pmi {
    /// Connects over `PMI_FD`, which [`inherited_server`] has found open.
    pub fn over_inherited_socket() -> Result<Self> {
        // SAFETY: the descriptor is open, and the launcher opened it for us, who never close it.
        let inherited = unsafe { BorrowedFd::borrow_raw(variable("PMI_FD")?) };
        let socket = fcntl_setfd(inherited, FdFlags::CLOEXEC)
            .map_err(Into::into)
            .and_then(|()| inherited.try_clone_to_owned())
            .map_err(|cause| error!(Other, "cannot use PMI_FD: {cause}"))?;
        Self::over_socket(socket, variable("PMI_RANK")?, variable("PMI_SIZE")?)
    }

    pub fn over_socket(socket: OwnedFd, rank: Rank, size: usize) -> Result<Self> {
        Self::start(Channel::new(socket)?, rank, size)
    }

    /// Connects to `PMI_PORT`, as Hydra asks with `-pmi-port`.
    pub fn over_port() -> Result<Self> {
        let (address, id): (String, usize) = (variable("PMI_PORT")?, variable("PMI_ID")?);
        let socket = TcpStream::connect(&address)
            .and_then(|socket| socket.set_nodelay(true).map(|()| socket))
            .map_err(|cause| error!(Other, "cannot reach the launcher at {address}: {cause}"))?;
        let channel = Channel::new(socket.into())?;
        channel.call(&format!("initack pmiid={id}"), "initack")?;
        let size = channel.receive("set")?.field("size")?;
        let rank = channel.receive("set")?.field("rank")?;
        channel.receive("set")?;
        Self::start(channel, rank, size)
    }

    fn start(channel: Channel, rank: Rank, size: usize) -> Result<Self> {
        let plausible = rank < size && i32::try_from(size).is_ok();
        ensure!(plausible, Other, "the launcher calls this process rank {rank} of {size}");
        channel.call("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let limits = channel.call("get_maxes", "maxes")?;
        let store: String = channel.call("get_my_kvsname", "my_kvsname")?.field("kvsname")?;
        let application = channel.call("get_appnum", "appnum")?.field("appnum").ok();

        // The server's limits count a terminating zero.
        let longest_key = limits.field::<usize>("keylen_max")?.saturating_sub(1).min(255);
        let overhead = "cmd=put kvsname= key= value=\n\0".len() + store.len() + longest_key;
        let longest_value = limits.field::<usize>("vallen_max")?.saturating_sub(1);
        let longest_piece = longest_value.min(LONGEST_LINE.saturating_sub(overhead));
        ensure!(longest_piece > 0, Other, "the launcher's limits leave no room for a value");

        let mut pmi = Self {
            channel: Arc::new(channel),
            rank,
            size,
            application,
            store,
            longest_key,
            longest_piece,
            mapping: None,
        };
        let mapping = pmi.fetch("PMI_process_mapping").ok();
        pmi.mapping = mapping.filter(|text| wire::parse_mapping(text, 1).is_some());
        if pmi.mapping.is_none() {
            // Every rank got the same answer, so every rank comes here.
            pmi.put("hostname", rustix::system::uname().nodename().to_bytes())?;
            pmi.fence()?;
        }
        Ok(pmi)
    }

    /// Whether the server is Farside's, which takes further requests.
    fn is_ours(&self) -> bool {
        self.store.starts_with("farside")
    }

    /// Slurm's plugin names its store after the job and the step.
    fn is_slurms(&self) -> bool {
        let step = env::var("SLURM_STEP_ID");
        step.is_ok_and(|step| self.store.split_once('.').is_some_and(|(_, end)| end == step))
    }

    fn fetch(&self, key: &str) -> Result<String> {
        let request = format!("get kvsname={} key={key}", self.store);
        self.channel.call(&request, "get_result")?.field("value")
    }

    /// The server's key for one piece of a rank's value.
    fn piece_key(&self, rank: Rank, key: &str, piece: usize) -> Result<String> {
        let full = format!("{rank}-{piece}-{key}");
        let plain = key.bytes().all(|byte| byte.is_ascii_graphic() && !b"=;".contains(&byte));
        ensure!(plain && full.len() <= self.longest_key, Intern, "`{key}` is no valid PMI key");
        Ok(full)
    }
}

impl Launcher for Pmi {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn application(&self) -> Option<usize> {
        self.application
    }

    fn machines(&self) -> Result<Placement> {
        match self.mapping.as_ref().and_then(|text| wire::parse_mapping(text, self.size)) {
            Some(machines) => Ok(machines),
            None => Placement::try_by_name((0..self.size).map(|rank| self.get(rank, "hostname"))),
        }
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let text = wire::encode(value);
        for (index, start) in (0..text.len()).step_by(self.longest_piece).enumerate() {
            let key = self.piece_key(self.rank, key, index)?;
            let piece = &text[start..text.len().min(start + self.longest_piece)];
            let request = format!("put kvsname={} key={key} value={piece}", self.store);
            self.channel.call(&request, "put_result")?;
        }
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        self.channel.barrier()
    }

    fn absent_from_fence(&self) -> Option<Vec<Rank>> {
        // It lists runs of ranks, as `0-2,5-5`.
        let runs = self.is_ours().then(|| self.fetch("farside-absent"))?.ok()?;
        let run = |text: &str| {
            let (first, last) = text.split_once('-')?;
            Some(first.parse().ok()?..=last.parse::<Rank>().ok()?.min(self.size - 1))
        };
        Some(runs.split(',').filter_map(run).flatten().collect())
    }

    fn get(&self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        let mut text = String::new();
        for index in 0..MOST_PIECES {
            text += &self
                .fetch(&self.piece_key(rank, key, index)?)
                .map_err(|cause| error!(Other, "cannot fetch `{key}` of rank {rank}: {cause}"))?;
            if wire::is_whole(&text) {
                break;
            }
        }
        wire::decode(&text).ok_or_else(|| error!(Other, "`{key}` of rank {rank} arrived garbled"))
    }

    fn propose(&self, value: &[u8]) -> Result<Option<Vec<u8>>> {
        let request = format!("farside_propose value={}", wire::encode(value));
        let first = self
            .is_ours()
            .then(|| self.channel.call(&request, "proposal")?.field::<String>("value"));
        Ok(first.transpose()?.and_then(|text| wire::decode(&text)))
    }

    fn is_running(&self, rank: Rank) -> bool {
        self.is_ours()
            && self.channel.call(&format!("farside_running rank={rank}"), "running").is_ok()
    }

    fn universe_size(&self) -> Option<usize> {
        let reply = self.channel.call("get_universe_size", "universe_size").ok()?;
        reply.field("size").ok().filter(|&size| size >= self.size)
    }

    fn parent(&self) -> Option<Parent> {
        env::var_os("PMI_SPAWNED").filter(|value| value != "0")?;
        Parent::parse(&self.fetch(services::PARENT_KEY).ok()?)
    }

    fn services(&self) -> Result<&dyn Services> {
        if self.is_slurms() { adopter::services() } else { Ok(self) }
    }

    fn outlive_deaths(&self) {
        if !self.is_ours() {
            // Hydra sends it to the survivors, and by default it would end them.
            crate::signals::make_harmless(libc::SIGUSR1);
        }
    }

    fn finalize(&self) -> Result<()> {
        if self.is_ours() {
            return self.channel.call("finalize", "finalize_ack").map(drop);
        }
        // Other servers hang up at once, and a session may yet need them.
        extern "C" fn finalize_at_exit() {
            let finished = FINISHED.try_lock().and_then(|mut it| it.take());
            if let Some((channel, _)) =
                finished.filter(|(_, process)| *process == std::process::id())
            {
                _ = channel.call("finalize", "finalize_ack");
            }
        }
        *FINISHED.lock() = Some((Arc::clone(&self.channel), std::process::id()));
        // SAFETY: it only stores the handler. One that is added during the exit still runs.
        unsafe { libc::atexit(finalize_at_exit) };
        adopter::set_finalized(true)
    }

    fn resume(&self) -> Result<()> {
        if self.is_ours() {
            return self.channel.call("farside_resume", "resumed").map(drop);
        }
        *FINISHED.lock() = None;
        adopter::set_finalized(false)
    }

    fn loses_status(&self) -> bool {
        self.is_slurms()
    }

    fn abort(&self, status: i32) -> ! {
        // A server that saw the exit before the request would report a crash.
        if self.channel.send(&format!("abort exitcode={}", super::failing(status))).is_ok() {
            self.channel.linger(Duration::from_millis(500));
        }
        super::exit_aborted(status)
    }
}

fn variable<T: FromStr>(name: &str) -> Result<T> {
    let text = env::var(name).map_err(|_| error!(Other, "the launcher has not set {name}"))?;
    text.parse().map_err(|_| error!(Other, "the launcher has set {name} to `{text}`"))
}
