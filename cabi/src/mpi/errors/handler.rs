//! Error handlers, and the way of an error to the right one.

use parking_lot::Mutex;

use super::{codes, file};
use crate::mpi::prelude::*;

/// The shape that the handlers of all kinds of object share.
type Function<T> = unsafe extern "C" fn(*mut Handle<T>, *mut c_int, ...);

pub enum Errhandler {
    /// Ends the job.
    Fatal(MPI_Errhandler),
    Return,
    User {
        kind: Kind,
        function: Function<()>,
        /// Its handle, and how often the program has yet to free that. Every copy that the program
        /// holds has one value, so that they compare equal.
        handle: Mutex<(MPI_Errhandler, usize)>,
    },
}

impl Object for Errhandler {
    const KIND: Kind = Kind::Errhandler;

    fn predefined(handle: MPI_Errhandler) -> Option<Self> {
        let is_fatal = handle == MPI_ERRORS_ARE_FATAL || handle == MPI_ERRORS_ABORT;
        let returns = (handle == MPI_ERRORS_RETURN).then_some(Self::Return);
        is_fatal.then_some(Self::Fatal(handle)).or(returns)
    }
}

impl Errhandler {
    /// A handle for the program, which must free it.
    fn export(self: &Arc<Self>) -> Result<MPI_Errhandler> {
        match &**self {
            Self::Fatal(handle) => Ok(*handle),
            Self::Return => Ok(MPI_ERRORS_RETURN),
            Self::User { handle, .. } => {
                let (handle, copies) = &mut *handle.lock();
                if *copies == 0 {
                    *handle = Handle::from_shared(self.clone())?;
                }
                *copies += 1;
                Ok(*handle)
            }
        }
    }
}

/// Where an object keeps its handler. With none, errors are fatal.
#[derive(Default)]
pub struct HandlerCell(Mutex<Option<Arc<Errhandler>>>);

impl HandlerCell {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// A cell with `handler`, which must suit objects of type `T`.
    pub fn with<T: Object>(handler: MPI_Errhandler) -> Result<Self> {
        let cell = Self::new();
        cell.set::<T>(handler)?;
        Ok(cell)
    }

    pub fn set<T: Object>(&self, handler: MPI_Errhandler) -> Result<()> {
        let handler = handler.share()?;
        if let Errhandler::User { kind, .. } = *handler {
            ensure!(kind == T::KIND, MPI_ERR_ARG, "the handler was made for a {}", kind.noun());
        }
        *self.0.lock() = Some(handler);
        Ok(())
    }

    /// A handle for the program, unless no handler was ever set.
    pub fn export(&self) -> Result<Option<MPI_Errhandler>> {
        self.0.lock().as_ref().map(Errhandler::export).transpose()
    }

    /// This handler, to be called with `handle`.
    pub fn recipient<T>(&self, handle: Handle<T>) -> Recipient {
        Recipient { handler: self.0.lock().clone(), object: handle.raw() }
    }
}

impl Clone for HandlerCell {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }
}

/// An object that has an error handler.
pub trait HasHandler: Object {
    fn handler(&self) -> &HandlerCell;
}

/// A handler, and the handle to call it with.
#[derive(Clone)]
pub struct Recipient {
    handler: Option<Arc<Errhandler>>,
    object: usize,
}

impl Recipient {
    fn of<T: HasHandler>(handle: Handle<T>) -> Option<Self> {
        Some(handle.get().ok()?.handler().recipient(handle))
    }

    /// For errors that concern no object. MPI 4 moved them from the world to `MPI_COMM_SELF`, so
    /// for older programs the world's handler stands in until the other is set.
    fn process() -> Self {
        let own = Self::of(MPI_COMM_SELF).filter(|recipient| recipient.handler.is_some());
        own.or_else(|| Self::of(MPI_COMM_WORLD)).unwrap_or(Self { handler: None, object: 0 })
    }

