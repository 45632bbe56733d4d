//! Messages between job ranks: channels, flow control and matching.
//!
//! A *job rank* is a rank of the whole job, not of a communicator. A *channel* is a circular buffer
//! of records in its receiver's memory: an *inbox* that senders share, or one busy sender's *ring*.
//!
//! No lock covers more than one channel, one peer or a sixteenth of the contexts. They nest in this
//! order: a channel's reader; the lists of tasks, of fetches and of backlogged peers; and then one
//! of a matcher, a peer's incoming side or its outgoing side.

mod departure;
mod envelope;
mod incoming;
mod interruption;
mod matching;
mod notice;
mod outgoing;
mod prompt;
mod reader;
mod rings;
mod transfer;
mod wire;
mod writer;

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, bytes_of};
use crossbeam_utils::CachePadded;
use farside_core::{Error, Lock, PeerTable, Rank, Result, error};
use farside_rma::one_sided::Endpoint;
use farside_rma::{Receipt, Runtime};

use departure::{Departures, Inquiry};
pub use envelope::{Address, Pattern, Source, Status, Tag};
pub(crate) use envelope::{Context, Key, Traffic};
pub(crate) use incoming::Claimed;
use incoming::{Fetch, Incoming, Matcher, Origin};
use interruption::Interruptions;
pub(crate) use notice::Notice;
use notice::Notices;
use outgoing::Outgoing;
pub(crate) use outgoing::Sent;
use prompt::{Awaited, PromptTimer};
use reader::Reader;
use rings::{Ring, Rings};
pub(crate) use transfer::{Transfer, TransferPool};
use wire::{Header, Kind, Shape};

use crate::biased_lock::BiasedLock;
use crate::task::WorkList;

/// The bytes that the inboxes need of the bootstrap segment, which every rank can reach from the start.
pub const BOOTSTRAP_LEN: usize = Shape::FAR_INBOX.end();

const MATCHERS: usize = 16;
/// A peer that has sent this many records through the inbox is offered a ring.
const BUSY: u32 = 16;

/// One rank's channels, matching queues and state for each peer.
pub(crate) struct Messaging {
    inboxes: [Reader; 2],
    rings: Rings,
    peers: PeerTable<Peer>,
    matchers: [CachePadded<Matcher>; MATCHERS],
    /// The peers to which something waits for room.
    backlogged: WorkList<Rank>,
    fetches: WorkList<Fetch>,
    prompt_timer: PromptTimer,
    pub pool: TransferPool,
    departures: Departures,
    interruptions: Interruptions,
    notices: Notices,
    /// The memory that unexpected messages take, and how much they may.
    stored: AtomicUsize,
    budget: usize,
    /// Last, because the rest lives in its memory.
    runtime: Arc<Runtime>,
}

struct Peer {
    outgoing: BiasedLock<Outgoing>,
    awaited: Awaited,
    incoming: Lock<Incoming>,
    inquiry: Lock<Inquiry>,
    records_by_inbox: AtomicU32,
    /// Its ring, once its records come that way.
    ring: OnceLock<Arc<Ring>>,
}

impl Messaging {
    /// # Safety
    /// The runtime's bootstrap segment is [`BOOTSTRAP_LEN`] bytes that nothing else on this rank uses.
    pub unsafe fn new(runtime: Arc<Runtime>) -> Self {
        let endpoint = runtime.endpoint();
        // SAFETY: the bootstrap segment starts as zeros, and lives as long as the runtime that we keep.
        let inbox = |shape| unsafe { Reader::new(endpoint.bootstrap(), shape) };
        let rings = Rings::new();
        if runtime.checker().is_some() {
            // A receive straight from a ring would pass the checker by.
            rings.close();
        }
        Self {
            inboxes: [Shape::NEAR_INBOX, Shape::FAR_INBOX].map(inbox),
            rings,
            peers: PeerTable::default(),
            matchers: Default::default(),
            backlogged: WorkList::default(),
            fetches: WorkList::default(),
            prompt_timer: PromptTimer::default(),
            pool: TransferPool::default(),
            departures: Departures::new(),
            interruptions: Interruptions::default(),
            notices: Notices::default(),
            stored: AtomicUsize::new(0),
            budget: endpoint.job().settings.unexpected_budget.0,
            runtime,
        }
    }

    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    #[inline]
    pub fn endpoint(&self) -> &Endpoint {
        self.runtime.endpoint()
    }

