//! For tests: random datatypes, each with its type map written out element by element.
//!
//! The model follows the MPI standard's definitions and shares no logic with the engine.

use std::collections::BTreeSet;

use fastrand::Rng;

use farside_core::datatype::{Datatype, Distribution, Element, Order, ProcessAxis, SubarrayAxis};

/// The most elements in one item.
const MAX_ELEMENTS: usize = 300;
/// The furthest that an item's data or bounds lie from its base.
const MAX_REACH: isize = 8192;

/// A datatype and what it should mean.
///
/// The methods that take a `buffer` expect one of [`buffer_len`](Self::buffer_len) bytes, with the
/// items' base address [`base`](Self::base) bytes into it.
#[derive(Clone, Debug)]
pub struct Model {
    /// The engine's form.
    pub datatype: Datatype,
    /// How it was built, for failure messages.
    pub recipe: String,
    /// Each element of one item and its offset, in order.
    pub type_map: Vec<(Element, isize)>,
    /// The lower and upper bound, unless the type is empty and has none.
    pub bounds: Option<(isize, isize)>,
    resized: bool,
}

impl Model {
    /// Any type: it may be empty, mix elements and overlap itself, so it can only be read through.
    pub fn random(seed: u64) -> Self {
        Generator { rng: Rng::with_seed(seed), element: None, disjoint: false }.generate()
    }

    /// A type that is not empty and in which no byte occurs twice, however many items there are.
    /// It is made only of `element`, if that is given.
    pub fn writable(seed: u64, element: Option<Element>) -> Self {
        let model = Generator { rng: Rng::with_seed(seed), element, disjoint: true }.generate();
        let (low, high) = model.true_bounds();
        if model.extent().abs() >= high - low { model } else { model.resize(low, high - low) }
    }

    /// A predefined type.
    pub fn of(element: Element) -> Self {
        Self {
            datatype: Datatype::of(element).clone(),
            recipe: format!("{element:?}"),
            type_map: vec![(element, 0)],
            bounds: Some((0, element.width().next_multiple_of(element.alignment()) as isize)),
            resized: false,
        }
    }

    /// The distance between items.
    pub fn extent(&self) -> isize {
        self.bounds.map_or(0, |(lower, upper)| upper - lower)
    }

    /// The lowest byte of an item and one past the highest.
    pub fn true_bounds(&self) -> (isize, isize) {
        let starts = self.type_map.iter().map(|&(_, offset)| offset);
        let ends = self.type_map.iter().map(|&(element, at)| at + element.width() as isize);
        (starts.min().unwrap_or(0), ends.max().unwrap_or(0))
    }

    /// Each element of `count` items and its offset from the base, in order.
    pub fn elements(&self, count: usize) -> impl Iterator<Item = (Element, isize)> {
        (0..count as isize).flat_map(move |item| {
            self.type_map.iter().map(move |&(element, at)| (element, at + item * self.extent()))
        })
    }

    /// The offset from the base of each byte that moves with `count` items, in order.
    pub fn byte_offsets(&self, count: usize) -> impl Iterator<Item = isize> {
        self.elements(count).flat_map(|(element, at)| {
            let is_data =
                move |byte: &isize| element != Element::ShortInt || !(2..4).contains(byte);
            (0..element.width() as isize).filter(is_data).map(move |byte| at + byte)
        })
    }

    /// How far into its buffer the base address of `count` items lies.
    pub fn base(&self, count: usize) -> usize {
        self.elements(count).map(|(_, at)| -at).fold(0, isize::max) as usize
    }

    /// The length of a buffer that holds `count` items and their base address.
    pub fn buffer_len(&self, count: usize) -> usize {
        let ends = self.elements(count).map(|(element, at)| at + element.width() as isize);
        self.base(count) + ends.fold(0, isize::max) as usize
    }

    /// A buffer for `count` items, full of random bytes.
    pub fn random_buffer(&self, count: usize, seed: u64) -> Vec<u8> {
        let mut buffer = vec![0; self.buffer_len(count)];
        Rng::with_seed(seed).fill(&mut buffer);
        buffer
    }

    /// The bytes of `count` items, in order.
    pub fn pack(&self, buffer: &[u8], count: usize) -> Vec<u8> {
        let base = self.base(count) as isize;
        self.byte_offsets(count).map(|at| buffer[(base + at) as usize]).collect()
    }

    /// Spreads `packed`, which may stop short, over `count` items.
    pub fn unpack(&self, buffer: &mut [u8], count: usize, packed: &[u8]) {
        let base = self.base(count) as isize;
        for (at, &byte) in self.byte_offsets(count).zip(packed) {
            buffer[(base + at) as usize] = byte;
        }
    }

