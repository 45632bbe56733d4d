//! Lists of single elements of one memory, and how a CPU works through one.
//!
//! A long list of updates takes the locks of its stripes once, and then needs no atomics.

use farside_core::arch::{acquiring, copy_racy, prefetching};
use farside_core::datatype::Run;
use farside_core::{Result, ensure, error};
use farside_fabrics::endpoint::{Exposed, take};

use crate::atomics::cpu::MappedMemory;
use crate::atomics::stripes::Stripes;
use crate::atomics::update::{Operands, Update};
use crate::control::{Geometry, STRIPES};
use crate::served::Served;
use crate::wire::{Header, Kind};

/// With so many updates for each stripe, its lock costs less than their atomics.
const UPDATES_PER_LOCK: usize = 8;

/// What is done to each element of a list.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    Get,
    Put,
    Update(&'static Update),
    Fetch(&'static Update),
}

impl Work {
    pub(crate) fn update(self) -> Option<&'static Update> {
        if let Self::Update(update) | Self::Fetch(update) = self { Some(update) } else { None }
    }

    pub(crate) fn writes(self) -> bool {
        self.update().map_or(matches!(self, Self::Put), Update::writes)
    }

    /// The bytes of one operand and of one result, for elements of this width.
    #[inline(always)]
    pub(crate) fn widths(self, width: usize) -> [usize; 2] {
        match self {
            Self::Get => [0, width],
            Self::Put => [width, 0],
            Self::Update(update) => [update.operand_bytes(width), 0],
            Self::Fetch(update) => [update.operand_bytes(width), width],
        }
    }

    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Get => Kind::GetList,
            Self::Put => Kind::PutList,
            Self::Update(_) => Kind::UpdateList,
            Self::Fetch(_) => Kind::FetchList,
        }
    }

    fn of(header: Header) -> Result<Self> {
        Ok(match header.kind()? {
            Kind::GetList => Self::Get,
            Kind::PutList => Self::Put,
            Kind::UpdateList => Self::Update(Update::from_codes(header.update)?),
            _ => Self::Fetch(Update::from_codes(header.update)?),
        })
    }
}

/// Elements, which are visited in order, with a dense array of operands and one of results.
#[derive(Clone, Copy)]
pub(crate) struct List<'a> {
    pub(crate) work: Work,
    pub(crate) width: usize,
    /// What the indices count from.
    pub(crate) first: usize,
    /// Each is a `u32`, which in a request is not aligned.
    pub(crate) indices: &'a [[u8; 4]],
    pub(crate) arrays: Operands,
}

