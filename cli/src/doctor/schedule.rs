//! Which ranks check each other, and when.

use std::collections::BTreeSet;

use farside_core::Rank;
use farside_fabrics::Job;

/// With more rounds than this to meet every other node, each node meets a sample.
const MOST_ROUNDS: usize = 15;
const SAMPLED_ROUNDS: usize = 4;

pub(super) type Pair = [Rank; 2];

pub(super) struct Schedule {
    /// No rank is in two pairs of one round.
    pub rounds: Vec<Vec<Pair>>,
    pub is_sample: bool,
}

impl Schedule {
    pub(super) fn of(job: &Job) -> Self {
        let mut nodes = vec![Vec::new(); job.node_count()];
        (0..job.size).for_each(|rank| nodes[job.node_of(rank)].push(rank));
        Self::new(&nodes)
    }

    /// First two ranks within each node, and then a round robin of the nodes. Each round has other
    /// ranks play for them, since those may use other cards.
    fn new(nodes: &[Vec<Rank>]) -> Self {
        let within = nodes.iter().filter_map(|ranks| Some([ranks[0], *ranks[1..].last()?]));
        // In round r of an odd number n, node i meets the node j for which i + j = r (mod n). That
        // leaves one node over, and it meets the last if there is an even number.
        let odd = (nodes.len() - 1) | 1;
        let is_sample = odd > MOST_ROUNDS;
        let count = if is_sample { SAMPLED_ROUNDS } else { odd };
        let between = (0..count).map(|turn| {
            let round = turn * odd / count;
            let partner = move |node| {
                Some((round + odd - node) % odd).filter(|&it| it != node).unwrap_or(odd)
            };
            let pairs = (0..odd)
                .map(|node| [node, partner(node)])
                .filter(|&[one, other]| one < other && other < nodes.len());
            let player = |node: usize| nodes[node][(turn + 1) % nodes[node].len()];
            pairs.map(|pair| pair.map(player)).collect()
        });
        Self { rounds: [within.collect()].into_iter().chain(between).collect(), is_sample }
    }

    /// Rank 0, and all that play.
    pub(super) fn ranks(&self) -> BTreeSet<Rank> {
        self.rounds.iter().flatten().flatten().copied().chain([0]).collect()
    }
}

#[test]
fn all_nodes_meet_once_or_else_each_meets_a_few() {
    for count in (1..=18).chain([999, 1000]) {
        let nodes = Vec::from_iter((0..count).map(|node| vec![2 * node, 2 * node + 1]));
        let Schedule { rounds, is_sample } = Schedule::new(&nodes);
        for pairs in &rounds {
            assert_eq!(BTreeSet::from_iter(pairs.iter().flatten()).len(), 2 * pairs.len());
        }
        assert_eq!((rounds[0].len(), is_sample), (count, count > 16));
        let met = Vec::from_iter(rounds[1..].iter().flatten().map(|pair| pair.map(|it| it / 2)));
        assert_eq!(BTreeSet::from_iter(&met).len(), met.len());
        match is_sample {
            false => assert_eq!(met.len(), count * (count - 1) / 2),
            true => assert!(
                BTreeSet::from_iter(met.iter().flatten()).len() == count && met.len() <= 2 * count
            ),
        }
    }
}
