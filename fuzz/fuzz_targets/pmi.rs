//! A launcher's reply, and the values and process mappings that replies carry.

#![no_main]

use farside_fabrics::launch::pmi_wire::{Reply, decode, encode, is_whole, parse_mapping};
use farside_fuzz::sow;

const SEEDS: [&str; 6] = [
    "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024\n",
    "cmd=get_result rc=-1 msg=key_not_found\n",
    "cmd=get_result rc=0 value=00ff7f.\n",
    "cmd=get_result value=(vector,(0,4,2))\n",
    "cmd=get_result value=(vector,(0,1,3),(1,2,4294967295))\n",
    "cmd=get_result value=(vector,[(0,1,2),1]x2,2)\n",
];

libfuzzer_sys::fuzz_target!(init: sow("pmi", SEEDS), |line: &[u8]| {
    assert_eq!(decode(&encode(line)).unwrap(), line);
    let Ok(reply) = Reply::parse(line) else { return };
    _ = reply.field::<usize>("vallen_max");
    let Ok(value) = reply.expect("get_result").and_then(|it| it.field::<String>("value")) else {
        return;
    };
    if let Some(bytes) = decode(&value) {
        assert!(is_whole(&value) && encode(&bytes).eq_ignore_ascii_case(&value));
    }
    // Ranks judge a mapping by its first rank, and must then all find it usable.
    let is_usable = parse_mapping(&value, 1).is_some();
    for ranks in [2, 7, 40] {
        let placement = parse_mapping(&value, ranks);
        assert_eq!(placement.is_some(), is_usable);
        if let Some(placement) = placement {
            let met = (0..ranks).map(|rank| placement.of(rank)).fold(0, |met, machine| {
                assert!(machine <= met, "machines are numbered in the order of their first ranks");
                met.max(machine + 1)
            });
            assert_eq!(met, placement.places());
        }
    }
});
