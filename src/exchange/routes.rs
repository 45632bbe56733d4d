//! The way from one rank to another.
//!
//! A rank sends over a few *links* only, so that its buffers do not grow with the job. Write the
//! distance to an item's owner, counted round the ring of ranks, in some base. Each hop removes the
//! leading digit, and each digit in each position has its link. Link 0 leads to the rank itself.

/// A job of up to this many ranks needs one digit, and so one hop.
const GREATEST_BASE: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Routes {
    pub(super) rank: usize,
    pub(super) size: usize,
    base: usize,
}

impl Routes {
    pub(super) fn new(rank: usize, size: usize) -> Self {
        let digits = (size - 1).checked_ilog(GREATEST_BASE).unwrap_or(0) + 1;
        let base = (2..).find(|base: &usize| base.pow(digits) >= size).expect("the greatest does");
        Self { rank, size, base }
    }

    /// Whether every item goes straight to its owner.
    #[inline(always)]
    pub(super) fn are_direct(&self) -> bool {
        self.size <= self.base
    }

    pub(super) fn links(&self) -> usize {
        self.link_over(self.size - 1) + 1
    }

    /// The link that an item for `owner` takes next.
    #[inline(always)]
    pub(super) fn link_to(&self, owner: usize) -> usize {
        let ahead = owner.wrapping_sub(self.rank);
        self.link_over(ahead.min(ahead.wrapping_add(self.size)))
    }

    /// The rank that this one sends to over `link`.
    pub(super) fn receiver(&self, link: usize) -> usize {
        (self.rank + self.length(link)) % self.size
    }

    /// The rank that sends to this one over its own `link`.
    pub(super) fn sender(&self, link: usize) -> usize {
        (self.rank + self.size - self.length(link)) % self.size
    }

    #[inline(always)]
    fn link_over(&self, mut distance: usize) -> usize {
        let mut lower_links = 0;
        while distance >= self.base {
            // A narrow division is the faster, and ranks fit.
            distance = (distance as u32 / self.base as u32) as usize;
            lower_links += self.base - 1;
        }
        lower_links + distance
    }

    fn length(&self, link: usize) -> usize {
        let Some(link) = link.checked_sub(1) else { return 0 };
        (link % (self.base - 1) + 1) * self.base.pow((link / (self.base - 1)) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::Routes;

    #[test]
    fn every_item_arrives_in_few_hops_over_few_links() {
        let table =
            [(1, 0, 1), (2, 1, 2), (32, 1, 32), (33, 2, 11), (1024, 2, 63), (100_000, 4, 69)];
        for (size, most_hops, links) in table {
            assert_eq!(Routes::new(0, size).links(), links);
            for owner in 0..size {
                let (mut at, mut hops) = (Routes::new(size / 3, size), 0);
                while let link @ 1.. = at.link_to(owner) {
                    let next = Routes { rank: at.receiver(link), ..at };
                    assert!(link < links && next.sender(link) == at.rank);
                    (at, hops) = (next, hops + 1);
                }
                assert!(at.rank == owner && hops <= most_hops, "to {owner} of {size}");
            }
        }
    }
}
