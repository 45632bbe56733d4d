//! State per peer, made on first use.

use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::Rank;

const ROOTS: usize = 32;
const FANOUT: usize = 4;

/// A map from ranks to values that only grows. Its memory follows the peers in it, not the size
/// of the job, and a look-up takes no lock.
pub struct PeerTable<T> {
    roots: [Link<T>; ROOTS],
}

/// An `OnceLock<Box<Node<T>>>` that is one word, and so one load.
struct Link<T>(AtomicPtr<Node<T>>, PhantomData<std::sync::OnceLock<Box<Node<T>>>>);

impl<T> Link<T> {
    const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()), PhantomData)
    }

    #[inline(always)]
    fn get(&self) -> Option<&Node<T>> {
        // SAFETY: a node that has been set lives as long as the link. Acquire: pairs with `set`.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    /// Hands `node` back if the link has one already.
    fn set(&self, node: Box<Node<T>>) -> Option<Box<Node<T>>> {
        let node = Box::into_raw(node);
        // AcqRel and Acquire: publishes our node, or lets the next `get` see the other.
        let taken = self.0.compare_exchange(null_mut(), node, Ordering::AcqRel, Ordering::Acquire);
        // SAFETY: if the exchange failed, the box is still ours.
        taken.is_err().then(|| unsafe { Box::from_raw(node) })
    }
}

impl<T> Drop for Link<T> {
    fn drop(&mut self) {
        if !self.0.get_mut().is_null() {
            // SAFETY: `set` gave the link this box.
            drop(unsafe { Box::from_raw(*self.0.get_mut()) });
        }
    }
}

/// A node of a trie in which successive digits of the rank choose the child.
struct Node<T> {
    rank: Rank,
    value: T,
    children: [Link<T>; FANOUT],
}

impl<T> Default for PeerTable<T> {
    fn default() -> Self {
        Self { roots: [const { Link::new() }; ROOTS] }
    }
}

impl<T> PeerTable<T> {
    /// The value for `rank`, if there is one.
    #[inline(always)]
    pub fn get(&self, rank: Rank) -> Option<&T> {
        let mut node = self.roots[rank % ROOTS].get()?;
        let mut digits = rank / ROOTS;
        while node.rank != rank {
            std::hint::cold_path();
            node = node.children[digits % FANOUT].get()?;
            digits /= FANOUT;
        }
        Some(&node.value)
    }

    /// The value for `rank`, made by `make` if there is none. Threads that race may each make one;
    /// all but the first are dropped. No lock is held while `make` runs, so it may wait.
    #[inline]
    pub fn get_or_try_insert<E>(
        &self,
        rank: Rank,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<&T, E> {
        match self.get(rank) {
            Some(value) => Ok(value),
            None => Ok(self.insert(rank, make()?)),
        }
    }

    /// [`Self::get_or_try_insert`] for a value that can always be made.
    #[inline]
    pub fn get_or_insert(&self, rank: Rank, make: impl FnOnce() -> T) -> &T {
        self.get(rank).unwrap_or_else(|| self.insert(rank, make()))
    }

    #[cold]
    fn insert(&self, rank: Rank, value: T) -> &T {
        let children = [const { Link::new() }; FANOUT];
        let mut new = Some(Box::new(Node { rank, value, children }));
        let mut link = &self.roots[rank % ROOTS];
        let mut digits = rank / ROOTS;
        loop {
            new = new.and_then(|node| link.set(node));
            let node = link.get().expect("the link has our node or another");
            if node.rank == rank {
                return &node.value;
            }
            link = &node.children[digits % FANOUT];
            digits /= FANOUT;
        }
    }

    /// Every peer and its value, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Rank, &T)> + Clone {
        let mut roots = self.roots.iter().filter_map(Link::get);
        let mut below = Vec::new();
        std::iter::from_fn(move || {
            let node = below.pop().or_else(|| roots.next())?;
            below.extend(node.children.iter().filter_map(Link::get));
            Some((node.rank, &node.value))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_colliding_ranks_apart_and_keeps_the_first_value() {
        let table = PeerTable::default();
        let ranks: Vec<Rank> = (0..500).map(|i| i * ROOTS / 2).collect();
        for &rank in &ranks {
            assert_eq!(table.get(rank), None);
            assert_eq!(*table.get_or_insert(rank, || rank + 1), rank + 1);
            assert_eq!(*table.insert(rank, 0), rank + 1);
        }
        let mut seen: Vec<_> = table.iter().map(|(rank, &value)| (rank, value)).collect();
        seen.sort_unstable();
        assert!(seen.into_iter().eq(ranks.iter().map(|&rank| (rank, rank + 1))));
    }
}
