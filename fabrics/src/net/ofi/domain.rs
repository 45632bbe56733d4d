//! An open provider: its registered memory and its atomics.

use std::ffi::c_void;
use std::io;
use std::ptr::null_mut;
use std::sync::Arc;

use farside_core::{Result, error};
use rustix::rand::{GetRandomFlags, getrandom};

use super::provider::Provider;
use super::sys::*;
use crate::contract::{AtomicOp, AtomicSet, Piece};
use crate::net::memlock;

/// A provider's fabric and domain, which everything else keeps alive.
pub(super) struct Domain {
    // Declared before its parent, so that it closes first.
    pub object: Object<fid_domain>,
    pub fabric: Object<fid_fabric>,
    /// The `FI_MR_*` bits that the provider demands.
    modes: u32,
    key_bytes: usize,
    /// Whether local buffers are registered.
    pub pins_buffers: bool,
}

/// Registered memory.
pub(super) struct Region {
    object: Object<fid_mr>,
    _domain: Arc<Domain>,
}

impl Domain {
    pub(super) fn open(api: &Api, provider: &Provider) -> Result<Arc<Self>> {
        let info = provider.info.as_ptr();
        // SAFETY: the offer is whole, and each call opens the kind of object that it is asked for.
        unsafe {
            let fabric = Object::open(|fabric| {
                Code::check((api.fabric)((*info).fabric_attr, fabric, null_mut()) as isize)
            })
            .map_err(|code| error!(Other, "fi_fabric failed: {code}"))?;
            let object = Object::open(|it| call!(fabric, ops => domain(info, it, null_mut())))
                .map_err(|code| error!(Other, "fi_domain failed: {code}"))?;
            let attributes = &*(*info).domain_attr;
            let (modes, key_bytes) = (attributes.mr_mode as u32, attributes.mr_key_size);
            let pins_buffers = modes & FI_MR_LOCAL != 0 || provider.maps_each_buffer();
            Ok(Arc::new(Self { object, fabric, modes, key_bytes, pins_buffers }))
        }
    }

    pub(super) fn demands(&self, mode: u32) -> bool {
        self.modes & mode != 0
    }

    /// Asks about each fetching atomic, since `FI_ATOMIC` promises none in particular.
    pub(super) fn atomics(&self) -> AtomicSet {
        let has = |&(op, width): &(AtomicOp, usize)| {
            let (kind, mut limits) = (datatype(width), fi_atomic_attr::default());
            let form = match op {
                AtomicOp::CompareSwap => FI_COMPARE_ATOMIC,
                _ => FI_FETCH_ATOMIC,
            };
            // SAFETY: the call writes only to `limits`.
            unsafe {
                call!(self.object, ops => query_atomic(kind, operation(op), &mut limits, form))
            }
            .is_ok()
        };
        let pairs = AtomicOp::ALL.into_iter().flat_map(|op| [1, 2, 4, 8].map(|width| (op, width)));
        pairs.filter(has).fold(AtomicSet::NONE, |set, (op, width)| set.with(op, width))
    }

    /// Registers memory, under a random key if the provider lets us choose.
    ///
    /// # Safety
    /// The memory stays mapped until the region drops.
    pub(super) unsafe fn register(
        self: &Arc<Self>,
        memory: Piece,
        access: u32,
        endpoint: &Object<fid_ep>,
    ) -> Result<Region> {
        let Piece { start, len } = memory;
        let refused = |code: Code| {
            let cause = match code.0 < FI_EOTHER as i32 {
                true => io::Error::from_raw_os_error(code.0),
                false => io::Error::other(code.to_string()),
            };
            memlock::explain(format_args!("register {len} bytes with libfabric"), cause)
        };
        // A short key may be taken already, but hardly this many times in a row.
        let mut tries = 0..16;
        let object = loop {
            let (key, access) = (self.random_key()?, u64::from(access));
            // SAFETY: the call opens a region, over memory that the caller keeps mapped.
            match unsafe {
                Object::open(
                    |region| call!(self.object, mr => reg(start.cast(), len, access, 0, key, 0, region, null_mut())),
                )
            } {
                Err(code) if code.is(FI_ENOKEY) && tries.next().is_some() => {}
                opened => break opened.map_err(refused)?,
            }
        };
        if self.demands(FI_MR_ENDPOINT) {
            // SAFETY: both objects are open, and enabling takes no argument.
            unsafe {
                call!(object, fid.ops => bind(endpoint.fid(), 0)).map_err(refused)?;
                call!(object, fid.ops => control(FI_ENABLE as i32, null_mut())).map_err(refused)?;
            }
        }
        Ok(Region { object, _domain: self.clone() })
    }

    fn random_key(&self) -> Result<u64> {
        let mut key = [0; 8];
        if !self.demands(FI_MR_PROV_KEY) {
            getrandom(&mut key[..self.key_bytes.min(8)], GetRandomFlags::empty())
                .map_err(|cause| error!(Other, "cannot draw a key: {cause}"))?;
        }
        Ok(u64::from_le_bytes(key))
    }
}

impl Region {
    pub(super) fn key(&self) -> u64 {
        // SAFETY: the region is open.
        unsafe { (*self.object.as_ptr()).key }
    }

    pub(super) fn descriptor(&self) -> *mut c_void {
        // SAFETY: the region is open.
        unsafe { (*self.object.as_ptr()).mem_desc }
    }
}

pub(super) fn datatype(width: usize) -> fi_datatype {
    match width {
        1 => FI_UINT8,
        2 => FI_UINT16,
        4 => FI_UINT32,
        _ => FI_UINT64,
    }
}

pub(super) fn operation(op: AtomicOp) -> fi_op {
    match op {
        AtomicOp::Read => FI_ATOMIC_READ,
        AtomicOp::Add => FI_SUM,
        AtomicOp::And => FI_BAND,
        AtomicOp::Or => FI_BOR,
        AtomicOp::Xor => FI_BXOR,
        AtomicOp::Swap => FI_ATOMIC_WRITE,
        AtomicOp::CompareSwap => FI_CSWAP,
    }
}
