//! Room for buffered sends.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use farside_core::{Result, ensure};
use parking_lot::Mutex;

use super::Engine;
use crate::message::Transfer;

/// What the application has set aside for buffered sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attachment {
    /// Memory of its own.
    Memory {
        /// The first byte.
        address: usize,
        /// The size in bytes.
        len: usize,
    },
    /// As much as it takes.
    Automatic,
}

/// The place where a process, a session or a communicator attaches a buffer.
///
/// The attachment only sets a limit. Messages are copied to the heap, where they cannot fragment
/// the buffer and need no overhead in it.
pub struct SendBuffer {
    engine: Weak<Engine>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    attachment: Option<Attachment>,
    sends: VecDeque<Arc<Transfer>>,
    /// The bytes of `sends`.
    used: usize,
}

impl SendBuffer {
    pub(crate) fn new(engine: Weak<Engine>) -> Self {
        Self { engine, state: Mutex::default() }
    }

    /// Sets room aside.
    pub fn attach(&self, attachment: Attachment) -> Result<()> {
        let mut state = self.state.lock();
        ensure!(state.attachment.is_none(), Buffer, "a buffer is already attached");
        state.attachment = Some(attachment);
        Ok(())
    }

    /// Empties the place, and returns what was attached.
    pub(crate) fn take_attachment(&self) -> Option<Attachment> {
        std::mem::take(&mut *self.state.lock()).attachment
    }

    /// The engine, and the sends that are in the buffer now.
    pub(crate) fn pending(&self) -> (Arc<Engine>, Vec<Arc<Transfer>>) {
        let engine = self.engine.upgrade().expect("a buffer's owner keeps the engine alive");
        (engine, self.state.lock().sends.iter().cloned().collect())
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.state.lock().attachment.is_some()
    }

    /// Counts a send against the buffer until it is done, if there is room.
    pub(crate) fn admit(&self, send: &Arc<Transfer>) -> Result<()> {
        let State { attachment, sends, used } = &mut *self.state.lock();
        let len = send.buffer().len();
        let capacity = match *attachment {
            Some(Attachment::Memory { len, .. }) => len,
            Some(Attachment::Automatic) => usize::MAX,
            None => 0,
        };
        ensure!(
            len == 0 || attachment.is_some(),
            Buffer,
            "a buffered send needs a buffer attached"
        );
        if len > capacity - *used || sends.len() == sends.capacity() {
            sends.retain(|send| !send.is_done());
            sends.reserve(sends.len());
            *used = sends.iter().map(|send| send.buffer().len()).sum();
        }
        while let Some(gone) = sends.pop_front_if(|send| send.is_done()) {
            *used -= gone.buffer().len();
        }
        let free = capacity - *used;
        ensure!(
            len <= free,
            Buffer,
            "a message of {len} bytes does not fit in the {free} that are \
            free in the attached buffer"
        );
        *used += len;
        sends.push_back(send.clone());
        Ok(())
    }
}
