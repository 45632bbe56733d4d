//! Makes closures of a Fortran program's callbacks, whose arguments are the same in all three bindings.
//!
//! Each function here takes the position of a procedure of its type, and is `unsafe` for that one
//! reason.

use farside_mpi::api::{
    Attribute, CancelFn, ConvertFn, CopyFn, DeleteFn, ExtentFn, FreeFn, HandlerFn, QueryFn,
    ReduceFn,
};
use farside_mpi::args::{Codec, codec};
use farside_mpi::constants::MPI_SUCCESS;
use farside_mpi::error::Error;
use farside_mpi::handle::Handle;

use super::call::Call;
use super::{Sentinel, Word};

/// Enough for any argument. A status is the largest.
pub type Room = [u64; 4];

/// An argument for a callback, which may change it.
struct Argument<T: 'static>(Room, &'static Codec<T>);

impl<T> Argument<T> {
    fn new(codec: &'static Codec<T>, value: T) -> Self {
        let mut argument = Self(Room::default(), codec);
        // SAFETY: there is room for any codec's type.
        unsafe { codec.out(argument.address()) }.expect("it is not null").set(value);
        argument
    }

    fn address(&mut self) -> Word {
        self.0.as_mut_ptr().cast()
    }

    fn get(mut self) -> T {
        // SAFETY: `new` stored one.
        unsafe { self.1.out(self.address()) }.expect("it is not null").get()
    }
}

/// The address of an argument that lasts until the end of the statement, and is not read back.
macro_rules! input {
    ($codec:expr, $value:expr) => {
        Argument::new($codec, $value).address()
    };
}

/// Extra state. Since both architectures are little-endian, it serves as either integer.
const STATE: &Codec<usize> = codec::<usize>();
const INTEGER: &Codec<i32> = codec::<i32>();

/// # Safety
/// `F` is a function pointer, and the argument is null or such a function.
unsafe fn procedure<F>(call: &Call, at: usize) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<Word>()) };
    // SAFETY: the caller's promise.
    (!call.arguments[at].is_null())
        .then(|| unsafe { std::mem::transmute_copy(&call.arguments[at]) })
}

/// Runs a callback with the address of its `ierror`, and returns that.
fn with_ierror(codec: &'static Codec<i32>, callback: impl FnOnce(Word)) -> i32 {
    let mut ierror = Argument::new(codec, MPI_SUCCESS);
    callback(ierror.address());
    ierror.get()
}

pub unsafe fn reduce(call: &Call, at: usize) -> Option<ReduceFn> {
    // SAFETY: the caller's promise.
    let reduce: extern "C" fn(Word, Word, Word, Word) = unsafe { procedure(call, at) }?;
    let (len, named) = (call.count(), &call.binding.named);
    let limit = if call.procedure.is_large { usize::MAX } else { i32::MAX as usize };
    Some(Box::new(move |input, inout, count, datatype| {
        let count = count.min(limit);
        reduce(input, inout, input!(len, count as i64), input!(named.Datatype, datatype));
        count
    }))
}

pub unsafe fn errhandler<T>(
    call: &Call,
    at: usize,
    handle: &'static Codec<Handle<T>>,
) -> Option<HandlerFn<T>> {
    // SAFETY: the caller's promise.
    let handler: extern "C" fn(Word, Word) = unsafe { procedure(call, at) }?;
    let error = call.binding.named.error;
    Some(Box::new(move |object, code| {
        let mut code = Argument::new(error, code);
        handler(input!(handle, object), code.address());
        code.get()
    }))
}

