//! Groups against plain lists of ranks.

use farside_core::{ErrorClass, Group, IndexRange, Similarity};
use proptest::prelude::*;

/// Short lists from few ranks, so that many are evenly spaced or alike.
fn ranks() -> impl Strategy<Value = Vec<usize>> {
    proptest::sample::subsequence((0..7).collect::<Vec<_>>(), 0..=5).prop_shuffle()
}

fn assert_holds(group: &Group, ranks: &[usize]) {
    assert_eq!(group.iter().collect::<Vec<_>>(), ranks);
    assert_eq!(*group, Group::from_ranks(ranks.to_vec()));
    for rank in (0..9).chain([usize::MAX]) {
        assert_eq!(group.index_of(rank), ranks.iter().position(|&member| member == rank));
    }
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn set_operations_match(a in ranks(), b in ranks()) {
        let (left, right) = (Group::from_ranks(a.clone()), Group::from_ranks(b.clone()));
        let (both, only_a): (Vec<_>, Vec<_>) = a.iter().partition(|rank| b.contains(rank));
        let only_b: Vec<_> = b.iter().copied().filter(|rank| !a.contains(rank)).collect();
        assert_holds(&left.union(&right), &[&a[..], &only_b].concat());
        assert_holds(&left.intersection(&right), &both);
        assert_holds(&left.difference(&right), &only_a);
        let expected = match only_a.len() + only_b.len() {
            0 if a == b => Similarity::Identical,
            0 => Similarity::Similar,
            _ => Similarity::Unequal,
        };
        assert_eq!(left.compare(&right), expected);
    }

    #[test]
    fn ranges_match(members in ranks(), first in -1..6isize, last in -2..7isize, stride in -3..4isize) {
        let (group, range) = (Group::from_ranks(members.clone()), [IndexRange { first, last, stride }]);
        let indices = (0..9).map(|step| first + step * stride);
        let chosen: Option<Vec<_>> = indices
            .take_while(|index| (last - index) * stride >= 0)
            .map(|index| members.get(index as usize).copied())
            .collect();
        match chosen.filter(|chosen| stride != 0 && !chosen.is_empty()) {
            Some(chosen) => {
                let rest: Vec<_> = members.into_iter().filter(|rank| !chosen.contains(rank)).collect();
                assert_holds(&group.range_incl(&range).unwrap(), &chosen);
                assert_holds(&group.range_excl(&range).unwrap(), &rest);
            }
            None => assert!(group.range_incl(&range).is_err() && group.range_excl(&range).is_err()),
        }
    }
}

#[test]
fn a_range_of_a_huge_group_takes_no_memory() {
    let range = IndexRange { first: 1, last: (1 << 50) - 1, stride: 2 };
    let odd = Group::world(1 << 50).range_incl(&[range]).unwrap();
    assert_eq!((odd.size(), odd.index_of(7), odd.index_of(8)), (1 << 49, Some(3), None));
}

#[test]
fn repeated_and_absent_ranks_are_refused() {
    for indices in [&[1, 2, 1][..], &[4]] {
        assert_eq!(Group::world(4).incl(indices).unwrap_err().class(), ErrorClass::Rank);
        assert_eq!(Group::world(4).excl(indices).unwrap_err().class(), ErrorClass::Rank);
    }
}
