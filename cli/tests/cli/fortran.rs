//! The Fortran bindings, the wrappers' modules, and the build systems that look for them.

use std::env;

use crate::support::{NOBODY, PREFIX, Shell, TOTAL_OF_3};

/// Builds and runs a program of `programs/fortran` with each compiler. `TEST_FORTRAN` names others.
fn passes(files: &str) {
    let compilers = env::var("TEST_FORTRAN").unwrap_or("gfortran flang-new-19".into());
    for compiler in compilers.split_whitespace() {
        let shell = Shell::new();
        if shell.has(compiler) {
            let warnings = if compiler.contains("flang") { "-Werror" } else { "-Wall -Werror" };
            let script = format!(
                r#"cp "$PROGRAMS"/fortran/* .
                   mpicc -Wall -Werror -I "$PROGRAMS/../../../cabi/tests/c" -c callbacks.c
                   mpifort -fc={compiler} -O2 {warnings} -Wl,--fatal-warnings {files} -o program
                   mpiexec -n 3 ./program"#
            );
            let outcome = shell.run(&script);
            assert_eq!(outcome.status, 0, "{compiler}:\n{}", outcome.stderr);
        }
    }
}

#[test]
fn mpif_h_works_in_fixed_form() {
    passes("fixed_form.f");
}

#[test]
fn strings_logicals_addresses_and_kinds_are_translated() {
    passes("arguments.f90");
}

#[test]
fn array_sections_are_buffers() {
    passes("sections.f90");
}

#[test]
fn callbacks_run_and_c_sees_the_same_objects() {
    passes("callbacks.f90 callbacks.o");
}

#[test]
fn files_and_partitioned_messages_work() {
    passes("files.f90");
}

#[test]
fn programs_spawn_revoke_and_shrink() {
    passes("growth.f90");
}

/// Runs a script that builds `./job`, if these tools are there.
fn builds_job(tools: &str, script: &str) {
    let shell = Shell::new();
    if shell.has(&format!("gfortran {tools}")) {
        let script = format!("HERE=$PROGRAMS/fortran; {{ {script}; }} >&2; mpiexec -n 3 ./job");
        assert_eq!(shell.run(&script).ok(), TOTAL_OF_3);
    }
}

#[test]
fn every_procedure_of_the_modules_is_in_the_library() {
    let shell = Shell::new();
    if shell.has("gfortran") {
        let script = format!(
            r#"cd {}/lib
               sed -nE 's/^    (subroutine|function) (P?MPIX?_\w+)\(.*/\L\2_/p
                        s/^  procedure\(\w+\) :: (\w+)/\L\1_/p' fortran/default/mpi_modules.F90 |
                   grep -v _function_ | sort -u > "$OLDPWD/declared"
               wc -l < "$OLDPWD/declared"
               nm -D --defined-only -j libmpi_abi.so | sort | comm -23 "$OLDPWD/declared" -"#,
            PREFIX.display()
        );
        let output = shell.run(&script).ok();
        assert!(output.trim().parse().is_ok_and(|count: u32| count > 2000), "{output}");
    }
}

#[test]
fn cmake_finds_all_three_bindings() {
    builds_job("cmake c++", r#"FC=gfortran cmake "$HERE"; cmake --build ."#);
}

#[test]
fn meson_finds_all_three_languages() {
    // Meson prefers Open MPI's pkg-config files, wherever they are.
    builds_job("meson c++", r#"PKG_CONFIG_LIBDIR=$PWD meson setup . "$HERE"; meson compile"#);
}

#[test]
fn autoconf_finds_all_three_languages() {
    let script =
        r#"cp "$HERE/configure.ac" .; autoreconf -i; ./configure; mpif90 "$HERE/job.f90" -o job"#;
    builds_job("autoreconf c++", script);
}

#[test]
fn pkg_config_names_the_modules() {
    let flags = format!("PKG_CONFIG_PATH={}/lib/pkgconfig pkg-config", PREFIX.display());
    let script = format!(r#"gfortran "$HERE/job.f90" $({flags} --cflags --libs mpi-fort) -o job"#);
    builds_job("pkg-config", &script);
}

#[test]
fn parallel_wrappers_in_a_read_only_prefix_make_the_modules_once() {
    let shell = Shell::new().open_to_all();
    if shell.has("gfortran setpriv") {
        shell.write("counting", "#!/bin/sh\necho \"$*\" >> /dev/fd/3\nexec gfortran \"$@\"\n");
        let script = format!(
            r#"umask 022; rm -r lib/fortran; cp "$PROGRAMS/fortran/job.f90" .
               chmod 755 counting; mkdir -m 777 home; chmod 555 lib; trap 'chmod 755 lib' EXIT
               ((EUID != 0)) || set -- {NOBODY}
               "$@" env -u XDG_CACHE_HOME HOME="$PWD/home" TMPDIR="$PWD/home" bash -c '
                   for n in 1 2 3 4; do bin/mpif77 -fc=./counting job.f90 -o home/job$n & done 3>> home/calls
                   wait'
               grep -c mpi_modules.F90 home/calls; ls home/.cache/farside/fortran | wc -l
               ls home/job? | wc -l; mpiexec -n 3 home/job4"#
        );
        assert_eq!(shell.run(&script).ok(), format!("1\n1\n4\n{TOTAL_OF_3}"));
    }
}

#[test]
fn a_missing_or_broken_compiler_is_named() {
    let shell = Shell::new();
    shell.run("OMPI_FC=no-such-fc mpifort a.f90").fails(1, "mpifort: cannot run no-such-fc");
    shell.run("mpifort -fc=false a.f90").fails(1, "false ended with exit status: 1");
}
