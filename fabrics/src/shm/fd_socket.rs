//! A datagram socket for passing descriptors to a neighbour. It exists only during start-up.
//!
//! Its name is random, and reaches the job's ranks through the launcher after it has been bound.
//! So a descriptor that is sent there reaches a rank of the job and nobody else. Anyone may send to
//! it, so the receiver checks what it gets.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::rand::{GetRandomFlags, getrandom};

const CONTROL_LEN: usize = rustix::cmsg_space!(ScmRights(1));

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SocketName([u64; 2]);

impl SocketName {
    fn text(self) -> String {
        format!("farside-{:016x}{:016x}", self.0[0], self.0[1])
    }

    fn abstract_address(self) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(self.text())
    }

    /// For a sender in another network namespace, which has other abstract names.
    fn path(self) -> String {
        format!("/dev/shm/{}", self.text())
    }

    /// Whether a socket has this name in our network namespace.
    pub(super) fn is_visible(self) -> bool {
        let connect = || UnixDatagram::unbound()?.connect_addr(&self.abstract_address()?);
        connect().is_ok()
    }

    pub(super) fn connect(self) -> io::Result<UnixDatagram> {
        let socket = UnixDatagram::unbound()?;
        socket.connect_addr(&self.abstract_address()?).or_else(|_| socket.connect(self.path()))?;
        Ok(socket)
    }
}

pub(super) struct FdSocket {
    socket: UnixDatagram,
    pub(super) name: SocketName,
    has_path: bool,
}

impl FdSocket {
    pub(super) fn bind() -> io::Result<Self> {
        let mut name = SocketName::default();
        getrandom(bytemuck::bytes_of_mut(&mut name), GetRandomFlags::empty())?;
        let socket = UnixDatagram::bind_addr(&name.abstract_address()?)?;
        Ok(Self { socket, name, has_path: false })
    }

    /// Lets senders in other network namespaces reach it.
    pub(super) fn move_to_file_system(&mut self) -> io::Result<()> {
        self.socket = UnixDatagram::bind(self.name.path())?;
        self.has_path = true;
        Ok(())
    }

    /// The next descriptor, or `None` if none has come within `limit`.
    pub(super) fn receive(&self, limit: Duration) -> io::Result<Option<OwnedFd>> {
        self.socket.set_read_timeout(Some(limit))?;
        let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
        let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
        let data = &mut [IoSliceMut::new(&mut byte)];
        match recvmsg(&self.socket, data, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => return Ok(None),
            received => received?,
        };
        Ok(control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        }))
    }
}

impl Drop for FdSocket {
    fn drop(&mut self) {
        if self.has_path {
            _ = std::fs::remove_file(self.name.path());
        }
    }
}

pub(super) fn send(to: &UnixDatagram, descriptor: BorrowedFd) -> io::Result<()> {
    let (mut space, descriptors) = ([MaybeUninit::uninit(); CONTROL_LEN], [descriptor]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    retry_on_intr(|| {
        sendmsg(to.as_fd(), &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)
    })?;
    Ok(())
}
