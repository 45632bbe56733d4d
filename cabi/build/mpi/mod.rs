//! The generated parts of MPI.

mod coverage;
mod header;
mod rust;
mod table;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// The module that holds each implementation, by the name of its row in the table.
type Implementations = BTreeMap<String, String>;

/// Each generated file's name and text.
pub fn generate() -> Vec<(&'static str, String)> {
    let functions = table::functions(include_str!("../../table/mpi_functions.txt"));
    let callbacks = table::functions(include_str!("../../table/mpi_callbacks.txt"));
    let constants = table::constants(include_str!("../../table/mpi_constants.txt"));
    let mut written = Implementations::new();
    find_implementations(Path::new("src/mpi"), "crate::mpi", &mut written);
    let express = Vec::from_iter(
        include_str!("../../src/mpi/window/express.rs").lines().flat_map(defined_names),
    );
    for name in written.keys() {
        assert!(functions.iter().any(|f| f.row == name), "MPI_{name} is not a row of the table");
    }
    vec![
        ("include/mpi.h", header::generate(&constants, &callbacks, &functions)),
        ("mpi_abi.rs", rust::vocabulary(&constants, &callbacks)),
        ("mpi_entry.rs", rust::entry_points(&functions, &written, &express)),
        ("mpi-coverage.md", coverage::generate(&functions, &written)),
    ]
}

/// A function counts as implemented where the source says `fn MPI_Name` or `as MPI_Name`.
fn find_implementations(folder: &Path, module: &str, found: &mut Implementations) {
    for entry in fs::read_dir(folder).expect("the source is readable") {
        let path = entry.expect("the source is readable").path();
        let module = match path.file_stem().and_then(|stem| stem.to_str()) {
            Some("express") => continue,
            Some("mod") | None => module.to_string(),
            Some(stem) => format!("{module}::{stem}"),
        };
        if path.is_dir() {
            find_implementations(&path, &module, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let source = fs::read_to_string(&path).expect("the source is readable");
            for name in source.lines().flat_map(defined_names) {
                let earlier = found.insert(name.into(), module.clone());
                assert!(earlier.is_none(), "MPI_{name} is implemented twice");
            }
        }
    }
}

fn defined_names(line: &str) -> impl Iterator<Item = &str> {
    let code = line.split("//").next().unwrap_or_default().split('"').next().unwrap_or_default();
    let rests = ["fn MPI_", " as MPI_"].into_iter().flat_map(|mark| code.split(mark).skip(1));
    rests.filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next())
}
