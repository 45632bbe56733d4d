//! A test bed: windows of any flavour that all look alike, and are addressed by byte offset.

use std::mem::ManuallyDrop;
use std::ops::Deref;

use farside_collectives::{BOOTSTRAP_LEN, Comm, Engine};
use farside_core::arch::copy_racy;
use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_core::{Group, Rank};
use farside_fabrics::Job;
use farside_fabrics::net::Network;
use farside_rma::Block;
use farside_rma::{Buffer, FenceHints, Hints, LockKind, Place, Runtime, Team, Window};

use crate::harness;

pub const PAGE: usize = 4096;
pub const BYTE: &Datatype = Datatype::of(Element::Byte);
pub const I32: &Datatype = Datatype::of(Element::I32);
pub const U64: &Datatype = Datatype::of(Element::U64);
pub const F64: &Datatype = Datatype::of(Element::F64);
pub const LAST_FENCE: FenceHints = FenceHints { no_succeed: true };

/// A body for the harness, which runs `body` with the communicator of all ranks.
pub fn world(body: impl Fn(&Comm)) -> impl Fn(Job, Option<Network>) {
    move |job, network| {
        // After a panic this stays, so that other ranks' failures do not hide the first.
        let runtime = ManuallyDrop::new(Runtime::start_with(job, network, BOOTSTRAP_LEN).unwrap());
        let engine = Engine::new((*runtime).clone()).unwrap();
        body(&engine.world());
        engine.finish().unwrap();
        ManuallyDrop::into_inner(runtime).finish().unwrap();
    }
}

pub fn job(comm: &Comm) -> &Job {
    comm.runtime().endpoint().job()
}

pub fn next(comm: &Comm) -> Rank {
    (comm.rank() + 1) % comm.size()
}

/// See [`harness::rounds`].
pub fn rounds(comm: &Comm, usual: usize) -> usize {
    harness::rounds(job(comm), usual)
}

/// Every rank's words, in the order of the ranks. All give equally many. Collective.
pub fn gather(comm: &Comm, own: &[u64]) -> Vec<u64> {
    let mut all = vec![0; own.len() * comm.size()];
    all[own.len() * comm.rank()..][..own.len()].copy_from_slice(own);
    comm.combine(&mut all).unwrap();
    all
}

pub fn group(comm: &Comm, ranks: &[Rank]) -> Group {
    comm.group().incl(ranks).unwrap()
}

/// `count` items at the start of a slice, to be read.
pub fn source<'a, T>(slice: &[T], count: usize, datatype: &'a Datatype) -> Buffer<'a> {
    Buffer { base: slice.as_ptr().cast_mut().cast(), count, datatype }
}

/// `count` items at the start of a slice, to be written.
pub fn sink<'a, T>(slice: &mut [T], count: usize, datatype: &'a Datatype) -> Buffer<'a> {
    Buffer { base: slice.as_mut_ptr().cast(), count, datatype }
}

/// A flavour of window, and where its memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Allocated,
    Shared,
    OverHeap,
    OverLibraryMemory,
    DynamicOnHeap,
    DynamicOnLibraryMemory,
}

impl Kind {
    pub const ALL: &[Self] = &[
        Self::Allocated,
        Self::Shared,
        Self::OverHeap,
        Self::OverLibraryMemory,
        Self::DynamicOnHeap,
        Self::DynamicOnLibraryMemory,
    ];

    /// For costly tests: one that is mapped and one that is not, or all in the full matrix.
    pub fn sample() -> &'static [Self] {
        if harness::is_full_matrix() { Self::ALL } else { &[Self::Allocated, Self::DynamicOnHeap] }
    }
}

/// A window over zeroed memory that starts on a page, with a displacement unit of 1.
pub struct Bed<'a> {
    window: Window,
    pub comm: &'a Comm,
    /// Each rank's displacement of its first byte.
    starts: Vec<u64>,
    own: *mut u8,
    len: usize,
    _memory: (Vec<u8>, Option<Block>),
}

