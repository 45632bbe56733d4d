//! Error handlers, and where objects keep theirs.

use parking_lot::Mutex;

use crate::error::{Action, Recipient};
use crate::prelude::*;
use crate::{error_codes, runtime};

pub type MPI_Errhandler = Handle<Errhandler>;

predefined! { MPI_Errhandler:
    MPI_ERRHANDLER_NULL MPI_ERRORS_ARE_FATAL MPI_ERRORS_ABORT MPI_ERRORS_RETURN
}

/// The program's handler. It is given the object and the code, and returns the code as it leaves it.
pub type HandlerFn<T> = Box<dyn Fn(Handle<T>, i32) -> i32 + Send + Sync>;

pub struct Errhandler {
    action: Action,
    /// The kind of object that it was made for, unless it is predefined.
    kind: Option<Kind>,
    /// Its handle, and how often the program has yet to free that. Every copy that the program
    /// holds has one value, so that they compare equal.
    handle: Mutex<(MPI_Errhandler, usize)>,
}

impl Object for Errhandler {
    const KIND: Kind = Kind::Errhandler;

    fn predefined(handle: MPI_Errhandler) -> Option<Self> {
        let action = match handle {
            _ if handle == MPI_ERRORS_ARE_FATAL || handle == MPI_ERRORS_ABORT => Action::Abort,
            _ if handle == MPI_ERRORS_RETURN => Action::Return,
            _ => return None,
        };
        Some(Self { action, kind: None, handle: Mutex::new((handle, 1)) })
    }
}

impl Errhandler {
    /// A handle for the program, which must free it.
    fn export(self: &Arc<Self>) -> Result<MPI_Errhandler> {
        let (handle, copies) = &mut *self.handle.lock();
        if *copies == 0 {
            *handle = Handle::from_shared(self.clone())?;
        }
        *copies += 1;
        Ok(*handle)
    }

    /// This handler, to be called with the handle `object`.
    pub fn recipient(&self, object: usize) -> Recipient {
        Recipient { action: Some(self.action.clone()), object }
    }
}

/// Where an object keeps its handler. With none, errors are fatal.
#[derive(Default)]
pub struct HandlerCell(Mutex<Option<Arc<Errhandler>>>);

impl HandlerCell {
    /// A cell with `handler`, which must suit objects of type `T`.
    pub fn with<T: Object>(handler: MPI_Errhandler) -> Result<Self> {
        let cell = Self::default();
        cell.set::<T>(handler)?;
        Ok(cell)
    }

    pub fn set<T: Object>(&self, handler: MPI_Errhandler) -> Result<()> {
        let handler = handler.share()?;
        let kind = handler.kind.unwrap_or(T::KIND);
        ensure!(kind == T::KIND, MPI_ERR_ARG, "the handler was made for a {}", kind.noun());
        *self.0.lock() = Some(handler);
        Ok(())
    }

    /// A handle for the program, which must free it.
    pub fn export(&self) -> Result<MPI_Errhandler> {
        self.0.lock().as_ref().map_or(Ok(MPI_ERRORS_ARE_FATAL), Errhandler::export)
    }

    /// This handler, to be called with the handle `object`.
    pub fn recipient(&self, object: usize) -> Recipient {
        Recipient { action: self.0.lock().as_ref().map(|it| it.action.clone()), object }
    }
}

impl Clone for HandlerCell {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }
}

/// An object that has an error handler.
pub trait HasHandler: Send + Sync + 'static {
    fn handler(&self) -> &HandlerCell;
}

/// Calls the handler, and returns the code as that leaves it.
pub(crate) fn notify(Recipient { action, object }: Recipient, code: i32, abi: &Abi) -> i32 {
    match action.unwrap_or(Action::Abort) {
        Action::Abort => {
            let status = (abi.encode)(code);
            let text = error_codes::describe(code).filter(|text| !text.is_empty());
            let text = text.unwrap_or_else(|| format!("error code {status}").into());
            runtime::abort(status, &String::from_utf8_lossy(&text))
        }
        Action::Return => code,
        Action::Call(function) => function(object, code),
    }
}

pub fn create_errhandler<T: Object>(
    function: Option<HandlerFn<T>>,
    out: Out<MPI_Errhandler>,
) -> Result<()> {
    let function = function.ok_or_else(Error::null_function)?;
    let action = Action::Call(Arc::new(move |it, code| function(Handle::from_raw(it), code)));
    let handle = Mutex::new((Handle::NULL, 0));
    out.set(Arc::new(Errhandler { action, kind: Some(T::KIND), handle }).export()?);
    Ok(())
}

pub fn set_errhandler<T: Object + HasHandler>(of: Handle<T>, to: MPI_Errhandler) -> Result<()> {
    of.get()?.handler().set::<T>(to)
}

pub fn get_errhandler<T: Object + HasHandler>(
    of: Handle<T>,
    to: Out<MPI_Errhandler>,
) -> Result<()> {
    to.set(of.get()?.handler().export()?);
    Ok(())
}

pub fn call_errhandler<T: Object + HasHandler>(of: Handle<T>, code: i32, abi: &Abi) -> Result<()> {
    notify(of.get()?.handler().recipient(of.raw()), code, abi);
    Ok(())
}

pub fn MPI_Errhandler_free(handler: Out<MPI_Errhandler>) -> Result<()> {
    let object = handler.get().share()?;
    let (handle, copies) = &mut *object.handle.lock();
    *copies -= usize::from(!handle.is_predefined());
    if *copies == 0 {
        handle.remove()?;
    }
    handler.set(Handle::NULL);
    Ok(())
}

pub use create_errhandler as MPI_File_create_errhandler;
pub use {call_errhandler as MPI_Comm_call_errhandler, get_errhandler as MPI_Comm_get_errhandler};
pub use {
    call_errhandler as MPI_Session_call_errhandler, get_errhandler as MPI_Session_get_errhandler,
};
pub use {call_errhandler as MPI_Win_call_errhandler, get_errhandler as MPI_Win_get_errhandler};
pub use {
    create_errhandler as MPI_Comm_create_errhandler, set_errhandler as MPI_Comm_set_errhandler,
};
pub use {
    create_errhandler as MPI_Session_create_errhandler,
    set_errhandler as MPI_Session_set_errhandler,
};
pub use {
    create_errhandler as MPI_Win_create_errhandler, set_errhandler as MPI_Win_set_errhandler,
};
