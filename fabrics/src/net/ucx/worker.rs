//! One UCP worker, with its endpoints and the keys imported through them.

use std::collections::BTreeMap;
use std::ffi::{c_uint, c_void};
use std::os::fd::RawFd;
use std::ptr::{NonNull, null, null_mut};
use std::rc::Rc;
use std::sync::Arc;

use farside_core::{Rank, Result};

use super::context::{Context, Region};
use super::sys::*;
use crate::Secret;
use crate::contract::{AtomicOp, Key, PackedKey, Piece, RemoteAddress};
use crate::net::pages::is_read_only;
use crate::net::serial::{Driver, Events, Pin, SLOTS, Started, Wakeup, Work};

/// The active message that carries requests.
const REQUEST: c_uint = 0;

pub(super) struct Worker {
    context: Arc<Context>,
    handle: ucp_worker_h,
    wait: Option<RawFd>,
    keys: BTreeMap<u64, Rc<RemoteKey>>,
    /// Owned, but reached by callbacks too, so never borrowed across a call into UCX.
    state: NonNull<CallbackState>,
}

// SAFETY: the worker is made for use by one thread after another, and no `Rc` leaves it.
unsafe impl Send for Worker {}

/// What the callbacks work with.
struct CallbackState {
    api: &'static Api,
    events: Events,
    peers: BTreeMap<ucp_ep_h, Rank>,
    /// The key that each slot's operation uses.
    keys_in_use: Vec<Option<Rc<RemoteKey>>>,
    /// What each slot's completion callback is given.
    tags: Vec<(NonNull<CallbackState>, usize)>,
}

/// An endpoint, which lives as long as its worker.
#[derive(Clone, Copy)]
pub(super) struct Route(ucp_ep_h);

// SAFETY: only the worker uses it.
unsafe impl Send for Route {}

