//! Handles: checked names for reference-counted objects.
//!
//! A handle owns one reference. A call borrows the object without counting, since a program may
//! not free a handle while it passes it to a call. Whatever outlasts the call, or waits in it while
//! other threads run, takes its own reference with [`Handle::share`] or [`Handle::hold`].

mod slots;

use std::marker::PhantomData;
use std::ops::Deref;

use super::prelude::*;

/// The kinds of handle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Comm = 1,
    Datatype,
    Errhandler,
    File,
    Group,
    Info,
    Message,
    Op,
    Request,
    Session,
    Win,
}

/// Each kind's noun, null handle and error class, in the order of [`Kind`].
const KINDS: [(&str, usize, c_int); 11] = [
    ("communicator", MPI_COMM_NULL.0, MPI_ERR_COMM),
    ("datatype", MPI_DATATYPE_NULL.0, MPI_ERR_TYPE),
    ("error handler", MPI_ERRHANDLER_NULL.0, MPI_ERR_ERRHANDLER),
    ("file", MPI_FILE_NULL.0, MPI_ERR_FILE),
    ("group", MPI_GROUP_NULL.0, MPI_ERR_GROUP),
    ("info object", MPI_INFO_NULL.0, MPI_ERR_INFO),
    ("message", MPI_MESSAGE_NULL.0, MPI_ERR_REQUEST),
    ("operation", MPI_OP_NULL.0, MPI_ERR_OP),
    ("request", MPI_REQUEST_NULL.0, MPI_ERR_REQUEST),
    ("session", MPI_SESSION_NULL.0, MPI_ERR_SESSION),
    ("window", MPI_WIN_NULL.0, MPI_ERR_WIN),
];

impl Kind {
    pub fn noun(self) -> &'static str {
        KINDS[self as usize - 1].0
    }

    #[cold]
    fn invalid(self, raw: usize) -> Error {
        let (noun, null, class) = KINDS[self as usize - 1];
        let occupant = slots::occupant(raw as u32 as usize).filter(|&(handle, _)| handle == raw);
        let cause = match occupant {
            _ if raw == null => "is the null handle".into(),
            Some((_, kind)) => format!("handle belongs to a {}", KINDS[kind - 1].0),
            None if self == Self::Comm && [MPI_COMM_WORLD.0, MPI_COMM_SELF.0].contains(&raw) => {
                "exists only between MPI_Init and MPI_Finalize".into()
            }
            None => format!("handle {raw:#x} was freed or finalized, or never valid"),
        };
        Error::new(class, format_args!("the {noun} {cause}"))
    }
}

/// What a handle can name. Each kind has exactly one such type.
pub trait Object: Send + Sync + Sized + 'static {
    const KIND: Kind;

    /// Makes the object of a predefined handle, on its first use.
    fn predefined(_handle: Handle<Self>) -> Option<Self> {
        None
    }
}

/// A C handle. It may hold any bits.
#[repr(transparent)]
pub struct Handle<T>(usize, PhantomData<fn() -> T>);

impl<T> Handle<T> {
    pub const fn from_raw(raw: usize) -> Self {
        Self(raw, PhantomData)
    }

    pub const fn raw(self) -> usize {
        self.0
    }

    /// Whether its value is one that the standard reserves.
    pub fn is_predefined(self) -> bool {
        self.0 < slots::PREDEFINED
    }
}

impl<T: Object> Handle<T> {
    pub const NULL: Self = Self::from_raw(KINDS[T::KIND as usize - 1].1);

    pub fn new(object: T) -> Result<Self> {
        Self::from_shared(Arc::new(object))
    }

    /// A new handle for an object that may have others.
    pub fn from_shared(object: Arc<T>) -> Result<Self> {
        let handle = slots::insert(T::KIND as usize, Arc::as_ptr(&object).cast_mut().cast());
        let handle = handle.ok_or_else(|| error!(MPI_ERR_NO_MEM, "all handles are in use"))?;
        std::mem::forget(object);
        Ok(Self::from_raw(handle))
    }

    /// Gives a predefined handle its object, unless it has one.
    pub fn install(self, object: Arc<T>) {
        assert!(self.is_predefined());
        if slots::install(self.0, T::KIND as usize, Arc::as_ptr(&object).cast_mut().cast()) {
            std::mem::forget(object);
        }
    }

    /// The object, borrowed for the rest of this call.
    #[inline(always)]
    pub fn get<'call>(self) -> Result<&'call T> {
        // SAFETY: the slot's reference keeps the object alive while the program may pass the handle.
        Ok(unsafe { &*self.pointer()? })
    }

