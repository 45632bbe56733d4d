//! The manual's programs and commands, as they are written.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{FARSIDE, Shell, skip};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Commands that build, benchmark, test, or need a cluster or the internet.
const ELSEWHERE: &[&str] =
    &["cargo ", ".ci/", "benches/", "farside bench", "srun ", "-hosts ", "pip "];

/// Each page, and the text of its blocks in this language.
fn blocks(language: &str) -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|it| it.unwrap().path());
    let mut found = Vec::new();
    for page in docs.filter(|it| it.is_file()).chain([Path::new(ROOT).join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let fenced = text.split("\n```").skip(1).step_by(2).filter_map(|it| it.split_once('\n'));
        let wanted = fenced.filter(|(tag, _)| tag.split(',').next() == Some(language));
        found.extend(wanted.map(|(_, code)| (page.clone(), format!("{code}\n"))));
    }
    assert!(!found.is_empty(), "no {language} in the manual");
    found
}

#[test]
fn c_programs_compile_cleanly_and_succeed() {
    let shell = Shell::new();
    for (page, code) in blocks("c") {
        shell.write("app.c", &code);
        let outcome = shell.run("mpicc -Wall -Werror app.c -o app; mpiexec -n 3 ./app");
        assert_eq!(outcome.status, 0, "{}: {outcome:#?}", page.display());
    }
}

#[test]
fn fortran_programs_compile_cleanly_and_succeed() {
    let shell = Shell::new();
    for (page, code) in blocks("fortran").into_iter().filter(|_| shell.has("gfortran")) {
        shell.write("app.f90", &code);
        let outcome = shell.run("mpifort -Wall -Werror app.f90 -o app; mpiexec -n 3 ./app");
        assert_eq!(outcome.status, 0, "{}: {outcome:#?}", page.display());
    }
}

#[test]
fn rust_code_is_among_the_doctests() {
    let root = fs::read_to_string(Path::new(ROOT).join("src/lib.rs")).unwrap();
    for (page, _) in blocks("rust") {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(root.contains(&format!("/{name}\")]")), "src/lib.rs does not include {name}");
    }
}

/// In a stand-in for a checkout after its build, where the reader's program is the MPI guide's.
#[test]
fn commands_work_as_written() {
    let shell = Shell::new();
    let (_, program) = blocks("c").into_iter().find(|(page, _)| page.ends_with("mpi.md")).unwrap();
    shell.write("app.c", &program);
    let setup = format!(
        r#"mpicc app.c -o app; cp app.c program.c; touch input.dat
           for name in program manager worker; do cp app $name; done
           mkdir -p target/release/examples; ln -s "{FARSIDE}" ../../app target/release
           ln -s "{ROOT}/examples" .
           for example in examples/*.rs; do ln -s ../../../app target/release/${{example%.rs}}; done"#
    );
    shell.run(&setup).ok();
    let libraries = shell.run("PATH=$PATH:/usr/sbin:/sbin; ldconfig -p").ok();
    let has_network = libraries.contains("libfabric.so.1") || skip("no libfabric");
    for (page, code) in blocks("sh") {
        let code = code.replace("\\\n", " ");
        let commands = code.lines().flat_map(|line| line.split(" && "));
        let commands = commands.filter(|it| !ELSEWHERE.iter().any(|tool| it.contains(tool)));
        let commands = commands.filter(|it| has_network || !it.contains("RANKS_PER_NODE"));
        let script = Vec::from_iter(commands).join("\n");
        let outcome = shell.run(&format!("export HOME=$PWD\n{script}"));
        assert_eq!(outcome.status, 0, "{}:\n{script}\n{outcome:#?}", page.display());
    }
}
