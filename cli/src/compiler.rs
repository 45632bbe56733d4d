//! The compiler wrappers. They answer the queries of both MPICH's and Open MPI's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::{Result, VERSION, answer, instrument, modules};

/// With any of these, the compiler stops before it links.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

struct Language {
    /// The default is the first of these that is installed.
    compilers: &'static [&'static str],
    /// The options that name another compiler. The variables do too, in order of precedence.
    options: &'static [&'static str],
    variables: &'static [&'static str],
    has_modules: bool,
}

const C: Language = Language {
    compilers: &["cc"],
    options: &["-cc="],
    variables: &["MPICH_CC", "OMPI_CC"],
    has_modules: false,
};

const CXX: Language = Language {
    compilers: &["c++"],
    options: &["-cxx="],
    variables: &["MPICH_CXX", "OMPI_CXX"],
    has_modules: false,
};

const FORTRAN: Language = Language {
    compilers: &["gfortran", "flang", "flang-new"],
    options: &["-fc=", "-f90=", "-f77="],
    variables: &["MPICH_FC", "OMPI_FC", "MPICH_F90", "MPICH_F77"],
    has_modules: true,
};

pub fn c(arguments: Vec<OsString>) -> Result {
    wrap(&C, arguments)
}

pub fn cxx(arguments: Vec<OsString>) -> Result {
    wrap(&CXX, arguments)
}

pub fn fortran(arguments: Vec<OsString>) -> Result {
    wrap(&FORTRAN, arguments)
}

/// Makes the modules for `mpi-fort.pc`, with the compiler that `mpifort` would run if there is one.
pub fn make_default_modules(prefix: &Path) -> Result<()> {
    let command = FORTRAN.compiler(&mut Vec::new());
    let Ok(compiler) = modules::Compiler::identify(&command) else { return Ok(()) };
    modules::offer_as_default(prefix, &compiler.modules(prefix)?);
    Ok(())
}

impl Language {
    /// The command's words. The options that name one are taken out of `arguments`.
    fn compiler(&self, arguments: &mut Vec<OsString>) -> Vec<OsString> {
        let chosen =
            take(arguments, |word| self.options.iter().find_map(|it| word.strip_prefix(it)));
        let from_environment = self.variables.iter().filter_map(|name| env::var(name).ok());
        let chosen = chosen.into_iter().chain(from_environment).find(|it| !it.trim().is_empty());
        let path = env::var_os("PATH").unwrap_or_default();
        let is_installed = |name: &&str| env::split_paths(&path).any(|it| it.join(name).is_file());
        let default =
            || self.compilers.iter().copied().find(is_installed).unwrap_or(self.compilers[0]);
        chosen.as_deref().unwrap_or_else(|| default()).split_whitespace().map(Into::into).collect()
    }
}

fn wrap(language: &Language, mut arguments: Vec<OsString>) -> Result {
    let ourselves = env::current_exe()?;
    let prefix = ourselves.ancestors().nth(2).unwrap_or(Path::new("/"));
    let lib = prefix.join("lib");
    let compiler = language.compiler(&mut arguments);
    let (mut includes, mut folders) = (vec![prefix.join("include")], vec![lib.clone()]);
    let (mut libraries, mut options) = (vec!["mpi_abi"], Vec::new());
    if language.has_modules {
        let compiler = modules::Compiler::identify(&compiler)?;
        let modules = compiler.modules(prefix)?;
        modules::offer_as_default(prefix, &modules);
        // First, in case another MPI has left its modules in `include`.
        includes.insert(0, modules.clone());
        folders.push(modules);
        libraries.insert(0, modules::LIBRARY);
        options.extend(compiler.flags().map(OsString::from));
    }
    let is_checked = take(&mut arguments, |word| (word == "--check").then_some(word)).is_some();
    if is_checked {
        options.extend(instrument::compile_flags(&compiler, language.has_modules, prefix)?);
        libraries.insert(0, instrument::LIBRARY);
    }
    let compile = Vec::from_iter(includes.iter().map(|it| flag("-I", it)).chain(options));
    let mut link = Vec::from_iter(folders.iter().map(|it| flag("-L", it)));
    // With RUNPATH instead of RPATH, LD_LIBRARY_PATH can still choose another MPI library.
    link.extend([flag("-Wl,-rpath,", &lib), "-Wl,--enable-new-dtags".into()]);
    link.extend(is_checked.then(instrument::link_flag));
    link.extend(libraries.iter().map(|it| format!("-l{it}").into()));

    let query = take(&mut arguments, as_query);
    let has_input =
        arguments.iter().any(|word| word == "-" || !word.as_encoded_bytes().starts_with(b"-"));
    let stops_early = arguments.iter().any(|word| NO_LINK.iter().any(|flag| word == flag));
    let links = !stops_early && (has_input || query.is_some());
    let line =
        |links| [&compiler[..], &compile, &arguments, if links { &link[..] } else { &[] }].concat();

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
        Some("showme:compile" | "show-compile-info") => compile,
        Some("showme:link" | "show-link-info") => link,
        Some("showme:incdirs") => includes.into_iter().map(Into::into).collect(),
        Some("showme:libdirs") => folders.into_iter().map(Into::into).collect(),
        Some("showme:libs") => libraries.into_iter().map(Into::into).collect(),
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
