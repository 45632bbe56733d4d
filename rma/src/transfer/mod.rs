//! Put and get.

mod local;
mod packed;
mod walk;

use farside_core::datatype::{self, Cursor, Datatype};
use farside_core::{Rank, Result, ensure, error};
use farside_fabrics::contract::{ALWAYS_COPIED, Completion, Piece};
use farside_fabrics::endpoint::Remote;
use smallvec::SmallVec;

use crate::Window;
use crate::atomics::Operands;
use crate::check::Effect;
use crate::window::Target;
use crate::wire::Kind;
pub(crate) use local::{Local, with_dense};
pub(crate) use walk::Section;

/// Items in this rank's memory.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    /// The address that the datatype's displacements count from. It may be null.
    pub base: *mut u8,
    /// How many items.
    pub count: usize,
    /// What each is.
    pub datatype: &'a Datatype,
}

/// Items in a window.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// Whose memory, by index in the window's group.
    pub rank: Rank,
    /// Where, in that rank's units. In a dynamic window, the address.
    pub displacement: isize,
    /// How many items.
    pub count: usize,
    /// What each is.
    pub datatype: &'a Datatype,
}

/// Blocks this long are each worth an operation of a NIC.
const WORTH_A_NIC: usize = 256;
/// And these one of a software provider, or a system call.
const WORTH_SOFTWARE: usize = 16 << 10;
/// So few blocks go to a NIC one by one however short, which leaves the target's CPU alone.
const FEW_BLOCKS: usize = 16;

