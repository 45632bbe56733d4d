//! Packing in `external32`: big-endian, with IEEE numbers and widths that the standard fixes.

use std::ops::Range;

use farside_collectives::Buffer;
use farside_core::arch::{long_double_from_binary128, long_double_to_binary128};
use farside_core::datatype::{Datatype, Element, Leaf};

use super::MPI_Datatype;
use super::pack::{check_items, claim, note_copy, store_size};
use crate::prelude::*;

/// The most bytes that are converted at once, on the stack.
const BATCH_BYTES: usize = 2048;

/// One number of a leaf, and where it lies in the leaf's packed and portable forms.
struct Field {
    element: Element,
    native: Range<usize>,
    portable: Range<usize>,
}

impl Field {
    fn all(Leaf { element, portable_size }: Leaf) -> impl Iterator<Item = Self> {
        let (first, second) = match element.pair().or(element.complex_part().map(|it| (it, it))) {
            Some((first, second)) => (first, Some(second)),
            None => (element, None),
        };
        // Only a first field is ever narrower than in memory.
        let (native, portable) = (first.size(), portable_size - second.map_or(0, Element::size));
        let first = Self { element: first, native: 0..native, portable: 0..portable };
        let second = second.map(|second| Self {
            element: second,
            native: native..element.size(),
            portable: portable..portable_size,
        });
        [first].into_iter().chain(second)
    }

    fn encode(&self, native: &[u8], portable: &mut [u8]) {
        let mut bytes = [0; 16];
        bytes[..self.native.len()].copy_from_slice(&native[self.native.clone()]);
        if self.element == Element::LongDouble {
            bytes = long_double_to_binary128(bytes);
        }
        for (to, from) in portable[self.portable.clone()].iter_mut().rev().zip(bytes) {
            *to = from;
        }
    }

    fn decode(&self, portable: &[u8], native: &mut [u8]) {
        let portable = &portable[self.portable.clone()];
        let negative = self.element.is_signed_integer() && portable[0] >= 0x80;
        let mut bytes = [if negative { 0xff } else { 0 }; 16];
        for (to, from) in bytes.iter_mut().zip(portable.iter().rev()) {
            *to = *from;
        }
        if self.element == Element::LongDouble {
            bytes = long_double_from_binary128(bytes);
        }
        native[self.native.clone()].copy_from_slice(&bytes[..self.native.len()]);
    }
}

/// Calls `convert` for each batch of like leaves, with room for their packed form and the place of
/// their portable form, as far as that lies within `limit` bytes.
fn for_each_batch(
    datatype: &Datatype,
    count: usize,
    mut limit: usize,
    mut convert: impl FnMut(Leaf, &mut [u8], Range<usize>),
) {
    let (mut room, mut position) = ([0; BATCH_BYTES], 0);
    datatype.for_each_leaf(count, |leaf, all| {
        let leaves = all.min(limit / leaf.portable_size);
        limit = limit.saturating_sub(all * leaf.portable_size);
        let most = BATCH_BYTES / leaf.element.size();
        for done in (0..leaves).step_by(most) {
            let batch = most.min(leaves - done);
            let place = position..position + batch * leaf.portable_size;
            position = place.end;
            convert(leaf, &mut room[..batch * leaf.element.size()], place);
        }
    });
}

/// # Safety
/// The items are readable, and `to` has room for their portable form.
pub(crate) unsafe fn encode(Buffer { base: items, count, datatype }: Buffer, to: *mut u8) {
    let mut cursor = datatype.layout().cursor(count);
    for_each_batch(datatype, count, usize::MAX, |leaf, native, place| {
        // SAFETY: the caller's promise.
        let portable = unsafe {
            cursor.pack(items, native.as_mut_ptr(), native.len());
            std::slice::from_raw_parts_mut(to.add(place.start), place.len())
        };
        for field in Field::all(leaf) {
            let leaves =
                native.chunks(leaf.element.size()).zip(portable.chunks_mut(leaf.portable_size));
            leaves.for_each(|(native, portable)| field.encode(native, portable));
        }
    });
}

/// Fills the items with the whole leaves among `len` bytes at `from`. Returns the bytes filled.
///
/// # Safety
/// The items are writable, and `from` is readable for `len` bytes or their whole portable form.
pub(crate) unsafe fn decode(
    Buffer { base: items, count, datatype }: Buffer,
    from: *const u8,
    len: usize,
) -> usize {
    let mut cursor = datatype.layout().cursor(count);
    for_each_batch(datatype, count, len, |leaf, native, place| {
        // SAFETY: the caller's promise.
        let portable = unsafe { std::slice::from_raw_parts(from.add(place.start), place.len()) };
        for field in Field::all(leaf) {
            let leaves =
                portable.chunks(leaf.portable_size).zip(native.chunks_mut(leaf.element.size()));
            leaves.for_each(|(portable, native)| field.decode(portable, native));
        }
        // SAFETY: the caller's promise.
        unsafe { cursor.unpack(items, native.as_ptr(), native.len()) };
    });
    count * datatype.size() - cursor.remaining()
}

fn check_representation(name: &CStr) -> Result<()> {
    ensure!(name == c"external32", MPI_ERR_UNSUPPORTED_DATAREP, "{name:?} is not \"external32\"");
    Ok(())
}

pub fn MPI_Pack_external(
    representation: &CStr,
    items: *const u8,
    count: i64,
    datatype: MPI_Datatype,
    packed: *mut u8,
    size: i64,
    position: Out<i64>,
) -> Result<()> {
    check_representation(representation)?;
    let items = check_items(items, count, datatype)?;
    let to = claim(packed, size, position, items.count * items.datatype.portable_size())?;
    note_copy(items, to);
    // SAFETY: the program passes the items, and `claim` found room for them in its buffer.
    unsafe { encode(items, to.base) };
    Ok(())
}

pub fn MPI_Unpack_external(
    representation: &CStr,
    packed: *const u8,
    size: i64,
    position: Out<i64>,
    items: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
) -> Result<()> {
    check_representation(representation)?;
    let items = check_items(items, count, datatype)?;
    let from = claim(packed, size, position, items.count * items.datatype.portable_size())?;
    note_copy(from, items);
    // SAFETY: the program passes room for the items, and `claim` found these bytes in its buffer.
    unsafe { decode(items, from.base, usize::MAX) };
    Ok(())
}

pub fn MPI_Pack_external_size(
    representation: &CStr,
    count: i64,
    datatype: MPI_Datatype,
    size: Out<i64>,
) -> Result<()> {
    check_representation(representation)?;
    store_size(count, datatype.get()?.datatype.portable_size(), size)
}
