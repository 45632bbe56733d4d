//! Holding our bindings against the headers installed on this machine.

use std::io::Write;
use std::process::{Command, Stdio};

/// Has the C compiler confirm sizes, offsets and constants. The Rust items must be in scope.
///
/// ```text
/// layout::check! {
///     headers: ["infiniband/verbs.h"], flags: [],
///     types: [
///         ibv_wc == "struct ibv_wc" { wr_id, status, imm = "imm_data" },
///         ibv_port_attr <= "struct ibv_port_attr" { lid },    // may have grown since
///     ],
///     constants: [IBV_QPT_RC],
/// }
/// ```
macro_rules! check {
    (
        headers: [$($header:literal),+], flags: [$($flag:expr),*],
        types: [$(
            $type:ident $relation:tt $c_type:literal
            { $($($field:ident).+ $(= $c_field:literal)?),* $(,)? }
        ),* $(,)?],
        constants: [$($constant:ident),* $(,)?] $(,)?
    ) => {{
        let mut claims = Vec::new();
        $(
            let (size, relation) = (size_of::<$type>(), stringify!($relation));
            claims.push(format!("{size} {relation} sizeof({})", $c_type));
            $(
                let offset = std::mem::offset_of!($type, $($field).+);
                let field = [$($c_field,)? stringify!($($field).+)][0];
                claims.push(format!("{offset} == offsetof({}, {field})", $c_type));
            )*
        )*
        $(claims.push(format!("{}ull == ({})", $constant as u64, stringify!($constant)));)*
        $crate::net::layout::confirm(&[$($header),+], &[$($flag),*], &claims);
    }};
}
pub(super) use check;

/// Panics unless each claim, a C constant expression, is true. Skips if a header is missing.
pub(super) fn confirm(headers: &[&str], flags: &[&str], claims: &[String]) {
    let includes: String =
        ["stddef.h"].iter().chain(headers).map(|it| format!("#include <{it}>\n")).collect();
    if let Err(why) = compile(&includes, flags) {
        assert!(std::env::var_os("CI").is_none(), "CI needs {headers:?}:\n{why}");
        eprintln!("skipped: {headers:?} must be installed");
        return;
    }
    let asserts: String =
        claims.iter().map(|claim| format!("_Static_assert({claim}, {claim:?});\n")).collect();
    if let Err(why) = compile(&(includes + &asserts), flags) {
        panic!("the bindings disagree with {headers:?}:\n{why}");
    }
}

fn compile(source: &str, flags: &[&str]) -> Result<(), String> {
    let mut compiler = Command::new("cc")
        .args(flags)
        .args(["-fsyntax-only", "-w", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C compiler is installed");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

#[test]
#[should_panic(expected = "0 == offsetof(struct iovec, iov_len)")]
fn a_wrong_offset_is_caught() {
    use libc::iovec;
    check! {
        headers: ["sys/uio.h"], flags: [],
        types: [iovec == "struct iovec" { iov_len, iov_base = "iov_len" }],
        constants: [],
    }
}
