//! How the ranks agree on one fabric.
//!
//! In each round every rank starts the best candidate that it can. The offers are judged up a tree,
//! and rank 0 publishes the verdict. Like machines agree in one round. Otherwise all go on from the
//! worst candidate that any rank had to settle for.

use farside_core::settings::FabricChoice;
use farside_core::{Error, ErrorClass, Rank, Result, ensure, error};

use super::{Backend, Need, Network, Opened};
use crate::Job;
use crate::contract::{Abilities, AtomicSet};

pub(super) const ADDRESS_KEY: &str = "address";

/// How many ballots one rank judges at a time. Each level of the tree costs the job a fence, which
/// takes a launcher far longer than a fetch does.
const FAN_IN: usize = 128;

type Candidate<'a> = (&'a Backend, Need);

pub(super) fn open(job: &Job, backends: &[Backend]) -> Result<Option<Network>> {
    let is_optional = matches!(job.settings.fabric, FabricChoice::Auto | FabricChoice::Shm);
    if is_optional && job.node_count() == 1 { Ok(None) } else { start(job, backends).map(Some) }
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
    let (opened, abilities) = agree(job, &candidates)?;
    job.launcher.put(ADDRESS_KEY, &opened.address)?;
    job.launcher.fence()?;
    Ok(Network { fabric: opened.fabric, abilities })
}

fn agree(job: &Job, candidates: &[Candidate]) -> Result<(Opened, Abilities)> {
    let mut search = Search { job, candidates, held: None, refusals: Vec::new() };
    let mut first = 0;
    loop {
        let offer = search.offer_from(first);
        // Each round starts further down the list, so `first` makes its keys unique.
        match vote(job, first, candidates.len(), offer)? {
            Ballot::Has { abilities, .. } => {
                let (_, opened) = search.held.expect("a unanimous verdict includes our offer");
                return Ok((opened, abilities));
            }
            Ballot::Retry { from } => first = from,
            Ballot::Failed { why } => return Err(Error::new(ErrorClass::Other, why)),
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
    fn offer_from(&mut self, first: usize) -> Ballot {
        self.held.take_if(|(index, _)| *index < first);
        for (index, &(backend, need)) in self.candidates.iter().enumerate().skip(first) {
            if self.held.is_some() {
                break;
            }
            let (opened, fabric) = ((backend.open)(self.job, need), backend.fabric.word());
            if let Err(why) = &opened {
                let sought = if need == Need::Hardware { " in hardware" } else { "" };
                crate::log!(self.job, Debug, Fabric, "passing over {fabric}{sought}: {why}");
            }
            match opened {
                Ok(opened) if need == Need::Hardware && !opened.fabric.abilities().hardware => {}
                Ok(opened) => self.held = Some((index, opened)),
                Err(why) if need == Need::Any => self.refusals.push((backend.fabric, why)),
                Err(_) => {}
            }
        }
        match &self.held {
            Some((index, opened)) => Ballot::Has {
                index: *index,
                abilities: opened.fabric.abilities(),
                dialect: opened.dialect.clone(),
            },
            None => Ballot::Failed { why: self.explain() },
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

/// Hands in this rank's offer and returns the verdict on everyone's.
fn vote(job: &Job, round: usize, candidates: usize, mut ballot: Ballot) -> Result<Ballot> {
    let launcher = &job.launcher;
    // A ballot speaks for its rank and those after it, `span` in all.
    let key = |span: usize| format!("fabric{round}-{span}");
    let read = |rank, span| {
        let text = launcher.get(rank, &key(span))?;
        Ballot::parse(&String::from_utf8_lossy(&text))
            .ok_or_else(|| error!(Other, "the launcher garbled rank {rank}'s choice of fabric"))
    };
    let mut span = 1;
    loop {
        if job.rank.is_multiple_of(span) {
            launcher.put(&key(span), ballot.to_text().as_bytes())?;
        }
        launcher.fence()?;
        if span >= job.size {
            return if job.rank == 0 { Ok(ballot) } else { read(0, span) };
        }
        let wider = span * FAN_IN;
        if job.rank.is_multiple_of(wider) {
            let others = (job.rank + span..job.size.min(job.rank + wider)).step_by(span);
            let others = others.map(|rank| (rank, read(rank, span)));
            ballot = judge((job.rank, ballot), others, candidates)
                .unwrap_or_else(|why| Ballot::Failed { why: why.to_string() });
        }
        span = wider;
    }
}

fn judge(
    (own_rank, own): (Rank, Ballot),
    others: impl Iterator<Item = (Rank, Result<Ballot>)>,
    candidates: usize,
) -> Result<Ballot> {
    let Ballot::Has { index, mut abilities, dialect } = own else { return Ok(own) };
    let mut retry = None;
    for (rank, offer) in others {
        let offer = offer?;
        let Ballot::Has { index: theirs, abilities: can, dialect: speaks } = offer else {
            return Ok(offer);
        };
        if theirs != index {
            retry = retry.max(Some(theirs.max(index)));
        } else if speaks != dialect {
            ensure!(
                index + 1 < candidates,
                Other,
                "rank {own_rank} uses {dialect} and rank {rank} uses {speaks}, which cannot talk to \
                 each other; `farside info` shows what each machine has"
            );
            retry = retry.max(Some(index + 1));
        }
        abilities = abilities.meet(can);
    }
    Ok(retry.map_or(Ballot::Has { index, abilities, dialect }, |from| Ballot::Retry { from }))
}

/// A rank's offer, or the verdict on several.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Ballot {
    /// This candidate has started.
    Has { index: usize, abilities: Abilities, dialect: String },
    /// No earlier candidate suits every rank.
    Retry { from: usize },
    /// No candidate is left.
    Failed { why: String },
}

impl Ballot {
    fn to_text(&self) -> String {
        match self {
            Self::Has { index, abilities: can, dialect } => format!(
                "has {index} {} {} {} {} {} {} {} {} {dialect}",
                can.hardware,
                can.atomics.0,
                can.writes_in_order,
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
                abilities: Abilities {
                    hardware: word(&mut text)?,
                    atomics: AtomicSet(word(&mut text)?),
                    writes_in_order: word(&mut text)?,
                    atomics_in_order: word(&mut text)?,
                    checks_keys: word(&mut text)?,
                    max_transfer: word(&mut text)?,
                    max_pieces: word(&mut text)?,
                    max_request: word(&mut text)?,
                },
                dialect: text.into(),
            }),
            "retry" => Some(Self::Retry { from: word(&mut text)? }),
            "failed" => Some(Self::Failed { why: text.into() }),
            _ => None,
        }
    }
}

#[cfg(all(test, feature = "sim"))]
mod tests;
