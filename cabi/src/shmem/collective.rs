//! Collectives, reductions and scans over a team.

use std::sync::atomic::{Ordering, fence};

use farside_collectives::{Blocks, Buffer, Collective, Comm, Operator, Reduction, Root};
use farside_core::arch::copy_racy;
use farside_core::datatype::{Datatype, Element};
use farside_core::error;
use farside_core::reduce::Op;

use super::prelude::*;

#[derive(Clone, Copy)]
pub enum Kind {
    /// An active set's broadcast leaves the root's destination alone.
    Broadcast {
        root: c_int,
        to_root: bool,
    },
    /// An allgather in which each PE gives its own count.
    Collect,
    Allgather,
    /// The strides count elements.
    Alltoall {
        dest_stride: isize,
        source_stride: isize,
    },
    Reduce(Op),
    InclusiveScan,
    ExclusiveScan,
}

impl Kind {
    pub const ALLTOALL: Self = Self::Alltoall { dest_stride: 1, source_stride: 1 };
}

/// The arguments that all kinds have.
#[derive(Clone, Copy)]
pub struct Data {
    dest: *mut u8,
    source: *mut u8,
    count: usize,
    element: Element,
}

impl Data {
    #[inline]
    pub fn new<T: Scalar>(dest: *mut T, source: *const T, count: usize) -> Self {
        Self { dest: dest.cast(), source: source.cast_mut().cast(), count, element: T::ELEMENT }
    }

    fn buffer(self, base: *mut u8) -> Buffer<'static> {
        Buffer { base, count: self.count, datatype: Datatype::of(self.element) }
    }

    fn bytes(self) -> usize {
        self.count.saturating_mul(self.element.width())
    }

    /// The source, unless the operation is in place.
    fn distinct_source(self) -> Option<*mut u8> {
        (self.source != self.dest).then_some(self.source)
    }
}

pub fn barrier_all(call: Call) {
    call.check(call.library().barrier());
}

pub fn sync_all(call: Call) {
    sync(call, Handle::WORLD);
}

pub fn sync(call: Call, team: Handle<Team>) -> c_int {
    synchronize(call, &call.team(team).comm);
    0
}

pub fn synchronize(call: Call, comm: &Comm) {
    // Our plain stores reach every CPU before any PE leaves.
    fence(Ordering::SeqCst);
    call.check(comm.barrier());
}

#[inline]
pub unsafe fn on_team<T: Scalar>(
    call: Call,
    team: Handle<Team>,
    dest: *mut T,
    source: *const T,
    count: usize,
    kind: Kind,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { run(call, &call.team(team).comm, Data::new(dest, source, count), kind) };
    0
}

#[inline]
pub unsafe fn broadcast<T: Scalar>(
    call: Call,
    team: Handle<Team>,
    dest: *mut T,
    source: *const T,
    count: usize,
    root: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { on_team(call, team, dest, source, count, Kind::Broadcast { root, to_root: true }) }
}

#[inline]
pub unsafe fn alltoalls<T: Scalar>(
    call: Call,
    team: Handle<Team>,
    dest: *mut T,
    source: *const T,
    dest_stride: isize,
    source_stride: isize,
    count: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        on_team(call, team, dest, source, count, Kind::Alltoall { dest_stride, source_stride })
    }
}

#[inline(never)]
pub unsafe fn run(call: Call, comm: &Comm, data: Data, kind: Kind) {
    call.require(data.dest, data.count, "dest");
    call.require(data.source, data.count, "source");
    let (send, receive) = (data.buffer(data.source), data.buffer(data.dest));
    let operator = &Operator::Predefined(if let Kind::Reduce(op) = kind { op } else { Op::Sum });
    let reduction =
        Reduction { send: data.distinct_source().map(|it| it.cast_const()), receive, operator };
    // SAFETY: the caller vouches for both buffers, at the sizes that each kind implies.
    call.check(unsafe {
        match kind {
            Kind::Broadcast { root, to_root } => {
                let root = call.index(root, comm.size());
                let buffer = if root == comm.rank() { send } else { receive };
                comm.run(&Collective::Broadcast { buffer, root: Root::Rank(root) }).map(|()| {
                    if to_root && buffer.base != data.dest {
                        copy_racy(data.dest, data.source, data.bytes());
                    }
                })
            }
            Kind::Collect => collect(comm, data),
            Kind::Allgather => comm
                .run(&Collective::Allgather { send: Some(send), receive: Blocks::Even(receive) }),
            Kind::Alltoall { dest_stride, source_stride } => {
                alltoall(comm, data, dest_stride, source_stride)
            }
            Kind::Reduce(_) => comm.run(&Collective::Allreduce(reduction)),
            Kind::InclusiveScan => comm.run(&Collective::Scan(reduction)),
            Kind::ExclusiveScan => comm.run(&Collective::Exscan(reduction)).map(|()| {
                if comm.rank() == 0 {
                    data.dest.write_bytes(0, data.bytes());
                }
            }),
        }
    });
}

unsafe fn collect(comm: &Comm, data: Data) -> Result<()> {
    let mut sizes = vec![0; comm.size()];
    sizes[comm.rank()] = data.bytes();
    let receive = Blocks::Even(Buffer::bytes(sizes.as_mut_ptr().cast(), size_of::<usize>()));
    // SAFETY: there is one size for each rank.
    unsafe { comm.run(&Collective::Allgather { send: None, receive }) }?;

    let mut next = data.dest;
    let blocks = Vec::from_iter(sizes.into_iter().map(|size| {
        let block = Buffer::bytes(next, size);
        next = next.wrapping_add(size);
        block
    }));
    let send = Some(Buffer::bytes(data.source, data.bytes()));
    // SAFETY: the caller's destination has room for what all give.
    unsafe { comm.run(&Collective::Allgather { send, receive: Blocks::Each(&blocks) }) }
}

unsafe fn alltoall(
    comm: &Comm,
    data: Data,
    dest_stride: isize,
    source_stride: isize,
) -> Result<()> {
    let element = Datatype::of(data.element);
    let spaced = |stride: isize| match stride {
        1 => Ok(None),
        2.. => Datatype::resized(0, stride.saturating_mul(element.extent()), element).map(Some),
        _ => Err(error!(Arg, "the stride {stride} is less than 1")),
    };
    let (theirs, ours) = (spaced(dest_stride)?, spaced(source_stride)?);
    let blocks = |base, datatype| Blocks::Even(Buffer { base, count: data.count, datatype });
    let receive = blocks(data.dest, theirs.as_ref().unwrap_or(element));
    let send = data.distinct_source().map(|base| blocks(base, ours.as_ref().unwrap_or(element)));
    // SAFETY: the caller's promise.
    unsafe { comm.run(&Collective::Alltoall { send, receive }) }
}
