//! Reads the command line of MPICH's or Open MPI's launcher.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use farside_launcher::syntax::{self, Host};
use farside_launcher::{OnDeath, Placement, Stdin};

use super::output::Output;
use crate::{Result, run};

/// Options that change nothing on one machine, by the number of values that each takes. Those that
/// choose variables to pass on are among them: in both launchers a local rank inherits all.
#[rustfmt::skip]
const WITHOUT_EFFECT: [&[&str]; 3] = [
    &[
        "allow-run-as-root", "bynode", "byslot", "disable-hostname-propagation", "disable-x",
        "enable-hostname-propagation", "enable-x", "envall", "envnone", "genvall", "genvnone",
        "hybrid-hosts", "noprefix", "oversubscribe", "pmi-port", "q", "quiet", "v", "verbose",
    ],
    &[
        "bootstrap", "bootstrap-exec", "demux", "envlist", "genvlist", "iface", "launch-agent",
        "launcher", "launcher-exec", "localhost", "order-nodes", "rmk", "tmpdir", "topolib",
    ],
    &["gmca", "mca", "omca", "pmixmca", "prtemca"],
];

/// Ends a config file that names itself.
const MOST_CONFIG_FILES: usize = 100;

/// What holds for the whole job, wherever on the command line it stands.
#[derive(Default)]
pub struct Options {
    pub variables: Vec<(OsString, OsString)>,
    pub prefix: Option<PathBuf>,
    pub ranks_per_node: Option<usize>,
    pub no_oversubscribe: bool,
    pub placement: Placement,
    pub stdin: Option<Stdin>,
    pub output: Output,
    pub report_exits: bool,
    pub timeout: Option<Duration>,
    pub keep_mpi: bool,
    pub on_death: OnDeath,
    pub universe_size: Option<usize>,
    /// The name and values of every option, for another launcher.
    pub given: Vec<(String, Vec<OsString>)>,
}

impl Options {
    pub fn ranks_per_host(&self) -> Option<usize> {
        let Placement { ranks_per_object, map, .. } = self.placement;
        self.ranks_per_node.or_else(|| Some(ranks_per_object?.saturating_mul(map?.0.count())))
    }
}

pub fn is_without_effect(name: &str) -> bool {
    WITHOUT_EFFECT.iter().any(|names| names.contains(&name))
}

/// One of the parts of a command line that colons separate.
#[derive(Default)]
pub struct Program {
    pub ranks: Option<usize>,
    host_list: Vec<Host>,
    host_file: Vec<Host>,
    pub variables: Vec<(OsString, OsString)>,
    pub folder: Option<PathBuf>,
    /// Where to look for the executable before `PATH`.
    pub search: Vec<PathBuf>,
    /// The executable and its arguments.
    pub words: Vec<OsString>,
}

impl Program {
    /// A list of hosts chooses among those of a file.
    pub fn hosts(&self) -> &[Host] {
        if self.host_list.is_empty() { &self.host_file } else { &self.host_list }
    }

    pub fn slots(&self) -> Option<usize> {
        self.hosts().iter().map(|host| host.slots).reduce(usize::saturating_add)
    }
}

/// The job's options, and its programs, of which there is at least one.
pub fn parse(arguments: Vec<OsString>) -> Result<(Options, Vec<Program>)> {
    let options = Options { timeout: inherited_timeout()?, ..Options::default() };
    let mut parser = Parser { words: arguments.into(), attached: None, options, config_files: 0 };
    let mut programs = vec![parser.program()?];
    while parser.words.pop_front().is_some() {
        programs.push(parser.program()?);
    }
    Ok((parser.options, programs))
}

/// The name and attached value of `-name`, `--name` or `--name=value`.
pub fn split(word: &OsStr) -> Option<(&str, Option<&OsStr>)> {
    let text = word.to_str()?.strip_prefix('-')?.trim_start_matches('-');
    Some(text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.as_ref()))))
}

struct Parser {
    words: VecDeque<OsString>,
    /// What followed `=` in the current option.
    attached: Option<OsString>,
    options: Options,
    config_files: usize,
}

