//! Digests the sources that define what ranks say to each other, so that two builds from different
//! commits of one version refuse each other. A published crate has only its own sources to digest,
//! and relies on its version for the rest.

use std::path::{Path, PathBuf};
use std::{fs, io};

fn main() -> io::Result<()> {
    let folders = ["../core/src", "../fabrics/src", "src", "../collectives/src"].map(Path::new);
    let mut digest = 0xcbf2_9ce4_8422_2325;
    for folder in folders.into_iter().filter(|folder| folder.is_dir()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        digest = fold(digest, folder)?;
    }
    println!("cargo::rustc-env=PROTOCOL_DIGEST={digest:016x}");
    Ok(())
}

/// FNV-1a over the Rust files below `path`. Unlike the standard hasher, it never changes.
fn fold(digest: u64, path: &Path) -> io::Result<u64> {
    if path.is_dir() {
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut entries = entries.collect::<io::Result<Vec<PathBuf>>>()?;
        entries.sort();
        return entries.iter().try_fold(digest, |digest, entry| fold(digest, entry));
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Ok(digest);
    }
    let step = |digest: u64, byte: u8| (digest ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    Ok(fs::read(path)?.into_iter().fold(digest, step))
}
