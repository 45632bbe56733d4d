//! Deciding when a neighbour's private memory is worth [remapping](crate::shm::remap).
//!
//! An origin adds up about how long its operations on the memory have taken, and tells the owner
//! now and then. Once that exceeds what remapping costs, the owner's application remaps it in its
//! next wait. The origin hears of that when it next asks, and maps it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use farside_core::Result;

use super::Endpoint;
use super::frame::Kind;
use super::memory::Remote;
use super::peers::{Answer, CompletionMode};
use super::remap_stages::{NEVER, Remapping, Stage};
use crate::log;
use crate::shm::remap::{self, FileName, View};

/// The nanoseconds that an operation on unmapped memory loses, and the bytes that lose one more.
const LOSS: u64 = 500;
const BYTES_PER_NANOSECOND: usize = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Question {
    exposure: u64,
    loss: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Reply {
    /// The loss at which to ask again, or 0 if the memory is in the file.
    ask_at: u64,
    file: FileName,
}

impl Endpoint {
    /// Counts an operation on `len` bytes that is about to start, and says whether the memory has
    /// just become mapped. Then all earlier operations on its owner are complete.
    #[inline]
    pub fn map_if_busy(&self, memory: &Remote, len: usize) -> Result<bool> {
        // Relaxed, and not in one atomic step: only a process with one thread acts on the counts.
        let ask_at = memory.ask_at.load(Ordering::Relaxed);
        if ask_at == NEVER {
            return Ok(false);
        }
        let loss = memory.loss.load(Ordering::Relaxed) + LOSS + (len / BYTES_PER_NANOSECOND) as u64;
        memory.loss.store(loss, Ordering::Relaxed);
        if loss < ask_at { Ok(false) } else { self.ask_to_remap(memory, loss) }
    }

    #[cold]
    fn ask_to_remap(&self, memory: &Remote, loss: u64) -> Result<bool> {
        memory.ask_at.store(NEVER, Ordering::Relaxed);
        // Another thread's operation through the agent could be overtaken by its next store.
        if !self.shm.is_single_threaded() {
            memory.ask_at.store(loss.saturating_mul(2), Ordering::Relaxed);
            return Ok(false);
        }
        let (question, mut reply) = (Question { exposure: memory.id(), loss }, Reply::zeroed());
        let (to, len) = (bytes_of_mut(&mut reply).as_mut_ptr(), size_of::<Reply>());
        self.completing(|done| {
            let mode = CompletionMode::ByReply(Answer { to, len, done: Some(done) });
            // SAFETY: the reply and the completion outlive `completing`.
            unsafe { self.send(memory.peer(), Kind::Remap, &[bytes_of(&question)], mode) }
        })?;
        if reply.ask_at != 0 {
            memory.ask_at.store(reply.ask_at, Ordering::Relaxed);
            return Ok(false);
        }
        let bytes = memory.address() as usize..memory.address() as usize + memory.size();
        let Some(view) = View::new(&self.shm, memory.peer(), reply.file, bytes) else {
            return Ok(false);
        };
        self.flush(memory.peer())?;
        memory.set_view(view);
        Ok(true)
    }

    pub(super) fn answer_remap(&self, Question { exposure, loss }: Question) -> Result<Reply> {
        let Remapping { stages, is_wanted } = &self.server.exposures.remapping;
        let later = |ask_at| Reply { ask_at, file: FileName::zeroed() };
        let len = self.with_exposed(exposure, |memory| Ok(memory.addresses().len()))?;
        let mut stages = stages.lock();
        match stages.get(&exposure) {
            Some(&Stage::Remapped(file)) => return Ok(Reply { ask_at: 0, file }),
            Some(Stage::Refused) => return Ok(later(NEVER)),
            // A network's threads and cards write to memory at any time.
            _ if self.network().is_some() => return Ok(later(NEVER)),
            Some(Stage::Wanted) => {}
            None => match remap::cost(len) {
                cost if cost > Duration::from_nanos(loss) => {
                    return Ok(later(cost.as_nanos() as u64));
                }
                _ => _ = stages.insert(exposure, Stage::Wanted),
            },
        }
        is_wanted.store(true, Ordering::Relaxed);
        Ok(later(loss.saturating_add(loss / 16 + 1)))
    }

    /// Remaps what is wanted. It is for the application's thread, while that holds no lock.
    #[inline]
    pub(super) fn remap_wanted(&self) {
        if self.server.exposures.remapping.is_wanted.load(Ordering::Relaxed) {
            self.remap_each();
        }
    }

    #[cold]
    fn remap_each(&self) {
        let Remapping { stages, is_wanted } = &self.server.exposures.remapping;
        is_wanted.store(false, Ordering::Relaxed);
        let is_wanted = |(&id, stage): (&u64, &Stage)| matches!(stage, Stage::Wanted).then_some(id);
        // The agent must not be left waiting for a lock, since remapping waits for the agent.
        let wanted = Vec::from_iter(stages.lock().iter().filter_map(is_wanted));
        for id in wanted {
            let Ok(bytes) = self.with_exposed(id, |it| Ok(it.addresses())) else { continue };
            let (job, len, at) = (self.job(), bytes.len(), bytes.start);
            let stage = match remap::remap(&self.shm, id, bytes) {
                Ok(None) => {
                    log!(
                        job,
                        Debug,
                        Window,
                        "{len} bytes at {at:#x} are not remapped while other threads run"
                    );
                    continue;
                }
                Ok(Some(file)) => {
                    log!(job, Debug, Window, "remapped {len} bytes at {at:#x} for neighbours");
                    Stage::Remapped(file)
                }
                Err(why) => {
                    log!(job, Info, Fallback, "{len} bytes at {at:#x} are not remapped: {why}");
                    Stage::Refused
                }
            };
            stages.lock().entry(id).and_modify(|it| *it = stage);
        }
    }
}
