//! One rank's side of an exchange: filling buffers, and handling those that arrive.
//!
//! A rank always takes what arrives, and a handler's push never waits, so ranks cannot deadlock.
//! Memory is bounded by holding back the producers instead. One waits while its own rank has a
//! backlog, and gets an allowance of buffers only from a round in which no rank was congested.

use std::collections::VecDeque;
use std::{fmt, mem};

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use farside_core::{Error, Result, error};
use farside_rma::wait::{Awaiting, Stall};

use super::channels::Channels;
use super::rounds::{Finding, Rounds, Tally};
use super::routes::Routes;
use crate::universe::Universe;

/// The buffers that a producer may fill for each link, after a round has found no congestion.
const ALLOWANCE_PER_LINK: usize = 8;
const LEAST_ALLOWANCE: usize = 64;

/// Precedes each item where routes are not direct: its origin and its owner.
type Label = [u32; 2];

/// Handles a buffer that has come from the given rank. It does not unwind.
pub(super) type Handler<'h, T> = dyn FnMut(&mut Outbox<'_, T>, usize, &[u8]) -> Result<()> + 'h;

/// Takes the items of an [exchange](crate::Communicator::exchange) to their owners.
pub struct Outbox<'h, T> {
    routes: Routes,
    /// For each link, the buffer that is being filled and those that wait to leave.
    filling: Vec<Vec<u8>>,
    waiting: Vec<VecDeque<Vec<u8>>>,
    /// The bytes of a full buffer.
    limit: usize,
    /// How many buffers are waiting.
    backlog: usize,
    spare: Vec<Vec<u8>>,
    /// The last buffer from another rank, at its start.
    inbox: Vec<u8>,
    /// How many more buffers the producer may fill.
    allowance: usize,
    is_producing: bool,
    is_finished: bool,
    tally: Tally,
    /// `None` while it runs.
    handler: Option<&'h mut Handler<'h, T>>,
    /// What ended the exchange early.
    failure: Option<Error>,
    rounds: Rounds,
    channels: &'h mut Channels,
    universe: &'h Universe,
}

/// The bytes in which an item travels.
pub(super) fn record_size<T>(routes: &Routes) -> usize {
    size_of::<T>() + if routes.are_direct() { 0 } else { size_of::<Label>() }
}

impl<'h, T: Pod> Outbox<'h, T> {
    pub(super) fn new(
        channels: &'h mut Channels,
        rounds: Rounds,
        universe: &'h Universe,
        handler: &'h mut Handler<'h, T>,
    ) -> Self {
        let (routes, slot) = (channels.routes, channels.slot_bytes);
        Self {
            routes,
            filling: vec![Vec::new(); routes.links()],
            waiting: vec![VecDeque::new(); routes.links()],
            limit: slot - slot % record_size::<T>(&routes),
            backlog: 0,
            spare: Vec::new(),
            inbox: Vec::new(),
            allowance: full_allowance(routes.links()),
            is_producing: true,
            is_finished: false,
            tally: Tally::default(),
            handler: Some(handler),
            failure: None,
            rounds,
            channels,
            universe,
        }
    }

    /// Sends an item to the handler of the rank `owner`, which may be this one. One rank's items for
    /// one owner are handled in the order of their pushes.
    ///
    /// The item waits in a buffer. When the producer has filled one, this call runs the handler on
    /// what has arrived, and may wait for ranks that have fallen behind. In a handler it does neither.
    ///
    /// # Errors
    /// If there is no such rank, which leaves the exchange as it was, or if the exchange has failed.
    #[inline(always)]
    pub fn push(&mut self, owner: usize, item: T) -> Result<()> {
        if owner >= self.routes.size {
            return Err(no_such_rank(owner, self.routes.size));
        }
        self.append([self.routes.rank as u32, owner as u32], item)
    }

    /// Sends the buffers that are not full too, and runs the handler on what has arrived. A producer
    /// that pushes seldom calls this now and then, so as not to hold up the others. In a handler it
    /// does nothing.
    pub fn progress(&mut self) -> Result<()> {
        if self.handler.is_none() {
            return Ok(());
        }
        self.seal_partial_buffers();
        self.unless_failed(Self::keep_up)
    }

    #[inline(always)]
    fn append(&mut self, label: Label, item: T) -> Result<()> {
        let link = self.routes.link_to(label[1] as usize);
        let buffer = &mut self.filling[link];
        if !self.routes.are_direct() {
            buffer.extend_from_slice(bytes_of(&label));
        }
        buffer.extend_from_slice(bytes_of(&item));
        if buffer.len() < self.limit { Ok(()) } else { self.on_full(link) }
    }

    /// Gives `handle` the items of a buffer that are this rank's, and passes the others on.
    #[inline(always)]
    pub(super) fn unpack<E: From<Error>>(
        &mut self,
        sender: usize,
        buffer: &[u8],
        mut handle: impl FnMut(usize, T, &mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.routes.are_direct() {
            let mut items = buffer.chunks_exact(size_of::<T>()).map(pod_read_unaligned);
            return items.try_for_each(|item| handle(sender, item, self));
        }
        buffer.chunks_exact(size_of::<Label>() + size_of::<T>()).try_for_each(|record| {
            let (label, item) = record.split_at(size_of::<Label>());
            match (pod_read_unaligned::<Label>(label), pod_read_unaligned(item)) {
                ([origin, owner], item) if owner as usize == self.routes.rank => {
                    handle(origin as usize, item, self)
                }
                (label, item) => Ok(self.append(label, item)?),
            }
        })
    }

    /// Handles items until no rank has any left.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.is_producing = false;
        self.unless_failed(|this| {
            while !this.is_finished {
                if this.turn()? || this.seal_partial_buffers() {
                    continue;
                }
                if this.backlog == 0 {
                    this.enter_round()?;
                }
                this.wait()?;
            }
            Ok(())
        })
    }

