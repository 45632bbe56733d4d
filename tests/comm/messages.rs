use std::time::Duration;

use farside_collectives::{Address, Attachment, Buffer, Comm, Mode, Pattern, Source};
use farside_core::ErrorClass;
use farside_core::datatype::{Datatype, Element};
use farside_core::settings::Bytes;
use farside_model::Model;
use farside_sim::{self as sim, Device, Simulation};

use crate::harness::{self, assert_same_bytes, pattern, ranks, threads};
use crate::rig::{
    self, ANY, Cells, LENGTHS, Pending, data, displaced, from, is_full_matrix, receive, room, send,
    to, warm_up, world, world_with,
};

const MODES: [Mode; 3] = [Mode::Standard, Mode::Buffered, Mode::Synchronous];

/// Sends from rank 0 to rank 1, in the form that `turn` picks: blocking, nonblocking or persistent,
/// to a receive that is posted first or after the message has come.
fn transmit(comm: &Comm, buffer: Buffer, mode: Mode, turn: usize) -> usize {
    let (form, is_expected) = (turn % 3, turn % 6 < 3);
    // SAFETY: the caller's buffer outlives the call, which completes all that it starts.
    unsafe {
        if comm.rank() == 0 {
            receive(comm, 0, from(1, 0));
            let request = match form {
                0 => return comm.send(buffer, to(1, 1), mode).map(|()| 0).unwrap(),
                1 => comm.start_send(buffer, to(1, 1), mode),
                _ => comm.prepare_send(buffer, to(1, 1), mode).unwrap().start(),
            };
            return request.unwrap().wait().checked().unwrap().bytes;
        }
        let early = is_expected.then(|| comm.prepare_receive(buffer, from(0, 1)).unwrap().start());
        send(comm, &[], to(0, 0));
        let status = early.map_or_else(
            || comm.probe(from(0, 1)).and_then(|_| comm.receive(buffer, from(0, 1))),
            |request| request.map(|request| request.wait()),
        );
        status.unwrap().checked().unwrap().bytes
    }
}

#[test]
fn a_true_lower_bound_is_honoured_by_every_mode_form_and_protocol() {
    ranks(2).also_over_ofi().run(world(|comm| {
        comm.buffer().attach(Attachment::Automatic).unwrap();
        let model = displaced();
        for len in [8, 9_000, 40_000] {
            for (mode, turn) in MODES.into_iter().flat_map(|mode| (0..6).map(move |it| (mode, it)))
            {
                let message = pattern(turn + 1, len);
                let cells =
                    Cells::holding(&model, len / 4, if comm.rank() == 0 { &message } else { &[] });
                transmit(comm, cells.all(), mode, turn);
                cells.assert_holds(&message, format_args!("{len} bytes, {mode:?}, turn {turn}"));
            }
        }
    }));
}

#[test]
fn random_datatypes_on_both_sides_move_the_bytes_of_the_model() {
    ranks(2).run(world(|comm| {
        comm.buffer().attach(Attachment::Automatic).unwrap();
        for seed in 0..if is_full_matrix() { 150 } else { 24 } {
            let (source, target) =
                (Model::random(seed as u64), Model::writable(seed as u64 + 1000, None));
            let count = [40, 3_000, 36_000][seed / 2 % 3] / source.datatype.size().max(40) + 1;
            let mut memory = source.random_buffer(count, 1);
            let message = source.pack(&memory, count);
            let base = memory.as_mut_ptr().wrapping_add(source.base(count));
            let cells = Cells::blank(&target, message.len() / target.datatype.size() + 1);
            let buffers = [Buffer { base, count, datatype: &source.datatype }, cells.all()];
            let received = transmit(comm, buffers[comm.rank()], MODES[seed / 6 % 3], seed);
            if comm.rank() == 1 {
                assert_eq!(received, message.len());
                cells.assert_holds(&message, format_args!("from {}", source.recipe));
            }
        }
    }));
}

