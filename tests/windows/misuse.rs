//! Misuse returns the standard's class of error, writes nothing and leaves the window usable.

use farside_core::ErrorClass::{self, RmaRange, RmaSync};
use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_core::{Group, Result};
use farside_rma::one_sided::{Audience, Descriptor, Domain};
use farside_rma::{Buffer, FenceHints, Flavour, LockKind, Place};

use crate::bed::{
    BYTE, Bed, F64, I32, Kind, LAST_FENCE, PAGE, U64, gather, group, next, on, sink, source, world,
};
use crate::harness::ranks;

#[track_caller]
fn refused<T>(result: Result<T>, class: ErrorClass) {
    assert_eq!(result.err().map(|error| error.class()), Some(class));
}

/// Every operation, each with as many words as `place` has.
#[track_caller]
fn all_refused(bed: &Bed, place: Place, class: ErrorClass) {
    let (ones, mut results) = ([1_u64; 4], [7_u64; 4]);
    let count = place.count.saturating_mul(place.datatype.size() / 8).min(4);
    let (origin, result) = (source(&ones, count, U64), sink(&mut results, count, U64));
    let Place { rank, displacement: at, .. } = place;
    // SAFETY: the buffers hold their items, and outlive `settle`.
    unsafe {
        refused(bed.put(origin, place), class);
        refused(bed.get(result, place), class);
        refused(bed.accumulate(origin, place, Op::Sum), class);
        refused(bed.get_accumulate(origin, result, place, Op::Sum), class);
        if count == 1 {
            let (one, old) = (origin.base, result.base);
            refused(bed.fetch_and_op(one, old, Element::U64, rank, at, Op::Sum), class);
            refused(bed.compare_and_swap(one, [0; 8].as_ptr(), old, Element::U64, rank, at), class);
        }
    }
    bed.settle(rank);
    assert_eq!(results, [7; 4]);
}

/// Runs `misuse` on each kind of window, which must then be untouched and in working order.
fn after(misuse: impl Fn(&Bed, usize)) {
    ranks(2).run(world(|comm| {
        on(Kind::ALL, comm, PAGE, |bed| {
            misuse(bed, next(comm));
            bed.phase(|| bed.update(&[1_u64], bed.place(next(comm), 0, 1, U64), Op::Sum));
            assert_eq!(bed.own::<u64>(0, PAGE / 8), [&[1], &[0; PAGE / 8 - 1][..]].concat());
        });
    }));
}

#[test]
fn operations_need_an_epoch_on_their_target() {
    after(|bed, peer| {
        let refuses_all = || all_refused(bed, bed.place(peer, 0, 1, U64), RmaSync);
        refuses_all();
        bed.locked(bed.rank(), LockKind::Shared, refuses_all);
        bed.locked(peer, LockKind::Shared, || bed.read::<u8>(peer, 0, 1));
        refuses_all();
        bed.fence(LAST_FENCE).unwrap();
        refuses_all();
        bed.start(&Group::empty()).unwrap();
        refuses_all();
        bed.complete().unwrap();
    });
}

#[test]
fn ranks_and_ranges_outside_the_window_are_refused() {
    after(|bed, peer| {
        let backwards = Datatype::vector(2, 1, -1, U64).unwrap();
        let sparse = Datatype::vector(2, 1, PAGE as isize / 8, U64).unwrap();
        bed.phase(|| {
            for rank in [2, usize::MAX] {
                all_refused(bed, bed.place(rank, 0, 1, U64), ErrorClass::Rank);
            }
            for offset in [PAGE - 7, PAGE] {
                all_refused(bed, bed.place(peer, offset, 1, U64), RmaRange);
            }
            let at = |displacement| Place { displacement, ..bed.place(peer, 0, 1, U64) };
            all_refused(bed, at(isize::MAX), RmaRange);
            // To a dynamic window a negative displacement is just another address.
            let is_dynamic = bed.flavour() == Flavour::Dynamic;
            for displacement in [-8, isize::MIN] {
                all_refused(
                    bed,
                    at(displacement),
                    if is_dynamic { RmaRange } else { ErrorClass::Disp },
                );
            }
            all_refused(bed, bed.place(peer, PAGE - 8, 2, U64), RmaRange);
            all_refused(bed, bed.place(peer, 0, 1, &backwards), RmaRange);
            all_refused(bed, bed.place(peer, 0, 1, &sparse), RmaRange);
            all_refused(bed, bed.place(peer, 0, usize::MAX / 4, U64), RmaRange);
        });
    });
}

#[test]
fn types_and_operations_that_do_not_fit_are_refused() {
    after(|bed, peer| {
        let (ones, mut results) = ([1_u64; 4], [0_u64; 4]);
        let place = |count, datatype| bed.place(peer, 0, count, datatype);
        let mixed = Datatype::structure([(1, 0, I32), (1, 8, F64)]).unwrap();
        let null = |count| Buffer { base: std::ptr::null_mut(), count, datatype: U64 };
        // SAFETY: the buffers hold their items, apart from the null one that is to be refused.
        bed.phase(|| unsafe {
            refused(bed.put(source(&ones, 2, U64), place(1, U64)), ErrorClass::Type);
            refused(bed.get(sink(&mut results, 1, U64), place(2, U64)), ErrorClass::Type);
            refused(
                bed.accumulate(source(&ones, 1, U64), place(1, F64), Op::Sum),
                ErrorClass::Type,
            );
            refused(
                bed.accumulate(source(&ones, 1, &mixed), place(1, &mixed), Op::Sum),
                ErrorClass::Type,
            );
            for (datatype, op) in [(F64, Op::BitAnd), (U64, Op::MaxLoc), (BYTE, Op::Sum)] {
                refused(
                    bed.accumulate(source(&ones, 1, datatype), place(1, datatype), op),
                    ErrorClass::Op,
                );
            }
            let (one, old, at) =
                (ones.as_ptr().cast(), results.as_mut_ptr().cast(), place(1, F64).displacement);
            refused(bed.compare_and_swap(one, one, old, Element::F64, peer, at), ErrorClass::Type);
            refused(bed.accumulate(null(1), place(1, U64), Op::Sum), ErrorClass::Buffer);

            // An empty transfer is let off.
            bed.put(null(0), place(0, F64)).unwrap();
            bed.accumulate(null(0), place(0, &mixed), Op::BitAnd).unwrap();
        });
    });
}

