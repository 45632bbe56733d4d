//! Spawning and names in PMIx.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::ptr;

use farside_core::{Result, error};

use super::{Pmix, c_key, own, sys};
use crate::launch::pmi_wire::encode;
use crate::launch::{Parent, Program, Services};

/// The variable in which a spawned job finds its [`Parent`].
pub const PARENT_VARIABLE: &str = "PMI_FARSIDE_PARENT";

/// Strings as C takes a list of them.
struct List {
    _strings: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl List {
    fn new(strings: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let c_string = |text: &OsStr| CString::new(text.as_encoded_bytes()).unwrap_or_default();
        let strings = Vec::from_iter(strings.into_iter().map(|it| c_string(it.as_ref())));
        let pointers = strings.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
        Self { _strings: strings, pointers }
    }

    fn first(&self) -> *const c_char {
        self.pointers[0]
    }
}

/// A directive that borrows the first of `value`.
fn directive(key: &str, value: &List) -> Result<sys::Info> {
    let data = sys::Data { string: value.first().cast_mut() };
    Ok(sys::Info { key: c_key(key)?, flags: 0, value: sys::Value { kind: sys::STRING, data } })
}

fn key_of(service: &[u8]) -> String {
    own(&encode(service))
}

impl Services for Pmix {
    fn spawn(&self, programs: &[Program], parent: Parent) -> Result<usize> {
        // Children get the launcher's environment, which lacks what was set for our ranks alone.
        let passed = ["FARSIDE_", "LD_AUDIT", "LD_LIBRARY_PATH", "GLIBC_TUNABLES"];
        let is_passed = |name: &OsStr| {
            passed.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
        };
        let variables = std::env::vars_os().filter(|(name, _)| is_passed(name));
        let variables = variables.chain([(PARENT_VARIABLE.into(), parent.to_string().into())]);
        let environment =
            List::new(variables.map(|(name, value)| [name, value].join("=".as_ref())));
        let lists = Vec::from_iter(programs.iter().map(|it| {
            let words =
                [it.executable.as_os_str()].into_iter().chain(it.arguments.iter().map(|it| &**it));
            [List::new(words), List::new([&it.folder]), List::new(&it.host)]
        }));
        let hosts = lists
            .iter()
            .map(|[.., host]| directive(sys::HOST, host))
            .collect::<Result<Vec<_>>>()?;
        let apps =
            Vec::from_iter(programs.iter().zip(&lists).zip(&hosts).map(|((it, lists), host)| {
                let [words, folder, _] = lists;
                sys::App {
                    cmd: words.first(),
                    argv: words.pointers.as_ptr(),
                    env: environment.pointers.as_ptr(),
                    cwd: folder.first(),
                    maxprocs: it.ranks as _,
                    info: it.host.as_ref().map_or(ptr::null(), |_| host),
                    ninfo: it.host.is_some().into(),
                }
            }));
        // SAFETY: all that the programs point to outlives the call, and there is room for a job's name.
        let status = unsafe {
            (self.pmix.PMIx_Spawn)(ptr::null(), 0, apps.as_ptr(), apps.len(), [0; 256].as_mut_ptr())
        };
        self.check("PMIx_Spawn", status).map(|()| 0).map_err(|cause| error!(Spawn, "{cause}"))
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        let port = List::new([&*String::from_utf8_lossy(port)]);
        // SAFETY: there is one entry, and its value outlives the call.
        let status = unsafe { (self.pmix.PMIx_Publish)(&directive(&key_of(service), &port)?, 1) };
        self.check("PMIx_Publish", status).map_err(|cause| error!(Name, "{cause}"))
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        // PMIx withdraws a name that it does not have without complaint.
        self.look_up(service)?;
        let keys = List::new([key_of(service)]);
        // SAFETY: the list of keys ends with a null, and that of directives is empty.
        let status = unsafe { (self.pmix.PMIx_Unpublish)(keys.pointers.as_ptr(), ptr::null(), 0) };
        self.check("PMIx_Unpublish", status).map_err(|cause| error!(Name, "{cause}"))
    }

    fn look_up(&self, service: &[u8]) -> Result<Vec<u8>> {
        let value = sys::Value { kind: 0, data: sys::Data { uint32: 0 } };
        let mut found = sys::Published { proc: self.me, key: c_key(&key_of(service))?, value };
        // SAFETY: there is one entry to fill in. A string that it gets is ours, and from `malloc`.
        unsafe {
            let status = (self.pmix.PMIx_Lookup)(&mut found, 1, ptr::null(), 0);
            if status != sys::SUCCESS || found.value.kind != sys::STRING {
                return Err(error!(Name, "`{}` is not published", service.escape_ascii()));
            }
            let port = CStr::from_ptr(found.value.data.string).to_bytes().into();
            libc::free(found.value.data.string.cast());
            Ok(port)
        }
    }
}
