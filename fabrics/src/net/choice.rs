//! How the ranks agree on one fabric.
//!
//! In each round every rank starts the best candidate that it can. The offers are combined up a tree,
//! and rank 0 publishes the decision. Like machines agree in one round. Otherwise all go on from the
//! worst candidate that any rank had to settle for.

use farside_core::settings::FabricChoice;
use farside_core::{Error, ErrorClass, Rank, Result, ensure, error};
use rustix::process::{Resource, getrlimit};

use super::liveness::has_descriptors;
use super::{Backend, Need, Network, Opened};
use crate::Job;
use crate::contract::{AtomicSet, Capabilities};

/// How many proposals one rank combines at a time. Each level of the tree costs the job a fence, which
/// takes a launcher far longer than a fetch does.
pub const FAN_IN: usize = 128;

type Candidate<'a> = (&'a Backend, Need);

/// Starts the best of `backends` that every rank has, if the job needs one. Collective.
pub fn open(job: &Job, backends: &[Backend]) -> Result<Option<Network>> {
    job.needs_network().then(|| start(job, backends)).transpose()
}

pub(super) fn start(job: &Job, backends: &[Backend]) -> Result<Network> {
    let candidates: Vec<Candidate> = match job.settings.fabric {
        FabricChoice::Auto => [Need::Hardware, Need::Any]
            .into_iter()
            .flat_map(|need| backends.iter().map(move |backend| (backend, need)))
            .collect(),
        named => (backends.iter().filter(|backend| backend.fabric == named))
            .map(|backend| (backend, Need::Any))
            .collect(),
    };
    ensure!(
        !candidates.is_empty(),
        Other,
        "FARSIDE_FABRIC={} cannot join several nodes; use auto, verbs, ofi or ucx",
        job.settings.fabric.word()
    );
    let (opened, capabilities) = agree(job, &candidates)?;
    super::publish_address(job, &opened)?;
    job.launcher.fence()?;
    let Opened { fabric, protocol, must_connect_early, .. } = opened;
    Ok(Network { fabric, capabilities, protocol, must_connect_early })
}

/// Starts a backend, unless it is unsafe as a default or leaves no descriptors for peers.
fn open_checked(job: &Job, backend: &Backend, need: Need) -> Result<Opened> {
    /// What a library may take as it starts, and the least that a rank needs afterwards.
    const DESCRIPTORS: [usize; 2] = [24, 4];
    let opened = (backend.open)(job, need).and_then(|opened| {
        ensure_safe_default(job, opened.fabric.name(), opened.fabric.capabilities().checks_keys)?;
        ensure!(has_descriptors(DESCRIPTORS[1]), Other, "it leaves no file descriptors for peers");
        Ok(opened)
    });
    opened.map_err(|why| match getrlimit(Resource::Nofile).current {
        Some(limit) if !has_descriptors(DESCRIPTORS[0]) => {
            error!(Other, "{why}; the limit on open files is {limit}, so raise it with `ulimit -n`")
        }
        _ => why,
    })
}

/// Fails if `auto` would choose a `transport` that checks no keys. Naming its fabric allows it.
pub(super) fn ensure_safe_default(job: &Job, transport: &str, checks_keys: bool) -> Result<()> {
    ensure!(
        checks_keys || job.settings.fabric != FabricChoice::Auto,
        Other,
        "{transport} checks no keys, so whoever can connect could write to any address of a rank; \
         install libfabric (libfabric1 on Debian), or on a network that you trust name this fabric \
         in FARSIDE_FABRIC"
    );
    Ok(())
}

fn agree(job: &Job, candidates: &[Candidate]) -> Result<(Opened, Capabilities)> {
    let mut search = Search { job, candidates, held: None, refusals: Vec::new() };
    let mut first = 0;
    loop {
        let offer = search.offer_from(first);
        // Each round starts further down the list, so `first` makes its keys unique.
        match reduce(job, first, candidates.len(), offer)? {
            Proposal::Has { capabilities, .. } => {
                let (_, opened) = search.held.expect("a unanimous decision includes our offer");
                return Ok((opened, capabilities));
            }
            Proposal::Retry { from } => first = from,
            Proposal::Failed { why } => return Err(Error::new(ErrorClass::Other, why)),
        }
    }
}

/// One rank's walk down the candidates.
struct Search<'a> {
    job: &'a Job,
    candidates: &'a [Candidate<'a>],
    held: Option<(usize, Opened)>,
    refusals: Vec<(FabricChoice, Error)>,
}

impl Search<'_> {
    fn offer_from(&mut self, first: usize) -> Proposal {
        self.held.take_if(|(index, _)| *index < first);
        for (index, &(backend, need)) in self.candidates.iter().enumerate().skip(first) {
            if self.held.is_some() {
                break;
            }
            let fabric = backend.fabric.word();
            let opened = open_checked(self.job, backend, need);
            if let Err(why) = &opened {
                let sought = if need == Need::Hardware { " in hardware" } else { "" };
                crate::log!(self.job, Debug, Fabric, "passing over {fabric}{sought}: {why}");
            }
            match opened {
                Ok(opened) if need == Need::Hardware && !opened.fabric.capabilities().hardware => {}
                Ok(opened) => self.held = Some((index, opened)),
                Err(why) if need == Need::Any => self.refusals.push((backend.fabric, why)),
                Err(_) => {}
            }
        }
        match &self.held {
            Some((index, opened)) => Proposal::Has {
                index: *index,
                capabilities: opened.fabric.capabilities(),
                protocol: opened.protocol.clone(),
            },
            None => Proposal::Failed { why: self.explain() },
        }
    }

    fn explain(&self) -> String {
        let system = rustix::system::uname();
        let place = format!("rank {} ({})", self.job.rank, system.nodename().to_string_lossy());
        match (self.job.settings.fabric, &self.refusals[..]) {
            (named, [(fabric, why)]) if named == *fabric => {
                format!("FARSIDE_FABRIC={} cannot start on {place}: {why}", named.word())
            }
            (_, refusals) => {
                let reasons = refusals.iter().map(|(it, why)| format!("\n  {}: {why}", it.word()));
                let reasons: String = reasons.collect();
                format!("no fabric between nodes starts on every rank. On {place}:{reasons}")
            }
        }
    }
}

