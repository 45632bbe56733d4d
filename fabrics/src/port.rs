//! The sockets over which the leaders of two jobs first talk.
//!
//! A port's name holds its address and two secrets. The client shows the first, and only then does the
//! server show the second, so neither tells anything to a stranger. Sockets are used without blocking,
//! since the rank must go on with its other work meanwhile.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use farside_core::{Result, ensure, error, host};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::endpoint::{Awaiting, Cause, Endpoint, Stall};
pub use crate::port_name::PortName;
use crate::{Job, net};

/// How many connections that have not shown the secret are kept. Beyond that, the oldest goes.
const MOST_CALLERS: usize = 64;

impl PortName {
    /// Waits until the port's owner accepts, or until `limit` has passed.
    pub fn connect(self, endpoint: &Endpoint, limit: Option<Duration>) -> Result<TcpStream> {
        let Self { address, secrets: [ours, theirs] } = self;
        let deadline = limit.map(|limit| host::now() + limit);
        let in_time = || match deadline.is_some_and(|deadline| host::now() > deadline) {
            true => Err(error!(Port, "it was not accepted in time")),
            false => Ok(()),
        };
        let handshake = || {
            let socket = net::start_connecting(address).map_err(|cause| error!(Port, "{cause}"))?;
            let (line, mut answer) = (Line::new(endpoint, socket.as_fd()), [0; 16]);
            line.transfer(&ours.to_le_bytes(), &mut answer, &in_time)?;
            ensure!(u128::from_le_bytes(answer) == theirs, Port, "another program listens there");
            // Tells the server that we have not given up.
            line.transfer(&[1], &mut [], &|| Ok(()))?;
            _ = socket.set_nodelay(true);
            Ok(socket)
        };
        handshake().map_err(|why: farside_core::Error| {
            error!(Port, "cannot connect to the port at {address}: {why}")
        })
    }
}

/// An open port. Dropping it refuses the clients that wait.
pub struct Port {
    name: PortName,
    listener: TcpListener,
    /// Connections whose secret has not arrived.
    callers: Mutex<Vec<TcpStream>>,
}

impl Port {
    /// A port with new secrets, on loopback unless the job reaches beyond its machine.
    pub fn open(job: &Job) -> Result<Self> {
        let (ip, mut secrets) = (net::port_address(job)?, [0; 2]);
        let mut open = || -> io::Result<_> {
            getrandom(bytemuck::bytes_of_mut(&mut secrets), GetRandomFlags::empty())?;
            let listener = TcpListener::bind((ip, 0))?;
            rustix::net::listen(&listener, i32::MAX)?;
            listener.set_nonblocking(true)?;
            let name = PortName { address: listener.local_addr()?, secrets };
            Ok(Self { name, listener, callers: Mutex::default() })
        };
        open().map_err(|cause| error!(Port, "cannot open a port on {ip}: {cause}"))
    }

    /// Its name.
    pub fn name(&self) -> PortName {
        self.name
    }

    /// Waits for a client that has the secret, for as long as `check` passes.
    pub fn accept(&self, endpoint: &Endpoint, check: impl Fn() -> Result<()>) -> Result<TcpStream> {
        loop {
            let mut client = None;
            let has_come = || {
                client = self.next_client();
                client.is_some()
            };
            let describe = || Stall::new("another job to connect to its port").by(Cause::OtherJob);
            endpoint.waiter(Awaiting::Memory).until_checked(has_come, &check, describe)?;
            let client = client.expect("the wait ended");
            let (line, answer) = (Line::new(endpoint, client.as_fd()), self.name.secrets[1]);
            if line.transfer(&answer.to_le_bytes(), &mut [0], &|| Ok(())).is_ok() {
                _ = client.set_nodelay(true);
                return Ok(client);
            }
        }
    }

    fn next_client(&self) -> Option<TcpStream> {
        let mut callers = self.callers.lock();
        // One at a time, so that clients wait in the kernel's queue, which holds any number.
        callers.extend(self.listener.accept().map(|(caller, _)| caller));
        if callers.len() > MOST_CALLERS {
            callers.remove(0);
        }
        let mut shown = [0; 16];
        let has_spoken = |caller: &TcpStream| {
            let peeked = recv(caller, &mut [0; 16], RecvFlags::DONTWAIT | RecvFlags::PEEK);
            !matches!(peeked, Err(Errno::AGAIN) | Ok((1..16, _)))
        };
        let place = callers.iter().position(has_spoken)?;
        let caller = callers.remove(place);
        recv(&caller, &mut shown, RecvFlags::DONTWAIT).ok()?;
        // Comparing one integer takes the same time wherever the bytes differ.
        (u128::from_le_bytes(shown) == self.name.secrets[0]).then_some(caller)
    }
}

/// A connected socket to another job's leader.
pub struct Line<'a> {
    endpoint: &'a Endpoint,
    socket: BorrowedFd<'a>,
}

impl<'a> Line<'a> {
    /// It reads no byte beyond its own, so the socket may be the program's.
    pub fn new(endpoint: &'a Endpoint, socket: BorrowedFd<'a>) -> Self {
        Self { endpoint, socket }
    }

    /// Sends `ours`, and returns what the other end sends.
    pub fn exchange(&self, ours: &[u8]) -> Result<Vec<u8>> {
        const MARK: u32 = u32::from_le_bytes(*b"fars");
        let (head, mut their_head) = ([MARK, ours.len() as u32], [0u32; 2]);
        let (out, into) = (bytemuck::bytes_of(&head), bytemuck::bytes_of_mut(&mut their_head));
        self.transfer(out, into, &|| Ok(()))?;
        ensure!(their_head[0] == MARK, Port, "the other end of the socket does not run Farside");
        let mut theirs = vec![0; their_head[1] as usize];
        self.transfer(ours, &mut theirs, &|| Ok(())).map(|()| theirs)
    }

    /// Sends and receives at once, so that neither end waits for the other to read.
    fn transfer(
        &self,
        mut out: &[u8],
        mut into: &mut [u8],
        check: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let mut waiter = self.endpoint.waiter(Awaiting::Memory);
        let moved = |result| match result {
            Ok(0) => Err(error!(Port, "the other end has closed the connection")),
            Ok(len) => Ok(len),
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            Err(cause) => Err(error!(Port, "{cause}")),
        };
        loop {
            let left = out.len() + into.len();
            if !out.is_empty() {
                out = &out
                    [moved(send(self.socket, out, SendFlags::DONTWAIT | SendFlags::NOSIGNAL))?..];
            }
            if !into.is_empty() {
                let len = moved(recv(self.socket, &mut *into, RecvFlags::DONTWAIT).map(|it| it.0))?;
                into = &mut into[len..];
            }
            match out.len() + into.len() {
                0 => return Ok(()),
                now if now < left => waiter.stay_awake(),
                _ => check().and_then(|()| {
                    waiter.pause(|| Stall::new("another job to answer").by(Cause::OtherJob))
                })?,
            }
        }
    }
}
