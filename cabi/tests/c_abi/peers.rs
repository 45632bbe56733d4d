//! MPICH's and Open MPI's ABIs, against their installed headers, libraries and compiler wrappers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{PEER_LIBRARIES, Program, launch, required_variable, source, succeed};
use crate::survival::outlives_a_death;

pub struct Peer {
    variable: &'static str,
    library: &'static str,
    table: &'static str,
}

pub const MPICH: Peer = Peer {
    variable: "MPICH_PREFIX",
    library: "libmpi.so.12",
    table: include_str!("../../table/abi_mpich.txt"),
};

pub const OPENMPI: Peer = Peer {
    variable: "OPENMPI_PREFIX",
    library: "libmpi.so.40",
    table: include_str!("../../table/abi_openmpi.txt"),
};

impl Peer {
    pub fn prefix(&self) -> Option<PathBuf> {
        required_variable(self.variable)
    }

    /// Each constant's heading, name and value.
    fn constants(&self) -> Vec<(&'static str, &'static str, &'static str)> {
        let (mut heading, mut constants) = ("", Vec::new());
        for line in self.table.lines().filter(|line| !line.starts_with('#')) {
            heading = line.strip_prefix('[').map_or(heading, |it| it.trim_end_matches(']'));
            let pairs = line.split(' ').filter_map(|word| word.split_once('='));
            constants.extend(pairs.map(|(name, value)| (heading, name, value)));
        }
        constants
    }
}

fn build(prefix: &Path, wrapper: &str, file: &Path) -> Program {
    let mut wrapper = Command::new(prefix.join("bin").join(wrapper));
    wrapper.args(["-g", "-pthread", "-Werror=implicit-function-declaration", "-I"]).arg(source(""));
    Program::link_to_peer(wrapper.arg(file).args(["-lm", "-ldl"]))
}

/// The macros and declarations that a program sees.
fn header(prefix: &Path, name: &str) -> String {
    let mut cc = Command::new("cc");
    succeed(cc.args(["-E", "-P", "-dD", "-I"]).arg(prefix.join("include")).arg(prefix.join(name)))
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').collect()
}

/// The names that a library defines, with the sizes of those that are data.
pub fn exports(library: &Path) -> BTreeMap<String, Option<u64>> {
    let listing = succeed(Command::new("nm").args(["-DP", "--defined-only"]).arg(library));
    let symbol = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        [name, "B" | "D" | "R", _, size] => (name.into(), u64::from_str_radix(size, 16).ok()),
        ref fields => (fields[0].into(), None),
    };
    listing.lines().map(symbol).collect()
}

fn fortran_constants_are_as_in(prefix: &Path, constants: &[(&str, &str, &str)]) {
    let parts = ["", "-constants", "-handles", "-io-constants", "-io-handles"];
    let read = |part| fs::read_to_string(prefix.join(format!("include/mpif{part}.h")));
    let header = String::from_iter(parts.map(read).into_iter().flatten()).replace(' ', "");
    let parameters = header.lines().filter_map(|line| line.strip_suffix(')')?.split_once('('));
    let theirs = BTreeMap::from_iter(parameters.filter_map(|(_, it)| it.split_once('=')));
    // A later row of the table has Fortran's value, where that differs.
    let ours = BTreeMap::from_iter(constants.iter().map(|&(_, name, value)| (name, value)));
    let mut compared = 0;
    // Fortran's strings have no terminator.
    for (name, value) in ours.iter().filter(|(name, _)| !name.starts_with("MPI_MAX_")) {
        let Some(expected) = theirs.get(name).and_then(|it| it.parse::<i32>().ok()) else {
            continue;
        };
        let number = value.split('@').next().unwrap();
        let hex = number.strip_prefix("0x").map(|it| u32::from_str_radix(it, 16).unwrap() as i32);
        assert_eq!(hex.unwrap_or_else(|| number.parse().unwrap()), expected, "{name}");
        compared += 1;
    }
    assert!(compared > 200, "only {compared} of Fortran's constants were found");
}

