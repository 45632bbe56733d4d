//! How a reduction combines two buffers.

use std::sync::Arc;

use farside_core::datatype::Datatype;
use farside_core::reduce::{self, Kernel, Op};
use farside_core::{Result, ensure};

use crate::Buffer;

/// `function(input, inout, count, token)` computes `inout[i] = input[i] op inout[i]` for `count`
/// whole items in their real layout. It must not communicate.
pub type UserFunction = dyn Fn(*const u8, *mut u8, usize, usize) + Send + Sync;

/// An associative operation.
#[derive(Clone)]
pub enum Operator {
    /// One of the standard's.
    Predefined(Op),
    /// The application's own.
    User {
        /// What it computes.
        function: Arc<UserFunction>,
        /// Whether operands may be combined out of rank order.
        commutative: bool,
        /// Passed to the function untouched.
        token: usize,
    },
}

impl Operator {
    /// Computes `inout[i] = input[i] op inout[i]`.
    ///
    /// # Safety
    /// `inout` is writable, and items like its own are readable at `input`.
    #[inline]
    pub unsafe fn apply(&self, input: *const u8, inout: Buffer) -> Result<()> {
        let Buffer { base, count, datatype } = inout;
        match self {
            // SAFETY: the caller vouches for both sides.
            Self::Predefined(op) => unsafe { reduce::reduce(*op, datatype, count, input, base) },
            Self::User { function, token, .. } => {
                if count > 0 {
                    function(input, base, count, *token);
                }
                Ok(())
            }
        }
    }

    /// Refuses an operation that cannot reduce items of `datatype`.
    #[inline]
    pub(crate) fn check(&self, datatype: &Datatype) -> Result<()> {
        if let &Self::Predefined(op) = self {
            ensure!(!matches!(op, Op::Replace | Op::NoOp), Op, "{op:?} is not a reduction");
            if datatype.size() > 0 {
                Kernel::for_datatype(op, datatype)?;
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn is_commutative(&self) -> bool {
        !matches!(self, Self::User { commutative: false, .. })
    }
}
