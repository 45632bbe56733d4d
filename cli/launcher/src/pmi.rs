//! The PMI-1 server: a key-value store and a barrier.

use std::collections::HashMap;

use crate::Ending;

pub const LONGEST_REQUEST: usize = 4096;

pub struct Server {
    clients: Vec<Client>,
    store: HashMap<String, String>,
    in_barrier: usize,
    /// A barrier has ended since the last [`Self::take_release`].
    released: bool,
}

struct Client {
    application: usize,
    unfinished: Vec<u8>,
    replies: String,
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
    /// A server for ranks with these program numbers.
    pub fn new(ranks: impl Iterator<Item = usize>) -> Self {
        let client = |application| Client {
            application,
            unfinished: Vec::new(),
            replies: String::new(),
            stage: Stage::Started,
            in_barrier: false,
        };
        let clients: Vec<_> = ranks.map(client).collect();
        let mapping = ("PMI_process_mapping".into(), format!("(vector,(0,1,{}))", clients.len()));
        Self { clients, store: [mapping].into(), in_barrier: 0, released: false }
    }

    pub fn size(&self) -> usize {
        self.clients.len()
    }

    /// Hands over the replies that a rank has yet to be sent.
    pub fn replies(&mut self, rank: usize) -> String {
        std::mem::take(&mut self.clients[rank].replies)
    }

    /// Whether every rank has been given a reply at once since the last call.
    pub fn take_release(&mut self) -> bool {
        std::mem::take(&mut self.released)
    }

    pub fn stage(&self, rank: usize) -> Stage {
        self.clients[rank].stage
    }

    /// Whether others are in the barrier and this rank is not.
    pub fn waits_for(&self, rank: usize) -> bool {
        self.in_barrier > 0 && !self.clients[rank].in_barrier
    }

    /// Answers the requests that these bytes from a rank complete. Fails if that ends the job.
    pub fn serve(&mut self, rank: usize, bytes: &[u8]) -> Result<(), Ending> {
        let mut received = std::mem::take(&mut self.clients[rank].unfinished);
        received.extend(bytes);
        for line in received.split_inclusive(|&byte| byte == b'\n') {
            if line.len() > LONGEST_REQUEST {
                return Err(unsupported(rank, &String::from_utf8_lossy(line)));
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
            value.ok_or_else(|| unsupported(rank, request))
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
            "get" if field("key")? == "farside-absent" => {
                format!("get_result rc=0 value={}", self.absent_from_barrier())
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
            _ => return Err(unsupported(rank, request)),
        };
        self.clients[rank].reply(&reply);
        Ok(())
    }

    /// The ranks that are not in the barrier, as in `0-2,5-5`. A rank that waits long reports them.
    fn absent_from_barrier(&self) -> String {
        let absent =
            Vec::from_iter((0..self.clients.len()).filter(|&it| !self.clients[it].in_barrier));
        let runs = absent.chunk_by(|&a, &b| a + 1 == b);
        Vec::from_iter(runs.map(|run| format!("{}-{}", run[0], run[run.len() - 1]))).join(",")
    }

    fn enter_barrier(&mut self, rank: usize) {
        self.clients[rank].in_barrier = true;
        self.in_barrier += 1;
        if self.in_barrier == self.clients.len() {
            (self.in_barrier, self.released) = (0, true);
            for client in &mut self.clients {
                client.in_barrier = false;
                client.reply("barrier_out rc=0");
            }
        }
    }
}

impl Client {
    fn reply(&mut self, reply: &str) {
        self.replies.extend(["cmd=", reply, "\n"]);
    }
}

fn unsupported(rank: usize, request: &str) -> Ending {
    Ending::UnsupportedRequest { rank, request: request.trim_end().chars().take(80).collect() }
}
