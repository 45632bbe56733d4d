//! The folder of the libraries that go by other MPIs' names.
//!
//! It is `lib/farside` of an installation. A command that was never installed writes one for itself.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, io};

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;

use crate::Result;
use crate::content::{Content, LIBRARY};

pub const AUDITOR: &str = "farside-audit.so";
const RUNTIME: &str = "libmpi_abi.so.1";

/// Those in `fallback` are loaded only where the real library is not found.
static FILES: [(&str, &[u8]); 5] = [
    (AUDITOR, farside_embed::generated!("peers/farside-audit.so")),
    ("libmpi.so.12", farside_embed::generated!("peers/libmpi.so.12")),
    ("libmpi.so.40", farside_embed::generated!("peers/libmpi.so.40")),
    ("liboshmem.so.40", farside_embed::generated!("peers/liboshmem.so.40")),
    ("fallback/libmpi_cxx.so.40", farside_embed::generated!("peers/libmpi_cxx.so.40")),
];

const LINKS: [(&str, &str); 9] = [
    (RUNTIME, "../libmpi_abi.so.1"),
    ("libmpich.so.12", "libmpi.so.12"),
    ("libmpifort.so.12", "libmpi.so.12"),
    ("libmpichfort.so.12", "libmpi.so.12"),
    ("libmpi_mpifh.so.40", "libmpi.so.40"),
    ("libmpi_usempi_ignore_tkr.so.40", "libmpi.so.40"),
    ("libmpi_usempif08.so.40", "libmpi.so.40"),
    ("fallback/libmpicxx.so.12", "libmpi_cxx.so.40"),
    ("fallback/libmpichcxx.so.12", "libmpi_cxx.so.40"),
];

/// A copy that no command has used for this long is deleted when another is written.
const UNUSED: Duration = Duration::from_secs(30 * 24 * 3600);

/// What `farside install` writes of it.
pub fn files<'a>() -> impl Iterator<Item = (String, Content<'a>)> {
    let files = FILES.iter().map(|&(name, bytes)| (name, Content::Program(bytes)));
    let links = LINKS.map(|(name, target)| (name, Content::Link(target)));
    files.chain(links).map(|(name, content)| (format!("lib/farside/{name}"), content))
}

/// The ABI of the library of this name, if we have it.
pub fn abi_of(library: &str) -> Option<&'static str> {
    let link = LINKS.iter().find(|&&(name, _)| name == library && name != RUNTIME);
    match link.map_or(library, |link| link.1) {
        RUNTIME => Some("the standard ABI"),
        "libmpi.so.12" => Some("MPICH's ABI"),
        "libmpi.so.40" => Some("Open MPI's ABI"),
        "liboshmem.so.40" => Some("Open MPI's ABI of OpenSHMEM"),
        _ => None,
    }
}

pub fn is_another_abi(library: &str) -> bool {
    let families = ["libmpi.so.", "libmpich.so.", "libmpi_abi.so.", "liboshmem.so."];
    families.iter().any(|it| library.starts_with(it)) && abi_of(library).is_none()
}

pub fn has_fallback(library: &str) -> bool {
    names().any(|name| name.strip_prefix("fallback/") == Some(library))
}

pub fn find() -> Result<PathBuf> {
    let ourselves = env::current_exe()?;
    let installed = ourselves.ancestors().nth(2).map(|prefix| prefix.join("lib/farside"));
    if let Some(folder) = installed.filter(|it| it.join(AUDITOR).exists() && can_be_listed(it)) {
        return Ok(folder);
    }
    let cache = env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let temporary = env::temp_dir().join(format!("farside-{}", geteuid().as_raw()));
    let mut failures = String::new();
    for place in cache.map(|it| it.join("farside/libraries")).into_iter().chain([temporary]) {
        match make_private(&place).and_then(|place| copy_in(&place)) {
            Ok(folder) => return Ok(folder),
            Err(why) => failures += &format!("cannot use {} ({why}); ", place.display()),
        }
    }
    Err(format!("{failures}run `farside install`, or set XDG_CACHE_HOME").into())
}

/// Whether the loader's variables can hold it: they have no way to quote.
fn can_be_listed(folder: &Path) -> bool {
    !folder.as_os_str().as_encoded_bytes().iter().any(|byte| b":;$".contains(byte))
}

/// Makes a folder from which code may run, and in which no other user can change anything.
fn make_private(place: &Path) -> Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(place)?;
    let found = fs::symlink_metadata(place)?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o022 != 0 {
        return Err("it is not a folder of this user alone".into());
    }
    let place = place.canonicalize()?;
    for above in place.ancestors().skip(1) {
        // Where the sticky bit is set, only its owner can rename an entry.
        let mode = above.metadata()?.mode();
        if mode & 0o022 != 0 && mode & 0o1000 == 0 {
            return Err(format!("other users can write to {}", above.display()).into());
        }
    }
    if statvfs(&place)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err("it is mounted noexec".into());
    }
    if can_be_listed(&place) { Ok(place) } else { Err("its path has `:`, `;` or `$`".into()) }
}

/// This build's copy in `place`. It appears whole or not at all, since many ranks may race here.
fn copy_in(place: &Path) -> Result<PathBuf> {
    let build = fs::metadata("/proc/self/exe")?;
    let mut hasher = DefaultHasher::new();
    (env::current_exe()?, build.len(), build.mtime(), build.mtime_nsec()).hash(&mut hasher);
    let copy = place.join(format!("{:016x}", hasher.finish()));
    let folder = copy.join("farside");
    // A cleaner of temporary files may have taken some of it.
    let is_whole = || names().all(|name| folder.join(name).exists());
    if !is_whole() {
        prune(place);
        let draft = tempfile::tempdir_in(place)?;
        write(draft.path())?;
        if fs::rename(draft.path(), &copy).is_err() && !is_whole() {
            fs::remove_dir_all(&copy)?;
            fs::rename(draft.path(), &copy)?;
        }
    }
    _ = File::open(&copy).and_then(|it| it.set_modified(SystemTime::now()));
    Ok(folder)
}

fn names() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|it| it.0).chain(LINKS.map(|it| it.0))
}

/// Lays `lib` out as an installation does.
fn write(lib: &Path) -> io::Result<()> {
    let folder = lib.join("farside");
    DirBuilder::new().recursive(true).mode(0o700).create(folder.join("fallback"))?;
    fs::write(lib.join(RUNTIME), LIBRARY)?;
    FILES.iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes))?;
    LINKS.iter().try_for_each(|(name, target)| symlink(target, folder.join(name)))
}

fn prune(place: &Path) {
    for entry in fs::read_dir(place).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|it| it.modified()).map(|used| used.elapsed());
        if matches!(age, Ok(Ok(age)) if age > UNUSED) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}
