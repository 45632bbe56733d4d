//! Owners of the library's objects. Each keeps its parents alive, so any order of drops is right.

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use farside_core::Result;
use rustix::fs::{OFlags, fcntl_setfl};

use super::generated::*;
use super::{Api, api};

struct Object<T> {
    raw: NonNull<T>,
    api: &'static Api,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    _parents: Box<dyn Send + Sync>,
}

// SAFETY: libibverbs lets any thread use any of its objects at any time.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// Owns what a constructor has just returned, or reads why it returned null.
    fn adopt(
        raw: *mut T,
        api: &'static Api,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
        parents: impl Send + Sync + 'static,
    ) -> io::Result<Self> {
        let raw = NonNull::new(raw).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { raw, api, destroy, _parents: Box::new(parents) })
    }

    fn raw(&self) -> *mut T {
        self.raw.as_ptr()
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: we own the object, and its children, which held it, are gone.
        unsafe { (self.destroy)(self.raw()) };
    }
}

/// Most calls return an error number; a few providers return -1 and set `errno`.
fn checked(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(status.abs())),
    }
}

/// # Safety
/// `text` is a C string.
unsafe fn owned(text: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// A device that the library lists.
pub struct Listed {
    pub name: String,
    pub transport: ibv_transport_type,
    pub sysfs: PathBuf,
    pub context: io::Result<Context>,
}

/// Loads the library and opens each device whose name is `wanted`.
pub fn devices(wanted: impl Fn(&str) -> bool) -> Result<Vec<Listed>> {
    let api = api()?;
    let mut count = 0;
    // SAFETY: the list holds `count` devices until it is freed, and a context outlives the list.
    unsafe {
        // Null means that the kernel has no RDMA support: no devices, to our callers.
        let list = (api.ibv_get_device_list)(&mut count);
        if list.is_null() {
            return Ok(Vec::new());
        }
        let open = |&device: &*mut ibv_device| {
            let name = Some(owned((*device).name.as_ptr())).filter(|name| wanted(name))?;
            let context =
                Object::adopt((api.ibv_open_device)(device), api, api.ibv_close_device, ());
            Some(Listed {
                name,
                transport: (*device).transport_type,
                sysfs: owned((*device).ibdev_path.as_ptr()).into(),
                context: context.map(|context| Context(Arc::new(context))),
            })
        };
        let found =
            std::slice::from_raw_parts(list, count as usize).iter().filter_map(open).collect();
        (api.ibv_free_device_list)(list);
        Ok(found)
    }
}

/// An open device.
#[derive(Clone)]
pub struct Context(Arc<Object<ibv_context>>);

impl Context {
    pub fn query(&self) -> io::Result<ibv_device_attr> {
        let mut attr = ibv_device_attr::default();
        // SAFETY: the context is open, and `attr` is ours.
        checked(unsafe { (self.0.api.ibv_query_device)(self.0.raw(), &mut attr) }).map(|()| attr)
    }

    pub fn query_port(&self, port: u8) -> io::Result<ibv_port_attr> {
        let mut attr = ibv_port_attr::default();
        // SAFETY: the structure has grown, but the exported function fills only its oldest form.
        checked(unsafe { (self.0.api.ibv_query_port)(self.0.raw(), port, &mut attr) })?;
        Ok(attr)
    }

    pub fn query_gid(&self, port: u8, index: u8) -> io::Result<[u8; 16]> {
        let mut gid = ibv_gid::default();
        // SAFETY: the context is open, `gid` is ours, and any 16 bytes are a valid `raw`.
        unsafe {
            checked((self.0.api.ibv_query_gid)(self.0.raw(), port, index.into(), &mut gid))?;
            Ok(gid.raw)
        }
    }

    /// An entry of the port's table of partition keys.
    pub fn query_partition(&self, port: u8, index: u16) -> io::Result<u16> {
        let mut key = 0;
        // SAFETY: the context is open, and `key` is ours.
        checked(unsafe {
            (self.0.api.ibv_query_pkey)(self.0.raw(), port, index.into(), &mut key)
        })?;
        Ok(u16::from_be(key))
    }

    /// Starts to read the device's asynchronous events.
    pub fn events(&self) -> io::Result<Events> {
        let events = Events(self.clone());
        // SAFETY: the context keeps its descriptor open.
        fcntl_setfl(unsafe { BorrowedFd::borrow_raw(events.descriptor()) }, OFlags::NONBLOCK)?;
        Ok(events)
    }

    pub fn domain(&self) -> io::Result<Domain> {
        let api = self.0.api;
        // SAFETY: the context is open.
        let raw = unsafe { (api.ibv_alloc_pd)(self.0.raw()) };
        Ok(Domain(Arc::new(Object::adopt(raw, api, api.ibv_dealloc_pd, self.clone())?)))
    }

    pub fn channel(&self) -> io::Result<Channel> {
        let api = self.0.api;
        // SAFETY: the context is open.
        let raw = unsafe { (api.ibv_create_comp_channel)(self.0.raw()) };
        let channel = Object::adopt(raw, api, api.ibv_destroy_comp_channel, self.clone())?;
        let channel = Channel(Arc::new(channel));
        // SAFETY: the channel keeps its descriptor open.
        fcntl_setfl(unsafe { BorrowedFd::borrow_raw(channel.descriptor()) }, OFlags::NONBLOCK)?;
        Ok(channel)
    }

    /// Queues with different numbers for `turn` interrupt on different vectors, as far as there are any.
    pub fn completion_queue(
        &self,
        entries: usize,
        channel: &Channel,
        turn: usize,
    ) -> io::Result<Completions> {
        let (api, context) = (self.0.api, self.0.raw());
        // SAFETY: the context and the channel are open.
        let raw = unsafe {
            let vector = turn % (*context).num_comp_vectors.max(1) as usize;
            (api.ibv_create_cq)(
                context,
                entries as c_int,
                ptr::null_mut(),
                channel.0.raw(),
                vector as c_int,
            )
        };
        Ok(Completions(Arc::new(Object::adopt(raw, api, api.ibv_destroy_cq, channel.clone())?)))
    }
}

/// What happens to a device and its ports outside any work request.
pub struct Events(Context);

impl Events {
    pub fn descriptor(&self) -> RawFd {
        // SAFETY: the context is open, and the field never changes.
        unsafe { (*self.0.0.raw()).async_fd }
    }

    /// Takes the next event, if there is one. The number is its port's, if it is about a port.
    pub fn next(&self) -> Option<(ibv_event_type, c_int)> {
        let (Object { api, raw, .. }, mut event) = (&*self.0.0, ibv_async_event::default());
        // SAFETY: the context is open, `event` is ours, and it starts out as zeros.
        unsafe {
            checked((api.ibv_get_async_event)(raw.as_ptr(), &mut event)).ok()?;
            (api.ibv_ack_async_event)(&mut event);
            Some((event.event_type, event.element.port_num))
        }
    }
}

/// Calls an entry of the provider's table, as the inline functions of verbs.h do.
macro_rules! provider {
    ($function:ident($object:expr $(, $argument:expr)*)) => {{
        let object = $object.raw();
        let function = (*(*object).context).ops.$function;
        function.expect("the library fills every entry")(object $(, $argument)*)
    }};
}

/// Where armed completion queues announce their next entry.
#[derive(Clone)]
pub struct Channel(Arc<Object<ibv_comp_channel>>);

impl Channel {
    pub fn descriptor(&self) -> RawFd {
        // SAFETY: the channel is open, and the field never changes.
        unsafe { (*self.0.raw()).fd }
    }

    /// Consumes the announcements so far.
    pub fn drain(&self) {
        let (api, mut queue, mut tag) = (self.0.api, ptr::null_mut(), ptr::null_mut());
        // SAFETY: a queue is not destroyed until each of its events has been acknowledged.
        unsafe {
            while (api.ibv_get_cq_event)(self.0.raw(), &mut queue, &mut tag) == 0 {
                (api.ibv_ack_cq_events)(queue, 1);
            }
        }
    }
}

/// A completion queue.
#[derive(Clone)]
pub struct Completions(Arc<Object<ibv_cq>>);

impl Completions {
    /// Takes as many entries as there are and `room` holds.
    #[inline]
    pub fn poll<'a>(&self, room: &'a mut [MaybeUninit<ibv_wc>]) -> io::Result<&'a [ibv_wc]> {
        let (start, most) = (room.as_mut_ptr().cast::<ibv_wc>(), room.len());
        // A provider leaves the fields that do not apply unwritten.
        room.fill(MaybeUninit::zeroed());
        // SAFETY: the provider writes at most `most` entries, and says how many.
        unsafe {
            let count = provider!(poll_cq(self.0, most as c_int, start));
            let count = usize::try_from(count).map_err(|_| io::ErrorKind::InvalidData)?;
            Ok(std::slice::from_raw_parts(start, count))
        }
    }

    /// Asks for the next entry to be announced on the channel.
    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the queue is alive.
        checked(unsafe { provider!(req_notify_cq(self.0, 0)) })
    }

    /// The library's words for a status.
    pub fn describe(&self, status: ibv_wc_status) -> String {
        // SAFETY: it returns a static string for any value.
        unsafe { owned((self.0.api.ibv_wc_status_str)(status)) }
    }
}

