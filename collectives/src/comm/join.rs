//! Joining two groups in an intercommunicator, which may be of different jobs.
//!
//! The groups talk in *rounds* through their leaders. The first gives each the names of the other's
//! members, which within one job is all. Otherwise they go on to exchange their cards, then the numbers
//! that they have given each other, and lastly word that all have those.

use std::os::fd::BorrowedFd;

use bytemuck::{cast_slice, pod_collect_to_vec};
use farside_core::{Error, ErrorClass, Group, Rank, Result, ensure, error, fields};
use farside_rma::BUILD;
use farside_rma::jobs::{Line, ProcessName};

use super::create::run_schedule;
use super::{Comm, check_tag};
use crate::message::{Context, Traffic};
use crate::{Blocks, Buffer, Tag};

/// How the leader reaches the other group's.
pub(super) enum Bridge<'a> {
    /// By messages of this context and tag, to this job rank.
    Messages(Context, Tag, Rank),
    Socket(BorrowedFd<'a>),
}

/// The local leader, and its bridge.
pub(super) struct Leaders<'a> {
    pub local: Rank,
    /// `None` on other ranks than the leader. An error there is passed on to them.
    pub bridge: Option<Result<Bridge<'a>>>,
}

/// The classes that an error keeps on its way to other ranks.
const CLASSES: [ErrorClass; 7] = {
    use ErrorClass::*;
    [Arg, Other, Port, Spawn, ProcAborted, ProcFailed, Revoked]
};

fn encode(outcome: &Result<Vec<u8>>) -> Vec<u8> {
    match outcome {
        Ok(bytes) => [&[u8::MAX], &bytes[..]].concat(),
        Err(error) => {
            let class = CLASSES.iter().position(|&it| it == error.class()).unwrap_or(0);
            [&[class as u8], error.to_string().as_bytes()].concat()
        }
    }
}

fn decode(bytes: &[u8]) -> Result<&[u8]> {
    let (&code, rest) = bytes.split_first().ok_or_else(malformed)?;
    let class = CLASSES.get(usize::from(code));
    class.map_or(Ok(rest), |&class| Err(Error::new(class, String::from_utf8_lossy(rest))))
}

fn malformed() -> Error {
    error!(Other, "the other group does not run this build of Farside")
}

impl Comm {
    /// Joins this group to a disjoint one. The `leader` passes a `bridge`: a communicator that the
    /// other leader is in too, and its rank there. Collective over both groups.
    pub fn create_intercomm(
        &self,
        leader: Rank,
        bridge: Option<(&Self, Rank)>,
        tag: Tag,
    ) -> Result<Self> {
        ensure!(self.remote_group().is_none(), Comm, "this needs an intracommunicator");
        self.check_peer(leader)?;
        let bridge = (self.rank() == leader).then(|| {
            let (comm, rank) = bridge.ok_or_else(|| error!(Comm, "the leader needs a bridge"))?;
            check_tag(tag).and(comm.check_peer(rank))?;
            Ok(Bridge::Messages(comm.context(Traffic::Bridge), tag, comm.peers().job_rank(rank)))
        });
        self.join(Leaders { local: leader, bridge })
    }

    /// Joins this group to that of whoever is at the other end of the `socket`, which only `leader`
    /// passes. Collective over both groups.
    pub fn join_over(&self, leader: Rank, socket: Option<Result<BorrowedFd>>) -> Result<Self> {
        self.join(Leaders { local: leader, bridge: socket.map(|it| it.map(Bridge::Socket)) })
    }

    pub(super) fn join(&self, leaders: Leaders) -> Result<Self> {
        let (engine, job) = (self.engine(), self.engine().endpoint().job());
        let ours = Vec::from_iter(self.group().iter().map(|rank| job.name_of(rank)));
        let greet = |bridge: &Bridge| {
            let ids = [engine.fresh_id(), engine.random_id()];
            let answer =
                self.exchange(bridge, &Ok([cast_slice(&ids), cast_slice(&ours)].concat()))?;
            let (their_ids, names) =
                answer.split_at_checked(size_of_val(&ids)).ok_or_else(malformed)?;
            let ids = Vec::from_iter(
                pod_collect_to_vec(their_ids).into_iter().zip(ids).map(|(a, b): (u64, _)| a.min(b)),
            );
            Ok([cast_slice(&ids), names].concat())
        };
        let greeting = self.relay(&leaders, greet)?;
        let (ids, theirs) = greeting.split_at(size_of::<[u64; 2]>());
        let (ids, theirs): (Vec<u64>, Vec<ProcessName>) =
            (pod_collect_to_vec(ids), pod_collect_to_vec(theirs));
        let known = Vec::from_iter(theirs.iter().filter_map(|&name| job.rank_of(name)));
        if let Some(rank) = known.iter().find(|&&rank| self.group().contains(rank)) {
            return Err(error!(Comm, "rank {rank} of the job is in both groups"));
        }
        let (id, remote) = match ours.iter().chain(&theirs).all(|name| name.job == ours[0].job) {
            true => (ids[0], known),
            false => (ids[1], self.introduce(&leaders)?),
        };
        Ok(self.derive(id, self.group().clone(), Some(Group::from_ranks(remote))))
    }

