//! A host file, a config file or the value of an option of `mpiexec`.

#![no_main]

use farside_fuzz::sow;
use farside_launcher::{Placement, syntax};

const SEEDS: [&str; 7] = [
    "a:2\nb slots=3 max_slots=4 # c\n",
    "-n 2 a 'b c' \\\n d : e\n-np 1 \"f\"",
    "ppr:2:socket:PE=4:hwtcpus",
    "core:2:overload-allowed",
    "user:0+2,1",
    "0-3,8",
    "out.%r.%h%%",
];

libfuzzer_sys::fuzz_target!(init: sow("mpiexec", SEEDS), |input: &[u8]| {
    let (hosts, words) = (syntax::host_file(input), syntax::config_file(input));
    assert!(hosts.iter().flatten().all(|host| host.slots > 0));
    let Ok(text) = str::from_utf8(input) else { return };

    if !text.starts_with('\u{feff}') && !text.contains('\r') {
        let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(syntax::host_file(from_windows.as_bytes()), hosts);
        assert_eq!(syntax::config_file(from_windows.as_bytes()), words);
    }
    assert_eq!(syntax::expand(&text.replace('%', "%%"), 0, "", 0), text);
    _ = (syntax::host_list(text), syntax::cpu_list(text));
    let mut placement = Placement::default();
    _ = (placement.bind_to(text), placement.map_by(text));
    let group = placement.map.map(|(_, group)| group);
    assert!(![group, placement.ranks_per_object, placement.cores_per_rank].contains(&Some(0)));
});