// SAFETY: `own` is only used for racy copies.
unsafe impl Sync for Bed<'_> {}

/// Runs `body` on a window of `len` bytes of each kind that the job can have. Collective.
pub fn on(kinds: &[Kind], comm: &Comm, len: usize, body: impl Fn(&Bed)) {
    for &kind in kinds.iter().filter(|&&kind| kind != Kind::Shared || job(comm).node_count() == 1) {
        with(kind, comm, len, &body);
    }
}

/// Runs `body` on one window. Collective.
pub fn with(kind: Kind, comm: &Comm, len: usize, body: impl FnOnce(&Bed)) {
    /// Says which kind failed.
    struct Witness(Kind);
    impl Drop for Witness {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("The window was {:?}.", self.0);
            }
        }
    }

    let (bed, _witness) = (ManuallyDrop::new(Bed::new(kind, comm, len)), Witness(kind));
    body(&bed);
    ManuallyDrop::into_inner(bed).free().unwrap();
}

impl<'a> Bed<'a> {
    fn new(kind: Kind, comm: &'a Comm, len: usize) -> Self {
        let (mut heap, mut block) = (Vec::new(), None);
        let given = match kind {
            Kind::Allocated | Kind::Shared => std::ptr::null_mut(),
            Kind::OverHeap | Kind::DynamicOnHeap => {
                heap = vec![0_u8; len + PAGE];
                heap.as_mut_ptr().map_addr(|address| address.next_multiple_of(PAGE))
            }
            Kind::OverLibraryMemory | Kind::DynamicOnLibraryMemory => {
                block.insert(comm.runtime().endpoint().allocate(len.max(PAGE)).unwrap()).start()
            }
        };
        let hints = Hints { alignment: PAGE, ..Hints::default() };
        let (window, start) = match kind {
            Kind::Allocated => (Window::allocate(comm, len, 1, hints), 0),
            Kind::Shared => {
                (Window::allocate_shared(comm, len.next_multiple_of(PAGE), 1, hints), 0)
            }
            Kind::OverHeap | Kind::OverLibraryMemory => {
                // SAFETY: the bed keeps the memory until the window has been freed.
                (unsafe { Window::create(comm, given, len, 1, hints) }, 0)
            }
            Kind::DynamicOnHeap | Kind::DynamicOnLibraryMemory => {
                let window = Window::create_dynamic(comm, hints).unwrap();
                // SAFETY: as above.
                (unsafe { window.attach(given, len) }.map(|()| window), given.addr())
            }
        };
        let window = window.unwrap();
        let own = if given.is_null() { window.local().base } else { given };
        // SAFETY: it is that long, and no peer knows of it before the gather.
        unsafe { own.write_bytes(0, len) };
        let starts = gather(comm, &[start as u64]);
        Self { window, comm, starts, own, len, _memory: (heap, block) }
    }