impl Window {
    /// Writes the items of `origin` to `place`, which must have room for them.
    ///
    /// # Safety
    /// The items stay readable and unchanged until the operation has completed locally.
    #[inline(always)]
    pub unsafe fn put(&self, origin: Buffer, place: Place) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let express = one_block(origin, place).and_then(|(local, shift, len)| {
                self.express(place.rank)?.put(local, place.displacement, shift, len)
            });
            express.map_or_else(|| self.put_slowly(origin, place), Ok)
        }
    }

    /// Reads the items at `place` into `origin`, which must have room for them.
    ///
    /// # Safety
    /// The items stay writable and unread until the operation has completed locally.
    #[inline(always)]
    pub unsafe fn get(&self, origin: Buffer, place: Place) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let express = one_block(origin, place).and_then(|(local, shift, len)| {
                self.express(place.rank)?.get(local, place.displacement, shift, len)
            });
            express.map_or_else(|| self.get_slowly(origin, place), Ok)
        }
    }

    #[inline(never)]
    unsafe fn put_slowly(&self, origin: Buffer, place: Place) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let start = || self.start_put(origin, place);
            if self.observed {
                self.observe_transfer(Effect::PUT, origin, place, start)
            } else {
                start()
            }
        }
    }

    #[inline(never)]
    unsafe fn get_slowly(&self, origin: Buffer, place: Place) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let start = || self.start_get(origin, place);
            if self.observed {
                self.observe_transfer(Effect::GET, origin, place, start)
            } else {
                start()
            }
        }
    }

    unsafe fn start_put(&self, origin: Buffer, place: Place) -> Result<()> {
        let target = self.accessible(place.rank)?;
        if let Some((start, offset, len)) = one_block_inside(target, origin, place) {
            // SAFETY: passed on from the caller.
            let posted = unsafe {
                self.endpoint().put(&target.memory, offset, &[Piece { start, len }], None)
            };
            if target.synchronous {
                target.stores.note_stores();
            } else if len > ALWAYS_COPIED {
                target.note_borrowing();
            }
            return posted;
        }
        let bytes = bytes_in(origin.count, origin.datatype.size())?;
        if bytes == 0 {
            return Ok(());
        }
        check_room(bytes, bytes_in(place.count, place.datatype.size())?, "the target")?;
        let mut walk = self.walk(target, place, place.datatype.layout(), 1)?;
        let mut local = Local::new(origin, origin.datatype.layout())?;
        walk.advance(bytes, |section, _| {
            // SAFETY: the caller vouches for the origin, and the walk for the section.
            unsafe { self.put_section(target, section, &mut local) }
        })
    }

    unsafe fn start_get(&self, origin: Buffer, place: Place) -> Result<()> {
        let target = self.accessible(place.rank)?;
        if let Some((start, offset, len)) = one_block_inside(target, origin, place) {
            // SAFETY: passed on from the caller.
            let posted = unsafe { self.endpoint().get(&target.memory, offset, start, len, None) };
            if !target.synchronous {
                target.note_borrowing();
            }
            return posted;
        }
        let bytes = bytes_in(place.count, place.datatype.size())?;
        if bytes == 0 {
            return Ok(());
        }
        check_room(bytes, bytes_in(origin.count, origin.datatype.size())?, "the origin")?;
        let mut walk = self.walk(target, place, place.datatype.layout(), 1)?;
        let mut local = Local::new(origin, origin.datatype.layout())?;
        walk.advance(bytes, |section, _| {
            // SAFETY: the caller vouches for the origin, and the walk for the section.
            unsafe { self.get_section(target, section, &mut local) }
        })
    }

    /// # Safety
    /// The section lies in its area, and `local` is readable for as many bytes.
    unsafe fn put_section(
        &self,
        target: &Target,
        mut section: Section,
        local: &mut Local,
    ) -> Result<()> {
        let (endpoint, area, len) = (self.endpoint(), section.area, section.len);
        if let Some(base) = section.mapped() {
            // SAFETY: passed on from the caller.
            unsafe { datatype::copy(base, section.cursor, local.base, &mut local.cursor, len) };
            target.stores.note_stores();
            return Ok(());
        }
        let direct = self.goes_block_by_block(area, section.cursor);
        if direct && !local.is_dense() && self.goes_block_by_block(area, &local.cursor) {
            // SAFETY: passed on from the caller.
            let posted = section.for_each_block(len, |offset, len| unsafe {
                self.gather(area, offset, len, local)
            });
            target.note_borrowing();
            return posted;
        }
        let borrows = direct && local.is_dense() && len > ALWAYS_COPIED;
        let put = |operands: Operands, len, done: Option<&Completion>| {
            if !direct {
                // SAFETY: `with_dense` passes `len` readable bytes.
                return unsafe {
                    self.send_packed(Kind::Put, None, &mut section, operands, len, done)
                };
            }
            let mut start = operands.operand;
            section.for_each_block(len, |offset, len| {
                let piece = Piece { start, len };
                start = start.wrapping_add(len);
                // SAFETY: the piece stays readable until `done`, or else until a flush.
                unsafe { endpoint.put(area, offset, &[piece], done) }
            })
        };
        // SAFETY: passed on from the caller.
        let posted = unsafe { with_dense(endpoint, Some(local), None, len, 1, put) };
        if borrows {
            target.note_borrowing();
        }
        posted
    }

    /// Puts the next `len` bytes of `local` at `offset`, as gather lists.
    ///
    /// # Safety
    /// They stay readable until a flush.
    unsafe fn gather(
        &self,
        area: &Remote,
        mut offset: usize,
        mut len: usize,
        local: &mut Local,
    ) -> Result<()> {
        const PIECES: usize = 32;
        let mut pieces = SmallVec::<[Piece; PIECES]>::new();
        let base = local.base;
        walk::for_each_block(&mut local.cursor, len, |at, block| {
            pieces.push(Piece { start: base.wrapping_offset(at), len: block });
            len -= block;
            if pieces.len() == PIECES || len == 0 {
                // SAFETY: passed on from the caller.
                unsafe { self.endpoint().put(area, offset, &pieces, None) }?;
                offset += pieces.drain(..).map(|piece| piece.len).sum::<usize>();
            }
            Ok(())
        })
    }

    /// # Safety
    /// The section lies in its area, and `local` is writable for as many bytes.
    unsafe fn get_section(
        &self,
        target: &Target,
        mut section: Section,
        local: &mut Local,
    ) -> Result<()> {
        let (endpoint, area, len) = (self.endpoint(), section.area, section.len);
        if let Some(base) = section.mapped() {
            // SAFETY: passed on from the caller.
            unsafe { datatype::copy(local.base, &mut local.cursor, base, section.cursor, len) };
            return Ok(());
        }
        let direct = self.goes_block_by_block(area, section.cursor);
        let get = |operands: Operands, len, done: Option<&Completion>| {
            if !direct {
                // SAFETY: `with_dense` passes `len` writable bytes.
                return unsafe {
                    self.send_packed(Kind::Get, None, &mut section, operands, len, done)
                };
            }
            let mut next = operands.result;
            section.for_each_block(len, |offset, len| {
                let to = next;
                next = next.wrapping_add(len);
                // SAFETY: the bytes stay writable until `done`, or else until a flush.
                unsafe { endpoint.get(area, offset, to, len, done) }
            })
        };
        // SAFETY: passed on from the caller.
        let posted = unsafe { with_dense(endpoint, None, Some(local), len, 1, get) };
        target.note_borrowing();
        posted
    }

    /// Whether the blocks ahead of `cursor` are better moved one by one than packed.
    pub(crate) fn goes_block_by_block(&self, area: &Remote, cursor: &Cursor) -> bool {
        let mut ahead = cursor.clone();
        let sample = std::iter::from_fn(|| ahead.next_run(usize::MAX)).take(FEW_BLOCKS + 1);
        let (blocks, bytes) =
            sample.fold((0, 0), |sum, run| (sum.0 + run.count, sum.1 + run.bytes()));
        let endpoint = self.endpoint();
        let by_nic = !endpoint.job().is_neighbour(area.peer())
            && endpoint.abilities_towards(area.peer()).hardware;
        match by_nic {
            true => blocks <= FEW_BLOCKS || bytes / blocks >= WORTH_A_NIC,
            false => blocks <= 1 || bytes / blocks >= WORTH_SOFTWARE,
        }
    }
}

