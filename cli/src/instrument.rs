//! The wrappers' `--check`: the flags with which a compiler calls our hooks on each load and store.

use std::ffi::OsString;
use std::path::Path;

use crate::Result;
use crate::modules::Compiler;

pub static HOOKS: &[u8] = farside_embed::generated!("peers/libfarside-check.so");
pub const LIBRARY: &str = "farside-check";

/// GCC's driver would link its own runtime if it saw the option, so only the compiler proper gets it.
pub const SPECS: &str =
    "*cc1_options:\n+ -fsanitize=thread --param=tsan-distinguish-volatile=1 -Wno-tsan\n";
pub const SPECS_FILE: &str = "lib/farside/check.specs";

const FOR_CLANG: [&str; 6] = [
    "--start-no-unused-arguments",
    "-fsanitize=thread",
    "-fno-sanitize-link-runtime",
    "-mllvm",
    "-tsan-distinguish-volatile",
    "--end-no-unused-arguments",
];

/// The functions that the hooks have a `__wrap_` for, and that a compiler must not expand in place.
const NEVER_EXPANDED: &str = "memcpy memmove mempcpy memset memcmp strcpy stpcpy strcat strncpy";
/// The others. They stay built in, for constants such as `strlen("abc")` and for warnings about formats.
const ALSO_WRAPPED: &str = "strlen strcmp strncmp strchr memchr \
    puts fputs fgets fwrite fread printf fprintf sprintf snprintf";

pub fn compile_flags(
    command: &[OsString],
    is_fortran: bool,
    prefix: &Path,
) -> Result<Vec<OsString>> {
    let compiler = Compiler::identify(command)?;
    let mut flags = match (compiler.says("Free Software Foundation"), compiler.says("clang")) {
        (true, _) => {
            vec![["-specs=".as_ref(), prefix.join(SPECS_FILE).as_os_str()].join("".as_ref())]
        }
        (_, true) if !is_fortran => FOR_CLANG.map(OsString::from).into(),
        _ => {
            return Err(format!(
                "--check needs GCC or Clang, and {} is neither",
                command[0].display()
            )
            .into());
        }
    };
    // Headers that see the sanitizer's macro call more of its interface.
    flags.extend(["-g", "-U__SANITIZE_THREAD__"].map(OsString::from));
    if !is_fortran {
        // A call that is expanded in place, or replaced by a checking one, passes no hook.
        flags.extend(NEVER_EXPANDED.split(' ').map(|name| format!("-fno-builtin-{name}").into()));
        flags.push("-U_FORTIFY_SOURCE".into());
    }
    Ok(flags)
}

pub fn link_flag() -> OsString {
    let names = NEVER_EXPANDED.split(' ').chain(ALSO_WRAPPED.split(' '));
    format!("-Wl{}", String::from_iter(names.map(|name| format!(",--wrap={name}")))).into()
}
