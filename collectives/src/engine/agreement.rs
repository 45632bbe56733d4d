//! Agreement among the survivors of a group, whoever dies meanwhile.
//!
//! Each member sends its *ballot* to the *coordinator*, the first member that it does not know to have
//! ended. That combines the ballots of all the living, and sends the *decision* back. If the coordinator
//! dies, members vote again with the next, and from then on ignore the old one. But some may have had
//! the decision already, and have returned. So a new coordinator asks everybody, and a member keeps a
//! decision, to answer with, until a later one shows that all have it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use farside_core::{Group, Rank, fields};

use crate::Tag;
use crate::message::{Messaging, Notice};

/// One member's part in an agreement, or the decision. Members are named by their indices.
#[derive(Clone)]
pub(crate) struct Ballot {
    /// Combined by bitwise and. There is one for each group of an intercommunicator.
    pub flags: [u32; 2],
    /// One that a new communicator may have.
    pub id: u64,
    /// Those known to have failed by any member, and those whose failure all have acknowledged.
    pub failed: BTreeSet<Rank>,
    pub acknowledged: BTreeSet<Rank>,
    /// The serial number of the oldest agreement that some member has not finished.
    pub oldest: Tag,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    step: u32,
    oldest: Tag,
    flags: [u32; 2],
    id: u64,
}

#[derive(Clone, Copy)]
enum Step {
    Vote,
    Query,
    Decision,
}

impl Ballot {
    fn combine(&mut self, other: &Self) {
        self.flags = [0, 1].map(|side| self.flags[side] & other.flags[side]);
        (self.id, self.oldest) = (self.id.min(other.id), self.oldest.min(other.oldest));
        self.failed.extend(&other.failed);
        self.acknowledged.retain(|member| other.acknowledged.contains(member));
    }

    fn encode(&self, step: Step) -> Vec<u8> {
        let head = Head { step: step as u32, oldest: self.oldest, flags: self.flags, id: self.id };
        let list = |set: &BTreeSet<Rank>| {
            Vec::from_iter(set.iter().flat_map(|&it| (it as u32).to_le_bytes()))
        };
        fields::join([bytes_of(&head), &list(&self.failed), &list(&self.acknowledged)])
    }

    fn decode(bytes: &[u8]) -> Option<(Step, Self)> {
        let [head, failed, acknowledged] = fields::split(bytes)?[..] else { return None };
        let Head { step, oldest, flags, id } = pod_read_unaligned(head.get(..size_of::<Head>())?);
        let set = |list: &[u8]| {
            list.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it) as Rank).collect()
        };
        let step = *[Step::Vote, Step::Query, Step::Decision].get(step as usize)?;
        Some((
            step,
            Self { flags, id, failed: set(failed), acknowledged: set(acknowledged), oldest },
        ))
    }
}

/// A communicator's id, and the agreement's serial number there.
pub(crate) type Name = (u64, Tag);

/// This rank's agreements.
#[derive(Default)]
pub(super) struct Agreements {
    open: BTreeMap<Name, Agreement>,
    decided: BTreeMap<Name, Ballot>,
}

#[derive(Default)]
struct Agreement {
    /// `None` until this rank has begun it.
    own: Option<Part>,
    /// The job ranks that wait for this one's answer, with the ballots of those that have voted.
    askers: BTreeMap<Rank, Option<Ballot>>,
}

struct Part {
    members: Group,
    ballot: Ballot,
    /// The index of the member that has been sent the ballot.
    coordinator: Option<Rank>,
    decision: Arc<OnceLock<Ballot>>,
}

