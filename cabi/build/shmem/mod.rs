//! The generated parts of OpenSHMEM.

mod header;
mod openmpi;
mod rust;
mod table;

/// Each generated file's name and text.
pub fn generate() -> Vec<(&'static str, String)> {
    let types = table::types(include_str!("../../table/shmem_types.txt"));
    let constants = table::constants(include_str!("../../table/shmem_constants.txt"));
    let families = table::families(include_str!("../../table/shmem_functions.txt"));
    let functions = Vec::from_iter(families.iter().flat_map(|family| family.functions(&types)));
    let forward = |to: &str| format!("/* Farside adds nothing here. */\n#include \"{to}\"\n");
    let entry_points = String::from_iter(functions.iter().map(|it| rust::entry_point(it, &types)));
    vec![
        ("include/shmem.h", header::standard(&constants, &types, &families, &functions)),
        ("include/pshmem.h", header::profiling(&functions)),
        ("include/shmemx.h", forward("shmem.h")),
        ("include/mpp/shmem.h", forward("../shmem.h")),
        ("include/mpp/shmemx.h", forward("../shmemx.h")),
        ("shmem_constants.rs", rust::constants(&constants)),
        ("shmem_entry.rs", entry_points + &openmpi::entry_points(&functions, &types)),
        ("oshmem_jumps.s", openmpi::jumps(&functions)),
    ]
}
