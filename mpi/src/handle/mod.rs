//! Handles: checked names for reference-counted objects, MPI's and OpenSHMEM's alike.
//!
//! A handle owns one reference. A call borrows the object without counting, since a program may
//! not free a handle while it passes it to a call. Whatever outlasts the call, or waits in it while
//! other threads run, takes its own reference with [`Handle::share`].

mod slots;

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, transmute, transmute_copy};
use std::sync::Arc;

use crate::args::Out;
use crate::constants::*;
use crate::error::{Error, Result, error};
pub use slots::PREDEFINED;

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
    // OpenSHMEM's.
    Context,
    Team,
}

/// Each kind's noun and error class, in the order of [`Kind`].
const KINDS: [(&str, i32); 13] = [
    ("communicator", MPI_ERR_COMM),
    ("datatype", MPI_ERR_TYPE),
    ("error handler", MPI_ERR_ERRHANDLER),
    ("file", MPI_ERR_FILE),
    ("group", MPI_ERR_GROUP),
    ("info object", MPI_ERR_INFO),
    ("message", MPI_ERR_REQUEST),
    ("operation", MPI_ERR_OP),
    ("request", MPI_ERR_REQUEST),
    ("session", MPI_ERR_SESSION),
    ("window", MPI_ERR_WIN),
    ("context", MPI_ERR_ARG),
    ("team", MPI_ERR_ARG),
];

/// How many predefined handles a kind may name. Those of all kinds are below [`NAMED`].
pub const NAMED_PER_KIND: usize = 128;
pub const NAMED: usize = slots::KINDS * NAMED_PER_KIND;

/// Defines the named handles of a kind, the null handle first.
macro_rules! predefined {
    ($type:ty: $($name:ident)+) => {
        enum Position { $($name),+ }
        $(pub const $name: $type = $crate::handle::Handle::named(Position::$name as usize);)+
    };
}

pub(crate) use predefined;

