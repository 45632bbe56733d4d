//! What the fuzz targets share.

mod guarded;
mod pair;

use std::fs;
use std::path::Path;

pub use guarded::Guarded;
pub use pair::{MAX_PACKET, Pair};

/// Adds well-formed inputs to the corpus of `target`, before libFuzzer reads it. They are made by
/// the code of the day, so they follow any change of format.
pub fn sow<S: AsRef<[u8]>>(target: &str, seeds: impl IntoIterator<Item = S>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (index, seed) in seeds.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).unwrap();
    }
}
