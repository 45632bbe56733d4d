//! The C library's own test programs, over each network on TCP.

use crate::support::{Shell, fabrics, is_full_matrix};

#[test]
fn the_c_programs_pass_over_each_network() {
    let shell = Shell::new();
    let jobs: [(&str, usize, &[&str]); 7] = [
        ("mpi/windows", 3, &[""]),
        ("shmem/memory", 3, &[""]),
        ("shmem/contexts", 3, &[""]),
        ("mpi/endings", 2, &["disconnect", "finalize", "session", "free"]),
        ("mpi/lower_bound", 3, &[""]),
        ("mpi/threads", 3, &[""]),
        ("shmem/progress", 3, &[""]),
    ];
    for (name, ranks, arguments) in &jobs[..if is_full_matrix() { jobs.len() } else { 3 }] {
        let build = format!(r#"mpicc -fPIE -pie -pthread -I "$c" "$c/{name}.c" -o program"#);
        shell.run(&format!("c=$PROGRAMS/../../../cabi/tests/c; {build}")).ok();
        for fabric in fabrics().into_iter().skip(1) {
            let per_node = if *name == "shmem/contexts" { 1 } else { ranks - 1 };
            let nodes = format!("FARSIDE_RANKS_PER_NODE={per_node}");
            for argument in *arguments {
                let job = format!("{fabric} {nodes} farside run -n {ranks} ./program {argument}");
                let outcome = shell.run(&job);
                assert_eq!(outcome.status, 0, "{name}: {job}: {outcome:#?}");
            }
        }
    }
}
