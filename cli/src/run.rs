//! `farside run`.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::num::NonZeroUsize;
use std::process::{self, ExitCode};
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Arg, ArgAction, ArgMatches, Command, arg, value_parser};
use farside_core::Settings;
use farside_launcher::{Job, OnDeath};

use crate::{Result, lookup, substitute};

pub fn command() -> Command {
    Command::new("run").about("Start a job's ranks on this machine").args([
        arg!(ranks: -n <N> "The number of ranks").required(true).value_parser(parse_ranks),
        arg!(--bind <TO> "Whether ranks divide the cores among them, when there are enough")
            .value_parser(["cores", "none"])
            .default_value("cores"),
        arg!(--label "Start each line of output with its rank"),
        arg!(--timeout <SECONDS> "End the job after this long").value_parser(parse_seconds),
        arg!(--survive "Keep the other ranks running when one dies (FARSIDE_SURVIVE)"),
        arg!(--check "Look for races, mismatched calls and deadlocks (FARSIDE_CHECK)"),
        arg!(--stats "Print a table of operations and their routes at the end (FARSIDE_STATS)"),
        arg!(--trace <FILE> "Write a timeline of all ranks, for Perfetto (FARSIDE_TRACE)")
            .value_parser(NonEmptyStringValueParser::new()),
        arg!(--log <FILTER> "Print events, as in `info` or `warn,window=debug` (FARSIDE_LOG)")
            .value_parser(parse_filter),
        substitute::keep_flag(),
        program_argument(),
    ])
}

pub fn program_argument() -> Arg {
    Arg::new("PROGRAM")
        .help("The program and its arguments")
        .required(true)
        .action(ArgAction::Append)
        .trailing_var_arg(true)
        .value_parser(value_parser!(OsString))
}

/// The command for a rank, from `PROGRAM` and `--keep-mpi`.
pub fn program(matches: &ArgMatches) -> Result<process::Command> {
    let mut words = matches.get_many::<OsString>("PROGRAM").expect("required");
    let mut program = process::Command::new(lookup::locate(words.next().expect("required"), None));
    program.args(words);
    if !matches.get_flag("keep-mpi") {
        substitute::apply(&mut program)?;
    }
    Ok(program)
}

pub fn main(matches: &ArgMatches) -> Result {
    let mut program = program(matches)?;
    for (flag, setting) in [("check", "FARSIDE_CHECK"), ("stats", "FARSIDE_STATS")] {
        program.envs(matches.get_flag(flag).then_some((setting, "1")));
    }
    // A wrapper script may change the folder before the library starts.
    let trace = matches.get_one::<String>("trace").map(std::path::absolute).transpose()?;
    program.envs(trace.map(|file| ("FARSIDE_TRACE", file)));
    program.envs(matches.get_one::<String>("log").map(|filter| ("FARSIDE_LOG", filter)));
    let job = Job::new(*matches.get_one("ranks").expect("required"), program)
        .bind(matches.get_one::<String>("bind").is_some_and(|to| to == "cores"))
        .on_death(if matches.get_flag("survive") { OnDeath::Survive } else { OnDeath::End })
        .label(matches.get_flag("label"));
    launch(job, matches.get_one("timeout").copied())
}

/// Runs a job and says what went wrong, if anything.
pub fn launch(job: Job, timeout: Option<Duration>) -> Result {
    let (status, message) = match job.timeout(timeout.unwrap_or(Duration::MAX)).run() {
        Ok(ending) if ending.success() => return Ok(ExitCode::SUCCESS),
        Ok(ending) => (ending.status(), ending.to_string()),
        Err(error) if error.kind() == ErrorKind::NotFound => (127, error.to_string()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => (126, error.to_string()),
        Err(error) => (1, error.to_string()),
    };
    _ = writeln!(io::stderr(), "farside: {message}");
    Ok(status.into())
}

pub fn parse_ranks(text: &str) -> std::result::Result<usize, &'static str> {
    text.parse().map(NonZeroUsize::get).map_err(|_| "expected a whole number of ranks, at least 1")
}

fn parse_filter(text: &str) -> farside_core::Result<String> {
    Settings::from_vars([("FARSIDE_LOG", text)]).map(|_| text.into())
}

pub fn parse_seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0);
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("expected a positive number of seconds")
}