    /// A type made of single items at the given offsets.
    fn placing<'a>(
        datatype: farside_core::Result<Datatype>,
        recipe: String,
        items: impl Iterator<Item = (&'a Self, isize)>,
    ) -> Self {
        let items: Vec<_> = items.collect();
        let resized = items.iter().any(|(item, _)| item.resized);
        let shifted = |&(item, by): &(&'a Self, isize)| {
            item.type_map.iter().map(move |&(element, at)| (element, at + by))
        };
        let bounds = items
            .iter()
            .filter(|(item, _)| item.resized == resized)
            .filter_map(|(item, by)| item.bounds.map(|(lower, upper)| (lower + by, upper + by)))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let datatype = datatype.unwrap_or_else(|error| panic!("{recipe}: {error}"));
        let type_map = items.iter().flat_map(shifted).collect();
        Self { datatype, recipe, type_map, bounds, resized }
    }

    fn block(&self, len: usize, at: isize) -> impl Iterator<Item = (&Self, isize)> {
        (0..len as isize).map(move |item| (self, at + item * self.extent()))
    }

    fn resize(&self, lower: isize, extent: isize) -> Self {
        let datatype = Datatype::resized(lower, extent, &self.datatype);
        let recipe = format!("resized({lower}, {extent}, {})", self.recipe);
        Self::placing(datatype, recipe, self.block(1, 0)).bounded(lower, lower + extent)
    }

    fn bounded(self, lower: isize, upper: isize) -> Self {
        Self { bounds: Some((lower, upper)), resized: true, ..self }
    }

    /// The cells of an array whose index on every axis is `chosen`.
    fn cells(
        &self,
        (datatype, recipe): (farside_core::Result<Datatype>, String),
        sizes: &[usize],
        order: Order,
        chosen: impl Fn(usize, usize) -> bool,
    ) -> Self {
        let step = |axis: usize| match order {
            Order::RowMajor => sizes[axis + 1..].iter().product::<usize>(),
            Order::ColumnMajor => sizes[..axis].iter().product(),
        };
        let total: usize = sizes.iter().product();
        let items = (0..total)
            .filter(|cell| (0..sizes.len()).all(|a| chosen(a, cell / step(a) % sizes[a])))
            .map(|cell| (self, cell as isize * self.extent()));
        Self::placing(datatype, recipe, items).bounded(0, total as isize * self.extent())
    }
}

struct Generator {
    rng: Rng,
    element: Option<Element>,
    disjoint: bool,
}

impl Generator {
    fn generate(mut self) -> Model {
        let depth = self.rng.usize(1..=5);
        self.nested(depth)
    }

    fn nested(&mut self, depth: usize) -> Model {
        if depth == 0 {
            let any = Element::ALL[self.rng.usize(..Element::ALL.len())];
            return Model::of(self.element.unwrap_or(any));
        }
        let old = self.nested(depth - 1);
        for _ in 0..8 {
            let model = match self.rng.usize(..12) {
                0..4 => self.vector(&old),
                4..7 => self.indexed(&old),
                7..9 => self.structure(&old, depth),
                9 => old.resize(self.rng.isize(-16..=16), self.distance(old.extent(), 2)),
                10 => self.subarray(&old),
                _ => self.darray(&old),
            };
            if self.accepts(&model) {
                return model;
            }
        }
        old
    }

    fn accepts(&self, model: &Model) -> bool {
        let ((low, high), (lower, upper)) = (model.true_bounds(), model.bounds.unwrap_or((0, 0)));
        let mut seen = BTreeSet::new();
        let mut bytes = model.type_map.iter().flat_map(|&(e, at)| at..at + e.width() as isize);
        model.type_map.len() <= MAX_ELEMENTS
            && [low, high, lower, upper].iter().all(|at| at.abs() <= MAX_REACH)
            && (!self.disjoint || (low < high && bytes.all(|at| seen.insert(at))))
    }

    /// Rarely 0.
    fn len(&mut self, most: usize) -> usize {
        if self.rng.usize(..16) == 0 { 0 } else { self.rng.usize(1..=most) }
    }

    /// Mostly a multiple of `unit`, so that blocks often touch.
    fn distance(&mut self, unit: isize, most: isize) -> isize {
        let jitter = if self.rng.usize(..3) == 0 { self.rng.isize(-9..=9) } else { 0 };
        self.rng.isize(-most / 2..=most) * unit + jitter
    }

    fn order(&mut self) -> Order {
        if self.rng.bool() { Order::RowMajor } else { Order::ColumnMajor }
    }

    fn vector(&mut self, old: &Model) -> Model {
        let (count, len, extent) = (self.len(6), self.len(3), old.extent());
        let (name, stride, datatype) = match self.rng.usize(..3) {
            0 => {
                let datatype = Datatype::contiguous(count * len, &old.datatype);
                ("contiguous", len as isize * extent, datatype)
            }
            1 => {
                let stride = self.rng.isize(-4..=5);
                ("vector", stride * extent, Datatype::vector(count, len, stride, &old.datatype))
            }
            _ => {
                let stride = self.distance(extent, 6);
                ("hvector", stride, Datatype::hvector(count, len, stride, &old.datatype))
            }
        };
        let recipe = format!("{name}({count} of {len} every {stride} bytes, {})", old.recipe);
        let items = (0..count as isize).flat_map(|block| old.block(len, block * stride));
        Model::placing(datatype, recipe, items)
    }

