//! One reliable, connectionless endpoint with its completion queue.

use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::sync::Arc;

use farside_core::{Rank, Result, ensure, error};

use super::domain::{Domain, Region, datatype, operation};
use super::provider::Provider;
use super::sys::*;
use crate::Secret;
use crate::contract::{AtomicOp, Key, PackedKey, Piece, RemoteAddress};
use crate::net::memlock;
use crate::net::pages::Pages;
use crate::net::serial::{Driver, Events, Pin, SLOTS, Started, Wakeup, Work};

/// The most local pieces in one put.
pub(super) const MAX_PIECES: usize = 4;
/// Receives kept posted. The provider holds or retries messages beyond them.
const RECEIVES: usize = 16;
/// Completions read at a time.
const BATCH: usize = 64;

/// A put or an atomic completes only when the target can see it.
const ON_DELIVERY: u64 = (FI_COMPLETION | FI_DELIVERY_COMPLETE) as u64;
/// A request needs no acknowledgement of ours.
const ON_INJECTION: u64 = (FI_COMPLETION | FI_INJECT_COMPLETE) as u64;

/// Fields close in this order.
pub(super) struct Endpoint {
    /// Absent once halted.
    object: Option<Object<fid_ep>>,
    queue: Object<fid_cq>,
    /// The queue's own, if waiting on that must stand in for `fi_trywait`.
    wait_set: Option<Object<fid_wait>>,
    addresses: Object<fid_av>,
    inbox_pin: Pin<Region>,
    domain: Arc<Domain>,
    /// Where the receives land, `message` bytes each.
    inbox: Pages,
    message: usize,
    /// An `fi_context2` for each slot and then for each receive. Its address names the operation.
    contexts: Pages,
    unposted: Vec<usize>,
    wait: Option<RawFd>,
    events: Events,
}

