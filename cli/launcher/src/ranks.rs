//! The ranks' processes.
//!
//! They share a process group of their own, so that one signal reaches their children too. None is
//! reaped before the job is over, so no process id that we signal can have gone to another.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::LazyLock;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitId, WaitIdOptions};
use rustix::thread::CpuSet;

use crate::binding::{self, Bind};
use crate::input::Inputs;
use crate::output::{Channel, Sinks, Streams};
use crate::topology::{Cpus, Topology};
use crate::{Job, Origin, sys};

/// The descriptor limit that this process started with, and that ranks start with.
static DESCRIPTOR_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| process::getrlimit(Resource::Nofile));

/// How a rank's process ended.
#[derive(Clone, Copy)]
pub enum Exit {
    Status(u8),
    Signal(i32),
}

/// Our descriptors for a range of ranks, all of which one thread polls.
pub struct Shard {
    pub connections: Vec<Connection>,
    pub streams: Streams,
    /// With rank 0: has the kernel kill the job when it closes.
    pub kill_on_close: Option<[UnixStream; 2]>,
}

/// Our descriptors for controlling one rank.
pub struct Connection {
    pub rank: usize,
    /// Carries PMI, until either side hangs up.
    pub socket: Option<UnixStream>,
    /// Becomes readable when the rank exits. An old kernel gives none.
    pub pidfd: Option<OwnedFd>,
}

impl Connection {
    /// What the rank has sent, if anything.
    pub fn receive<'a>(&mut self, buffer: &'a mut [u8]) -> &'a [u8] {
        match self.socket.as_ref().map(|socket| recv(socket, &mut *buffer, RecvFlags::DONTWAIT)) {
            Some(Ok((length @ 1.., _))) => return &buffer[..length],
            Some(Err(Errno::AGAIN)) => {}
            _ => self.socket = None,
        }
        &[]
    }

    /// A rank that has died or does not read its replies is dropped, never waited for.
    pub fn send(&mut self, text: String) {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let fails = |socket: &mut _| send(socket, text.as_bytes(), flags) != Ok(text.len());
        self.socket.take_if(|socket| !text.is_empty() && fails(socket));
    }
}

/// What it takes to start any rank of a job.
pub struct Spawner<'a> {
    job: &'a Job,
    size: usize,
    inputs: Inputs,
    /// For each rank, or empty if the job is not bound.
    cpus: Vec<Cpus>,
    /// Each rank finds its socket under this number, which is low and hides nothing inherited.
    pmi_slot: File,
}

impl<'a> Spawner<'a> {
    pub fn new(job: &'a Job) -> io::Result<Self> {
        let (placement, size) = (&job.placement, job.size());
        let is_plain =
            placement.bind == Bind::None && placement.cores.is_none() && !placement.report;
        let cpus = if is_plain { Vec::new() } else { placement.plan(Topology::allowed(), size)? };
        if placement.report {
            for (rank, cpus) in cpus.iter().map(|cpus| binding::describe(cpus)).enumerate() {
                _ = writeln!(io::stderr(), "farside: rank {rank} bound to CPUs {cpus}");
            }
        }
        let inputs = Inputs::new(job.stdin, size)?;
        Ok(Self { job, size, inputs, cpus, pmi_slot: File::open("/dev/null")? })
    }

