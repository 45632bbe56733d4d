//! The generated parts of MPI.

mod coverage;
mod entry;
mod fortran;
mod header;
mod peer;
mod peer_fortran;
mod table;
mod values;

use table::Tables;

/// An ABI that the library serves. The module of its name in `src/mpi` has its layouts.
struct Abi {
    name: &'static str,
    /// Its table of constants.
    constants: &'static str,
    /// What the names of its exported functions begin with, before `MPI_`. An ABI that has such a
    /// prefix has a library of its own, from which its real names jump here.
    export_prefix: &'static str,
    /// The Fortran modules that such a library stands behind.
    modules: Option<peer_fortran::Modules>,
}

const STANDARD: Abi = Abi {
    name: "standard",
    constants: include_str!("../../table/abi_standard.txt"),
    export_prefix: "",
    modules: None,
};

const MPICH: Abi = Abi {
    name: "mpich",
    constants: include_str!("../../table/abi_mpich.txt"),
    export_prefix: "farside_mpich_",
    modules: Some(peer_fortran::MPICH),
};

const OPENMPI: Abi = Abi {
    name: "openmpi",
    constants: include_str!("../../table/abi_openmpi.txt"),
    export_prefix: "farside_openmpi_",
    modules: Some(peer_fortran::OPENMPI),
};

const ABIS: &[Abi] = &[STANDARD, MPICH, OPENMPI];

/// Each generated file's name and text.
pub fn generate() -> Vec<(String, String)> {
    let tables = Tables::read();
    let standard = table::constants(STANDARD.constants);
    let header = header::generate(&tables, &standard);
    let mut files = vec![
        ("include/mpi.h".into(), header),
        ("mpi-coverage.md".into(), coverage::generate(&tables.functions)),
    ];
    let mut refused = Vec::new();
    for Abi { name, constants, export_prefix, modules } in ABIS {
        let (constants, lacking) = constants.split_once("[lacking]").unwrap_or((constants, ""));
        let (constants, lacking) =
            (table::constants(constants), peer::still_lacking(&tables, lacking));
        files.push((format!("{name}_values.rs"), values::generate(&tables, &constants)));
        files.push((format!("{name}_entry.rs"), entry::generate(&tables, export_prefix)));
        if let Some(modules) = modules {
            let (fortran, jumps) =
                peer_fortran::procedures(&tables, &standard, export_prefix, modules);
            files.push((format!("{name}_fortran.rs"), fortran));
            let rest = peer::objects(&constants, export_prefix) + &modules.variables(&constants);
            files.push((format!("{name}_rest.c"), rest + &peer::refusals(&lacking, export_prefix)));
            files.push((format!("{name}_jumps.s"), peer::jumps(&tables, export_prefix) + &jumps));
        }
        refused.extend(lacking.into_iter().filter(|it| it.starts_with("MPI")).map(String::from));
    }
    files.push(("refused.txt".into(), refused.join("\n")));
    files.extend(fortran::generate(&tables, &standard));
    files
}
