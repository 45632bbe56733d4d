//! Sessions: communicators that are made from groups alone, and end together.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use farside_core::{Group, Rank, Result, ensure, error};

use super::create::{first_ranks_id, run_schedule};
use super::join::{Bridge, Leaders};
use super::{Comm, FreedRequests};
use crate::collective::Execution;
use crate::engine::HASHED_ID;
use crate::message::{Context, Traffic};
use crate::{Engine, SendBuffer};

/// The owner of some communicators, and of all that are made from them. Clones are the same session.
#[derive(Clone)]
pub struct Session(Arc<Inner>);

struct Inner {
    buffer: SendBuffer,
    freed: FreedRequests,
    /// Relaxed throughout: the flag guards no other memory.
    open: AtomicBool,
    engine: Arc<Engine>,
}

impl Session {
    pub(crate) fn new(engine: &Arc<Engine>) -> Self {
        Self(Arc::new(Inner {
            buffer: SendBuffer::new(Arc::downgrade(engine)),
            freed: FreedRequests::default(),
            open: AtomicBool::new(true),
            engine: engine.clone(),
        }))
    }

    /// Where its communicators' buffered sends go, unless they have a buffer of their own.
    pub fn buffer(&self) -> &SendBuffer {
        &self.0.buffer
    }

    /// A communicator for `group`, which the caller is in. Collective over it. Calls that overlap
    /// in time need different tags.
    pub fn comm_from_group(&self, group: &Group, tag: &str) -> Result<Comm> {
        let engine = &self.0.engine;
        let rank = group.index_of(engine.messaging.rank());
        let rank = rank.ok_or_else(|| error!(Group, "the caller is not in the group"))?;
        let schedule = async |run: &Execution| first_ranks_id(engine, run.among(group, rank)).await;
        let id = run_schedule(
            engine,
            None,
            Context::new(hashed_id(tag), Traffic::CreateGroup),
            0,
            schedule,
        )?;
        Ok(Comm::new(engine, Some(self), id, group.clone(), None))
    }

    /// An intercommunicator from the caller's group to a disjoint one. Collective over both.
    pub fn intercomm_from_groups(
        &self,
        local: &Group,
        local_leader: Rank,
        remote: &Group,
        remote_leader: Rank,
        tag: &str,
    ) -> Result<Comm> {
        let size = local.size();
        ensure!(local_leader < size, Rank, "the leader {local_leader} is not in a group of {size}");
        let comm = self.comm_from_group(local, tag)?;
        let bridge = (comm.rank() == local_leader).then(|| {
            let size = remote.size();
            ensure!(
                remote_leader < size,
                Rank,
                "the leader {remote_leader} is not in a group of {size}"
            );
            Ok(Bridge::Messages(
                Context::new(hashed_id(tag), Traffic::Bridge),
                0,
                remote.job_rank(remote_leader),
            ))
        });
        comm.join(Leaders { local: local_leader, bridge })
    }

    /// Completes the freed requests and buffered sends of its communicators. Their persistent
    /// requests can no longer be started.
    pub fn finish(&self) -> Result<()> {
        self.0.open.store(false, Ordering::Relaxed);
        self.0.freed.complete(&self.0.engine).and(self.0.buffer.detach().map(drop))
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.open.load(Ordering::Relaxed)
    }

    pub(super) fn freed(&self) -> &FreedRequests {
        &self.0.freed
    }
}

/// The FNV-1a hash of a tag, as an id that no communicator has.
fn hashed_id(tag: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    tag.bytes().fold(0xcbf2_9ce4_8422_2325, step) | HASHED_ID
}
