//! Reduction operations, predefined and the program's own.

use farside_collectives::Operator;
use farside_core::reduce::Op;

use crate::datatype::buffer::{buffer, note_load, note_store};
use crate::datatype::{MPI_Datatype, Type};
use crate::prelude::*;

pub type MPI_Op = Handle<Operation>;

/// The object behind `MPI_Op`.
pub enum Operation {
    Predefined(Op),
    User { function: Arc<ReduceFn>, commutative: bool },
}

/// The program's reduction. It combines items of the datatype at the first address into those at the
/// second. It returns how many it took, which is fewer than asked if its count is too narrow.
pub type ReduceFn = Box<dyn Fn(*mut u8, *mut u8, usize, MPI_Datatype) -> usize + Send + Sync>;

impl Object for Operation {
    const KIND: Kind = Kind::Op;

    fn predefined(handle: MPI_Op) -> Option<Self> {
        handle.as_predefined().map(Self::Predefined)
    }
}

macro_rules! operations {
    ($($handle:ident: $op:ident,)+) => {
        predefined! { MPI_Op: MPI_OP_NULL $($handle)+ }

        impl MPI_Op {
            #[inline(always)]
            pub(crate) fn as_predefined(self) -> Option<Op> {
                $(if self == $handle {
                    return Some(Op::$op);
                })+
                None
            }
        }
    };
}

// In the order of `Op`, which makes the translation a subtraction.
operations! {
    MPI_SUM: Sum, MPI_PROD: Prod, MPI_MIN: Min, MPI_MAX: Max, MPI_LAND: LogicalAnd,
    MPI_LOR: LogicalOr, MPI_LXOR: LogicalXor, MPI_BAND: BitAnd, MPI_BOR: BitOr, MPI_BXOR: BitXor,
    MPI_MINLOC: MinLoc, MPI_MAXLOC: MaxLoc, MPI_REPLACE: Replace, MPI_NO_OP: NoOp,
}

impl MPI_Op {
    /// The operation of a one-sided call.
    #[inline(always)]
    pub fn predefined(self) -> Result<Op> {
        #[cold]
        fn refusal(op: MPI_Op) -> Error {
            let user_defined = || error!(MPI_ERR_OP, "only a predefined operation is allowed here");
            op.get().err().unwrap_or_else(user_defined)
        }
        self.as_predefined().ok_or_else(|| refusal(self))
    }

    /// The operation of a collective reduction over `datatype`. It outlives both handles.
    #[inline]
    pub fn operator(self, datatype: MPI_Datatype) -> Result<Operator> {
        match self.as_predefined() {
            Some(Op::Replace | Op::NoOp) | None => self.other_operator(datatype),
            Some(op) => Ok(Operator::Predefined(op)),
        }
    }

    fn other_operator(self, datatype: MPI_Datatype) -> Result<Operator> {
        match *self.get()? {
            Operation::Predefined(_) => {
                Err(error!(MPI_ERR_OP, "MPI_REPLACE and MPI_NO_OP are for one-sided calls only"))
            }
            Operation::User { ref function, commutative } => {
                let (function, object) = (function.clone(), datatype.share()?);
                let function = Arc::new(move |input, inout, count, token| {
                    reduce(&function, input, inout, count, Handle::from_raw(token), &object)
                });
                Ok(Operator::User { function, commutative, token: datatype.raw() })
            }
        }
    }
}

fn reduce(
    function: &ReduceFn,
    input: *const u8,
    inout: *mut u8,
    count: usize,
    handle: MPI_Datatype,
    object: &Arc<Type>,
) {
    // The program may have freed the handle since it started the reduction.
    let stand_in = handle.get().err().and_then(|_| Handle::from_shared(object.clone()).ok());
    let mut done = 0;
    while done < count {
        let offset = done as isize * object.datatype.extent();
        let (input, inout) =
            (input.cast_mut().wrapping_offset(offset), inout.wrapping_offset(offset));
        done += function(input, inout, count - done, stand_in.unwrap_or(handle));
    }
    drop(stand_in.map(Handle::remove));
}

pub fn MPI_Op_create(function: Option<ReduceFn>, commutative: i32, op: Out<MPI_Op>) -> Result<()> {
    let function = Arc::new(function.ok_or_else(Error::null_function)?);
    op.set(Handle::new(Operation::User { function, commutative: commutative != 0 })?);
    Ok(())
}

pub use MPI_Op_create as MPI_Op_create_c;

pub fn MPI_Op_free(op: Out<MPI_Op>) -> Result<()> {
    op.free().map(drop)
}

pub fn MPI_Op_commutative(op: MPI_Op, answer: Out<i32>) -> Result<()> {
    answer.set(i32::from(match *op.get()? {
        Operation::Predefined(op) => !matches!(op, Op::Replace | Op::NoOp),
        Operation::User { commutative, .. } => commutative,
    }));
    Ok(())
}

pub fn MPI_Reduce_local(
    input: *const u8,
    inout: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    op: MPI_Op,
) -> Result<()> {
    let (operator, items) = (op.operator(datatype)?, buffer(inout, count, datatype)?);
    note_load(buffer(input, count, datatype)?);
    ensure!(count == 0 || input != inout, MPI_ERR_BUFFER, "the two buffers are the same");
    note_store(items, items.len());
    // SAFETY: the program passes `count` items at both pointers.
    Ok(unsafe { operator.apply(input, items) }?)
}
