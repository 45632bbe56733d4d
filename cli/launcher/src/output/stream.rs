//! Reads the ranks' writes in the order in which they were made.
//!
//! One pipe for all ranks would keep the order, but not say who wrote what, and lines written in
//! several calls could not be kept whole. So each rank has pipes of its own, in packet mode and with
//! room for one write. An edge-triggered `epoll` lists them in the order in which they filled, and
//! no rank can write again until we have read: that list is the order of the writes. A job that
//! writes a great deal, and in which order does not show, gets larger pipes for speed.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::pipe::{self, PIPE_BUF, PipeFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes};

use super::{Channel, Reader, Sinks};

/// The writes that a large pipe holds.
const LARGE_PIPE: usize = 64;
/// The most that is held back of one line.
const LONGEST_LINE: usize = 1 << 20;
/// C writes out a full buffer in whole pages, and Python and C++ within [`SLACK`] of this size.
const BUFFER: usize = 8192;
const SLACK: usize = 64;
/// Pages that are read further apart than this belong to different writes.
const ONE_WRITE: Duration = Duration::from_millis(100);
const EDGE: EventFlags = EventFlags::IN.union(EventFlags::ET);
/// The `epoll` key that is no stream's index.
const STOP: u64 = u64::MAX;

/// The standard output and error of some ranks.
pub struct Streams {
    epoll: OwnedFd,
    /// `None` once a stream has ended.
    all: Vec<Option<Stream>>,
}

struct Stream {
    rank: usize,
    channel: Channel,
    source: OwnedFd,
    /// How many writes the pipe holds.
    capacity: usize,
    /// The start of a line that is not passed on before the rank's next write.
    held: Vec<u8>,
    /// If the last reads were whole pages of text, their length in all and the time of the last.
    pages: Option<(usize, Instant)>,
}

impl Streams {
    pub fn new() -> io::Result<Self> {
        Ok(Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, all: Vec::new() })
    }

    /// Adds a stream, and returns the end that the rank writes to.
    pub fn open(&mut self, rank: usize, channel: Channel, sinks: &Sinks) -> io::Result<OwnedFd> {
        let terminal = sinks.reader == Reader::Terminal
            && channel == Channel::Stdout
            && sinks.route(rank, channel) == [channel as usize];
        let (source, end) = match terminal.then(pseudo_terminal) {
            Some(Ok(ends)) => ends,
            _ if sinks.reader == Reader::Afterwards => pipe::pipe_with(PipeFlags::CLOEXEC)?,
            _ => packet_pipe()?,
        };
        rustix::io::ioctl_fionbio(&source, true)?;
        epoll::add(&self.epoll, &source, EventData::new_u64(self.all.len() as u64), EDGE)?;
        self.all.push(Some(Stream {
            rank,
            channel,
            source,
            capacity: 1,
            held: Vec::new(),
            pages: None,
        }));
        Ok(end)
    }

    /// Forwards until every stream has ended, or the other end of `stop` is closed. Then closes
    /// `stop`.
    pub fn forward(mut self, sinks: &Sinks, stop: UnixStream) -> io::Result<()> {
        epoll::add(&self.epoll, stop.as_fd(), EventData::new_u64(STOP), EDGE)?;
        let mut buffer = vec![0; 64 << 10];
        let mut events = Vec::with_capacity(self.all.len() + 1);
        let (mut open, mut stopped) = (self.all.len(), false);
        while open > 0 && !stopped {
            let left = sinks.write_due().map(|due| due.saturating_duration_since(Instant::now()));
            let limit = left.and_then(|left| Timespec::try_from(left).ok());
            match epoll::wait(&self.epoll, spare_capacity(&mut events), limit.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            for key in events.drain(..).map(|event| event.data) {
                stopped |= key.u64() == STOP;
                let Some(slot @ Some(_)) = self.all.get_mut(key.u64() as usize) else { continue };
                if let Some(mut ended) = slot.take_if(|stream| !stream.serve(&mut buffer, sinks)) {
                    epoll::delete(&self.epoll, &ended.source)?;
                    ended.release(sinks);
                    open -= 1;
                } else if let Some(stream) = slot {
                    // Lists it again if there is more to read. If it is listed, it keeps its place.
                    epoll::modify(&self.epoll, &stream.source, key, EDGE)?;
                }
            }
        }
        for mut stream in self.all.into_iter().flatten() {
            // Bounded, since a process that has left the job may still be writing.
            let mut left = LONGEST_LINE;
            while let (1.., Ok(length @ 1..)) = (left, stream.read(&mut buffer, sinks)) {
                left = left.saturating_sub(length);
            }
            stream.release(sinks);
        }
        Ok(())
    }
}