    pub fn place<'d>(
        &self,
        rank: Rank,
        offset: usize,
        count: usize,
        datatype: &'d Datatype,
    ) -> Place<'d> {
        let start = self.starts.get(rank).copied().unwrap_or(0);
        Place { rank, displacement: start.wrapping_add(offset as u64) as isize, count, datatype }
    }

    /// Waits until no operation on `rank` uses a buffer.
    pub fn settle(&self, rank: Rank) {
        self.request(rank).unwrap().wait().unwrap();
    }

    /// Puts, and waits for local completion only.
    #[track_caller]
    pub fn write<T: bytemuck::Pod>(&self, rank: Rank, offset: usize, values: &[T]) {
        let len = size_of_val(values);
        // SAFETY: the values outlive `settle`.
        unsafe { self.put(source(values, len, BYTE), self.place(rank, offset, len, BYTE)) }
            .unwrap();
        self.settle(rank);
    }

    #[track_caller]
    pub fn read<T: bytemuck::Pod>(&self, rank: Rank, offset: usize, count: usize) -> Vec<T> {
        let (mut values, len) = (vec![T::zeroed(); count], count * size_of::<T>());
        // SAFETY: the values outlive `settle`.
        unsafe { self.get(sink(&mut values, len, BYTE), self.place(rank, offset, len, BYTE)) }
            .unwrap();
        self.settle(rank);
        values
    }

    /// Accumulates as many consecutive elements as `place` has.
    #[track_caller]
    pub fn update<T>(&self, values: &[T], place: Place, op: Op) {
        let element = place.datatype.element().unwrap();
        let count = place.count * place.datatype.size() / element.size();
        assert!(count * element.width() <= size_of_val(values));
        // SAFETY: the values hold that many elements.
        unsafe { self.accumulate(source(values, count, Datatype::of(element)), place, op) }
            .unwrap();
    }

    /// Fetch-and-op on an element whose bytes are the first of a little-endian number.
    #[track_caller]
    pub fn fetch(
        &self,
        rank: Rank,
        offset: usize,
        element: Element,
        operand: u128,
        op: Op,
    ) -> u128 {
        let (operand, mut old) = (operand.to_le_bytes(), [0; 16]);
        let at = self.place(rank, offset, 1, BYTE).displacement;
        // SAFETY: both buffers hold any such element, and outlive `settle`.
        unsafe { self.fetch_and_op(operand.as_ptr(), old.as_mut_ptr(), element, rank, at, op) }
            .unwrap();
        self.settle(rank);
        u128::from_le_bytes(old)
    }

    /// Compare-and-swap, with values as for [`Self::fetch`].
    #[track_caller]
    pub fn swap(
        &self,
        rank: Rank,
        offset: usize,
        element: Element,
        expected: u128,
        new: u128,
    ) -> u128 {
        let (expected, new, mut old) = (expected.to_le_bytes(), new.to_le_bytes(), [0; 16]);
        let at = self.place(rank, offset, 1, BYTE).displacement;
        // SAFETY: the buffers hold any such element, and outlive `settle`.
        unsafe {
            self.compare_and_swap(
                new.as_ptr(),
                expected.as_ptr(),
                old.as_mut_ptr(),
                element,
                rank,
                at,
            )
        }
        .unwrap();
        self.settle(rank);
        u128::from_le_bytes(old)
    }

    /// A copy of values in this rank's memory, taken without the library.
    pub fn own<T: bytemuck::Pod>(&self, offset: usize, count: usize) -> Vec<T> {
        let (mut values, len) = (vec![T::zeroed(); count], count * size_of::<T>());
        assert!(offset + len <= self.len);
        // SAFETY: both sides are that long.
        unsafe { copy_racy(values.as_mut_ptr().cast(), self.own.add(offset), len) };
        values
    }

    /// Stores values in this rank's memory, without the library.
    pub fn set_own<T: bytemuck::Pod>(&self, offset: usize, values: &[T]) {
        assert!(offset + size_of_val(values) <= self.len);
        // SAFETY: both sides are that long.
        unsafe { copy_racy(self.own.add(offset), values.as_ptr().cast(), size_of_val(values)) };
    }

    /// Waits for all ranks.
    pub fn meet(&self) {
        self.comm.barrier().unwrap();
    }

    /// Runs `body` under lock_all, after all that any rank did before and before all that any
    /// does after. Collective.
    pub fn phase<R>(&self, body: impl FnOnce() -> R) -> R {
        self.meet();
        self.lock_all(false).unwrap();
        let result = body();
        self.unlock_all().unwrap();
        self.meet();
        result
    }

    pub fn locked<R>(&self, rank: Rank, kind: LockKind, body: impl FnOnce() -> R) -> R {
        self.lock(rank, kind).unwrap();
        let result = body();
        self.unlock(rank).unwrap();
        result
    }
}

impl Deref for Bed<'_> {
    type Target = Window;

    fn deref(&self) -> &Window {
        &self.window
    }
}
