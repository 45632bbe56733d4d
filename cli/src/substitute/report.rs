//! `farside info PROGRAM`: which ABI a program needs, and whether we lack anything of it.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, ExitCode};

use super::folder;
use super::program::Object;
use crate::{Result, answer, lookup};

/// The functions that are exported but only raise an error, without the `P` of profiling.
static REFUSED: &[u8] = farside_embed::generated!("refused.txt");

pub fn report(name: &OsStr) -> Result {
    let path = lookup::search(
        lookup::locate(name, None).as_os_str(),
        &env::var_os("PATH").unwrap_or_default(),
    );
    let path = path.ok_or_else(|| format!("{} was not found", name.display()))?;
    let program = Object::read(&path).map_err(|why| {
        format!(
            "{} is not an ELF program or library ({why}); for a script, name what it runs",
            path.display()
        )
    })?;

    // The loader lists what it would load and what it cannot resolve, and runs none of it.
    let folder = folder::find()?;
    let mut ldd = Command::new("ldd");
    ldd.arg("-r").arg(std::path::absolute(&path)?).env("LC_ALL", "C");
    super::audit(&mut ldd, &folder);
    let output = ldd.output().map_err(|why| format!("cannot run ldd: {why}"))?;
    let listing = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();

    let (mut objects, mut absent, mut unresolved) = (vec![program], Vec::new(), BTreeSet::new());
    for line in listing.lines().map(str::trim) {
        if let Some(library) = line.strip_suffix(" => not found") {
            absent.push(library);
        } else if let Some(rest) = line.strip_prefix("undefined symbol: ") {
            unresolved.extend(rest.split([',', '\t']).next());
        } else if let Some((library, _)) =
            line.rsplit(" => ").next().and_then(|it| it.rsplit_once(" (0x"))
        {
            let library = Path::new(library);
            objects.extend(Object::read(library).ok().filter(|_| !library.starts_with(&folder)));
        }
    }

    let mut abis = BTreeMap::<_, BTreeSet<&str>>::new();
    let mut missing = BTreeSet::new();
    for library in objects.iter().flat_map(|it| &it.needed) {
        if let Some(abi) = folder::abi_of(library) {
            abis.entry(abi).or_default().insert(library);
        } else if folder::is_another_abi(library) {
            missing.insert(library.as_str());
        }
    }
    let imports =
        BTreeSet::from_iter(objects.iter().flat_map(|it| &it.imports).map(String::as_str));
    missing.extend(imports.intersection(&unresolved));
    let refused = BTreeSet::from_iter(str::from_utf8(REFUSED)?.lines());
    let refused = imports.iter().copied().filter(|it| refused.contains(it.trim_start_matches('P')));

    let mut lines = vec![path.display().to_string()];
    let mut list = |label: &str, names: Vec<&str>| {
        lines.extend((!names.is_empty()).then(|| format!("  {label}: {}", names.join(", "))))
    };
    for (abi, libraries) in &abis {
        list(&format!("Needs {abi}"), libraries.iter().copied().collect());
    }
    list("Missing from Farside", missing.iter().copied().collect());
    list("Not implemented, so an error if it is called", refused.collect());
    list("Other libraries that were not found", absent.clone());
    let is_mixed = abis.keys().filter(|abi| !abi.ends_with("OpenSHMEM")).count() > 1;
    let verdict = match () {
        () if is_mixed => "Its parts were built for different MPIs, which cannot work.",
        () if !missing.is_empty() => "It cannot run on Farside as it is.",
        () if !absent.is_empty() => "It cannot start without those libraries.",
        () if abis.is_empty() => "It is linked to no MPI library, though it may load one later.",
        () => "Nothing is missing.",
    };
    answer(format!("{}\n  {verdict}", lines.join("\n")))?;
    let can_run = !is_mixed && missing.is_empty() && absent.is_empty();
    Ok(if can_run { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