fn constants_are_as_in(peer: &Peer) {
    let Some(prefix) = peer.prefix() else { return };
    let header = header(&prefix, "include/mpi.h");
    let (theirs, constants) = (words(&header), peer.constants());
    fortran_constants_are_as_in(&prefix, &constants);

    let mut checks = Vec::new();
    for &(heading, name, value) in &constants {
        let is_unknown_object = heading.starts_with("unknown") && value.contains('@');
        if is_unknown_object || heading == "Fortran int" || !theirs.contains(name) {
            continue;
        }
        checks.push(match value.split_once('@') {
            Some((_, object)) => format!("CHECK((void *){name} == &{object});"),
            None => format!("CHECK({name} == ({}){value});", heading.replace("unknown ", "")),
        });
    }
    assert!(checks.len() > 290, "only {} constants were found", checks.len());
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    let opening = "#include <mpi.h>\n#include \"check.h\"\n";
    fs::write(&file, format!("{opening}int main() {{\n{}\n}}", checks.join("\n"))).unwrap();
    succeed(&mut build(&prefix, "mpicc", file.path()).command(&[]));

    // A number or a handle that the standard ABI has, and the peer too, is in the peer's table.
    let standard = Peer { table: include_str!("../../table/abi_standard.txt"), ..*peer };
    let ours = BTreeSet::from_iter(constants.iter().map(|it| it.1));
    for (heading, name, _) in standard.constants() {
        let is_translated = !heading.contains(['*', ' ']) && !heading.starts_with("MPI_T_");
        let is_theirs = theirs.contains(name) && !name.starts_with("MPI_ABI");
        assert!(!is_translated || !is_theirs || ours.contains(name), "{name} is not in the table");
    }
}

fn exports_are_as_in(peer: &Peer, library: &str, headers: &[&str]) {
    let Some(prefix) = peer.prefix() else { return };
    let headers = String::from_iter(headers.iter().map(|name| header(&prefix, name)));
    let declared = words(&headers);
    let mut ours = exports(&Path::new(PEER_LIBRARIES).join(library));
    if library.contains("shmem") {
        ours.extend(exports(&std::env::current_exe().unwrap().with_file_name("libmpi_abi.so")));
    }
    let mut theirs = exports(&prefix.join("lib").join(library));
    // Fortran's names are in capitals. Nor is there MPICH's experimental interface for tools.
    let is_fortran = |name: &str| name.starts_with("MPI_") && name == name.to_uppercase();
    theirs.retain(|name, size| {
        declared.contains(&**name)
            && !name.starts_with('Q')
            && (size.is_some() || !is_fortran(name))
    });
    assert!(theirs.len() > 900, "only {} symbols were found", theirs.len());
    theirs.retain(|name, size| ours.get(name) != Some(size));
    assert!(theirs.is_empty(), "missing, or of another size: {theirs:?}");
}

#[test]
fn constants_are_mpichs() {
    constants_are_as_in(&MPICH);
}

#[test]
fn constants_are_open_mpis() {
    constants_are_as_in(&OPENMPI);
}

#[test]
fn exports_are_mpichs() {
    exports_are_as_in(&MPICH, MPICH.library, &["include/mpi.h"]);
}

#[test]
fn exports_are_open_mpis() {
    exports_are_as_in(&OPENMPI, OPENMPI.library, &["include/mpi.h"]);
    exports_are_as_in(&OPENMPI, "liboshmem.so.40", &["include/shmem.h"]);
}

/// Otherwise a call would fall through to the standard ABI's function, with the wrong handles.
#[test]
fn each_hides_every_name_of_the_standard_abi() {
    let runtime = exports(&std::env::current_exe().unwrap().with_file_name("libmpi_abi.so"));
    for peer in [MPICH, OPENMPI] {
        let ours = exports(&Path::new(PEER_LIBRARIES).join(peer.library));
        let functions = runtime.iter().filter(|(_, size)| size.is_none()).map(|(name, _)| name);
        let mpi =
            functions.filter(|it| it.to_lowercase().trim_start_matches('p').starts_with("mpi"));
        // No program of Open MPI's passes array descriptors.
        let mpi = mpi.filter(|it| peer.library == MPICH.library || !it.contains("f08ts"));
        let exposed = Vec::from_iter(mpi.filter(|name| !ours.contains_key(*name)));
        assert!(exposed.is_empty(), "{} lacks {exposed:?}", peer.library);
    }
}

