//! Handles as the `int`s of MPICH and Open MPI, where a number names a handle only within its kind.

use farside_mpi::handle::{Handle, Kind, NAMED_PER_KIND, Object};

const KINDS: usize = Kind::Win as usize + 1;
const SLOTS: usize = 512;
/// The bits of a handle's index.
const INDEX: u32 = (1 << 28) - 1;

/// Translates between an ABI's numbers and the indexes of `farside_mpi`'s handles.
pub struct Numbering {
    /// By kind and [`slot`], the position of the only named handle that a number can be.
    positions: [[u8; SLOTS]; KINDS],
    /// The number of each named handle.
    numbers: [u32; KINDS * NAMED_PER_KIND],
    /// Any handle that the ABI does not name is its index with these bits set.
    tag: u32,
}

/// Named handles of one kind differ in their seven lowest bits, or in their two highest.
const fn slot(number: u32) -> usize {
    number.rotate_left(2) as usize % SLOTS
}

impl Numbering {
    /// `named` has the ABI's number and our handle, for each that the ABI names.
    pub const fn new(named: &[(usize, usize)], tag: u32) -> Self {
        let mut this = Self { positions: [[0; _]; _], numbers: [0; _], tag };
        let mut at = 0;
        while at < this.numbers.len() {
            this.numbers[at] = tag | at as u32;
            at += 1;
        }
        at = 0;
        while at < named.len() {
            let (number, ours) = (named[at].0 as u32, named[at].1);
            let position = &mut this.positions[ours / NAMED_PER_KIND][slot(number)];
            assert!(*position == 0 || this.numbers[ours] == number);
            *position = (ours % NAMED_PER_KIND) as u8;
            this.numbers[ours] = number;
            at += 1;
        }
        this
    }

    /// The handle of this kind that the ABI names by `number`, if any.
    #[inline(always)]
    fn named(&self, kind: Kind, number: u32) -> Option<usize> {
        let position = usize::from(self.positions[kind as usize][slot(number)]) % NAMED_PER_KIND;
        let ours = kind.null() + position;
        (self.numbers[ours] == number).then_some(ours)
    }

    /// The index in a number that is not named. One without the tag gives 0, which names nothing.
    #[inline(always)]
    fn unnamed(&self, number: u32) -> u32 {
        if number & !INDEX == self.tag { number & INDEX } else { 0 }
    }

    #[inline(always)]
    pub fn handle<T: Object>(&self, number: u32) -> Handle<T> {
        match self.named(T::KIND, number) {
            Some(named) => Handle::from_raw(named),
            None => Handle::from_index(self.unnamed(number)),
        }
    }

    /// [`Self::handle`] for the fast path: a window, or a named handle of another kind.
    #[inline(always)]
    pub fn handle_quickly<T: Object>(&self, number: u32) -> Handle<T> {
        match T::KIND {
            Kind::Win => Handle::from_index_quickly(number ^ self.tag),
            kind => Handle::from_raw(self.named(kind, number).unwrap_or(0)),
        }
    }

    pub fn inward(&self, kind: Kind, number: u32) -> u32 {
        self.named(kind, number).map_or_else(|| self.unnamed(number), |ours| ours as u32)
    }

    #[inline(always)]
    pub fn outward(&self, index: u32) -> u32 {
        self.numbers.get(index as usize).copied().unwrap_or(self.tag | index)
    }
}
