//! Reduction operations, predefined and the program's own.

use farside_collectives::Operator;
use farside_core::reduce::Op;

use super::buffer::buffer;
use super::datatype::Type;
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
            Operation::User { function, commutative } => {
                let object = datatype.share()?;
                let function = Arc::new(move |input, inout, count, token| {
                    // SAFETY: a reduction passes `count` items of its datatype at both pointers.
                    unsafe { function.call(input, inout, count, Handle::from_raw(token), &object) }
                });
                Ok(Operator::User { function, commutative, token: datatype.raw() })
            }
        }
    }
}

impl UserFunction {
    /// # Safety
    /// There are `count` items of `object` at both pointers.
    unsafe fn call(
        self,
        input: *const u8,
        inout: *mut u8,
        count: usize,
        handle: MPI_Datatype,
        object: &Arc<Type>,
    ) {
        // The program may have freed the handle since it started the reduction.
        let stand_in = handle.get().err().and_then(|_| Handle::from_shared(object.clone()).ok());
        let most = if matches!(self, Self::Narrow(_)) { c_int::MAX as usize } else { usize::MAX };
        for done in (0..count).step_by(most) {
            let (len, mut handle) = (most.min(count - done), stand_in.unwrap_or(handle));
            let offset = done as isize * object.datatype.extent();
            let (input, inout) =
                (input.cast_mut().wrapping_offset(offset), inout.wrapping_offset(offset));
            // SAFETY: the program registered a function of this type, and these are whole items.
            unsafe {
                match self {
                    Self::Narrow(function) => {
                        function(input, inout, &mut (len as c_int), &mut handle)
                    }
                    Self::Wide(function) => function(input, inout, &mut (len as i64), &mut handle),
                }
            }
        }
        drop(stand_in.map(Handle::remove));
    }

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

pub fn MPI_Reduce_local(
    input: *const u8,
    inout: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    op: MPI_Op,
) -> Result<()> {
    let (operator, items) = (op.operator(datatype)?, buffer(inout, count, datatype)?);
    buffer(input, count, datatype)?;
    ensure!(count == 0 || input != inout, MPI_ERR_BUFFER, "the two buffers are the same");
    // SAFETY: the program passes `count` items at both pointers.
    Ok(unsafe { operator.apply(input, items) }?)
}
