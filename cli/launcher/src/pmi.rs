//! The PMI-1 server: a key-value store and a barrier.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::Ending;

const LONGEST_REQUEST: usize = 4096;

pub struct Server {
    clients: Vec<Client>,
    store: HashMap<String, String>,
    in_barrier: usize,
}

struct Client {
    socket: Option<UnixStream>,
    application: usize,
    unfinished: Vec<u8>,
    stage: Stage,
    in_barrier: bool,
}

/// How far a rank has come. A script that runs one program after another goes round again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Started,
    Initialised,
    Finalized,
}

impl Server {
    /// A server for ranks with these sockets and program numbers.
    pub fn new(ranks: impl Iterator<Item = (UnixStream, usize)>) -> Self {
        let client = |(socket, application)| Client {
            socket: Some(socket),
            application,
            unfinished: Vec::new(),
            stage: Stage::Started,
            in_barrier: false,
        };
        let clients: Vec<_> = ranks.map(client).collect();
        let mapping = ("PMI_process_mapping".into(), format!("(vector,(0,1,{}))", clients.len()));
        Self { clients, store: [mapping].into(), in_barrier: 0 }
    }

    pub fn socket(&self, rank: usize) -> Option<&UnixStream> {
        self.clients[rank].socket.as_ref()
    }

    pub fn stage(&self, rank: usize) -> Stage {
        self.clients[rank].stage
    }

    /// Whether others are in the barrier and this rank is not.
    pub fn waits_for(&self, rank: usize) -> bool {
        self.in_barrier > 0 && !self.clients[rank].in_barrier
    }

    /// Answers all that a rank has sent. Fails if that ends the job.
    pub fn serve(&mut self, rank: usize) -> Result<(), Ending> {
        let served = self.answer_all(rank);
        if served.is_err() {
            self.clients[rank].socket = None;
        }
        served
    }

    fn answer_all(&mut self, rank: usize) -> Result<(), Ending> {
        let client = &mut self.clients[rank];
        let Some(socket) = &client.socket else { return Ok(()) };
        let mut buffer = [0; LONGEST_REQUEST];
        match recv(socket, &mut buffer, RecvFlags::DONTWAIT) {
            Ok((length @ 1.., _)) => client.unfinished.extend(&buffer[..length]),
            Err(Errno::AGAIN) => {}
            _ => client.socket = None,
        }
        let received = std::mem::take(&mut client.unfinished);
        for line in received.split_inclusive(|&byte| byte == b'\n') {
            if line.len() > LONGEST_REQUEST {
                return Err(unintelligible(rank, &String::from_utf8_lossy(line)));
            } else if line.ends_with(b"\n") {
                self.answer(rank, &String::from_utf8_lossy(line))?;
            } else {
                self.clients[rank].unfinished = line.into();
            }
        }
        Ok(())
    }

    fn answer(&mut self, rank: usize, request: &str) -> Result<(), Ending> {
        let field = |name: &str| {
            let mut pairs = request.split_ascii_whitespace();
            let value = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
            value.ok_or_else(|| unintelligible(rank, request))
        };
        let client = &mut self.clients[rank];
        let reply = match field("cmd")? {
            "init" if field("pmi_version")? == "1" => {
                client.stage = Stage::Initialised;
                "response_to_init rc=0 pmi_version=1 pmi_subversion=1".into()
            }
            "get_maxes" => "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname=farside{}", std::process::id()),
            "get_appnum" => format!("appnum rc=0 appnum={}", client.application),
            "get_universe_size" => format!("universe_size rc=0 size={}", self.clients.len()),
            "put" => {
                self.store.insert(field("key")?.into(), field("value")?.into());
                "put_result rc=0".into()
            }
            "get" => match self.store.get(field("key")?) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=key_not_found".into(),
            },
            "barrier_in" if !client.in_barrier => {
                self.enter_barrier(rank);
                return Ok(());
            }
            "finalize" => {
                client.stage = Stage::Finalized;
                "finalize_ack rc=0".into()
            }
            "abort" => {
                let code = field("exitcode").ok().and_then(|code| code.parse().ok());
                return Err(Ending::Aborted { rank, code: code.unwrap_or(1) });
            }
            _ => return Err(unintelligible(rank, request)),
        };
        self.clients[rank].reply(&reply);
        Ok(())
    }

    fn enter_barrier(&mut self, rank: usize) {
        self.clients[rank].in_barrier = true;
        self.in_barrier += 1;
        if self.in_barrier == self.clients.len() {
            self.in_barrier = 0;
            for client in &mut self.clients {
                client.in_barrier = false;
                client.reply("barrier_out rc=0");
            }
        }
    }
}

impl Client {
    /// A client that has died or does not read its replies is dropped, never waited for.
    fn reply(&mut self, reply: &str) {
        let line = format!("cmd={reply}\n");
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        self.socket.take_if(|socket| send(socket, line.as_bytes(), flags) != Ok(line.len()));
    }
}

fn unintelligible(rank: usize, request: &str) -> Ending {
    Ending::Unintelligible { rank, request: request.trim_end().chars().take(80).collect() }
}
