//! Writes the Fortran names of MPICH's and Open MPI's libraries: their procedures in each spelling,
//! and what gfortran makes of their modules.

use std::collections::BTreeMap;

use super::fortran::{Description, entry};
use super::table::{Constant, HANDLES, Tables};
use crate::export::{export, jump};

/// How a peer's modules name things. `*` stands for a kind of handle, a type or a constant.
pub struct Modules {
    /// Whether `mpi_f08` passes array descriptors.
    has_subarrays: bool,
    /// The operators `==` and `/=`.
    equal: &'static [&'static str],
    unequal: &'static [&'static str],
    /// The variables that hold named handles.
    handles: &'static [&'static str],
    /// The specific procedures of `MPI_Sizeof`, by their answer.
    sizeofs: fn() -> Vec<(usize, String)>,
}

pub const MPICH: Modules = Modules {
    has_subarrays: true,
    equal: &[
        "__mpi_constants_MOD_*eq",
        "__mpi_f08_types_MOD_mpi_*_eq",
        "__mpi_f08_types_MOD_mpi_*_f08_eq_f",
        "__mpi_f08_types_MOD_mpi_*_f_eq_f08",
    ],
    unequal: &[
        "__mpi_constants_MOD_*neq",
        "__mpi_f08_types_MOD_mpi_*_neq",
        "__mpi_f08_types_MOD_mpi_*_f08_neq_f",
        "__mpi_f08_types_MOD_mpi_*_f_neq_f08",
    ],
    handles: &["__mpi_f08_compile_constants_MOD_*"],
    sizeofs: || {
        let f08 = "character:1 logical:4 xint8:1 xint16:2 xint32:4 xint64:8 xreal32:4 xreal64:8 \
                   xreal128:16 xcomplex32:8 xcomplex64:16 xcomplex128:32";
        let f90 =
            "ch:1 ch1:1 l:4 l4:4 i:4 i1:1 i2:2 i4:4 i8:8 r:4 r4:4 d:8 r8:8 cx:8 cx8:8 cx16:16";
        let f90_names = ["__mpi_sizeofs_MOD_mpi_sizeof_*", "__mpi_sizeofs_MOD_mpi_sizeof_*v"];
        [sized(f08, &["__mpi_f08_types_MOD_mpi_sizeof_*"]), sized(f90, &f90_names)].concat()
    },
};

pub const OPENMPI: Modules = Modules {
    has_subarrays: false,
    equal: &["__mpi_types_MOD_ompi_*_op_eq", "__mpi_f08_types_MOD_ompi_*_op_eq"],
    unequal: &["__mpi_types_MOD_ompi_*_op_ne", "__mpi_f08_types_MOD_ompi_*_op_ne"],
    handles: &["__mpi_f08_types_MOD_*", "ompi_f08_*"],
    sizeofs: || {
        let types = "character:1 logical:4 int8:1 int16:2 int32:4 int64:8 real32:4 real64:8 \
                     real128:16 complex32:8 complex64:16 complex128:32";
        let ranks = (1..=15).map(|rank| format!("r{rank}")).chain(["scalar".into()]);
        let names = ranks.flat_map(|rank| ["", "p"].map(|p| format!("{p}mpi_sizeof_*_{rank}_")));
        sized(types, &Vec::from_iter(names))
    },
};

/// Each of the `patterns`, for each `type:size`.
fn sized(types: &str, patterns: &[impl AsRef<str>]) -> Vec<(usize, String)> {
    let types = types.split_whitespace().filter_map(|word| word.split_once(':'));
    let names = |(name, size): (&str, &str)| {
        let size = size.parse().expect("a size is a number");
        Vec::from_iter(patterns.iter().map(|it| (size, it.as_ref().replace('*', name))))
    };
    types.flat_map(names).collect()
}

