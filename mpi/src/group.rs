//! Groups of processes.

use farside_core::{Group, IndexRange, Rank, Similarity};
use smallvec::SmallVec;

use crate::prelude::*;
use crate::session::MPI_Session;
use crate::{runtime, session};

pub type MPI_Group = Handle<ProcessGroup>;

predefined! { MPI_Group: MPI_GROUP_NULL MPI_GROUP_EMPTY }

/// The object behind `MPI_Group`.
pub struct ProcessGroup {
    pub members: Group,
    /// The null handle in the world model.
    pub session: MPI_Session,
}

impl Object for ProcessGroup {
    const KIND: Kind = Kind::Group;

    fn predefined(handle: MPI_Group) -> Option<Self> {
        (handle == MPI_GROUP_EMPTY).then(|| Self { members: Group::empty(), session: Handle::NULL })
    }
}

impl ProcessGroup {
    /// A new handle, or `MPI_GROUP_EMPTY`.
    #[inline(always)]
    pub fn handle(members: Group, session: MPI_Session) -> Result<MPI_Group> {
        match members.size() {
            0 => Ok(MPI_GROUP_EMPTY),
            _ => Handle::new(Self { members, session }),
        }
    }

    fn rank_of(&self, job_rank: Rank) -> i32 {
        self.members.index_of(job_rank).map_or(MPI_UNDEFINED, |index| index as i32)
    }
}

fn list_len(n: i32) -> Result<usize> {
    usize::try_from(n).map_err(|_| error!(MPI_ERR_ARG, "the list's length, {n}, is negative"))
}

/// A negative rank becomes an index that no group has.
#[inline(always)]
fn indices(n: i32, ranks: Array<i32>) -> Result<SmallVec<[usize; 16]>> {
    Ok(ranks.iter(list_len(n)?)?.map(|rank| rank as usize).collect())
}

fn index_ranges(n: i32, triples: ArrayMut<[i32; 3]>) -> Result<Vec<IndexRange>> {
    let range = |triple: &[i32; 3]| {
        let [first, last, stride] = triple.map(|number| number as isize);
        IndexRange { first, last, stride }
    };
    Ok(triples.read(list_len(n)?)?.iter().map(range).collect())
}

fn select(
    group: MPI_Group,
    new: Out<MPI_Group>,
    choose: impl FnOnce(&Group) -> Result<Group>,
) -> Result<()> {
    let group = group.get()?;
    new.set(ProcessGroup::handle(choose(&group.members)?, group.session)?);
    Ok(())
}

fn combine(
    left: MPI_Group,
    right: MPI_Group,
    new: Out<MPI_Group>,
    operation: fn(&Group, &Group) -> Group,
) -> Result<()> {
    let (left, right) = (left.get()?, right.get()?);
    let members = operation(&left.members, &right.members);
    let session = if left.members.size() == 0 { right.session } else { left.session };
    new.set(ProcessGroup::handle(members, session)?);
    Ok(())
}

pub fn MPI_Group_size(group: MPI_Group, size: Out<i32>) -> Result<()> {
    size.set(group.get()?.members.size() as i32);
    Ok(())
}

pub fn MPI_Group_rank(group: MPI_Group, rank: Out<i32>) -> Result<()> {
    let group = group.get()?;
    rank.set(runtime::get().map_or(MPI_UNDEFINED, |process| group.rank_of(process.world.rank())));
    Ok(())
}

pub fn MPI_Group_translate_ranks(
    from: MPI_Group,
    n: i32,
    ranks: Array<i32>,
    to: MPI_Group,
    translated: ArrayMut<i32>,
) -> Result<()> {
    let (from, to) = (&from.get()?.members, to.get()?);
    let translate = |&rank: &i32| match rank {
        MPI_PROC_NULL => Ok(MPI_PROC_NULL),
        _ if (rank as usize) < from.size() => Ok(to.rank_of(from.job_rank(rank as usize))),
        _ => Err(error!(MPI_ERR_RANK, "rank {} is not in a group of {}", shown(rank), from.size())),
    };
    let ranks: Vec<_> = ranks.read(list_len(n)?)?.iter().map(translate).collect::<Result<_>>()?;
    translated.write(&ranks)
}

pub fn MPI_Group_compare(left: MPI_Group, right: MPI_Group, result: Out<i32>) -> Result<()> {
    result.set(match left.get()?.members.compare(&right.get()?.members) {
        Similarity::Identical => MPI_IDENT,
        Similarity::Similar => MPI_SIMILAR,
        Similarity::Unequal => MPI_UNEQUAL,
    });
    Ok(())
}

pub fn MPI_Group_union(left: MPI_Group, right: MPI_Group, new: Out<MPI_Group>) -> Result<()> {
    combine(left, right, new, Group::union)
}

pub fn MPI_Group_intersection(
    left: MPI_Group,
    right: MPI_Group,
    new: Out<MPI_Group>,
) -> Result<()> {
    combine(left, right, new, Group::intersection)
}

pub fn MPI_Group_difference(left: MPI_Group, right: MPI_Group, new: Out<MPI_Group>) -> Result<()> {
    combine(left, right, new, Group::difference)
}

pub fn MPI_Group_incl(
    group: MPI_Group,
    n: i32,
    ranks: Array<i32>,
    new: Out<MPI_Group>,
) -> Result<()> {
    select(group, new, |members| Ok(members.incl(&indices(n, ranks)?)?))
}

pub fn MPI_Group_excl(
    group: MPI_Group,
    n: i32,
    ranks: Array<i32>,
    new: Out<MPI_Group>,
) -> Result<()> {
    select(group, new, |members| Ok(members.excl(&indices(n, ranks)?)?))
}

pub fn MPI_Group_range_incl(
    group: MPI_Group,
    n: i32,
    ranges: ArrayMut<[i32; 3]>,
    new: Out<MPI_Group>,
) -> Result<()> {
    select(group, new, |members| Ok(members.range_incl(&index_ranges(n, ranges)?)?))
}

pub fn MPI_Group_range_excl(
    group: MPI_Group,
    n: i32,
    ranges: ArrayMut<[i32; 3]>,
    new: Out<MPI_Group>,
) -> Result<()> {
    select(group, new, |members| Ok(members.range_excl(&index_ranges(n, ranges)?)?))
}

pub fn MPI_Group_free(group: Out<MPI_Group>) -> Result<()> {
    // Constructors return the empty group, and a program frees what they return.
    if group.get() == MPI_GROUP_EMPTY {
        group.set(MPI_GROUP_NULL);
        return Ok(());
    }
    group.free().map(drop)
}

pub fn MPI_Group_from_session_pset(
    session: MPI_Session,
    name: &CStr,
    group: Out<MPI_Group>,
) -> Result<()> {
    session.get()?;
    let members = session::process_set(name.to_bytes())?.clone();
    group.set(ProcessGroup::handle(members, session)?);
    Ok(())
}
