//! Put and get.

use farside_core::Result;
use farside_core::arch::acquiring;
use farside_core::datatype::{self, Cursor};
use farside_fabrics::contract::{ALWAYS_COPIED, Completion, Piece};
use farside_fabrics::endpoint::{Domain, Operation, Remote};
use smallvec::SmallVec;

use super::Origin;
use super::local::{Local, bytes_in, check_room, with_dense};
use super::observe::Observed;
use super::walk::{self, Section};
use crate::atomics::update::Operands;
use crate::buffer::{Buffer, Place, one_block};
use crate::check::Effect;
use crate::record::Taken;
use crate::target::Target;
use crate::wire::Kind;

/// Blocks this long are each worth an operation of a NIC.
const WORTH_A_NIC: usize = 256;
/// And these one of a software provider, or a system call.
const WORTH_SOFTWARE: usize = 16 << 10;
/// So few blocks go to a NIC one by one however short, which leaves the target's CPU alone.
const FEW_BLOCKS: usize = 16;

impl Origin<'_> {
    /// # Safety
    /// As for [`crate::Window::put`].
    #[inline]
    pub(crate) unsafe fn put(&self, origin: Buffer, place: Place) -> Result<()> {
        let describe = || Observed::transfer(Effect::PUT, origin, place);
        // SAFETY: passed on from the caller.
        unsafe { self.observe(describe, || self.start_put(origin, place)) }
    }

    /// # Safety
    /// As for [`crate::Window::get`].
    #[inline]
    pub(crate) unsafe fn get(&self, origin: Buffer, place: Place) -> Result<()> {
        let describe = || Observed::transfer(Effect::GET, origin, place);
        // SAFETY: passed on from the caller.
        unsafe { self.observe(describe, || self.start_get(origin, place)) }
    }

    /// # Safety
    /// The pieces fit the area at `offset`, and stay readable until `done` or a flush finishes.
    #[inline]
    pub(crate) unsafe fn put_block(
        &self,
        area: &Remote,
        offset: usize,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<()> {
        self.took(|| Taken::direct(area));
        // SAFETY: passed on from the caller.
        unsafe { self.data(area).put(offset, from, done) }?;
        self.map_if_busy(area, from.iter().map(|it| it.len).sum())
    }

    /// # Safety
    /// The area has as many bytes at `offset` as `to`, which stays writable until `done` or a flush
    /// finishes.
    #[inline]
    pub(crate) unsafe fn get_block(
        &self,
        area: &Remote,
        offset: usize,
        to: Piece,
        done: Option<&Completion>,
    ) -> Result<()> {
        self.took(|| Taken::direct(area));
        // SAFETY: passed on from the caller.
        unsafe { self.data(area).get(offset, to.start.cast_mut(), to.len, done) }?;
        self.map_if_busy(area, to.len)
    }

    unsafe fn start_put(&self, origin: Buffer, place: Place) -> Result<()> {
        let target = self.target;
        if let Some((start, offset, len)) = one_block_inside(target, origin, place) {
            // SAFETY: passed on from the caller.
            let posted =
                unsafe { self.put_block(&target.memory, offset, &[Piece { start, len }], None) };
            if target.is_synchronous() {
                target.mapped.stores.note_stores();
            } else if len > ALWAYS_COPIED {
                target.note_borrowed_buffer();
            }
            return posted;
        }
        let bytes = bytes_in(origin.count, origin.datatype.size())?;
        if bytes == 0 {
            return Ok(());
        }
        check_room(bytes, bytes_in(place.count, place.datatype.size())?, "the target")?;
        let mut walk = self.walk(place, place.datatype.layout(), 1)?;
        let mut local = Local::new(origin, origin.datatype.layout())?;
        walk.advance(bytes, |section, _| {
            // SAFETY: the caller vouches for the origin, and the walk for the section.
            unsafe { self.put_section(section, &mut local) }
        })
    }

    unsafe fn start_get(&self, origin: Buffer, place: Place) -> Result<()> {
        let target = self.target;
        if let Some((start, offset, len)) = one_block_inside(target, origin, place) {
            // SAFETY: passed on from the caller.
            let posted =
                unsafe { self.get_block(&target.memory, offset, Piece { start, len }, None) };
            if !target.is_synchronous() {
                target.note_borrowed_buffer();
            }
            return posted;
        }
        let bytes = bytes_in(place.count, place.datatype.size())?;
        if bytes == 0 {
            return Ok(());
        }
        check_room(bytes, bytes_in(origin.count, origin.datatype.size())?, "the origin")?;
        let mut walk = self.walk(place, place.datatype.layout(), 1)?;
        let mut local = Local::new(origin, origin.datatype.layout())?;
        walk.advance(bytes, |section, _| {
            // SAFETY: the caller vouches for the origin, and the walk for the section.
            unsafe { self.get_section(section, &mut local) }
        })
    }

    /// # Safety
    /// The section lies in its area, and `local` is readable for as many bytes.
    unsafe fn put_section(&self, mut section: Section, local: &mut Local) -> Result<()> {
        let (endpoint, target, area, len) =
            (self.endpoint(), self.target, section.area, section.len);
        if let Some(base) = section.mapped() {
            self.prepare_mapped_copy(Operation::BlockingWrite, &section)?;
            // SAFETY: passed on from the caller.
            unsafe { datatype::copy(base, section.cursor, local.base, &mut local.cursor, len) };
            target.mapped.stores.note_stores();
            return Ok(());
        }
        let direct = self.goes_block_by_block(area, section.cursor);
        if direct && !local.is_dense() && self.goes_block_by_block(area, &local.cursor) {
            // SAFETY: passed on from the caller.
            let posted = section.for_each_block(len, |offset, len| unsafe {
                self.gather(area, offset, len, local)
            });
            target.note_borrowed_buffer();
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
                unsafe { self.put_block(area, offset, &[piece], done) }
            })
        };
        // SAFETY: passed on from the caller.
        let posted = unsafe { with_dense(endpoint, Some(local), None, len, 1, put) };
        if borrows {
            target.note_borrowed_buffer();
        }
        posted.and_then(|()| if direct { Ok(()) } else { self.map_if_busy(area, len) })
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
                unsafe { self.put_block(area, offset, &pieces, None) }?;
                offset += pieces.drain(..).map(|piece| piece.len).sum::<usize>();
            }
            Ok(())
        })
    }

    /// # Safety
    /// The section lies in its area, and `local` is writable for as many bytes.
    unsafe fn get_section(&self, mut section: Section, local: &mut Local) -> Result<()> {
        let (endpoint, target, area, len) =
            (self.endpoint(), self.target, section.area, section.len);
        if let Some(base) = section.mapped() {
            self.prepare_mapped_copy(Operation::BlockingRead, &section)?;
            // SAFETY: passed on from the caller.
            acquiring(|| unsafe {
                datatype::copy(local.base, &mut local.cursor, base, section.cursor, len)
            });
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
                unsafe { self.get_block(area, offset, Piece { start: to, len }, done) }
            })
        };
        // SAFETY: passed on from the caller.
        let posted = unsafe { with_dense(endpoint, None, Some(local), len, 1, get) };
        target.note_borrowed_buffer();
        posted.and_then(|()| if direct { Ok(()) } else { self.map_if_busy(area, len) })
    }

    /// Even mapped memory may have a NIC's atomics on their way to it.
    fn prepare_mapped_copy(&self, copy: Operation, section: &Section) -> Result<()> {
        self.took(|| Taken::direct(section.area));
        match section.area.domain() {
            Domain::Cpu => Ok(()),
            Domain::Nic => self.data(section.area).await_conflicts(copy, section.bounds.clone()),
        }
    }

    /// Whether the blocks ahead of `cursor` are better moved one by one than packed.
    fn goes_block_by_block(&self, area: &Remote, cursor: &Cursor) -> bool {
        let mut ahead = cursor.clone();
        let sample = std::iter::from_fn(|| ahead.next_run(usize::MAX)).take(FEW_BLOCKS + 1);
        let (blocks, bytes) =
            sample.fold((0, 0), |sum, run| (sum.0 + run.count, sum.1 + run.bytes()));
        let endpoint = self.endpoint();
        let by_nic = !endpoint.job().is_neighbour(area.peer())
            && endpoint.network().is_some_and(|it| it.hardware);
        match by_nic {
            true => blocks <= FEW_BLOCKS || bytes / blocks >= WORTH_A_NIC,
            false => blocks <= 1 || bytes / blocks >= WORTH_SOFTWARE,
        }
    }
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
