//! The predefined reduction operations, and a kernel for each on each element that it fits.

mod loops;
mod rules;
mod stored;
mod table;
mod wide;

use std::fmt;

use crate::datatype::{BlockList, Cursor, Datatype, Element, Run};
use crate::{Result, error};
use loops::Loops;
pub use loops::WordUpdate;

/// A predefined operation. Each computes `target = target op operand`; integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Op {
    /// The sum.
    Sum,
    /// The product.
    Prod,
    /// The lesser.
    Min,
    /// The greater.
    Max,
    /// 1 if both are nonzero, else 0.
    LogicalAnd,
    /// 1 if either is nonzero, else 0.
    LogicalOr,
    /// 1 if exactly one is nonzero, else 0.
    LogicalXor,
    /// Bitwise and.
    BitAnd,
    /// Bitwise or.
    BitOr,
    /// Bitwise exclusive or.
    BitXor,
    /// The pair with the lesser value; on a tie, the lower index.
    MinLoc,
    /// The pair with the greater value; on a tie, the lower index.
    MaxLoc,
    /// The operand.
    Replace,
    /// The target, unchanged. The operand is not read.
    NoOp,
}

impl Op {
    /// Every operation, in the order of their codes.
    pub const ALL: [Self; 14] = {
        use Op::*;
        [
            Sum, Prod, Min, Max, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor, MinLoc,
            MaxLoc, Replace, NoOp,
        ]
    };

    /// The inverse of `as u8`.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }
}

/// One operation on one kind of element.
///
/// A kernel works at any alignment, and writes neither the hole in a pair nor, when it computes,
/// the padding of an x87 number.
#[derive(Clone, Copy)]
pub struct Kernel {
    op: Op,
    element: Element,
    width: u8,
    loops: Loops,
}

