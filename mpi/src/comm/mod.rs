//! Communicators: the object, and the questions that it answers.

pub mod create;
pub(crate) mod held;
pub mod topology;

use farside_collectives as collectives;
use farside_core::{Group, Rank, Similarity};

use crate::attribute::{self, Attribute, Attributes, HasAttributes};
use crate::errhandler::{HandlerCell, HasHandler};
use crate::error_codes;
use crate::group::{MPI_Group, ProcessGroup};
use crate::hints::{self, Hint, Hints};
use crate::info::{Info, MPI_Info};
use crate::prelude::*;
use crate::runtime;
use crate::session::{MPI_SESSION_NULL, MPI_Session};
use topology::Topology;

pub type MPI_Comm = Handle<Comm>;

predefined! { MPI_Comm: MPI_COMM_NULL MPI_COMM_WORLD MPI_COMM_SELF }

/// They only permit shortcuts, so keeping to the full semantics honours them.
const HINTS: &[Hint] = &[
    Hint::flag("mpi_assert_no_any_tag"),
    Hint::flag("mpi_assert_no_any_source"),
    Hint::flag("mpi_assert_exact_length"),
    Hint::flag("mpi_assert_allow_overtaking"),
    Hint::flag("mpi_assert_strict_persistent_collective_ordering"),
];

pub struct Comm {
    pub core: collectives::Comm,
    pub topology: Option<Arc<Topology>>,
    /// The null handle in the world model.
    pub session: MPI_Session,
    attributes: Attributes<Self>,
    handler: HandlerCell,
    hints: Hints,
}

impl Comm {
    pub fn new(core: collectives::Comm, name: &str) -> Self {
        Self {
            core,
            topology: None,
            session: MPI_SESSION_NULL,
            attributes: Attributes::named(name),
            handler: HandlerCell::default(),
            hints: Hints::new(HINTS, &Info::default()),
        }
    }

    /// A communicator that inherits this one's session and error handler.
    pub fn child(&self, core: collectives::Comm) -> Self {
        Self { session: self.session, handler: self.handler.clone(), ..Self::new(core, "") }
    }

    pub fn is_inter(&self) -> bool {
        self.core.remote_group().is_some()
    }

    /// The communicator, for a call that is defined only within one group.
    pub fn intra(&self) -> Result<&collectives::Comm> {
        ensure!(!self.is_inter(), MPI_ERR_COMM, "the call needs an intracommunicator");
        Ok(&self.core)
    }

    fn remote_group(&self) -> Result<&Group> {
        let group = self.core.remote_group();
        group.ok_or_else(|| error!(MPI_ERR_COMM, "the call needs an intercommunicator"))
    }

    /// A handle for one of its groups.
    pub fn export(&self, group: &Group) -> Result<MPI_Group> {
        ProcessGroup::handle(group.clone(), self.session)
    }
}

impl Object for Comm {
    const KIND: Kind = Kind::Comm;
}

impl HasAttributes for Comm {
    fn attributes(&self) -> &Attributes<Self> {
        &self.attributes
    }

    fn builtin(&self, key: i32, abi: &Abi) -> Option<Option<Attribute>> {
        let value = match key {
            MPI_TAG_UB => Some(i32::MAX),
            MPI_IO => Some(MPI_ANY_SOURCE),
            MPI_HOST => Some(MPI_PROC_NULL),
            MPI_WTIME_IS_GLOBAL => Some(0),
            MPI_APPNUM => runtime::get().ok()?.application,
            MPI_LASTUSEDCODE => {
                return Some(Some(Attribute::Variable(error_codes::last_class(abi))));
            }
            MPI_UNIVERSE_SIZE => {
                runtime::get().ok()?.endpoint().job().launcher.universe_size().map(|it| it as i32)
            }
            MPIX_FT => Some(runtime::get().ok()?.settings().survive.into()),
            _ => return None,
        };
        Some(value.map(Attribute::Constant))
    }
}

impl HasHandler for Comm {
    fn handler(&self) -> &HandlerCell {
        &self.handler
    }
}

