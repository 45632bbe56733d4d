//! Each collective beside what a serial program would compute.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use farside_collectives::{Blocks, Buffer, Collective, Comm, Operator, Reduction, Root};
use farside_core::Rank;
use farside_core::reduce::Op;
use farside_model::Model;

use crate::harness::pattern;
use crate::rig::Cells;

/// One shape of collective call. The model's elements are `u32`.
pub struct Trial<'a> {
    pub comm: &'a Comm,
    pub model: &'a Model,
    pub count: usize,
    pub in_place: bool,
    /// Counts the calls, which take turns to be blocking, nonblocking and persistent.
    pub calls: &'a Cell<usize>,
}

impl fmt::Display for Trial<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, in_place, comm, .. } = self;
        write!(f, "rank {} of {}, count {count}, in place: {in_place}", comm.rank(), comm.size())
    }
}

/// Composes maps `x -> a x + b` on 16-bit numbers, which is associative but not commutative.
fn compose(first: u32, second: u32) -> u32 {
    let [a, b, c, d] = [first >> 16 | 1, first, second >> 16 | 1, second].map(|it| it as u16);
    u32::from(a.wrapping_mul(c)) << 16 | u32::from(b.wrapping_mul(c).wrapping_add(d))
}

type Combine = fn(u32, u32) -> u32;

fn operators(model: &Model) -> [(Operator, Combine); 2] {
    let model = model.clone();
    let function = move |input: *const u8, inout: *mut u8, count, token| {
        assert_eq!(token, 77);
        for (_, offset) in model.elements(count) {
            let (input, inout) = (input.wrapping_offset(offset), inout.wrapping_offset(offset));
            let (input, inout) = (input.cast::<u32>(), inout.cast::<u32>());
            // SAFETY: both sides hold `count` items in the model's layout.
            unsafe {
                inout.write_unaligned(compose(input.read_unaligned(), inout.read_unaligned()))
            };
        }
    };
    let user = Operator::User { function: Arc::new(function), commutative: false, token: 77 };
    [(Operator::Predefined(Op::Sum), u32::wrapping_add), (user, compose)]
}

