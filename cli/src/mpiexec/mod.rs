//! `mpiexec`: `farside run` with the command lines of MPICH and Open MPI.

mod handover;
mod options;
mod output;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use farside_launcher::syntax::Host;
use farside_launcher::{Job, Stdin};

use crate::{Result, VERSION, answer, lookup, run, substitute};
use options::{Options, Program};

pub fn main(arguments: Vec<OsString>) -> Result {
    match arguments.first().and_then(|word| options::split(word)) {
        Some(("h" | "help", _)) => return answer(include_str!("usage.txt").trim_end()),
        Some(("V" | "version" | "info", _)) => {
            return answer(format!("mpiexec (Farside) {VERSION}"));
        }
        _ => {}
    }
    let (options, programs) = options::parse(arguments)?;
    match programs.iter().flat_map(|program| program.hosts()).find(|host| !is_local(host)) {
        Some(host) => handover::main(host, &options, &programs),
        None => on_this_host(options, &programs),
    }
}

fn on_this_host(options: Options, programs: &[Program]) -> Result {
    let part = |program| {
        let mut command = command(program, &options)?;
        if !options.keep_mpi {
            substitute::apply(&mut command)?;
        }
        Ok((ranks(program, &programs[0], &options), command))
    };
    let parts = programs.iter().map(part).collect::<Result<Vec<_>>>()?;
    let size = parts.iter().fold(0, |size, (ranks, _)| ranks.saturating_add(size));
    if options.no_oversubscribe {
        let slots = programs.iter().filter_map(Program::slots).reduce(usize::saturating_add);
        let slots = slots.unwrap_or_else(|| options.placement.core().count());
        if size > slots {
            return Err(format!("{size} ranks would oversubscribe the {slots} slots").into());
        }
    }
    let mut parts = parts.into_iter();
    let (ranks, first) = parts.next().expect("parsing yields at least one program");
    let job = parts
        .fold(Job::new(ranks, first), |job, (ranks, next)| job.and(ranks, next))
        .place(options.placement)
        .route(options.output.into_routing(size))
        .stdin(options.stdin.unwrap_or(Stdin::Rank(0)))
        .on_death(options.on_death)
        .universe_size(options.universe_size)
        .report_exits(options.report_exits);
    run::launch(job, options.timeout)
}

/// The number of ranks of a program. One that names no hosts has those of the `first`.
fn ranks(program: &Program, first: &Program, options: &Options) -> usize {
    let placement = &options.placement;
    let slots = || Some(program.slots().or(first.slots())? / placement.cores_per_rank.unwrap_or(1));
    let ranks = program.ranks.or_else(|| options.ranks_per_host()).or_else(slots);
    ranks.unwrap_or(1).max(1)
}

fn command(program: &Program, options: &Options) -> Result<Command> {
    let (name, arguments) = program.words.split_first().expect("a program has a name");
    let bin = options.prefix.iter().map(|prefix| prefix.join("bin"));
    let mut candidates = program.search.iter().cloned().chain(bin).map(|it| it.join(name));
    let is_bare = !name.as_encoded_bytes().contains(&b'/');
    let mut command = Command::new(match candidates.find(|file| is_bare && file.is_file()) {
        Some(file) => std::path::absolute(file)?,
        None => lookup::locate(name, program.folder.as_deref()),
    });
    command.args(arguments);
    if let Some(prefix) = &options.prefix {
        command.env("PATH", prepend(prefix.join("bin"), "PATH")?);
        command.env("LD_LIBRARY_PATH", prepend(prefix.join("lib"), "LD_LIBRARY_PATH")?);
    }
    command.envs(options.variables.iter().chain(&program.variables).cloned());
    if let Some(folder) = &program.folder {
        command.current_dir(folder);
    }
    Ok(command)
}

/// The search path in `variable`, with `folder` in front.
fn prepend(folder: PathBuf, variable: &str) -> Result<OsString> {
    let rest = env::var_os(variable).filter(|rest| !rest.is_empty());
    Ok(env::join_paths([folder].into_iter().chain(rest.iter().flat_map(env::split_paths)))?)
}

fn is_local(host: &Host) -> bool {
    let (name, ours) = (host.name.to_ascii_lowercase(), host_name().to_ascii_lowercase());
    let extends =
        |long: &str, short| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('.'));
    name.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
        || ["localhost", "localhost.localdomain", &ours].contains(&&*name)
        || extends(&name, &ours)
        || extends(&ours, &name)
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
