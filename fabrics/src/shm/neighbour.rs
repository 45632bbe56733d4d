//! Finding another rank of this node and mapping its arena.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};
use farside_core::progress::Bell;
use farside_core::{Rank, Result, error};

use super::arena::Arena;
use super::mailbox::Mailbox;
use super::segments::{self, Segments};
use super::spare;
use super::split::Split;
use super::tray::Tray;

/// The start of every arena. All zeros is its first state.
#[repr(C)]
pub(super) struct Lobby {
    /// Where the application's threads sleep.
    pub(super) bell: Bell,
    /// Where the agent sleeps.
    pub(super) agent: Bell,
    /// Kept apart from the bells, which every sender reads and few write.
    _gap: [u8; 128 - 2 * size_of::<Bell>()],
    /// How many of the application's threads are waiting in the library, and so poll.
    pub(super) attendants: AtomicU32,
    /// Whether the application has lately served requests without waiting for anything.
    pub(super) drops_in: AtomicBool,
    pub(super) split: Split,
    pub(super) tray: Tray,
    pub(super) mailbox: Mailbox,
}

/// What a rank publishes so that its neighbours can find it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    pub(super) pid: libc::pid_t,
    descriptor: i32,
    inode: u64,
    lobby: u64,
}

impl Card {
    pub(super) fn new(arena: &Arena, lobby: &Lobby) -> Result<Self> {
        let status = rustix::fs::fstat(arena.file())
            .map_err(|cause| error!(Other, "cannot inspect shared memory: {cause}"))?;
        Ok(Self {
            pid: std::process::id() as _,
            descriptor: arena.file().as_raw_fd(),
            inode: status.st_ino,
            lobby: std::ptr::from_ref(lobby).expose_provenance() as u64,
        })
    }
}

pub(super) struct Neighbour {
    rank: Rank,
    pub(super) card: Card,
    /// Whether it lives in this process, as this rank itself and simulated ranks do.
    in_process: bool,
    segments: Segments,
    lobby: usize,
    /// Our note of its mailbox's head.
    pub(super) seen_head: AtomicU64,
}

impl Neighbour {
    pub(super) fn attach(rank: Rank, card: Card, own: &Card) -> Result<Self> {
        let in_process = card.pid == own.pid
            && std::fs::metadata(format!("/proc/self/fd/{}", card.descriptor))
                .map_or(card.inode == own.inode, |file| file.ino() == card.inode);
        let (segments, seen_head) = Default::default();
        let mut neighbour = Self { rank, card, in_process, segments, lobby: 0, seen_head };
        neighbour.lobby = neighbour.translate(segments::FIRST, card.lobby)?;
        Ok(neighbour)
    }

    #[inline]
    pub(super) fn lobby(&self) -> &Lobby {
        // SAFETY: a lobby starts the arena. Our mapping of it lives as long as `self`; ranks in
        // this process keep theirs until all have left the job.
        unsafe { &*std::ptr::with_exposed_provenance(self.lobby) }
    }

    /// Our address for the byte at `offset` of its arena, which it knows as `address`.
    pub(super) fn translate(&self, offset: usize, address: u64) -> Result<usize> {
        if self.in_process {
            return Ok(address as usize);
        }
        let ours = match self.segments.address(offset) {
            Some(ours) => ours,
            None => self.map(offset)?,
        };
        Ok(ours.expose_provenance())
    }

    /// Maps a segment of its arena. The kernel allows that to the same user only, and the neighbour
    /// need not take part. The file is closed again at once, since descriptors are scarce.
    fn map(&self, offset: usize) -> Result<*mut u8> {
        let (rank, Card { pid, descriptor, inode, .. }) = (self.rank, self.card);
        let path = format!("/proc/{pid}/fd/{descriptor}");
        let mapped = spare::lend(|| {
            let file = File::options().read(true).write(true).open(&path)?;
            match file.metadata()?.ino() == inode {
                true => Ok(self.segments.map(file, offset)),
                false => Err(io::Error::other("that is another file")),
            }
        });
        mapped.map_err(|cause| match spare::is_shortage(&cause) {
            true => {
                error!(NoMem, "cannot map the memory of rank {rank}: {cause}; raise `ulimit -n`")
            }
            false => error!(
                Other,
                "cannot reach the memory of rank {rank} at {path}: {cause}. Either it has died, or \
                 it runs as another user or in another PID namespace; such ranks need \
                 FARSIDE_RANKS_PER_NODE=1"
            ),
        })?
    }
}
