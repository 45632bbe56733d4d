//! What passes between jobs: a request to the launcher, a port's name, a parent's, and lists of fields.

#![no_main]

use farside_core::fields;
use farside_fuzz::sow;
use farside_launcher::pmi::{Family, Server};
use farside_rma::jobs::{Parent, PortName};

const SEEDS: [&str; 5] = [
    "farside:1f-2e@127.0.0.1:80",
    "machine,farside:0-ff@[::1]:9",
    "\x02\0\0\0ab",
    "cmd=init pmi_version=1\ncmd=publish_name service=a port=b\ncmd=farside_running rank=1\n",
    "mcmd=spawn\nnprocs=2\nexecname=a\ntotspawns=1\nargcnt=1\narg1=%0a\npreput_num=0\ninfo_num=0\nendcmd\n",
];

libfuzzer_sys::fuzz_target!(init: sow("jobs", SEEDS), |bytes: &[u8]| {
    let mut server = Server::new([0, 0].into_iter(), Default::default());
    if let Ok(Some(spawn)) = server.serve(0, bytes, &mut Family::default()) {
        assert!(!spawn.programs.is_empty() && spawn.programs.iter().all(|it| it.ranks > 0));
    }
    let text = String::from_utf8_lossy(bytes);
    if let Some(name) = PortName::parse(&text) {
        assert!(PortName::parse(&name.to_string()) == Some(name));
    }
    if let Some(parent) = Parent::parse(&text) {
        assert!(Parent::parse(&parent.to_string()).unwrap().port == parent.port);
    }
    if let Some(all) = fields::split(bytes) {
        assert_eq!(fields::join(all), bytes);
    }
});
