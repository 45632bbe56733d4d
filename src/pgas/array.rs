//! An array whose elements are spread over the ranks.

use std::iter::once;
use std::ops::Range;
use std::ptr;

use bytemuck::Pod;
use farside_core::arch::{acquiring, copy_racy};
use farside_core::{Result, ensure};
use farside_rma::{Action, Indexed};

use super::batch::Batch;
use super::layout::Distribution;
use super::plan::Plan;
use crate::{Communicator, Integer, Layout, Number, Op, Symmetric};

/// An array of one or two dimensions that spans the ranks. Any rank reaches any element by its
/// global index, at any time. The index of row `r` and column `c` is `r * columns + c`.
///
/// A call groups its elements by owner, so scattered ones cost nanoseconds each on any fabric.
/// Reads are complete when they return. Writes and updates have landed after a
/// [`flush`](Self::flush) or a [`barrier`](Self::barrier). A call with a bad argument changes nothing.
///
/// ```
/// use farside::{GlobalArray, Layout};
///
/// # farside::run(|world| -> farside::Result<()> {
/// let counts = GlobalArray::<usize>::new(world, 1000, Layout::Cyclic)?;
/// counts.scatter_add(&[7, 999, 7], &[1, 1, 1])?;
/// counts.barrier()?;
///
/// let mut seen = [0; 3];
/// counts.get(6, &mut seen)?;
/// assert_eq!(seen, [0, 2 * world.size(), 0]);
/// # Ok(()) }).unwrap()
/// ```
#[derive(Debug)]
pub struct GlobalArray<T: Pod> {
    parts: Symmetric<T>,
    shape: [usize; 2],
    distribution: Distribution,
}

impl<T: Pod> GlobalArray<T> {
    /// `len` zeroed elements. Collective.
    ///
    /// # Errors
    /// On every rank, if one has no memory or the ranks' arguments differ.
    pub fn new(comm: &Communicator, len: usize, layout: Layout) -> Result<Self> {
        Self::with_shape(comm, [len, 1], layout)
    }

    /// Like [`new`](Self::new), with `[rows, columns]` elements.
    pub fn with_shape(comm: &Communicator, shape: [usize; 2], layout: Layout) -> Result<Self> {
        let distribution = Distribution::new(shape, layout, comm.size());
        let block = distribution.as_ref().map_or(0, |distribution| distribution.block());
        let alike = comm.compare([shape[0], shape[1], block])?;
        ensure!(alike == [true; 3], Arg, "the ranks' shapes or layouts differ");
        let distribution = distribution?;
        Ok(Self { parts: Symmetric::new(comm, distribution.capacity())?, shape, distribution })
    }