impl Agreements {
    /// Whether another rank may need an answer of this one's.
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.decided.is_empty()
    }

    pub fn begin(&mut self, name: Name, members: Group, ballot: Ballot) -> Arc<OnceLock<Ballot>> {
        let mut earlier = self.open.range((name.0, 0)..name).filter(|(_, it)| it.own.is_some());
        let oldest = earlier.next().map_or(name.1, |(&(_, serial), _)| serial);
        let (ballot, decision) = (Ballot { oldest, ..ballot }, Arc::default());
        let part = Part { members, ballot, coordinator: None, decision: Arc::clone(&decision) };
        self.open.entry(name).or_default().own = Some(part);
        decision
    }

    pub fn receive(&mut self, messaging: &Messaging, from: Rank, name: Name, bytes: &[u8]) {
        let Some((step, ballot)) = Ballot::decode(bytes) else { return };
        match (step, self.decided.get(&name)) {
            (Step::Vote | Step::Query, Some(decision)) => {
                send(messaging, from, name, Step::Decision, decision)
            }
            (Step::Vote, None) => {
                _ = self.open.entry(name).or_default().askers.insert(from, Some(ballot))
            }
            (Step::Query, None) => {
                _ = self.open.entry(name).or_default().askers.entry(from).or_default()
            }
            (Step::Decision, _) => {
                let part = self.open.get(&name).and_then(|it| it.own.as_ref());
                if part.is_some_and(|it| it.members.index_of(from) >= it.coordinator) {
                    self.decide(messaging, name, ballot);
                }
            }
        }
    }

    /// Takes each as far as what has arrived, and who has ended, allows.
    pub fn advance(&mut self, messaging: &Messaging) {
        let decide =
            |(&name, it): (&Name, &mut Agreement)| Some((name, it.advance(messaging, name)?));
        for (name, decision) in Vec::from_iter(self.open.iter_mut().filter_map(decide)) {
            self.decide(messaging, name, decision);
        }
    }

    fn decide(&mut self, messaging: &Messaging, name @ (comm, _): Name, decision: Ballot) {
        let Some(Agreement { own: Some(part), askers }) = self.open.remove(&name) else { return };
        // Whoever is not among them yet gets the answer when it asks.
        askers
            .into_keys()
            .for_each(|asker| send(messaging, asker, name, Step::Decision, &decision));
        let endpoint = messaging.endpoint();
        if endpoint.job().settings.survive {
            decision.failed.iter().for_each(|&it| endpoint.declare_dead(part.members.job_rank(it)));
            self.decided.extract_if((comm, 0)..(comm, decision.oldest), |_, _| true).for_each(drop);
            self.decided.insert(name, decision.clone());
        }
        part.decision.get_or_init(|| decision);
    }
}

impl Agreement {
    /// Returns the decision, if it is for this rank to make and every ballot is in.
    fn advance(&mut self, messaging: &Messaging, name: Name) -> Option<Ballot> {
        let Part { members, ballot, coordinator, .. } = self.own.as_mut()?;
        let (own, is_alive) = (messaging.rank(), |peer| messaging.settled_end(peer).is_none());
        let first = members.iter().position(is_alive).expect("this rank is a member");
        let (leader, former) = (members.job_rank(first), coordinator.replace(first));
        let others = || members.iter().filter(|&peer| peer != own && is_alive(peer));
        match former {
            Some(former) if former == first => {}
            _ if leader != own => send(messaging, leader, name, Step::Vote, ballot),
            Some(_) => others().for_each(|peer| send(messaging, peer, name, Step::Query, ballot)),
            // No decision can have been made without this rank's vote.
            None => {}
        }
        let vote_of = |peer| self.askers.get(&peer)?.as_ref();
        if leader != own || others().rev().any(|peer| vote_of(peer).is_none()) {
            return None;
        }
        let mut decision = ballot.clone();
        others().filter_map(vote_of).for_each(|vote| decision.combine(vote));
        decision.failed.extend((0..members.size()).filter(|&it| !is_alive(members.job_rank(it))));
        Some(decision)
    }
}

fn send(messaging: &Messaging, to: Rank, (comm, serial): Name, step: Step, ballot: &Ballot) {
    messaging.send_notice(to, comm, &Notice::Agreement(serial, ballot.encode(step)));
}
