//! Exports a function under several names, such as its plain one and its profiling one.
//! All of the build script's assembly is here.

use std::env;
use std::fmt::Display;

fn is_x86() -> bool {
    match env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        Ok("x86_64") => true,
        Ok("aarch64") => false,
        other => panic!("the C library supports x86-64 and AArch64, not {other:?}"),
    }
}

/// Rust source that exports the private function `body` under each of `names`.
///
/// Each name is one direct jump to `body`. So a tool can replace the plain name, by preloading or
/// at link time, and no call inside the library goes through either. That needs no weak binding in
/// a shared object, and stable Rust cannot ask for one without a warning for each function.
pub fn export(body: &str, names: impl IntoIterator<Item: Display>) -> String {
    let jump = if is_x86() { "jmp" } else { "b" };
    let alias = |name| {
        format!(
            "#[unsafe(naked)] #[unsafe(no_mangle)] unsafe extern \"C\" fn {name}() \
             {{ std::arch::naked_asm!(\"{jump} {{}}\", sym {body}) }}\n"
        )
    };
    names.into_iter().map(alias).collect()
}

/// Assembly that exports each of `names` as one jump to `target`, which is in another library.
///
/// The names are weak, so a definition in C that is linked beside it takes their place.
pub fn jump(target: &str, names: &[String]) -> String {
    let code = match is_x86() {
        true => format!("jmp *{target}@GOTPCREL(%rip)"),
        false => format!("adrp x16, :got:{target}; ldr x16, [x16, :got_lo12:{target}]; br x16"),
    };
    let label = |name| format!(".weak {name}; .type {name}, %function; {name}:\n");
    format!(".p2align 3\n{}{code}\n", String::from_iter(names.iter().map(label)))
}

/// Assembly for `system_call(number, a, b, c, d)`, for C that has no C library.
pub fn system_call() -> String {
    let code = match is_x86() {
        true => {
            "mov %rdi, %rax; mov %rsi, %rdi; mov %rdx, %rsi; mov %rcx, %rdx; mov %r8, %r10; syscall"
        }
        false => "mov x8, x0; mov x0, x1; mov x1, x2; mov x2, x3; mov x3, x4; svc 0",
    };
    format!(".globl system_call; .hidden system_call; .p2align 2\nsystem_call: {code}; ret\n")
}
