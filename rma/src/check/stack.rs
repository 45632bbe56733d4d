//! Telling stacks apart, at the cost of a load for each frame.
//!
//! Unwinding takes microseconds. But the library's frames have fixed sizes, so once a stack has been
//! unwound, each return address in it says where the next one lies.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::with_exposed_provenance;

use farside_core::arch::copy_racy;

use super::frames::object_at;

/// Enough frames to pass through the library, even without optimisation, and reach its caller.
const DEPTH: usize = 32;
const WORD: usize = size_of::<usize>();
/// Further stacks are not told apart.
const MOST_FRAMES: usize = 1 << 17;

/// The stacks that have been seen, as a tree whose root is their innermost frame.
pub(super) struct Stacks(Vec<Frame>);

#[derive(Default)]
struct Frame {
    /// How far above the anchor its return address lies, if that is known.
    slot: Option<usize>,
    /// Whether its callers make no difference.
    is_last: bool,
    /// By return address.
    callers: BTreeMap<usize, usize>,
}

impl Default for Stacks {
    fn default() -> Self {
        Self(vec![Frame::default()])
    }
}

impl Stacks {
    /// A number for the calling stack. `anchor` is the address of a variable of one function that is
    /// always the caller, and is not inlined.
    pub fn identify(&mut self, anchor: usize) -> usize {
        self.follow(anchor).unwrap_or_else(|| self.unwind(anchor))
    }

    fn follow(&self, anchor: usize) -> Option<usize> {
        let mut at = 0;
        while !self.0[at].is_last {
            // SAFETY: the return addresses so far show that this frame is on the stack, and it is Rust's.
            let address = unsafe { word_at(anchor + self.0[at].slot?) };
            at = *self.0[at].callers.get(&address)?;
        }
        Some(at)
    }

    #[cold]
    fn unwind(&mut self, anchor: usize) -> usize {
        let ours = object_at(Self::unwind as *const () as usize).map(|it| it.base);
        let (mut at, mut bottom) = (0, anchor.next_multiple_of(WORD));
        for (address, top) in frames().into_iter().filter(|it| it.1 > anchor) {
            let mut slots = (bottom..top).step_by(WORD).rev();
            // SAFETY: these bytes lie between two live frames' addresses.
            let slot = slots.find(|&it| unsafe { word_at(it) } == address);
            self.0[at].slot = slot.map(|it| it - anchor);
            let new = self.0.len();
            if new >= MOST_FRAMES && !self.0[at].callers.contains_key(&address) {
                return 0;
            }
            (at, bottom) = (*self.0[at].callers.entry(address).or_insert(new), top);
            if at == new {
                let is_last = object_at(address).map(|it| it.base) != ours;
                self.0.push(Frame { is_last, ..Frame::default() });
            }
            if self.0[at].is_last {
                break;
            }
        }
        self.0[at].is_last = at != 0;
        at
    }
}

/// # Safety
/// It is readable.
unsafe fn word_at(address: usize) -> usize {
    let mut word = 0_usize;
    // SAFETY: passed on from the caller. Being assembly, it may read another function's frame.
    unsafe { copy_racy((&raw mut word).cast(), with_exposed_provenance(address), WORD) };
    word
}

/// From the innermost on, where each frame goes on, and its stack pointer.
fn frames() -> Vec<(usize, usize)> {
    type Visit = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    // The standard library links the unwinder.
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, argument: *mut c_void) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
        fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    }

    /// Any result but 0 ends the walk.
    unsafe extern "C" fn visit(frame: *mut c_void, all: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes a live frame, and the vector from below.
        let (frame, all) =
            unsafe { ((_Unwind_GetIP(frame), _Unwind_GetCFA(frame)), &mut *all.cast::<Vec<_>>()) };
        all.push(frame);
        (all.len() == DEPTH).into()
    }

    let mut all = Vec::<(usize, usize)>::with_capacity(DEPTH);
    // SAFETY: `visit` gets the argument that it expects, and does not unwind.
    unsafe { _Unwind_Backtrace(visit, (&raw mut all).cast()) };
    all
}
