//! Hands a job that names other machines to Slurm, Hydra or PRRTE, with `farside exec` in front.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use farside_launcher::OnDeath;
use farside_launcher::syntax::Host;

use super::options::{self, Options, Program};
use crate::{Result, lookup};

/// The options that become the hosts, the numbers of ranks and the ranks' commands.
#[rustfmt::skip]
const APPLIED: &[&str] = &[
    "H", "N", "app", "c", "configfile", "default-hostfile", "env", "f", "genv", "host", "hostfile",
    "hostlist", "hosts", "keep-mpi", "machinefile", "n", "nooversubscribe", "np", "npernode", "path",
    "pernode", "ppn", "prefix", "timeout", "wd", "wdir", "x", "survive", "enable-recovery",
    "disable-auto-cleanup", "with-ft",
];

struct Launcher {
    program: &'static str,
    /// Its words for `-l`, and for `--bind-to`.
    label: &'static [&'static str],
    bind: &'static str,
    /// Its words for leaving the survivors of a death running.
    survive: &'static [&'static str],
    /// What the options that it takes as they are begin with, and their names.
    dashes: &'static str,
    takes: &'static [&'static str],
    add_job: fn(&mut Command, &Options, &[Part]) -> Result<()>,
}

static SLURM: Launcher = Launcher {
    program: "srun",
    label: &["--label"],
    bind: "--cpu-bind",
    survive: &["--no-kill", "--wait=0"],
    dashes: "--",
    takes: &[],
    add_job: for_slurm,
};

#[rustfmt::skip]
static HYDRA: Launcher = Launcher {
    program: "mpiexec.hydra",
    label: &["-prepend-rank"],
    bind: "-bind-to",
    survive: &["-disable-auto-cleanup"],
    dashes: "-",
    takes: &[
        "bootstrap", "bootstrap-exec", "disable-x", "enable-x", "errfile-pattern", "iface",
        "launcher", "launcher-exec", "localhost", "map-by", "membind", "outfile-pattern",
        "prepend-pattern", "print-all-exitcodes", "rmk", "usize",
    ],
    add_job: for_hydra,
};

#[rustfmt::skip]
static PRRTE: Launcher = Launcher {
    program: "prterun",
    label: &["--output", "tag"],
    bind: "--bind-to",
    survive: &["--runtime-options", "recoverable"],
    dashes: "--",
    takes: &[
        "allow-run-as-root", "cpu-list", "cpu-set", "display", "launch-agent", "map-by", "mca",
        "merge-stderr-to-stdout", "output", "output-filename", "pmixmca", "prtemca", "rank-by",
        "report-bindings", "stdin", "timestamp-output", "use-hwthread-cpus",
    ],
    add_job: for_prrte,
};

/// One program of the job.
struct Part<'a> {
    ranks: usize,
    /// Each host, with its share of the ranks.
    shares: Vec<(&'a str, usize)>,
    /// The rank's command, which is still to be put behind `farside exec`.
    command: Command,
}

/// `host` is one that is not this machine.
pub fn main(host: &Host, options: &Options, programs: &[Program]) -> Result {
    let is_in_allocation = env::var_os("SLURM_JOB_ID").is_some();
    let launchers =
        if is_in_allocation { &[&SLURM, &HYDRA, &PRRTE][..] } else { &[&HYDRA, &PRRTE] };
    let path = env::var_os("PATH").unwrap_or_default();
    let is_installed = |it: &&&Launcher| lookup::search(it.program.as_ref(), &path).is_some();
    let mut tried = launchers.iter().filter(is_installed).map(|it| it.with_options(options));
    let first = tried.next().ok_or_else(|| {
        format!(
            "{} is not this machine, and there is no launcher to hand the job to; run inside a \
             Slurm allocation, or put MPICH's mpiexec.hydra or Open MPI 5's prterun on PATH",
            host.name
        )
    })?;
    let (launcher, mut command) = first.or_else(|why| tried.find_map(Result::ok).ok_or(why))?;

    let named = programs.iter().map(Program::hosts).find(|hosts| !hosts.is_empty());
    let part = |program| Part::new(program, named.unwrap_or_default(), options);
    let parts = programs.iter().map(part).collect::<Result<Vec<_>>>()?;
    (launcher.add_job)(&mut command, options, &parts)?;
    Err(format!("cannot run {}: {}", launcher.program, command.exec()).into())
}

impl Launcher {
    /// Its command with the user's options, unless one of them would be lost.
    fn with_options(&self, options: &Options) -> Result<(&Self, Command)> {
        let mut command = Command::new(self.program);
        if options.on_death != OnDeath::End {
            command.args(self.survive);
        }
        for (name, values) in &options.given {
            match name.as_str() {
                "l" | "prepend-rank" | "tag-output" => command.args(self.label),
                "bind-to" | "binding" => command.arg(self.bind).args(values),
                name if self.takes.contains(&name) => {
                    command.arg(format!("{}{name}", self.dashes)).args(values)
                }
                name if APPLIED.contains(&name) || options::is_without_effect(name) => continue,
                _ => {
                    let launcher = self.program;
                    return Err(format!(
                        "-{name} cannot be handed to {launcher}, which would start this job; run \
                         that yourself, with `farside exec` before the program"
                    )
                    .into());
                }
            };
        }
        Ok((self, command))
    }
}

