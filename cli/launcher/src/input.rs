//! The ranks' standard input.

use std::io::{self, IsTerminal, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use rustix::io::Errno;

use crate::sys;

/// Which ranks read the launcher's standard input. The others find theirs empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stdin {
    /// This one.
    Rank(usize),
    /// Each gets a copy.
    All,
    /// None.
    Nobody,
}

/// Opens the standard input of each rank.
pub struct Inputs {
    readers: Stdin,
    /// The start of the input, once for each rank that has yet to start and may need a relay.
    starts: Mutex<Vec<Arc<Chunk>>>,
}

impl Inputs {
    pub fn new(readers: Stdin, ranks: usize) -> io::Result<Self> {
        let copies = match readers {
            Stdin::Rank(rank) if rank >= ranks => {
                let last = ranks.saturating_sub(1);
                let why = format!("input is to go to rank {rank}, but the last rank is {last}");
                return Err(io::Error::other(why));
            }
            Stdin::All => ranks,
            _ => 1,
        };
        Ok(Self { readers, starts: Mutex::new(vec![Arc::default(); copies]) })
    }

    /// A lone reader inherits our input, unless it is a terminal: that is for the foreground process
    /// group, which is ours. Otherwise a thread relays it.
    pub fn open(&self, rank: usize) -> io::Result<Stdio> {
        if self.readers != Stdin::All && self.readers != Stdin::Rank(rank) {
            return Ok(Stdio::null());
        } else if self.readers != Stdin::All && !io::stdin().is_terminal() {
            return Ok(Stdio::inherit());
        }
        let start = self.starts.lock().expect("popping does not panic").pop();
        let (reader, writer) = io::pipe()?;
        thread::Builder::new().spawn(|| relay(start, writer))?;
        Ok(reader.into())
    }
}

/// The input as a linked list, which the relay that is furthest ahead extends. So a rank that reads
/// slowly, or never, holds up no other.
#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    next: OnceLock<Option<Arc<Chunk>>>,
}

impl Drop for Chunk {
    /// Frees a long list without recursion.
    fn drop(&mut self) {
        while let Some(mut next) = self.next.take().flatten().and_then(Arc::into_inner) {
            self.next = std::mem::take(&mut next.next);
        }
    }
}

fn relay(mut position: Option<Arc<Chunk>>, mut to: io::PipeWriter) -> io::Result<()> {
    // In the background, a read now fails instead of stopping a job that may want no input.
    sys::mask_signals(libc::SIG_BLOCK, &[libc::SIGTTIN]);
    while let Some(chunk) = position {
        to.write_all(&chunk.bytes)?;
        position = chunk.next.get_or_init(read_chunk).clone();
    }
    Ok(())
}

fn read_chunk() -> Option<Arc<Chunk>> {
    let mut buffer = [0; 16 << 10];
    loop {
        match rustix::io::read(io::stdin(), &mut buffer) {
            Ok(length @ 1..) => {
                return Some(Arc::new(Chunk {
                    bytes: buffer[..length].into(),
                    next: OnceLock::new(),
                }));
            }
            Err(Errno::IO | Errno::AGAIN | Errno::INTR) => {
                thread::sleep(Duration::from_millis(200))
            }
            _ => return None,
        }
    }
}
