//! UCP's types and functions.

mod generated;
#[cfg(test)]
mod tests;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use farside_core::{Result, error};

use crate::library::{Library, functions, preserving_signals};
pub(super) use generated::*;

/// The release that brought the last of the calls below.
pub(super) const OLDEST: (c_uint, c_uint) = (1, 10);

type Options = *const ucp_request_param_t;

functions! {
    pub(super) struct Api;
    ucp_get_version_string() -> *const c_char;
    ucs_status_string(ucs_status_t) -> *const c_char;
    ucs_debug_disable_signals();
    ucs_global_opts_set_value(*const c_char, *const c_char) -> ucs_status_t;
    ucp_config_read(*const c_char, *const c_char, *mut *mut ucp_config_t) -> ucs_status_t;
    ucp_config_modify(*mut ucp_config_t, *const c_char, *const c_char) -> ucs_status_t;
    ucp_config_release(*mut ucp_config_t);
    ucp_init_version(c_uint, c_uint, *const ucp_params_t, *const ucp_config_t, *mut ucp_context_h)
        -> ucs_status_t;
    ucp_cleanup(ucp_context_h);
    ucp_mem_map(ucp_context_h, *const ucp_mem_map_params_t, *mut ucp_mem_h) -> ucs_status_t;
    ucp_mem_unmap(ucp_context_h, ucp_mem_h) -> ucs_status_t;
    ucp_rkey_pack(ucp_context_h, ucp_mem_h, *mut *mut c_void, *mut usize) -> ucs_status_t;
    ucp_rkey_buffer_release(*mut c_void);
    ucp_ep_rkey_unpack(ucp_ep_h, *const c_void, *mut ucp_rkey_h) -> ucs_status_t;
    ucp_rkey_destroy(ucp_rkey_h);
    ucp_worker_create(ucp_context_h, *const ucp_worker_params_t, *mut ucp_worker_h) -> ucs_status_t;
    ucp_worker_destroy(ucp_worker_h);
    ucp_worker_query(ucp_worker_h, *mut ucp_worker_attr_t) -> ucs_status_t;
    ucp_worker_release_address(ucp_worker_h, *mut ucp_address_t);
    ucp_worker_set_am_recv_handler(ucp_worker_h, *const ucp_am_handler_param_t) -> ucs_status_t;
    ucp_worker_get_efd(ucp_worker_h, *mut c_int) -> ucs_status_t;
    ucp_worker_arm(ucp_worker_h) -> ucs_status_t;
    ucp_worker_progress(ucp_worker_h) -> c_uint;
    ucp_ep_create(ucp_worker_h, *const ucp_ep_params_t, *mut ucp_ep_h) -> ucs_status_t;
    ucp_ep_flush_nbx(ucp_ep_h, Options) -> ucs_status_ptr_t;
    ucp_put_nbx(ucp_ep_h, *const c_void, usize, u64, ucp_rkey_h, Options) -> ucs_status_ptr_t;
    ucp_get_nbx(ucp_ep_h, *mut c_void, usize, u64, ucp_rkey_h, Options) -> ucs_status_ptr_t;
    ucp_atomic_op_nbx(ucp_ep_h, ucp_atomic_op_t, *const c_void, usize, u64, ucp_rkey_h, Options)
        -> ucs_status_ptr_t;
    ucp_am_send_nbx(ucp_ep_h, c_uint, *const c_void, usize, *const c_void, usize, Options)
        -> ucs_status_ptr_t;
    ucp_request_free(*mut c_void);
}

impl Api {
    /// Loads the library, once.
    pub(super) fn get() -> Result<&'static Self> {
        static API: OnceLock<Result<Api>> = OnceLock::new();
        API.get_or_init(|| preserving_signals(Self::load)).as_ref().map_err(Clone::clone)
    }

    /// Also changes the global options, which the library's constructor has read already.
    fn load() -> Result<Self> {
        let library = Library::load("libucp.so.0", "UCX (libucx0 on Debian)")?;
        let is_unset = |name| std::env::var_os(name).is_none();
        // SAFETY: the table repeats the signatures in UCX's headers. In ucm/api/ucm.h,
        // `ucm_global_opts` begins with two ints, of which `enable_events` is the second.
        unsafe {
            let api = Self::resolve(&library)?;
            (api.ucs_debug_disable_signals)();
            // Its caches of registrations hook the allocator, and keep a revoked key working.
            if is_unset("UCX_MEM_EVENTS") {
                library.symbol::<*mut c_int>(c"ucm_global_opts")?.add(1).write(0);
            }
            if is_unset("UCX_MEMTYPE_CACHE") {
                // A release without this option has no such cache to turn off here.
                (api.ucs_global_opts_set_value)(c"MEMTYPE_CACHE".as_ptr(), c"no".as_ptr());
            }
            Ok(api)
        }
    }

    /// The installed release, such as `1.13.1`.
    pub(super) fn release(&self) -> String {
        // SAFETY: it returns a static string.
        unsafe { CStr::from_ptr((self.ucp_get_version_string)()) }.to_string_lossy().into()
    }

    /// A status in words, unless it is success.
    pub(super) fn explain(&self, status: ucs_status_t) -> Result<(), String> {
        if status == UCS_OK {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        Err(unsafe { CStr::from_ptr((self.ucs_status_string)(status)) }.to_string_lossy().into())
    }

    /// An error unless `status` is success. `what` completes "UCX cannot ...".
    pub(super) fn check(&self, what: impl std::fmt::Display, status: ucs_status_t) -> Result<()> {
        self.explain(status).map_err(|why| error!(Other, "UCX cannot {what}: {why}"))
    }
}

/// The status in what a non-blocking call returned, unless that is a request.
pub(super) fn status_in(returned: ucs_status_ptr_t) -> Option<ucs_status_t> {
    let number = returned.addr() as isize;
    (UCS_ERR_LAST as isize..=0).contains(&number).then_some(number as ucs_status_t)
}

/// `ucp_dt_make_contig`.
pub(super) fn contiguous(size: usize) -> ucp_datatype_t {
    (size as u64) << UCP_DATATYPE_SHIFT | u64::from(UCP_DATATYPE_CONTIG)
}