pub unsafe fn copy_attribute<T>(
    call: &Call,
    at: usize,
    handle: &'static Codec<Handle<T>>,
    attribute: &'static Codec<Attribute>,
) -> Option<CopyFn<T>> {
    // SAFETY: the caller's promise.
    let copy: extern "C" fn(Word, Word, Word, Word, Word, Word, Word) =
        unsafe { procedure(call, at) }?;
    let error = call.binding.named.error;
    Some(Box::new(move |object, key, state, value| {
        let mut copied = Argument::new(attribute, Attribute::Address(0));
        let mut flag = Argument::new(INTEGER, 0);
        let code = with_ierror(error, |ierror| {
            copy(
                input!(handle, object),
                input!(INTEGER, key),
                input!(STATE, state),
                input!(attribute, value.clone()),
                copied.address(),
                flag.address(),
                ierror,
            );
        });
        Error::check_callback(code, "attribute copy")?;
        Ok((flag.get() != 0).then(|| copied.get()))
    }))
}

pub unsafe fn delete_attribute<T>(
    call: &Call,
    at: usize,
    handle: &'static Codec<Handle<T>>,
    attribute: &'static Codec<Attribute>,
) -> Option<DeleteFn<T>> {
    // SAFETY: the caller's promise.
    let delete: extern "C" fn(Word, Word, Word, Word, Word) = unsafe { procedure(call, at) }?;
    let error = call.binding.named.error;
    Some(Box::new(move |object, key, state, value| {
        let code = with_ierror(error, |ierror| {
            delete(
                input!(handle, object),
                input!(INTEGER, key),
                input!(attribute, value.clone()),
                input!(STATE, state),
                ierror,
            );
        });
        Error::check_callback(code, "attribute delete")
    }))
}

/// A generalized request's state is the address of the program's variable, which its callbacks update.
pub unsafe fn grequest_query(call: &Call, at: usize) -> Option<QueryFn> {
    // SAFETY: the caller's promise.
    let query: extern "C" fn(usize, Word, Word) = unsafe { procedure(call, at) }?;
    let binding = call.binding;
    Some(Box::new(move |state, status| {
        let mut theirs = Argument::new(binding.status, *status);
        let code = with_ierror(binding.named.error, |it| query(state, theirs.address(), it));
        *status = theirs.get();
        code
    }))
}

pub unsafe fn grequest_free(call: &Call, at: usize) -> Option<FreeFn> {
    // SAFETY: the caller's promise.
    let free: extern "C" fn(usize, Word) = unsafe { procedure(call, at) }?;
    let error = call.binding.named.error;
    Some(Box::new(move |state| with_ierror(error, |ierror| free(state, ierror))))
}

pub unsafe fn grequest_cancel(call: &Call, at: usize) -> Option<CancelFn> {
    // SAFETY: the caller's promise.
    let cancel: extern "C" fn(usize, Word, Word) = unsafe { procedure(call, at) }?;
    let error = call.binding.named.error;
    Some(Box::new(move |state, is_complete| {
        with_ierror(error, |ierror| cancel(state, input!(INTEGER, is_complete.into()), ierror))
    }))
}

pub unsafe fn file_extent(call: &Call, at: usize) -> Option<ExtentFn> {
    // SAFETY: the caller's promise.
    let extent: extern "C" fn(Word, &mut isize, Word, Word) = unsafe { procedure(call, at) }?;
    let named = &call.binding.named;
    Some(Box::new(move |datatype, bytes, state| {
        with_ierror(named.error, |ierror| {
            extent(input!(named.Datatype, datatype), bytes, input!(STATE, state), ierror);
        })
    }))
}

pub unsafe fn convert(call: &Call, at: usize) -> Option<ConvertFn> {
    if call.binding.is(Sentinel::ConversionFnNull, call.arguments[at]) {
        return None;
    }
    // SAFETY: the caller's promise.
    let convert: extern "C" fn(Word, Word, Word, Word, Word, Word, Word) =
        unsafe { procedure(call, at) }?;
    let (len, binding) = (call.count(), call.binding);
    Some(Box::new(move |items, datatype, count, converted, position, state| {
        with_ierror(binding.named.error, |ierror| {
            convert(
                items,
                input!(binding.named.Datatype, datatype),
                input!(len, count.into()),
                converted,
                input!(binding.wide_count, position),
                input!(STATE, state),
                ierror,
            );
        })
    }))
}

pub use convert as convert_large;