#[test]
fn absolute_addresses_need_no_base() {
    ranks(2).run(world(|comm| {
        for lens in [[3, 0], [3, 5], [50_000, 0], [30_000, 20_000]] {
            let mut parts = lens.map(|len| pattern(len * comm.rank() + 1, len));
            let blocks =
                parts.each_mut().map(|it| (it.len(), it.as_mut_ptr().expose_provenance() as isize));
            let datatype = &Datatype::hindexed(blocks, Datatype::of(Element::U8)).unwrap();
            transmit(
                comm,
                Buffer { base: std::ptr::null_mut(), count: 1, datatype },
                Mode::Standard,
                0,
            );
            assert!(parts == lens.map(|len| pattern(1, len)));
        }
    }));
}

#[test]
fn each_senders_messages_keep_their_order_across_protocols_and_channels() {
    const COUNT: usize = 45;
    let len_of = |index: usize| LENGTHS[index % 6];
    ranks(3).also_over_ofi().run(world(|comm| {
        let message = |rank: usize, index| pattern(rank * COUNT + index, len_of(index));
        let start = |at| {
            Pending::send(comm, message(comm.rank(), at), to(0, at as i32 % 4), Mode::Standard)
        };
        let sends = Vec::from_iter((0..COUNT).map(start));
        if comm.rank() == 0 {
            let mut next = [0; 3];
            for _ in 0..3 * COUNT {
                let (bytes, status) = receive(comm, 40_000, ANY);
                let Source::Rank(source) = status.source else { panic!("{status:?}") };
                assert_eq!(status.tag, Some(next[source] as i32 % 4));
                assert_same_bytes(&bytes, &message(source, next[source]), format_args!("{next:?}"));
                next[source] += 1;
            }
        }
        sends.into_iter().for_each(|send| drop(send.wait()));
    }));
}

#[test]
fn a_blocking_receive_from_a_ring_does_not_jump_the_queue() {
    ranks(2).run(world(|comm| {
        warm_up(comm, 1 - comm.rank());
        if comm.rank() == 0 {
            receive(comm, 0, from(1, 0));
            return (0..5).for_each(|index| send(comm, &[index], to(1, (index == 3).into())));
        }
        let first = Pending::receive(comm, 1, from(0, 0));
        send(comm, &[], to(0, 0));
        harness::sleep(Duration::from_millis(1));
        let later = [0, 1, 0, 0].map(|tag| receive(comm, 1, from(0, tag)).0[0]);
        assert_eq!((first.wait().0[0], later), (0, [1, 3, 2, 4]));
    }));
}

#[test]
fn a_long_message_is_cut_with_an_error_and_the_sender_finishes() {
    ranks(2).run(world(|comm| {
        let model = Model::of(Element::U8);
        for (len, capacity) in [(9, 8), (9, 0), (12_000, 11_999), (100_000, 0), (100_000, 70_000)] {
            let message = pattern(1, len);
            if comm.rank() == 0 {
                send(comm, &message, to(1, 0));
                continue;
            }
            let cells = Cells::blank(&model, capacity);
            // SAFETY: the cells outlive the call.
            let status = unsafe { comm.receive(cells.all(), from(0, 0)) }.unwrap();
            assert_eq!(status.error.map(|error| error.class()), Some(ErrorClass::Truncate));
            cells.assert_holds(&message[..capacity], len);
        }
    }));
}

#[test]
fn a_synchronous_send_waits_for_its_match() {
    ranks(2).run(world(|comm| {
        let start = || Pending::send(comm, vec![1], to(1, 0), Mode::Synchronous);
        let pending = (comm.rank() == 0).then(start);
        (0..3).for_each(|_| comm.barrier().unwrap());
        assert!(pending.iter().all(|send| !send.request.is_complete()));
        comm.barrier().unwrap();
        match pending {
            Some(send) => drop(send.wait()),
            None => assert_eq!(receive(comm, 1, ANY).0, [1]),
        }
    }));
}

#[test]
fn a_probe_leaves_its_message_and_a_claim_hides_it() {
    ranks(2).run(world(|comm| {
        for len in [5, 50_000] {
            let start =
                |tag| Pending::send(comm, pattern(tag, len), to(1, tag as i32), Mode::Standard);
            if comm.rank() == 0 {
                [1, 2].map(start).into_iter().for_each(|send| drop(send.wait()));
                continue;
            }
            assert_eq!(comm.probe(from(0, 2)).unwrap().bytes, len);
            assert!(comm.try_probe(from(0, 3)).unwrap().is_none());
            let claimed = comm.claim(ANY).unwrap();
            assert_eq!((claimed.status().tag, claimed.status().bytes), (Some(1), len));
            assert_eq!(receive(comm, len, ANY).0, pattern(2, len));
            let mut bytes = vec![0; len];
            // SAFETY: the bytes outlive the request.
            unsafe { claimed.start_receive(room(&mut bytes)) }.wait().checked().unwrap();
            assert_eq!(bytes, pattern(1, len));
        }
    }));
}

