//! Blocking collectives.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::Pod;
use farside_collectives::{Blocks, Buffer, Collective, Operator, Reduction, Root, UserFunction};
use farside_core::datatype::{Datatype as Raw, Element};
use farside_core::{Error, Result, ensure};

use super::{Communicator, operator, sink, source};
use crate::buffer::Items;
use crate::{Elements, ElementsMut, Number, Op, fingerprint};

/// Collectives that move data. Every rank passes as many elements as the others, except in the
/// `uneven` forms. A rank that is sent more or fewer than it expects gets an error.
impl Communicator {
    /// Copies the root's elements to every rank. Collective.
    #[inline]
    pub fn broadcast<T: Pod>(
        &self,
        data: &mut (impl ElementsMut<T> + ?Sized),
        root: usize,
    ) -> Result<()> {
        // SAFETY: the sink is borrowed for the whole call.
        unsafe {
            self.perform::<T>(Collective::Broadcast { buffer: sink(data), root: Root::Rank(root) })
        }
    }

    /// Joins each rank's `part`, in rank order, in the root's `whole`. The other ranks' `whole` is
    /// not used. Collective.
    pub fn gather<T: Pod>(
        &self,
        part: &(impl Elements<T> + ?Sized),
        whole: &mut [T],
        root: usize,
    ) -> Result<()> {
        let part = Items::of(part);
        let receive = self.parts_at(root, &Items::of_mut(whole), part.len)?;
        let (send, root) = (Some(part.bytes()), Root::Rank(root));
        // SAFETY: both are borrowed for the whole call, and the parts lie inside the whole.
        unsafe { self.perform::<T>(Collective::Gather { send, receive, root }) }
    }

    /// Gives the root each rank's `part`, whatever its length, in rank order, and the other ranks
    /// `None`. Collective.
    pub fn gather_uneven<T: Pod>(&self, part: &[T], root: usize) -> Result<Option<Vec<Vec<T>>>> {
        let is_root = self.rank() == root;
        let mut lens = vec![0; if is_root { self.size() } else { 0 }];
        self.gather(&[part.len()], &mut lens, root)?;
        let mut parts = zeroed_vecs(&lens);
        let blocks = Vec::from_iter(parts.iter_mut().map(sink));
        let (send, receive, root) = (Some(source(part)), Blocks::Each(&blocks), Root::Rank(root));
        // SAFETY: the part is borrowed, and the vectors are ours, for the whole call.
        unsafe { self.perform::<T>(Collective::Gather { send, receive, root }) }?;
        Ok(is_root.then_some(parts))
    }

    /// The reverse of [`Self::gather`]. Collective.
    pub fn scatter<T: Pod>(
        &self,
        whole: &[T],
        part: &mut (impl ElementsMut<T> + ?Sized),
        root: usize,
    ) -> Result<()> {
        let part = Items::of_mut(part);
        let send = self.parts_at(root, &Items::of(whole), part.len)?;
        let (receive, root) = (Some(part.bytes()), Root::Rank(root));
        // SAFETY: both are borrowed for the whole call, and the parts lie inside the whole.
        unsafe { self.perform::<T>(Collective::Scatter { send, receive, root }) }
    }

    /// A [`Self::gather`] to every rank. Collective.
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let mut ranks = vec![9; world.size()];
    /// world.all_gather(&[world.rank()], &mut ranks)?;
    /// assert!(ranks.into_iter().eq(0..world.size()));
    /// # Ok(()) }).unwrap()
    /// ```
    pub fn all_gather<T: Pod>(
        &self,
        part: &(impl Elements<T> + ?Sized),
        whole: &mut [T],
    ) -> Result<()> {
        let part = Items::of(part);
        let receive = self.parts(&Items::of_mut(whole), part.len)?;
        // SAFETY: both are borrowed for the whole call, and the parts lie inside the whole.
        unsafe { self.perform::<T>(Collective::Allgather { send: Some(part.bytes()), receive }) }
    }