/// The origin's first byte, the target's offset from its displacement, and the length, if both
/// sides are one block and equally long.
#[inline(always)]
pub(crate) fn one_block(origin: Buffer, place: Place) -> Option<(*mut u8, isize, usize)> {
    let (ours, theirs) = (origin.datatype.layout(), place.datatype.layout());
    let (local, shift) = (ours.contiguous(origin.count)?, theirs.contiguous(place.count)?);
    // A contiguous run fits an `isize`, so neither product wraps.
    let len = ours.size().wrapping_mul(origin.count);
    let equal = len == theirs.size().wrapping_mul(place.count);
    equal.then(|| (origin.base.wrapping_offset(local), shift, len))
}

/// [`one_block`], with the block's offset in the target's memory, if it lies there. Such an
/// operation needs no walk.
#[inline]
fn one_block_inside(
    target: &Target,
    origin: Buffer,
    place: Place,
) -> Option<(*mut u8, usize, usize)> {
    let (start, shift, len) = one_block(origin, place).filter(|(start, ..)| !start.is_null())?;
    Some((start, target.offset_inside(place.displacement, shift, len)?, len))
}

pub(crate) fn bytes_in(count: usize, size: usize) -> Result<usize> {
    (count.checked_mul(size).filter(|&bytes| bytes <= isize::MAX as usize))
        .ok_or_else(|| error!(RmaRange, "{count} items of {size} bytes are more than memory holds"))
}

pub(crate) fn check_room(bytes: usize, room: usize, side: &str) -> Result<()> {
    ensure!(bytes <= room, Type, "{bytes} bytes do not fit the {room} that {side} describes");
    Ok(())
}
