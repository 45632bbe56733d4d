//! What gfortran and flang pass for an argument of assumed type and rank.
//!
//! The procedures of `mpi_f08` are not `BIND(C)`, so each compiler passes its own descriptor. flang's
//! is its `CFI_cdesc_t`. gfortran's has had this layout since version 8.

use farside_mpi::api::Axis;

use super::Word;

#[repr(C)]
struct Gnu {
    base: *mut u8,
    offset: isize,
    element_size: usize,
    version: i32,
    rank: u8,
    type_code: u8,
    attribute: u16,
    /// The unit of the strides, in bytes.
    span: isize,
    /// Each has a stride, a lower bound and an upper bound.
    axes: [[isize; 3]; 0],
}

#[repr(C)]
struct Flang {
    base: *mut u8,
    element_size: usize,
    version: i32,
    rank: u8,
    /// Never 0. gfortran has bits 40 to 47 of the element's size here.
    type_code: u8,
    flags: [u8; 2],
    /// Each has a lower bound, a length and a stride in bytes.
    axes: [[isize; 3]; 0],
}

#[derive(Clone, Copy)]
pub struct Descriptor {
    base: *mut u8,
    element_size: usize,
    axes: *const [[isize; 3]],
    /// gfortran's unit of strides.
    span: Option<isize>,
}

impl Descriptor {
    /// # Safety
    /// `address` is that of either compiler's descriptor, which outlives the result.
    #[inline(always)]
    pub unsafe fn new(address: Word) -> Self {
        let (flang, gnu) = (address.cast::<Flang>(), address.cast::<Gnu>());
        let axes = |first: *const [[isize; 3]; 0], rank: u8| {
            std::ptr::slice_from_raw_parts(first.cast(), rank.into())
        };
        // SAFETY: the caller's promise. flang's is the shorter, so its type code is within either.
        unsafe {
            if (*flang).type_code != 0 {
                let Flang { base, element_size, rank, .. } = *flang;
                Self { base, element_size, axes: axes(&raw const (*flang).axes, rank), span: None }
            } else {
                let Gnu { base, element_size, rank, .. } = *gnu;
                // A scalar's span may never have been set.
                let span =
                    if rank > 0 && (*gnu).span != 0 { (*gnu).span } else { element_size as _ };
                Self {
                    base,
                    element_size,
                    axes: axes(&raw const (*gnu).axes, rank),
                    span: Some(span),
                }
            }
        }
    }

    #[inline(always)]
    pub fn base(self) -> *mut u8 {
        self.base
    }

    pub fn element_size(self) -> usize {
        self.element_size
    }

    /// The last axis of an assumed-size array, whose length is unknown, appears to be empty.
    #[inline(always)]
    pub fn axes(self) -> impl Iterator<Item = Axis> {
        // SAFETY: the promise to `new`.
        unsafe { &*self.axes }.iter().map(move |&axis| {
            let (len, stride) = match (self.span, axis) {
                (Some(span), [stride, lower, upper]) => {
                    (upper.wrapping_sub(lower).wrapping_add(1), stride.wrapping_mul(span))
                }
                (None, [_, len, stride]) => (len, stride),
            };
            Axis { len: len.max(0) as usize, stride }
        })
    }

    #[inline(always)]
    pub fn is_contiguous(self) -> bool {
        let mut size = self.element_size;
        self.axes().all(|Axis { len, stride }| {
            let follows = len == 1 || stride == size as isize;
            size = size.wrapping_mul(len);
            follows
        })
    }
}
