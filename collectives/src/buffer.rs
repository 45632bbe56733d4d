//! Buffers that own their datatype or their memory.

use std::mem::MaybeUninit;

use farside_core::datatype::Datatype;
use farside_rma::Buffer;

/// A [`Buffer`] that keeps its datatype alive.
pub(crate) struct OwnedBuffer {
    place: Buffer<'static>,
    datatype: Datatype,
}

impl OwnedBuffer {
    #[inline]
    pub fn new(buffer: Buffer) -> Self {
        Self { place: Buffer::bytes(buffer.base, buffer.count), datatype: buffer.datatype.clone() }
    }

    #[inline]
    pub fn buffer(&self) -> Buffer<'_> {
        Buffer { datatype: &self.datatype, ..self.place }
    }
}

/// The unit of scratch memory: aligned for any element.
type Unit = MaybeUninit<u128>;

/// Uninitialised memory that needs no allocation while it is small.
///
/// A buffer taken from it is valid until it is asked for another, moves or drops.
pub(crate) struct Scratch {
    small: [Unit; 16],
    large: Vec<Unit>,
}

impl Scratch {
    #[inline]
    pub fn new() -> Self {
        // Written as a literal, it is compiled into clearing and copying all of `small`.
        let mut scratch = MaybeUninit::<Self>::uninit();
        // SAFETY: `large` is the only field that needs a value.
        unsafe {
            (&raw mut (*scratch.as_mut_ptr()).large).write(Vec::new());
            scratch.assume_init()
        }
    }

    /// Room for `len` consecutive bytes.
    #[inline]
    pub fn bytes(&mut self, len: usize) -> Buffer<'static> {
        if len <= size_of_val(&self.small) {
            return Buffer::bytes(self.small.as_mut_ptr().cast(), len);
        }
        self.large.reserve_exact(len.div_ceil(size_of::<Unit>()));
        Buffer::bytes(self.large.as_mut_ptr().cast(), len)
    }

    /// Room for items that are laid out as those of `model` are.
    #[inline]
    pub fn like<'a>(&mut self, model: Buffer<'a>) -> Buffer<'a> {
        const MOST_PADDING: isize = 4096;
        let datatype = model.datatype;
        let span = datatype.layout().span(model.count).expect("the buffer was checked");
        let start = span.start & !(align_of::<Unit>() as isize - 1);
        // A user's operation may assign whole structs, and so write the last one's padding.
        let padding = datatype.extent().saturating_sub(datatype.true_extent());
        let len = span.end.abs_diff(start) + padding.clamp(0, MOST_PADDING) as usize;
        Buffer { base: self.bytes(len).base.wrapping_offset(start.wrapping_neg()), ..model }
    }
}
