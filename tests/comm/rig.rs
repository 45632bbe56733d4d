//! A world for each test body, and safe ways to use it.

use std::cell::UnsafeCell;
use std::ops::Range;

use farside_collectives::{
    Address, BOOTSTRAP_LEN, Buffer, Comm, Engine, Mode, Pattern, Request, Source, Status, Tag,
};
use farside_core::datatype::{Datatype, Element};
use farside_core::{Rank, Settings};
use farside_model::Model;
use farside_rma::Runtime;
use farside_rma::{Job, Network};

use crate::harness::{assert_same_bytes, pattern};

/// Lengths that go whole through an inbox, whole through a ring, by get, and in a shared copy.
pub const LENGTHS: [usize; 7] = [0, 1, 24, 300, 9_000, 40_000, 300_000];

pub fn is_full_matrix() -> bool {
    std::env::var("FULL_MATRIX").is_ok_and(|it| it == "1")
}

/// A rank that starts, runs `body` with the world, and finishes.
pub fn world(body: impl Fn(&Comm)) -> impl Fn(Job, Option<Network>) {
    world_with(|_| (), body)
}

pub fn world_with(
    adjust: impl Fn(&mut Settings),
    body: impl Fn(&Comm),
) -> impl Fn(Job, Option<Network>) {
    move |mut job, network| {
        adjust(&mut job.settings);
        let world = start(job, network);
        body(&world);
        finish(&world);
    }
}

pub fn start(job: Job, network: Option<Network>) -> Comm {
    Engine::new(Runtime::start_with(job, network, BOOTSTRAP_LEN).unwrap()).unwrap().world()
}

pub fn finish(world: &Comm) {
    world.engine().finish().unwrap();
    world.engine().runtime().finish().unwrap();
}

pub fn to(rank: Rank, tag: Tag) -> Address {
    Address { rank: Some(rank), tag }
}

pub fn from(rank: Rank, tag: Tag) -> Pattern {
    Pattern { source: Source::Rank(rank), tag: Some(tag) }
}

pub const ANY: Pattern = Pattern { source: Source::Any, tag: None };

pub fn data(bytes: &[u8]) -> Buffer<'static> {
    Buffer::bytes(bytes.as_ptr().cast_mut(), bytes.len())
}

pub fn room(bytes: &mut [u8]) -> Buffer<'static> {
    Buffer::bytes(bytes.as_mut_ptr(), bytes.len())
}

pub fn send(comm: &Comm, bytes: &[u8], to: Address) {
    // SAFETY: the slice outlives the call.
    unsafe { comm.send(data(bytes), to, Mode::Standard) }.unwrap();
}

pub fn receive(comm: &Comm, capacity: usize, from: Pattern) -> (Vec<u8>, Status) {
    let mut bytes = vec![0; capacity];
    // SAFETY: the vector outlives the call.
    let status = unsafe { comm.receive(room(&mut bytes), from) }.unwrap();
    bytes.truncate(status.bytes);
    (bytes, status)
}

/// A request with the bytes that it uses. Wait for it before it drops.
pub struct Pending {
    pub request: Request,
    bytes: Vec<u8>,
}

impl Pending {
    pub fn send(comm: &Comm, bytes: Vec<u8>, to: Address, mode: Mode) -> Self {
        // SAFETY: the bytes stay with the request.
        Self { request: unsafe { comm.start_send(data(&bytes), to, mode) }.unwrap(), bytes }
    }

    pub fn receive(comm: &Comm, capacity: usize, from: Pattern) -> Self {
        let mut bytes = vec![0; capacity];
        // SAFETY: the bytes stay with the request.
        Self { request: unsafe { comm.start_receive(room(&mut bytes), from) }.unwrap(), bytes }
    }

    pub fn wait(mut self) -> (Vec<u8>, Status) {
        let status = self.request.wait().checked().unwrap();
        self.bytes.truncate(status.bytes);
        (self.bytes, status)
    }
}

/// Sends enough both ways for the two ranks to move from their inboxes to rings.
pub fn warm_up(comm: &Comm, peer: Rank) {
    for _ in 0..24 {
        send(comm, &[], to(peer, 999));
        receive(comm, 0, from(peer, 999));
    }
}

/// A `u32` that has no gap after it, and lies 24 bytes past the buffer's base.
pub fn displaced() -> Model {
    let mut model = Model::of(Element::U32);
    model.datatype = Datatype::hindexed([(1, 24)], &model.datatype).unwrap();
    (model.type_map, model.bounds) = (vec![(Element::U32, 24)], Some((24, 28)));
    model.recipe = "a displaced u32".into();
    model
}

/// Items of a model's datatype, with known bytes between and around them.
pub struct Cells<'a> {
    model: &'a Model,
    count: usize,
    memory: UnsafeCell<Vec<u8>>,
    before: Vec<u8>,
}

impl<'a> Cells<'a> {
    const GUARD: usize = 64;

    pub fn blank(model: &'a Model, count: usize) -> Self {
        Self::holding(model, count, &[])
    }

    /// `packed` may stop short.
    pub fn holding(model: &'a Model, count: usize, packed: &[u8]) -> Self {
        let mut before = pattern(count, model.buffer_len(count) + 2 * Self::GUARD);
        model.unpack(&mut before[Self::GUARD..], count, packed);
        Self { model, count, memory: before.clone().into(), before }
    }

    pub fn all(&self) -> Buffer<'a> {
        self.part(0..self.count)
    }

    pub fn part(&self, items: Range<usize>) -> Buffer<'a> {
        // SAFETY: no other reference to the vector exists.
        let start = unsafe { &mut *self.memory.get() }.as_mut_ptr();
        let base = start.wrapping_add(Self::GUARD + self.model.base(self.count));
        let base = base.wrapping_offset(self.model.extent() * items.start as isize);
        Buffer { base, count: items.len(), datatype: &self.model.datatype }
    }

    /// Checks that the items begin with `packed`, and that no other byte has changed.
    #[track_caller]
    pub fn assert_holds(&self, packed: &[u8], what: impl std::fmt::Display) {
        let mut expected = self.before.clone();
        self.model.unpack(&mut expected[Self::GUARD..], self.count, packed);
        // SAFETY: the operations on the cells are complete.
        let found = unsafe { &*self.memory.get() };
        assert_same_bytes(found, &expected, format_args!("{what}, of {}", self.model.recipe));
    }
}
