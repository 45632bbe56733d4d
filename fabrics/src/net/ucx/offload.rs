//! Finding out what UCX leaves to the NIC.
//!
//! UCX emulates what a device lacks, and has no call that says when. So one worker operates on
//! another's memory through the device while nobody progresses the other: whatever completes did
//! not need the target's CPU.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use farside_core::{Result, ensure};

use super::context::Context;
use super::worker::Worker;
use crate::Secret;
use crate::contract::{Atomic, AtomicOp, Completion, Piece, Posted, RemoteAddress};
use crate::net::liveness::Monitor;
use crate::net::pages::Pages;
use crate::net::serial::{Driver, Engine};

/// A NIC answers in microseconds. Mistaking one for software costs only speed.
const WITHOUT_TARGET: Duration = Duration::from_millis(20);
/// Time enough to connect, even on an emulated machine.
const WITH_TARGET: Duration = Duration::from_secs(60);

/// What runs without the target's CPU.
#[derive(Clone, Copy, Default)]
pub(super) struct Offload {
    pub transfers: bool,
    pub atomics: bool,
}

#[derive(Clone, Copy)]
enum Trial {
    Get,
    Atomic(Atomic),
}

/// Fields drop in this order, so what an unfinished trial uses outlives the workers.
struct Pair {
    origin: Engine<Worker>,
    target: Worker,
    done: Box<Completion>,
    fetched: Box<[u8; 8]>,
}

pub(super) fn measure(context: &Arc<Context>, secret: Secret) -> Result<Offload> {
    let word = Pages::new(8)?;
    // SAFETY: the region is declared after the pages, so it drops first.
    let region = unsafe { context.register(Piece { start: word.start(), len: 8 }, true) }?;
    let origin = Worker::open(context.clone(), secret)?;
    let mut pair = Pair {
        origin: Engine::new(origin, super::modes(Offload::default()), Monitor::new("", ""))?,
        target: Worker::open(context.clone(), secret)?,
        done: Box::default(),
        fetched: Box::default(),
    };
    pair.origin.add_peer(0, 0, &pair.target.address()?, Default::default())?;
    let key = pair.origin.import(0, &region.pack()?)?;
    let place = RemoteAddress { peer: 0, key, address: word.start() as u64 };
    let narrow = Atomic { op: AtomicOp::Xor, width: 4, ..Atomic::READ };
    Ok(Offload {
        transfers: pair.is_offloaded(place, Trial::Get)?,
        atomics: pair.is_offloaded(place, Trial::Atomic(Atomic::add(0)))?
            && pair.is_offloaded(place, Trial::Atomic(narrow))?,
    })
}

impl Pair {
    fn is_offloaded(&mut self, place: RemoteAddress, trial: Trial) -> Result<bool> {
        // The first run makes the connection, which does need both sides.
        self.start(place, trial)?;
        self.finish()?;
        self.start(place, trial)?;
        let offloaded = self.wait(WITHOUT_TARGET, false);
        self.finish()?;
        Ok(offloaded)
    }

    fn start(&mut self, place: RemoteAddress, trial: Trial) -> Result<()> {
        let done = Some(&*self.done);
        // SAFETY: the completion and the buffer outlive the engine.
        let posted = unsafe {
            match trial {
                Trial::Get => self.origin.get(place, self.fetched.as_mut_ptr(), 8, done),
                Trial::Atomic(atomic) => self.origin.atomic(place, atomic, null_mut(), done),
            }
        }?;
        ensure!(posted == Posted::Accepted, Intern, "UCX refused an operation while it was idle");
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        ensure!(
            self.wait(WITH_TARGET, true) && self.done.result().is_ok(),
            Other,
            "UCX cannot reach this machine through its own devices; choose them with \
             UCX_NET_DEVICES, and on RoCE the address with UCX_IB_GID_INDEX"
        );
        Ok(())
    }

    /// Says whether the trial ended within `limit`.
    fn wait(&mut self, limit: Duration, with_target: bool) -> bool {
        let start = Instant::now();
        loop {
            let late = start.elapsed() > limit;
            let worked = self.origin.advance() | (with_target && self.target.progress());
            if self.done.is_done() || late {
                return self.done.is_done();
            }
            if !worked {
                std::thread::yield_now();
            }
        }
    }
}