    /// The number of elements on all ranks together.
    pub fn len(&self) -> usize {
        self.distribution.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The rank that holds an element.
    pub fn owner(&self, index: usize) -> Result<usize> {
        self.distribution.locate(index).map(|(rank, _)| rank)
    }

    /// The elements that this rank holds, in ascending order. Reaching them takes no network.
    pub fn local_ranges(&self) -> impl Iterator<Item = Range<usize>> + use<T> {
        self.distribution.owned_by(self.parts.window().rank())
    }

    /// Waits until this rank's writes and updates have landed.
    pub fn flush(&self) -> Result<()> {
        self.parts.flush_all()
    }

    /// Waits until every rank's writes and updates have landed. Collective.
    pub fn barrier(&self) -> Result<()> {
        self.parts.barrier()
    }

    /// Reads the elements from `start` on.
    pub fn get(&self, start: usize, into: &mut [T]) -> Result<()> {
        match self.distribution.find_run(start, into.len()) {
            Some(place) => self.parts.get(into, place),
            None => self.read(&self.slice(start, into.len())?, into),
        }
    }

    /// Writes the elements from `start` on.
    pub fn put(&self, start: usize, from: &[T]) -> Result<()> {
        match self.distribution.find_run(start, from.len()) {
            Some(place) => self.parts.put(from, place),
            None => self.write(&self.slice(start, from.len())?, from),
        }
    }

    /// Reads a rectangle, row by row.
    pub fn get_patch(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        into: &mut [T],
    ) -> Result<()> {
        self.read(&self.patch(rows, columns, into.len())?, into)
    }

    /// Writes a rectangle, row by row.
    pub fn put_patch(&self, rows: Range<usize>, columns: Range<usize>, from: &[T]) -> Result<()> {
        self.write(&self.patch(rows, columns, from.len())?, from)
    }

    /// Reads the element at each index.
    pub fn gather(&self, indices: &[usize], into: &mut [T]) -> Result<()> {
        self.check_batch(indices, into.len())?;
        // Loads need no lock, so grouping them would gain nothing.
        if indices.len() >= self.parts.window().ranks()
            && let Some(parts) = self.parts.window().mapped_parts()?
        {
            let distribution = self.distribution;
            return acquiring(|| {
                indices.iter().zip(into).try_for_each(|(&index, into)| {
                    let (rank, index) = distribution.locate(index)?;
                    let (to, from) = (ptr::from_mut(into), parts[rank].wrapping_add(index));
                    // SAFETY: each part has the distribution's capacity, and any bytes are a `T`.
                    unsafe { copy_racy(to.cast(), from.cast(), size_of::<T>()) };
                    Ok(())
                })
            });
        }
        if !self.copies_lists() {
            return self.read(&self.plan(indices)?, into);
        }
        let (elements, mut into) = (indices.iter().map(|&index| (index, ())), into.iter_mut());
        let take = |value| *into.next().expect("there is one for each index") = value;
        // SAFETY: a get has no operand.
        unsafe { self.batch().run(Indexed::Get, elements, Some(take)) }
    }

    /// Writes a value at each index. Of several for one index, the last stays.
    pub fn scatter(&self, indices: &[usize], values: &[T]) -> Result<()> {
        self.check_batch(indices, values.len())?;
        if !self.copies_lists() {
            return self.write(&self.plan(indices)?, values);
        }
        let elements = indices.iter().copied().zip(values.iter().copied());
        // SAFETY: the operand of a put is an element.
        unsafe { self.batch().run(Indexed::Put, elements, None::<fn(T)>) }
    }

    fn slice(&self, start: usize, len: usize) -> Result<Plan> {
        let total = self.len();
        let inside = start <= total && len <= total - start;
        ensure!(inside, RmaRange, "{len} elements from index {start} are outside {total}");
        Plan::new(self.distribution, once(start..start + len))
    }

    fn patch(&self, rows: Range<usize>, columns: Range<usize>, len: usize) -> Result<Plan> {
        let [height, width] = self.shape;
        ensure!(
            rows.start <= rows.end
                && rows.end <= height
                && columns.start <= columns.end
                && columns.end <= width,
            RmaRange,
            "rows {rows:?} and columns {columns:?} are outside {height} by {width} elements"
        );
        let area = rows.len() * columns.len();
        ensure!(len == area, Count, "the buffer has {len} elements, but the patch has {area}");
        Plan::new(
            self.distribution,
            rows.map(|row| row * width + columns.start..row * width + columns.end),
        )
    }

    fn check_batch(&self, indices: &[usize], len: usize) -> Result<()> {
        let count = indices.len();
        ensure!(len == count, Count, "there are {count} indices, but {len} values");
        let outside = indices.iter().find(|&&index| index >= self.len());
        outside.map_or(Ok(()), |&index| self.distribution.locate(index).map(drop))
    }

    fn copies_lists(&self) -> bool {
        self.parts.window().raw().copies_lists()
    }

    fn batch<V: Pod>(&self) -> Batch<'_, T, V> {
        Batch::new(&self.parts, self.distribution)
    }

    /// For a batch that the window does not take as lists. The indices have been checked.
    fn plan(&self, indices: &[usize]) -> Result<Plan> {
        Plan::new(self.distribution, indices.iter().map(|&index| index..index + 1))
    }

    fn read(&self, plan: &Plan, into: &mut [T]) -> Result<()> {
        let fetch = |mut staged: &mut [T]| {
            self.parts.scope(|scope| {
                plan.by_owner().try_for_each(|owner| {
                    let owner = owner?;
                    let part =
                        staged.split_off_mut(..owner.len).expect("the parts add up to the plan");
                    scope.get(part, owner.target())
                })
            })
        };
        if plan.is_in_order() {
            return fetch(into);
        }
        let mut staged = vec![T::zeroed(); plan.staged_len()];
        fetch(&mut staged)?;
        plan.unstage(&staged, into);
        Ok(())
    }

    fn write(&self, plan: &Plan, from: &[T]) -> Result<()> {
        let staged = plan.stage(from);
        let mut staged = &*staged;
        self.parts.scope(|scope| {
            plan.by_owner().try_for_each(|owner| {
                let owner = owner?;
                let part = staged.split_off(..owner.len).expect("the parts add up to the plan");
                scope.put(part, owner.target())
            })
        })
    }
}

/// Atomic operations. Each is atomic, element by element, with all the others, but not with reads
/// and writes.
impl<T: Number> GlobalArray<T> {
    /// Reads one element.
    #[inline]
    pub fn fetch(&self, index: usize) -> Result<T> {
        self.parts.fetch(self.distribution.locate(index)?)
    }

    /// Combines `operand` into one element, and returns its former value.
    #[inline]
    pub fn fetch_and_op(&self, index: usize, operand: T, op: Op) -> Result<T> {
        self.parts.fetch_and_op(operand, self.distribution.locate(index)?, op)
    }

    /// Stores `new` in one element if that equals `expected`, and returns its former value.
    #[inline]
    pub fn compare_and_swap(&self, index: usize, expected: T, new: T) -> Result<T>
    where
        T: Integer,
    {
        self.parts.compare_and_swap(expected, new, self.distribution.locate(index)?)
    }

