//! The part of PMIx's C interface that we use. It has been stable since PMIx 2.

#![allow(non_snake_case, reason = "the names are the library's")]

use std::ffi::{c_char, c_int};

pub const SUCCESS: c_int = 0;
pub const RANK_WILDCARD: u32 = u32::MAX - 1;
pub const GLOBAL: u8 = 3;

pub const BOOL: u16 = 1;
pub const STRING: u16 = 3;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;

pub const APPNUM: &str = "pmix.appnum";
pub const COLLECT_DATA: &str = "pmix.collect";
pub const HOSTNAME: &str = "pmix.hname";
pub const JOB_SIZE: &str = "pmix.job.size";
pub const NODEID: &str = "pmix.nodeid";

pub const UNIVERSE_SIZE: &str = "pmix.univ.size";
pub const HOST: &str = "pmix.host";

pub type Key = [u8; 512];

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Proc {
    pub nspace: [u8; 256],
    pub rank: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ByteObject {
    pub bytes: *mut u8,
    pub size: usize,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub string: *mut c_char,
    pub uint32: u32,
    pub bo: ByteObject,
    widest: [usize; 3],
}

#[repr(C)]
pub struct Value {
    pub kind: u16,
    pub data: Data,
}

#[repr(C)]
pub struct Info {
    pub key: Key,
    pub flags: u32,
    pub value: Value,
}

#[repr(C)]
pub struct App {
    pub cmd: *const c_char,
    pub argv: *const *const c_char,
    pub env: *const *const c_char,
    pub cwd: *const c_char,
    pub maxprocs: c_int,
    pub info: *const Info,
    pub ninfo: usize,
}

#[repr(C)]
pub struct Published {
    pub proc: Proc,
    pub key: Key,
    pub value: Value,
}

crate::library::functions! {
    pub struct Api;
    PMIx_Init(*mut Proc, *mut Info, usize) -> c_int;
    PMIx_Finalize(*const Info, usize) -> c_int;
    PMIx_Abort(c_int, *const c_char, *mut Proc, usize) -> c_int;
    PMIx_Put(u8, *const Key, *mut Value) -> c_int;
    PMIx_Commit() -> c_int;
    PMIx_Fence(*const Proc, usize, *const Info, usize) -> c_int;
    PMIx_Get(*const Proc, *const Key, *const Info, usize, *mut *mut Value) -> c_int;
    PMIx_Spawn(*const Info, usize, *const App, usize, *mut u8) -> c_int;
    PMIx_Publish(*const Info, usize) -> c_int;
    PMIx_Unpublish(*const *const c_char, *const Info, usize) -> c_int;
    PMIx_Lookup(*mut Published, usize, *const Info, usize) -> c_int;
    PMIx_Error_string(c_int) -> *const c_char;
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn declarations_match_the_installed_header() {
        let flags = Command::new("pkg-config").args(["--cflags", "pmix"]).output();
        let Some(flags) = flags.ok().filter(|flags| flags.status.success()) else {
            assert!(std::env::var_os("CI").is_none(), "pkg-config does not find pmix");
            return eprintln!("skipped: pkg-config does not find pmix");
        };
        let numbers = [
            ("PMIX_SUCCESS", SUCCESS as usize),
            ("PMIX_RANK_WILDCARD", RANK_WILDCARD as usize),
            ("PMIX_GLOBAL", GLOBAL.into()),
            ("PMIX_BOOL", BOOL.into()),
            ("PMIX_STRING", STRING.into()),
            ("PMIX_UINT32", UINT32.into()),
            ("PMIX_BYTE_OBJECT", BYTE_OBJECT.into()),
            ("sizeof(pmix_scope_t)", size_of_val(&GLOBAL)),
            ("sizeof(pmix_data_type_t)", size_of_val(&BOOL)),
            ("sizeof(pmix_key_t)", size_of::<Key>()),
            ("sizeof(pmix_proc_t)", size_of::<Proc>()),
            ("sizeof(pmix_value_t)", size_of::<Value>()),
            ("sizeof(pmix_info_t)", size_of::<Info>()),
            ("offsetof(pmix_proc_t, rank)", offset_of!(Proc, rank)),
            ("offsetof(pmix_byte_object_t, size)", offset_of!(ByteObject, size)),
            ("offsetof(pmix_value_t, data)", offset_of!(Value, data)),
            ("offsetof(pmix_info_t, flags)", offset_of!(Info, flags)),
            ("offsetof(pmix_info_t, value)", offset_of!(Info, value)),
        ];
        let keys = [
            ("PMIX_APPNUM", APPNUM),
            ("PMIX_COLLECT_DATA", COLLECT_DATA),
            ("PMIX_HOSTNAME", HOSTNAME),
            ("PMIX_JOB_SIZE", JOB_SIZE),
            ("PMIX_NODEID", NODEID),
        ];
        let mut compiler = Command::new("cc")
            .args(String::from_utf8_lossy(&flags.stdout).split_whitespace())
            .args(["-fsyntax-only", "-include", "stddef.h", "-include", "pmix.h", "-xc", "-"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let source = compiler.stdin.as_mut().unwrap();
        for (c, ours) in numbers {
            writeln!(source, "_Static_assert(({c}) == {ours}, {c:?});").unwrap();
        }
        for (c, ours) in keys {
            writeln!(source, "_Static_assert(!__builtin_strcmp({c}, {ours:?}), {c:?});").unwrap();
        }
        assert!(compiler.wait().unwrap().success());
    }
}
