//! What calls other than one-sided ones do to the program's memory. No hook sees the library's accesses.

use super::access::Kind;
use super::extent::Extent;
use super::ledger::Ledger;
use super::site::SiteId;
use super::{Checker, program};
use crate::buffer::Buffer;

impl Ledger {
    /// Notes that a message is read from these bytes, or written to them. Unless they are `surely_programs`,
    /// they may be the library's own, whose reuse by another thread no hook would see.
    pub(super) fn touch_for_message(
        &mut self,
        extents: impl IntoIterator<Item = Extent>,
        writes: bool,
        site: SiteId,
        surely_programs: bool,
    ) {
        self.touch_as(Kind::Message, extents, writes, site, surely_programs);
    }

    fn touch_as(
        &mut self,
        kind: Kind,
        extents: impl IntoIterator<Item = Extent>,
        writes: bool,
        site: SiteId,
        surely_programs: bool,
    ) {
        if !self.windows.is_empty() {
            let access = self.access(kind, writes, site);
            let keeps_all = surely_programs && program::has_threads();
            let is_kept = |it: Extent| keeps_all || program::is_exposed(it.hull());
            extents.into_iter().for_each(|it| self.shadow.touch(&access, it, is_kept(it)));
        }
    }
}

impl Checker {
    /// Notes that the library loads or stores the first `len` bytes of the program's items by itself.
    #[cold]
    pub fn touches(&self, items: Buffer, len: usize, writes: bool) {
        let site = self.here();
        self.settled().touch_as(Kind::Plain, Extent::of(items, len), writes, site, true);
    }
}
