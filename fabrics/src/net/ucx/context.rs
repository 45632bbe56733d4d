//! A UCP context and the memory registered with it.

use std::ffi::CString;
use std::io;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use farside_core::{Result, ensure};

use super::sys::*;
use crate::contract::{PackedKey, Piece};
use crate::net::memlock;

/// The devices that UCX has opened. Workers and regions keep it alive.
pub(super) struct Context {
    pub api: &'static Api,
    pub handle: ucp_context_h,
    has_nic: bool,
}

// SAFETY: a context belongs to no thread, and every call on it is made under its fabric's lock.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// Registered memory.
pub(super) struct Region {
    context: Arc<Context>,
    handle: ucp_mem_h,
}

// SAFETY: as for `Context`.
unsafe impl Send for Region {}
// SAFETY: as for `Context`.
unsafe impl Sync for Region {}

impl Context {
    /// Opens the devices and transports that the environment allows, once the `settings` have
    /// replaced its values, for a job of so many `ranks`.
    pub(super) fn open(
        api: &'static Api,
        settings: &[(&str, String)],
        ranks: usize,
        has_nic: bool,
    ) -> Result<Arc<Self>> {
        let atomics = UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
        let wanted = ucp_params_t {
            field_mask: (UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS).into(),
            features: (UCP_FEATURE_RMA | atomics | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP).into(),
            estimated_num_eps: ranks,
            ..Default::default()
        };
        let (mut config, mut handle) = (null_mut(), null_mut());
        let c_string = |text: &str| CString::new(text).expect("a setting holds no zero");
        // SAFETY: the configuration is used between being read and released, and copies the strings.
        let status = unsafe {
            api.check("read its settings", (api.ucp_config_read)(null(), null(), &mut config))?;
            let mut results = settings.iter().map(|(name, value)| {
                (api.ucp_config_modify)(config, c_string(name).as_ptr(), c_string(value).as_ptr())
            });
            let status = results.find(|&status| status != UCS_OK).unwrap_or_else(|| {
                (api.ucp_init_version)(OLDEST.0, OLDEST.1, &wanted, config, &mut handle)
            });
            (api.ucp_config_release)(config);
            status
        };
        api.check(
            "start (check UCX_TLS and UCX_NET_DEVICES, and that an interface is up)",
            status,
        )?;
        Ok(Arc::new(Self { api, handle, has_nic }))
    }

    /// Fails if the memory is read-only and there is a NIC, which UCX always asks for write access.
    pub(super) fn check_access(&self, is_read_only: impl FnOnce() -> bool) -> Result<()> {
        ensure!(
            !self.has_nic || !is_read_only(),
            UnsupportedOperation,
            "UCX cannot pin read-only memory"
        );
        Ok(())
    }

    /// # Safety
    /// The memory stays mapped until the region drops.
    pub(super) unsafe fn register(
        self: &Arc<Self>,
        memory: Piece,
        writable: bool,
    ) -> Result<Region> {
        self.check_access(|| !writable)?;
        let read = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ;
        let write = UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE;
        let wanted = ucp_mem_map_params_t {
            field_mask: u64::from(
                UCP_MEM_MAP_PARAM_FIELD_ADDRESS
                    | UCP_MEM_MAP_PARAM_FIELD_LENGTH
                    | UCP_MEM_MAP_PARAM_FIELD_PROT,
            ),
            address: memory.start.cast_mut().cast(),
            length: memory.len,
            prot: if writable { read | write } else { read },
            ..Default::default()
        };
        let mut handle = null_mut();
        // SAFETY: the caller keeps the memory mapped.
        let status = unsafe { (self.api.ucp_mem_map)(self.handle, &wanted, &mut handle) };
        // UCX hides the device's own error, which is nearly always the limit on locked memory.
        self.api.explain(status).map_err(|why| {
            let what = format_args!("register {} bytes with UCX ({why})", memory.len);
            memlock::explain(what, io::Error::from_raw_os_error(libc::ENOMEM))
        })?;
        Ok(Region { context: self.clone(), handle })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every worker and region has gone, since each kept this alive.
        unsafe { (self.api.ucp_cleanup)(self.handle) };
    }
}

impl Region {
    pub(super) fn pack(&self) -> Result<PackedKey> {
        let Context { api, handle: context, .. } = *self.context;
        let (mut buffer, mut len, mut key) = (null_mut(), 0, PackedKey([0; _]));
        let fits = |len| len <= size_of::<PackedKey>();
        // SAFETY: the buffer holds `len` bytes until it is released, and we copy them if they fit.
        unsafe {
            api.check(
                "pack a key",
                (api.ucp_rkey_pack)(context, self.handle, &mut buffer, &mut len),
            )?;
            if fits(len) {
                buffer.copy_to_nonoverlapping((&raw mut key).cast(), len);
            }
            (api.ucp_rkey_buffer_release)(buffer);
        }
        ensure!(
            fits(len),
            Other,
            "UCX's keys take {len} bytes, which is too many; name fewer devices in UCX_NET_DEVICES"
        );
        Ok(key)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and came from this context.
        unsafe { (self.context.api.ucp_mem_unmap)(self.context.handle, self.handle) };
    }
}
