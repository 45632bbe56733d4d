//! What `FARSIDE_CHECK` compares of a collective call.

use farside_core::Result;
use farside_rma::{Checker, Gathering, Inside, Series};

use super::{Comm, Occasion};
use crate::{Collective, Operator, Root};

impl Comm {
    /// Comes before a call that the caller waits for while it keeps the result.
    #[inline]
    pub(crate) fn check_blocking(
        &self,
        occasion: Occasion,
        collective: Option<&Collective>,
    ) -> Result<Option<Inside<'_>>> {
        let checker = self.engine().runtime().checker();
        checker.map(|checker| self.compare(checker, occasion, collective, true)).transpose()
    }

    /// Comes before a call that only starts or prepares a collective.
    #[inline]
    pub(crate) fn check_detached(
        &self,
        occasion: Occasion,
        collective: Option<&Collective>,
    ) -> Result<()> {
        let checker = self.engine().runtime().checker();
        checker.map_or(Ok(()), |it| self.compare(it, occasion, collective, false).map(drop))
    }

    #[cold]
    fn compare<'a>(
        &self,
        checker: &'a Checker,
        Occasion { name, lane, tag }: Occasion,
        collective: Option<&Collective>,
        blocks: bool,
    ) -> Result<Inside<'a>> {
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
        checker.enter(Gathering {
            series: Series::context(bytemuck::cast(self.context(lane))),
            number: tag as u64,
            groups: [Some(self.group()), self.remote_group()],
            what: match reduction.map(|data| data.operator) {
                Some(Operator::Predefined(op)) => format!("{name} ({op:?})"),
                _ => name.into(),
            },
            root: root.and_then(|root| match root {
                Root::Rank(rank) => Some(self.peers().job_rank(rank)),
                Root::Here => Some(self.group().job_rank(self.rank())),
                Root::Null => None,
            }),
            blocks,
        })
    }
}