    /// A reference that keeps the object alive after the handle is freed.
    #[inline]
    pub fn share(self) -> Result<Arc<T>> {
        let object = self.pointer()?;
        // SAFETY: the pointer is an `Arc`'s, alive as in `get`, and we own the count that we add.
        unsafe {
            Arc::increment_strong_count(object);
            Ok(Arc::from_raw(object))
        }
    }

    /// [`Self::share`] for the rest of this call. Nobody can free a predefined handle, so that spares
    /// it two atomics, of which the second would wait for a message's stores to arrive.
    #[inline(always)]
    pub fn hold<'call>(self) -> Result<Held<'call, T>> {
        if self.is_predefined() {
            self.get().map(Held::Predefined)
        } else {
            self.share().map(Held::Shared)
        }
    }

    /// Makes the handle stale, and returns its reference.
    pub fn remove(self) -> Result<Arc<T>> {
        let object = slots::remove(self.0, T::KIND as usize);
        // SAFETY: the slot owned this reference, and gives it to one caller only.
        object.map(|it| unsafe { Arc::from_raw(it.cast()) }).ok_or_else(|| T::KIND.invalid(self.0))
    }

    /// Every live handle of this kind that is not predefined.
    pub fn all() -> impl Iterator<Item = Self> {
        let ours = slots::occupants().filter(|&(_, kind)| kind == T::KIND as usize);
        ours.map(|(handle, _)| Self::from_raw(handle))
    }

    #[inline(always)]
    fn pointer(self) -> Result<*const T> {
        match slots::find(self.0, T::KIND as usize) {
            Some(object) => Ok(object.cast()),
            None => self.first_use(),
        }
    }

    #[cold]
    #[inline(never)]
    fn first_use(self) -> Result<*const T> {
        let object = self.is_predefined().then(|| T::predefined(self)).flatten();
        self.install(Arc::new(object.ok_or_else(|| T::KIND.invalid(self.0))?));
        self.pointer()
    }
}

/// An object that outlives its handle, if another thread frees that while a call waits.
pub enum Held<'call, T> {
    Predefined(&'call T),
    Shared(Arc<T>),
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        match self {
            Self::Predefined(object) => object,
            Self::Shared(object) => object,
        }
    }
}

impl<T: Object> Out<Handle<T>> {
    /// Frees the handle that is stored here, stores the null handle, and returns the object.
    pub fn free(self) -> Result<Arc<T>> {
        let handle = self.get();
        handle.get()?;
        if handle.is_predefined() {
            let (noun, _, class) = KINDS[T::KIND as usize - 1];
            return Err(Error::new(class, format_args!("a predefined {noun} cannot be freed")));
        }
        self.set(Handle::NULL);
        handle.remove()
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// How many handles of each kind are alive, as in `2 datatypes, 1 window`.
pub fn census() -> Option<String> {
    let mut counts = [0; KINDS.len()];
    slots::occupants().for_each(|(_, kind)| counts[kind - 1] += 1);
    let alive = counts.into_iter().zip(KINDS).filter(|&(count, _)| count > 0);
    let phrases: Vec<_> = alive
        .map(|(count, (noun, ..))| format!("{count} {noun}{}", if count > 1 { "s" } else { "" }))
        .collect();
    (!phrases.is_empty()).then(|| phrases.join(", "))
}

/// A handle's integer is its index.
pub fn to_int<T>(handle: Handle<T>) -> c_int {
    handle.0 as c_int
}

pub fn from_int<T>(integer: c_int) -> Handle<T> {
    let index = integer as u32 as usize;
    Handle::from_raw(slots::occupant(index).map_or(index, |(handle, _)| handle))
}

pub use {from_int as MPI_Comm_fromint, to_int as MPI_Comm_toint};
pub use {from_int as MPI_Errhandler_fromint, to_int as MPI_Errhandler_toint};
pub use {from_int as MPI_File_fromint, to_int as MPI_File_toint};
pub use {from_int as MPI_Group_fromint, to_int as MPI_Group_toint};
pub use {from_int as MPI_Info_fromint, to_int as MPI_Info_toint};
pub use {from_int as MPI_Message_fromint, to_int as MPI_Message_toint};
pub use {from_int as MPI_Op_fromint, to_int as MPI_Op_toint};
pub use {from_int as MPI_Request_fromint, to_int as MPI_Request_toint};
pub use {from_int as MPI_Session_fromint, to_int as MPI_Session_toint};
pub use {from_int as MPI_Type_fromint, to_int as MPI_Type_toint};
pub use {from_int as MPI_Win_fromint, to_int as MPI_Win_toint};
