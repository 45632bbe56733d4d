//! Merges the ranks' output, a whole line at a time.

use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes};

use crate::sys;

/// A longer line is passed on in pieces.
const LONGEST_LINE: usize = 1 << 20;
/// On a terminal, an unfinished line is shown after this long, since it may be a prompt.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
/// How long the ranks' own children may go on writing after the last rank has exited.
const STRAGGLER_GRACE: Duration = Duration::from_millis(200);

/// The standard output or error of one rank.
pub struct Stream {
    rank: usize,
    /// 0 for standard output, 1 for standard error.
    sink: usize,
    source: OwnedFd,
    unfinished: Vec<u8>,
    last_read: Instant,
}

impl Stream {
    /// A stream, and the end that the rank writes to. C buffers by line only for a `terminal`.
    pub fn open(rank: usize, sink: usize, terminal: bool) -> io::Result<(Self, OwnedFd)> {
        let (source, end) = match terminal.then(pseudo_terminal) {
            Some(Ok(ends)) => ends,
            _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        rustix::io::ioctl_fionbio(&source, true)?;
        Ok((Self { rank, sink, source, unfinished: Vec::new(), last_read: Instant::now() }, end))
    }

    /// Reads once and passes on the lines that this completes. Returns the bytes read.
    fn pump(&mut self, buffer: &mut [u8], sink: &mut Sink) -> Result<usize, Errno> {
        let length = rustix::io::read(&self.source, &mut *buffer)?;
        let whole = buffer[..length].iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        self.unfinished.extend(&buffer[..whole]);
        if whole > 0 || self.unfinished.len() >= LONGEST_LINE {
            self.flush(sink);
        }
        self.unfinished.extend(&buffer[whole..length]);
        self.last_read = Instant::now();
        Ok(length)
    }

    fn flush(&mut self, sink: &mut Sink) {
        sink.write(self.rank, &self.unfinished);
        self.unfinished.clear();
    }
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

/// Where the standard output, or error, of all ranks goes.
pub struct Sink<'a> {
    to: &'a mut (dyn Write + Send),
    label: bool,
    /// The rank whose line is written but not ended.
    open_line: Option<usize>,
    failure: Option<io::Error>,
}

impl<'a> Sink<'a> {
    pub fn new(to: &'a mut (dyn Write + Send), label: bool) -> Self {
        Self { to, label, open_line: None, failure: None }
    }

    /// Whether all was written, or else nobody wanted the rest.
    pub fn outcome(&self) -> io::Result<()> {
        match self.failure.as_ref().filter(|failure| failure.kind() != ErrorKind::BrokenPipe) {
            Some(cause) => Err(io::Error::other(format!("cannot write the job's output: {cause}"))),
            None => Ok(()),
        }
    }

    fn write(&mut self, rank: usize, text: &[u8]) {
        let Some(&last) = text.last() else { return };
        if self.open_line.take_if(|owner| *owner != rank).is_some() {
            self.write_all(b"\n");
        }
        if self.label {
            let mut labelled = Vec::new();
            for line in text.split_inclusive(|&byte| byte == b'\n') {
                if self.open_line.take().is_none() {
                    labelled.extend(format!("[{rank}] ").bytes());
                }
                labelled.extend(line);
            }
            self.write_all(&labelled);
        } else {
            self.write_all(text);
        }
        self.open_line = (last != b'\n').then_some(rank);
    }

    fn write_all(&mut self, mut text: &[u8]) {
        while !text.is_empty() && self.failure.is_none() {
            match self.to.write(text) {
                Ok(length) => text = &text[length..],
                // Whoever shares the file may have made it nonblocking.
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    thread::sleep(Duration::from_millis(1));
                }
                Err(error) => self.failure = Some(error),
            }
        }
    }
}

/// Forwards until every stream has ended, or the other end of `line` is closed. Then closes `line`.
pub fn forward(
    mut streams: Vec<Stream>,
    sinks: &[Mutex<Sink>; 2],
    terminal: bool,
    line: UnixStream,
) -> io::Result<()> {
    let sink_of = |stream: &Stream| sinks[stream.sink].lock().expect("writing does not panic");
    let mut buffer = vec![0; 64 << 10];
    let mut job_is_over = false;
    while !streams.is_empty() && !job_is_over {
        let prompting = terminal && streams.iter().any(|stream| !stream.unfinished.is_empty());
        let sources = streams.iter().map(|stream| PollFd::new(&stream.source, PollFlags::IN));
        let watched = sources.chain([PollFd::new(&line, PollFlags::IN)]);
        let ready = sys::wait_for_any(watched.collect(), prompting.then_some(PROMPT_DELAY))?;
        job_is_over = ready[streams.len()];
        let mut ready = ready.into_iter();
        streams.retain_mut(|stream| {
            let sink = &mut sink_of(stream);
            let open = ready.next() == Some(false)
                || matches!(stream.pump(&mut buffer, sink), Ok(1..) | Err(Errno::AGAIN));
            if !open || terminal && stream.last_read.elapsed() >= PROMPT_DELAY {
                stream.flush(sink);
            }
            // Closing the stream lets the rank see the failure as it would without a launcher.
            open && sink.failure.is_none()
        });
    }
    for mut stream in streams {
        // Bounded, since a process that has left the job may still be writing.
        let (sink, mut left) = (&mut sink_of(&stream), LONGEST_LINE);
        while let (1.., Ok(length @ 1..)) = (left, stream.pump(&mut buffer, sink)) {
            left = left.saturating_sub(length);
        }
        stream.flush(sink);
    }
    Ok(())
}

/// Waits a moment for [`forward`], which has the other end of `line`, to run out of streams.
pub fn await_end(line: &UnixStream) {
    _ = sys::wait_for_any(vec![PollFd::new(line, PollFlags::IN)], Some(STRAGGLER_GRACE));
}
