//! Reduction operations, predefined and the program's own.

use farside_core::reduce::Op;

use super::prelude::*;

/// The object behind `MPI_Op`.
pub enum Operation {
    Predefined(Op),
    User { function: UserFunction, commutative: bool },
}

#[derive(Clone, Copy)]
pub enum UserFunction {
    Narrow(MPI_User_function),
    Wide(MPI_User_function_c),
}

impl Object for Operation {
    const KIND: Kind = Kind::Op;

    fn predefined(handle: MPI_Op) -> Option<Self> {
        handle.as_predefined().map(Self::Predefined)
    }
}

/// The predefined operations, by their handles' distance from the null handle.
const PREDEFINED: [Option<Op>; 32] = {
    let named = [
        (MPI_SUM, Op::Sum),
        (MPI_PROD, Op::Prod),
        (MPI_MIN, Op::Min),
        (MPI_MAX, Op::Max),
        (MPI_LAND, Op::LogicalAnd),
        (MPI_LOR, Op::LogicalOr),
        (MPI_LXOR, Op::LogicalXor),
        (MPI_BAND, Op::BitAnd),
        (MPI_BOR, Op::BitOr),
        (MPI_BXOR, Op::BitXor),
        (MPI_MINLOC, Op::MinLoc),
        (MPI_MAXLOC, Op::MaxLoc),
        (MPI_REPLACE, Op::Replace),
        (MPI_NO_OP, Op::NoOp),
    ];
    let (mut table, mut index) = ([None; _], 0);
    while index < named.len() {
        table[named[index].0.raw() - MPI_OP_NULL.raw()] = Some(named[index].1);
        index += 1;
    }
    table
};

impl MPI_Op {
    #[inline(always)]
    fn as_predefined(self) -> Option<Op> {
        *PREDEFINED.get(self.raw().wrapping_sub(MPI_OP_NULL.raw()))?
    }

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
}

impl UserFunction {
    fn create(self, commutative: c_int, op: Out<MPI_Op>) -> Result<()> {
        op.set(Handle::new(Operation::User { function: self, commutative: commutative != 0 })?);
        Ok(())
    }
}

pub fn MPI_Op_create(
    function: Callback<MPI_User_function>,
    commutative: c_int,
    op: Out<MPI_Op>,
) -> Result<()> {
    UserFunction::Narrow(function.required()?).create(commutative, op)
}

pub fn MPI_Op_create_c(
    function: Callback<MPI_User_function_c>,
    commutative: c_int,
    op: Out<MPI_Op>,
) -> Result<()> {
    UserFunction::Wide(function.required()?).create(commutative, op)
}

pub fn MPI_Op_free(op: Out<MPI_Op>) -> Result<()> {
    op.free().map(drop)
}

pub fn MPI_Op_commutative(op: MPI_Op, answer: Out<c_int>) -> Result<()> {
    answer.set(c_int::from(match *op.get()? {
        Operation::Predefined(op) => !matches!(op, Op::Replace | Op::NoOp),
        Operation::User { commutative, .. } => commutative,
    }));
    Ok(())
}
