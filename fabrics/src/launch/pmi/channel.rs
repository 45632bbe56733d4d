//! Requests and replies on a PMI-1 socket, shared by threads.
//!
//! A peer may need this rank's agent to fetch an address before it can reach a barrier that this
//! rank already waits in. So a barrier and one other request can be outstanding together, and
//! whichever thread reads the socket sorts the replies for both.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use farside_core::{Error, Result, error};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{SendFlags, send};

use super::wire::Reply;

const LONGEST_REPLY: u64 = 64 << 10;
const BARRIER_REPLY: &str = "barrier_out";

pub struct Channel {
    socket: Arc<File>,
    /// Held from a request to its reply. This and `Inbox::replies` are indexed by "is a barrier".
    turns: [Mutex<()>; 2],
    sending: Mutex<()>,
    inbox: Mutex<Inbox>,
    sorted: Condvar,
}

struct Inbox {
    /// Absent while a thread reads.
    reader: Option<BufReader<Arc<File>>>,
    replies: [Option<Reply>; 2],
}

impl Channel {
    pub fn new(socket: OwnedFd) -> Result<Self> {
        rustix::io::ioctl_fionbio(&socket, false).map_err(lost)?;
        let socket = Arc::new(File::from(socket));
        let inbox = Inbox { reader: Some(BufReader::new(socket.clone())), replies: [None, None] };
        Ok(Self {
            socket,
            turns: <_>::default(),
            sending: Mutex::new(()),
            inbox: Mutex::new(inbox),
            sorted: Condvar::new(),
        })
    }

    /// Sends `cmd=REQUEST` and waits for the successful reply called `reply`.
    pub fn call(&self, request: &str, reply: &str) -> Result<Reply> {
        let _turn = self.turns[usize::from(reply == BARRIER_REPLY)].lock();
        self.send(request)?;
        self.receive(reply)
    }

    pub fn barrier(&self) -> Result<()> {
        self.call("barrier_in", BARRIER_REPLY).map(drop)
    }

    /// [`Self::call`] for requests of several lines, of which only the last is answered.
    pub fn call_with(&self, requests: &[Vec<u8>], reply: &str) -> Result<Reply> {
        let _turn = self.turns[0].lock();
        requests.iter().try_for_each(|request| self.send_whole(request))?;
        self.receive(reply)
    }

    pub fn send(&self, request: &str) -> Result<()> {
        self.send_whole(format!("cmd={request}\n").as_bytes())
    }

    fn send_whole(&self, mut rest: &[u8]) -> Result<()> {
        let _sending = self.sending.lock();
        // Slurm takes whatever one read returns for one request, and drops the rest.
        while self.has_unread_request() && !self.linger(Duration::from_micros(100)) {}

        while !rest.is_empty() {
            let sent = retry_on_intr(|| send(&self.socket, rest, SendFlags::NOSIGNAL));
            rest = &rest[sent.map_err(lost)?..];
        }
        Ok(())
    }

    fn has_unread_request(&self) -> bool {
        let mut queued: libc::c_int = 0;
        // SAFETY: the socket is open, and this request writes one integer.
        let result = unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &mut queued) };
        result == 0 && queued > 0
    }

    pub fn receive(&self, command: &str) -> Result<Reply> {
        let mut inbox = self.inbox.lock();
        loop {
            if let Some(reply) = inbox.replies[usize::from(command == BARRIER_REPLY)].take() {
                return reply.expect(command);
            }
            let Some(mut reader) = inbox.reader.take() else {
                self.sorted.wait(&mut inbox);
                continue;
            };
            let reply = MutexGuard::unlocked(&mut inbox, || read_reply(&mut reader));
            inbox.reader = Some(reader);
            self.sorted.notify_all();
            let reply = reply?;
            let slot = usize::from(reply.is(BARRIER_REPLY));
            inbox.replies[slot] = Some(reply);
        }
    }

    /// Gives the server some time to hang up, and says whether it has.
    pub fn linger(&self, limit: Duration) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        poll(&mut socket, Timespec::try_from(limit).ok().as_ref()) == Ok(1)
    }
}

fn read_reply(reader: &mut impl BufRead) -> Result<Reply> {
    let mut line = Vec::new();
    match reader.take(LONGEST_REPLY).read_until(b'\n', &mut line).map_err(lost)? {
        0 => Err(lost(io::ErrorKind::UnexpectedEof)),
        _ => Reply::parse(&line),
    }
}

fn lost(cause: impl Into<io::Error>) -> Error {
    error!(Other, "lost the connection to the launcher: {}", cause.into())
}
