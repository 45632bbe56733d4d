//! Teams and contexts, and their handles, which are in the same table as MPI's.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::Arc;

use farside_collectives::Comm;
use farside_core::{Group, Result, error};
use farside_mpi::handle::{self as table, Kind, NAMED_PER_KIND, Object};
use farside_rma::Unflushed;
use parking_lot::Mutex;

pub struct Team {
    pub comm: Comm,
    /// Those that exist, which end with the team.
    pub contexts: Mutex<Vec<Handle<Context>>>,
    /// The program's estimate, which is only handed back: contexts cost nothing to reserve.
    pub num_contexts: c_int,
}

impl Team {
    pub fn new(comm: Comm, num_contexts: c_int) -> Self {
        Self { comm, contexts: Mutex::default(), num_contexts }
    }
}

pub struct Context {
    pub team: Handle<Team>,
    pub members: Group,
    pub unflushed: Unflushed,
}

impl Context {
    pub fn new(team: Handle<Team>, members: Group) -> Self {
        Self { team, members, unflushed: Unflushed::default() }
    }
}

impl Object for Team {
    const KIND: Kind = Kind::Team;
}

impl Object for Context {
    const KIND: Kind = Kind::Context;
}

/// A handle as C has it: the position of a named one, or else the table's own value.
#[repr(transparent)]
pub struct Handle<T>(usize, PhantomData<fn() -> T>);

// shmem.h has the same numbers.
impl Handle<Context> {
    pub const DEFAULT: Self = Self(1, PhantomData);

    /// What the heap calls the context. The default one is 0.
    #[inline(always)]
    pub fn number(self) -> u64 {
        if self == Self::DEFAULT { 0 } else { self.0 as u64 }
    }
}

impl Handle<Team> {
    pub const WORLD: Self = Self(1, PhantomData);
    pub const SHARED: Self = Self(2, PhantomData);
}

impl<T: Object> Handle<T> {
    pub const INVALID: Self = Self(0, PhantomData);

    pub fn new(object: T) -> Result<Self> {
        let handle =
            table::Handle::new(object).map_err(|_| error!(NoMem, "all handles are in use"))?;
        Ok(Self(handle.raw(), PhantomData))
    }

    #[inline(always)]
    fn in_table(self) -> table::Handle<T> {
        if self.0 < NAMED_PER_KIND {
            table::Handle::named(self.0)
        } else {
            table::Handle::from_raw(self.0)
        }
    }

    /// Gives a named handle its object.
    pub fn install(self, object: T) {
        self.in_table().install(Arc::new(object));
    }

    /// The object, which the standard lets nobody destroy while this call uses it.
    #[inline(always)]
    pub fn find(self) -> Option<&'static T> {
        self.in_table().find()
    }

    pub fn remove(self) -> Option<Arc<T>> {
        self.in_table().remove().ok()
    }
}

/// Destroys every team and context.
pub fn remove_all() {
    Handle::DEFAULT.remove();
    Handle::WORLD.remove();
    Handle::SHARED.remove();
    table::Handle::<Context>::all().for_each(|it| drop(it.remove()));
    table::Handle::<Team>::all().for_each(|it| drop(it.remove()));
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}