    /// Returns this rank's numbers for the other group's members.
    fn introduce(&self, leaders: &Leaders) -> Result<Vec<Rank>> {
        let endpoint = self.engine().runtime().endpoint();
        let cards = self.round(leaders, endpoint.card(BUILD))?;
        let remote: Result<Vec<_>> = cards.iter().map(|card| endpoint.meet(card, BUILD)).collect();
        // As runs of consecutive numbers, which are mostly one.
        let runs = |ranks: Vec<Rank>| {
            let runs = ranks.chunk_by(|&a, &b| a + 1 == b).flat_map(|run| [run[0], run.len()]);
            runs.flat_map(|number| (number as u32).to_ne_bytes()).collect()
        };
        let their_numbers = self.round(leaders, remote.clone().map(runs))?;
        let remote = remote?;
        let set_alias = |(&peer, runs): (&Rank, &Vec<u8>)| {
            let runs = pod_collect_to_vec::<u8, [u32; 2]>(runs);
            let alias =
                runs.into_iter().flat_map(|[first, len]| first..first + len).nth(self.rank());
            alias.map(|alias| endpoint.job().set_alias(peer, alias as Rank)).ok_or_else(malformed)
        };
        let set = remote.iter().zip(&their_numbers).try_for_each(set_alias);
        self.round(leaders, set.map(|()| Vec::new()))?;
        let job = endpoint.job();
        if endpoint.must_connect_early() {
            // One group after the other, so that no two ranks connect to each other at once.
            let is_first = job.name_of(self.group().job_rank(0)) < job.name_of(remote[0]);
            for is_our_turn in [is_first, !is_first] {
                let connected = endpoint.connect(remote.iter().copied().filter(|_| is_our_turn));
                self.round(leaders, connected.map(|()| Vec::new()))?;
            }
        }
        Ok(remote)
    }

    /// Returns what each member of the other group gives. An error of any member of either is all's.
    fn round(&self, leaders: &Leaders, own: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let gathered = self.gather_bytes(&encode(&own));
        let ours = gathered.and_then(|all| {
            Ok(fields::join(all.iter().map(|it| decode(it)).collect::<Result<Vec<_>>>()?))
        });
        let theirs = self.relay(leaders, |bridge| self.exchange(bridge, &ours))?;
        Ok(fields::split(&theirs).ok_or_else(malformed)?.into_iter().map(Vec::from).collect())
    }

    /// Gives every member what the leader gets from `talk`.
    fn relay(
        &self,
        leaders: &Leaders,
        talk: impl FnOnce(&Bridge) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let outcome =
            leaders.bridge.as_ref().map(|bridge| talk(bridge.as_ref().map_err(Clone::clone)?));
        let mut bytes = outcome.as_ref().map(encode).unwrap_or_default();
        self.collectively(Traffic::Creation, async |run| {
            let (all, mut len) = (run.among(self.group(), self.rank()), [bytes.len() as u64]);
            all.broadcast(Buffer::words(&mut len), leaders.local).await;
            bytes.resize(len[0] as usize, 0);
            all.broadcast(Buffer::bytes(bytes.as_mut_ptr(), bytes.len()), leaders.local).await;
        })?;
        outcome.unwrap_or_else(|| decode(&bytes).map(Vec::from))
    }

    /// The leaders' exchange. An error of either is both's.
    fn exchange(&self, bridge: &Bridge, ours: &Result<Vec<u8>>) -> Result<Vec<u8>> {
        let (engine, mut sent) = (self.engine(), encode(ours));
        let theirs = match *bridge {
            Bridge::Socket(socket) => Line::new(engine.endpoint(), socket).exchange(&sent)?,
            Bridge::Messages(context, tag, other) => {
                ensure!(
                    !self.group().contains(other),
                    Rank,
                    "the remote leader is in the local group"
                );
                let pair = Group::from_ranks(vec![engine.messaging.rank(), other]);
                run_schedule(engine, None, context, tag, async |run| {
                    let (leaders, mut lens) = (run.among(&pair, 0), [sent.len() as u64, 0]);
                    let words = Buffer::words(&mut lens);
                    leaders.exchange(1, words.part(0..1), 1, words.part(1..2)).await;
                    let mut theirs = vec![0; lens[1] as usize];
                    let [out, into] =
                        [&mut sent, &mut theirs].map(|it| Buffer::bytes(it.as_mut_ptr(), it.len()));
                    leaders.exchange(1, out, 1, into).await;
                    theirs
                })?
            }
        };
        ours.as_ref().map_err(Clone::clone).and(decode(&theirs)).map(Vec::from)
    }

    /// Every member's bytes, on every member.
    fn gather_bytes(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.collectively(Traffic::Creation, async |run| {
            let (all, mut lens) =
                (run.among(self.group(), self.rank()), vec![own.len() as u64; self.size()]);
            all.allgather(None, Blocks::Even(Buffer::words(&mut lens).part(0..1))).await;
            let room = lens.iter().fold(1, |most, &len| most.max(len as usize));
            let mut padded = vec![0; room * self.size()];
            padded[room * self.rank()..][..own.len()].copy_from_slice(own);
            all.allgather(None, Blocks::Even(Buffer::bytes(padded.as_mut_ptr(), room))).await;
            padded.chunks(room).zip(lens).map(|(it, len)| it[..len as usize].into()).collect()
        })
    }
}
