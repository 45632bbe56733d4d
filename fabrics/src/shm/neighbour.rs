//! Another rank of this node, and our mappings of its arena.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};
use farside_core::{Rank, Result, error};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Stat;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::arena::Arena;
use super::fd_socket::SocketName;
use super::header::Header;
use super::segments::{self, Segments};
use super::spare;
use crate::Job;

/// What a rank publishes so that its neighbours can find it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Address {
    pub(super) pid: libc::pid_t,
    descriptor: i32,
    /// The device and inode of its arena.
    file: [u64; 2],
    header: u64,
    pub(super) socket: SocketName,
}

impl Address {
    pub(super) fn new(arena: &Arena, header: *const u8, socket: SocketName) -> Result<Self> {
        let status = rustix::fs::fstat(arena.file())
            .map_err(|cause| error!(Other, "cannot inspect shared memory: {cause}"))?;
        Ok(Self {
            pid: std::process::id() as _,
            descriptor: arena.file().as_raw_fd(),
            file: [status.st_dev, status.st_ino],
            header: header.expose_provenance() as u64,
            socket,
        })
    }

    pub(super) fn is_arena(&self, file: &Stat) -> bool {
        self.file == [file.st_dev, file.st_ino]
    }

    /// [`Self::with_file`] for another file that the rank has open.
    pub(super) fn with_other_file<T>(
        self,
        descriptor: i32,
        file: [u64; 2],
        work: impl Fn(File) -> T,
    ) -> io::Result<T> {
        Self { descriptor, file, ..self }.with_file(work)
    }

    /// Runs `work` on the arena's file, which is closed again at once since descriptors are scarce.
    /// The kernel allows that to the same user only, and the owner need not take part.
    fn with_file<T>(&self, work: impl Fn(File) -> T) -> io::Result<T> {
        let path = format!("/proc/{}/fd/{}", self.pid, self.descriptor);
        // In another PID namespace the path may name anything, which must not even be opened.
        if !self.is_arena(&rustix::fs::stat(&path)?) {
            return Err(io::Error::other("that is another file"));
        }
        spare::lend(|| File::options().read(true).write(true).open(&path).map(&work))
    }
}

pub(super) struct Neighbour {
    rank: Rank,
    pub(super) address: Address,
    /// True of this rank itself, and of simulated ranks.
    pub(super) is_in_this_process: bool,
    pub(super) segments: Segments,
    header: usize,
    /// Our note of its mailbox's head.
    pub(super) seen_head: AtomicU64,
}

impl Neighbour {
    /// Reaches it through `/proc`.
    pub(super) fn open(job: &Job, rank: Rank, address: Address, own: &Address) -> Result<Self> {
        let in_own_table = rustix::fs::stat(format!("/proc/self/fd/{}", address.descriptor));
        let is_ours =
            address.file == own.file || in_own_table.is_ok_and(|it| address.is_arena(&it));
        if address.pid == own.pid && is_ours {
            let header = address.header as usize;
            let (segments, seen_head) = Default::default();
            return Ok(Self {
                rank,
                address,
                is_in_this_process: true,
                segments,
                header,
                seen_head,
            });
        }
        address.with_file(|file| Self::map(rank, address, file)).map_err(|cause| {
            match spare::is_shortage(&cause) {
                true => {
                    error!(
                        NoMem,
                        "cannot map the memory of rank {rank}: {cause}; raise `ulimit -n`"
                    )
                }
                false if cause.kind() == io::ErrorKind::NotFound && job.is_loose() => {
                    job.lost(rank, format_args!("rank {rank} has ended"))
                }
                false => error!(
                    Other,
                    "cannot open the memory of rank {rank} in /proc: {cause}. Either it has died, \
                     or it has changed its user or namespace since it started"
                ),
            }
        })?
    }

    /// Reaches it through its arena's `file`.
    pub(super) fn map(rank: Rank, address: Address, file: impl AsFd) -> Result<Self> {
        let (segments, seen_head): (Segments, _) = Default::default();
        let header = segments.map(file, segments::FIRST).map_err(|it| no_addresses(rank, it))?;
        let header = header.expose_provenance();
        Ok(Self { rank, address, is_in_this_process: false, segments, header, seen_head })
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: a header starts the arena. Our mapping of it lives as long as `self`; ranks in
        // this process keep theirs until all have left the job.
        unsafe { &*std::ptr::with_exposed_provenance(self.header) }
    }

    /// Waits until the last thread of its process, which is dying, has ended. That takes a moment, but a
    /// core dump or a debugger can draw it out, and then none of them runs either.
    pub(super) fn await_exit(&self) {
        let process = Pid::from_raw(self.address.pid).map(|it| pidfd_open(it, PidfdFlags::empty()));
        if let Some(Ok(process)) = process {
            let limit = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
            _ = poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&limit));
        }
    }

    /// Our address for the byte at `offset` of its arena, which it knows as `address`.
    pub(super) fn translate(&self, offset: usize, address: u64) -> Result<usize> {
        if self.is_in_this_process {
            return Ok(address as usize);
        }
        let map = || {
            let by_file = self.address.with_file(|file| self.segments.map(file, offset));
            by_file.unwrap_or_else(|_| self.segments.map_without_file(offset))
        };
        let ours = self.segments.address(offset).map_or_else(map, Ok);
        Ok(ours.map_err(|cause| no_addresses(self.rank, cause))?.expose_provenance())
    }
}

fn no_addresses(rank: Rank, cause: io::Error) -> farside_core::Error {
    error!(NoMem, "cannot map the memory of rank {rank}: {cause}; raise `ulimit -v`")
}
