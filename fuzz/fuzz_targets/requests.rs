//! Packets for a rank's agent: the endpoint's frames, and the windows' requests with their layouts.
//!
//! An input is a series of packets, each after its length in two bytes. The rank must not panic,
//! hang, touch memory that it has not exposed, or send a packet that the fabric cannot take.

#![no_main]

use farside_core::Group;
use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_fuzz::{Guarded, MAX_PACKET, Pair, sow};
use farside_rma::{Action, Buffer, Hints, Indexed, Indices, LockKind, Place, Window};

/// Two stripes, and the end of the second.
const LEN: usize = 8192;
const REPLY: usize = 24;
const WORD: &Datatype = Datatype::of(Element::U64);

libfuzzer_sys::fuzz_target!(init: sow("requests", seeds()), |input: &[u8]| {
    let (job, mut input) = (Job::start(), input);
    job.ask_rank_1();
    job.pair.silence_rank_1();
    while let Some((&len, rest)) = input.split_first_chunk() {
        let len = usize::from(u16::from_le_bytes(len)).min(MAX_PACKET).min(rest.len());
        input = &rest[len..];
        if !job.pair.inject(&rest[..len]) {
            break;
        }
    }
});

/// Two ranks with a fixed window and a dynamic one. The fields drop in this order.
struct Job {
    fixed: [Window; 2],
    dynamic: [Window; 2],
    pair: Pair,
    /// Each rank's memory, which it exposes in both.
    memories: [Guarded; 2],
    reply: Guarded,
}

impl Job {
    fn start() -> Self {
        let (pair, memories) = (Pair::start(), [LEN; 2].map(Guarded::new));
        // SAFETY: the memories outlive the windows.
        let fixed = pair.window(|team| unsafe {
            Window::create(team, memories[team.rank()].start(), LEN, 1, Hints::default())
        });
        let dynamic = pair.window(|team| Window::create_dynamic(team, Hints::default()));
        for (window, memory) in dynamic.iter().zip(&memories) {
            // SAFETY: as above.
            unsafe { window.attach(memory.start(), LEN) }.unwrap();
        }
        Self { fixed, dynamic, pair, memories, reply: Guarded::new(REPLY) }
    }

    /// Leaves rank 0 waiting for a reply.
    fn ask_rank_1(&self) {
        let result = Buffer { base: self.reply.start(), count: REPLY / 8, datatype: WORD };
        let place = Place { rank: 1, displacement: 0, count: result.count, datatype: WORD };
        self.fixed[0].lock(1, LockKind::Unchecked).unwrap();
        // SAFETY: the buffer outlives the runtime.
        unsafe { self.fixed[0].get(result, place) }.unwrap();
    }
}

/// What rank 1 sends when it makes each kind of call.
fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    let mut record = |call: &dyn Fn(&Job, &Window)| {
        let job = Job::start();
        job.ask_rank_1();
        job.pair.transcript();
        job.fixed[1].lock(0, LockKind::Unchecked).unwrap();
        call(&job, &job.fixed[1]);
        job.fixed[1].unlock(0).unwrap();
        let framed = |packet: Vec<u8>| [&(packet.len() as u16).to_le_bytes()[..], &packet].concat();
        seeds.push(job.pair.transcript().into_iter().flat_map(framed).collect());
    };

    use Element::*;
    for (element, op) in [(U64, Op::Sum), (F32, Op::Max), (ShortInt, Op::MinLoc), (I128, Op::BitOr)]
    {
        let old = Datatype::of(element);
        let layouts = [
            Datatype::contiguous(6, old),
            Datatype::vector(3, 2, 5, old),
            Datatype::vector(3, 2, -5, old),
            Datatype::indexed([(1, 0), (3, -9), (2, -4)], old),
        ];
        // Across the end of a stripe, and up to the end of the window.
        let ends = [LEN / 2 + 17, LEN].into_iter().cycle();
        for (datatype, end) in layouts.map(Result::unwrap).iter().zip(ends) {
            let displacement = end as isize - datatype.true_lower_bound() - datatype.true_extent();
            let place = Place { rank: 0, displacement, count: 1, datatype };
            let own = |job: &Job| Buffer { base: job.memories[1].start(), count: 6, datatype: old };
            // SAFETY: the memory of rank 1 holds the items, and outlives the epoch.
            unsafe {
                record(&|job, window| window.put(own(job), place).unwrap());
                record(&|job, window| window.get(own(job), place).unwrap());
                record(&|job, window| window.accumulate(own(job), place, op).unwrap());
                record(&|job, window| {
                    window.get_accumulate(own(job), own(job), place, op).unwrap()
                });
            }
        }
    }
    record(&|job, window| {
        let (word, last) = (job.memories[1].start(), LEN as isize - 8);
        // SAFETY: as above.
        unsafe { window.compare_and_swap(word, word, word, U64, 0, last) }.unwrap();
    });
    let sum = Indexed::Update(Action::Reduce(Op::Sum), U8);
    let swap = Indexed::Update(Action::CompareSwap, U8);
    for (what, fetches) in [(Indexed::Get, true), (Indexed::Put, false), (sum, false), (swap, true)]
    {
        record(&|job, window| {
            let list =
                Indices { rank: 0, first: LEN - 100, indices: &[99, 0, 7, 7, 7, 7, 7, 7, 7] };
            let own = job.memories[1].start();
            let results = if fetches { own.wrapping_add(100) } else { std::ptr::null_mut() };
            // SAFETY: as above.
            unsafe { window.indexed(what, list, own, results) }.unwrap();
        });
    }
    record(&|job, _| job.dynamic[1].post(&Group::world(1)).unwrap());
    record(&|job, _| {
        let (window, displacement) = (&job.dynamic[1], job.memories[0].start().addr() as isize);
        let own = Buffer { base: job.memories[1].start(), count: 1, datatype: WORD };
        window.lock(0, LockKind::Exclusive).unwrap();
        // SAFETY: as above.
        unsafe { window.put(own, Place { rank: 0, displacement, count: 1, datatype: WORD }) }
            .unwrap();
        window.unlock(0).unwrap();
    });
    seeds
}
