//! What `FARSIDE_CHECK` compares of a collective call.

use farside_core::Result;
use farside_rma::{Checker, CollectiveCall, InCollective, Series};

use super::{CollectiveId, Comm};
use crate::{Collective, Operator, Root};

impl Comm {
    /// Comes before a call that the caller waits for while it keeps the result.
    #[inline]
    pub(crate) fn check_blocking(
        &self,
        id: CollectiveId,
        collective: Option<&Collective>,
    ) -> Result<Option<InCollective<'_>>> {
        let checker = self.engine().runtime().checker();
        checker.map(|checker| self.compare(checker, id, collective, true)).transpose()
    }

    /// Comes before a call that only starts or prepares a collective.
    #[inline]
    pub(crate) fn check_nonblocking(
        &self,
        id: CollectiveId,
        collective: Option<&Collective>,
    ) -> Result<()> {
        let checker = self.engine().runtime().checker();
        checker.map_or(Ok(()), |it| self.compare(it, id, collective, false).map(drop))
    }

    #[cold]
    fn compare<'a>(
        &self,
        checker: &'a Checker,
        CollectiveId { name, traffic, tag }: CollectiveId,
        collective: Option<&Collective>,
        blocks: bool,
    ) -> Result<InCollective<'a>> {
        use Collective::*;
        let root = collective.and_then(|collective| match *collective {
            Broadcast { root, .. } | Reduce { root, .. } => Some(root),
            Gather { root, .. } | Scatter { root, .. } => Some(root),
            _ => None,
        });
        let reduction = collective.and_then(|collective| match *collective {
            // Between groups, some ranks take no part and may pass any operation.
            Reduce { .. } if self.remote_group().is_some() => None,
            Reduce { data, .. } | ReduceScatter { data, .. } => Some(data),
            Allreduce(data) | Scan(data) | Exscan(data) => Some(data),
            _ => None,
        });
        let name = if matches!(collective, Some(Exscan(_))) { "an exclusive scan" } else { name };
        checker.enter(CollectiveCall {
            series: Series::context(bytemuck::cast(self.context(traffic))),
            number: tag as u64,
            groups: [Some(self.group()), self.remote_group()],
            what: match reduction.map(|data| data.operator) {
                Some(Operator::Predefined(op)) => format!("{name} ({op:?})"),
                _ => name.into(),
            },
            root: root.and_then(|root| match root {
                Root::Rank(rank) => Some(self.peers().job_rank(rank)),
                Root::Caller => Some(self.group().job_rank(self.rank())),
                Root::Null => None,
            }),
            blocks,
        })
    }
}