/// Hands in this rank's offer and returns the decision on everyone's.
fn reduce(job: &Job, round: usize, candidates: usize, mut proposal: Proposal) -> Result<Proposal> {
    let launcher = &job.launcher;
    // A proposal speaks for its rank and those after it, `span` in all.
    let key = |span: usize| format!("fabric{round}-{span}");
    let read = |rank, span| {
        let text = launcher.get(rank, &key(span))?;
        Proposal::parse(&String::from_utf8_lossy(&text))
            .ok_or_else(|| error!(Other, "the launcher garbled rank {rank}'s choice of fabric"))
    };
    let mut span = 1;
    loop {
        if job.rank.is_multiple_of(span) {
            launcher.put(&key(span), proposal.to_text().as_bytes())?;
        }
        launcher.fence()?;
        if span >= job.size {
            return if job.rank == 0 { Ok(proposal) } else { read(0, span) };
        }
        let wider = span * FAN_IN;
        if job.rank.is_multiple_of(wider) {
            let others = (job.rank + span..job.size.min(job.rank + wider)).step_by(span);
            let others = others.map(|rank| (rank, read(rank, span)));
            proposal = combine((job.rank, proposal), others, candidates)
                .unwrap_or_else(|why| Proposal::Failed { why: why.to_string() });
        }
        span = wider;
    }
}

fn combine(
    (own_rank, own): (Rank, Proposal),
    others: impl Iterator<Item = (Rank, Result<Proposal>)>,
    candidates: usize,
) -> Result<Proposal> {
    let Proposal::Has { index, mut capabilities, protocol } = own else { return Ok(own) };
    let mut retry = None;
    for (rank, offer) in others {
        let offer = offer?;
        let Proposal::Has { index: theirs, capabilities: can, protocol: their_protocol } = offer
        else {
            return Ok(offer);
        };
        if theirs != index {
            retry = retry.max(Some(theirs.max(index)));
        } else if their_protocol != protocol {
            ensure!(
                index + 1 < candidates,
                Other,
                "rank {own_rank} uses {protocol} and rank {rank} uses {their_protocol}, which cannot talk to \
                 each other; `farside info` shows what each machine has"
            );
            retry = retry.max(Some(index + 1));
        }
        capabilities = capabilities.intersect(can);
    }
    Ok(retry
        .map_or(Proposal::Has { index, capabilities, protocol }, |from| Proposal::Retry { from }))
}

/// A rank's offer, or the decision on several.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Proposal {
    /// This candidate has started.
    Has { index: usize, capabilities: Capabilities, protocol: String },
    /// No earlier candidate suits every rank.
    Retry { from: usize },
    /// No candidate is left.
    Failed { why: String },
}

impl Proposal {
    fn to_text(&self) -> String {
        match self {
            Self::Has { index, capabilities: can, protocol } => format!(
                "has {index} {} {} {} {} {} {} {} {} {} {} {protocol}",
                can.hardware,
                can.direct_transfers,
                can.atomics.0,
                can.writes_in_order,
                can.signals_follow_writes,
                can.atomics_in_order,
                can.checks_keys,
                can.max_transfer,
                can.max_pieces,
                can.max_request,
            ),
            Self::Retry { from } => format!("retry {from}"),
            Self::Failed { why } => format!("failed {why}"),
        }
    }

    fn parse(mut text: &str) -> Option<Self> {
        fn word<T: std::str::FromStr>(text: &mut &str) -> Option<T> {
            let word;
            (word, *text) = text.split_once(' ').unwrap_or((text, ""));
            word.parse().ok()
        }
        match word::<String>(&mut text)?.as_str() {
            "has" => Some(Self::Has {
                index: word(&mut text)?,
                capabilities: Capabilities {
                    hardware: word(&mut text)?,
                    direct_transfers: word(&mut text)?,
                    atomics: AtomicSet(word(&mut text)?),
                    writes_in_order: word(&mut text)?,
                    signals_follow_writes: word(&mut text)?,
                    atomics_in_order: word(&mut text)?,
                    checks_keys: word(&mut text)?,
                    max_transfer: word(&mut text)?,
                    max_pieces: word(&mut text)?,
                    max_request: word(&mut text)?,
                },
                protocol: text.into(),
            }),
            "retry" => Some(Self::Retry { from: word(&mut text)? }),
            "failed" => Some(Self::Failed { why: text.into() }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_decision_has_only_what_every_offer_has() {
        let offer = |capabilities| {
            let proposal = Proposal::Has { index: 1, capabilities, protocol: "a b".into() };
            assert_eq!(Proposal::parse(&proposal.to_text()).unwrap(), proposal);
            proposal
        };
        let card = Capabilities {
            hardware: true,
            atomics: AtomicSet::BASIC,
            writes_in_order: true,
            signals_follow_writes: true,
            direct_transfers: true,
            atomics_in_order: false,
            checks_keys: true,
            max_transfer: 256 << 10,
            max_pieces: 8,
            max_request: 4096,
        };
        let software = Capabilities { hardware: false, atomics: AtomicSet::NONE, ..card };
        let decision = combine((0, offer(card)), [(1, Ok(offer(software)))].into_iter(), 2);
        assert_eq!(decision.unwrap(), offer(software));
    }
}
