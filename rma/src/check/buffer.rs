//! Origin buffers, which must not change until their operation has completed.

use farside_core::datatype::Datatype;

use super::extent::Extent;
use super::mapped::are_mapped;
use crate::buffer::Buffer;

/// What an operation reads and what it writes at its origin, until it completes locally.
pub(crate) type OriginBuffers<'a> = [Option<Buffer<'a>>; 2];

/// A buffer, and what it held when its operation started.
pub(super) struct Snapshot {
    base: usize,
    count: usize,
    datatype: Datatype,
    digest: u64,
}

impl Snapshot {
    /// # Safety
    /// The items are readable now. Afterwards they are, or else they are unmapped.
    pub unsafe fn take(Buffer { base, count, datatype }: Buffer) -> Self {
        let (base, datatype) = (base.expose_provenance(), datatype.clone());
        let mut snapshot = Self { base, count, datatype, digest: 0 };
        snapshot.digest = snapshot.read();
        snapshot
    }

    pub fn is_intact(&self) -> bool {
        self.is_mapped() && self.read() == self.digest
    }

    pub fn base(&self) -> usize {
        self.base
    }

    pub fn len(&self) -> usize {
        self.count * self.datatype.size()
    }

    fn is_mapped(&self) -> bool {
        let (base, count) = (std::ptr::without_provenance_mut(self.base), self.count);
        let extents = Extent::of(Buffer { base, count, datatype: &self.datatype }, self.len());
        are_mapped(extents.flat_map(|it| it.blocks_in(it.hull())))
    }

    fn read(&self) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        const LANES: usize = 4;
        let mix =
            |digest: u64, word: u64| (digest.rotate_left(23) ^ word).wrapping_mul(GOLDEN_RATIO);
        let base = std::ptr::with_exposed_provenance(self.base);
        let mut cursor = self.datatype.layout().cursor(self.count);
        // Several digests side by side keep up with the memory.
        let (mut rows, mut digests) = ([[0_u64; LANES]; 16], [0; LANES]);
        while cursor.remaining() != 0 {
            let len = cursor.remaining().min(size_of_val(&rows));
            // SAFETY: the caller of `take` vouches for the items, and `rows` has room.
            unsafe { cursor.pack(base, rows.as_mut_ptr().cast(), len) };
            for row in &rows[..len.div_ceil(size_of_val(&digests))] {
                digests = std::array::from_fn(|lane| mix(digests[lane], row[lane]));
            }
        }
        digests.into_iter().fold(0, mix)
    }
}
