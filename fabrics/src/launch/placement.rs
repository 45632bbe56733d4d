//! Which ranks run together.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use farside_core::{Group, IndexRange, Rank};

/// The place, a machine or a node, of each rank of a job. Places are numbered from 0 in the order
/// of their first ranks.
///
/// What launchers do by default takes no memory. Any other placement takes 4 bytes a rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    ranks: usize,
    places: usize,
    form: Form,
}

/// Canonical: a list is never block-cyclic.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Form {
    /// Each place in turn gets this many consecutive ranks, until none is left.
    BlockCyclic(usize),
    Listed(Arc<[u32]>),
}

impl Placement {
    /// Gives `run` consecutive ranks to each of `places` in turn. None of the three is 0.
    pub fn block_cyclic(ranks: usize, run: usize, places: usize) -> Self {
        let places = places.min(ranks.div_ceil(run));
        Self { ranks, places, form: Form::BlockCyclic(if places == 1 { ranks } else { run }) }
    }

    /// Puts ranks together whose names are equal. There is at least one.
    pub fn by_name<N: Ord>(names: impl Iterator<Item = N>) -> Self {
        let Ok(placement) = Self::try_by_name(names.map(Ok::<N, Infallible>));
        placement
    }

    /// [`Self::by_name`] for names that may not be there.
    pub(super) fn try_by_name<N: Ord, E>(
        names: impl Iterator<Item = Result<N, E>>,
    ) -> Result<Self, E> {
        let (mut numbers, mut list) = (BTreeMap::new(), Vec::new());
        for name in names {
            let next = numbers.len() as u32;
            list.push(*numbers.entry(name?).or_insert(next));
        }
        let (ranks, places) = (list.len(), numbers.len());
        let block_cyclic =
            Self::block_cyclic(ranks, list.iter().take_while(|&&it| it == 0).count(), places);
        let is_regular =
            list.iter().enumerate().all(|(rank, &it)| block_cyclic.of(rank) == it as usize);
        Ok(if is_regular {
            block_cyclic
        } else {
            Self { ranks, places, form: Form::Listed(list.into()) }
        })
    }

    /// The same, with each `run` consecutive ranks apart from all others.
    pub(crate) fn cut(&self, run: usize) -> Self {
        match self.places {
            1 => Self::block_cyclic(self.ranks, run, usize::MAX),
            _ => Self::by_name((0..self.ranks).map(|rank| (self.of(rank), rank / run))),
        }
    }

    /// The number of places.
    pub fn places(&self) -> usize {
        self.places
    }

    /// The place of `rank`.
    pub fn of(&self, rank: Rank) -> usize {
        match &self.form {
            Form::BlockCyclic(run) => rank / run % self.places,
            Form::Listed(list) => list[rank] as usize,
        }
    }

    /// The ranks at the place of `rank`, in ascending order.
    pub(crate) fn beside(&self, rank: Rank) -> Group {
        let (place, end) = (self.of(rank), self.ranks);
        Group::from_ranks(match self.form {
            Form::BlockCyclic(run) => (place * run..end)
                .step_by(run * self.places)
                .flat_map(|first| first..end.min(first + run))
                .collect(),
            Form::Listed(_) => (0..end).filter(|&other| self.of(other) == place).collect(),
        })
    }

    /// The first rank of each place.
    pub(crate) fn firsts(&self) -> Group {
        if let Form::BlockCyclic(run) = self.form {
            let (stride, last) = (run as isize, (run * (self.places - 1)) as isize);
            let firsts =
                Group::world(self.ranks).range_incl(&[IndexRange { first: 0, last, stride }]);
            return firsts.expect("every place has a rank");
        }
        let mut firsts = Vec::new();
        for rank in 0..self.ranks {
            if self.of(rank) == firsts.len() {
                firsts.push(rank);
            }
        }
        Group::from_ranks(firsts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_matches(placement: &Placement, list: &[usize]) {
        let at = |place| (0..list.len()).filter(move |&rank| list[rank] == place);
        for (rank, &place) in list.iter().enumerate() {
            assert_eq!(placement.of(rank), place, "{list:?}");
            assert!(placement.beside(rank).iter().eq(at(place)), "{list:?}");
        }
        let firsts = Vec::from_iter((0..).map_while(|place| at(place).next()));
        assert!(placement.firsts().iter().eq(firsts.iter().copied()), "{list:?}");
        assert_eq!(placement.places(), firsts.len());
    }

    #[test]
    fn blocks_and_cycles_are_recognised_and_keep_no_list() {
        for (ranks, run, places) in
            (0..9 * 4 * 4).map(|it| (1 + it / 16, 1 + it % 4, 1 + it / 4 % 4))
        {
            let list = Vec::from_iter((0..ranks).map(|rank| rank / run % places));
            let placement = Placement::by_name(list.iter().map(|place| 9 - place));
            assert_eq!(placement, Placement::block_cyclic(ranks, run, places));
            assert_matches(&placement, &list);
        }
    }

    #[test]
    fn any_other_placement_is_listed_and_any_can_be_cut() {
        let uneven = Placement::by_name("bbabbac".chars());
        assert_matches(&uneven, &[0, 0, 1, 0, 0, 1, 2]);
        assert_matches(&uneven.cut(4), &[0, 0, 1, 0, 2, 3, 4]);
        assert_matches(&Placement::block_cyclic(5, 1, 1).cut(2), &[0, 0, 1, 1, 2]);
    }
}
