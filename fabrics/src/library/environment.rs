//! Environment variables that only the network libraries see.
//!
//! Those libraries take many settings from `getenv` alone, and some call `setenv` themselves.
//! Changing the process's environment would race with every thread that reads it. So their imports
//! of both functions are bound to a private table, which falls back on the real environment.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, io, slice};

use libc::{Elf64_Rela, Elf64_Sym, dl_phdr_info};
use parking_lot::Mutex;
use rustix::mm::{MprotectFlags, mprotect};

/// How the file names of those libraries begin.
const LIBRARIES: [&str; 5] = ["libcxi", "libfabric", "libibverbs", "libpsm", "libucs"];

/// Values are never freed, since callers of `getenv` keep pointers to them.
static VARIABLES: Mutex<BTreeMap<CString, &CStr>> = Mutex::new(BTreeMap::new());

/// Gives the libraries each of these variables, unless the user has set it.
pub(crate) fn set_defaults(defaults: &[(&str, &str)]) {
    let c_string = |text| CString::new(text).expect("a setting holds no zero");
    for &(name, value) in defaults.iter().filter(|(name, _)| env::var_os(name).is_none()) {
        set(&c_string(name), &c_string(value));
    }
}

fn set(name: &CStr, value: &CStr) {
    let mut variables = VARIABLES.lock();
    if variables.get(name) != Some(&value) {
        variables.insert(name.into(), Box::leak(value.into()));
    }
}

unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: the caller passes a C string, as it would to the C library.
    unsafe {
        let private = VARIABLES.lock().get(CStr::from_ptr(name)).copied();
        private.map_or_else(|| libc::getenv(name).cast_const(), CStr::as_ptr)
    }
}

unsafe extern "C" fn setenv(name: *const c_char, value: *const c_char, overwrite: c_int) -> c_int {
    // SAFETY: the caller passes C strings, as it would to the C library.
    unsafe {
        if overwrite != 0 || getenv(name).is_null() {
            set(CStr::from_ptr(name), CStr::from_ptr(value));
        }
    }
    0
}

/// Binds the imports of those [`LIBRARIES`] that are loaded to the private table.
pub(super) fn redirect_imports() -> io::Result<()> {
    unsafe extern "C" fn visit(object: *mut dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object that stays loaded during this call.
        unsafe {
            let path = CStr::from_ptr((*object).dlpi_name).to_string_lossy();
            let file = path.rsplit('/').next().unwrap_or_default();
            let is_listed = LIBRARIES.iter().any(|start| file.starts_with(start));
            if is_listed { redirect(&*object).err().map_or(0, |it| it.raw_os_error()) } else { 0 }
        }
    }
    // SAFETY: the callback ignores its data. The loader's lock lets one thread at a time into it.
    match unsafe { libc::dl_iterate_phdr(Some(visit), std::ptr::null_mut()) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// Rewrites the entries for `getenv` and `setenv` in an object's global offset table.
///
/// # Safety
/// The object is loaded.
unsafe fn redirect(object: &dl_phdr_info) -> rustix::io::Result<()> {
    // Tags of the dynamic section, from elf.h.
    const DT_STRTAB: usize = 5;
    const DT_SYMTAB: usize = 6;
    /// `DT_RELA` with `DT_RELASZ`, and `DT_JMPREL` with `DT_PLTRELSZ`.
    const RELOCATIONS: [(usize, usize); 2] = [(7, 8), (23, 2)];

    let (base, page_size) = (object.dlpi_addr as usize, rustix::param::page_size());
    let page_of = |address: usize| address & !(page_size - 1);
    // SAFETY: every table is read at the place and with the length that the object's own headers
    // give. Each entry that is written holds a function's address, and gets one of the same type.
    unsafe {
        let headers = slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let segment = |kind| {
            let header = headers.iter().find(|header| header.p_type == kind);
            header.map(|it| (base + it.p_vaddr as usize, it.p_memsz as usize))
        };
        let Some((dynamic, len)) = segment(libc::PT_DYNAMIC) else { return Ok(()) };
        let dynamic = slice::from_raw_parts(dynamic as *const [usize; 2], len / 16);
        let value = |tag| dynamic.iter().find(|entry| entry[0] == tag).map_or(0, |entry| entry[1]);
        // The loader adds the base to these only if the section is writable.
        let address = |tag| if value(tag) < base { base + value(tag) } else { value(tag) };
        let read_only = segment(libc::PT_GNU_RELRO)
            .map_or(0..0, |(start, len)| page_of(start)..page_of(start + len));
        let (symbols, names) = (address(DT_SYMTAB) as *const Elf64_Sym, address(DT_STRTAB));

        for relocation in RELOCATIONS.into_iter().flat_map(|(table, size)| {
            let count = value(size) / size_of::<Elf64_Rela>();
            slice::from_raw_parts(address(table) as *const Elf64_Rela, count)
        }) {
            let name = names + (*symbols.add((relocation.r_info >> 32) as usize)).st_name as usize;
            let replacement = match CStr::from_ptr(name as *const c_char).to_bytes() {
                b"getenv" => getenv as *const (),
                b"setenv" => setenv as *const (),
                _ => continue,
            };
            let entry = base + relocation.r_offset as usize;
            let protect = |access| match read_only.contains(&entry) {
                true => mprotect(page_of(entry) as *mut c_void, page_size, access),
                false => Ok(()),
            };
            protect(MprotectFlags::READ | MprotectFlags::WRITE)?;
            // Relaxed: a thread that is already in the library may call either function.
            AtomicUsize::from_ptr(entry as *mut usize)
                .store(replacement as usize, Ordering::Relaxed);
            protect(MprotectFlags::READ)?;
        }
    }
    Ok(())
}