    #[cold]
    #[inline(never)]
    fn on_full(&mut self, link: usize) -> Result<()> {
        self.seal(link);
        if self.handler.is_none() {
            return Ok(());
        }
        self.allowance = self.allowance.saturating_sub(1);
        self.unless_failed(Self::keep_up)
    }

    fn unless_failed(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        work(self).inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Takes turns until the producer may go on.
    fn keep_up(&mut self) -> Result<()> {
        loop {
            let was_active = self.turn()?;
            if self.allowance <= full_allowance(self.waiting.len()) / 2 {
                self.enter_round()?;
            }
            if self.allowance != 0 && self.backlog <= self.waiting.len() {
                return Ok(());
            }
            if !was_active {
                self.wait()?;
            }
        }
    }

    /// Sends and handles what it can without waiting, and says whether anything happened.
    fn turn(&mut self) -> Result<bool> {
        self.universe.endpoint().progress();
        let before = (self.backlog, self.tally.handled);
        for link in 1..self.waiting.len() {
            while !self.waiting[link].is_empty() && self.channels.can_send(link)? {
                let buffer = self.take_waiting(link).expect("there is one");
                self.channels.send(link, &buffer)?;
                self.recycle(buffer);
            }
        }
        if let Some(buffer) = self.take_waiting(0) {
            self.handle(self.routes.rank, &buffer)?;
            self.recycle(buffer);
        }
        for link in 1..self.waiting.len() {
            if let len @ 1.. = self.channels.arrived(link)? {
                let mut inbox = mem::take(&mut self.inbox);
                inbox.resize(inbox.len().max(len), 0);
                self.channels.receive(link, &mut inbox[..len])?;
                self.handle(self.routes.sender(link), &inbox[..len])?;
                self.inbox = inbox;
            }
        }
        let finding = self.rounds.take_finding()?;
        match finding {
            Some(Finding::Finished) => self.is_finished = true,
            Some(Finding::Flowing) => self.allowance = full_allowance(self.waiting.len()),
            Some(Finding::Congested) | None => {}
        }
        if self.rounds.is_next_due() && !self.is_finished {
            self.enter_round()?;
        }
        Ok(finding.is_some() || before != (self.backlog, self.tally.handled))
    }

    /// Waits until a turn would have something to do.
    fn wait(&self) -> Result<()> {
        // A turn reports an error.
        let is_ready = |link: usize| {
            self.channels.arrived(link).map_or(true, |len| len != 0)
                || !self.waiting[link].is_empty() && self.channels.can_send(link).unwrap_or(true)
        };
        let has_work = || {
            (1..self.waiting.len()).any(is_ready)
                || !self.waiting[0].is_empty()
                || self.rounds.has_finding()
                || self.rounds.is_next_due()
        };
        let describe = || Stall::new("the other ranks of an exchange to push or finish");
        self.universe.endpoint().waiter(Awaiting::Memory).until(has_work, describe)
    }

    fn handle(&mut self, sender: usize, buffer: &[u8]) -> Result<()> {
        let handler = self.handler.take().expect("a handler takes no turns");
        let outcome = handler(self, sender, buffer);
        self.handler = Some(handler);
        self.tally.handled += 1;
        outcome
    }

    fn enter_round(&mut self) -> Result<()> {
        let is_busy = self.is_producing || self.filling.iter().any(|buffer| !buffer.is_empty());
        // A producer alone never makes so long a backlog.
        let is_congested = self.backlog > 4 * self.waiting.len();
        self.rounds.enter(Tally {
            busy: is_busy.into(),
            congested: is_congested.into(),
            ..self.tally
        })
    }

    /// Seals those of links with nothing else to send, and says whether there were any.
    fn seal_partial_buffers(&mut self) -> bool {
        let before = self.backlog;
        for link in 0..self.filling.len() {
            if !self.filling[link].is_empty() && self.waiting[link].is_empty() {
                self.seal(link);
            }
        }
        self.backlog != before
    }

    fn seal(&mut self, link: usize) {
        let next = self.spare.pop().unwrap_or_default();
        self.waiting[link].push_back(mem::replace(&mut self.filling[link], next));
        self.backlog += 1;
        self.tally.filled += 1;
    }

    fn take_waiting(&mut self, link: usize) -> Option<Vec<u8>> {
        self.waiting[link].pop_front().inspect(|_| self.backlog -= 1)
    }

    fn recycle(&mut self, mut buffer: Vec<u8>) {
        if self.spare.len() <= 2 * self.waiting.len() {
            buffer.clear();
            self.spare.push(buffer);
        }
    }
}

fn full_allowance(links: usize) -> usize {
    LEAST_ALLOWANCE.max(ALLOWANCE_PER_LINK * links)
}

#[cold]
fn no_such_rank(owner: usize, size: usize) -> Error {
    error!(Rank, "rank {owner} is not in a group of {size}")
}

impl<T> fmt::Debug for Outbox<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").field("backlog", &self.backlog).finish_non_exhaustive()
    }
}
