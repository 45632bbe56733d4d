//! What is known of a job and of the jobs that it has spawned, and when they must all end.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use rustix::process::{self, Signal};

use crate::pmi::{self, Family, Server, Spawn, Stage};
use crate::ranks::{Connection, Exit, Ranks};
use crate::{Ending, Job, OnDeath};

/// After a failure, the time that other ranks get to print their own errors and exit.
const TERMINATE_AFTER: Duration = Duration::from_millis(100);
/// With the wait for late output, this keeps the end of a job within a second.
const KILL_AFTER: Duration = Duration::from_millis(600);

pub struct State {
    /// By number. The first, which was not spawned, is 0.
    jobs: BTreeMap<usize, JobState>,
    next_job: usize,
    family: Family,
    timeout: Option<(Duration, Instant)>,
    on_death: OnDeath,
    /// The first death that did not end the job.
    death: Option<Ending>,
    has_any_finished: bool,
    ending: Ending,
    /// For each rank of the first job that has exited, its status by the shell's conventions.
    pub exit_codes: Vec<i32>,
    /// Once the jobs are being ended, the signals still to be sent.
    shutdown: Option<VecDeque<(Instant, Signal)>>,
}

pub struct JobState {
    pub ranks: Ranks,
    pub server: Server,
    running: usize,
    /// The ranks that were already exiting when the first failure was seen, and may be its cause.
    already_exiting: Vec<usize>,
    /// Whether it could not start, and is being killed while other jobs go on.
    is_abandoned: bool,
}

impl JobState {
    fn new(job: &Job, ranks: Ranks, store: HashMap<String, String>) -> Self {
        let server = Server::new(job.ranks().map(|(application, _)| application), store);
        Self {
            ranks,
            server,
            running: job.size(),
            already_exiting: Vec::new(),
            is_abandoned: false,
        }
    }
}

impl State {
    pub fn new(job: &Job) -> Self {
        Self {
            jobs: [(0, JobState::new(job, Ranks::default(), HashMap::new()))].into(),
            next_job: 1,
            family: Family { universe_size: job.universe_size, ..Family::default() },
            timeout: job.timeout.and_then(|it| Some((it, Instant::now().checked_add(it)?))),
            on_death: job.on_death,
            death: None,
            has_any_finished: false,
            ending: Ending::Success,
            exit_codes: vec![0; job.size()],
            shutdown: None,
        }
    }

    /// `None` once it has been closed.
    pub fn job(&mut self, number: usize) -> Option<&mut JobState> {
        self.jobs.get_mut(&number)
    }

    /// Takes over a job that has been spawned, and returns its number.
    pub fn add(&mut self, job: &Job, ranks: Ranks, request: Spawn) -> io::Result<usize> {
        if self.shutdown.is_some() || self.jobs.is_empty() {
            return Err(io::Error::other("the job is ending"));
        }
        let number = self.next_job;
        self.next_job += 1;
        self.jobs.insert(number, JobState::new(job, ranks, request.store));
        self.family.running.insert(number);
        Ok(number)
    }

    /// Kills and reaps whatever is left of a spawned job, or with the first of all jobs.
    pub fn close(&mut self, number: usize) {
        self.family.running.remove(&number);
        self.jobs.retain(|&other, _| number != 0 && other != number);
    }

    /// Whether the job's ranks have exited. The first job lasts as long as any.
    pub fn is_over(&self, number: usize) -> bool {
        match number {
            0 => self.jobs.values().all(|job| job.running == 0) && self.jobs.len() <= 1,
            _ => self.jobs.get(&number).is_none_or(|job| job.running == 0),
        }
    }

    pub fn ending(&self) -> Ending {
        let is_forgiven = self.on_death == OnDeath::Survive && self.has_any_finished;
        let death = self.death.as_ref().filter(|_| self.ending.success() && !is_forgiven);
        death.unwrap_or(&self.ending).clone()
    }

    /// Answers what a rank has sent, but for a request to spawn, which it returns.
    pub fn serve(&mut self, number: usize, connection: &mut Connection) -> Option<Spawn> {
        let (server, buffer) =
            (&mut self.jobs.get_mut(&number)?.server, &mut [0; pmi::LONGEST_REQUEST]);
        let served = server.serve(connection.rank, connection.receive(buffer), &mut self.family);
        served.unwrap_or_else(|ending| {
            self.fail(ending.in_job(number));
            connection.socket = None;
            None
        })
    }

    pub fn look_for_exit(&mut self, number: usize, connection: &mut Connection) -> io::Result<()> {
        let rank = connection.rank;
        let Some(job) = self.job(number).filter(|it| it.server.is_running(rank)) else {
            return Ok(());
        };
        let Some(exit) = job.ranks.exit(rank)? else { return Ok(()) };
        job.server.note_exit(rank);
        job.running -= 1;
        // Its last request may have been an abort.
        self.serve(number, connection);
        self.judge_exit(number, rank, exit);
        Ok(())
    }