/// A rank that is no sentinel. The layers below check it against the group.
#[inline]
pub fn rank(rank: i32) -> Result<Rank> {
    #[cold]
    fn negative(rank: i32) -> Error {
        error!(MPI_ERR_RANK, "the rank {} is negative", shown(rank))
    }
    rank.try_into().map_err(|_| negative(rank))
}

/// A rank, or `None` for `MPI_PROC_NULL`.
#[inline]
pub fn peer(peer: i32) -> Result<Option<Rank>> {
    (peer != MPI_PROC_NULL).then(|| rank(peer)).transpose()
}

pub fn MPI_Comm_rank(comm: MPI_Comm, rank: Out<i32>) -> Result<()> {
    rank.set(comm.get()?.core.rank() as i32);
    Ok(())
}

pub fn MPI_Comm_size(comm: MPI_Comm, size: Out<i32>) -> Result<()> {
    size.set(comm.get()?.core.size() as i32);
    Ok(())
}

pub fn MPI_Comm_remote_size(comm: MPI_Comm, size: Out<i32>) -> Result<()> {
    size.set(comm.get()?.remote_group()?.size() as i32);
    Ok(())
}

pub fn MPI_Comm_test_inter(comm: MPI_Comm, flag: Out<i32>) -> Result<()> {
    flag.set(comm.get()?.is_inter().into());
    Ok(())
}

pub fn MPI_Comm_group(comm: MPI_Comm, group: Out<MPI_Group>) -> Result<()> {
    let comm = comm.get()?;
    group.set(comm.export(comm.core.group())?);
    Ok(())
}

pub fn MPI_Comm_remote_group(comm: MPI_Comm, group: Out<MPI_Group>) -> Result<()> {
    let comm = comm.get()?;
    group.set(comm.export(comm.remote_group()?)?);
    Ok(())
}

pub fn MPI_Comm_compare(first: MPI_Comm, second: MPI_Comm, result: Out<i32>) -> Result<()> {
    let (a, b) = (&first.get()?.core, &second.get()?.core);
    let remote = match (a.remote_group(), b.remote_group()) {
        (Some(a), Some(b)) => a.compare(b),
        (None, None) => Similarity::Identical,
        _ => Similarity::Unequal,
    };
    result.set(match (a.group().compare(b.group()), remote) {
        _ if first == second => MPI_IDENT,
        (Similarity::Identical, Similarity::Identical) => MPI_CONGRUENT,
        (Similarity::Unequal, _) | (_, Similarity::Unequal) => MPI_UNEQUAL,
        _ => MPI_SIMILAR,
    });
    Ok(())
}

pub fn MPI_Comm_set_info(comm: MPI_Comm, info: MPI_Info) -> Result<()> {
    comm.get()?.hints.update(&info.contents()?);
    Ok(())
}

pub fn MPI_Comm_get_info(comm: MPI_Comm, info: Out<MPI_Info>) -> Result<()> {
    info.set(Handle::new(hints::report(&[&comm.get()?.hints]))?);
    Ok(())
}

fn release(comm: MPI_Comm) -> Result<Arc<Comm>> {
    let object = comm.share()?;
    ensure!(!comm.is_predefined(), MPI_ERR_COMM, "a predefined communicator cannot be freed");
    attribute::delete_all(comm)?;
    Ok(object)
}

pub fn MPI_Comm_free(comm: Out<MPI_Comm>) -> Result<()> {
    if runtime::is_forked() {
        return comm.abandon();
    }
    release(comm.get())?;
    comm.get().drop_spares();
    comm.free().map(drop)
}

pub fn MPI_Comm_disconnect(comm: Out<MPI_Comm>) -> Result<()> {
    if runtime::is_forked() {
        return comm.abandon();
    }
    farside_rma::ignoring_loss(release(comm.get())?.core.disconnect())?;
    comm.get().drop_spares();
    comm.free().map(drop)
}

pub fn MPI_Comm_free_keyval(key: Out<i32>) -> Result<()> {
    attribute::free_keyval::<Comm>(key)
}

pub use MPI_Comm_free_keyval as MPI_Keyval_free;
