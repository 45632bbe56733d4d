//! Operations that the target's agent carries out, sent as runs and packed data.

use bytemuck::{bytes_of, cast_slice};
use farside_core::Result;
use farside_core::datatype::Run;
use farside_fabrics::contract::{Completion, Urgency};
use farside_fabrics::endpoint::{Answer, Operation, Remote};
use smallvec::SmallVec;

use super::Origin;
use super::walk::Section;
use crate::atomics::route::{Executor, decide};
use crate::atomics::update::{Operands, Update};
use crate::record::Taken;
use crate::wire::{Header, Kind};

impl Origin<'_> {
    /// [`Self::send_packed`] for the one element at `offset` of `area`.
    ///
    /// # Safety
    /// The operands are valid for it, and the result and `done` stay so as for that.
    #[inline]
    pub(super) unsafe fn send_element(
        &self,
        update: &Update,
        area: &Remote,
        offset: usize,
        Operands { operand, result }: Operands,
        done: Option<&Completion>,
    ) -> Result<()> {
        self.took(|| by_agent(update, area, Run::block(offset as isize, update.width)));
        let answer = (!result.is_null()).then_some(Answer { to: result, len: update.width, done });
        let mut header = Header::new(Kind::UpdateOne, self.members.name.id, area.id());
        (header.count, header.update) = (answer.is_some().into(), update.codes());
        let [window, subject, rest]: [u64; 3] = bytemuck::cast(header);
        let front = [window, subject, rest, offset as u64];
        // SAFETY: passed on from the caller.
        unsafe {
            let parts = [bytes_of(&front), bytes_at(operand, update.operand_bytes(update.width))];
            self.data(area).request(update.writes(), offset..offset + update.width, parts, answer)
        }
    }

    /// [`Self::send_packed`] for an update.
    ///
    /// # Safety
    /// As for that.
    pub(super) unsafe fn send_update(
        &self,
        update: &Update,
        section: &mut Section,
        operands: Operands,
        len: usize,
        done: Option<&Completion>,
    ) -> Result<()> {
        let kind = if operands.result.is_null() { Kind::Update } else { Kind::FetchAndUpdate };
        // SAFETY: passed on from the caller.
        unsafe { self.send_packed(kind, Some(update), section, operands, len, done) }
    }

    /// Sends the next `len` bytes of `section` in as many requests as they need. The operands are
    /// copied before it returns; results are there when `done`, or a later flush, finishes.
    ///
    /// # Safety
    /// The operands are valid for `len` bytes, and the results and `done` stay so until then.
    pub(super) unsafe fn send_packed(
        &self,
        kind: Kind,
        update: Option<&Update>,
        section: &mut Section,
        mut operands: Operands,
        mut len: usize,
        done: Option<&Completion>,
    ) -> Result<()> {
        let (endpoint, peer) = (self.endpoint(), section.area.peer());
        let mut header = Header::new(kind, self.members.name.id, section.area.id());
        header.update = update.map_or([0; 2], Update::codes);
        let width = update.map_or(1, |it| it.width);
        let mut runs = SmallVec::<[Run; 4]>::new();
        let writes = update.map_or(kind == Kind::Put, Update::writes);
        let operation = if writes { Operation::AgentWrite } else { Operation::AgentRead };
        let (area, data) = (section.area, self.data(section.area));
        data.await_conflicts(operation, section.bounds.clone())?;
        while len != 0 {
            let mut room = endpoint.max_request(peer) - size_of::<Header>();
            let mut bytes = 0;
            runs.clear();
            while let Some(free) = room.checked_sub(size_of::<Run>())
                && let most @ 1.. = (free - free % width).min(len - bytes)
                && let Some(run) = section.next_run(most)
            {
                runs.push(run);
                (room, bytes) = (free - run.bytes(), bytes + run.bytes());
            }

            self.took(|| update.map_or(Taken::Packed, |update| by_agent(update, area, runs[0])));
            let sent = match update {
                Some(update) => update.operand_bytes(bytes),
                None if kind == Kind::Put => bytes,
                None => 0,
            };
            // SAFETY: the caller vouches for the operands.
            let packed = unsafe { bytes_at(operands.operand, sent) };
            let header = header.counting(runs.len());
            self.packed_runs.update(|it| it + runs.len());
            let fetches = matches!(kind, Kind::Get | Kind::FetchAndUpdate);
            let answer = fetches.then_some(Answer { to: operands.result, len: bytes, done });
            let parts = &[bytes_of(&header), cast_slice(&runs), packed];
            (operands, len) = (operands.after(bytes), len - bytes);
            match answer {
                // Requests are served in order, so a flush need only hear of the last.
                None if len != 0 => endpoint.notify(peer, parts, Urgency::Now),
                // SAFETY: the caller vouches for the results and for `done`.
                _ => unsafe { data.send_request(parts, answer) },
            }?;
        }
        data.record(operation, section.bounds.clone());
        Ok(())
    }
}

/// The route that the agent will choose for `run`.
fn by_agent(update: &Update, area: &Remote, run: Run) -> Taken {
    let (address, count) =
        (area.address() + run.offset as u64, update.element.count_in(run.bytes()));
    Taken::Agent(decide(update.action, update.element, address, count, Executor::Cpu))
}

/// # Safety
/// `len` bytes are readable at `start`, which may be null if there are none.
#[inline]
unsafe fn bytes_at<'a>(start: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: passed on from the caller.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}
