//! Registered buffers, through which unregistered memory reaches a device.

use std::sync::Arc;

use farside_core::Result;
use parking_lot::Mutex;

use super::pages::Pages;

/// Buffers of one size. They are made and registered a slab at a time, when first needed, so a
/// rank pins only what its traffic uses. `R` is a backend's registration, undone by dropping it.
pub(super) struct Pool<R> {
    size: usize,
    per_slab: usize,
    list: Arc<Mutex<FreeList<R>>>,
}

struct FreeList<R> {
    /// A stack, so that the buffer most likely to be in the cache is used next.
    free: Vec<(Arc<Slab<R>>, usize)>,
    slabs: usize,
    max_slabs: usize,
}

struct Slab<R> {
    // Declared first: deregistered before the pages go.
    registration: R,
    pages: Pages,
}

impl<R> Pool<R> {
    /// A pool that grows to at most `max_slabs` times `per_slab` buffers of `size` bytes.
    pub(super) fn new(size: usize, per_slab: usize, max_slabs: usize) -> Self {
        let list = FreeList { free: Vec::new(), slabs: 0, max_slabs };
        Self { size, per_slab, list: Arc::new(Mutex::new(list)) }
    }

    /// The bytes in each buffer.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// A buffer, or `None` if all are in use and no more may be made. `register` is called with
    /// the start and length of each new slab.
    pub(super) fn take(
        &self,
        register: impl FnOnce(*mut u8, usize) -> Result<R>,
    ) -> Result<Option<Buffer<R>>> {
        let mut list = self.list.lock();
        if list.free.is_empty() && list.slabs < list.max_slabs {
            let len = self.size * self.per_slab;
            let pages = Pages::new(len)?;
            let registration = match register(pages.start(), len) {
                // The buffers that are out will come back.
                Err(_) if list.slabs > 0 => return Ok(None),
                registration => registration?,
            };
            let slab = Arc::new(Slab { registration, pages });
            list.slabs += 1;
            // Room for every buffer, so that giving one back never allocates.
            let buffers = list.slabs * self.per_slab;
            list.free.reserve(buffers);
            list.free.extend((0..self.per_slab).rev().map(|i| (slab.clone(), i * self.size)));
        }
        let lend = |(slab, offset)| Buffer { slab, offset, list: self.list.clone() };
        Ok(list.free.pop().map(lend))
    }
}

/// A buffer that returns to its pool when dropped.
pub(super) struct Buffer<R> {
    slab: Arc<Slab<R>>,
    offset: usize,
    list: Arc<Mutex<FreeList<R>>>,
}

impl<R> Buffer<R> {
    /// The first of [`Pool::size`] bytes.
    pub(super) fn start(&self) -> *mut u8 {
        self.slab.pages.start().wrapping_add(self.offset)
    }

    /// The registration that covers it.
    pub(super) fn registration(&self) -> &R {
        &self.slab.registration
    }
}

impl<R> Drop for Buffer<R> {
    fn drop(&mut self) {
        self.list.lock().free.push((self.slab.clone(), self.offset));
    }
}

#[cfg(test)]
mod tests {
    use farside_core::error;

    use super::*;

    #[test]
    fn grows_a_slab_at_a_time_up_to_its_cap_and_reuses_buffers() {
        let pool = Pool::new(100, 2, 2);
        assert!(pool.take(|_, _| Err(error!(NoMem, "refused"))).is_err());
        let take = || pool.take(|start, len| Ok(start as usize..start as usize + len)).unwrap();
        let mut buffers: Vec<_> = std::iter::from_fn(take).collect();
        assert_eq!(buffers.len(), 4);
        buffers.sort_by_key(Buffer::start);
        assert!(buffers.is_sorted_by(|a, b| a.start() as usize + 100 <= b.start() as usize));
        assert!(buffers.iter().all(|it| it.registration().contains(&(it.start() as usize + 99))));
        let returned = buffers.pop().unwrap().start();
        assert_eq!(take().unwrap().start(), returned);
    }
}
