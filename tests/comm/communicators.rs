use farside_collectives::{Comm, Mode, Source};
use farside_core::{ErrorClass, Group, Rank};

use crate::harness::{ranks, threads};
use crate::rig::{ANY, Pending, from, receive, to, world};

fn members(group: &Group) -> Vec<Rank> {
    group.iter().collect()
}

/// Checks that every peer of each communicator is who it should be, and that none hears another's
/// messages: all are sent before any is received, in the reverse order.
fn assert_work(comms: &[&Comm]) {
    let mut sends = Vec::new();
    for (index, comm) in comms.iter().enumerate() {
        let message = vec![comm.group().job_rank(comm.rank()) as u8, index as u8];
        let start = |peer| Pending::send(comm, message.clone(), to(peer, 0), Mode::Standard);
        sends.extend((0..comm.peer_count()).map(start));
    }
    for (index, comm) in comms.iter().enumerate().rev() {
        for (peer, job_rank) in comm.remote_group().unwrap_or(comm.group()).iter().enumerate() {
            let (bytes, status) = receive(comm, 2, from(peer, 0));
            assert_eq!(
                (bytes, status.source),
                (vec![job_rank as u8, index as u8], Source::Rank(peer))
            );
        }
        assert!(comm.try_probe(ANY).unwrap().is_none());
        comm.barrier().unwrap();
    }
    sends.into_iter().for_each(|send| drop(send.wait()));
}

#[test]
fn each_way_of_deriving_a_communicator_gives_its_own_traffic() {
    ranks(4).also_over_ofi().run(world(|world| {
        let rank = world.rank();
        let (late, request) = world.start_duplicate().unwrap();
        let copy = world.duplicate().unwrap();
        let reversed = world.split(Some(rank as u32 % 2), -(rank as i32)).unwrap().unwrap();
        assert_eq!(members(reversed.group()), [rank % 2 + 2, rank % 2]);
        let half = Group::from_ranks(if rank < 2 { vec![1, 0] } else { vec![2, 3] });
        let created = world.create(&half).unwrap().unwrap();
        let grouped = world.create_group(&half, 0).unwrap().unwrap();
        assert_eq!((created.group(), grouped.group()), (&half, &half));
        let node = world.split_by_node(true, 0).unwrap().unwrap();
        let job = world.engine().runtime().endpoint().job();
        assert!(node.group().iter().eq((0..4).filter(|&other| job.is_neighbour(other))));
        request.wait().checked().unwrap();
        let alone = world.engine().comm_self();
        assert_work(&[world, &late, &copy, &reversed, &created, &grouped, &node, &alone]);

        let some = world.split((rank != 1).then_some(0), 0).unwrap();
        assert_eq!(some.map(|it| members(it.group())), (rank != 1).then(|| vec![0, 2, 3]));
        assert!(world.create(&Group::empty()).unwrap().is_none());
        let refusal = reversed.create(world.group()).err().map(|error| error.class());
        assert_eq!(refusal, Some(ErrorClass::Group));
    }));
}

#[test]
fn intercommunicators_are_made_copied_split_and_merged() {
    ranks(5).run(world(|world| {
        let is_odd = world.rank() % 2 == 1;
        let local = world.split(Some(is_odd.into()), 0).unwrap().unwrap();
        let inter =
            local.create_intercomm(1, Some((world, if is_odd { 2 } else { 3 })), 0).unwrap();
        let remote = inter.remote_group().unwrap();
        assert_eq!(members(remote), if is_odd { vec![0, 2, 4] } else { vec![1, 3] });
        let copy = inter.duplicate().unwrap();
        let (late, request) = inter.start_duplicate().unwrap();
        request.wait().checked().unwrap();
        let merged = inter.merge(!is_odd).unwrap();
        assert_eq!(members(merged.group()), [1, 3, 0, 2, 4]);
        let tied = inter.merge(true).unwrap();
        assert_eq!(members(tied.group()), [0, 2, 4, 1, 3]);
        let session = world.engine().session();
        let named = session.intercomm_from_groups(local.group(), 0, remote, 0, "both").unwrap();
        assert_eq!(named.remote_group(), Some(remote));
        assert_work(&[world, &inter, &copy, &late, &merged, &tied, &named]);

        let pair = inter.split(Some(inter.rank() as u32), 0).unwrap();
        assert_eq!(pair.is_some(), world.rank() < 4);
        pair.iter().for_each(|pair| assert_work(&[pair]));
        let lasts = inter.create(&local.group().incl(&[local.size() - 1]).unwrap()).unwrap();
        let other = lasts.map(|it| members(it.remote_group().unwrap()));
        assert_eq!(other, (world.rank() > 2).then(|| vec![7 - world.rank()]));

        let overlap = world.create_intercomm(0, Some((world, 1)), 0);
        assert!(overlap.is_err());
    }));
}

#[test]
fn threads_make_communicators_at_once() {
    ranks(3).run(world(|world| {
        let parents = [(); 3].map(|()| world.duplicate().unwrap());
        let session = world.engine().session();
        threads(3, |thread| {
            let copy = parents[thread].duplicate().unwrap();
            let grouped = world.create_group(world.group(), thread as i32).unwrap().unwrap();
            let named =
                session.comm_from_group(world.group(), &format!("thread {thread}")).unwrap();
            let split = named.split(Some(0), -(world.rank() as i32)).unwrap().unwrap();
            assert_work(&[&copy, &grouped, &named, &split]);
        });
    }));
}

#[test]
fn there_is_no_cap_on_live_communicators() {
    ranks(2).only_real().run(world(|world| {
        let on_one_node = world.engine().runtime().endpoint().job().node_count() == 1;
        let count = if on_one_node { 70_000 } else { 3_000 };
        let comms = Vec::from_iter((0..count).map(|_| world.duplicate().unwrap()));
        assert_work(&Vec::from_iter([0, 1, 2_048, count - 1].map(|index| &comms[index])));
    }));
}