#[test]
fn only_what_is_unmatched_is_cancelled() {
    ranks(2).run(world(|comm| {
        comm.buffer().attach(Attachment::Automatic).unwrap();
        let cancel = |pending: Pending| {
            pending.request.cancel().map(|()| pending.wait().1.cancelled).unwrap()
        };
        for (mode, len) in MODES.into_iter().flat_map(|mode| [(mode, 4), (mode, 50_000)]) {
            if comm.rank() == 0 {
                let start = |seed| Pending::send(comm, pattern(seed, len), to(1, 0), mode);
                let [first, second, third] = [1, 2, 3].map(start);
                assert!(cancel(second));
                comm.barrier().unwrap();
                comm.barrier().unwrap();
                assert!(!cancel(first));
                third.wait();
            } else {
                assert!(cancel(Pending::receive(comm, len, from(0, 1))));
                comm.barrier().unwrap();
                assert_eq!(receive(comm, len, ANY).0, pattern(1, len));
                let third = Pending::receive(comm, len, ANY);
                third.request.cancel().unwrap();
                assert_eq!(third.wait().0, pattern(3, len));
                comm.barrier().unwrap();
            }
        }
    }));
}

#[test]
fn send_receive_goes_round_a_ring_in_place_or_not() {
    for size in [1, 3] {
        ranks(size).run(world(|comm| {
            let (next, previous) = ((comm.rank() + 1) % size, (comm.rank() + size - 1) % size);
            for (len, in_place) in LENGTHS.into_iter().flat_map(|len| [(len, false), (len, true)]) {
                let (own, mut bytes) = (pattern(comm.rank(), len), pattern(comm.rank(), len));
                let send = (!in_place).then(|| data(&own));
                // SAFETY: both vectors outlive the call.
                let status = unsafe {
                    comm.send_receive(send, to(next, 0), room(&mut bytes), from(previous, 0))
                };
                assert_eq!(status.unwrap().checked().unwrap().source, Source::Rank(previous));
                assert_same_bytes(&bytes, &pattern(previous, len), len);
            }
        }));
    }
}

#[test]
fn bad_arguments_are_refused_and_nobody_is_a_valid_peer() {
    ranks(1).run(world(|comm| {
        // SAFETY: the buffers are empty, or refused.
        let class =
            |buffer, to| unsafe { comm.send(buffer, to, Mode::Standard) }.unwrap_err().class();
        assert_eq!(class(Buffer::EMPTY, to(1, 0)), ErrorClass::Rank);
        assert_eq!(class(Buffer::EMPTY, to(0, -1)), ErrorClass::Tag);
        assert_eq!(
            class(Buffer { count: usize::MAX, ..Buffer::EMPTY }, to(0, 0)),
            ErrorClass::Count
        );
        assert_eq!(comm.probe(from(1, 0)).unwrap_err().class(), ErrorClass::Rank);
        send(comm, &[1], Address { rank: None, tag: 0 });
        let nobody = Pattern { source: Source::Null, tag: Some(3) };
        let status = receive(comm, 1, nobody).1;
        assert_eq!((status.source, status.tag, status.bytes), (Source::Null, None, 0));
        assert!(comm.claim(nobody).unwrap().is_null());
        assert!(comm.try_probe(ANY).unwrap().is_none());
    }));
}