impl Kind {
    pub fn noun(self) -> &'static str {
        KINDS[self as usize - 1].0
    }

    /// The value of its null handle.
    pub const fn null(self) -> usize {
        self as usize * NAMED_PER_KIND
    }

    #[cold]
    fn invalid(self, raw: usize) -> Error {
        let (noun, class) = KINDS[self as usize - 1];
        let occupant = slots::occupant(raw as u32 as usize).filter(|&(handle, _)| handle == raw);
        let cause = match occupant {
            _ if raw == self.null() => "is the null handle".into(),
            Some((_, kind)) => format!("handle belongs to a {}", KINDS[kind - 1].0),
            None if self == Self::Comm && raw / NAMED_PER_KIND == self as usize => {
                "exists only between MPI_Init and MPI_Finalize".into()
            }
            None if raw < NAMED => "handle was never valid".into(),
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

/// A handle as the program gave it. It may hold any bits.
#[repr(transparent)]
pub struct Handle<T>(usize, PhantomData<fn() -> T>);

impl<T> Handle<T> {
    pub const fn from_raw(raw: usize) -> Self {
        Self(raw, PhantomData)
    }

    pub const fn raw(self) -> usize {
        self.0
    }

    /// Its index in the table, which is below 2^28 and names it for as long as it lives.
    pub fn index(self) -> u32 {
        self.0 as u32
    }

    /// The handle that lives at `index`, or else one that is not valid.
    #[inline(always)]
    pub fn from_index(index: u32) -> Self {
        Self::from_raw(slots::occupant(index as usize).map_or(index as usize, |(handle, _)| handle))
    }

    /// [`Self::from_index`] for [`Handle::find_quickly`], with the same limit.
    #[inline(always)]
    pub fn from_index_quickly(index: u32) -> Self {
        Self::from_raw(slots::handle_in_first_chunk(index as usize))
    }

    /// Whether the library made it, so that nobody can free it.
    pub fn is_predefined(self) -> bool {
        self.0 < PREDEFINED
    }
}

impl<T: Object> Handle<T> {
    pub const NULL: Self = Self::named(0);

    /// The kind's named handle at `position`.
    pub const fn named(position: usize) -> Self {
        assert!(position < NAMED_PER_KIND);
        Self::from_raw(T::KIND.null() + position)
    }

    /// The inverse of [`Self::named`]. Any other handle gives [`NAMED_PER_KIND`] or more.
    #[inline(always)]
    pub const fn position(self) -> usize {
        self.0.wrapping_sub(T::KIND.null())
    }

    #[inline(always)]
    pub fn new(object: T) -> Result<Self> {
        Self::from_shared(Arc::new(object))
    }

    /// A new handle for an object that may have others.
    #[inline(always)]
    pub fn from_shared(object: Arc<T>) -> Result<Self> {
        let handle = slots::insert(T::KIND as usize, Self::erase(&object));
        let handle = handle.ok_or_else(|| error!(MPI_ERR_NO_MEM, "all handles are in use"))?;
        std::mem::forget(object);
        Ok(Self::from_raw(handle))
    }

    /// Gives a predefined handle its object, unless it has one.
    pub fn install(self, object: Arc<T>) {
        assert!(self.is_predefined());
        if slots::install(self.0, T::KIND as usize, Self::erase(&object)) {
            std::mem::forget(object);
        }
    }

    /// The object, borrowed for the rest of this call.
    #[inline(always)]
    pub fn get<'call>(self) -> Result<&'call T> {
        // SAFETY: the slot's reference keeps the object alive while the program may pass the handle.
        Ok(unsafe { &*self.pointer()? })
    }

    /// [`Self::get`] as code that calls nothing. It makes no predefined object, and gives no reason.
    #[inline(always)]
    pub fn find<'call>(self) -> Option<&'call T> {
        // SAFETY: as in `get`.
        slots::find(self.0, T::KIND as usize).map(|it| unsafe { &*Arc::as_ptr(&Self::restore(it)) })
    }

    /// [`Self::find`] for a fast path: it may miss in a process with a great many handles.
    #[inline(always)]
    pub fn find_quickly<'call>(self) -> Option<&'call T> {
        let object = slots::find_in_first_chunk(self.0, T::KIND as usize)?;
        // SAFETY: as in `get`.
        Some(unsafe { &*Arc::as_ptr(&Self::restore(object)) })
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

    /// Makes the handle stale, and returns its reference.
    pub fn remove(self) -> Result<Arc<T>> {
        self.reference(slots::remove(self.0, T::KIND as usize))
    }

    /// [`Self::remove`] with no atomic update, which would wait for a message's stores to arrive.
    ///
    /// # Safety
    /// No other thread removes it at the same time.
    #[inline(always)]
    pub unsafe fn remove_alone(self) -> Result<Arc<T>> {
        self.reference(slots::remove_alone(self.0, T::KIND as usize))
    }

    #[inline(always)]
    fn reference(self, object: Option<*mut ()>) -> Result<Arc<T>> {
        // SAFETY: the slot owned this reference, and gives it to one caller only.
        object
            .map(|it| ManuallyDrop::into_inner(unsafe { Self::restore(it) }))
            .ok_or_else(|| T::KIND.invalid(self.0))
    }

    /// Every live handle of this kind that is not predefined.
    pub fn all() -> impl Iterator<Item = Self> {
        let ours = slots::occupants().filter(|&(_, kind)| kind == T::KIND as usize);
        ours.map(|(handle, _)| Self::from_raw(handle))
    }

    /// What a slot stores. Unlike `Arc::as_ptr` it points to the start of the allocation, so a leak
    /// checker sees that the object is reachable.
    fn erase(object: &Arc<T>) -> *mut () {
        // SAFETY: an `Arc` of a sized type is one pointer, as `restore` has the compiler check.
        unsafe { transmute_copy(object) }
    }

    /// # Safety
    /// `erased` came from [`Self::erase`], and the object is alive.
    #[inline(always)]
    unsafe fn restore(erased: *mut ()) -> ManuallyDrop<Arc<T>> {
        // SAFETY: these are the bits of such an `Arc`.
        unsafe { transmute(erased) }
    }

    #[inline(always)]
    fn pointer(self) -> Result<*const T> {
        match slots::find(self.0, T::KIND as usize) {
            // SAFETY: the slot is of this kind, and owns a reference.
            Some(it) => Ok(Arc::as_ptr(&*unsafe { Self::restore(it) })),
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

impl<T: Object> Out<Handle<T>> {
    /// [`Self::free`] for a child of `fork`, in which the object is its parent's and is never dropped.
    pub fn abandon(self) -> Result<()> {
        self.free().map(std::mem::forget)
    }

    /// Frees the handle that is stored here, stores the null handle, and returns the object.
    #[inline]
    pub fn free(self) -> Result<Arc<T>> {
        let handle = self.get();
        handle.get()?;
        if handle.is_predefined() {
            let (noun, class) = KINDS[T::KIND as usize - 1];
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

/// How many of MPI's handles of each kind are alive, as in `2 datatypes, 1 window`.
pub(crate) fn census() -> Option<String> {
    let mut counts = [0; KINDS.len()];
    slots::occupants().for_each(|(_, kind)| counts[kind - 1] += 1);
    let alive =
        counts.into_iter().zip(KINDS).take(Kind::Win as usize).filter(|&(count, _)| count > 0);
    let phrases: Vec<_> = alive
        .map(|(count, (noun, ..))| format!("{count} {noun}{}", if count > 1 { "s" } else { "" }))
        .collect();
    (!phrases.is_empty()).then(|| phrases.join(", "))
}

pub fn to_int<T>(handle: Handle<T>) -> u32 {
    handle.index()
}

pub fn from_int<T>(index: u32) -> Handle<T> {
    Handle::from_index(index)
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
