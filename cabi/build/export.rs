//! Exports a function under its plain name and its profiling name.

use std::env;

/// Rust source that exports the private function `body` under each of `names`.
///
/// Each name is one direct jump to `body`. So a tool can replace the plain name, by preloading or
/// at link time, and no call inside the library goes through either. That needs no weak binding in
/// a shared object, and stable Rust cannot ask for one without a warning for each function.
pub fn export(body: &str, names: [&str; 2]) -> String {
    let jump = match env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        Ok("x86_64") => "jmp",
        Ok("aarch64") => "b",
        other => panic!("the C library supports x86-64 and AArch64, not {other:?}"),
    };
    let alias = |name| {
        format!(
            "#[unsafe(naked)] #[unsafe(no_mangle)] unsafe extern \"C\" fn {name}() \
             {{ std::arch::naked_asm!(\"{jump} {{}}\", sym {body}) }}\n"
        )
    };
    names.map(alias).concat()
}