    fn indexed(&mut self, old: &Model) -> Model {
        let (in_bytes, same_len) = (self.rng.bool(), self.rng.bool().then(|| self.len(3)));
        let (unit, scale) = if in_bytes { (old.extent(), 1) } else { (1, old.extent()) };
        let (count, ascending) = (self.len(12), self.rng.bool());
        let mut blocks = Vec::new();
        let mut end = self.distance(unit, 2);
        for _ in 0..count {
            let len = same_len.unwrap_or_else(|| self.len(3));
            let at =
                if ascending { end + self.rng.isize(0..2) * unit } else { self.distance(unit, 24) };
            end = at + len as isize * unit;
            blocks.push((len, at));
        }
        let offsets: Vec<_> = blocks.iter().map(|&(_, at)| at).collect();
        let datatype = match (same_len, in_bytes) {
            (None, false) => Datatype::indexed(blocks.clone(), &old.datatype),
            (None, true) => Datatype::hindexed(blocks.clone(), &old.datatype),
            (Some(len), false) => Datatype::indexed_block(len, &offsets, &old.datatype),
            (Some(len), true) => Datatype::hindexed_block(len, &offsets, &old.datatype),
        };
        let recipe = format!("indexed({blocks:?} by {scale} bytes, {})", old.recipe);
        let items = blocks.iter().flat_map(|&(len, at)| old.block(len, at * scale));
        Model::placing(datatype, recipe, items)
    }

    fn structure(&mut self, old: &Model, depth: usize) -> Model {
        let mut fields = Vec::new();
        let mut end = self.distance(8, 2);
        for _ in 0..self.len(4) {
            let field = if self.rng.bool() { old.clone() } else { self.nested(depth / 3) };
            let len = self.len(2);
            let at = end - field.true_bounds().0 + self.rng.isize(0..2) * self.distance(4, 4);
            end = at + field.true_bounds().1 + (len as isize - 1) * field.extent();
            fields.push((len, at, field));
        }
        let datatype = Datatype::structure(fields.iter().map(|(n, at, f)| (*n, *at, &f.datatype)));
        let names = fields.iter().map(|(len, at, field)| format!("{len} {} at {at}", field.recipe));
        let recipe = format!("struct({})", names.collect::<Vec<_>>().join(", "));
        let items = fields.iter().flat_map(|(len, at, field)| field.block(*len, *at));
        let mut model = Model::placing(datatype, recipe, items);
        if let (Some((lower, upper)), false) = (&mut model.bounds, model.resized) {
            let alignment = model.type_map.iter().map(|(element, _)| element.alignment()).max();
            while (*upper - *lower) % alignment.unwrap_or(1) as isize != 0 {
                *upper += 1;
            }
        }
        model
    }

    fn subarray(&mut self, old: &Model) -> Model {
        let axes: Vec<_> = (0..self.rng.usize(1..=3))
            .map(|_| {
                let size = self.rng.usize(1..=5);
                let len = self.len(size);
                SubarrayAxis { size, len, start: self.rng.usize(0..=size - len) }
            })
            .collect();
        let order = self.order();
        let datatype = Datatype::subarray(&axes, order, &old.datatype);
        let recipe = format!("subarray({axes:?}, {order:?}, {})", old.recipe);
        let sizes: Vec<_> = axes.iter().map(|axis| axis.size).collect();
        old.cells((datatype, recipe), &sizes, order, |axis, index| {
            (axes[axis].start..axes[axis].start + axes[axis].len).contains(&index)
        })
    }

    fn darray(&mut self, old: &Model) -> Model {
        let (mut axes, mut owners, mut rank) = (Vec::new(), Vec::new(), 0);
        for _ in 0..self.rng.usize(1..=3) {
            let (size, processes) = (self.rng.usize(1..=8), self.rng.usize(1..=3));
            let (shortest, extra) = (size.div_ceil(processes), self.rng.usize(0..3));
            let (distribution, block, processes) = match self.rng.usize(..5) {
                0 => (Distribution::None, size, 1),
                1 => (Distribution::Block(None), shortest, processes),
                2 => (Distribution::Block(Some(shortest + extra)), shortest + extra, processes),
                _ => (Distribution::Cyclic(1 + extra), 1 + extra, processes),
            };
            let coordinate = self.rng.usize(..processes);
            rank = rank * processes + coordinate;
            axes.push(ProcessAxis { size, processes, distribution });
            owners.push(move |index: usize| index / block % processes == coordinate);
        }
        let order = self.order();
        let datatype = Datatype::darray(rank, &axes, order, &old.datatype);
        let recipe = format!("darray({rank}, {axes:?}, {order:?}, {})", old.recipe);
        let sizes: Vec<_> = axes.iter().map(|axis| axis.size).collect();
        old.cells((datatype, recipe), &sizes, order, |axis, index| owners[axis](index))
    }
}