impl Parser {
    /// Reads up to the next colon.
    fn program(&mut self) -> Result<Program> {
        let mut program = Program::default();
        let executable = loop {
            let word = self.next_word().ok_or("no program to run; see `mpiexec --help`")?;
            if word == "--" {
                break self.next_word().ok_or("no program follows `--`")?;
            }
            let Some((name, attached)) = split(&word) else { break word };
            self.attached = attached.map(Into::into);
            self.options.given.push((name.into(), Vec::new()));
            self.apply(name, &mut program).map_err(|why| format!("{}: {why}", word.display()))?;
        };
        program.words.push(executable);
        program.words.extend(std::iter::from_fn(|| self.next_word()));
        Ok(program)
    }

    fn apply(&mut self, name: &str, program: &mut Program) -> Result<()> {
        match name {
            "n" | "np" | "c" => program.ranks = Some(run::parse_ranks(&self.text()?)?),
            "H" | "host" | "hosts" | "hostlist" => {
                program.host_list.extend(syntax::host_list(&self.text()?)?)
            }
            "f" | "hostfile" | "machinefile" | "default-hostfile" => {
                program.host_file = self.file(syntax::host_file)?
            }
            "wdir" | "wd" => program.folder = Some(self.value()?.into()),
            "path" => program.search.extend(env::split_paths(&self.value()?)),
            "env" => program.variables.push(self.variable()?),

            "configfile" | "app" => self.insert_config_file()?,
            "genv" => {
                let variable = self.variable()?;
                self.options.variables.push(variable);
            }
            // A bare name asks to pass a variable on, and all are.
            "x" => {
                let variable = assignment(&self.value()?);
                self.options.variables.extend(variable);
            }
            "prefix" => self.options.prefix = Some(std::path::absolute(self.value()?)?),
            "timeout" => self.options.timeout = Some(run::parse_seconds(&self.text()?)?),
            "keep-mpi" => self.options.keep_mpi = true,
            "survive" | "enable-recovery" => self.options.on_death = OnDeath::Survive,
            "disable-auto-cleanup" => self.options.on_death = OnDeath::SurviveAndFail,
            "with-ft" => {
                self.options.on_death = match &*self.text()?.to_ascii_lowercase() {
                    "ulfm" | "mpi" | "yes" | "true" | "1" => OnDeath::Survive,
                    "no" | "none" | "false" | "0" => OnDeath::End,
                    _ => return Err("expected ulfm, mpi or no".into()),
                }
            }
            "usize" => {
                self.options.universe_size = match &*self.text()?.to_ascii_lowercase() {
                    "system" | "infinite" => None,
                    number => Some(run::parse_ranks(number)?),
                }
            }
            "print-all-exitcodes" => self.options.report_exits = true,
            "N" | "ppn" | "npernode" => {
                self.options.ranks_per_node = Some(run::parse_ranks(&self.text()?)?)
            }
            "pernode" => self.options.ranks_per_node = Some(1),
            "nooversubscribe" => self.options.no_oversubscribe = true,
            _ if self.apply_placement(name)? || self.apply_stream(name)? => {}
            _ => {
                let values = WITHOUT_EFFECT.iter().position(|names| names.contains(&name));
                for _ in 0..values.ok_or("unknown option; see `mpiexec --help`")? {
                    self.value()?;
                }
            }
        }
        Ok(())
    }

