//! A datagram for a rank's verbs port. Only a hello with the job's secret may get in.

#![no_main]

use farside_fabrics::Secret;
use farside_fabrics::net::admit_hello;
use farside_fuzz::sow;

const SECRET: Secret = *b"the job's secret";
const RANK: usize = 0;
const SIZE: usize = 3;

/// The secret and zeros, at every likely length. One is a hello from rank 0 to itself.
fn seeds() -> Vec<Vec<u8>> {
    let seeds = Vec::from_iter((0..80).step_by(4).map(|len| [&SECRET[..], &vec![0; len]].concat()));
    assert!(seeds.iter().any(|seed| admit_hello(seed, SECRET, RANK, SIZE).is_some()));
    seeds
}

libfuzzer_sys::fuzz_target!(init: sow("handshake", seeds()), |input: &[u8]| {
    if let Some(sender) = admit_hello(input, SECRET, RANK, SIZE) {
        assert!(input.starts_with(&SECRET) && sender < SIZE);
        assert_eq!(admit_hello(input, SECRET, RANK + 1, SIZE), None, "it was for one rank");
    }
});
