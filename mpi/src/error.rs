//! The error that MPI's functions return, and who is to hear of it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use farside_core::ErrorClass;

use crate::constants::*;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error code and its cause. It is one pointer wide, so that results return in registers.
#[derive(Clone)]
pub struct Error(Box<Failure>);

#[derive(Clone)]
struct Failure {
    code: i32,
    message: String,
    /// Who hears of it, if not the handler of the call's communicator, window or session.
    recipient: Option<Recipient>,
}

/// An error handler, and the handle to call it with.
#[derive(Clone, Default)]
pub struct Recipient {
    /// `None` if the object's handler was never set.
    pub action: Option<Action>,
    pub object: usize,
}

/// What an error handler does.
#[derive(Clone)]
pub enum Action {
    Abort,
    Return,
    Call(Arc<dyn Fn(usize, i32) -> i32 + Send + Sync>),
}

impl Error {
    #[cold]
    pub fn new(code: i32, message: impl fmt::Display) -> Self {
        Self(Box::new(Failure { code, message: message.to_string(), recipient: None }))
    }

    #[cold]
    pub fn from_panic(panic: Box<dyn Any + Send>) -> Self {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        let message = owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        error!(MPI_ERR_INTERN, "Farside panicked: {message}")
    }

    /// Turns the code that one of the program's callbacks returned into a result.
    pub fn check_callback(code: i32, callback: &str) -> Result<()> {
        match code {
            MPI_SUCCESS => Ok(()),
            _ => Err(Self::new(
                code,
                format_args!("the {callback} callback returned {}", shown(code)),
            )),
        }
    }

    pub fn null_function() -> Self {
        error!(MPI_ERR_ARG, "the function is a null pointer")
    }

    pub fn into_parts(self) -> (i32, String, Option<Recipient>) {
        (self.0.code, self.0.message, self.0.recipient)
    }

    pub fn code(&self) -> i32 {
        self.0.code
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The same cause and recipient under another code.
    pub fn with_code(mut self, code: i32) -> Self {
        self.0.code = code;
        self
    }

    /// Sends the error to `recipient`, unless it already has one.
    pub fn to(mut self, recipient: Recipient) -> Self {
        self.0.recipient.get_or_insert(recipient);
        self
    }
}

impl From<farside_core::Error> for Error {
    #[cold]
    fn from(error: farside_core::Error) -> Self {
        let class = match error.class() {
            ErrorClass::Buffer => MPI_ERR_BUFFER,
            ErrorClass::Count => MPI_ERR_COUNT,
            ErrorClass::Type => MPI_ERR_TYPE,
            ErrorClass::Tag => MPI_ERR_TAG,
            ErrorClass::Comm => MPI_ERR_COMM,
            ErrorClass::Rank => MPI_ERR_RANK,
            ErrorClass::Request => MPI_ERR_REQUEST,
            ErrorClass::Root => MPI_ERR_ROOT,
            ErrorClass::Group => MPI_ERR_GROUP,
            ErrorClass::Op => MPI_ERR_OP,
            ErrorClass::Topology => MPI_ERR_TOPOLOGY,
            ErrorClass::Dims => MPI_ERR_DIMS,
            ErrorClass::Arg => MPI_ERR_ARG,
            ErrorClass::Truncate => MPI_ERR_TRUNCATE,
            ErrorClass::Intern => MPI_ERR_INTERN,
            ErrorClass::Base => MPI_ERR_BASE,
            ErrorClass::Disp => MPI_ERR_DISP,
            ErrorClass::NoMem => MPI_ERR_NO_MEM,
            ErrorClass::RmaAttach => MPI_ERR_RMA_ATTACH,
            ErrorClass::RmaRange => MPI_ERR_RMA_RANGE,
            ErrorClass::RmaShared => MPI_ERR_RMA_SHARED,
            ErrorClass::RmaSync => MPI_ERR_RMA_SYNC,
            ErrorClass::RmaFlavor => MPI_ERR_RMA_FLAVOR,
            ErrorClass::Size => MPI_ERR_SIZE,
            ErrorClass::UnsupportedOperation => MPI_ERR_UNSUPPORTED_OPERATION,
            ErrorClass::ProcAborted => MPI_ERR_PROC_ABORTED,
            ErrorClass::ProcFailed => MPIX_ERR_PROC_FAILED,
            ErrorClass::Revoked => MPIX_ERR_REVOKED,
            ErrorClass::Spawn => MPI_ERR_SPAWN,
            ErrorClass::Port => MPI_ERR_PORT,
            ErrorClass::Name => MPI_ERR_NAME,
            _ => MPI_ERR_OTHER,
        };
        Self::new(class, error)
    }
}

/// Builds an [`Error`] from an error class and format arguments.
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::constants::$class, format_args!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $class:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($class, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};
