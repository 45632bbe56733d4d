//! The compiler wrappers. They answer the queries of both MPICH's and Open MPI's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::{Result, VERSION, answer};

/// With any of these, the compiler stops before it links.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

struct Language {
    compiler: &'static str,
    /// The option that names another compiler. The variables do too, in order of precedence.
    option: &'static str,
    variables: [&'static str; 2],
}

pub fn c(arguments: Vec<OsString>) -> Result {
    wrap(
        &Language { compiler: "cc", option: "-cc=", variables: ["MPICH_CC", "OMPI_CC"] },
        arguments,
    )
}

pub fn cxx(arguments: Vec<OsString>) -> Result {
    let variables = ["MPICH_CXX", "OMPI_CXX"];
    wrap(&Language { compiler: "c++", option: "-cxx=", variables }, arguments)
}

fn wrap(language: &Language, mut arguments: Vec<OsString>) -> Result {
    let ourselves = env::current_exe()?;
    let prefix = ourselves.ancestors().nth(2).unwrap_or(Path::new("/"));
    let (include, lib) = (prefix.join("include"), prefix.join("lib"));
    let compile = [flag("-I", &include)];
    // With RUNPATH instead of RPATH, LD_LIBRARY_PATH can still choose another MPI library.
    let link = [
        flag("-L", &lib),
        flag("-Wl,-rpath,", &lib),
        "-Wl,--enable-new-dtags".into(),
        "-lmpi_abi".into(),
    ];

    let chosen = take(&mut arguments, |word| word.strip_prefix(language.option));
    let from_environment = language.variables.iter().filter_map(|name| env::var(name).ok());
    let compiler = chosen.into_iter().chain(from_environment).find(|text| !text.trim().is_empty());
    let compiler = compiler.as_deref().unwrap_or(language.compiler).split_whitespace();
    let compiler: Vec<OsString> = compiler.map(Into::into).collect();

    let query = take(&mut arguments, as_query);
    let has_input =
        arguments.iter().any(|word| word == "-" || !word.as_encoded_bytes().starts_with(b"-"));
    let stops_early = arguments.iter().any(|word| NO_LINK.iter().any(|flag| word == flag));
    let links = !stops_early && (has_input || query.is_some());
    let line =
        |links| [&compiler[..], &compile, &arguments, if links { &link } else { &[] }].concat();

    let shown = match query.as_deref() {
        None => {
            let line = line(links);
            let cause = Command::new(&line[0]).args(&line[1..]).exec();
            return Err(format!("cannot run {}: {cause}", line[0].display()).into());
        }
        Some("show" | "showme") => line(links),
        Some("compile-info" | "compile_info") => line(false),
        Some("link-info" | "link_info") => line(true),
        Some("showme:command") => compiler,
        Some("showme:compile" | "show-compile-info") => compile.into(),
        Some("showme:link" | "show-link-info") => link.into(),
        Some("showme:incdirs") => vec![include.into()],
        Some("showme:libdirs") => vec![lib.into()],
        Some("showme:libs") => vec!["mpi_abi".into()],
        Some("showme:version") => return answer(format!("Farside {VERSION}")),
        Some(other) => return Err(format!("-{other} is not a known query").into()),
    };
    answer(shown.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "))
}

fn as_query(word: &str) -> Option<&str> {
    let name = word.strip_prefix('-')?.trim_start_matches('-');
    let listed = ["show", "compile-info", "compile_info", "link-info", "link_info"].contains(&name);
    let families = ["showme", "show-compile-info", "show-link-info"];
    (listed || families.iter().any(|family| name.starts_with(family))).then_some(name)
}

/// Removes the arguments that `select` recognises, and returns what it made of the last.
fn take(arguments: &mut Vec<OsString>, select: impl Fn(&str) -> Option<&str>) -> Option<String> {
    let mut last = None;
    arguments.retain(|word| {
        word.to_str().and_then(&select).map(|found| last = Some(found.into())).is_none()
    });
    last
}

fn flag(name: &str, folder: &Path) -> OsString {
    [name.as_ref(), folder.as_os_str()].join(OsStr::new(""))
}

/// Quotes for a shell. `-I"a b"` is the form that CMake reads too.
fn quote(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "+,-./:=@_%".contains(c)) {
        return word.into();
    }
    let flags = ["-I", "-L", "-Wl,"];
    let flag = flags.into_iter().find(|flag| word.starts_with(flag)).unwrap_or_default();
    let escape = |c| "\"$\\`".contains(c).then_some('\\').into_iter().chain([c]);
    format!("{flag}\"{}\"", word[flag.len()..].chars().flat_map(escape).collect::<String>())
}
