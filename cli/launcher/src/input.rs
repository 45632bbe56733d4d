//! Standard input for rank 0.

use std::io::{self, IsTerminal, Write};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use rustix::io::Errno;

use crate::sys;

/// Our own input, or a relay if it is a terminal, which the ranks' process group may not read.
pub fn for_rank_0() -> io::Result<Stdio> {
    if !io::stdin().is_terminal() {
        return Ok(Stdio::inherit());
    }
    let (reader, writer) = io::pipe()?;
    thread::Builder::new().spawn(|| relay(writer))?;
    Ok(reader.into())
}

fn relay(mut to: io::PipeWriter) -> io::Result<()> {
    // In the background, a read now fails instead of stopping a job that may want no input.
    sys::mask_signals(libc::SIG_BLOCK, &[libc::SIGTTIN]);
    let mut buffer = [0; 4096];
    loop {
        match rustix::io::read(io::stdin(), &mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => to.write_all(&buffer[..length])?,
            Err(Errno::IO | Errno::AGAIN | Errno::INTR) => {
                thread::sleep(Duration::from_millis(200))
            }
            Err(error) => return Err(error.into()),
        }
    }
}