fn programs_pass(peer: &Peer, wrapper: &str, names: &str) {
    let Some(prefix) = peer.prefix() else { return };
    for (name, ranks) in names.split_whitespace().filter_map(|word| word.split_once(':')) {
        let program = build(&prefix, wrapper, &source(&format!("{name}.c")));
        let output = launch(ranks.parse().unwrap(), program.command(&[]));
        assert!(output.ending.success(), "{name}: {output}");
    }
}

/// Programs and their ranks. Those left out assume the standard ABI's own values or limits.
const FOR_BOTH: &str = "abi/peer:2 mpi/attributes:1 mpi/communicators:4 mpi/few_words:3 \
    mpi/groups:4 mpi/partitions:2 mpi/packing:1 mpi/sessions:3 mpi/spawn:2 mpi/topologies:2 \
    mpi/unequal_counts:2";

/// These use parts of MPI 4 and 5 that Open MPI's header lacks.
const FOR_MPICH: &str = "mpi/collective_forms:2 mpi/errors:2 mpi/info:1 mpi/lower_bound:3 \
    mpi/operations:2 mpi/requests:2 mpi/rma_misuse:2 mpi/windows:3";

#[test]
fn programs_built_with_mpich_pass() {
    programs_pass(&MPICH, "mpicc", &format!("{FOR_BOTH} {FOR_MPICH}"));
}

#[test]
fn programs_built_with_open_mpi_pass() {
    programs_pass(&OPENMPI, "mpicc", FOR_BOTH);
}

#[test]
fn programs_built_with_either_outlive_a_death() {
    for prefix in [MPICH, OPENMPI].iter().filter_map(Peer::prefix) {
        outlives_a_death(&build(&prefix, "mpicc", &source("mpi/survival.c")));
    }
}

#[test]
fn openshmem_programs_built_with_open_mpi_pass() {
    programs_pass(&OPENMPI, "oshcc", "abi/peer_shmem:2 shmem/deprecated:3 shmem/memory:2");
}

/// MPICH's modules are for a later gfortran than Debian's, so its programs keep to `mpif.h`.
#[test]
fn fortran_programs_built_with_either_pass() {
    for (peer, flags) in [(MPICH, &[][..]), (OPENMPI, &["-DF08"])] {
        let Some(prefix) = peer.prefix() else { return };
        let mut wrapper = Command::new(prefix.join("bin/mpifort"));
        wrapper.args(["-w", "-fallow-argument-mismatch"]).args(flags);
        Program::link_to_peer(wrapper.arg(source("../fortran/peer.F90"))).passes_on(&[2]);
    }
}

#[test]
fn fortran_exports_are_the_peers() {
    let libraries = [
        (MPICH, "libmpifort.so.12"),
        (OPENMPI, "libmpi_mpifh.so.40"),
        (OPENMPI, "libmpi_usempi_ignore_tkr.so.40"),
        (OPENMPI, "libmpi_usempif08.so.40"),
    ];
    const MISSPELT: &str = "pmpi_ineighbor_alltoallv_init";
    // Extensions, the peers' own helpers, and what gfortran keeps about types for `class(*)`.
    let left_out =
        ["mpix", "_mod___", "mpi_c_interface", "_assign_", "mpirinit", "stream", MISSPELT];
    for (peer, library) in libraries {
        let Some(prefix) = peer.prefix() else { return };
        let ours = exports(&Path::new(PEER_LIBRARIES).join(peer.library));
        let mut theirs = exports(&prefix.join("lib").join(library));
        theirs.retain(|name, _| {
            let is_public =
                name.ends_with('_') || name.contains("_MOD_") || name.starts_with("ompi_f08");
            is_public && !left_out.iter().any(|it| name.to_lowercase().contains(it))
        });
        assert!(theirs.len() > 100, "only {} symbols were found", theirs.len());
        theirs.retain(|name, size| ours.get(name) != Some(size));
        assert!(theirs.is_empty(), "{library}: missing, or of another size: {:?}", theirs.keys());
    }
}
