//! Records about a communicator that belong to no message. They wait for the engine, which knows the
//! communicators.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use farside_core::{Lock, Rank};

use super::wire::{Kind, Shape};
use super::{Context, Key, Messaging, Tag, Traffic};

/// What a peer says of the communicator with some id.
pub(crate) enum Notice {
    Revoke,
    /// A step of the agreement with this serial number.
    Agreement(Tag, Vec<u8>),
}

#[derive(Default)]
pub(super) struct Notices {
    queue: Lock<Queue>,
    /// Whether any is whole. Relaxed: it changes under the lock.
    has_any: AtomicBool,
}

#[derive(Default)]
struct Queue {
    whole: Vec<(Rank, u64, Notice)>,
    /// The first pieces of each peer's next.
    partial: BTreeMap<Rank, Vec<u8>>,
}

impl Messaging {
    /// Tells `to`, which may be this rank. One thread at a time may call it.
    pub fn send_notice(&self, to: Rank, comm: u64, notice: &Notice) {
        let key = |tag| Key::new(Context::new(comm, Traffic::Messages), 0, tag);
        match notice {
            Notice::Revoke => self.send_record(to, Kind::Revoke, key(0), 0, &[]),
            Notice::Agreement(serial, step) => {
                let pieces = step.chunks(Shape::NEAR_INBOX.max_payload);
                for (following, piece) in (0..pieces.len() as u64).rev().zip(pieces) {
                    self.send_record(to, Kind::Agreement, key(*serial), following, piece);
                }
            }
        }
    }

    #[inline]
    pub fn has_notices(&self) -> bool {
        self.notices.has_any.load(Ordering::Relaxed)
    }

    /// Those that have arrived, each with its sender and its communicator's id.
    pub fn take_notices(&self) -> Vec<(Rank, u64, Notice)> {
        let mut queue = self.notices.queue.lock();
        self.notices.has_any.store(false, Ordering::Relaxed);
        std::mem::take(&mut queue.whole)
    }

    pub(super) fn on_notice(&self, from: Rank, kind: Kind, key: Key, following: u64, piece: &[u8]) {
        let mut queue = self.notices.queue.lock();
        let mut bytes = queue.partial.remove(&from).unwrap_or_default();
        bytes.extend(piece);
        if following != 0 {
            queue.partial.insert(from, bytes);
            return;
        }
        let notice =
            if kind == Kind::Revoke { Notice::Revoke } else { Notice::Agreement(key.tag, bytes) };
        queue.whole.push((from, key.context.id(), notice));
        self.notices.has_any.store(true, Ordering::Relaxed);
    }
}
