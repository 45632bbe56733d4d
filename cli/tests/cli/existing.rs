//! Programs that were built for MPICH or Open MPI, under our launchers.

use crate::support::{FARSIDE, Shell, sh, skip};

/// Each peer's compiler wrapper. They record the peer's folder as `DT_RPATH`.
const WRAPPERS: &str = r#"export MPICH_CC=cc OMPI_CC=cc
    mpich() { "$MPICH_PREFIX/bin/mpicc" -Wl,-rpath,"$MPICH_PREFIX/lib",--disable-new-dtags "$@"; }
    openmpi() { "$OPENMPI_PREFIX/bin/mpicc" -Wl,--disable-new-dtags "$@"; }"#;

/// A folder with `job.c` built by each peer, as `./mpich` and `./openmpi`, and what `more` builds.
pub fn with_peers(more: &str) -> Option<Shell> {
    let is_set = |name| std::env::var_os(name).is_some() || skip(&format!("{name} is not set"));
    (is_set("MPICH_PREFIX") && is_set("OPENMPI_PREFIX")).then_some(())?;
    let shell = Shell::new();
    let both = r#"mpich "$PROGRAMS/job.c" -o mpich; openmpi "$PROGRAMS/job.c" -o openmpi"#;
    shell.run(&format!("{WRAPPERS}\n{both}\n{more}")).ok();
    Some(shell)
}

#[track_caller]
pub fn assert_ours(output: String) {
    assert!(output.contains("Farside") && output.ends_with("3 ranks, total 6\n"), "{output}");
}

#[test]
fn ours_is_loaded_however_the_program_finds_its_mpi() {
    let more = r#"cc "$PROGRAMS/late.c" -o late -ldl
        for peer in mpich openmpi; do
            $peer "$PROGRAMS/job.c" -shared -fPIC -o $peer.so
            $peer "$PROGRAMS/job.c" -Wl,--enable-new-dtags -no-pie -fno-pie -o $peer.runpath
        done"#;
    let Some(shell) = with_peers(more) else { return };
    for peer in ["./mpich", "./openmpi"] {
        for line in [
            format!("farside run -n 3 {peer}"),
            format!("mpiexec -n 3 {peer}.runpath"),
            format!("oshrun -n 3 sh -c 'unset LD_LIBRARY_PATH; {peer}'"),
            format!("mpiexec -n 3 ./late {peer}.so"),
            format!("mpiexec --keep-mpi -n 3 farside exec {peer}"),
        ] {
            assert_ours(shell.run(&line).ok());
        }
    }
    assert_ours(shell.run("mpiexec -n 1 ./openmpi : -n 2 ./mpich").ok());
}

#[test]
fn a_name_without_a_version_is_followed_to_its_abi() {
    let Some(shell) = with_peers("") else { return };
    for (prefix, library) in [("MPICH", "libmpi.so.12"), ("OPENMPI", "libmpi.so.40")] {
        let listed = shell.run(&format!(
            "farside exec env LD_PRELOAD=${prefix}_PREFIX/lib/libmpi.so cat /proc/self/maps"
        ));
        assert!(listed.ok().contains(&format!("lib/farside/{library}")));
    }
}

#[test]
fn a_flag_keeps_the_programs_own_mpi() {
    let Some(shell) = with_peers("") else { return };
    for (launcher, is_kept) in [
        ("farside run -n 1", false),
        ("farside run -n 1 --keep-mpi", true),
        ("mpiexec --keep-mpi", true),
    ] {
        let libraries = shell.run(&format!("{launcher} ldd ./mpich")).ok();
        assert_eq!(libraries.contains("libmpi_abi"), !is_kept, "{libraries}");
    }
}