impl Endpoint {
    pub(super) fn open(domain: Arc<Domain>, provider: &Provider, secret: Secret) -> Result<Self> {
        let failed = |call: &'static str| {
            move |code: Code| match code.0 {
                libc::ENOMEM => memlock::explain(
                    format_args!("get memory for {call}"),
                    std::io::Error::from_raw_os_error(code.0),
                ),
                _ => error!(Other, "{call} failed: {code}"),
            }
        };
        let mut kind = fi_wait_attr { wait_obj: FI_WAIT_FD, flags: 0 };
        // SAFETY: the call opens a wait set.
        let open_set =
            || unsafe { Object::open(|it| call!(domain.fabric, ops => wait_open(&mut kind, it))) };
        let wait_set = provider
            .ignores_trywait()
            .then(open_set)
            .transpose()
            .map_err(failed("fi_wait_open"))?;
        let open_queue = |wait_obj| {
            let (size, format) = (SLOTS + RECEIVES, FI_CQ_FORMAT_MSG);
            let mut kind = fi_cq_attr { size, format, wait_obj, ..Default::default() };
            if let Some(set) = &wait_set {
                (kind.wait_obj, kind.wait_set) = (FI_WAIT_SET, set.as_ptr());
            }
            // SAFETY: the call opens a queue.
            unsafe {
                Object::open(|it| call!(domain.object, ops => cq_open(&mut kind, it, null_mut())))
            }
        };
        let (queue, can_wait) =
            match (!provider.has_silent_descriptor()).then(|| open_queue(FI_WAIT_FD)) {
                Some(Ok(queue)) => (queue, true),
                _ => (open_queue(FI_WAIT_NONE).map_err(failed("fi_cq_open"))?, false),
            };
        let (info, mut table, mut wait) = (provider.info.as_ptr(), fi_av_attr::default(), -1);
        // SAFETY: each call opens the kind of object that it is asked for, or is given open ones.
        let (object, addresses) = unsafe {
            let parent = &domain.object;
            let addresses =
                Object::open(|it| call!(parent, ops => av_open(&mut table, it, null_mut())))
                    .map_err(failed("fi_av_open"))?;
            // Closing an endpoint that was never enabled crashes `ofi_rxm`, so a failure leaks it.
            let object = Object::open(|it| call!(parent, ops => endpoint(info, it, null_mut())))
                .map(ManuallyDrop::new)
                .map_err(failed("fi_endpoint"))?;
            call!(object, fid.ops => bind(addresses.fid(), 0))
                .and_then(
                    |_| call!(object, fid.ops => bind(queue.fid(), (FI_TRANSMIT | FI_RECV).into())),
                )
                .map_err(failed("fi_ep_bind"))?;
            call!(object, fid.ops => control(FI_ENABLE as i32, null_mut()))
                .map_err(failed("fi_enable"))?;
            if can_wait {
                // A refusal leaves the descriptor at -1.
                let _ = call!(queue, fid.ops => control(FI_GETWAIT as i32, (&raw mut wait).cast()));
            }
            (ManuallyDrop::into_inner(object), addresses)
        };
        let message = provider.longest_message();
        let mut endpoint = Self {
            message,
            object: Some(object),
            queue,
            wait_set,
            addresses,
            inbox_pin: Pin::NONE,
            domain,
            inbox: Pages::new(RECEIVES * message)?,
            contexts: Pages::new((SLOTS + RECEIVES) * size_of::<fi_context2>())?,
            unposted: (0..RECEIVES).collect(),
            wait: (wait >= 0).then_some(wait),
            events: Events::new(secret),
        };
        let inbox = Piece { start: endpoint.inbox.start(), len: RECEIVES * message };
        // SAFETY: the pin is declared before the pages, so it drops first.
        endpoint.inbox_pin = unsafe { endpoint.pin(inbox, true) }?;
        endpoint.post_receives();
        Ok(endpoint)
    }

    /// What a peer passes to [`Driver::route`].
    pub(super) fn address(&self) -> Result<Vec<u8>> {
        let mut address = vec![0u8; 256];
        let mut len = address.len();
        // SAFETY: the call writes at most `len` bytes.
        unsafe { call!(self.object(), cm => getname(address.as_mut_ptr().cast(), &mut len)) }
            .map_err(|code| error!(Other, "fi_getname failed: {code}"))?;
        address.truncate(len);
        Ok(address)
    }

    fn open_object(&self) -> Result<&Object<fid_ep>> {
        self.object
            .as_ref()
            .ok_or_else(|| error!(ProcAborted, "a lost peer has closed the network"))
    }

    fn object(&self) -> &Object<fid_ep> {
        self.object.as_ref().expect("no operation or progress follows a halt")
    }

    fn context(&self, index: usize) -> *mut c_void {
        self.contexts.start().cast::<fi_context2>().wrapping_add(index).cast()
    }

    fn receive_buffer(&self, receive: usize) -> *mut u8 {
        self.inbox.start().wrapping_add(receive * self.message)
    }

    fn post_receives(&mut self) {
        while let Some(&receive) = self.unposted.last() {
            let (buffer, context) = (self.receive_buffer(receive), self.context(SLOTS + receive));
            let descriptor = self.inbox_pin.descriptor;
            // SAFETY: the buffer and the context are unused, and outlive the endpoint.
            let posted = unsafe {
                call!(self.object(), msg => recv(buffer.cast(), self.message, descriptor, FI_ADDR_UNSPEC, context))
            };
            if posted.is_err() {
                return;
            }
            self.unposted.pop();
        }
    }

    /// Notes that the operation with this context has ended, having received so many bytes.
    fn complete(&mut self, context: *mut c_void, result: Result<usize, String>) {
        let offset = context.addr().wrapping_sub(self.contexts.start().addr());
        match offset / size_of::<fi_context2>() {
            slot @ ..SLOTS => self.events.finished.push((slot, result.map(drop))),
            index if index < SLOTS + RECEIVES => {
                // A failed receive was too long to be ours, or its sender has gone.
                if let Ok(len) = result
                    && len <= self.message
                {
                    let buffer = self.receive_buffer(index - SLOTS);
                    // SAFETY: the provider has filled this much and let go of the buffer.
                    self.events.receive(unsafe { std::slice::from_raw_parts(buffer, len) });
                }
                self.unposted.push(index - SLOTS);
            }
            // The provider's own trouble with some sender, who hears of it too.
            _ => {}
        }
    }

    #[cold]
    fn read_error(&mut self) {
        // Two, because later releases have a longer entry.
        let mut entries = [fi_cq_err_entry::default(); 2];
        // SAFETY: the call fills in one entry.
        if unsafe { call!(self.queue, ops => readerr(entries.as_mut_ptr(), 0)) }.is_ok() {
            let entry = entries[0];
            self.complete(entry.op_context, Err(Code(entry.err.abs()).to_string()));
        }
    }
}