    /// Calls the handler, and returns the code as that leaves it.
    pub fn notify(self, mut code: c_int) -> c_int {
        match self.handler.as_deref() {
            None | Some(Errhandler::Fatal(_)) => {
                let unknown = || format!("error code {code}").into();
                let text = codes::describe(code).filter(|text| !text.is_empty());
                let text = text.unwrap_or_else(unknown);
                crate::runtime::abort(code, &String::from_utf8_lossy(&text))
            }
            Some(Errhandler::Return) => {}
            // SAFETY: the program registered a function of this type.
            Some(Errhandler::User { function, .. }) => unsafe {
                function(&mut Handle::from_raw(self.object), &mut code);
            },
        }
        code
    }
}

/// Whose handler hears of a call's errors.
pub enum Scope {
    Comm(MPI_Comm),
    Win(MPI_Win),
    Session(MPI_Session),
    /// The handler that was given for an object yet to be made, and that kind's null handle.
    Given(MPI_Errhandler, usize),
    File,
    Process,
    /// The tool interface has no handlers.
    Tool,
}

/// Hands the error of the function `name` to its handler, and returns the code for the program.
#[cold]
#[inline(never)]
pub fn raise(name: &str, scope: Scope, error: Error) -> c_int {
    let super::Failure { code, message, recipient } = *error.0;
    let default = match scope {
        Scope::Comm(handle) => Recipient::of(handle),
        Scope::Win(handle) => Recipient::of(handle),
        Scope::Session(handle) => Recipient::of(handle),
        Scope::Given(handler, object) => {
            handler.share().ok().map(|handler| Recipient { handler: Some(handler), object })
        }
        Scope::File => Some(file::recipient()),
        Scope::Process => None,
        Scope::Tool if code == MPI_ERR_ARG => return MPI_T_ERR_INVALID,
        Scope::Tool => return code,
    };
    codes::remember(code, format!("{name}: {message}"));
    recipient.or(default).unwrap_or_else(Recipient::process).notify(code)
}

pub fn create<T: Object>(function: Callback<Function<T>>, out: Out<MPI_Errhandler>) -> Result<()> {
    // SAFETY: handles of all kinds have one representation.
    let function =
        unsafe { std::mem::transmute::<Function<T>, Function<()>>(function.required()?) };
    let handle = Mutex::new((Handle::NULL, 0));
    out.set(Arc::new(Errhandler::User { kind: T::KIND, function, handle }).export()?);
    Ok(())
}

pub fn set<T: HasHandler>(object: Handle<T>, handler: MPI_Errhandler) -> Result<()> {
    object.get()?.handler().set::<T>(handler)
}

pub fn get<T: HasHandler>(object: Handle<T>, handler: Out<MPI_Errhandler>) -> Result<()> {
    handler.set(object.get()?.handler().export()?.unwrap_or(MPI_ERRORS_ARE_FATAL));
    Ok(())
}

pub fn call<T: HasHandler>(object: Handle<T>, code: c_int) -> Result<()> {
    object.get()?.handler().recipient(object).notify(code);
    Ok(())
}

pub fn MPI_Errhandler_free(handler: Out<MPI_Errhandler>) -> Result<()> {
    if let Errhandler::User { handle, .. } = &*handler.get().share()? {
        let (handle, copies) = &mut *handle.lock();
        *copies -= 1;
        if *copies == 0 {
            handle.remove()?;
        }
    }
    handler.set(Handle::NULL);
    Ok(())
}

pub use create as MPI_File_create_errhandler;
pub use {call as MPI_Comm_call_errhandler, create as MPI_Comm_create_errhandler};
pub use {call as MPI_Session_call_errhandler, create as MPI_Session_create_errhandler};
pub use {call as MPI_Win_call_errhandler, create as MPI_Win_create_errhandler};
pub use {get as MPI_Comm_get_errhandler, set as MPI_Comm_set_errhandler};
pub use {get as MPI_Session_get_errhandler, set as MPI_Session_set_errhandler};
pub use {get as MPI_Win_get_errhandler, set as MPI_Win_set_errhandler};
