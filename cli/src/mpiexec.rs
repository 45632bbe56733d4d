//! `mpiexec`: `farside run` with the command lines of MPICH and Open MPI.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use farside_launcher::Job;

use crate::{Result, VERSION, answer, run};

const USAGE: &str = "\
Start a job's ranks on this machine

Usage: mpiexec [OPTION...] PROGRAM [ARG...] [: [OPTION...] PROGRAM [ARG...]]...

Options for one program:
  -n, -np N              The number of ranks [default: 1]
  -env NAME VALUE        Set a variable
  -wdir DIR              The working folder

Options for the job:
  -genv NAME VALUE       Set a variable; also -x NAME=VALUE
  -bind-to none          Do not divide the cores among the ranks
  -l, --tag-output       Start each line of output with its rank
  --timeout SECONDS      End the job after this long; also MPIEXEC_TIMEOUT
  -host, -hostfile       Accepted if every host is this machine

Options that only tune MPICH or Open MPI, such as --oversubscribe and --mca, have no effect.";

/// Options that change nothing here, with the number of values that each takes.
const WITHOUT_EFFECT: &[(&str, usize)] = &[
    ("allow-run-as-root", 0),
    ("envall", 0),
    ("genvall", 0),
    ("oversubscribe", 0),
    ("q", 0),
    ("quiet", 0),
    ("use-hwthread-cpus", 0),
    ("envlist", 1),
    ("genvlist", 1),
    ("launcher", 1),
    ("map-by", 1),
    ("rank-by", 1),
    ("gmca", 2),
    ("mca", 2),
    ("pmixmca", 2),
    ("prtemca", 2),
];

/// What holds for the whole job, wherever on the command line it stands.
#[derive(Default)]
struct Options {
    variables: Vec<(OsString, OsString)>,
    ranks_per_node: Option<usize>,
    unbound: bool,
    label: bool,
    timeout: Option<Duration>,
}

#[derive(Default)]
struct Program {
    ranks: Option<usize>,
    variables: Vec<(OsString, OsString)>,
    folder: Option<PathBuf>,
    path: OsString,
    arguments: Vec<OsString>,
}

pub fn main(arguments: Vec<OsString>) -> Result {
    match arguments.first().and_then(|word| option(word)) {
        Some(("h" | "help", _)) => return answer(USAGE),
        Some(("V" | "version", _)) => return answer(format!("mpiexec (Farside) {VERSION}")),
        _ => {}
    }
    let mut options = Options { timeout: inherited_timeout()?, ..Options::default() };
    let programs = arguments.split(|word| word == ":").map(|words| parse(words, &mut options));
    let programs = programs.collect::<Result<Vec<_>>>()?;

    let mut programs = programs.into_iter().map(|program| program.into_command(&options));
    let (ranks, first) = programs.next().expect("a split has at least one part");
    let job = programs.fold(Job::new(ranks, first), |job, (ranks, next)| job.and(ranks, next));
    run::launch(job.bind(!options.unbound).label(options.label), options.timeout)
}

/// As in MPICH, a number that is not positive means none.
fn inherited_timeout() -> Result<Option<Duration>> {
    let text = env::var("MPIEXEC_TIMEOUT").unwrap_or_default();
    match text.trim() {
        text if text.is_empty() || text.parse().is_ok_and(|seconds: f64| seconds <= 0.0) => {
            Ok(None)
        }
        text => {
            Ok(Some(run::parse_seconds(text).map_err(|why| format!("MPIEXEC_TIMEOUT: {why}"))?))
        }
    }
}

impl Program {
    fn into_command(self, options: &Options) -> (usize, Command) {
        let mut command = Command::new(run::locate(&self.path, self.folder.as_deref()));
        command.args(self.arguments).envs(options.variables.clone()).envs(self.variables);
        if let Some(folder) = self.folder {
            command.current_dir(folder);
        }
        (self.ranks.or(options.ranks_per_node).unwrap_or(1), command)
    }
}

/// The name and attached value of `-name`, `--name` or `--name=value`.
fn option(word: &OsStr) -> Option<(&str, Option<&OsStr>)> {
    let text = word.to_str()?.strip_prefix('-')?.trim_start_matches('-');
    Some(text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.as_ref()))))
}

fn parse(words: &[OsString], options: &mut Options) -> Result<Program> {
    let mut program = Program::default();
    let mut words = words.iter().map(OsString::as_os_str);
    program.path = loop {
        let word = words.next().ok_or("no program to run; see `mpiexec --help`")?;
        if word == "--" {
            break words.next().ok_or("no program follows `--`")?.into();
        }
        let Some((name, mut attached)) = option(word) else { break word.into() };
        let mut value =
            || attached.take().or_else(|| words.next()).ok_or("a value is missing".into());
        apply(name, &mut value, &mut program, options)
            .map_err(|cause| format!("{}: {cause}", word.display()))?;
    };
    program.arguments = words.map(Into::into).collect();
    Ok(program)
}

fn apply<'a>(
    name: &str,
    value: &mut impl FnMut() -> Result<&'a OsStr>,
    program: &mut Program,
    options: &mut Options,
) -> Result<()> {
    let mut text = || value().map(OsStr::to_string_lossy);
    match name {
        "n" | "np" | "c" => program.ranks = Some(run::parse_ranks(&text()?)?),
        "N" | "ppn" | "npernode" => options.ranks_per_node = Some(run::parse_ranks(&text()?)?),
        "wdir" | "wd" => program.folder = Some(value()?.into()),
        "env" | "genv" => {
            let first = value()?;
            let variable = match assignment(first) {
                Some(variable) => variable,
                None => (first.into(), value()?.into()),
            };
            let scope = if name == "env" { &mut program.variables } else { &mut options.variables };
            scope.push(variable);
        }
        // A bare name asks to pass a variable on, and all are.
        "x" => options.variables.extend(assignment(value()?)),
        "bind-to" => options.unbound = text()?.eq_ignore_ascii_case("none"),
        "l" | "prepend-rank" | "tag-output" => options.label = true,
        "timeout" => options.timeout = Some(run::parse_seconds(&text()?)?),
        "H" | "host" | "hosts" => text()?.split(',').try_for_each(ensure_local)?,
        "f" | "hostfile" | "machinefile" => fs::read_to_string(value()?)?
            .lines()
            .filter_map(|line| line.split('#').next()?.split_whitespace().next())
            .try_for_each(ensure_local)?,
        _ => {
            let known = WITHOUT_EFFECT.iter().find(|(known, _)| *known == name);
            let &(_, values) = known.ok_or("unknown option; see `mpiexec --help`")?;
            (0..values).try_for_each(|_| value().map(drop))?;
        }
    }
    Ok(())
}

fn assignment(word: &OsStr) -> Option<(OsString, OsString)> {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    Some((parts.next()?.into(), parts.next()?.into()))
}

/// Accepts `HOST` or `HOST:SLOTS` for this machine.
fn ensure_local(entry: &str) -> Result<()> {
    let host = entry.split(':').next().unwrap_or(entry);
    let system = rustix::system::uname();
    let ours = system.nodename().to_string_lossy();
    let extends =
        |long: &str, short| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('.'));
    if ["localhost", "127.0.0.1", &ours].contains(&host)
        || extends(host, &*ours)
        || extends(&ours, host)
    {
        return Ok(());
    }
    Err(format!(
        "{host} is not this machine; across machines, start the same program with srun or with \
         the mpiexec of MPICH or Open MPI"
    )
    .into())
}
