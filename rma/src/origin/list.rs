//! Lists of single elements. This CPU works through one if it maps the target, and otherwise the
//! target's agent does.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use bytemuck::bytes_of;
use farside_core::Result;
use farside_fabrics::contract::Urgency;
use farside_fabrics::endpoint::{Answer, Domain, Operation};

use super::Origin;
use super::nic::nic;
use super::nic_lock::StripeLocks;
use crate::atomics::lease::Leases;
use crate::atomics::route::{Executor, LockCause, decide};
use crate::atomics::update::Update;
use crate::list::List;
use crate::wire::Header;

impl Origin<'_> {
    /// # Safety
    /// The list is inside the target's memory. Its operands are readable during the call, and its
    /// results stay writable until a flush.
    pub(crate) unsafe fn start_list(&self, list: List) -> Result<()> {
        let (Self { members, target, .. }, endpoint) = (self, self.endpoint());
        let executor = match target.memory.domain() {
            Domain::Nic => nic(endpoint).at_width(list.width),
            Domain::Cpu => Executor::Cpu,
        };
        let Some(update) =
            list.work.update().filter(|_| members.observed || executor != Executor::Cpu)
        else {
            // SAFETY: passed on from the caller.
            return unsafe { self.hand_to_cpu(list) };
        };
        let decision = decide(update.action, update.element, 0, list.indices.len(), executor);
        if members.observed || decision.cause != Some(LockCause::LongRun) {
            // SAFETY: passed on from the caller.
            return unsafe { self.update_singly(list, update) };
        }
        let new = || Arc::new(Leases::new(Arc::clone(&target.control)));
        let locks = StripeLocks {
            members,
            target,
            leases: members.served.leases.get_or_insert(target.rank, new),
        };
        locks.with(list.stripes(target.geometry), true, || {
            // SAFETY: passed on from the caller, and the locks keep the NIC's atomics out.
            let handed = unsafe { self.hand_to_cpu(list) };
            // This CPU's stores reach memory before the NIC is told to unlock.
            fence(Ordering::SeqCst);
            handed.and(endpoint.flush_accesses(target.peer()))
        })
    }

    /// # Safety
    /// As for [`Self::start_list`], and no NIC updates the elements meanwhile.
    unsafe fn hand_to_cpu(&self, list: List) -> Result<()> {
        let (target, writes) = (self.target, list.work.writes());
        let (data, all) = (self.data(&target.memory), 0..target.memory.size());
        let Some(memory) = target.area_for_cpu(&target.memory) else {
            let operation = if writes { Operation::AgentWrite } else { Operation::AgentRead };
            data.await_conflicts(operation, all.clone())?;
            // SAFETY: passed on from the caller.
            let sent = unsafe { self.send_list(list) };
            data.record(operation, all);
            if !list.arrays.result.is_null() {
                target.note_borrowed_buffer();
            }
            return sent;
        };
        let operation = if writes { Operation::BlockingWrite } else { Operation::BlockingRead };
        data.await_conflicts(operation, all)?;
        // SAFETY: passed on from the caller.
        unsafe { list.perform(memory) };
        if writes {
            target.mapped.stores.note_stores();
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::start_list`].
    unsafe fn send_list(&self, list: List) -> Result<()> {
        let (Self { members, target, .. }, first) = (self, list.first as u64);
        let peer = target.peer();
        let (endpoint, [operand_width, result_width]) =
            (members.endpoint(), list.work.widths(list.width));
        let mut header = Header::new(list.work.kind(), members.name.id, target.memory.id());
        header.update = list.work.update().map_or([0; 2], Update::codes);
        let room = endpoint.max_request(peer) - size_of::<(Header, u64)>();
        let most = room / (size_of::<u32>() + operand_width).max(result_width);
        for (number, indices) in list.indices.chunks(most).enumerate() {
            let (done, count) = (number * most, indices.len());
            let operands = match operand_width {
                0 => &[],
                // SAFETY: the caller vouches for an operand for each element.
                width => unsafe {
                    std::slice::from_raw_parts(list.arrays.operand.add(done * width), count * width)
                },
            };
            let header = header.counting(count);
            let parts = &[bytes_of(&header), bytes_of(&first), indices.as_flattened(), operands];
            let to = list.arrays.result.wrapping_add(done * result_width);
            let answer = Answer { to, len: count * result_width, done: None };
            match (result_width != 0).then_some(answer) {
                // Requests are served in order, so a flush need only hear of the last.
                None if done + count < list.indices.len() => {
                    endpoint.notify(peer, parts, Urgency::Now)
                }
                // SAFETY: the caller vouches for the results.
                answer => unsafe { endpoint.request(peer, parts, answer) },
            }?;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::start_list`].
    unsafe fn update_singly(&self, list: List, update: &Update) -> Result<()> {
        list.elements().try_for_each(|(index, operands)| {
            // SAFETY: passed on from the caller.
            unsafe { self.update_array(update, index as isize, list.width, operands) }
        })
    }
}
