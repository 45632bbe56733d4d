//! Exists so that Cargo sets `OUT_DIR`, from which `farside-embed` finds the build folder.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}
