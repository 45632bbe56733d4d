//! libfabric's types, its few exported functions, and calls through its tables.

mod generated;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use farside_core::{Result, ensure};

use crate::library::{Library, preserving_signals};
pub(super) use generated::*;

/// The newest release whose behaviour we know, and the oldest that has the same structures. Providers
/// withhold features from callers that ask for an old one: below 1.18, `efa` may not use RDMA.
const NEWEST: u32 = version(2, 6);
const OLDEST: u32 = version(1, 9);

pub(super) const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;

const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// The library's exported functions. All others are reached through an object.
pub(super) struct Api {
    release: u32,
    getinfo: unsafe extern "C" fn(
        u32,
        *const c_char,
        *const c_char,
        u64,
        *const fi_info,
        *mut *mut fi_info,
    ) -> c_int,
    freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Api {
    /// Loads the library, once.
    pub(super) fn get() -> Result<&'static Self> {
        static API: OnceLock<Result<Api>> = OnceLock::new();
        API.get_or_init(|| preserving_signals(Self::load)).as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        let library = Library::load("libfabric.so.1", "libfabric (libfabric1 on Debian)")?;
        // SAFETY: the signatures are those of rdma/fabric.h, at the symbol versions of its release.
        unsafe {
            let release = library.symbol::<unsafe extern "C" fn() -> u32>(c"fi_version")?();
            ensure!(release >= OLDEST, Other, "libfabric is older than 1.9; install a newer one");
            Ok(Self {
                release,
                getinfo: library.versioned(c"fi_getinfo", c"FABRIC_1.3")?,
                freeinfo: library.versioned(c"fi_freeinfo", c"FABRIC_1.3")?,
                fabric: library.versioned(c"fi_fabric", c"FABRIC_1.1")?,
                strerror: library.symbol(c"fi_strerror")?,
            })
        }
    }

    /// The installed release, such as `1.17`.
    pub(super) fn release(&self) -> String {
        format!("{}.{}", self.release >> 16, self.release & 0xffff)
    }

    /// The name of the provider that runs over TCP with no other on top, if this release has one.
    pub(super) fn plain_tcp(&self) -> Option<&'static CStr> {
        match self.release.cmp(&version(1, 17)) {
            Ordering::Less => None,
            Ordering::Equal => Some(c"net"),
            Ordering::Greater => Some(c"tcp"),
        }
    }

    /// What the providers offer that fits `hints`, best first.
    ///
    /// # Safety
    /// The pointers in `hints` are valid or null.
    pub(super) unsafe fn offers(&'static self, hints: &fi_info) -> Result<Offers, Code> {
        let (version, mut first) = (self.release.min(NEWEST), ptr::null_mut());
        // SAFETY: the caller vouches for `hints`; the rest may be null.
        let code =
            unsafe { (self.getinfo)(version, ptr::null(), ptr::null(), 0, hints, &mut first) };
        match Code::check(code as isize) {
            Err(code) if !code.is(FI_ENODATA) => Err(code),
            _ => Ok(Offers { api: self, first }),
        }
    }
}

/// A list from `fi_getinfo`.
pub(super) struct Offers {
    api: &'static Api,
    first: *mut fi_info,
}

impl Offers {
    pub(super) fn iter(&self) -> impl Iterator<Item = NonNull<fi_info>> {
        // SAFETY: each entry lives as long as the list.
        let next = |info: &NonNull<fi_info>| NonNull::new(unsafe { info.as_ref() }.next);
        std::iter::successors(NonNull::new(self.first), next)
    }
}

impl Drop for Offers {
    fn drop(&mut self) {
        if !self.first.is_null() {
            // SAFETY: the list is ours, and objects keep copies of what they need from it.
            unsafe { (self.api.freeinfo)(self.first) };
        }
    }
}

/// One of libfabric's error numbers, which include the system's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Code(pub c_int);

impl Code {
    /// Splits a call's return value into a count or an error.
    pub(super) fn check(returned: isize) -> Result<usize, Self> {
        usize::try_from(returned).map_err(|_| Self(-returned as c_int))
    }

    pub(super) fn is(self, number: u32) -> bool {
        self.0 == number as c_int
    }
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let api = Api::get().map_err(|_| std::fmt::Error)?;
        // SAFETY: `fi_strerror` takes any number and returns a string.
        f.write_str(&unsafe { text((api.strerror)(self.0)) })
    }
}

/// A copy of a C string.
///
/// # Safety
/// `string` is null or terminated.
pub(super) unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: as the caller vouches.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into()
}

/// Calls an entry of one of an [`Object`]'s tables, as the headers' inline functions do, passing the
/// object first. It is unsafe, and yields a `Result<usize, Code>`.
macro_rules! call {
    ($object:expr, $($table:ident).+ => $entry:ident($($argument:expr),* $(,)?)) => {{
        let object = $object.as_ptr();
        match (*(*object).$($table).+).$entry {
            Some(entry) => Code::check(entry(object.cast(), $($argument),*) as isize),
            None => Err(Code(libc::ENOSYS)),
        }
    }};
}
pub(super) use call;

/// An open `fid_*` structure, closed by dropping it.
pub(super) struct Object<T>(NonNull<T>);

// SAFETY: objects belong to no thread, and every call on them is made under their domain's lock.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// Takes the object that `open` stores.
    ///
    /// # Safety
    /// `T` begins with a `fid`, and is open if `open` succeeds.
    pub(super) unsafe fn open(
        open: impl FnOnce(*mut *mut T) -> Result<usize, Code>,
    ) -> Result<Self, Code> {
        let mut object = ptr::null_mut();
        open(&mut object)?;
        NonNull::new(object).map(Self).ok_or(Code(libc::EINVAL))
    }

    pub(super) fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub(super) fn fid(&self) -> *mut fid {
        self.as_ptr().cast()
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and begins with a `fid`. A refusal only leaks it.
        let _ = unsafe { call!(self.0.cast::<fid>(), ops => close()) };
    }
}
