//! Compiles the small libraries that go by MPICH's and Open MPI's names, the auditor that has the
//! loader take them, and the hooks of instrumented programs.
//!
//! The first hold their ABI's data, and for each function one jump into `libmpi_abi.so.1`. So a process
//! has one runtime whatever it loads.

use std::fs;
use std::path::Path;

/// A library's name, its source in `peers`, its generated sources and the library that it needs.
type Library = (&'static str, &'static str, &'static [&'static str], Option<&'static str>);

/// The real one is not built yet. An empty one gives the others their `DT_NEEDED`.
const RUNTIME: &str = "libmpi_abi.so.1";

const LIBRARIES: [Library; 4] = [
    ("libmpi.so.12", "mpich.c", &["mpich_jumps.s", "mpich_rest.c"], Some(RUNTIME)),
    ("libmpi.so.40", "openmpi.c", &["openmpi_jumps.s", "openmpi_rest.c"], Some(RUNTIME)),
    ("liboshmem.so.40", "oshmem.c", &["oshmem_jumps.s"], Some("libmpi.so.40")),
    ("libmpi_cxx.so.40", "cxx.c", &[], None),
];

pub fn compile(out: &Path) {
    println!("cargo::rerun-if-changed=peers");
    let folder = out.join("peers");
    fs::create_dir_all(&folder).expect("OUT_DIR is writable");
    let link = |name: &str, inputs: &[&Path], flags: &[&str]| {
        let mut compiler = cc::Build::new().debug(false).opt_level(1).get_compiler().to_command();
        compiler.args([
            "-shared",
            "-fno-builtin",
            "-Wno-unused-parameter",
            "-Wl,-z,noexecstack,-z,nodelete",
        ]);
        compiler.arg(format!("-Wl,-soname,{name},--enable-new-dtags,-rpath,$ORIGIN"));
        compiler.arg("-Wl,--no-as-needed").args(inputs).args(flags);
        let status = compiler.arg("-o").arg(folder.join(name)).status();
        assert!(
            status.is_ok_and(|status| status.success()),
            "the C compiler failed to make {name}"
        );
    };
    link(RUNTIME, &[], &[]);
    for (name, source, generated, needs) in LIBRARIES {
        let mut inputs = vec![Path::new("peers").join(source)];
        inputs.extend(generated.iter().map(|file| out.join(file)));
        inputs.extend(needs.map(|library| folder.join(library)));
        link(name, &Vec::from_iter(inputs.iter().map(|it| it.as_path())), &[]);
    }
    println!("cargo::rerun-if-changed=check");
    let hooks = ["accesses", "atomics", "memory", "openmp", "text", "threads"]
        .map(|it| format!("check/{it}.c"));
    let inputs = Vec::from_iter(
        hooks.iter().map(Path::new).map(Path::to_owned).chain([folder.join(RUNTIME)]),
    );
    // Without it, x86-64 has no atomic of 16 bytes.
    let wide =
        std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|it| it == "x86_64").then_some("-mcx16");
    let flags = Vec::from_iter(
        ["-O2", "-falign-functions=64", "-fexceptions", "-ldl"].into_iter().chain(wide),
    );
    link("libfarside-check.so", &Vec::from_iter(inputs.iter().map(|it| it.as_path())), &flags);
    let system_call = out.join("system_call.s");
    fs::write(&system_call, crate::export::system_call()).expect("OUT_DIR is writable");
    let bare = ["-ffreestanding", "-nostdlib", "-fno-stack-protector", "-Wl,--no-undefined"];
    link("farside-audit.so", &[Path::new("peers/audit.c"), &system_call], &bare);
    fs::remove_file(folder.join(RUNTIME)).expect("it was just made");
}
