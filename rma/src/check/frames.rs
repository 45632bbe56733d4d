//! Finding the program's line, in a backtrace or from an address.
//!
//! It has to know what the layers above name their frames, which nothing else in this crate does.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// As in " by MPI_Put at halo.c:12 in main". `script` is the line of Python that made the call.
pub(super) fn describe(stack: &str, script: Option<&str>) -> String {
    let frames = parse(stack);
    // Frames inside a C entry point may have any name, or none, so the search starts outside it.
    let entry = frames.iter().rposition(|it| it.entry_point().is_some()).unwrap_or(0);
    let caller = (entry..frames.len()).find(|&at| !frames[at].is_ours()).unwrap_or(frames.len());
    let mut text = String::new();
    if let Some(name) = frames[..caller].iter().rev().find_map(Frame::entry_point) {
        text += &format!(" by {name}");
    }
    let caller = frames.get(caller).filter(|_| script.is_none());
    if let Some(line) = script.or(caller.and_then(|it| it.line)) {
        text += &format!(" at {line}");
    }
    if let Some(Frame { symbol, .. }) = caller.filter(|it| it.symbol != "<unknown>") {
        text += &format!(" in {symbol}");
    }
    text
}

/// As in " at halo.c:12 in main". The standard library looks up no bare address, so binutils does.
pub(super) fn describe_instruction(address: usize) -> String {
    let Some(Object { path, base }) = object_at(address) else { return String::new() };
    let offset = format!("{:#x}", address - base);
    let said =
        Command::new("addr2line").args(["-C", "-f", "-i", "-e"]).arg(&path).arg(&offset).output();
    let said = said.map(|it| String::from_utf8_lossy(&it.stdout).into_owned()).unwrap_or_default();
    let said = Vec::from_iter(said.lines());
    // What was inlined from the system's headers is not the line to mend.
    let frames = || said.chunks_exact(2);
    let frame = frames().find(|it| !it[1].starts_with("/usr/")).or(frames().next());
    let [symbol, line] = [0, 1].map(|at| frame.map(|it| it[at]).filter(|it| !it.contains('?')));
    let line = line.and_then(|it| it.split(" (discriminator").next());
    let place = line.map_or_else(|| format!("{}+{offset}", path.display()), String::from);
    format!(" at {place}{}", symbol.map_or(String::new(), |symbol| format!(" in {symbol}")))
}

/// An executable or a shared library.
pub(super) struct Object {
    path: PathBuf,
    /// What was added to the addresses in its file.
    pub base: usize,
}

pub(super) fn object_at(address: usize) -> Option<Object> {
    const RTLD_DL_LINKMAP: i32 = 2;
    /// The start of the loader's `link_map`.
    #[repr(C)]
    struct LinkMap {
        base: usize,
        name: *const libc::c_char,
    }
    let mut map = std::ptr::null::<LinkMap>();
    // SAFETY: it only fills in the two answers, of which the map lives as long as its object.
    let (base, name) = unsafe {
        let (mut found, at) = (std::mem::zeroed(), std::ptr::without_provenance(address));
        libc::dladdr1(at, &mut found, (&raw mut map).cast(), RTLD_DL_LINKMAP);
        map.as_ref().map(|it| (it.base, CStr::from_ptr(it.name).to_bytes()))?
    };
    let path = if name.is_empty() {
        std::env::current_exe().ok()?
    } else {
        OsStr::from_bytes(name).into()
    };
    Some(Object { path, base })
}

struct Frame<'a> {
    symbol: &'a str,
    /// The path and the line number.
    line: Option<&'a str>,
}

/// Reads a backtrace as the standard library prints it in full.
fn parse(stack: &str) -> Vec<Frame<'_>> {
    let mut frames = Vec::<Frame>::new();
    for text in stack.lines().map(str::trim) {
        if let (Some(place), Some(frame)) = (text.strip_prefix("at "), frames.last_mut()) {
            let is_numbered = |it: &&str| it.ends_with(|it: char| it.is_ascii_digit());
            let without_column = place.rsplit_once(':').map(|it| it.0).filter(is_numbered);
            frame.line = without_column.or(Some(place));
        } else if let Some((_, symbol)) = text.split_once(" - ") {
            let is_hash = |it: &(&str, &str)| u64::from_str_radix(it.1, 16).is_ok();
            let symbol = symbol.rsplit_once("::h").filter(is_hash).map_or(symbol, |it| it.0);
            frames.push(Frame { symbol, line: None });
        }
    }
    frames
}

impl Frame<'_> {
    /// The name of the C function that this is, or implements.
    fn entry_point(&self) -> Option<String> {
        /// What Fortran's entry points add to the name that the program wrote, the last first.
        const SUFFIXES: [&str; 3] = ["_in_full", "_f08ts", "_f08"];
        let name = self.symbol.rsplit("::").next()?;
        let name = SUFFIXES.iter().fold(name, |name, it| name.strip_suffix(it).unwrap_or(name));
        let after = |prefix| name.strip_prefix(prefix);
        let mpi = after("shim_").or(after("PMPI_")).or(after("MPI_")).map(|it| format!("MPI_{it}"));
        mpi.or_else(|| after("MPIX_").map(|it| format!("MPIX_{it}")))
            .or_else(|| after("farside_sh").map(|it| format!("sh{it}")))
    }

    /// Whether it is code of this library or of Rust's own.
    fn is_ours(&self) -> bool {
        const CRATES: [&str; 9] = [
            "farside",
            "farside_core",
            "farside_rma",
            "farside_collectives",
            "farside_mpi",
            "mpi_abi",
            "std",
            "core",
            "alloc",
        ];
        let root = self.symbol.trim_start_matches('<').split(['[', ':']).next().unwrap_or("");
        CRATES.contains(&root) || self.entry_point().is_some() || self.line.is_some_and(is_our_file)
    }
}

/// Inlined functions may have only their short names, so their files must tell.
fn is_our_file(path: &str) -> bool {
    const FOLDERS: [&str; 6] =
        ["src", "core/src", "rma/src", "collectives/src", "mpi/src", "cabi/src"];
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("/"));
    let is_ours = Path::new(path).strip_prefix(crates).is_ok_and(|path| {
        // Published crates lie side by side, each in a folder with its name.
        FOLDERS.iter().any(|it| path.starts_with(it))
            || path.to_string_lossy().starts_with("farside-")
    });
    is_ours || path.starts_with("/rustc/") || path.contains("/lib/rustlib/src/")
}
