//! `farside install`, the compiler wrappers and the build systems that use them.

use crate::support::{PREFIX, Shell, TOTAL_OF_3, sh};

#[test]
fn an_installation_works_after_it_is_moved() {
    let output = sh(r#"farside install --prefix first > /dev/null
        first/bin/farside install --prefix first > /dev/null
        mv first 'new home'
        'new home/bin/mpicc' -c "$PROGRAMS/job.c"
        eval "$('new home/bin/mpicc' -show job.o -o job)"
        ldd job | grep -q 'libmpi_abi.so.1 => .*/new home/lib'
        'new home/bin/mpiexec' -n 3 ./job
        ./job"#);
    assert_eq!(output.ok(), format!("{TOTAL_OF_3}Farside: 1 ranks, total 1\n"));
}

#[test]
fn a_prefix_that_cannot_be_written_is_named() {
    sh("touch file; farside install --prefix file").fails(1, "cannot write file/bin/farside");
}

#[test]
fn wrappers_answer_queries() {
    let prefix = PREFIX.canonicalize().unwrap();
    let ask = |line: &str| sh(line).ok().trim_end().replace(prefix.to_str().unwrap(), "P");
    let link = "-LP/lib -Wl,-rpath,P/lib -Wl,--enable-new-dtags -lmpi_abi";
    assert_eq!(ask("mpicc -show"), format!("cc -IP/include {link}"));
    assert_eq!(ask("mpicxx -link-info"), format!("c++ -IP/include {link}"));
    assert_eq!(ask("mpicc -compile-info"), "cc -IP/include");
    assert_eq!(ask("mpicc --showme:link"), link);
    assert_eq!(ask("mpicc -showme:incdirs"), "P/include");
    assert_eq!(ask("OMPI_CC='ccache gcc' mpicc -show -c a.c"), "ccache gcc -IP/include -c a.c");
    assert_eq!(ask("MPICH_CC=gcc mpicc -cc=clang -showme:command"), "clang");
    assert_eq!(ask("MPICH_CC=echo mpicc -v"), "-IP/include -v");
    sh("MPICH_CC=no-such-cc mpicc a.c").fails(1, "mpicc: cannot run no-such-cc");
}

#[test]
fn pkg_config_finds_it() {
    let shell = Shell::new();
    if shell.has("pkg-config") {
        let flags = format!(
            "PKG_CONFIG_PATH={}/lib/pkgconfig pkg-config --cflags --libs",
            PREFIX.display()
        );
        let script = format!(r#"cc "$PROGRAMS/job.c" $({flags} mpi); mpiexec -n 3 ./a.out"#);
        assert_eq!(shell.run(&script).ok(), TOTAL_OF_3);
    }
}

#[test]
fn cmake_finds_it() {
    let shell = Shell::new();
    if shell.has("cmake c++") {
        let script = r#"{ cmake "$PROGRAMS" && cmake --build .; } >&2; $(cat mpiexec.txt) 3 ./job"#;
        assert_eq!(shell.run(script).ok(), TOTAL_OF_3);
    }
}