impl Drop for Endpoint {
    /// Reads what has arrived, which `ofi_rxm` mishandles as it closes on a device without shared
    /// receive queues. Its own messages, which return credit, show as no work.
    fn drop(&mut self) {
        let mut quiet_looks = 0;
        for _ in 0..self.object.as_ref().map_or(0, |_| SLOTS) {
            quiet_looks = if self.progress() { 0 } else { quiet_looks + 1 };
            if quiet_looks == 4 {
                break;
            }
        }
    }
}

/// The key, and the address as the provider counts it. See [`Driver::expose`].
fn remote(place: RemoteAddress) -> (u64, u64) {
    let Key([key, origin]) = place.key;
    (key, place.address.wrapping_sub(origin))
}

fn iovec(piece: Piece) -> libc::iovec {
    libc::iovec { iov_base: piece.start.cast_mut().cast(), iov_len: piece.len }
}

impl Driver for Endpoint {
    type Route = fi_addr_t;
    type Region = Region;

    fn longest_message(&self) -> usize {
        self.message
    }

    fn route(&mut self, peer: Rank, address: &[u8]) -> Result<fi_addr_t> {
        let (address, mut route) = (address.as_ptr().cast(), FI_ADDR_UNSPEC);
        // SAFETY: the address comes from the same provider, in the same format.
        let inserted =
            unsafe { call!(self.addresses, ops => insert(address, 1, &mut route, 0, null_mut())) };
        ensure!(matches!(inserted, Ok(1)), Other, "libfabric cannot reach rank {peer}'s address");
        Ok(route)
    }

    unsafe fn expose(&mut self, memory: Piece, writable: bool) -> Result<(Region, PackedKey)> {
        let access = FI_REMOTE_READ | if writable { FI_REMOTE_WRITE } else { 0 };
        // SAFETY: the caller keeps the memory mapped.
        let region = unsafe { self.domain.register(memory, access, self.open_object()?) }?;
        let origin = if self.domain.demands(FI_MR_VIRT_ADDR) { 0 } else { memory.start as u64 };
        let mut packed = PackedKey([0; _]);
        packed.0[..2].copy_from_slice(&[region.key(), origin]);
        Ok((region, packed))
    }

    unsafe fn pin(&mut self, memory: Piece, writable: bool) -> Result<Pin<Region>> {
        if !self.domain.pins_buffers {
            return Ok(Pin::NONE);
        }
        let access = FI_SEND | FI_WRITE | if writable { FI_RECV | FI_READ } else { 0 };
        // SAFETY: the caller keeps the memory mapped.
        let region = unsafe { self.domain.register(memory, access, self.open_object()?) }?;
        Ok(Pin { descriptor: region.descriptor(), _region: Some(region) })
    }

    fn import(&mut self, _route: fi_addr_t, key: &PackedKey) -> Result<Key> {
        Ok(Key([key.0[0], key.0[1]]))
    }

    fn forget(&mut self, _key: Key) {}

