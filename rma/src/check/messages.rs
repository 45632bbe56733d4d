//! What the checker does with messages: they carry clocks, and their buffers and types are checked.
//!
//! Any thread may move any message on, so all pass through one clock of the rank's. A send reads its
//! buffer as it begins, and a receive writes as it is matched. A lost connection is left for the message
//! itself to report.

use std::cell::RefCell;

use farside_core::Rank;

use super::Checker;
use super::clock::Clock;
use super::codec::record;
use super::extent::Extent;
use super::finding::Finding;
use super::ledger::{Attachment, Event, Ledger};
use super::signature::Signature;
use super::site::SiteId;
use crate::buffer::Buffer;

/// How many clocks a rank keeps for one sender's messages.
const MOST_ATTACHMENTS: usize = 1024;

thread_local! {
    /// Those of the program's message that this thread is sending.
    static CONTENTS: RefCell<Option<(Signature, SiteId)>> = const { RefCell::new(None) };
}

/// A receive of the program's, as it is matched.
pub struct Receipt<'a> {
    /// Its buffer.
    pub room: Buffer<'a>,
    /// What [`Checker::here`] said when it was posted.
    pub site: SiteId,
}

/// Lives for as long as a thread is in a call that may send, receive or complete messages.
#[must_use]
pub struct InMessaging<'a>(&'a Checker);

impl Drop for InMessaging<'_> {
    fn drop(&mut self) {
        self.0.settled().take_from_messages();
    }
}

/// Ranks are the job's.
impl Checker {
    /// The place that the program has called the library from. Hold no lock of the library's.
    pub fn here(&self) -> SiteId {
        self.state.sites.here()
    }

    /// Puts the calling thread before the messages that leave from now on, and when the result drops,
    /// after those that have been matched.
    pub fn enter_messaging(&self) -> InMessaging<'_> {
        self.settled().give_to_messages();
        InMessaging(self)
    }

    /// Comes before the [`Self::sending`] of a message of the program's. Hold no lock of the library's.
    #[cold]
    pub fn will_send(&self, data: Buffer) {
        let site = self.here();
        self.settled().touch_for_message(Extent::of(data, data.len()), false, site, true);
        // A thread that is exiting has its types left unchecked.
        _ = CONTENTS.try_with(|it| it.replace(Some((Signature::of(data), site))));
    }

    /// Comes before a message leaves. The numbers of the messages to one rank must ascend.
    pub fn sending(&self, to: Rank, number: u64, is_programs: bool) {
        let contents =
            is_programs.then(|| CONTENTS.try_with(|it| it.borrow().clone()).ok()?).flatten();
        _ = self.tell(to, Attach { number, clock: self.clock_for_message(), contents });
    }

    /// Comes before `to` gets news that is no message: of a match that it waits for, a vote or a
    /// partition.
    pub fn acknowledging(&self, to: Rank) {
        _ = self.tell(to, JoinClock { clock: self.clock_for_message() });
    }

    fn clock_for_message(&self) -> Clock {
        let mut ledger = self.settled();
        ledger.give_to_messages();
        ledger.messages.clone()
    }

    /// Follows a probe that finds a message.
    pub fn found(&self, from: Rank, number: u64) {
        let ledger = &mut *self.settled();
        let attachment = ledger.senders.get(&from).and_then(|it| it.get(&number));
        ledger.messages.extend(attachment.iter().flat_map(|it| it.clock.moments()));
        ledger.take_from_messages();
    }

    /// Follows the match of a message of `len` bytes with a receive.
    pub fn matched(&self, from: Rank, number: u64, len: usize, receipt: Option<Receipt>) {
        self.found(from, number);
        let mut ledger = self.state.ledger();
        let attachment = ledger.senders.get_mut(&from).and_then(|it| it.remove(&number));
        let Some(Receipt { room, site }) = receipt else { return };
        ledger.touch_for_message(Extent::of(room, len.min(room.len())), true, site, true);
        ledger.give_to_messages();
        if let (Some((sent, sent_at)), None) =
            (attachment.and_then(|it| it.contents), &ledger.finding)
        {
            let (send, receive) =
                ((from, sent_at, &sent), (ledger.rank, site, &Signature::of(room)));
            ledger.finding = Finding::of_message(send, receive);
        }
    }
}

record! {
    /// What goes with the sender's message of this number.
    pub(super) struct Attach {
        number: u64,
        clock: Clock,
        contents: Option<(Signature, SiteId)>,
    }
}

impl Event for Attach {
    fn apply(self, ledger: &mut Ledger, sender: Rank) {
        let (Self { number, clock, contents }, all) =
            (self, ledger.senders.entry(sender).or_default());
        all.insert(number, Attachment { clock, contents });
        if let Some((_, oldest)) = (all.len() > MOST_ATTACHMENTS).then(|| all.pop_first()).flatten()
        {
            // Taking it early orders more, never less.
            ledger.messages.extend(oldest.clock.moments());
        }
    }
}

record! {
    /// A clock that the rank's messages take on at once.
    pub(super) struct JoinClock {
        clock: Clock,
    }
}

impl Event for JoinClock {
    fn apply(self, ledger: &mut Ledger, _: Rank) {
        ledger.messages.extend(self.clock.moments());
        if !ledger.sees_program() {
            ledger.take_from_messages();
        }
    }
}