/// The symbols of a procedure such as `MPI_Send` or `MPI_Send_c_f08ts`.
fn spellings(procedure: &str, modules: &Modules) -> Vec<String> {
    let name = procedure.to_lowercase();
    let Some((stem, interface)) =
        name.rsplit_once('_').filter(|it| ["f08", "f08ts"].contains(&it.1))
    else {
        let old = name.strip_prefix("mpi_comm_").and_then(|it| it.strip_suffix("_errhandler"));
        let old = old.filter(|verb| *verb != "call").map(|verb| format!("mpi_errhandler_{verb}"));
        let names = [name.clone()].into_iter().chain(old).flat_map(|it| [format!("p{it}"), it]);
        let names =
            names.flat_map(|it| [format!("{it}_"), format!("{it}__"), it.to_uppercase(), it]);
        let in_module = name.contains("_fn").then(|| format!("__mpi_f08_callbacks_MOD_{name}"));
        return names.chain(in_module).collect();
    };
    let mut names = vec![format!("{name}_")];
    if modules.has_subarrays {
        // MPICH 4.0 has its own names for the large-count twins.
        names.extend(stem.strip_suffix("_c").map(|stem| format!("{stem}_{interface}_large_")));
        names.extend(names.clone().iter().map(|name| name.replacen("mpi", "pmpir", 1)));
        // A status has one layout, so one copy serves every conversion.
        for way in
            ["c2f08", "f082c", "f082f", "f2f08"].iter().filter(|_| stem == "mpi_status_f2f08")
        {
            names.extend(["", "p"].map(|p| format!("__mpi_f08_types_MOD_{p}mpi_status_{way}")));
        }
    }
    names.push(format!("p{name}_"));
    names
}

/// The entry points in Rust, and the assembly that leads there. `constants` are the standard ABI's.
pub fn procedures(
    tables: &Tables,
    constants: &[Constant],
    export_prefix: &str,
    modules: &Modules,
) -> (String, String) {
    let abi = Description { constants, has_subarrays: modules.has_subarrays };
    let (mut rust, procedures) = entry::procedures(tables, &abi);
    let mut by_target = BTreeMap::<_, Vec<_>>::new();
    for (name, target) in procedures {
        by_target.entry(target).or_default().extend(spellings(&name, modules));
    }
    let mut assembly = String::new();
    for (target, names) in by_target {
        let exported = format!("{export_prefix}{}", names[0]);
        rust += &export(&target, [&exported]);
        assembly += &jump(&exported, &names);
    }
    (rust, assembly + &modules.jumps())
}

impl Modules {
    /// Its module procedures, which are in `peers/fortran.h`.
    fn jumps(&self) -> String {
        let for_kinds = |patterns: &[&str]| {
            let names = |it: &&str| HANDLES.map(|kind| it.replace('*', &kind.to_lowercase()));
            Vec::from_iter(patterns.iter().flat_map(names))
        };
        let mut sizeofs = BTreeMap::<_, Vec<_>>::new();
        for (size, name) in (self.sizeofs)() {
            sizeofs.entry(size).or_default().push(name);
        }
        let sizeofs = sizeofs.iter().map(|(size, names)| jump(&format!("size_is_{size}"), names));
        jump("are_equal", &for_kinds(self.equal))
            + &jump("are_unequal", &for_kinds(self.unequal))
            + &String::from_iter(sizeofs)
    }

    /// C for its module variables.
    pub fn variables(&self, constants: &[Constant]) -> String {
        let mut text = String::new();
        for Constant { c_type, name, value } in constants {
            if HANDLES.iter().any(|kind| c_type.ends_with(&format!("MPI_{kind}"))) {
                let number = value.split('@').next().expect("a split is never empty");
                // Open MPI 4 has `ompi_f08_mpi_int8` for `MPI_INT8_T`.
                let name = name.to_lowercase();
                for name in [name.as_str()].into_iter().chain(name.strip_suffix("_t")) {
                    let define = |it: &&str| format!("int {} = {number};\n", it.replace('*', name));
                    text.extend(self.handles.iter().map(define));
                }
            }
        }
        text
    }
}