    /// This rank in the job.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.endpoint().job().rank
    }

    /// Handles what has arrived and sends what was waiting. Says whether anything happened.
    #[inline]
    pub fn poll(&self) -> bool {
        if let Err(error) = self.endpoint().check_health() {
            // For callers that only ever test their requests.
            self.fail_all(&error);
        }
        let mut active = self.read_inboxes();
        for ring in self.rings.with_records() {
            active |= self.read_ring(ring);
        }
        self.prompt_if_due();
        active
            | self.fetches.advance(|fetch| self.advance_fetch(fetch))
            | self.backlogged.advance(|&mut peer| self.retry(peer))
    }

    /// Has what is under way go on while the application computes. The checker must hear of each match
    /// from the application's own thread.
    #[inline]
    pub fn continue_in_background(&self) {
        if self.runtime.checker().is_none() {
            self.endpoint().progress_in_background();
        }
    }

    /// Whether anything that this rank has begun may need another step of it.
    pub fn has_work(&self) -> bool {
        !self.fetches.is_empty() || self.peers.iter().any(|(_, peer)| peer.awaited.is_set())
    }

    /// Whether all that was sent has been written, and all that was matched has been received.
    pub fn is_idle(&self) -> bool {
        self.backlogged.is_empty()
            && self.fetches.is_empty()
            && self.peers.iter().all(|(_, peer)| peer.incoming.lock().is_idle())
    }

    /// Waits until all that was written has landed.
    pub fn flush(&self) -> Result<()> {
        let endpoint = self.endpoint();
        let flush = |peer| {
            endpoint.flush(peer).or_else(|lost| {
                if endpoint.has_ended(peer) { endpoint.check_health() } else { Err(lost) }
            })
        };
        self.peers.iter().try_for_each(|(peer, _)| flush(peer))
    }

    /// Whether a send waits for a process of another job, or of a loose one, to receive it. No barrier
    /// covers those.
    pub fn awaits_independent_peer(&self) -> bool {
        let job = self.endpoint().job();
        let is_independent = |rank| job.is_foreign(rank) || job.is_loose() && rank != job.rank;
        self.peers.iter().any(|(rank, peer)| is_independent(rank) && peer.awaited.is_set())
    }

    /// A test of whether all that has landed by now has been handled.
    pub fn watch_arrivals(&self) -> impl Fn() -> bool {
        let marks = self.inboxes.each_ref().map(|inbox| (inbox, inbox.mark()));
        move || {
            marks.iter().all(|(inbox, mark)| inbox.has_passed(*mark))
                && self.rings.with_records().next().is_none()
        }
    }

    /// Offers no more rings.
    pub fn stop_offering_rings(&self) {
        self.rings.close();
    }

    /// Ends every transfer that waits for another rank.
    #[cold]
    pub fn fail_all(&self, error: &Error) {
        self.matchers.iter().for_each(|matcher| matcher.fail_all(error));
        for (_, peer) in self.peers.iter() {
            peer.outgoing.lock().fail_all(error);
            peer.awaited.clear();
            peer.incoming.lock().fail_all(error);
        }
    }

    /// Wakes this rank's other threads, for something that finished outside the hook.
    pub fn wake(&self) {
        self.ring(self.rank());
    }

    fn ring(&self, peer: Rank) {
        self.endpoint().ring(peer).unwrap_or_else(|error| self.endpoint().fail_waits(error));
    }

    #[inline]
    fn peer(&self, peer: Rank) -> &Peer {
        self.peers.get_or_insert(peer, || Peer {
            outgoing: BiasedLock::new(Outgoing::new(self.endpoint(), peer)),
            awaited: Awaited::default(),
            incoming: Lock::default(),
            inquiry: Lock::default(),
            records_by_inbox: AtomicU32::new(0),
            ring: OnceLock::new(),
        })
    }

    /// Tells the checker, if there is one, that a probe has found this message.
    #[inline]
    fn note_probe(&self, Origin { from, id, .. }: Origin) {
        self.runtime.checker().inspect(|checker| checker.found(from, id));
    }

    /// The same for its match with a receive.
    #[inline]
    fn note_match(
        &self,
        receive: &Transfer,
        Origin { from, id, .. }: Origin,
        len: usize,
        sender_waits: bool,
    ) {
        if let Some(checker) = self.runtime.checker() {
            std::hint::cold_path();
            let receipt = Receipt { room: receive.buffer(), site: receive.site as usize };
            checker.matched(from, id, len, receive.key.context.is_programs().then_some(receipt));
            if sender_waits {
                checker.acknowledging(from);
            }
        }
    }

    #[inline]
    fn matcher(&self, key: Key) -> &Matcher {
        &self.matchers[key.context.bucket(MATCHERS)]
    }

    #[inline]
    fn read_inboxes(&self) -> bool {
        let inboxes = self.inboxes.iter().filter(|inbox| inbox.has_record());
        inboxes.fold(false, |active, inbox| self.read_inbox(inbox) | active)
    }

    #[inline(never)]
    fn read_inbox(&self, inbox: &Reader) -> bool {
        let read = inbox.read(|header, payload| {
            let from = header.from();
            if from < self.endpoint().job().known() {
                self.handle(from, header, payload);
                // Relaxed: the inbox's lock orders the counts of one peer.
                let count = &self.peer(from).records_by_inbox;
                let earlier = count.load(Ordering::Relaxed);
                count.store(earlier.saturating_add(1), Ordering::Relaxed);
                if earlier == BUSY
                    && let Some(ring) = self.rings.add(self.endpoint(), from)
                {
                    self.send_control(from, Kind::OfferRing, 0, &[bytes_of(ring)]);
                }
            }
            self.is_congested()
        });
        !read.is_empty()
    }

    #[inline(never)]
    fn read_ring(&self, ring: &Ring) -> bool {
        let read = ring.reader.read(|header, payload| {
            self.handle(ring.peer, header, payload);
            self.is_congested()
        });
        self.wake_writer(ring, &read);
        !read.is_empty()
    }

    /// Wakes a ring's writer twice a lap. One that sleeps for want of room is over half a lap ahead.
    #[inline]
    fn wake_writer(&self, ring: &Ring, read: &Range<u64>) {
        if crosses(read, Shape::RING.capacity / 2) {
            self.ring(ring.peer);
        }
    }

    /// Acts on one record.
    #[inline]
    fn handle(&self, from: Rank, header: &Header, payload: &[u8]) {
        let (origin, key) = (Origin { from, id: header.id(), digest: header.digest }, header.key);
        if header.kind() == Some(Kind::Eager) {
            self.on_whole(origin, key, payload, false);
        } else if header
            .kind()
            .and_then(|it| self.handle_protocol(it, origin, key, payload))
            .is_none()
        {
            self.endpoint().fail_waits(error!(Intern, "rank {from} sent a malformed record"));
        }
    }

    #[inline(never)]
    fn handle_protocol(&self, kind: Kind, origin: Origin, key: Key, mut rest: &[u8]) -> Option<()> {
        let (Origin { from, id, .. }, payload) = (origin, &mut rest);
        match kind {
            Kind::Eager | Kind::EagerSynchronous => {
                self.on_whole(origin, key, payload, kind == Kind::EagerSynchronous);
            }
            Kind::Announce => self.on_announce(origin, key, take(payload)?, take(payload)),
            Kind::Request => self.on_request(from, id, take::<u64>(payload)? as usize),
            Kind::Data => self.on_data(origin, payload),
            Kind::Received => self.on_received(from, id),
            Kind::Recall => self.on_recall(origin, key),
            Kind::Recalled | Kind::NotRecalled => {
                self.on_recall_answered(from, id, kind == Kind::Recalled);
            }
            Kind::Query => self.on_query(from, key),
            Kind::Left | Kind::NotLeft => self.on_query_answered(from, key, kind == Kind::Left),
            Kind::Revoke | Kind::Agreement => self.on_notice(from, kind, key, id, payload),
            Kind::OfferRing => self.on_ring_offered(from, &take(payload)?),
            Kind::MoveToRing => self.peer(from).ring.set(self.rings.open(from)?).ok()?,
        }
        Some(())
    }
}

/// Whether the positions reach a new multiple of `step`.
#[inline]
fn crosses(read: &Range<u64>, step: usize) -> bool {
    read.start / step as u64 != read.end / step as u64
}

/// Takes a value off the front of a payload.
fn take<T: Pod>(payload: &mut &[u8]) -> Option<T> {
    payload.split_off(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