    /// Each rank's `part`, whatever its length, in rank order. Collective.
    pub fn all_gather_uneven<T: Pod>(&self, part: &[T]) -> Result<Vec<Vec<T>>> {
        let mut lens = vec![0; self.size()];
        self.all_gather(&[part.len()], &mut lens)?;
        let mut parts = zeroed_vecs(&lens);
        let blocks = Vec::from_iter(parts.iter_mut().map(sink));
        let (send, receive) = (Some(source(part)), Blocks::Each(&blocks));
        // SAFETY: the part is borrowed, and the vectors are ours, for the whole call.
        unsafe { self.perform::<T>(Collective::Allgather { send, receive }) }.map(|()| parts)
    }

    /// Cuts `data` into one part for each rank, and fills `room` with a part from each. Collective.
    pub fn all_to_all<T: Pod>(&self, data: &[T], room: &mut [T]) -> Result<()> {
        let each = data.len() / self.size();
        let (send, receive) =
            (Some(self.parts(&Items::of(data), each)?), self.parts(&Items::of_mut(room), each)?);
        // SAFETY: both are borrowed for the whole call, and the parts lie inside them.
        unsafe { self.perform::<T>(Collective::Alltoall { send, receive }) }
    }

    /// Sends each rank its part, whatever its length, and returns the part from each. Collective.
    pub fn all_to_all_uneven<T: Pod>(&self, parts: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let (given, size) = (parts.len(), self.size());
        ensure!(given == size, Count, "there are {given} parts for {size} ranks");
        let parts = Vec::from_iter(parts.iter().map(AsRef::as_ref));
        let mut lens = vec![0; size];
        self.all_to_all(&Vec::from_iter(parts.iter().map(|part| part.len())), &mut lens)?;
        let mut received = zeroed_vecs(&lens);
        let sends = Vec::from_iter(parts.into_iter().map(source));
        let receives = Vec::from_iter(received.iter_mut().map(sink));
        let (send, receive) = (Some(Blocks::Each(&sends)), Blocks::Each(&receives));
        // SAFETY: the parts are borrowed, and the vectors are ours, for the whole call.
        unsafe { self.perform::<T>(Collective::Alltoall { send, receive }) }.map(|()| received)
    }

    /// Cuts a slice into a part of `each` elements for every rank.
    fn parts<'a, T: Pod>(&self, whole: &Items<'a, T>, each: usize) -> Result<Blocks<'a>> {
        let (len, size) = (whole.len, self.size());
        let fits = each.checked_mul(size) == Some(len);
        ensure!(fits, Count, "a slice of {len} elements is not {size} parts of {each}");
        Ok(Blocks::Even(Buffer { count: each * size_of::<T>(), ..whole.bytes() }))
    }

    fn parts_at<'a, T: Pod>(
        &self,
        root: usize,
        whole: &Items<'a, T>,
        each: usize,
    ) -> Result<Blocks<'a>> {
        if self.rank() == root { self.parts(whole, each) } else { Ok(Blocks::Even(Buffer::EMPTY)) }
    }

    /// # Safety
    /// The buffers are valid for the call, and any bytes are valid in those that receive.
    #[inline]
    unsafe fn perform<T>(&self, collective: Collective) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.raw()?.run(&collective) }.map_err(Error::in_elements::<T>)
    }
}

/// Collectives that combine the ranks' elements, place by place. Results replace the operands.
impl Communicator {
    /// Gives every rank the combination of all ranks' elements, bit for bit the same. Collective.
    #[inline]
    pub fn all_reduce<T: Number>(
        &self,
        data: &mut (impl ElementsMut<T> + ?Sized),
        op: Op,
    ) -> Result<()> {
        self.combine(Items::of_mut(data), &operator::<T>(op)?, Collective::Allreduce)
    }

    /// An [`Self::all_reduce`] that changes only the root's elements. Collective.
    pub fn reduce<T: Number>(
        &self,
        data: &mut (impl ElementsMut<T> + ?Sized),
        op: Op,
        root: usize,
    ) -> Result<()> {
        self.combine(Items::of_mut(data), &operator::<T>(op)?, |data| {
            let send = (self.rank() != root).then_some(data.receive.base.cast_const());
            Collective::Reduce { data: Reduction { send, ..data }, root: Root::Rank(root) }
        })
    }