impl List<'_> {
    /// How many bytes a memory needs to hold every element.
    pub(crate) fn extent(&self) -> Result<usize> {
        let fits = self.work.update().is_none_or(|it| it.is_dense && it.width == self.width);
        ensure!(fits && self.width != 0, Type, "the elements are not the window's units");
        let last = self.indices.iter().fold(0, |last, &it| last.max(u32::from_ne_bytes(it)));
        Ok(self.first.saturating_add(last as usize + 1).saturating_mul(self.width))
    }

    /// Each element's index, with its operand and its result.
    #[inline(always)]
    pub(crate) fn elements(self) -> impl Iterator<Item = (usize, Operands)> + Clone {
        let [operand_width, result_width] = self.work.widths(self.width);
        self.indices.iter().enumerate().map(move |(at, &index)| {
            let operand = self.arrays.operand.wrapping_add(at * operand_width);
            let result = self.arrays.result.wrapping_add(at * result_width);
            (self.first + u32::from_ne_bytes(index) as usize, Operands { operand, result })
        })
    }

    /// The address of each element in the memory at `base`, for writing, with its operand and result.
    #[inline(always)]
    fn places(self, base: *mut u8) -> impl Iterator<Item = (*mut u8, Operands)> {
        let places = self.elements().map(move |(index, _)| base.wrapping_add(index * self.width));
        prefetching(places).zip(self.elements().map(|(_, operands)| operands))
    }

    /// The stripes of its elements. A long list mostly touches all, and one too many does no harm.
    pub(crate) fn stripes(self, geometry: Geometry) -> Stripes {
        if self.indices.len() >= UPDATES_PER_LOCK * STRIPES {
            return Stripes::ALL;
        }
        let stripe = |(index, _)| Stripes::one(geometry.stripe_of(index * self.width));
        self.elements().map(stripe).fold(Stripes::default(), |all, one| all | one)
    }

    /// # Safety
    /// The memory has the list's extent, and the arrays are valid. No NIC updates the elements.
    pub(crate) unsafe fn perform(self, memory: MappedMemory) {
        // SAFETY: passed on from the caller.
        unsafe {
            match (self.work.update(), self.width) {
                (Some(update), _) => self.update(memory, update),
                // Spelt out, so that each copy is one instruction.
                (None, 4) => Self { width: 4, ..self }.copy(memory.base),
                (None, 8) => Self { width: 8, ..self }.copy(memory.base),
                (None, _) => self.copy(memory.base),
            }
        }
    }

    /// # Safety
    /// As for [`Self::perform`].
    #[inline(always)]
    unsafe fn copy(self, base: *mut u8) {
        let width = self.width;
        // SAFETY: passed on from the caller.
        unsafe {
            if self.work.writes() {
                for (element, Operands { operand, .. }) in self.places(base) {
                    copy_racy(element, operand, width);
                }
            } else {
                acquiring(
                    #[inline(always)]
                    || {
                        for (index, Operands { result, .. }) in self.elements() {
                            copy_racy(result, base.add(index * width), width);
                        }
                    },
                );
            }
        }
    }

    /// # Safety
    /// As for [`Self::perform`].
    unsafe fn update(self, memory: MappedMemory, update: &Update) {
        let Self { width, indices, .. } = self;
        let (base, stripes) = (memory.base, self.stripes(memory.geometry));
        let one = |index: usize| Run::block((index * width) as isize, width);
        // SAFETY: passed on from the caller, and the locks keep other updates out of plain loops.
        unsafe {
            if indices.len() < UPDATES_PER_LOCK * stripes.len() {
                return self.elements().for_each(|(index, operands)| {
                    if memory.try_words(update, index * width, 1, operands).is_none() {
                        memory.update(update, one(index), operands);
                    }
                });
            }
            memory.gate.locked_all(stripes.iter(), memory.slots.holder, true, || {
                match (update.is_compare_swap(), width) {
                    (true, 4) => Self { width: 4, ..self }.compare_and_swap(base),
                    (true, 8) => Self { width: 8, ..self }.compare_and_swap(base),
                    (true, 1 | 2) => self.compare_and_swap(base),
                    (false, _) if update.writes() => {
                        let Operands { operand, result } = self.arrays;
                        update.kernel.apply_listed(
                            base.add(self.first * width),
                            indices,
                            operand,
                            result,
                        );
                    }
                    _ => self.elements().for_each(|(index, it)| update.apply(base, one(index), it)),
                }
            });
        }
    }

    /// # Safety
    /// As for [`Self::update`]. The elements have at most 8 bytes, and nothing else updates them.
    #[inline(always)]
    unsafe fn compare_and_swap(self, base: *mut u8) {
        let (width, fetches) = (self.width, matches!(self.work, Work::Fetch(_)));
        let load = |from: *const u8| {
            let mut word = [0; 8];
            // SAFETY: it is given an element or an operand, which the caller vouches for.
            unsafe { copy_racy(word.as_mut_ptr(), from, width) };
            word
        };
        for (element, Operands { operand, result }) in self.places(base) {
            let old = load(element);
            // SAFETY: passed on from the caller.
            unsafe {
                if old == load(operand.add(width)) {
                    copy_racy(element, operand, width);
                }
                if fetches {
                    copy_racy(result, old.as_ptr(), width);
                }
            }
        }
    }
}

/// Serves a list that a peer has sent. Its reply has at most `limit` bytes.
pub(crate) fn serve(
    window: &Served,
    memory: Exposed,
    (header, mut body): (Header, &[u8]),
    reply: &mut Vec<u8>,
    limit: usize,
) -> Result<()> {
    let malformed = || error!(Intern, "a request's list is malformed");
    let (work, first) = (Work::of(header)?, take::<u64>(&mut body)? as usize);
    let (count, width) = (header.count as usize, window.descriptor.unit as usize);
    let (indices, operands) = body.split_at_checked(4 * count).ok_or_else(malformed)?;
    let [sent, fetched] = work.widths(width).map(|width| width.saturating_mul(count));
    if sent != operands.len() || fetched > limit {
        return Err(malformed());
    }
    reply.resize(fetched, 0);
    let result = if fetched == 0 { std::ptr::null_mut() } else { reply.as_mut_ptr() };
    let arrays = Operands { operand: operands.as_ptr(), result };
    let list = List { work, width, first, indices: indices.as_chunks().0, arrays };
    let base = memory.bytes(0, list.extent()? as u64)?;
    // SAFETY: the extent is exposed, and both arrays have an entry for each element. If NICs
    // update these elements, the sender holds their stripes.
    unsafe { list.perform(window.own_memory(base)) };
    Ok(())
}
