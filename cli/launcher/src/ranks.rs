//! The ranks' processes.
//!
//! They share a process group of their own, so that one signal reaches their children too. None is
//! reaped before the job is over, so no process id that we signal can have gone to another.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitId, WaitIdOptions};

use crate::output::Stream;
use crate::{Job, binding, sys};

/// The descriptor limit that this process started with, and that ranks start with.
static DESCRIPTOR_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| process::getrlimit(Resource::Nofile));

/// How a rank's process ended.
#[derive(Clone, Copy)]
pub enum Exit {
    Status(u8),
    Signal(i32),
}

/// Dropping this kills and reaps whatever is left of the job.
#[derive(Default)]
pub struct Ranks {
    children: Vec<Child>,
    exit_notices: Vec<OwnedFd>,
    tripwire: Option<[UnixStream; 2]>,
}

impl Ranks {
    /// Starts every rank, and returns our ends of their PMI sockets and their output.
    pub fn start(
        job: &Job,
        stdin: Stdio,
        terminal: bool,
    ) -> io::Result<(Self, Vec<UnixStream>, Vec<Stream>)> {
        let size = job.programs.iter().fold(0, |size, program| program.ranks.saturating_add(size));
        let spare_descriptors = make_room(size)?;
        let cpus = if job.bind && size > 1 { binding::plan(size) } else { Vec::new() };
        // Each rank finds its socket under this number, which is low and hides nothing inherited.
        let pmi_slot = File::open("/dev/null")?;
        let mut stdin = Some(stdin);
        let (mut ranks, mut sockets, mut streams) = (Self::default(), Vec::new(), Vec::new());
        for (rank, (_, template)) in job.ranks().enumerate() {
            let (socket, their_socket) = UnixStream::pair()?;
            let (stdout, their_stdout) = Stream::open(rank, 0, terminal)?;
            let (stderr, their_stderr) = Stream::open(rank, 1, false)?;
            let mut command = copy(template);
            command
                .env("PMI_FD", pmi_slot.as_raw_fd().to_string())
                .env("PMI_RANK", rank.to_string())
                .env("PMI_SIZE", size.to_string())
                .stdin(stdin.take().unwrap_or_else(Stdio::null))
                .stdout(their_stdout)
                .stderr(their_stderr)
                .process_group(ranks.children.first().map_or(0, |leader| leader.id() as i32));
            let setup = sys::RankSetup {
                socket: their_socket,
                slot: pmi_slot.as_raw_fd(),
                cpus: cpus.get(rank).copied(),
                descriptor_limit: *DESCRIPTOR_LIMIT,
            };
            let child = setup.spawn(command).map_err(|cause| cannot_start(template, &cause))?;
            let pid = Pid::from_child(&child);
            ranks.children.push(child);
            if rank == 0 {
                ranks.tripwire = Some(sys::kill_group_on_close(pid)?);
            }
            sockets.push(socket);
            streams.extend([stdout, stderr]);
        }
        if spare_descriptors >= size {
            let open = |child| process::pidfd_open(Pid::from_child(child), PidfdFlags::empty());
            let notices: Result<_, Errno> = ranks.children.iter().map(open).collect();
            ranks.exit_notices = notices.unwrap_or_default();
        }
        Ok((ranks, sockets, streams))
    }

    pub fn len(&self) -> usize {
        self.children.len()
    }

    /// What becomes readable when the rank exits. An old kernel or a tight limit leaves us none.
    pub fn exit_notice(&self, rank: usize) -> Option<&OwnedFd> {
        self.exit_notices.get(rank)
    }

    /// How the rank ended, if it has.
    pub fn exit(&self, rank: usize) -> io::Result<Option<Exit>> {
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

/// Raises our descriptor limit, and returns how many are left once every rank has its three.
fn make_room(ranks: usize) -> io::Result<usize> {
    const OUR_OWN: usize = 24;
    let most = DESCRIPTOR_LIMIT.maximum;
    process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let most = most.map_or(usize::MAX, |most| most as usize);
    let needed = ranks.saturating_mul(3).saturating_add(OUR_OWN);
    most.checked_sub(needed).ok_or_else(|| {
        io::Error::other(format!(
            "{ranks} ranks need {needed} open files, but the hard limit (ulimit -Hn) is {most}"
        ))
    })
}

fn copy(template: &Command) -> Command {
    let mut command = Command::new(template.get_program());
    command.args(template.get_args());
    for (name, value) in template.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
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
