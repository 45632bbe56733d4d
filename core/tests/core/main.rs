//! Groups, datatypes and kernels against naive models.

mod datatype_cases;
mod datatype_properties;
mod group;
mod kernels;

use proptest::test_runner::{Config, RngSeed};

/// The same `cases` on every run, or ten times as many with `FULL_MATRIX=1`.
fn seeded(cases: u32) -> Config {
    let full = std::env::var_os("FULL_MATRIX").is_some_and(|value| value == "1");
    Config {
        cases: if full { 10 * cases } else { cases },
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