    unsafe fn start(
        &mut self,
        slot: usize,
        addr: fi_addr_t,
        work: Work,
        descriptor: *mut c_void,
    ) -> Result<Started, String> {
        let (context, data) = (self.context(slot), 0);
        let mut descriptors = [descriptor; MAX_PIECES];
        let desc = descriptors.as_mut_ptr();
        let transfer = |place, pieces: &[Piece], post: &dyn Fn(&fi_msg_rma) -> _| {
            let mut local = [iovec(pieces[0]); MAX_PIECES];
            let local = &mut local[..pieces.len()];
            local.iter_mut().zip(pieces).for_each(|(to, &piece)| *to = iovec(piece));
            let ((key, at), len) = (remote(place), pieces.iter().map(|piece| piece.len).sum());
            let (msg_iov, iov_count) = (local.as_ptr(), local.len());
            let rma_iov = &fi_rma_iov { addr: at, len, key };
            post(&fi_msg_rma {
                msg_iov,
                desc,
                iov_count,
                addr,
                rma_iov,
                rma_iov_count: 1,
                context,
                data,
            })
        };
        // SAFETY: the caller keeps the local memory valid and the slot's context unused. The
        // provider copies the structures that describe them before it returns.
        let posted = unsafe {
            match work {
                Work::Put { to, from } => transfer(
                    to,
                    from,
                    &|put| call!(self.object(), rma => writemsg(put, ON_DELIVERY)),
                ),
                Work::Get { from, to } => transfer(
                    from,
                    &[to],
                    &|get| call!(self.object(), rma => readmsg(get, FI_COMPLETION.into())),
                ),
                Work::Atomic { at, op, width, words } => {
                    let one = |word: *mut u64| fi_ioc { addr: word.cast(), count: 1 };
                    let (key, at) = remote(at);
                    let old = &mut one(&raw mut (*words).old);
                    let expected = &one(&raw mut (*words).expected);
                    let atomic = &fi_msg_atomic {
                        msg_iov: &one(&raw mut (*words).operand),
                        desc,
                        iov_count: 1,
                        addr,
                        rma_iov: &fi_rma_ioc { addr: at, count: 1, key },
                        rma_iov_count: 1,
                        datatype: datatype(width),
                        op: operation(op),
                        context,
                        data,
                    };
                    if op == AtomicOp::CompareSwap {
                        call!(self.object(), atomic => compwritemsg(atomic, expected, desc, 1, old, desc, 1, ON_DELIVERY))
                    } else {
                        call!(self.object(), atomic => readwritemsg(atomic, old, desc, 1, ON_DELIVERY))
                    }
                }
                Work::Send(message) => {
                    let msg_iov = &iovec(message);
                    let message = &fi_msg { msg_iov, desc, iov_count: 1, addr, context, data };
                    call!(self.object(), msg => sendmsg(message, ON_INJECTION))
                }
                // Whatever has completed has landed.
                Work::Flush => return Ok(Started::Finished),
            }
        };
        match posted {
            Ok(_) => Ok(Started::Pending),
            Err(code) if code.is(FI_EAGAIN) => Ok(Started::Refused),
            Err(code) => Err(code.to_string()),
        }
    }

    fn progress(&mut self) -> bool {
        let mut entries = [MaybeUninit::<fi_cq_msg_entry>::uninit(); BATCH];
        // SAFETY: the queue was opened with this format, and there is room for `BATCH` entries.
        let read = unsafe { call!(self.queue, ops => read(entries.as_mut_ptr().cast(), BATCH)) };
        let worked = match read {
            Ok(count) => {
                for entry in &entries[..count] {
                    // SAFETY: the provider has written the first `count`.
                    let entry = unsafe { entry.assume_init() };
                    self.complete(entry.op_context, Ok(entry.len));
                }
                count > 0
            }
            Err(code) if code.is(FI_EAVAIL) => {
                self.read_error();
                true
            }
            Err(_) => false,
        };
        self.post_receives();
        worked
    }

    fn events(&mut self) -> &mut Events {
        &mut self.events
    }

    /// Closing discards what is in flight, also for a provider that has threads of its own.
    fn halt(&mut self) {
        self.object = None;
    }

    fn arm(&mut self) -> Wakeup {
        let Some(wait) = self.wait.filter(|_| self.unposted.is_empty()) else {
            return Wakeup::Unsupported;
        };
        if let Some(set) = &self.wait_set {
            // SAFETY: the set is open.
            return match unsafe { call!(set, ops => wait(0)) } {
                Ok(_) => Wakeup::Now,
                Err(Code(libc::ETIMEDOUT)) => Wakeup::Descriptor(wait),
                Err(_) => Wakeup::Unsupported,
            };
        }
        // SAFETY: the queue is open and belongs to this fabric.
        match unsafe { call!(self.domain.fabric, ops => trywait(&mut self.queue.fid(), 1)) } {
            Ok(_) => Wakeup::Descriptor(wait),
            Err(code) if code.is(FI_EAGAIN) => Wakeup::Now,
            Err(_) => Wakeup::Unsupported,
        }
    }
}
