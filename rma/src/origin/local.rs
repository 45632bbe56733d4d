//! The origin's side of an operation, as the dense bytes that travel.

use farside_core::datatype::{Cursor, Element, Layout};
use farside_core::reduce::{Kernel, Op};
use farside_core::{Result, ensure, error};
use farside_fabrics::contract::Completion;
use farside_fabrics::endpoint::Endpoint;
use smallvec::SmallVec;

use crate::atomics::update::Operands;
use crate::buffer::Buffer;

/// Scattered data is packed this much at a time: enough to keep a network busy, and little enough
/// to stay in the cache.
const CHUNK: usize = 256 << 10;

/// What is left of a buffer.
pub(super) struct Local<'a> {
    pub(super) base: *mut u8,
    pub(super) cursor: Cursor<'a>,
    /// The end of the buffer, if it is one block.
    dense_end: Option<*mut u8>,
    /// Copies results one element at a time, where elements have a hole that must stay as it is.
    around_holes: Option<&'static Kernel>,
}

impl<'a> Local<'a> {
    /// The buffer must not be empty.
    pub(super) fn new(buffer: Buffer, layout: &'a Layout) -> Result<Self> {
        let Buffer { base, count, .. } = buffer;
        let span = layout.span(count);
        ensure!(span.is_some(), Count, "{count} items reach past the end of memory");
        let null = base.is_null() && span.is_some_and(|span| span.start == 0);
        ensure!(!null, Buffer, "the buffer is null");
        let cursor = layout.cursor(count);
        let end = |first| base.wrapping_offset(first).wrapping_add(cursor.remaining());
        Ok(Self { base, dense_end: layout.contiguous(count).map(end), cursor, around_holes: None })
    }

    /// A buffer that receives whole elements.
    pub(super) fn for_results(buffer: Buffer<'a>, element: Element) -> Result<Self> {
        let mut local = Self::new(buffer, buffer.datatype.element_layout())?;
        if element.size() != element.width() {
            (local.dense_end, local.around_holes) =
                (None, Some(Kernel::find(Op::Replace, element)?));
        }
        Ok(local)
    }

    pub(super) fn is_dense(&self) -> bool {
        self.dense_end.is_some()
    }

    /// Steps over the next `len` bytes and returns their address, if the buffer is one block.
    fn take_dense(&mut self, len: usize) -> Option<*mut u8> {
        let start = self.dense_end?.wrapping_sub(self.cursor.remaining());
        self.cursor.skip(len);
        Some(start)
    }

    /// # Safety
    /// The next `len` bytes of the buffer are writable, and as many at `from` readable.
    unsafe fn unpack(&mut self, from: *const u8, len: usize) {
        let Some(replace) = self.around_holes else {
            // SAFETY: passed on from the caller.
            return unsafe { self.cursor.unpack(self.base, from, len) };
        };
        let mut done = 0;
        while done < len
            && let Some(run) = self.cursor.next_run(len - done)
        {
            // SAFETY: passed on from the caller.
            unsafe { replace.apply_run(self.base, run, from.add(done)) };
            done += run.bytes();
        }
    }
}

/// Passes the next `len` bytes of the buffers to `post` as dense arrays, in multiples of `width`.
///
/// Dense buffers are passed whole, with no completion. Otherwise `post` gets packed chunks and a
/// completion, which is waited for before the chunk is unpacked or reused.
///
/// # Safety
/// Each buffer has `len` bytes left, readable in `operand` and writable in `result`.
pub(super) unsafe fn with_dense(
    endpoint: &Endpoint,
    mut operand: Option<&mut Local>,
    mut result: Option<&mut Local>,
    len: usize,
    width: usize,
    mut post: impl FnMut(Operands, usize, Option<&Completion>) -> Result<()>,
) -> Result<()> {
    let null = std::ptr::null_mut();
    let mut dense = Operands {
        operand: operand.as_mut().and_then(|it| it.take_dense(len)).unwrap_or(null),
        result: result.as_mut().and_then(|it| it.take_dense(len)).unwrap_or(null),
    };
    operand.take_if(|it| it.is_dense());
    result.take_if(|it| it.is_dense());
    if operand.is_none() && result.is_none() {
        return post(dense, len, None);
    }

    let chunk = len.min(CHUNK - CHUNK % width);
    let room = |wanted: bool| SmallVec::<[u8; 256]>::with_capacity(if wanted { chunk } else { 0 });
    let (mut packed, mut fetched) = (room(operand.is_some()), room(result.is_some()));
    for start in (0..len).step_by(chunk) {
        let len = chunk.min(len - start);
        let mut operands = dense;
        if let Some(local) = &mut operand {
            // SAFETY: the caller vouches for the buffer, and the scratch holds a chunk.
            unsafe { local.cursor.pack(local.base, packed.as_mut_ptr(), len) };
            operands.operand = packed.as_ptr();
        }
        if result.is_some() {
            operands.result = fetched.as_mut_ptr();
        }
        endpoint.completing(|done| post(operands, len, Some(done)))?;
        if let Some(local) = &mut result {
            // SAFETY: the caller vouches for the buffer, and `post` has filled the scratch.
            unsafe { local.unpack(operands.result, len) };
        }
        dense = dense.after(len);
    }
    Ok(())
}

pub(super) fn bytes_in(count: usize, size: usize) -> Result<usize> {
    (count.checked_mul(size).filter(|&bytes| bytes <= isize::MAX as usize))
        .ok_or_else(|| error!(RmaRange, "{count} items of {size} bytes are more than memory holds"))
}

pub(super) fn check_room(bytes: usize, room: usize, side: &str) -> Result<()> {
    ensure!(bytes <= room, Type, "{bytes} bytes do not fit the {room} that {side} describes");
    Ok(())
}