#[test]
fn an_attached_buffer_limits_buffered_sends_until_they_have_gone() {
    ranks(1).run(world(|comm| {
        let (buffer, message) = (comm.engine().buffer(), pattern(1, 50_000));
        let try_send = || {
            // SAFETY: the message outlives each call.
            unsafe { comm.send(data(&message), to(0, 0), Mode::Buffered) }.map_err(|it| it.class())
        };
        assert_eq!(try_send(), Err(ErrorClass::Buffer));
        let attachment = Attachment::Memory { address: 64, len: 100_000 };
        buffer.attach(attachment).unwrap();
        assert!(buffer.attach(Attachment::Automatic).is_err());
        assert_eq!([try_send(), try_send(), try_send()], [Ok(()), Ok(()), Err(ErrorClass::Buffer)]);
        let flush = buffer.start_flush();
        assert_eq!(receive(comm, 50_000, ANY).0, message);
        assert!(!flush.is_complete());
        assert_eq!(try_send(), Ok(()));
        (0..2).for_each(|_| assert_eq!(receive(comm, 50_000, ANY).0, message));
        flush.wait().checked().unwrap();
        assert_eq!([buffer.detach().unwrap(), buffer.detach().unwrap()], [Some(attachment), None]);
    }));
}

#[test]
fn past_the_budget_only_envelopes_travel_and_a_later_receive_still_matches() {
    const COUNT: usize = 150;
    const LEN: usize = 4_000;
    let tight =
        |settings: &mut farside_core::Settings| settings.unexpected_budget = Bytes(10 * LEN);
    ranks(2).also_over_ofi().run(world_with(tight, |comm| {
        if comm.rank() == 1 {
            receive(comm, 0, from(0, 1));
            comm.barrier().unwrap();
            (0..COUNT).for_each(|index| assert!(receive(comm, LEN, ANY).0 == pattern(index, LEN)));
            return comm.barrier().unwrap();
        }
        let start = |index| Pending::send(comm, pattern(index, LEN), to(1, 0), Mode::Standard);
        let flood = Vec::from_iter((0..COUNT).map(start));
        Pending::send(comm, vec![], to(1, 1), Mode::Synchronous).wait();
        // Nine messages are within the budget. A sender hears that it is spent only when it looks for
        // room in a full inbox or ring, and the message that it looked for still goes whole.
        let stored = flood.iter().filter(|send| send.request.is_complete()).count();
        assert!((10..=9 + (8 + 1) + (32 + 1)).contains(&stored), "{stored} messages were stored");
        comm.barrier().unwrap();
        flood.into_iter().for_each(|send| drop(send.wait()));
        comm.barrier().unwrap();
        // Short messages travel whole again, or this would wait for a receive that never comes.
        send(comm, &[1], to(1, 2));
    }));
}

#[test]
fn many_senders_fill_an_inbox_while_its_owner_computes() {
    ranks(5).run(world(|comm| {
        if comm.rank() != 0 {
            return (0..12).for_each(|at| send(comm, &pattern(at, 3_000 + comm.rank()), to(0, 0)));
        }
        harness::sleep(Duration::from_millis(2));
        for (rank, at) in (1..5).flat_map(|rank| (0..12).map(move |at| (rank, at))) {
            assert!(receive(comm, 4_000, from(rank, 0)).0 == pattern(at, 3_000 + rank));
        }
    }));
}

#[test]
fn threads_exchange_on_one_communicator_at_once() {
    ranks(2).also_over_ofi().run(world(|comm| {
        let (job, other) = (comm.engine().runtime().endpoint().job(), 1 - comm.rank());
        threads(3, |thread| {
            for round in 0..harness::rounds(job, 14) {
                let message = |rank| pattern(round * 6 + thread * 2 + rank, LENGTHS[round % 6]);
                let sent = Pending::send(
                    comm,
                    message(comm.rank()),
                    to(other, thread as i32),
                    Mode::Standard,
                );
                assert!(receive(comm, 40_000, from(other, thread as i32)).0 == message(other));
                sent.wait();
            }
        });
    }));
}

#[test]
fn a_lost_connection_ends_what_waits_with_an_error() {
    Simulation::new(Device::VERBS, 2, 1).run(|job, network| {
        let comm = rig::start(job, network);
        warm_up(&comm, 1 - comm.rank());
        let pending = Pending::receive(&comm, 1, from(1 - comm.rank(), 5));
        if comm.rank() == 0 {
            harness::sleep(Duration::from_millis(1));
            sim::cut_after(0, 1, 0);
        }
        let lost = (0..3).find_map(|_| comm.barrier().err()).expect("the barriers cannot all end");
        assert_eq!(lost.class(), ErrorClass::ProcAborted);
        assert_eq!(pending.request.wait().checked().unwrap_err().class(), ErrorClass::ProcAborted);
    });
}
