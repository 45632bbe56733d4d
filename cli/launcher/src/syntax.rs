//! The files and option values of MPICH's and Open MPI's launchers.

use std::num::NonZeroUsize;

use rustix::thread::CpuSet;

use crate::binding::{Bind, Placement};
use crate::topology::Level;

type Result<T> = std::result::Result<T, String>;

/// An entry of a host list or host file.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// Its name or address.
    pub name: String,
    /// How many ranks it takes.
    pub slots: usize,
}

/// Reads `a,b:2`.
pub fn host_list(text: &str) -> Result<Vec<Host>> {
    let entries = text.split(',').filter(|entry| !entry.trim().is_empty());
    some(entries.map(host).collect::<Result<_>>()?, "host")
}

/// Reads lines such as `a:2` and `b slots=2`.
pub fn host_file(bytes: &[u8]) -> Result<Vec<Host>> {
    let mut hosts = Vec::new();
    for (number, line) in (1_usize..).zip(decode(bytes).lines()) {
        let entry = line.split('#').next().unwrap_or_default();
        if !entry.trim().is_empty() {
            hosts.push(host(entry).map_err(|why| format!("line {number}: {why}"))?);
        }
    }
    some(hosts, "host")
}

fn host(entry: &str) -> Result<Host> {
    let tighten = |text: &str, at| Vec::from_iter(text.split(at).map(str::trim)).join(at);
    let entry = tighten(&tighten(entry, "="), ":");
    let mut words = entry.split_whitespace();
    let first = words.next().unwrap_or_default();
    let (name, mut slots) = match first.rsplit_once(':') {
        Some((name, slots)) if first != "::1" => (name, Some(count(slots)?)),
        _ => (first, None),
    };
    let mut most = None;
    for word in words {
        match word.to_ascii_lowercase().split_once('=') {
            Some(("slots" | "cpu" | "count", value)) => slots = Some(count(value)?),
            Some(("max_slots" | "max-slots", value)) => most = Some(count(value)?),
            // The rest say how to reach another machine, or how to bind there.
            Some(("user" | "username" | "port" | "ifhn" | "binding", _)) => {}
            _ => return Err(format!("expected HOST, HOST:N or HOST slots=N, not {word:?}")),
        }
    }
    let name = name.rsplit('@').next().unwrap_or(name);
    Ok(Host { name: name.into(), slots: slots.or(most).unwrap_or(1) })
}

/// Reads a file with the options and command of one program on each line, as the words of a command
/// line with `:` between programs. Quotes, comments and a final `\` are as in the shell.
pub fn config_file(bytes: &[u8]) -> Result<Vec<String>> {
    let (mut all, mut continued) = (Vec::<String>::new(), false);
    for (number, line) in (1_usize..).zip(decode(bytes).lines()) {
        if line.contains(char::REPLACEMENT_CHARACTER) && !line.trim_start().starts_with('#') {
            return Err(format!("line {number} is not UTF-8"));
        }
        let line = line.trim();
        let whole = shlex::split(line).map(|words| (words, false));
        let (words, continues) = whole
            .or_else(|| Some((shlex::split(line.strip_suffix('\\')?)?, true)))
            .ok_or_else(|| format!("line {number}: a quotation is not closed"))?;
        let is_separated = all.last().is_none_or(|word| word == ":")
            || words.first().is_none_or(|word| word == ":");
        if !continued && !is_separated {
            all.push(":".into());
        }
        all.extend(words);
        continued = continues;
    }
    all.pop_if(|word| word == ":");
    some(all, "program")
}

/// The text of a file, whatever its byte order mark and line ends.
fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

fn some<T>(items: Vec<T>, what: &str) -> Result<Vec<T>> {
    if items.is_empty() { Err(format!("it names no {what}")) } else { Ok(items) }
}

/// Reads a whole number that is at least 1.
pub fn count(text: &str) -> Result<usize> {
    let number = text.parse().map(NonZeroUsize::get);
    number.map_err(|_| format!("expected a whole number, at least 1, not {text:?}"))
}

/// Reads `0-3,8`.
pub fn cpu_list(text: &str) -> Result<Vec<usize>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let [first, last] = [first, last].map(|end| end.trim().parse::<usize>().ok());
        Some(first?..=last?).filter(|it| !it.is_empty() && *it.end() < CpuSet::MAX_CPU)
    };
    let ranges: Option<Vec<_>> = text.split([',', '+']).map(range).collect();
    let ranges = ranges.ok_or_else(|| format!("expected CPUs such as 0-3,8, not {text:?}"))?;
    Ok(ranges.into_iter().flatten().collect())
}

/// Fills in Hydra's `%r` for the rank, `%h` for the host, `%t` for the seconds that the job has run,
/// and `%g` and `%p`, which are 0 on one machine.
pub fn expand(pattern: &str, rank: usize, host: &str, seconds: u64) -> String {
    let (mut text, mut rest) = (String::new(), pattern.chars().peekable());
    while let Some(next) = rest.next() {
        match rest.next_if(|code| next == '%' && "rhtgp%".contains(*code)) {
            Some('r') => text += &rank.to_string(),
            Some('h') => text += host,
            Some('t') => text += &seconds.to_string(),
            Some('g' | 'p') => text.push('0'),
            _ => text.push(next),
        }
    }
    text
}

