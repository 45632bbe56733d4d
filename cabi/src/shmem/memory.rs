//! Symmetric memory: the heap, and the program's global variables.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;

use farside_core::ErrorClass;
use farside_rma::say;

use farside_mpi::runtime;

use super::prelude::*;

/// The writable segments of the executable, wherever it was loaded.
pub fn global_variables() -> Vec<Range<usize>> {
    unsafe extern "C" fn first(
        object: *mut libc::dl_phdr_info,
        _: usize,
        out: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes an object and its headers, and `out` is the vector below.
        let (object, headers, segments) = unsafe {
            let object = &*object;
            let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            (object, headers, &mut *out.cast::<Vec<Range<usize>>>())
        };
        let addresses = |header: &libc::Elf64_Phdr| {
            let start = (object.dlpi_addr + header.p_vaddr) as usize;
            start..start + header.p_memsz as usize
        };
        // The loader makes the start of one segment read-only once it has relocated it.
        let sealed = headers.iter().find(|it| it.p_type == libc::PT_GNU_RELRO).map(addresses);
        let sealed = sealed.unwrap_or_default();
        let writable =
            headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W != 0);
        let unsealed = writable.map(addresses).map(|Range { start, end }| {
            if start < sealed.end && sealed.start < end { sealed.end..end } else { start..end }
        });
        segments.extend(unsealed.filter(|segment| !segment.is_empty()));
        // The executable comes first, so stop here.
        1
    }
    let mut segments = Vec::<Range<usize>>::new();
    // SAFETY: the callback takes the vector that it is given.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut segments).cast()) };
    segments
}

/// Running out of memory is the one failure that a program is told of.
fn null_if_exhausted(call: Call, allocated: Result<*mut u8>) -> *mut u8 {
    match allocated {
        Err(cause) if cause.class() == ErrorClass::NoMem => {
            let library = call.library();
            if library.environment.debug {
                say(&format!("rank {}: {}: {cause}", library.world.rank(), call.name));
            }
            null_mut()
        }
        other => call.check(other),
    }
}

pub fn align(call: Call, alignment: usize, size: usize) -> *mut u8 {
    let library = call.library();
    if size == 0 {
        return null_mut();
    }
    // Allocating is a barrier, so with a quiet it is a `shmem_barrier_all`.
    call.check(library.heap.quiet());
    null_if_exhausted(call, library.heap.allocate(&library.world, size, alignment))
}

pub fn malloc(call: Call, size: usize) -> *mut u8 {
    align(call, 1, size)
}

/// All of the heap is as good for atomics and signals as it can be.
pub fn malloc_with_hints(call: Call, size: usize, _: c_long) -> *mut u8 {
    malloc(call, size)
}

pub fn calloc(call: Call, count: usize, size: usize) -> *mut u8 {
    let size = count.saturating_mul(size);
    let object = malloc(call, size);
    if !object.is_null() {
        // SAFETY: the object is new, and no PE writes to it before the barrier.
        unsafe { object.write_bytes(0, size) };
        call.check(call.library().barrier());
    }
    object
}

pub fn realloc(call: Call, object: *mut u8, size: usize) -> *mut u8 {
    if object.is_null() {
        return malloc(call, size);
    }
    if size == 0 {
        free(call, object);
        return null_mut();
    }
    let library = call.library();
    null_if_exhausted(call, library.heap.reallocate(&library.world, object, size))
}

pub fn free(call: Call, object: *mut u8) {
    if runtime::is_forked() {
        return;
    }
    if !object.is_null() {
        let library = call.library();
        call.check(library.heap.deallocate(&library.world, object));
    }
}

pub fn addr_accessible(call: Call, address: *const u8, pe: c_int) -> c_int {
    let library = call.library();
    ((pe as usize) < library.size && library.heap.contains(address, 1)).into()
}

pub fn ptr(call: Call, address: *const u8, pe: c_int) -> *mut u8 {
    if addr_accessible(call, address, pe) == 0 {
        return null_mut();
    }
    call.check(call.library().heap.pointer(address, pe as Rank)).unwrap_or(null_mut())
}

pub fn team_ptr(call: Call, team: Handle<Team>, address: *const u8, pe: c_int) -> *mut u8 {
    ptr(call, address, super::team::translate_pe(call, team, pe, Handle::WORLD))
}

/// Caches are coherent on every supported machine, and there the standard asks for nothing.
pub fn control_cache(_: Call) {}

/// As [`control_cache`].
pub fn control_cache_line(_: Call, _: *mut u8) {}
