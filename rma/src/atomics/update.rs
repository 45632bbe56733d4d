//! The table of updates: one for each action on each element that it fits.

use std::hint::assert_unchecked;
use std::mem::MaybeUninit;

use farside_core::arch::copy_racy;
use farside_core::datatype::{Cursor, Element, Run};
use farside_core::reduce::{Kernel, Op, WordUpdate};
use farside_core::{Result, error};
use farside_fabrics::contract::{Atomic, AtomicOp};

use super::route::{Action, Executor, Route, route};

/// The widest element that can be compared and swapped.
const WIDEST_SWAP: usize = 16;

/// An action and an element that fit each other, apart from where they run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Update {
    /// How a CPU updates one aligned element, if that is a word: by the route that [`route`] gives.
    pub(crate) on_word: Option<WordUpdate>,
    pub(crate) width: usize,
    pub(crate) kernel: &'static Kernel,
    pub(crate) action: Action,
    pub(crate) element: Element,
    /// Whether the element has no hole or padding, so that an array of them is one block.
    pub(crate) is_dense: bool,
}

/// The column of compare-and-swap, after those of the operations.
const COMPARE_SWAP: usize = Op::ALL.len();

static UPDATES: [[Option<Update>; COMPARE_SWAP + 1]; Element::ALL.len()] = {
    let mut table = [[None; COMPARE_SWAP + 1]; Element::ALL.len()];
    let mut index = 0;
    while index < Element::ALL.len() * (COMPARE_SWAP + 1) {
        let (row, column) = (index / (COMPARE_SWAP + 1), index % (COMPARE_SWAP + 1));
        let action = if column == COMPARE_SWAP {
            Action::CompareSwap
        } else {
            Action::Reduce(Op::ALL[column])
        };
        table[row][column] = Update::new(action, Element::ALL[row]);
        index += 1;
    }
    table
};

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
    const fn new(action: Action, element: Element) -> Option<Self> {
        let is_comparable =
            element.is_integer() || element.is_logical() || matches!(element, Element::Byte);
        let op = match action {
            Action::Reduce(op) => op,
            Action::CompareSwap if is_comparable => Op::Replace,
            Action::CompareSwap => return None,
        };
        let (Some(kernel), width) = (Kernel::get(op, element), element.width()) else {
            return None;
        };
        let on_word = match route(action, element, 0, 1, Executor::Cpu) {
            Route::Native(op) => Some(native(op, width)),
            Route::CasLoop => kernel.cas_loop(),
            Route::Locked => None,
        };
        Some(Self { on_word, width, kernel, action, element, is_dense: element.size() == width })
    }

    /// The update, if the two fit each other.
    #[inline(always)]
    pub(crate) fn of(action: Action, element: Element) -> Option<&'static Self> {
        UPDATES[element as usize][column_of(action)].as_ref()
    }

    #[inline(always)]
    pub(crate) fn reduce(op: Op, element: Element) -> Result<&'static Self> {
        Self::of(Action::Reduce(op), element).ok_or_else(|| Kernel::undefined(op, element))
    }

    #[inline(always)]
    pub(crate) fn compare_swap(element: Element) -> Result<&'static Self> {
        Self::of(Action::CompareSwap, element).ok_or_else(|| {
            error!(Type, "compare-and-swap needs an integer, a logical or a byte, not {element:?}")
        })
    }

    /// Its name in a request.
    #[inline]
    pub(crate) fn codes(&self) -> [u8; 2] {
        [self.element as u8, column_of(self.action) as u8]
    }

    #[inline]
    pub(crate) fn from_codes([row, column]: [u8; 2]) -> Result<&'static Self> {
        let found =
            UPDATES.get(usize::from(row)).and_then(|it| it.get(usize::from(column))?.as_ref());
        found.ok_or_else(|| error!(Intern, "a request names an unknown update"))
    }

    /// Its name in the statistics.
    pub(crate) fn name(&self, fetches: bool) -> &'static str {
        if self.is_compare_swap() { "compare and swap" } else { Self::name_of_reduction(fetches) }
    }

    pub(crate) fn name_of_reduction(fetches: bool) -> &'static str {
        if fetches { "fetching atomic" } else { "accumulate" }
    }

    #[inline]
    pub(crate) fn is_compare_swap(&self) -> bool {
        self.action == Action::CompareSwap
    }

    /// Passes `swap` the operands of a compare-and-swap, side by side.
    ///
    /// # Safety
    /// This is one, and an element is readable at both pointers.
    #[inline(always)]
    pub(crate) unsafe fn with_pair<T>(
        &self,
        new: *const u8,
        expected: *const u8,
        swap: impl FnOnce(*const u8) -> T,
    ) -> T {
        let mut pair = MaybeUninit::<[u8; 2 * WIDEST_SWAP]>::uninit();
        let to = pair.as_mut_ptr().cast::<u8>();
        // SAFETY: the caller vouches for both elements, and the pair holds the widest two.
        unsafe {
            assert_unchecked(self.width <= WIDEST_SWAP);
            copy_racy(to, new, self.width);
            copy_racy(to.add(self.width), expected, self.width);
        }
        swap(to)
    }

    /// The size of the operands for `bytes` of the target.
    #[inline(always)]
    pub(crate) fn operand_bytes(&self, bytes: usize) -> usize {
        match self.action {
            Action::Reduce(Op::NoOp) => 0,
            Action::Reduce(_) => bytes,
            Action::CompareSwap => bytes + self.width,
        }
    }

    /// Whether it may change the target.
    pub(crate) fn writes(&self) -> bool {
        self.action != Action::Reduce(Op::NoOp)
    }

    /// Whether the target's new bytes depend on its old ones.
    pub(crate) fn reads(&self) -> bool {
        self.action != Action::Reduce(Op::Replace) || !self.is_dense
    }

    /// The update of one word as the atomic `op`.
    ///
    /// # Safety
    /// The element is 1, 2, 4 or 8 bytes wide, and `operand` holds the operands for one.
    #[inline(always)]
    pub(crate) unsafe fn as_atomic(&self, op: AtomicOp, operand: *const u8) -> Atomic {
        // SAFETY: passed on from the caller.
        unsafe { atomic_from(op, self.width as u8, operand) }
    }

    /// Updates one word by compare-and-swap of a NIC, starting from a guess, and returns its former value.
    ///
    /// # Safety
    /// As for [`Self::as_atomic`].
    #[inline(always)]
    pub(crate) unsafe fn by_cas_loop<E>(
        &self,
        operand: *const u8,
        mut guess: u64,
        mut execute: impl FnMut(Atomic) -> Result<u64, E>,
    ) -> Result<u64, E> {
        let width = self.width as u8;
        // SAFETY: passed on from the caller.
        let operand = unsafe { Atomic::load_value(operand, width) };
        loop {
            let new = self.kernel.combine_word(guess, operand);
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
    pub(crate) unsafe fn apply(
        &self,
        base: *mut u8,
        run: Run,
        Operands { operand, result }: Operands,
    ) {
        // SAFETY: passed on from the caller. A compare-and-swap's element fits `old`.
        unsafe {
            if self.action == Action::CompareSwap {
                let (mut old, width) = ([0; WIDEST_SWAP], self.width);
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

    /// [`Self::apply`] of a reduction, to the next `len` bytes of a cursor.
    ///
    /// # Safety
    /// As for that.
    pub(crate) unsafe fn apply_ahead(
        &self,
        base: *mut u8,
        cursor: &mut Cursor,
        len: usize,
        Operands { operand, result }: Operands,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            if !self.writes() {
                return if result.is_null() {
                    cursor.skip(len)
                } else {
                    cursor.pack(base, result, len)
                };
            }
            if !result.is_null() {
                cursor.clone().pack(base, result, len);
            }
            match self.reads() {
                true => self.kernel.apply_ahead(base, cursor, operand, len),
                false => cursor.unpack(base, operand, len),
            }
        }
    }
}

#[inline(always)]
fn column_of(action: Action) -> usize {
    if let Action::Reduce(op) = action { op as usize } else { COMPARE_SWAP }
}

/// # Safety
/// `width` is 1, 2, 4 or 8, and `operand` holds the operands that `op` has.
#[inline(always)]
unsafe fn atomic_from(op: AtomicOp, width: u8, operand: *const u8) -> Atomic {
    // SAFETY: each arm below reads only operands that its operation has.
    let value =
        |index| unsafe { Atomic::load_value(operand.add(index * usize::from(width)), width) };
    match op {
        AtomicOp::Read => Atomic { width, ..Atomic::READ },
        AtomicOp::CompareSwap => Atomic { op, width, operand: value(0), expected: value(1) },
        _ => Atomic { op, width, operand: value(0), expected: 0 },
    }
}

/// The CPU's own instruction for `op` on words of `width` bytes.
const fn native(op: AtomicOp, width: usize) -> WordUpdate {
    unsafe fn execute<const OP: usize, const WIDTH: u8>(
        word: *mut u8,
        operand: *const u8,
        result: *mut u8,
    ) {
        // SAFETY: the caller vouches for an aligned word, its operands, and a result or null.
        unsafe {
            let old = atomic_from(AtomicOp::ALL[OP], WIDTH, operand).execute(word);
            Atomic::store_value(result, WIDTH, old);
        }
    }
    macro_rules! table {
        ($($op:literal)+) => {
            [$([execute::<$op, 1>, execute::<$op, 2>, execute::<$op, 4>, execute::<$op, 8>]),+]
        };
    }
    let table: [[WordUpdate; 4]; AtomicOp::ALL.len()] = table!(0 1 2 3 4 5 6);
    table[op as usize][width.ilog2() as usize]
}

/// Signedness does not change the bits, and programs are careless about it.
pub(crate) fn are_alike(one: Element, other: Element) -> bool {
    one == other || one.is_integer() && other.is_integer() && one.size() == other.size()
}
