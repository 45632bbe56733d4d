//! The locks and gates of a target's stripes, where its NIC executes the atomics.

use bytemuck::{bytes_of, cast_slice_mut};
use farside_core::{Rank, Result};
use farside_fabrics::contract::{Atomic, Urgency};
use farside_fabrics::endpoint::{Awaiting, Stall};

use crate::atomics::lease::{CLOSED, LEASES, LOCKED, Leases, OWNER_SHIFT};
use crate::atomics::stripes::Stripes;
use crate::control::{Control, NAMED_HOLDERS, STRIPES};
use crate::loss::ignoring_loss;
use crate::members::Members;
use crate::target::Target;
use crate::wire::{Header, Kind};

/// One value for each stripe.
type Words = [u64; STRIPES];

/// The target's control block stays exposed while this exists, because an epoch is open.
pub(super) struct StripeLocks<'a> {
    pub(super) members: &'a Members,
    pub(super) target: &'a Target,
    pub(super) leases: &'a Leases,
}

impl StripeLocks<'_> {
    /// Runs `work` under the locks of `stripes`. All that it posts must land before it returns.
    /// With `words`, their gates are closed too and no lease is out.
    pub(super) fn with(
        &self,
        stripes: Stripes,
        words: bool,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let owned = LOCKED | (self.members.rank as u64 + 1) << OWNER_SHIFT;
        let bits = if words { owned | CLOSED } else { owned };
        if words {
            self.leases.release(self.members.endpoint(), stripes)?;
        }
        let leased = self.lock(stripes, bits)?;
        if words && !leased.is_empty() {
            self.recall_leases(leased)?;
            self.await_leases(leased)?;
        }
        work()?;
        self.unlock(stripes, bits)
    }

    /// Sets `bits` in each of `stripes`, and returns those that have leases out.
    ///
    /// It asks for all at once, so that they cost one round trip. But it never waits for a stripe
    /// while it holds a later one, so origins cannot wait for each other in a circle.
    fn lock(&self, stripes: Stripes, bits: u64) -> Result<Stripes> {
        let mut waiter = self.members.endpoint().waiter(Awaiting::Fabric);
        let (mut held, mut asked, mut leases) = (Stripes::default(), stripes, Words::default());
        loop {
            let found =
                self.fetch(asked, |it| Atomic::compare_swap(leases[it], leases[it] | bits))?;
            held = held | asked.filter(|it| found[it] == leases[it]);
            asked.iter().for_each(|it| leases[it] = found[it] & LEASES);
            let is_blocked = asked.iter().any(|it| found[it] & LOCKED != 0);
            asked = stripes - held;
            let Some(first) = asked.iter().next() else { break };
            if is_blocked {
                let later = held.filter(|it| it > first);
                self.unlock(later, bits)?;
                (held, asked) = (held - later, Stripes::one(first));
                self.evict_dead(first)?;
                waiter.pause(|| self.stall())?;
            }
        }
        Ok(stripes.filter(|it| leases[it] != 0))
    }

    fn unlock(&self, stripes: Stripes, bits: u64) -> Result<()> {
        let control = self.members.endpoint().at(&self.target.control);
        stripes.iter().map(Control::nic_stripe).try_for_each(|offset| {
            // An atomic, not a put: origins that the gate refuses count themselves in and out.
            // SAFETY: freeing the window flushes this.
            unsafe { control.add(offset, bits.wrapping_neg()) }
        })
    }

    /// Applies an atomic to the word of each of `stripes`, side by side, and returns what they held.
    fn fetch(&self, stripes: Stripes, atomic: impl Fn(usize) -> Atomic) -> Result<Words> {
        let (endpoint, mut found) = (self.members.endpoint(), Words::default());
        let (control, words) = (endpoint.at(&self.target.control), found.as_mut_ptr());
        endpoint.completing_as(
            || self.stall(),
            |done| {
                // SAFETY: the control block is exposed, and the words outlive the wait.
                stripes.iter().try_for_each(|it| unsafe {
                    control.atomic(
                        Control::nic_stripe(it),
                        atomic(it),
                        words.add(it).cast(),
                        Some(done),
                    )
                })
            },
        )?;
        Ok(found)
    }

    /// Asks everyone who may hold a lease on one of `stripes` to give it back.
    fn recall_leases(&self, stripes: Stripes) -> Result<()> {
        let (endpoint, [count, names @ ..]) = (self.members.endpoint(), self.holders()?);
        let Members { name, group, .. } = self.members;
        let header = Header::new(Kind::Recall, name.id, self.target.rank as u64);
        let header = header.counting(stripes.0 as usize);
        let recall = |rank: Rank| match rank == self.members.rank {
            true => self.leases.release(endpoint, stripes),
            false => ignoring_loss(endpoint.notify(
                group.job_rank(rank),
                &[bytes_of(&header)],
                Urgency::Now,
            )),
        };
        if count as usize > NAMED_HOLDERS {
            return (0..group.size()).try_for_each(recall);
        }
        // A name that has not landed yet belongs to an origin that has no lease yet.
        names.into_iter().filter_map(|name| (name as Rank).checked_sub(1)).try_for_each(recall)
    }

    fn await_leases(&self, mut leased: Stripes) -> Result<()> {
        let mut waiter = self.members.endpoint().waiter(Awaiting::Fabric);
        loop {
            let found = self.fetch(leased, |_| Atomic::READ)?;
            leased = leased.filter(|it| found[it] & LEASES != 0);
            if leased.is_empty() {
                return Ok(());
            }
            // A holder gives its leases back together, so watching one spares the network.
            let last = Stripes::one(leased.iter().last().expect("some stripe is leased"));
            while self.fetch(last, |_| Atomic::READ)?.iter().any(|word| word & LEASES != 0) {
                last.iter().try_for_each(|stripe| self.evict_dead(stripe))?;
                waiter.pause(|| self.stall())?;
            }
            leased = leased - last;
        }
    }

    /// How many origins have taken leases here, and then the first of them, as rank plus 1.
    fn holders(&self) -> Result<[u64; 1 + NAMED_HOLDERS]> {
        let (control, mut table) = (self.members.endpoint().at(&self.target.control), [0; _]);
        // SAFETY: the control block is exposed; see the type.
        unsafe { control.read(Control::HOLDERS, cast_slice_mut(&mut table)) }.map(|()| table)
    }

    /// Takes the lock and the leases of the dead out of a stripe's word, unless that changes meanwhile.
    fn evict_dead(&self, stripe: usize) -> Result<()> {
        let (Members { group, survives, .. }, endpoint) = (self.members, self.members.endpoint());
        if !survives || endpoint.failure_count() == 0 {
            return Ok(());
        }
        let is_dead =
            |name: u64| name != 0 && endpoint.has_failed(group.job_rank(name as Rank - 1));
        let found = self.fetch(Stripes::one(stripe), |_| Atomic::READ)?[stripe];
        let [_, names @ ..] = self.holders()?;
        let dead = (0..OWNER_SHIFT).zip(names).filter(|&(_, name)| is_dead(name));
        let mut living = dead.fold(found, |word, (bit, _)| word & !(1 << bit));
        if is_dead((found & !(LOCKED | CLOSED)) >> OWNER_SHIFT) {
            living &= LEASES;
        }
        if living != found {
            endpoint.share_failures(self.target.peer())?;
            self.fetch(Stripes::one(stripe), |_| Atomic::compare_swap(found, living))?;
        }
        Ok(())
    }

    fn stall(&self) -> Stall {
        let owner = self.target.peer();
        Stall::new(format!("other ranks' atomic updates of the memory of rank {owner} to end"))
    }
}
