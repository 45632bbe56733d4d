//! One update, apart from where it runs.

use farside_core::datatype::{Element, Run};
use farside_core::reduce::{Kernel, Op};
use farside_core::{Result, ensure, error};
use farside_fabrics::contract::{Atomic, AtomicOp};

use super::route::Action;
use crate::check::Effect;

/// The widest element that can be compared and swapped.
pub(super) const WIDEST_SWAP: usize = 16;

/// An action and an element that fit each other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Update {
    pub(crate) action: Action,
    pub(crate) element: Element,
    kernel: &'static Kernel,
}

/// Dense arrays of elements. Either is null if the update has no use for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operands {
    /// For a compare-and-swap, the new value and then the expected one.
    pub(crate) operand: *const u8,
    /// Receives the former values.
    pub(crate) result: *mut u8,
}

impl Operands {
    /// What is left of both after `bytes` of the target.
    #[inline(always)]
    pub(crate) fn after(self, bytes: usize) -> Self {
        let step = |null: bool| if null { 0 } else { bytes };
        Self {
            operand: self.operand.wrapping_add(step(self.operand.is_null())),
            result: self.result.wrapping_add(step(self.result.is_null())),
        }
    }
}

impl Action {
    /// Whether a window takes it on elements of this type.
    pub fn is_defined_for(self, element: Element) -> bool {
        Update::of(self, element).is_some()
    }
}

impl Update {
    const COMPARE_SWAP: u8 = u8::MAX;

    #[inline(always)]
    pub(crate) fn reduce(op: Op, element: Element) -> Result<Self> {
        Ok(Self { action: Action::Reduce(op), element, kernel: Kernel::find(op, element)? })
    }

    #[inline(always)]
    pub(crate) fn compare_swap(element: Element) -> Result<Self> {
        ensure!(
            is_comparable(element),
            Type,
            "compare-and-swap needs an integer, a logical or a byte, not {element:?}"
        );
        Ok(Self { action: Action::CompareSwap, ..Self::reduce(Op::Replace, element)? })
    }

    /// The update, if the two fit each other.
    #[inline(always)]
    pub(crate) fn of(action: Action, element: Element) -> Option<Self> {
        let op = match action {
            Action::Reduce(op) => op,
            Action::CompareSwap => is_comparable(element).then_some(Op::Replace)?,
        };
        Some(Self { action, element, kernel: Kernel::get(op, element)? })
    }

    #[inline]
    pub(crate) fn codes(self) -> [u8; 2] {
        match self.action {
            Action::Reduce(op) => [op as u8, self.element as u8],
            Action::CompareSwap => [Self::COMPARE_SWAP, self.element as u8],
        }
    }

    #[inline]
    pub(crate) fn from_codes([action, element]: [u8; 2]) -> Result<Self> {
        match (Op::from_code(action), Element::from_code(element)) {
            (Some(op), Some(element)) => Self::reduce(op, element),
            (None, Some(element)) if action == Self::COMPARE_SWAP => Self::compare_swap(element),
            _ => Err(error!(Intern, "a request names an unknown update")),
        }
    }

    #[inline(always)]
    pub(crate) fn width(self) -> usize {
        self.element.width()
    }

    /// The size of the operands for `bytes` of the target.
    #[inline(always)]
    pub(crate) fn operand_bytes(self, bytes: usize) -> usize {
        match self.action {
            Action::Reduce(Op::NoOp) => 0,
            Action::Reduce(_) => bytes,
            Action::CompareSwap => bytes + self.width(),
        }
    }

    /// Whether it may change the target.
    pub(super) fn writes(self) -> bool {
        self.action != Action::Reduce(Op::NoOp)
    }

    #[inline]
    pub(crate) fn effect(self, operands: Operands) -> Effect {
        let fetches = !operands.result.is_null();
        Effect { writes: self.writes(), fetches, element: Some(self.element) }
    }

    /// Whether the target's new bytes depend on its old ones.
    pub(super) fn reads(self) -> bool {
        self.action != Action::Reduce(Op::Replace) || self.element.size() != self.width()
    }

    /// The update of one word as the atomic `op`.
    ///
    /// # Safety
    /// The element is 1, 2, 4 or 8 bytes wide, and `operand` holds the operands for one.
    #[inline(always)]
    pub(super) unsafe fn as_atomic(self, op: AtomicOp, operand: *const u8) -> Atomic {
        let width = self.width() as u8;
        // SAFETY: each arm below reads only operands that its operation has.
        let value = |index| unsafe { Atomic::load_value(operand.add(index * self.width()), width) };
        match op {
            AtomicOp::Read => Atomic { width, ..Atomic::READ },
            AtomicOp::CompareSwap => Atomic { op, width, operand: value(0), expected: value(1) },
            _ => Atomic { op, width, operand: value(0), expected: 0 },
        }
    }

    /// Updates one word by compare-and-swap, starting from a guess, and returns its former value.
    ///
    /// # Safety
    /// As for [`Self::as_atomic`].
    #[inline(always)]
    pub(super) unsafe fn by_cas_loop<E>(
        self,
        operand: *const u8,
        mut guess: u64,
        mut execute: impl FnMut(Atomic) -> Result<u64, E>,
    ) -> Result<u64, E> {
        let width = self.width() as u8;
        // SAFETY: passed on from the caller.
        let operand = unsafe { Atomic::load_value(operand, width) };
        loop {
            let new = match (self.action, self.element) {
                // By far the commonest, and worth sparing the call.
                (Action::Reduce(Op::Sum), Element::F64) => {
                    (f64::from_bits(guess) + f64::from_bits(operand)).to_bits()
                }
                _ => self.kernel.combine_word(guess, operand),
            };
            let found = execute(Atomic { width, ..Atomic::compare_swap(guess, new) })?;
            // Bits are compared, not values: a NaN is not equal to itself.
            if found == guess {
                return Ok(found);
            }
            guess = found;
        }
    }

    /// Updates the elements of `run` with plain loads and stores.
    ///
    /// # Safety
    /// Nothing else updates those elements meanwhile, and the operands are valid for the run.
    #[inline]
    pub(super) unsafe fn apply(
        self,
        base: *mut u8,
        run: Run,
        Operands { operand, result }: Operands,
    ) {
        // SAFETY: passed on from the caller. A compare-and-swap's element fits `old`.
        unsafe {
            if self.action == Action::CompareSwap {
                let (mut old, width) = ([0; WIDEST_SWAP], self.width());
                let first = Run::block(run.offset, width);
                first.gather(base, old.as_mut_ptr());
                if old[..width] == *std::slice::from_raw_parts(operand.add(width), width) {
                    first.scatter(base, operand);
                }
                if !result.is_null() {
                    result.copy_from_nonoverlapping(old.as_ptr(), width);
                }
                return;
            }
            if !result.is_null() {
                run.gather(base, result);
            }
            if self.writes() {
                self.kernel.apply_run(base, run, operand);
            }
        }
    }
}

#[inline(always)]
fn is_comparable(element: Element) -> bool {
    element.is_integer() || element.is_logical() || element == Element::Byte
}

/// Signedness does not change the bits, and programs are careless about it.
pub(crate) fn are_alike(one: Element, other: Element) -> bool {
    one == other || one.is_integer() && other.is_integer() && one.size() == other.size()
}