#[test]
fn synchronisation_out_of_turn_is_refused() {
    after(|bed, peer| {
        let nobody = &Group::empty();
        let closers = || {
            [bed.unlock(peer), bed.unlock_all(), bed.complete(), bed.wait(), bed.test().map(drop)]
        };
        let flushes =
            || [bed.flush(peer), bed.flush_local(peer), bed.flush_all(), bed.flush_local_all()];
        let openers = || {
            let fence = bed.fence(FenceHints::default());
            [
                bed.lock(peer, LockKind::Shared),
                bed.lock_all(false),
                bed.start(nobody),
                fence,
                bed.free().map(drop),
            ]
        };
        closers().into_iter().chain(flushes()).for_each(|result| refused(result, RmaSync));
        refused(bed.lock(2, LockKind::Shared), ErrorClass::Rank);
        refused(bed.post(&Group::world(3)), ErrorClass::Group);

        bed.locked(peer, LockKind::Shared, || openers().map(|result| refused(result, RmaSync)));
        bed.phase(|| {
            openers().into_iter().chain([bed.unlock(peer)]).for_each(|it| refused(it, RmaSync))
        });

        let partner = group(bed.comm, &[peer]);
        bed.post(&partner).and_then(|()| bed.start(&partner)).unwrap();
        openers()
            .into_iter()
            .chain(flushes())
            .chain([bed.post(nobody)])
            .for_each(|it| refused(it, RmaSync));
        bed.complete().and_then(|()| bed.wait()).unwrap();

        // A lock may follow a fence, but only until an operation has.
        bed.fence(FenceHints::default()).unwrap();
        bed.read::<u8>(peer, 0, 1);
        refused(bed.lock(peer, LockKind::Shared), RmaSync);
        bed.fence(FenceHints::default()).unwrap();
        bed.locked(peer, LockKind::Shared, || ());
    });
}

#[test]
fn calls_for_another_flavour_are_refused() {
    after(|bed, peer| match bed.flavour() {
        Flavour::Dynamic => refused(bed.share(peer), ErrorClass::RmaFlavor),
        _ => {
            // SAFETY: the region is empty.
            refused(unsafe { bed.attach(std::ptr::null_mut(), 0) }, ErrorClass::RmaFlavor);
            refused(bed.detach(std::ptr::null()), ErrorClass::RmaFlavor);
        }
    });
}

/// A peer checks its own operations, so these requests are made by hand.
#[test]
fn the_agent_refuses_runs_that_leave_the_exposure() {
    const PUT: u64 = 0;
    const GET: u64 = 1;
    ranks(2).also_over_ofi().run(world(|comm| {
        on(&[Kind::Allocated], comm, 8, |bed| {
            let (endpoint, mut memory) = (bed.runtime().endpoint(), [0_u64; 24]);
            // SAFETY: the memory outlives the exposure.
            let exposure =
                unsafe { endpoint.expose(memory[8..].as_mut_ptr().cast(), 64, Audience::Node) };
            let exposure = exposure.unwrap();
            let words: &[u64] = bytemuck::cast_slice(std::slice::from_ref(exposure.descriptor()));
            let (peer, all) = (next(comm), gather(comm, words));
            let theirs: &Descriptor = &bytemuck::cast_slice(&all)[peer];
            let id = endpoint.open(peer, theirs, Domain::Cpu).unwrap().id();
            // A run is an offset, a length, a stride and a count. Each here claims 16 bytes.
            let ask = |window: u64, kind: u64, exposure: u64, run: [i64; 4]| {
                let (header, mut data) = ([window, exposure, kind << 32 | 1], [0xff; 16]);
                let (sent, reply) = data.split_at_mut(if kind == PUT { 16 } else { 0 });
                let parts = [bytemuck::bytes_of(&header), bytemuck::bytes_of(&run), sent];
                endpoint.call(peer, &parts, reply)
            };
            let inside = [0, 8, 56, 2];
            let window = (1..8).find(|&window| ask(window, GET, id, inside).is_ok()).unwrap();
            for kind in [PUT, GET] {
                for run in [
                    [49, 16, 0, 1],
                    [-8, 16, 0, 1],
                    [0, 8, 57, 2],
                    [0, 8, -8, 2],
                    [8, 8, i64::MAX, 2],
                    [i64::MAX, 16, 0, 1],
                    [0, 16, 0, (1 << 60) + 1],
                    [0, -16, 0, -1],
                ] {
                    refused(ask(window, kind, id, run), RmaRange);
                }
                refused(ask(window, kind, id + 1000, inside), RmaRange);
            }
            ask(window, PUT, id, inside).unwrap();
            bed.meet();
            drop(exposure);
            assert_eq!(memory, std::array::from_fn(|at| if at == 8 || at == 15 { !0 } else { 0 }));
        });
    }));
}
