//! Words that stand for what all ranks must pass alike.

use std::any::type_name;
use std::hash::{DefaultHasher, Hash, Hasher};

/// The same on every rank for equal values.
pub(crate) fn of(value: impl Hash) -> usize {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish() as usize
}

/// A type's size, alignment and name. The name leaves out paths, which differ between the programs
/// of one job.
pub(crate) fn of_type<T>() -> usize {
    let is_punctuation = |letter: char| !letter.is_alphanumeric() && !"_:".contains(letter);
    let paths = type_name::<T>().split_inclusive(is_punctuation);
    let name = String::from_iter(paths.filter_map(|path| path.rsplit(':').next()));
    of((size_of::<T>(), align_of::<T>(), name))
}