impl Trial<'_> {
    pub fn all_with_root(&self, root: Rank) {
        let is_root = self.comm.rank() == root;
        self.with_root(Root::Rank(root), is_root, true, self.comm.group().job_rank(root));
    }

    pub fn broadcast_and_sum(&self, root: Rank) {
        let is_root = self.comm.rank() == root;
        self.broadcast(Root::Rank(root), is_root, true, self.comm.group().job_rank(root));
        self.reduce(Root::Rank(root), is_root, &Operator::Predefined(Op::Sum), u32::wrapping_add);
    }

    pub fn sum_to_all(&self) {
        self.allreduce(&Operator::Predefined(Op::Sum), u32::wrapping_add);
    }

    /// The root is rank `root` of the group that `holds_root`.
    pub fn all_between_groups(&self, holds_root: bool, root: Rank) {
        match self.comm.remote_group().filter(|_| !holds_root) {
            Some(remote) => self.with_root(Root::Rank(root), false, true, remote.job_rank(root)),
            None if self.comm.rank() == root => {
                self.with_root(Root::Caller, true, false, self.me())
            }
            None => self.with_root(Root::Null, false, false, 0),
        }
    }

    pub fn all_without_root(&self) {
        self.perform(&Collective::Barrier);
        for varied in [false, true] {
            self.allgather(varied);
            self.alltoall(varied);
        }
        for (operator, combine) in &operators(self.model) {
            self.allreduce(operator, *combine);
            self.reduce_scatter(operator, *combine, false);
            if self.comm.remote_group().is_none() {
                self.reduce_scatter(operator, *combine, true);
                self.scans(operator, *combine);
            }
        }
    }

    fn with_root(&self, root: Root, is_root: bool, is_leaf: bool, source: Rank) {
        let what = |name| format!("{name} with {root:?} on {self}");
        let (me, peers) = (self.me(), self.peers());
        let in_place = self.in_place && is_root;

        self.broadcast(root, is_root, is_leaf, source);
        for varied in [false, true] {
            let count_of = |rank| self.count_of(varied, rank);
            let counts = Vec::from_iter(peers.iter().map(|&rank| count_of(rank)));
            let whole = self.joined(|rank| self.data(rank, 1, count_of(rank)));
            let own = self.data(me, 1, count_of(me));
            let unused = if varied { Blocks::Each(&[]) } else { Blocks::Even(Buffer::EMPTY) };

            let (part, all) =
                (self.cells(count_of(me), &own), self.with_own(&counts, &whole, in_place));
            let list = split(&all, &counts);
            let receive = if is_root { blocks(&list, varied) } else { unused };
            self.perform(&Collective::Gather {
                send: (!in_place).then(|| part.all()),
                receive,
                root,
            });
            all.assert_holds(if is_root { &whole } else { &[] }, what("gather"));

            let (part, all) =
                (self.cells(count_of(me), &[]), self.cells(counts.iter().sum(), &whole));
            let list = split(&all, &counts);
            let send = if is_root { blocks(&list, varied) } else { unused };
            self.perform(&Collective::Scatter {
                send,
                receive: (!in_place).then(|| part.all()),
                root,
            });
            part.assert_holds(if is_leaf && !in_place { &own } else { &[] }, what("scatter"));
            all.assert_holds(&[], what("scatter's source"));
        }

        for (operator, combine) in &operators(self.model) {
            self.reduce(root, is_root, operator, *combine);
        }
    }

    fn broadcast(&self, root: Root, is_root: bool, is_leaf: bool, source: Rank) {
        let message = self.data(source, 0, self.count);
        let cells = self.cells(self.count, if is_root { &message } else { &[] });
        self.perform(&Collective::Broadcast { buffer: cells.all(), root });
        cells.assert_holds(
            if is_leaf { &message } else { &[] },
            format_args!("broadcast from {root:?} on {self}"),
        );
    }

    fn reduce(&self, root: Root, is_root: bool, operator: &Operator, combine: Combine) {
        let in_place = self.in_place && is_root;
        let (input, output) = self.operands(self.count, self.count, in_place);
        let mut data = reduction(&input, &output, operator, in_place);
        if !is_root {
            data.receive.base = std::ptr::null_mut();
        }
        self.perform(&Collective::Reduce { data, root });
        let expected = is_root.then(|| self.reduced(&self.peers(), self.count, combine));
        output.assert_holds(
            &expected.unwrap_or_default(),
            format_args!("reduce to {root:?} on {self}"),
        );
        input.assert_holds(&[], format_args!("reduce's operand on {self}"));
    }

    fn allgather(&self, varied: bool) {
        let count_of = |rank| self.count_of(varied, rank);
        let counts = Vec::from_iter(self.peers().into_iter().map(count_of));
        let whole = self.joined(|rank| self.data(rank, 2, count_of(rank)));
        let own = self.cells(count_of(self.me()), &self.data(self.me(), 2, count_of(self.me())));
        let all = self.with_own(&counts, &whole, self.in_place);
        let list = split(&all, &counts);
        let send = (!self.in_place).then(|| own.all());
        self.perform(&Collective::Allgather { send, receive: blocks(&list, varied) });
        all.assert_holds(&whole, format_args!("allgather on {self}"));
    }

    fn alltoall(&self, varied: bool) {
        let me = self.me();
        let count_with = |rank| self.count_of(varied, rank + me);
        let counts = Vec::from_iter(self.peers().into_iter().map(count_with));
        let outgoing = self.joined(|rank| self.data(me, 10 + rank, count_with(rank)));
        let incoming = self.joined(|rank| self.data(rank, 10 + me, count_with(rank)));
        let source = self.cells(counts.iter().sum(), &outgoing);
        let target = self.cells(counts.iter().sum(), if self.in_place { &outgoing } else { &[] });
        let (sends, receives) = (split(&source, &counts), split(&target, &counts));
        let send = (!self.in_place).then(|| blocks(&sends, varied));
        self.perform(&Collective::Alltoall { send, receive: blocks(&receives, varied) });
        target.assert_holds(&incoming, format_args!("alltoall on {self}"));
    }

    fn allreduce(&self, operator: &Operator, combine: Combine) {
        let (input, output) = self.operands(self.count, self.count, self.in_place);
        self.perform(&Collective::Allreduce(reduction(&input, &output, operator, self.in_place)));
        let expected = self.reduced(&self.peers(), self.count, combine);
        output.assert_holds(&expected, format_args!("allreduce on {self}"));
        input.assert_holds(&[], format_args!("allreduce's operand on {self}"));
    }

    fn reduce_scatter(&self, operator: &Operator, combine: Combine, varied: bool) {
        // Between two groups, both must reduce the same total.
        let scale = self.comm.remote_group().map_or(1, |remote| remote.size());
        let counts =
            Vec::from_iter((0..self.comm.size()).map(|it| scale * self.count_of(varied, it)));
        let (total, own) = (counts.iter().sum(), counts[self.comm.rank()]);
        let (input, output) =
            self.operands(total, if self.in_place { total } else { own }, self.in_place);
        let mut data = reduction(&input, &output, operator, self.in_place);
        data.receive.count = own;
        self.perform(&Collective::ReduceScatter { data, counts: varied.then_some(&counts) });
        let start = self.len(counts[..self.comm.rank()].iter().sum());
        let expected = &self.reduced(&self.peers(), total, combine)[start..][..self.len(own)];
        output.assert_holds(expected, format_args!("reduce-scatter on {self}"));
    }

    fn scans(&self, operator: &Operator, combine: Combine) {
        for inclusive in [true, false] {
            let (input, output) = self.operands(self.count, self.count, self.in_place);
            let data = reduction(&input, &output, operator, self.in_place);
            self.perform(&if inclusive {
                Collective::Scan(data)
            } else {
                Collective::Exscan(data)
            });
            let covered = &self.peers()[..self.comm.rank() + usize::from(inclusive)];
            let expected = self.reduced(covered, self.count, combine);
            output.assert_holds(&expected, format_args!("scan (inclusive: {inclusive}) on {self}"));
        }
    }

    fn perform(&self, collective: &Collective) {
        // The number of calls in a trial is no multiple of this period, so each gets each form.
        let form = self.calls.replace(self.calls.get() + 1) % 7 % 3;
        // SAFETY: every caller keeps its cells until this returns.
        unsafe {
            let request = match form {
                0 => return self.comm.run(collective).unwrap(),
                1 => self.comm.start(collective),
                _ => self.comm.prepare(collective).unwrap().start(),
            };
            request.unwrap().wait().checked().unwrap();
        }
    }

    fn me(&self) -> Rank {
        self.comm.group().job_rank(self.comm.rank())
    }

    fn peers(&self) -> Vec<Rank> {
        self.comm.remote_group().unwrap_or(self.comm.group()).iter().collect()
    }

    fn count_of(&self, varied: bool, rank: Rank) -> usize {
        if varied { self.count * (rank % 3) / 2 } else { self.count }
    }

    fn len(&self, count: usize) -> usize {
        count * self.model.datatype.size()
    }

    fn data(&self, owner: Rank, purpose: usize, count: usize) -> Vec<u8> {
        pattern(1 + owner + 1000 * purpose, self.len(count))
    }

    fn joined(&self, block: impl Fn(Rank) -> Vec<u8>) -> Vec<u8> {
        Vec::from_iter(self.peers().into_iter().map(block)).concat()
    }

    fn cells(&self, count: usize, packed: &[u8]) -> Cells<'_> {
        Cells::holding(self.model, count, packed)
    }

    /// Room for all blocks, in which only the caller's may already be right.
    fn with_own(&self, counts: &[usize], whole: &[u8], in_place: bool) -> Cells<'_> {
        let mut packed = Vec::new();
        if in_place {
            let end_of = |ranks: usize| self.len(counts[..ranks].iter().sum());
            packed = whole[..end_of(self.comm.rank() + 1)].to_vec();
            packed[..end_of(self.comm.rank())].fill(0);
        }
        self.cells(counts.iter().sum(), &packed)
    }

    fn operands(&self, count: usize, results: usize, in_place: bool) -> (Cells<'_>, Cells<'_>) {
        let own = self.data(self.me(), 3, count);
        (self.cells(count, &own), self.cells(results, if in_place { &own } else { &[] }))
    }

    fn reduced(&self, ranks: &[Rank], count: usize, combine: Combine) -> Vec<u8> {
        let operands = ranks.iter().map(|&rank| self.data(rank, 3, count));
        let fold = |mut left: Vec<u8>, right: Vec<u8>| {
            for (left, right) in left.as_chunks_mut().0.iter_mut().zip(right.as_chunks().0) {
                *left =
                    combine(u32::from_ne_bytes(*left), u32::from_ne_bytes(*right)).to_ne_bytes();
            }
            left
        };
        operands.reduce(fold).unwrap_or_default()
    }
}

fn reduction<'a>(
    input: &Cells,
    output: &Cells<'a>,
    operator: &'a Operator,
    in_place: bool,
) -> Reduction<'a> {
    let send = (!in_place).then(|| input.all().base.cast_const());
    Reduction { send, receive: output.all(), operator }
}

fn split<'a>(cells: &Cells<'a>, counts: &[usize]) -> Vec<Buffer<'a>> {
    let mut end = 0;
    let next = |count: &usize| {
        end += count;
        cells.part(end - count..end)
    };
    counts.iter().map(next).collect()
}

fn blocks<'a>(list: &'a [Buffer<'a>], varied: bool) -> Blocks<'a> {
    if varied { Blocks::Each(list) } else { Blocks::Even(list[0]) }
}
