//! One destination of output: the launcher's standard output or error, or a file.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use super::Routing;
use super::merge::Merger;
use crate::sys;

pub enum Target<'a> {
    Stream(&'a mut (dyn Write + Send)),
    /// Opened for each write, so that a file for each rank costs no descriptor for each.
    File(PathBuf),
}

impl Target<'_> {
    /// Makes an empty file, and the folders that lead to it.
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let folders = path.parent().map_or(Ok(()), fs::create_dir_all);
        match folders.and_then(|()| File::create(&path)) {
            Ok(_) => Ok(Self::File(path)),
            Err(why) => Err(io::Error::other(format!("cannot create {}: {why}", path.display()))),
        }
    }

    fn write_all(&mut self, mut text: &[u8]) -> io::Result<()> {
        let to = match self {
            Self::Stream(to) => to,
            Self::File(path) => {
                return File::options().append(true).create(true).open(path)?.write_all(text);
            }
        };
        while !text.is_empty() {
            match to.write(text) {
                Ok(length) => text = &text[length..],
                // Whoever shares the file may have made it nonblocking.
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    thread::sleep(Duration::from_millis(1));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

pub struct Sink<'a> {
    target: Target<'a>,
    merger: Merger,
    labeller: Labeller<'a>,
    failure: Option<io::Error>,
}

impl<'a> Sink<'a> {
    pub fn new(target: Target<'a>, routing: &'a Routing) -> Self {
        let labeller = Labeller { routing, unfinished: None };
        Self { target, merger: Merger::default(), labeller, failure: None }
    }

    /// Takes one write of a rank.
    pub fn push(&mut self, rank: usize, bytes: &[u8]) {
        self.merger.push(rank, bytes, Instant::now());
    }

    pub fn needs_exact_order(&self) -> bool {
        self.merger.needs_exact_order()
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Writes what is due, and says when more will be.
    pub fn write_due(&mut self) -> Option<Instant> {
        self.write(Some(Instant::now()))
    }

    /// Writes the rest. Succeeds if all was written, or else nobody wanted more.
    pub fn finish(&mut self) -> io::Result<()> {
        self.write(None);
        match self.failure.as_ref().filter(|failure| failure.kind() != ErrorKind::BrokenPipe) {
            Some(cause) => Err(io::Error::other(format!("cannot write the job's output: {cause}"))),
            None => Ok(()),
        }
    }

    fn write(&mut self, now: Option<Instant>) -> Option<Instant> {
        let mut text = Vec::new();
        let due = self.merger.drain(now, |rank, bytes| self.labeller.add(rank, bytes, &mut text));
        if !text.is_empty() && self.failure.is_none() {
            self.failure = self.target.write_all(&text).err();
        }
        due
    }
}

/// Starts each line with its label, if labels are wanted.
struct Labeller<'a> {
    routing: &'a Routing,
    /// The rank whose line is written but not ended.
    unfinished: Option<usize>,
}

impl Labeller<'_> {
    fn add(&mut self, rank: usize, bytes: &[u8], text: &mut Vec<u8>) {
        let Routing { label, timestamps, .. } = self.routing;
        if label.is_none() && !timestamps {
            return text.extend(bytes);
        }
        // A line has one label, so ranks cannot share it.
        if self.unfinished.take_if(|owner| *owner != rank).is_some() {
            text.push(b'\n');
        }
        let time = timestamps.then(|| format!("[{}]", sys::local_time()));
        let prefix = String::from_iter(time.into_iter().chain(label.as_ref().map(|of| of(rank))));
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.unfinished.is_none() {
                text.extend(prefix.bytes());
            }
            text.extend(line);
            self.unfinished = (!line.ends_with(b"\n")).then_some(rank);
        }
    }
}
