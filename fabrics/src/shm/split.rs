//! One long copy, divided between its origin and a target that has nothing better to do.
//!
//! The origin takes chunks from the front and the target from the back, so each cache sees the same
//! bytes from one copy to the next. A target that comes late finds nothing left, and one that never
//! comes costs nothing.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use farside_core::progress::Backoff;

/// Lies in the origin's shared memory. All zeros has no chunks.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct Split {
    /// A [`Left`]. Acquire and Release: the target copies only after the origin has begun.
    left: AtomicU64,
    /// The chunks that the target has finished, plus [`FAILED`] for each that it could not copy.
    /// Acquire and Release: the origin sees those bytes, and frees its buffer only afterwards.
    helped: AtomicU32,
}

const FAILED: u32 = 1 << 16;

/// The chunks of one copy that nobody has taken.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Left {
    serial: u32,
    front: u16,
    back: u16,
}

impl Split {
    /// Offers `chunks` chunks. The last copy has ended, and had another `serial`.
    pub(crate) fn begin(&self, serial: u32, chunks: u16) {
        self.helped.store(0, Relaxed);
        self.left.store(bytemuck::cast(Left { serial, front: 0, back: chunks }), Release);
    }

    /// The origin's next chunk.
    pub(crate) fn take_first(&self, serial: u32) -> Option<u16> {
        self.take(serial, |left| Left { front: left.front + 1, ..left }).map(|left| left.front)
    }

    /// Runs `copy` on each chunk that the target can still take. It says whether it succeeded.
    pub(crate) fn help(&self, serial: u32, copy: impl Fn(u16) -> bool) {
        while let Some(left) = self.take(serial, |left| Left { back: left.back - 1, ..left }) {
            self.helped.fetch_add(if copy(left.back - 1) { 1 } else { 1 + FAILED }, Release);
        }
    }

    /// Withdraws what is left of `chunks`, waits for those that the target is copying, and says
    /// whether it succeeded with all of them before it died.
    pub(crate) fn end(&self, chunks: u16, has_died: impl Fn() -> bool) -> bool {
        let left: Left = bytemuck::cast(self.left.swap(0, Acquire));
        let mut backoff = Backoff::brief();
        loop {
            let helped = self.helped.load(Acquire);
            if helped % FAILED == u32::from(chunks - left.back) {
                return helped < FAILED;
            } else if has_died() {
                return false;
            }
            backoff.pause();
        }
    }

    fn take(&self, serial: u32, shrink: impl Fn(Left) -> Left) -> Option<Left> {
        let shrunk = |word| {
            let left: Left = bytemuck::cast(word);
            (left.serial == serial && left.front < left.back).then(|| bytemuck::cast(shrink(left)))
        };
        self.left.fetch_update(Acquire, Acquire, shrunk).ok().map(bytemuck::cast)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_chunk_is_taken_once_and_never_for_a_copy_that_has_ended() {
        let split = Split::default();
        split.begin(1, 4);
        assert_eq!(split.take_first(1), Some(0));
        let taken = std::cell::RefCell::new(Vec::new());
        split.help(1, |chunk| {
            taken.borrow_mut().extend([Some(chunk), split.take_first(1)]);
            true
        });
        assert_eq!(taken.into_inner(), [Some(3), Some(1), Some(2), None]);
        assert!(split.end(4, || false));

        split.begin(2, 2);
        split.help(1, |_| unreachable!("that copy has ended"));
        split.help(2, |chunk| chunk == 0);
        assert!(!split.end(2, || false));
    }
}