impl Placement {
    /// Applies a value of `--bind-to`, such as `socket`, `core:2` or `user:0+2,1+3`.
    pub fn bind_to(&mut self, text: &str) -> Result<()> {
        let text = text.to_ascii_lowercase();
        let mut parts = text.split(':');
        self.bind = match parts.next().unwrap_or_default() {
            "none" => Bind::None,
            "rr" => Bind::RoundRobin,
            "cpu-list" | "cpulist" => Bind::To(Level::Core, 1),
            "user" => {
                let lists = parts.next().unwrap_or_default().split(',').map(cpu_list);
                Bind::Lists(lists.collect::<Result<_>>()?)
            }
            name => Bind::To(level(name)?, 1),
        };
        for part in parts.flat_map(|part| part.split(',')) {
            match (part, &mut self.bind) {
                ("overload-allowed" | "overload" | "if-supported" | "ordered", _) => {}
                ("report", _) => self.report = true,
                (_, Bind::To(_, width)) => *width = count(part)?,
                _ => return Err(format!("unknown qualifier {part:?}")),
            }
        }
        Ok(())
    }

    /// Applies a value of `--map-by`, such as `socket`, `slot:PE=4` or `ppr:2:numa`.
    pub fn map_by(&mut self, text: &str) -> Result<()> {
        let text = text.to_ascii_lowercase();
        let mut parts = text.split(':');
        while let Some(part) = parts.next() {
            match part.split_once('=').unwrap_or((part, "")) {
                ("ppr", _) => {
                    self.ranks_per_object = Some(count(parts.next().unwrap_or_default())?);
                    self.map = Some((level(parts.next().unwrap_or_default())?, 1));
                }
                ("pe", cores) => {
                    self.cores_per_rank = Some(count(cores.split(',').next().unwrap_or(cores))?)
                }
                ("pe-list", cores) => self.cores = Some(cpu_list(cores)?),
                ("ordered", _) => self.cores_per_rank = self.cores_per_rank.or(Some(1)),
                ("hwtcpus", _) => self.hwthreads = true,
                ("corecpus", _) => self.hwthreads = false,
                // These spread ranks over machines, or permit what is permitted anyway.
                ("" | "slot" | "seq" | "span" | "inherit" | "noinherit", _) => {}
                ("oversubscribe" | "nooversubscribe", _) => {}
                _ => match (count(part), &mut self.map) {
                    (Ok(objects), Some((_, group))) => *group = objects,
                    _ => self.map = Some((level(part)?, 1)),
                },
            }
        }
        Ok(())
    }
}

fn level(name: &str) -> Result<Level> {
    Ok(match name {
        "hwthread" | "thread" => Level::HwThread,
        "core" | "cores" => Level::Core,
        "l1cache" | "l1dcache" | "l1icache" | "l1ucache" => Level::L1Cache,
        "l2cache" | "l2dcache" | "l2ucache" => Level::L2Cache,
        "l3cache" | "l3dcache" | "l3ucache" => Level::L3Cache,
        "numa" => Level::Numa,
        "socket" | "package" => Level::Socket,
        "node" | "machine" | "board" => Level::Machine,
        _ => {
            let known = "hwthread, core, l1cache, l2cache, l3cache, numa, socket or node";
            return Err(format!("expected {known}, not {name:?}"));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The same file as editors and other systems save it.
    fn as_saved(text: &str) -> Vec<Vec<u8>> {
        let marked = format!("\u{feff}{text}");
        let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let ends = ["\n", "\r\n", "\r", " \t\n"].map(|end| text.replace('\n', end));
        let texts = ends.into_iter().chain([marked, text.trim_end().into(), format!("\n{text}\n")]);
        let latin1_comment = [b"# caf\xe9\n", text.as_bytes()].concat();
        texts.map(String::into_bytes).chain([utf16, latin1_comment]).collect()
    }

    #[test]
    fn host_files_give_their_slots_however_they_were_saved() {
        for file in as_saved("a:2\n# none\nb slots = 3 max_slots=8 # three\nme@c\n") {
            let hosts = host_file(&file).unwrap().into_iter().map(|it| (it.name, it.slots));
            assert_eq!(Vec::from_iter(hosts), [("a".into(), 2), ("b".into(), 3), ("c".into(), 1)]);
        }
        assert!(host_file(b"a\nb slots=x").unwrap_err().starts_with("line 2: "));
        assert!(host_file(b"# none").is_err());
    }

    #[test]
    fn config_files_give_their_words_however_they_were_saved() {
        for file in as_saved("-n 2 a 'b c' # it's\n\n-n 1 \\\n  d :\ne\n") {
            assert_eq!(config_file(&file).unwrap().join("|"), "-n|2|a|b c|:|-n|1|d|:|e");
        }
        assert!(config_file(b"a\nb 'c").unwrap_err().starts_with("line 2: "));
    }
}