    fn judge_exit(&mut self, number: usize, rank: usize, exit: Exit) {
        if number == 0 {
            self.exit_codes[rank] = match exit {
                Exit::Status(status) => status.into(),
                Exit::Signal(signal) => 128 + signal,
            };
        }
        let job = &self.jobs[&number];
        if job.is_abandoned {
            return;
        }
        let stage = job.server.stage(rank);
        let ending = match (exit, stage) {
            (Exit::Signal(signal), _) => Ending::Killed { rank, signal },
            (Exit::Status(status), Stage::Initialised) => Ending::Unfinalized { rank, status },
            (Exit::Status(0), _) => return self.has_any_finished = true,
            (Exit::Status(status), Stage::Started) => Ending::Failed { rank, status },
            // Nobody needs this rank any more, and others may still be writing results.
            (Exit::Status(status), Stage::Finalized) => {
                return self.record_failure(Ending::Failed { rank, status }.in_job(number));
            }
        }
        .in_job(number);
        if self.outlives_deaths() && stage != Stage::Started {
            _ = writeln!(io::stderr(), "farside: {ending}; the others go on");
            self.death.get_or_insert(ending);
            return;
        }
        if self.outlives_deaths() && number != 0 {
            return self.abandon(number, ending);
        }
        if job.already_exiting.contains(&rank) && ending.may_have_caused(&self.ending) {
            self.ending = ending.clone();
        }
        self.fail(ending);
    }

    fn outlives_deaths(&self) -> bool {
        self.on_death != OnDeath::End && self.shutdown.is_none()
    }

    /// Kills a spawned job that has lost a rank as it started, so that its parents get an error.
    fn abandon(&mut self, number: usize, cause: Ending) {
        let Some(job) = self.job(number).filter(|it| !it.is_abandoned) else { return };
        job.is_abandoned = true;
        job.ranks.signal(Signal::KILL);
        _ = writeln!(io::stderr(), "farside: {cause}; that job ends, and the others go on");
        self.death.get_or_insert(cause);
    }

    /// Acts on what no single event shows: a barrier that an exited rank can never join, and the
    /// passing of time.
    pub fn check(&mut self, number: usize) {
        if let Some(rank) = self.job(number).and_then(|job| job.server.missing()) {
            let ending = Ending::Absent { rank }.in_job(number);
            match self.outlives_deaths() && number != 0 {
                true => self.abandon(number, ending),
                false => self.fail(ending),
            }
        }
        let now = Instant::now();
        if let Some((limit, _)) = self.timeout.filter(|&(_, deadline)| deadline <= now) {
            self.fail(Ending::TimedOut(limit));
        }
        let due = self.shutdown.as_mut().and_then(|steps| steps.pop_front_if(|step| step.0 <= now));
        if let Some((_, signal)) = due {
            self.signal(signal);
        }
    }

    /// When to [`Self::check`] again.
    pub fn wake_at(&self) -> Option<Instant> {
        let deadline = self.timeout.map(|(_, deadline)| deadline);
        self.shutdown.as_ref().map_or(deadline, |steps| Some(steps.front()?.0))
    }

    pub fn forward_signal(&mut self, signal: Signal) {
        self.signal(signal);
        match signal {
            Signal::USR1 | Signal::USR2 | Signal::CONT => {}
            Signal::TSTP => _ = process::kill_process(process::getpid(), Signal::STOP),
            _ => {
                let ending = Ending::Interrupted { signal: signal.as_raw() };
                self.shut_down(ending, &[(KILL_AFTER, Signal::KILL)]);
            }
        }
    }

    fn signal(&self, signal: Signal) {
        self.jobs.values().for_each(|job| job.ranks.signal(signal));
    }

    fn fail(&mut self, ending: Ending) {
        for job in self.jobs.values_mut().filter(|_| self.ending.success()) {
            // Peers lose a rank before the kernel tells us of its exit, so they may fail first.
            let is_exiting =
                |&rank: &usize| job.server.is_running(rank) && job.ranks.is_exiting(rank);
            job.already_exiting = (0..job.server.size()).filter(is_exiting).collect();
        }
        self.shut_down(ending, &[(TERMINATE_AFTER, Signal::TERM), (KILL_AFTER, Signal::KILL)]);
    }

    fn shut_down(&mut self, ending: Ending, steps: &[(Duration, Signal)]) {
        self.record_failure(ending);
        let schedule = steps.iter().map(|&(delay, signal)| (Instant::now() + delay, signal));
        self.shutdown.get_or_insert_with(|| schedule.collect());
    }

    fn record_failure(&mut self, ending: Ending) {
        if self.ending.success() {
            self.ending = ending;
        }
    }
}