impl Stream {
    /// Reads what one event announces. Returns whether the stream stays open.
    fn serve(&mut self, buffer: &mut [u8], sinks: &Sinks) -> bool {
        for _ in 0..self.capacity {
            match self.read(buffer, sinks) {
                Ok(1..) => {}
                Err(Errno::AGAIN) => break,
                _ => return false,
            }
        }
        let ordered = sinks.of(self.rank, self.channel).any(|sink| sink.needs_exact_order());
        let wanted = if ordered { 1 } else { LARGE_PIPE };
        // A pipe that is too full to shrink is tried again at its next event.
        if wanted != self.capacity
            && sinks.reader != Reader::Afterwards
            && resize(&self.source, wanted)
        {
            self.capacity = wanted;
        }
        // Closing the stream lets the rank see a failure as it would without a launcher.
        !sinks.of(self.rank, self.channel).any(|sink| sink.has_failed())
    }

    /// Reads one write, or one page of a longer one. Returns its length.
    fn read(&mut self, buffer: &mut [u8], sinks: &Sinks) -> Result<usize, Errno> {
        let length = rustix::io::read(&self.source, &mut *buffer)?;
        let bytes = &buffer[..length];
        let lines = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let is_cut = self.is_full_buffer(bytes, lines > 0);
        let hold = sinks.reader == Reader::Afterwards || is_cut && sinks.routes.len() > 1;
        let (now, later) = bytes.split_at(if hold { lines } else { length });
        self.held.extend(now);
        if !now.is_empty() || self.held.len() >= LONGEST_LINE {
            self.release(sinks);
        }
        self.held.extend(later);
        Ok(length)
    }

    /// Whether these bytes seem to end a buffer of text that was written out because it was full.
    /// The program did not flush its last line, and the rest of that may be minutes away.
    fn is_full_buffer(&mut self, bytes: &[u8], has_newline: bool) -> bool {
        let pages = self.pages.take().filter(|(_, read)| read.elapsed() < ONE_WRITE);
        let total = pages.map_or(0, |(length, _)| length) + bytes.len();
        if bytes.len() >= PIPE_BUF && has_newline && !bytes.contains(&0) {
            self.pages = Some((total, Instant::now()));
        }
        self.pages.is_some() || pages.is_some() && (total + SLACK) % BUFFER < 2 * SLACK
    }

    fn release(&mut self, sinks: &Sinks) {
        sinks.of(self.rank, self.channel).for_each(|mut sink| sink.push(self.rank, &self.held));
        self.held.clear();
    }
}

/// A pipe that holds one write. Some sandboxes have only plain pipes, which lose nothing but order.
fn packet_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let packets = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::DIRECT);
    let ends = packets.or_else(|_| pipe::pipe_with(PipeFlags::CLOEXEC))?;
    resize(&ends.0, 1);
    Ok(ends)
}

fn resize(pipe: &OwnedFd, writes: usize) -> bool {
    pipe::fcntl_setpipe_size(pipe, writes * rustix::param::page_size()).is_ok()
}

fn pseudo_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = pty::openpt(flags)?;
    pty::unlockpt(&ours)?;
    let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
    let mut modes = termios::tcgetattr(&theirs)?;
    modes.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    termios::tcsetwinsize(&theirs, termios::tcgetwinsize(io::stdout())?)?;
    Ok((ours, theirs))
}
