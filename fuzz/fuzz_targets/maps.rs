//! The kernel's list of a process's mappings, in which a file's name may be anything.

#![no_main]

use farside_fabrics::shm::Mapping;
use farside_fuzz::sow;

fn seeds() -> Vec<Vec<u8>> {
    let text =
        "7f00-7f80 rw-s 00001000 00:01 77   /memfd:a b (deleted)\nRss: 4 kB\nVmFlags: rd wr\n";
    assert_eq!(Mapping::parse_all(text).len(), 1);
    vec![text.into(), std::fs::read("/proc/self/maps").unwrap()]
}

libfuzzer_sys::fuzz_target!(init: sow("maps", seeds()), |input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    let all = Mapping::parse_all(&text);
    assert!(all.is_sorted_by(|one, next| one.addresses.end <= next.addresses.start));
    assert!(all.iter().all(|it| !it.addresses.is_empty() && text.contains(&it.path)));
});