#[test]
fn a_program_without_mpi_gets_none() {
    let maps = sh("mpiexec cat /proc/self/maps").ok();
    assert!(maps.contains("libc") && !maps.contains("libmpi"), "{maps}");
    let output = sh("echo '__thread char big[3000] __attribute__((tls_model(\"initial-exec\")));
               char *get(void) { return big; }' | cc -xc - -shared -fPIC -o libtls.so
         echo 'char *get(void); int main() { return *get(); }' | cc -xc - -xnone ./libtls.so
         mpiexec ./a.out
         echo 'int main() {}' | cc -xc - -fsanitize=leak
         LSAN_OPTIONS=detect_leaks=0 mpiexec ./a.out");
    assert!(output.stderr.is_empty() && output.status == 0, "{output:?}");
}

#[test]
fn a_command_that_was_never_installed_keeps_its_libraries_where_only_its_user_can_write() {
    let Some(shell) = with_peers("") else { return };
    let run = |setup: &str, program: &str| {
        shell.run(&format!(
            "export XDG_CACHE_HOME=$PWD/cache TMPDIR=$PWD/tmp; mkdir -p tmp; {setup}
             farside run --keep-mpi -n 3 '{FARSIDE}' exec {program}"
        ))
    };
    assert_ours(run("", "./openmpi").ok());
    assert_eq!(
        shell.run("stat -c %a cache/farside/libraries; ls cache/*/* | wc -l").ok(),
        "700\n1\n"
    );
    assert_ours(run("rm cache/*/*/*/libmpi_abi.so.1", "./mpich").ok());
    assert!(run("chmod 777 cache", "printenv LD_AUDIT").ok().contains("/tmp/farside-"));
    let refused = run("chmod 777 tmp/*", "printenv LD_AUDIT");
    refused.fails(1, "it is not a folder of this user alone");
}

#[test]
fn what_is_missing_is_named() {
    let more = r#"echo 'int MPIR_Err_create_code(), MPIX_Stream_progress();
                        int main() { MPIR_Err_create_code(); MPIX_Stream_progress(); }' > odd.c
        mpich odd.c -o odd
        cc -shared -xc /dev/null -Wl,-soname,libmpi.so.20 -o libold.so
        echo 'int main() {}' | cc -xc - -xnone -Wl,--no-as-needed libold.so -o old"#;
    let Some(shell) = with_peers(more) else { return };
    shell.run("mpiexec ./odd").fails(127, "undefined symbol: MPIR_Err_create_code");
    shell
        .run("mpiexec -n 2 ./old")
        .fails(1, "needs libmpi.so.20, an ABI that Farside does not have");
    let report = shell.run("! farside info odd").ok();
    for line in
        ["MPICH's ABI: libmpi.so.12", "Farside: MPIR_Err_create_code", "called: MPIX_Stream"]
    {
        assert!(report.contains(line), "{report}");
    }
    let report = shell.run("farside info ./openmpi").ok();
    assert!(
        report.ends_with("Needs Open MPI's ABI: libmpi.so.40\n  Nothing is missing.\n"),
        "{report}"
    );
    assert!(shell.run("farside info true").ok().contains("linked to no MPI library"));
    shell.run("farside info odd.c").fails(1, "odd.c is not an ELF program or library");
}

#[test]
fn a_handle_of_another_abi_is_recognised() {
    let more = r#"echo '#include <mpi.h>
                        void part(void) { MPI_Barrier(MPI_COMM_WORLD); }' > part.c
        echo 'void part(void); int MPI_Init(void *, void *); int main() { MPI_Init(0, 0); part(); }' > main.c
        mpich -shared -fPIC part.c -o mpich.so; openmpi -shared -fPIC part.c -o openmpi.so
        mpich main.c ./openmpi.so -o first; openmpi main.c ./mpich.so -o second
        mpicc main.c ./mpich.so -o third"#;
    let Some(shell) = with_peers(more) else { return };
    for (program, owner, callee) in [
        ("first", "Open MPI's", "MPICH's"),
        ("second", "MPICH's", "Open MPI's"),
        ("third", "MPICH's", "the standard"),
    ] {
        let message = format!("MPI_COMM_WORLD of {owner} ABI was passed to a function of {callee}");
        shell.run(&format!("mpiexec env ./{program}")).fails(5, &message);
        assert!(shell.run(&format!("! farside info {program}")).ok().contains("different MPIs"));
    }
}

#[test]
fn cxx_bindings_load_whether_or_not_they_are_installed() {
    let more = r#"cc -shared -xc /dev/null -Wl,-soname,libmpi_cxx.so.40 -o gone.so
        openmpi "$PROGRAMS/job.c" -Wl,--no-as-needed gone.so -o absent
        mpich "$PROGRAMS/job.c" -Wl,--no-as-needed -lmpicxx -o present"#;
    let Some(shell) = with_peers(more) else { return };
    for program in ["absent", "present"] {
        assert_ours(shell.run(&format!("LD_BIND_NOW=1 mpiexec -n 3 ./{program}")).ok());
    }
}
