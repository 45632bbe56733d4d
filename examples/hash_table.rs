//! A distributed hash table that counts keys, with open addressing and no locks.
//!
//! A key claims a slot by compare-and-swap, on whichever rank holds it. All ranks insert
//! overlapping keys at once, and then each looks up every key.

#![forbid(unsafe_code)]

use farside::{Communicator, GlobalArray, Layout, Op};

const KEYS: u64 = 2000;
const EMPTY: u64 = 0;

struct Counts {
    keys: GlobalArray<u64>,
    counts: GlobalArray<u64>,
}

impl Counts {
    fn new(comm: &Communicator, slots: usize) -> farside::Result<Self> {
        let column = || GlobalArray::new(comm, slots, Layout::Block);
        Ok(Self { keys: column()?, counts: column()? })
    }

    /// The slots that `key` may be in, in the order to try them.
    fn probes(&self, key: u64) -> impl Iterator<Item = usize> {
        let slots = self.keys.len();
        let first = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % slots;
        (first..slots).chain(0..first)
    }

    fn add(&self, key: u64) -> farside::Result<()> {
        for slot in self.probes(key) {
            let occupant = self.keys.compare_and_swap(slot, EMPTY, key)?;
            if occupant == EMPTY || occupant == key {
                return self.counts.accumulate(slot, &[1], Op::Sum);
            }
        }
        panic!("the table is full");
    }

    fn count(&self, key: u64) -> farside::Result<u64> {
        for slot in self.probes(key) {
            match self.keys.fetch(slot)? {
                EMPTY => break,
                occupant if occupant == key => return self.counts.fetch(slot),
                _ => {}
            }
        }
        Ok(0)
    }
}

fn main() -> farside::Result<()> {
    farside::run(|world| {
        let table = Counts::new(world, 2 * KEYS as usize)?;
        let adds = |rank: usize, key: u64| key.is_multiple_of(rank as u64 + 2);

        (1..=KEYS).filter(|&key| adds(world.rank(), key)).try_for_each(|key| table.add(key))?;
        table.counts.barrier()?;

        for key in 1..=KEYS {
            let expected = (0..world.size()).filter(|&rank| adds(rank, key)).count();
            assert_eq!(table.count(key)?, expected as u64, "key {key}");
        }

        world.barrier()?;
        if world.rank() == 0 {
            println!("{} ranks counted {KEYS} keys, and all are right", world.size());
        }
        Ok(())
    })
}
