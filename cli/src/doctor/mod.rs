//! `farside doctor`: whether a job's nodes can work together, and how well.
//!
//! Ranks tell each other their findings through the launcher, so that these arrive even if the network
//! does not work.

mod checks;
mod findings;
mod report;
mod schedule;

use std::process::{self, ExitCode};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use clap::Command;
use farside_collectives::{BOOTSTRAP_LEN, Comm, Engine};
use farside_core::{Group, Rank, Settings, error};
use farside_fabrics::endpoint::Endpoint;
use farside_fabrics::launch::{self, Launcher};
use farside_fabrics::shm::remote_fence;
use farside_fabrics::{Job, net};
use farside_rma::{BUILD, Runtime};

use crate::{Result, answer, run};
use findings::{Facts, Outcome};
use report::Report;
use schedule::{Pair, Schedule};

/// How long one pair may take. An unreachable peer is an error before that.
const TIME_LIMIT: Duration = Duration::from_secs(35);

pub fn command() -> Command {
    Command::new("doctor")
        .about("Check the nodes of a job under any launcher, or this machine alone")
}

pub fn main() -> Result {
    if !launch::is_launched() {
        let mut rank = process::Command::new(env::current_exe()?);
        rank.arg("doctor").env(
            "FARSIDE_RANKS_PER_NODE",
            env::var_os("FARSIDE_RANKS_PER_NODE").unwrap_or("1".into()),
        );
        return run::launch(farside_launcher::Job::new(2, rank).bind(true), None);
    }
    remote_fence::register();
    let job = Job::join(launch::connect()?.into(), Settings::from_env()?, BUILD)?;
    let (launcher, schedule) = (&*job.launcher, Schedule::of(&job));
    let network = net::open(&job);
    launcher.put(
        "facts",
        Facts::of(&job, network.as_ref().ok().and_then(Option::as_ref)).to_text().as_bytes(),
    )?;
    let network = match network {
        Ok(network) => network,
        // Every rank has the same error.
        Err(why) => return conclude(&job, &schedule, Some(why.to_string()), None),
    };
    let runtime = Runtime::start_with(job.clone(), network, BOOTSTRAP_LEN)?;
    let engine = Engine::new(runtime.clone())?;
    for (round, pairs) in schedule.rounds.iter().enumerate() {
        let own = pairs.iter().find(|pair| pair.contains(&job.rank));
        play(launcher, &engine.world(), round, own)?;
    }
    conclude(&job, &schedule, None, Some((&runtime, &engine)))
}

/// This rank's part in one round. Collective.
fn play(launcher: &dyn Launcher, world: &Comm, round: usize, pair: Option<&Pair>) -> Result<()> {
    // A rank that has lost one peer can no longer wait for any.
    let (endpoint, key) = (world.engine().runtime().endpoint(), format!("able{round}"));
    if pair.is_some() {
        launcher.put(&key, &[endpoint.check_health().is_ok().into()])?;
    }
    launcher.fence()?;
    let Some(pair) = pair else { return Ok(()) };
    let mut outcome = Outcome::Skipped;
    if launcher.get(pair[0], &key)? == [1] && launcher.get(pair[1], &key)? == [1] {
        let check = || {
            let comm = world.create_group(&Group::from_ranks(pair.to_vec()), 0)?;
            checks::run(&comm.expect("this rank is in the pair"))
        };
        outcome = within_time_limit(endpoint, check)
            .map_or_else(|why| Outcome::Failed(why.to_string()), Outcome::Passed);
    }
    Ok(launcher.put(&format!("outcome{round}"), outcome.to_text().as_bytes())?)
}

fn within_time_limit<T>(endpoint: &Endpoint, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let (_working, finished) = mpsc::channel::<()>();
        scope.spawn(move || {
            if finished.recv_timeout(TIME_LIMIT) == Err(RecvTimeoutError::Timeout) {
                endpoint.fail_waits(error!(Other, "it took more than {TIME_LIMIT:?}; see whether one of them is stopped or swapping"));
            }
        });
        work()
    })
}

/// Has rank 0 print the report, and leaves the job. Collective.
fn conclude(
    job: &Job,
    schedule: &Schedule,
    refusal: Option<String>,
    started: Option<(&Runtime, &Arc<Engine>)>,
) -> Result {
    let (launcher, mut status) = (&*job.launcher, ExitCode::SUCCESS);
    launcher.fence()?;
    if job.rank == 0 {
        let fetch =
            |rank: Rank, key: &str| Result::Ok(String::from_utf8(launcher.get(rank, key)?)?);
        let mut report = Report::new(job, schedule.is_sample, refusal);
        for rank in schedule.ranks() {
            report.add_rank(
                rank,
                Facts::parse(&fetch(rank, "facts")?).ok_or("the launcher garbled a report")?,
            );
        }
        for (round, pairs) in schedule.rounds.iter().enumerate().filter(|_| started.is_some()) {
            for &pair in pairs {
                let [first, second] = pair.map(|rank| fetch(rank, &format!("outcome{round}")));
                report.add_pair(pair, Outcome::parse(&first?).or(Outcome::parse(&second?)));
            }
        }
        answer(&report)?;
        launcher.put("is-sound", &[(!report.has_problems()).into()])?;
        if report.has_problems() {
            status = ExitCode::FAILURE;
        }
    }
    launcher.fence()?;
    match started {
        Some((runtime, engine)) if launcher.get(0, "is-sound")? == [1] => {
            engine.finish().and_then(|()| runtime.finish())?
        }
        // Leaving in good order would take the network.
        _ => launcher.finalize()?,
    }
    Ok(status)
}