struct RemoteKey(&'static Api, ucp_rkey_h);

impl Drop for RemoteKey {
    fn drop(&mut self) {
        // SAFETY: no operation uses it, since each holds a reference, and the worker is still open.
        unsafe { (self.0.ucp_rkey_destroy)(self.1) };
    }
}

impl Worker {
    pub(super) fn open(context: Arc<Context>, secret: Secret) -> Result<Self> {
        let (api, mut handle, mut wait) = (context.api, null_mut(), -1);
        let wanted = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        // SAFETY: the context is open, and each call writes only its last argument.
        let can_wait = unsafe {
            api.check(
                "make a worker",
                (api.ucp_worker_create)(context.handle, &wanted, &mut handle),
            )?;
            (api.ucp_worker_get_efd)(handle, &mut wait) == UCS_OK
        };
        let state = NonNull::from(Box::leak(Box::new(CallbackState {
            api,
            events: Events::new(secret),
            peers: BTreeMap::new(),
            keys_in_use: vec![None; SLOTS],
            tags: Vec::new(),
        })));
        let wait = can_wait.then_some(wait);
        let mut worker = Self { context, handle, wait, keys: BTreeMap::new(), state };
        worker.state().tags = (0..SLOTS).map(|slot| (state, slot)).collect();
        let handler = ucp_am_handler_param_t {
            field_mask: u64::from(
                UCP_AM_HANDLER_PARAM_FIELD_ID
                    | UCP_AM_HANDLER_PARAM_FIELD_CB
                    | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            ),
            id: REQUEST,
            cb: Some(on_message),
            arg: state.as_ptr().cast(),
            ..Default::default()
        };
        // SAFETY: the state outlives the worker.
        let status = unsafe { (api.ucp_worker_set_am_recv_handler)(handle, &handler) };
        api.check("take active messages", status)?;
        Ok(worker)
    }

    /// What a peer passes to [`Driver::route`]. It names network devices only, so that no rank is
    /// reached through shared memory, and one device executes all atomics, this rank's own too.
    pub(super) fn address(&self) -> Result<Vec<u8>> {
        let api = self.context.api;
        let mut answer = ucp_worker_attr_t {
            field_mask: (UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS)
                .into(),
            address_flags: UCP_WORKER_ADDRESS_FLAG_NET_ONLY,
            ..Default::default()
        };
        // SAFETY: the address has the stated length until it is released.
        unsafe {
            api.check("tell its address", (api.ucp_worker_query)(self.handle, &mut answer))?;
            let bytes = std::slice::from_raw_parts(answer.address.cast(), answer.address_length);
            let address = bytes.to_vec();
            (api.ucp_worker_release_address)(self.handle, answer.address);
            Ok(address)
        }
    }

    fn state(&mut self) -> &mut CallbackState {
        // SAFETY: callbacks run only inside calls into UCX, which this borrow of `self` excludes.
        unsafe { self.state.as_mut() }
    }

    /// The key for `place`, kept alive while `slot` is in use.
    fn hold_key(&mut self, slot: usize, place: RemoteAddress) -> Result<ucp_rkey_h, String> {
        let key = self.keys.get(&place.key.0[0]).ok_or("its key is not imported")?.clone();
        Ok(self.state().keys_in_use[slot].insert(key).1)
    }
}

unsafe extern "C" fn on_message(
    state: *mut c_void,
    _header: *const c_void,
    _header_len: usize,
    data: *mut c_void,
    len: usize,
    about: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: `state` is the worker's, unborrowed while UCX runs. Unless this is a rendezvous, which
    // no rank sends, `data` holds the whole message.
    unsafe {
        if len > 0 && (*about).recv_attr & u64::from(UCP_AM_RECV_ATTR_FLAG_RNDV) == 0 {
            (*state.cast::<CallbackState>())
                .events
                .receive(std::slice::from_raw_parts(data.cast(), len));
        }
    }
    UCS_OK
}

unsafe extern "C" fn on_completion(request: *mut c_void, status: ucs_status_t, tag: *mut c_void) {
    // SAFETY: `tag` is one of the state's, and the state is unborrowed while UCX runs. A request may
    // be freed from its callback.
    unsafe {
        let (mut state, slot) = *tag.cast::<(NonNull<CallbackState>, usize)>();
        let state = state.as_mut();
        state.events.finished.push((slot, state.api.explain(status)));
        (state.api.ucp_request_free)(request);
    }
}

unsafe extern "C" fn on_failure(state: *mut c_void, endpoint: ucp_ep_h, status: ucs_status_t) {
    // SAFETY: `state` is the worker's, unborrowed while UCX runs.
    let state = unsafe { &mut *state.cast::<CallbackState>() };
    if let (Some(&peer), Err(why)) = (state.peers.get(&endpoint), state.api.explain(status)) {
        state.events.lost.push((peer, why));
    }
}

impl Driver for Worker {
    type Route = Route;
    type Region = Region;

    fn route(&mut self, peer: Rank, address: &[u8]) -> Result<Route> {
        let (api, mut endpoint) = (self.context.api, null_mut());
        // Not `UCP_ERR_HANDLING_MODE_PEER`, under which recent releases refuse every atomic. The
        // handler hears of a broken connection all the same.
        let wanted = ucp_ep_params_t {
            field_mask: (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLER).into(),
            address: address.as_ptr().cast(),
            err_handler: ucp_err_handler_t {
                cb: Some(on_failure),
                arg: self.state.as_ptr().cast(),
            },
            ..Default::default()
        };
        // SAFETY: the address is a worker's, and the state outlives the endpoint.
        let status = unsafe { (api.ucp_ep_create)(self.handle, &wanted, &mut endpoint) };
        api.check("make an endpoint", status)?;
        self.state().peers.insert(endpoint, peer);
        Ok(Route(endpoint))
    }

    unsafe fn expose(&mut self, memory: Piece, writable: bool) -> Result<(Region, PackedKey)> {
        // SAFETY: the caller keeps the memory mapped.
        let region = unsafe { self.context.register(memory, writable) }?;
        let key = region.pack()?;
        Ok((region, key))
    }

    unsafe fn pin(&mut self, memory: Piece, writable: bool) -> Result<Pin<Region>> {
        // UCX registers a long buffer itself, and a failure there would end the connection.
        self.context.check_access(|| !writable && is_read_only(memory))?;
        Ok(Pin::NONE)
    }

    fn import(&mut self, Route(endpoint): Route, key: &PackedKey) -> Result<Key> {
        let (api, mut handle) = (self.context.api, null_mut());
        // SAFETY: the key is one that the endpoint's peer packed.
        let status =
            unsafe { (api.ucp_ep_rkey_unpack)(endpoint, key.0.as_ptr().cast(), &mut handle) };
        api.check("unpack a key", status)?;
        let name = handle.addr() as u64;
        self.keys.insert(name, Rc::new(RemoteKey(api, handle)));
        Ok(Key([name, 0]))
    }

    fn forget(&mut self, key: Key) {
        self.keys.remove(&key.0[0]);
    }

    unsafe fn start(
        &mut self,
        slot: usize,
        Route(endpoint): Route,
        work: Work,
        _descriptor: *mut c_void,
    ) -> Result<Started, String> {
        let api = self.context.api;
        let mut options = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
            user_data: self.state().tags.as_ptr().wrapping_add(slot).cast_mut().cast(),
            ..Default::default()
        };
        options.cb.send = Some(on_completion);
        // SAFETY: the caller keeps the local memory valid, and we the key, until the slot finishes.
        let returned = unsafe {
            match work {
                Work::Put { to, from } => {
                    let (key, Piece { start, len }) = (self.hold_key(slot, to)?, from[0]);
                    (api.ucp_put_nbx)(endpoint, start.cast(), len, to.address, key, &options)
                }
                Work::Get { from, to } => {
                    let (key, start) = (self.hold_key(slot, from)?, to.start.cast_mut().cast());
                    (api.ucp_get_nbx)(endpoint, start, to.len, from.address, key, &options)
                }
                Work::Atomic { at, op, width, words } => {
                    let (key, words) = (self.hold_key(slot, at)?, &mut *words);
                    options.op_attr_mask |=
                        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
                    options.datatype = contiguous(width);
                    // A compare-and-swap takes its new value from where the old one will go.
                    words.old = words.operand;
                    options.reply_buffer = (&raw mut words.old).cast();
                    let value = match op {
                        AtomicOp::CompareSwap => &raw const words.expected,
                        _ => &raw const words.operand,
                    };
                    let op = operation(op).ok_or("UCX has no such atomic")?;
                    (api.ucp_atomic_op_nbx)(
                        endpoint,
                        op,
                        value.cast(),
                        1,
                        at.address,
                        key,
                        &options,
                    )
                }
                Work::Flush => (api.ucp_ep_flush_nbx)(endpoint, &options),
                Work::Send(Piece { start, len }) => {
                    options.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
                    options.flags = UCP_AM_SEND_FLAG_EAGER;
                    (api.ucp_am_send_nbx)(endpoint, REQUEST, null(), 0, start.cast(), len, &options)
                }
            }
        };
        let Some(status) = status_in(returned) else { return Ok(Started::Pending) };
        self.state().keys_in_use[slot] = None;
        api.explain(status).map(|()| Started::Finished)
    }

    fn progress(&mut self) -> bool {
        // SAFETY: the worker is open, and the state is not borrowed.
        let worked = unsafe { (self.context.api.ucp_worker_progress)(self.handle) } != 0;
        let state = self.state();
        for &(slot, _) in &state.events.finished {
            state.keys_in_use[slot] = None;
        }
        worked
    }

    fn events(&mut self) -> &mut Events {
        &mut self.state().events
    }

    fn arm(&mut self) -> Wakeup {
        let Some(wait) = self.wait else { return Wakeup::Unsupported };
        // Arming is valid only straight after a progress that found nothing to do.
        if self.progress() {
            return Wakeup::Now;
        }
        // SAFETY: the worker is open.
        match unsafe { (self.context.api.ucp_worker_arm)(self.handle) } {
            // Only some devices raise an event for a completion that came just before the arming.
            UCS_OK if self.progress() => Wakeup::Now,
            UCS_OK => Wakeup::Descriptor(wait),
            UCS_ERR_BUSY => Wakeup::Now,
            _ => Wakeup::Unsupported,
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.keys.clear();
        self.state().keys_in_use.fill(None);
        // SAFETY: the worker goes before the state that its callbacks use. It takes its endpoints
        // with it: closing each would wait for a peer that may have gone.
        unsafe {
            (self.context.api.ucp_worker_destroy)(self.handle);
            drop(Box::from_raw(self.state.as_ptr()));
        }
    }
}

/// UCX's name for an atomic, if it has it.
pub(super) fn operation(op: AtomicOp) -> Option<ucp_atomic_op_t> {
    match op {
        AtomicOp::Read => None,
        AtomicOp::Add => Some(UCP_ATOMIC_OP_ADD),
        AtomicOp::And => Some(UCP_ATOMIC_OP_AND),
        AtomicOp::Or => Some(UCP_ATOMIC_OP_OR),
        AtomicOp::Xor => Some(UCP_ATOMIC_OP_XOR),
        AtomicOp::Swap => Some(UCP_ATOMIC_OP_SWAP),
        AtomicOp::CompareSwap => Some(UCP_ATOMIC_OP_CSWAP),
    }
}