    /// Gives each rank the combination over the ranks up to its own. Collective.
    pub fn scan<T: Number>(&self, data: &mut (impl ElementsMut<T> + ?Sized), op: Op) -> Result<()> {
        self.combine(Items::of_mut(data), &operator::<T>(op)?, Collective::Scan)
    }

    /// Gives each rank the combination over the ranks before its own. Rank 0's elements stay as
    /// they are. Collective.
    pub fn exclusive_scan<T: Number>(
        &self,
        data: &mut (impl ElementsMut<T> + ?Sized),
        op: Op,
    ) -> Result<()> {
        self.combine(Items::of_mut(data), &operator::<T>(op)?, Collective::Exscan)
    }

    /// Combines all ranks' `whole`, and gives each rank its `part` of the result. Collective.
    pub fn reduce_scatter<T: Number>(&self, whole: &[T], part: &mut [T], op: Op) -> Result<()> {
        self.parts(&Items::of(whole), part.len())?;
        let (send, operator) = (Some(whole.as_ptr().cast()), &operator::<T>(op)?);
        let data = Reduction { send, receive: Items::of_mut(part).numbers(), operator };
        // SAFETY: both are borrowed for the whole call, and the whole has a part for each rank.
        unsafe { self.perform::<T>(Collective::ReduceScatter { data, counts: None }) }
    }

    /// An [`Self::all_reduce`] with any associative function. Its first argument comes from lower
    /// ranks than its second, so it need not be commutative. Collective.
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let mut best = [[0.5 * world.rank() as f64, world.rank() as f64]];
    /// world.all_reduce_with(&mut best, |low, high| if high[0] > low[0] { high } else { low })?;
    /// let [[_score, owner]] = best;
    /// assert_eq!(owner as usize, world.size() - 1);
    /// # Ok(()) }).unwrap()
    /// ```
    ///
    /// # Panics
    /// If `combine` does, once the collective has ended. The ranks that needed its result get an error.
    pub fn all_reduce_with<T: Pod>(
        &self,
        data: &mut [T],
        combine: impl Fn(T, T) -> T + Sync,
    ) -> Result<()> {
        let panic = Mutex::new(None);
        let function = |input: *const u8, inout: *mut u8, count: usize, _: usize| {
            let (input, inout) = (input.cast::<T>(), inout.cast::<T>());
            // SAFETY: both sides hold `count` elements, though scratch memory may be less aligned.
            let one = |at| unsafe {
                let value = combine(input.add(at).read_unaligned(), inout.add(at).read_unaligned());
                inout.add(at).write_unaligned(value);
            };
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| (0..count).for_each(one))) {
                panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
                // The collective catches this, and tells the other ranks.
                resume_unwind(Box::new(()));
            }
        };
        let function: Arc<dyn Fn(*const u8, *mut u8, usize, usize) + Send + Sync + '_> =
            Arc::new(function);
        // SAFETY: a blocking collective keeps no copy of its operator, which drops in this call.
        let function: Arc<UserFunction> = unsafe { std::mem::transmute(function) };
        let token = fingerprint::of_type::<T>();
        let operator = &Operator::User { function, commutative: false, token };
        let datatype = &Raw::contiguous(size_of::<T>(), Raw::of(Element::Byte))?;
        let receive = Buffer { base: data.as_mut_ptr().cast(), count: data.len(), datatype };
        // SAFETY: the slice is borrowed for the whole call.
        let outcome = unsafe {
            self.perform::<T>(Collective::Allreduce(Reduction { send: None, receive, operator }))
        };
        let payload = panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        payload.map_or(outcome, |payload| resume_unwind(payload))
    }

    #[inline]
    fn combine<'a, T: Number>(
        &self,
        data: Items<'a, T>,
        operator: &'a Operator,
        collective: impl FnOnce(Reduction<'a>) -> Collective<'a>,
    ) -> Result<()> {
        // SAFETY: the sink, which is the only buffer, is borrowed for the whole call.
        unsafe {
            self.perform::<T>(collective(Reduction {
                send: None,
                receive: data.numbers(),
                operator,
            }))
        }
    }
}

fn zeroed_vecs<T: Pod>(lens: &[usize]) -> Vec<Vec<T>> {
    lens.iter().map(|&len| vec![T::zeroed(); len]).collect()
}
