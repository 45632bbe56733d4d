//! Origin buffers, which must not change until their operation has completed.

use farside_core::datatype::Datatype;
use rustix::io::Errno;
use rustix::mm::{MsyncFlags, msync};

use crate::buffer::Buffer;

/// Freeing a shorter buffer seldom unmaps it.
const UNMAPPED_WHEN_FREED: usize = 64 << 10;

/// The buffers that an operation has the use of until it completes locally.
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
    /// The items are readable now and at every [`Self::is_intact`].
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

    /// A buffer that was freed too early deserves a report, not a crash.
    fn is_mapped(&self) -> bool {
        let block = self.datatype.layout().contiguous(self.count);
        block.filter(|_| self.len() >= UNMAPPED_WHEN_FREED).is_none_or(|shift| {
            let start = self.base.wrapping_add_signed(shift);
            let lead = start % rustix::param::page_size();
            let page = std::ptr::with_exposed_provenance_mut(start - lead);
            // SAFETY: an asynchronous `msync` touches no memory. It only checks the range.
            unsafe { msync(page, lead + self.len(), MsyncFlags::ASYNC) != Err(Errno::NOMEM) }
        })
    }

    fn read(&self) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let base = std::ptr::with_exposed_provenance(self.base);
        let mut cursor = self.datatype.layout().cursor(self.count);
        let (mut words, mut digest) = ([0u64; 128], 0u64);
        while cursor.remaining() != 0 {
            let len = cursor.remaining().min(size_of_val(&words));
            // SAFETY: the caller of `take` vouches for the items, and `words` has room.
            unsafe { cursor.pack(base, words.as_mut_ptr().cast(), len) };
            for word in &words[..len.div_ceil(8)] {
                digest = (digest.rotate_left(23) ^ word).wrapping_mul(GOLDEN_RATIO);
            }
        }
        digest
    }
}