/// A protection domain.
#[derive(Clone)]
pub struct Domain(Arc<Object<ibv_pd>>);

impl Domain {
    /// Pins memory and gives it keys.
    ///
    /// # Safety
    /// The memory stays mapped, and open to the device as `access` says, until the region drops.
    pub unsafe fn register(
        &self,
        start: *const u8,
        len: usize,
        access: ibv_access_flags,
    ) -> io::Result<Region> {
        let api = self.0.api;
        // SAFETY: the caller vouches for the memory.
        let raw = unsafe { (api.ibv_reg_mr)(self.0.raw(), start.cast_mut().cast(), len, access) };
        Object::adopt(raw, api, api.ibv_dereg_mr, self.clone()).map(Region)
    }

    pub fn shared_queue(&self, entries: usize) -> io::Result<SharedQueue> {
        let api = self.0.api;
        let attr = ibv_srq_attr { max_wr: entries as u32, max_sge: 1, srq_limit: 0 };
        let mut init = ibv_srq_init_attr { attr, ..Default::default() };
        // SAFETY: the domain is alive.
        let raw = unsafe { (api.ibv_create_srq)(self.0.raw(), &mut init) };
        Ok(SharedQueue(Arc::new(Object::adopt(raw, api, api.ibv_destroy_srq, self.clone())?)))
    }