    /// Starts the ranks that follow those in `all`. They die if the calling thread ends.
    pub fn start(&self, ranks: Range<usize>, all: &mut Ranks, sinks: &Sinks) -> io::Result<Shard> {
        let mut shard =
            Shard { connections: Vec::new(), streams: Streams::new()?, kill_on_close: None };
        let first = match self.job.origin {
            Origin::Launched => 0,
            Origin::Spawned { first } => first,
            Origin::Adopted => {
                shard.connections.push(all.adopt_parent()?);
                return Ok(shard);
            }
        };
        for (rank, (_, template)) in self.job.ranks().enumerate().take(ranks.end).skip(ranks.start)
        {
            let (socket, their_socket) = UnixStream::pair()?;
            let mut command = copy(template);
            if first > 0 {
                command.env("PMI_SPAWNED", "1")
            } else {
                command.env_remove("PMI_SPAWNED")
            };
            command
                .env("PMI_FD", self.pmi_slot.as_raw_fd().to_string())
                .env("PMI_RANK", rank.to_string())
                .env("PMI_SIZE", self.size.to_string())
                .stdin(self.inputs.open(rank)?)
                .stdout(shard.streams.open(first + rank, Channel::Stdout, sinks)?)
                .stderr(shard.streams.open(first + rank, Channel::Stderr, sinks)?)
                .process_group(all.children.first().map_or(0, |leader| leader.id() as i32));
            let setup = sys::RankSetup {
                socket: their_socket,
                slot: self.pmi_slot.as_raw_fd(),
                cpus: self.cpus.get(rank).map(|cpus| cpu_set(cpus)),
                descriptor_limit: *DESCRIPTOR_LIMIT,
            };
            let child = setup.spawn(command).map_err(|cause| cannot_start(template, &cause))?;
            let pid = Pid::from_child(&child);
            all.children.push(child);
            if rank == 0 {
                shard.kill_on_close = Some(sys::kill_group_on_close(pid)?);
            }
            let pidfd = process::pidfd_open(pid, PidfdFlags::empty()).ok();
            shard.connections.push(Connection { rank, socket: Some(socket), pidfd });
        }
        Ok(shard)
    }
}

/// Dropping this kills and reaps whatever is left of the job.
#[derive(Default)]
pub struct Ranks {
    children: Vec<Child>,
    /// The process that started this one, if it is the only rank.
    adopted: Option<Pid>,
}

impl Ranks {
    fn adopt_parent(&mut self) -> io::Result<Connection> {
        self.adopted = process::getppid();
        let pidfd = self.adopted.and_then(|pid| process::pidfd_open(pid, PidfdFlags::empty()).ok());
        let socket = Some(io::stdin().as_fd().try_clone_to_owned()?.into());
        Ok(Connection { rank: 0, socket, pidfd })
    }
    /// Whether the rank has begun to exit. The kernel marks that before it takes anything apart.
    pub fn is_exiting(&self, rank: usize) -> bool {
        let flags = || {
            let stat = fs::read(format!("/proc/{}/stat", self.children.get(rank)?.id())).ok()?;
            let after_name = stat.rsplit(|&byte| byte == b')').next()?;
            str::from_utf8(after_name).ok()?.split_whitespace().nth(6)?.parse::<u32>().ok()
        };
        flags().is_some_and(|flags| flags & libc::PF_EXITING as u32 != 0)
    }

    /// How the rank ended, if it has.
    pub fn exit(&self, rank: usize) -> io::Result<Option<Exit>> {
        if rank >= self.children.len() {
            // Only its own parent learns its status.
            return Ok((process::getppid() != self.adopted).then_some(Exit::Status(0)));
        }
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = process::waitid(WaitId::Pid(Pid::from_child(&self.children[rank])), options)?;
        Ok(status.and_then(|status| {
            let exited = status.exit_status().map(|status| Exit::Status(status as u8));
            exited.or(status.terminating_signal().map(Exit::Signal))
        }))
    }

    /// Signals each process of the job once.
    pub fn signal(&self, signal: Signal) {
        // The first rank leads the job's group. Others, such as `timeout`, may start their own.
        for child in &self.children {
            _ = process::kill_process_group(Pid::from_child(child), signal);
        }
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        for child in &mut self.children {
            _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Raises our limit on descriptors as far as it goes, and returns it.
pub fn raise_descriptor_limit() -> io::Result<usize> {
    let most = DESCRIPTOR_LIMIT.maximum;
    process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    Ok(most.map_or(usize::MAX, |most| most as usize))
}

fn cpu_set(cpus: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    set
}

/// A command for `program` that sets and removes the variables that `template` does.
pub fn with_variables_of(template: &Command, program: &OsStr) -> Command {
    let mut command = Command::new(program);
    for (name, value) in template.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

fn copy(template: &Command) -> Command {
    let mut command = with_variables_of(template, template.get_program());
    command.args(template.get_args());
    if let Some(folder) = template.get_current_dir() {
        command.current_dir(folder);
    }
    command
}

fn cannot_start(command: &Command, cause: &io::Error) -> io::Error {
    let program = command.get_program().display();
    let place = command.get_current_dir().map(|folder| format!(" in {}", folder.display()));
    let place = place.unwrap_or_default();
    io::Error::new(cause.kind(), format!("cannot start {program}{place}: {cause}"))
}