impl Kernel {
    /// The kernel, or an error of class `Op` if the operation is not defined for the element.
    #[inline]
    pub fn find(op: Op, element: Element) -> Result<&'static Self> {
        Self::get(op, element).ok_or_else(|| Self::undefined(op, element))
    }

    /// The error of [`Self::find`].
    #[cold]
    pub fn undefined(op: Op, element: Element) -> crate::Error {
        error!(Op, "the operation {op:?} is not defined for elements of type {element:?}")
    }

    /// The kernel, if the operation is defined for the element.
    #[inline]
    pub const fn get(op: Op, element: Element) -> Option<&'static Self> {
        table::KERNELS[element as usize][op as usize].as_ref()
    }

    /// The kernel for the elements of `datatype`, which must all be of one kind.
    #[inline]
    pub fn for_datatype(op: Op, datatype: &Datatype) -> Result<&'static Self> {
        match datatype.element() {
            Some(element) => Self::find(op, element),
            None => Err(error!(Op, "the operation {op:?} needs a datatype of one element type")),
        }
    }

    /// The operation.
    #[inline]
    pub fn op(&self) -> Op {
        self.op
    }

    /// The element.
    #[inline]
    pub fn element(&self) -> Element {
        self.element
    }

    /// Combines two arrays of `count` elements that lie [`Element::width`] bytes apart.
    ///
    /// # Safety
    ///
    /// `target` must be readable and writable for the array and, unless the operation is `NoOp`,
    /// `operand` readable and unchanged. A racy copy may write the target meanwhile, which leaves
    /// mixed bytes.
    #[inline]
    pub unsafe fn apply(&self, target: *mut u8, operand: *const u8, count: usize) {
        // SAFETY: the caller vouches for both arrays.
        unsafe { (self.loops.dense)(target, operand, count) }
    }

    /// Combines the elements in the blocks of `run`, each a whole number of widths long, with a
    /// dense array.
    ///
    /// # Safety
    ///
    /// As for [`apply`](Self::apply), for the blocks at `base` and `run.bytes()` at `operand`.
    #[inline]
    pub unsafe fn apply_run(&self, base: *mut u8, run: Run, operand: *const u8) {
        // SAFETY: the caller vouches for the blocks and for as many consecutive operands.
        unsafe { self.apply_blocks(base, run, operand, run.len as isize) }
    }

    /// [`apply_run`](Self::apply_run) for the next `len` bytes of a cursor over whole elements.
    ///
    /// # Safety
    ///
    /// As for [`apply`](Self::apply), for those bytes of the items at `base`, and `len` at `operand`.
    pub unsafe fn apply_ahead(
        &self,
        base: *mut u8,
        cursor: &mut Cursor,
        operand: *const u8,
        len: usize,
    ) {
        // SAFETY: each block lies among the next `len` bytes, which the caller vouches for.
        unsafe {
            cursor.for_each_run_or_list(
                len,
                |run, before| self.apply_run(base, run, operand.add(before)),
                |list, before| self.apply_at_offsets(base, list, operand.add(before)),
            );
        }
    }

    /// Combines `count` items of `datatype` at `operand` into as many at `target`.
    ///
    /// # Safety
    ///
    /// As for [`apply`](Self::apply), for the items. The datatype's element must be the kernel's.
    pub unsafe fn apply_items(
        &self,
        target: *mut u8,
        operand: *const u8,
        count: usize,
        datatype: &Datatype,
    ) {
        let layout = datatype.element_layout();
        if let Some(start) = layout.contiguous(count) {
            let elements = count * layout.size() / usize::from(self.width);
            let (target, operand) = (target.wrapping_offset(start), operand.wrapping_offset(start));
            // SAFETY: the items are these arrays, which the caller vouches for.
            return unsafe { self.apply(target, operand, elements) };
        }
        layout.cursor(count).for_each_run(usize::MAX, |run, _| {
            let first = operand.wrapping_offset(run.offset);
            // SAFETY: the run is part of the items on both sides, which the caller vouches for.
            unsafe { self.apply_blocks(target, run, first, run.stride) };
        });
    }

    /// Updates, in order, the elements from `base` on whose indices are these `u32`s. Unless `result`
    /// is null, it gets their former values. `NoOp` does nothing at all.
    ///
    /// # Safety
    /// The elements are writable, and nothing else updates them meanwhile. `operand`, and `result`
    /// unless it is null, have an element for each index.
    #[inline]
    pub unsafe fn apply_listed(
        &self,
        base: *mut u8,
        indices: &[[u8; 4]],
        operand: *const u8,
        result: *mut u8,
    ) {
        // SAFETY: passed on from the caller.
        unsafe { (self.loops.listed)(base, indices, operand, result) }
    }

    /// The new value of an element of up to 8 bytes, all held zero-extended. A hole keeps the bits
    /// of `old`.
    #[inline]
    pub fn combine_word(&self, old: u64, operand: u64) -> u64 {
        (self.loops.word)(old, operand)
    }

    /// The operation as a loop of compare-and-swap, for an element of up to 8 bytes. `NoOp` has none.
    pub const fn cas_loop(&self) -> Option<WordUpdate> {
        self.loops.cas_loop
    }

    unsafe fn apply_at_offsets(&self, base: *mut u8, list: BlockList, operand: *const u8) {
        let (base, count) = (base.wrapping_offset(list.base), self.element.count_in(list.len));
        // SAFETY: the caller vouches for each block, and for as many consecutive operands.
        unsafe {
            if count == 1 {
                return (self.loops.at_offsets)(base, list.offsets, operand);
            }
            for (index, &offset) in list.offsets.iter().enumerate() {
                self.apply(base.wrapping_offset(offset), operand.add(index * list.len), count);
            }
        }
    }

    #[inline]
    unsafe fn apply_blocks(&self, base: *mut u8, run: Run, mut operand: *const u8, step: isize) {
        let width = usize::from(self.width);
        if run.len == width {
            let target = base.wrapping_offset(run.offset);
            // SAFETY: each block is one element, and the caller vouches for them all.
            return unsafe { (self.loops.strided)(target, run.stride, operand, step, run.count) };
        }
        let count = self.element.count_in(run.len);
        for offset in run.blocks() {
            // SAFETY: the caller vouches for each block on both sides.
            unsafe { self.apply(base.wrapping_offset(offset), operand, count) };
            operand = operand.wrapping_offset(step);
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {:?}", self.op, self.element)
    }
}

/// Combines `count` items of `datatype` at `input` into as many at `inout`.
///
/// # Safety
///
/// The items must be readable at `input`, and readable and writable at `inout`. Nothing else may
/// write either meanwhile.
pub unsafe fn reduce(
    op: Op,
    datatype: &Datatype,
    count: usize,
    input: *const u8,
    inout: *mut u8,
) -> Result<()> {
    if datatype.size() > 0 {
        // SAFETY: the caller vouches for the items, and the kernel is the datatype's own.
        unsafe { Kernel::for_datatype(op, datatype)?.apply_items(inout, input, count, datatype) };
    }
    Ok(())
}
