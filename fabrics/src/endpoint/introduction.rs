//! Making the processes of another job known to this rank.
//!
//! A process's *card* holds what the launcher would tell of it within its own job, and its job's secret.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of, try_pod_read_unaligned};
use farside_core::{Rank, Result, ensure, error, fields};

use super::Endpoint;
use crate::job::roster::Foreigner;
use crate::{ProcessName, Secret};

/// The first field of a card. Then come its terms, machine and network, and then keys and values.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    name: ProcessName,
    secret: Secret,
    node: u64,
    /// Whether it is to be taken for a node of its own, wherever it runs.
    is_apart: u32,
    /// Whether it listens on loopback alone.
    is_confined: u32,
}

impl Endpoint {
    /// This rank's card. From now on, processes that have it can tell when this one dies.
    pub fn card(self: &Arc<Self>, build: &str) -> Result<Vec<u8>> {
        self.shm.expect_neighbours()?;
        self.start_monitor()?;
        let (head, values) = (self.head(), self.job().roster.own_values.lock());
        let texts = [self.terms(build), machine(), self.network_terms.clone()];
        let values = values.iter().flat_map(|(key, value)| [key.as_bytes(), value]);
        let texts = texts.iter().map(String::as_bytes);
        Ok(fields::join([bytes_of(&head)].into_iter().chain(texts).chain(values)))
    }

    /// The number of the process with this card, which gets one if it is new. Nothing may be sent to it
    /// before both have [set](crate::Job::set_alias) their aliases.
    pub fn meet(self: &Arc<Self>, card: &[u8], build: &str) -> Result<Rank> {
        let malformed = || error!(Other, "the other job does not run this build of Farside");
        let fields = fields::split(card).ok_or_else(malformed)?;
        let [head, terms, their_machine, network, values @ ..] = &fields[..] else {
            return Err(malformed());
        };
        let (job, ours, text) = (self.job(), self.head(), String::from_utf8_lossy);
        let (own_terms, terms) = (self.terms(build), text(terms));
        ensure!(terms == own_terms, Other, "this job runs {own_terms}, and the other runs {terms}");
        let head: Head = try_pod_read_unaligned(head).map_err(|_| malformed())?;
        if let Some(known) = job.rank_of(head.name) {
            return self.check_peer(known).map(|()| known);
        }
        let is_here = text(their_machine) == machine();
        let is_neighbour = is_here && head.is_apart | ours.is_apart == 0;
        if !is_neighbour {
            let listen = is_here || head.is_confined | ours.is_confined == 0;
            ensure!(
                listen && !network.is_empty() && self.network().is_some(),
                Other,
                "the jobs share no node, and one has no network beyond its own; start both with \
                 FARSIDE_REACH=network"
            );
            let (own, network) = (&self.network_terms, text(network));
            ensure!(network == **own, Other, "this job uses {own}, and the other uses {network}");
        }
        let pairs = values.as_chunks().0.iter();
        let values = pairs.map(|&[key, value]| (text(key).into(), value.into())).collect();
        let Head { name, secret, node, .. } = head;
        let peer =
            job.enrol(Foreigner { name, secret, is_neighbour, node: node as usize, values })?;
        if is_neighbour {
            // It cannot be opened once it has died.
            self.shm.header_of(peer)?;
        }
        self.watch.start(self).map(|()| peer)
    }

    fn head(&self) -> Head {
        let job = self.job();
        Head {
            name: job.name_of(job.rank),
            secret: job.secret,
            node: job.node_of(job.rank) as u64,
            is_apart: (job.settings.ranks_per_node.is_some() && self.network().is_some()).into(),
            is_confined: job.is_on_one_machine().into(),
        }
    }

    /// What two jobs must have in common.
    fn terms(&self, build: &str) -> String {
        let settings = &self.job().settings;
        let [survive, check] = [settings.survive, settings.check].map(u8::from);
        format!("Farside {build} with FARSIDE_SURVIVE={survive} and FARSIDE_CHECK={check}")
    }
}

/// Tells this machine from any other, even one of the same name.
fn machine() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    boot + &rustix::system::uname().nodename().to_string_lossy()
}