    pub fn queue_pair(
        &self,
        qp_type: ibv_qp_type,
        cap: ibv_qp_cap,
        [sent, received]: [&Completions; 2],
        shared: Option<&SharedQueue>,
    ) -> io::Result<QueuePair> {
        let api = self.0.api;
        let mut init = ibv_qp_init_attr {
            send_cq: sent.0.raw(),
            recv_cq: received.0.raw(),
            srq: shared.map_or(ptr::null_mut(), |shared| shared.0.raw()),
            cap,
            qp_type,
            ..Default::default()
        };
        let parents = (self.clone(), sent.clone(), received.clone(), shared.cloned());
        // SAFETY: everything that `init` points to is alive.
        let raw = unsafe { (api.ibv_create_qp)(self.0.raw(), &mut init) };
        Object::adopt(raw, api, api.ibv_destroy_qp, parents).map(QueuePair)
    }

    pub fn address_handle(&self, mut route: ibv_ah_attr) -> io::Result<AddressHandle> {
        let api = self.0.api;
        // SAFETY: the domain is alive.
        let raw = unsafe { (api.ibv_create_ah)(self.0.raw(), &mut route) };
        Object::adopt(raw, api, api.ibv_destroy_ah, self.clone()).map(AddressHandle)
    }
}

/// Registered memory.
pub struct Region(Object<ibv_mr>);

impl Region {
    /// Names some of its bytes in a work request.
    #[inline]
    pub fn span(&self, start: *const u8, len: usize) -> ibv_sge {
        // SAFETY: the region is alive, and the field never changes.
        ibv_sge { addr: start as u64, length: len as u32, lkey: unsafe { (*self.0.raw()).lkey } }
    }

    pub fn remote_key(&self) -> u32 {
        // SAFETY: the region is alive, and the field never changes.
        unsafe { (*self.0.raw()).rkey }
    }
}

/// The route of a datagram.
pub struct AddressHandle(Object<ibv_ah>);

impl AddressHandle {
    pub fn raw(&self) -> *mut ibv_ah {
        self.0.raw()
    }
}

/// A receive queue that many queue pairs share.
#[derive(Clone)]
pub struct SharedQueue(Arc<Object<ibv_srq>>);

impl SharedQueue {
    /// # Safety
    /// The device may write to `buffer` until `id` completes or the queue is gone.
    pub unsafe fn receive(&self, id: u64, mut buffer: ibv_sge) -> io::Result<()> {
        let mut work = receive_into(id, &mut buffer);
        // SAFETY: the provider copies the request, and the caller vouches for the buffer.
        checked(unsafe { provider!(post_srq_recv(self.0, &mut work, &mut ptr::null_mut())) })
    }
}

fn receive_into(wr_id: u64, sg_list: *mut ibv_sge) -> ibv_recv_wr {
    ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list, num_sge: 1 }
}

/// A queue pair.
pub struct QueuePair(Object<ibv_qp>);

impl QueuePair {
    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive, and the field never changes.
        unsafe { (*self.0.raw()).qp_num }
    }

    /// Moves to `state`, setting the attributes that `mask` names.
    pub fn enter(
        &self,
        state: ibv_qp_state,
        mut attr: ibv_qp_attr,
        mask: ibv_qp_attr_mask,
    ) -> io::Result<()> {
        attr.qp_state = state;
        // SAFETY: the queue pair is alive, and `attr` holds no pointers.
        checked(unsafe { (self.0.api.ibv_modify_qp)(self.0.raw(), &mut attr, mask | IBV_QP_STATE) })
    }

    /// Posts a chain of work requests, with one ring of the doorbell.
    ///
    /// # Safety
    /// The chain is well formed, and what it names stays valid until it completes.
    #[inline]
    pub unsafe fn post(&self, first: *mut ibv_send_wr) -> io::Result<()> {
        // SAFETY: the caller vouches for the chain.
        checked(unsafe { provider!(post_send(self.0, first, &mut ptr::null_mut())) })
    }

    /// # Safety
    /// As for [`SharedQueue::receive`].
    pub unsafe fn receive(&self, id: u64, mut buffer: ibv_sge) -> io::Result<()> {
        let mut work = receive_into(id, &mut buffer);
        // SAFETY: the provider copies the request, and the caller vouches for the buffer.
        checked(unsafe { provider!(post_recv(self.0, &mut work, &mut ptr::null_mut())) })
    }
}
