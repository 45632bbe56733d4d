//! The PMI-1 server of one job: a key-value store, a barrier, and requests to spawn and for names.

mod spawn;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use crate::Ending;
pub use spawn::Spawn;
use spawn::{Draft, Progress};

pub const LONGEST_REQUEST: usize = 4096;
/// More than the kernel takes as one argument, however it is escaped.
const LONGEST_SPAWN_LINE: usize = 1 << 20;

/// What the servers of a job and of all its descendants share.
#[derive(Default)]
pub struct Family {
    /// What the user has given for `MPI_UNIVERSE_SIZE`.
    pub universe_size: Option<usize>,
    /// The port of each published service.
    pub names: HashMap<String, String>,
    /// The spawned jobs that have not ended.
    pub running: HashSet<usize>,
}

pub struct Server {
    clients: Vec<Client>,
    /// What was there before any rank started.
    given: HashMap<String, String>,
    /// For each round that some rank is still in, what was put.
    stores: BTreeMap<usize, HashMap<String, String>>,
    in_barrier: usize,
    /// A barrier has ended since the last [`Self::take_release`].
    released: bool,
}

struct Client {
    application: usize,
    unfinished: Vec<u8>,
    draft: Option<Draft>,
    replies: String,
    stage: Stage,
    /// How often it has initialised.
    round: usize,
    in_barrier: bool,
    is_running: bool,
}

/// How far a rank has come. A script that runs one program after another goes round again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Started,
    Initialised,
    Finalized,
}

impl Server {
    /// A server for ranks with these program numbers, whose store begins with `given`.
    pub fn new(ranks: impl Iterator<Item = usize>, mut given: HashMap<String, String>) -> Self {
        let client = |application| Client {
            application,
            unfinished: Vec::new(),
            draft: None,
            replies: String::new(),
            stage: Stage::Started,
            round: 0,
            in_barrier: false,
            is_running: true,
        };
        let clients: Vec<_> = ranks.map(client).collect();
        given.insert("PMI_process_mapping".into(), format!("(vector,(0,1,{}))", clients.len()));
        Self { clients, given, stores: BTreeMap::new(), in_barrier: 0, released: false }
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

    pub fn is_running(&self, rank: usize) -> bool {
        self.clients.get(rank).is_some_and(|client| client.is_running)
    }

    pub fn note_exit(&mut self, rank: usize) {
        self.clients[rank].is_running = false;
    }

    /// A rank that has exited, and that others are waiting for in the barrier.
    pub fn missing(&self) -> Option<usize> {
        let is_missing = |it: &Client| !it.is_running && !it.in_barrier;
        (self.in_barrier > 0).then(|| self.clients.iter().position(is_missing))?
    }

    /// Answers the requests that these bytes from a rank complete, but for one to spawn, which it
    /// returns. Fails if that ends the job.
    pub fn serve(
        &mut self,
        rank: usize,
        bytes: &[u8],
        family: &mut Family,
    ) -> Result<Option<Spawn>, Ending> {
        let (mut received, mut spawn) = (std::mem::take(&mut self.clients[rank].unfinished), None);
        received.extend(bytes);
        for line in received.split_inclusive(|&byte| byte == b'\n') {
            let client = &mut self.clients[rank];
            let is_spawn = client.draft.is_some() || line == b"mcmd=spawn\n";
            let refuse = || unsupported(rank, &String::from_utf8_lossy(line));
            if line.len() > if is_spawn { LONGEST_SPAWN_LINE } else { LONGEST_REQUEST } {
                return Err(refuse());
            }
            match line.strip_suffix(b"\n") {
                None => client.unfinished = line.into(),
                Some(line) if is_spawn => {
                    match client.draft.take().unwrap_or_default().with(line).ok_or_else(refuse)? {
                        Progress::Partial(draft) => client.draft = Some(draft),
                        Progress::Whole(whole) => spawn = Some(whole),
                    }
                }
                Some(line) => self.answer(rank, &String::from_utf8_lossy(line), family)?,
            }
        }
        Ok(spawn)
    }

    /// Tells a rank the number of the job that it has asked for.
    pub fn answer_spawn(&mut self, rank: usize, job: io::Result<usize>) {
        self.clients[rank].reply(&match job {
            Ok(job) => format!("spawn_result rc=0 job={job}"),
            Err(why) => format!("spawn_result rc=-1 msg={}", why.to_string().replace('\n', " ")),
        });
    }

    fn answer(&mut self, rank: usize, request: &str, family: &mut Family) -> Result<(), Ending> {
        let field = |name: &str| {
            let mut pairs = request.split_ascii_whitespace();
            let value = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
            value.ok_or_else(|| unsupported(rank, request))
        };
        let number = |name| field(name)?.parse::<usize>().map_err(|_| unsupported(rank, request));
        let outcome = |name, is_good: bool| format!("{name} rc={}", if is_good { 0 } else { -1 });
        let client = &mut self.clients[rank];
        let store = self.stores.entry(client.round).or_default();
        let reply = match field("cmd")? {
            "init" if field("pmi_version")? == "1" => {
                (client.stage, client.round) = (Stage::Initialised, client.round + 1);
                let oldest =
                    self.clients.iter().filter(|it| it.is_running).map(|it| it.round).min();
                self.stores.retain(|&round, _| Some(round) >= oldest);
                "response_to_init rc=0 pmi_version=1 pmi_subversion=1".into()
            }
            "get_maxes" => "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname=farside{}", std::process::id()),
            "get_appnum" => format!("appnum rc=0 appnum={}", client.application),
            "get_universe_size" => {
                // Ranks may outnumber CPUs, so there is always room to spawn one more.
                let cpus =
                    rustix::thread::sched_getaffinity(None).map_or(1, |it| it.count() as usize);
                let size = family.universe_size.unwrap_or(cpus.max(self.clients.len() + 1));
                format!("universe_size rc=0 size={size}")
            }
            "put" => {
                store.insert(field("key")?.into(), field("value")?.into());
                "put_result rc=0".into()
            }
            "get" if field("key")? == "farside-absent" => {
                format!("get_result rc=0 value={}", self.absent_from_barrier())
            }
            "get" => match store.get(field("key")?).or(self.given.get(field("key")?)) {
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
            "publish_name" => match family.names.entry(field("service")?.into()) {
                Entry::Vacant(entry) => {
                    entry.insert(field("port")?.into());
                    "publish_result rc=0".into()
                }
                Entry::Occupied(_) => "publish_result rc=-1 msg=already_published".into(),
            },
            "unpublish_name" => {
                outcome("unpublish_result", family.names.remove(field("service")?).is_some())
            }
            "lookup_name" => match family.names.get(field("service")?) {
                Some(port) => format!("lookup_result rc=0 port={port}"),
                None => outcome("lookup_result", false),
            },
            // The first of the ranks' values, for ranks that start without a barrier.
            "farside_propose" => {
                let first =
                    store.entry("farside-proposal".into()).or_insert(field("value")?.into());
                format!("proposal rc=0 value={first}")
            }
            "farside_running" => match number("rank") {
                Ok(rank) => outcome("running", self.is_running(rank)),
                Err(_) => outcome("running", family.running.contains(&number("job")?)),
            },
            "farside_resume" => {
                client.stage = Stage::Initialised;
                "resumed rc=0".into()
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
