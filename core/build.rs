//! Compiles the arithmetic for `long double` and binary128.

fn main() {
    const SOURCE: &str = "src/arch/wide_float.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    cc::Build::new().file(SOURCE).flag("-fvisibility=hidden").compile("farside_wide_float");
}
