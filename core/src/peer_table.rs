//! State per peer, made on first use.

use std::sync::OnceLock;

use crate::Rank;

const ROOTS: usize = 32;
const FANOUT: usize = 4;

/// A map from ranks to values that only grows. Its memory follows the peers in it, not the size
/// of the job, and a look-up takes no lock.
pub struct PeerTable<T> {
    roots: [Link<T>; ROOTS],
}

type Link<T> = OnceLock<Box<Node<T>>>;

/// A node of a trie in which successive digits of the rank choose the child.
struct Node<T> {
    rank: Rank,
    value: T,
    children: [Link<T>; FANOUT],
}

impl<T> Default for PeerTable<T> {
    fn default() -> Self {
        Self { roots: [const { OnceLock::new() }; ROOTS] }
    }
}

impl<T> PeerTable<T> {
    /// The value for `rank`, if there is one.
    #[inline(always)]
    pub fn get(&self, rank: Rank) -> Option<&T> {
        let mut node = self.roots[rank % ROOTS].get()?;
        let mut digits = rank / ROOTS;
        while node.rank != rank {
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
        let children = [const { OnceLock::new() }; FANOUT];
        let mut new = Some(Box::new(Node { rank, value, children }));
        let mut link = &self.roots[rank % ROOTS];
        let mut digits = rank / ROOTS;
        loop {
            let node = link.get_or_init(|| new.take().expect("placing the node ends the walk"));
            if node.rank == rank {
                return &node.value;
            }
            link = &node.children[digits % FANOUT];
            digits /= FANOUT;
        }
    }

    /// Every peer and its value, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Rank, &T)> {
        let mut roots = self.roots.iter().filter_map(OnceLock::get);
        let mut below = Vec::new();
        std::iter::from_fn(move || {
            let node = below.pop().or_else(|| roots.next())?;
            below.extend(node.children.iter().filter_map(OnceLock::get));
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