    /// Combines `from` into the elements from `start` on.
    #[inline]
    pub fn accumulate(&self, start: usize, from: &[T], op: Op) -> Result<()> {
        match self.distribution.find_run(start, from.len()) {
            Some(place) => self.parts.accumulate(from, place, op),
            None => self.update(&self.slice(start, from.len())?, from, op),
        }
    }

    /// Combines `from` into a rectangle, row by row.
    pub fn accumulate_patch(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        from: &[T],
        op: Op,
    ) -> Result<()> {
        self.update(&self.patch(rows, columns, from.len())?, from, op)
    }

    /// Combines a value into the element at each index. Several for one index take effect in order.
    pub fn scatter_accumulate(&self, indices: &[usize], values: &[T], op: Op) -> Result<()> {
        self.check_batch(indices, values.len())?;
        self.accumulate_each(indices.iter().copied().zip(values.iter().copied()), op)
    }

    /// [`scatter_accumulate`](Self::scatter_accumulate) with [`Op::Sum`].
    pub fn scatter_add(&self, indices: &[usize], values: &[T]) -> Result<()> {
        self.scatter_accumulate(indices, values, Op::Sum)
    }

    /// [`scatter_accumulate`](Self::scatter_accumulate) for any number of `(index, value)`, which it
    /// sends in batches of its own choosing. After a bad index, some earlier ones may have been sent.
    ///
    /// ```
    /// # use farside::{GlobalArray, Layout, Op};
    /// # farside::run(|world| -> farside::Result<()> {
    /// let bins = GlobalArray::<usize>::new(world, 10, Layout::Block)?;
    /// bins.accumulate_each((0..100_000).map(|sample| (sample % 10, 1)), Op::Sum)?;
    /// bins.barrier()?;
    /// assert_eq!(bins.fetch(3)?, 10_000 * world.size());
    /// # Ok(()) }).unwrap()
    /// ```
    pub fn accumulate_each(
        &self,
        updates: impl IntoIterator<Item = (usize, T)>,
        op: Op,
    ) -> Result<()> {
        let what = Indexed::Update(Action::Reduce(op.on::<T>()?), T::ELEMENT);
        // SAFETY: the operand of a reduction is an element.
        unsafe { self.batch().run(what, updates.into_iter(), None::<fn(T)>) }
    }

    /// A [`fetch_and_op`](Self::fetch_and_op) for each `(index, operand)`, in batches as for
    /// [`accumulate_each`](Self::accumulate_each). Those on one index take effect in order.
    pub fn fetch_and_op_each(
        &self,
        updates: impl IntoIterator<Item = (usize, T)>,
        op: Op,
    ) -> Result<Vec<T>> {
        // SAFETY: the operand of a reduction is an element.
        unsafe { self.fetch_each(Action::Reduce(op.on::<T>()?), updates.into_iter()) }
    }

    /// A [`compare_and_swap`](Self::compare_and_swap) for each `(index, expected, new)`, as in
    /// [`fetch_and_op_each`](Self::fetch_and_op_each).
    ///
    /// ```
    /// # use farside::{GlobalArray, Layout};
    /// # farside::run(|world| -> farside::Result<()> {
    /// let seats = GlobalArray::<u8>::new(world, world.size(), Layout::Block)?;
    /// let own = world.rank();
    /// assert_eq!(seats.compare_and_swap_each([(own, 0, 7), (own, 0, 8)])?, [0, 7]);
    /// # Ok(()) }).unwrap()
    /// ```
    pub fn compare_and_swap_each(
        &self,
        swaps: impl IntoIterator<Item = (usize, T, T)>,
    ) -> Result<Vec<T>>
    where
        T: Integer,
    {
        let swaps = swaps.into_iter().map(|(index, expected, new)| (index, [new, expected]));
        // SAFETY: its operand is these two.
        unsafe { self.fetch_each(Action::CompareSwap, swaps) }
    }

    /// # Safety
    /// `V` is the operand of `action`.
    unsafe fn fetch_each<V: Pod>(
        &self,
        action: Action,
        updates: impl Iterator<Item = (usize, V)>,
    ) -> Result<Vec<T>> {
        let mut former = Vec::with_capacity(updates.size_hint().0);
        let what = Indexed::Update(action, T::ELEMENT);
        // SAFETY: passed on from the caller.
        unsafe { self.batch().run(what, updates, Some(|value| former.push(value))) }?;
        Ok(former)
    }

    fn update(&self, plan: &Plan, from: &[T], op: Op) -> Result<()> {
        let staged = plan.stage(from);
        let mut staged = &*staged;
        plan.by_owner().try_for_each(|owner| {
            let owner = owner?;
            let part = staged.split_off(..owner.len).expect("the parts add up to the plan");
            self.parts.accumulate(part, owner.target(), op)
        })
    }
}