    /// Returns whether the option is about CPUs.
    fn apply_placement(&mut self, name: &str) -> Result<bool> {
        let mut placement = self.options.placement.clone();
        match name {
            "bind-to" | "binding" => placement.bind_to(&self.text()?)?,
            "bind-to-none" | "bind-to-core" | "bind-to-socket" => {
                placement.bind_to(name.trim_start_matches("bind-to-"))?
            }
            "map-by" => {
                let value = self.text()?.to_ascii_lowercase();
                self.options.no_oversubscribe |= value.contains(":nooversubscribe");
                placement.map_by(&value)?;
            }
            "bycore" | "bysocket" => placement.map_by(name.trim_start_matches("by"))?,
            "npersocket" => placement.map_by(&format!("ppr:{}:socket", self.text()?))?,
            "ppr" => placement.map_by(&format!("ppr:{}", self.text()?))?,
            "rank-by" => {
                let order = self.text()?.to_ascii_lowercase();
                placement.fill = matches!(&*order, "fill" | "slot" | "core" | "hwthread");
            }
            "cpus-per-proc" | "cpus-per-rank" => {
                placement.cores_per_rank = Some(syntax::count(&self.text()?)?)
            }
            "cpu-set" | "cpu-list" => placement.cores = Some(syntax::cpu_list(&self.text()?)?),
            "use-hwthread-cpus" => placement.hwthreads = true,
            "report-bindings" | "display-map" => placement.report = true,
            "display" => {
                let topics = self.text()?.to_ascii_lowercase();
                placement.report |= topics.contains("bind") || topics.contains("map");
            }
            "membind" => match &*self.text()? {
                "none" | "firsttouch" => {}
                _ => return Err("for a memory policy, put numactl before the program".into()),
            },
            _ => return Ok(false),
        }
        self.options.placement = placement;
        Ok(true)
    }

    /// Returns whether the option is about input or output.
    fn apply_stream(&mut self, name: &str) -> Result<bool> {
        match name {
            "stdin" => {
                self.options.stdin = Some(match &*self.text()? {
                    "all" => Stdin::All,
                    "none" => Stdin::Nobody,
                    rank => Stdin::Rank(rank.parse().map_err(|_| "expected a rank, all or none")?),
                })
            }
            "l" | "prepend-rank" | "tag-output" => self.options.output.label_by_rank(),
            "prepend-pattern" => self.options.output.label = Some(self.text()?),
            "timestamp-output" => self.options.output.timestamps = true,
            "merge-stderr-to-stdout" => self.options.output.merge_stderr = true,
            "outfile-pattern" | "outfile" => self.options.output.patterns[0] = Some(self.text()?),
            "errfile-pattern" | "errfile" => self.options.output.patterns[1] = Some(self.text()?),
            "output-filename" | "output-directory" => {
                let folder = self.text()?;
                self.options.output.copy_to_folder(&folder);
            }
            "output" => {
                let directives = self.text()?;
                self.options.output.apply(&directives)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The file's words take the place of the option, after any other options that follow it.
    fn insert_config_file(&mut self) -> Result<()> {
        self.config_files += 1;
        if self.config_files > MOST_CONFIG_FILES {
            return Err("config files name each other without end".into());
        }
        let words = self.file(syntax::config_file)?;
        let at = self.words.iter().position(|word| word == ":").unwrap_or(self.words.len());
        let rest = self.words.split_off(at);
        self.words.extend(words.into_iter().map(OsString::from).chain(rest));
        Ok(())
    }

    fn file<T>(&mut self, read: fn(&[u8]) -> std::result::Result<T, String>) -> Result<T> {
        let path = self.value()?;
        let contents = fs::read(&path).map_err(|why| why.to_string()).and_then(|it| read(&it));
        Ok(contents.map_err(|why| format!("{}: {why}", Path::new(&path).display()))?)
    }

    /// Reads `NAME VALUE` or `NAME=VALUE`.
    fn variable(&mut self) -> Result<(OsString, OsString)> {
        let first = self.value()?;
        assignment(&first).map_or_else(|| Ok((first, self.value()?)), Ok)
    }

    fn text(&mut self) -> Result<String> {
        Ok(self.value()?.into_string().map_err(|_| "the value is not UTF-8")?)
    }

    fn value(&mut self) -> Result<OsString> {
        let value =
            self.attached.take().or_else(|| self.next_word()).ok_or("a value is missing")?;
        self.options.given.last_mut().expect("a value follows an option").1.push(value.clone());
        Ok(value)
    }

    fn next_word(&mut self) -> Option<OsString> {
        self.words.pop_front_if(|word| word != ":")
    }
}

fn assignment(word: &OsStr) -> Option<(OsString, OsString)> {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    Some((parts.next()?.into(), parts.next()?.into()))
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