impl<'a> Part<'a> {
    /// A program that names no hosts has the `default` ones.
    fn new(program: &'a Program, default: &'a [Host], options: &Options) -> Result<Self> {
        let hosts = if program.hosts().is_empty() { default } else { program.hosts() };
        let cores = options.placement.cores_per_rank.unwrap_or(1);
        let slots = |host: &Host| options.ranks_per_host().unwrap_or(host.slots / cores).max(1);
        let all = hosts.iter().map(slots).fold(0, usize::saturating_add);
        let ranks = program.ranks.unwrap_or(all);
        if options.no_oversubscribe && ranks > all {
            return Err(format!("{ranks} ranks would oversubscribe the {all} slots").into());
        }
        // Every slot gets as many ranks as all can, and the first slots get one more.
        let mut left = ranks % all;
        let share = |host: &'a Host| {
            let more = left.min(slots(host));
            left -= more;
            (host.name.as_str(), ranks / all * slots(host) + more)
        };
        let shares = hosts.iter().map(share).filter(|&(_, ranks)| ranks > 0).collect();
        let mut command = super::command(program, options)?;
        command.envs((options.on_death != OnDeath::End).then_some(("FARSIDE_SURVIVE", "1")));
        Ok(Self { ranks, shares, command })
    }

    fn host_list(&self) -> String {
        Vec::from_iter(self.shares.iter().map(|(host, ranks)| format!("{host}:{ranks}"))).join(",")
    }

    /// Adds the number of ranks, the folder under the launcher's option for it, and the command.
    fn add_to(&self, launcher: &mut Command, folder_option: &str, options: &Options) -> Result<()> {
        launcher.arg("-n").arg(self.ranks.to_string());
        if let Some(folder) = self.command.get_current_dir() {
            launcher.arg(folder_option).arg(std::path::absolute(folder)?);
        }
        let assign = |(name, value): (_, Option<_>)| Some([name, value?].join("=".as_ref()));
        let variables: Vec<OsString> = self.command.get_envs().filter_map(assign).collect();
        launcher.args((!variables.is_empty()).then_some("env")).args(variables);
        launcher
            .arg(env::current_exe()?)
            .arg("exec")
            .args(options.keep_mpi.then_some("--keep-mpi"));
        launcher.arg("--").arg(self.command.get_program()).args(self.command.get_args());
        Ok(())
    }
}

fn seconds(options: &Options) -> Option<String> {
    options.timeout.map(|limit| limit.as_secs_f64().ceil().to_string())
}

fn for_slurm(srun: &mut Command, options: &Options, parts: &[Part]) -> Result<()> {
    let [part] = parts else {
        return Err("for several programs, use `srun --multi-prog` with `farside exec`".into());
    };
    let places = part.shares.iter().flat_map(|&(host, ranks)| std::iter::repeat_n(host, ranks));
    let kill = if options.on_death == OnDeath::End {
        "--kill-on-bad-exit"
    } else {
        "--kill-on-bad-exit=0"
    };
    srun.args(["--mpi=pmi2", kill, "--distribution=arbitrary"]);
    srun.arg(format!("--nodelist={}", Vec::from_iter(places).join(",")));
    srun.args(seconds(options).map(|seconds| format!("--time=0:{seconds}")));
    part.add_to(srun, "--chdir", options)
}

fn for_hydra(hydra: &mut Command, options: &Options, parts: &[Part]) -> Result<()> {
    hydra.envs(seconds(options).map(|seconds| ("MPIEXEC_TIMEOUT", seconds)));
    hydra.arg("-hosts").arg(Vec::from_iter(parts.iter().map(Part::host_list)).join(","));
    for (at, part) in parts.iter().enumerate() {
        part.add_to(hydra.args((at > 0).then_some(":")), "-wdir", options)?;
    }
    Ok(())
}

fn for_prrte(prterun: &mut Command, options: &Options, parts: &[Part]) -> Result<()> {
    prterun.args(seconds(options).into_iter().flat_map(|seconds| ["--timeout".into(), seconds]));
    // Unlike the others, it passes on only the variables that it is told to.
    let settings = env::vars_os().map(|(name, _)| name);
    let settings = settings.filter(|name| name.as_encoded_bytes().starts_with(b"FARSIDE_"));
    let asked = options.given.iter().filter(|(name, _)| name == "x").flat_map(|it| it.1.clone());
    let exported = Vec::from_iter(settings.chain(asked.filter(|name| env::var_os(name).is_some())));
    for (at, part) in parts.iter().enumerate() {
        prterun.args((at > 0).then_some(":")).arg("--host").arg(part.host_list());
        exported.iter().for_each(|name| _ = prterun.arg("-x").arg(name));
        part.add_to(prterun, "--wdir", options)?;
    }
    Ok(())
}
