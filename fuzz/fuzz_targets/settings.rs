//! One `NAME=value` of the environment.

#![no_main]

#[path = "../../collectives/src/algorithms.rs"]
#[allow(
    dead_code,
    reason = "only its parser is fuzzed, and the rest of the crate is slow to build"
)]
mod algorithms;

use farside_core::Settings;
use farside_core::settings::{TABLE, warn_if_unknown};
use farside_fuzz::sow;

fn seeds() -> impl Iterator<Item = String> {
    let values = |row: &'static farside_core::settings::Setting| {
        let values = [row.default, " 1.5 GiB", "On", "2e3ms", "bcast=tree, allreduce = ring"];
        values.map(|value| format!("{}={value}", row.name))
    };
    TABLE.iter().flat_map(values)
}

libfuzzer_sys::fuzz_target!(init: sow("settings", seeds()), |input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    let (name, value) = text.split_once('=').unwrap_or((&text, ""));
    let is_known = TABLE.iter().any(|row| row.name == name);
    // Suggestions take most of the time, and the name alone decides them.
    if value.is_empty() {
        assert_eq!(warn_if_unknown(name).is_none(), is_known);
    }

    let read = |value: &str| {
        let settings = Settings::from_vars([(name, value)])?;
        algorithms::Forced::parse(settings.algorithms.as_deref().unwrap_or(""))
    };
    let outcome = read(value);
    if let Err(error) = &outcome {
        assert!(is_known && error.to_string().contains(name), "{error}");
    }
    let sloppy = format!(" {}\t", value.to_ascii_uppercase());
    assert_eq!(read(&sloppy).is_ok(), outcome.is_ok(), "case or spaces mattered");
});
