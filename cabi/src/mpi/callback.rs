//! Makes closures of a C program's callbacks.
//!
//! Each function here takes the address of a C function of its type, or null, and is `unsafe` for
//! that one reason. `H` is the ABI's type for the handle that the callback is given.

use farside_mpi::api::{
    Attribute, CancelFn, ConvertFn, CopyFn, DeleteFn, ExtentFn, FreeFn, HandlerFn, QueryFn,
    ReduceFn, Type,
};
use farside_mpi::args::Repr;
use farside_mpi::error::Error;
use farside_mpi::handle::Handle;

use super::repr::{CAbi, attribute_address};

/// # Safety
/// `F` is a function pointer, and `address` is 0 or that of such a function.
unsafe fn function<F>(address: usize) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: the caller's promise.
    (address != 0).then(|| unsafe { std::mem::transmute_copy(&address) })
}

/// `N` is the type of the count.
pub unsafe fn reduce<A: CAbi, N: TryFrom<usize> + From<i32> + 'static>(
    address: usize,
) -> Option<ReduceFn> {
    // SAFETY: the caller's promise.
    let reduce: extern "C" fn(*mut u8, *mut u8, *mut N, *mut A::Datatype) =
        unsafe { function(address) }?;
    Some(Box::new(move |input, inout, count, datatype| {
        let (mut len, taken) =
            N::try_from(count).map_or((i32::MAX.into(), i32::MAX as usize), |len| (len, count));
        reduce(input, inout, &mut len, &mut Repr::encode(datatype));
        taken
    }))
}

pub unsafe fn errhandler<A: CAbi, H: CHandle>(address: usize) -> Option<HandlerFn<H::Object>> {
    // SAFETY: the caller's promise.
    let handler: extern "C" fn(*mut H, *mut A::Error, ...) = unsafe { function(address) }?;
    Some(Box::new(move |object, code| {
        let mut code = A::Error::encode(code);
        handler(&mut H::encode(object), &mut code);
        code.decode()
    }))
}

pub unsafe fn copy_attribute<A: CAbi, H: CHandle>(address: usize) -> Option<CopyFn<H::Object>> {
    if Some(address) == A::DUP_FN {
        return Some(Box::new(|_, _, _, value| Ok(Some(value.clone()))));
    }
    // SAFETY: the caller's promise.
    let copy: extern "C" fn(H, i32, usize, usize, *mut usize, *mut i32) -> A::Error =
        unsafe { function(address) }?;
    Some(Box::new(move |object, key, state, value| {
        let (value, mut copied, mut flag) = (attribute_address::<A>(value), 0, 0);
        let code = copy(H::encode(object), key, state, value, &mut copied, &mut flag);
        Error::check_callback(code.decode(), "attribute copy")?;
        Ok((flag != 0).then_some(Attribute::Address(copied)))
    }))
}

pub unsafe fn delete_attribute<A: CAbi, H: CHandle>(address: usize) -> Option<DeleteFn<H::Object>> {
    // SAFETY: the caller's promise.
    let delete: extern "C" fn(H, i32, usize, usize) -> A::Error = unsafe { function(address) }?;
    Some(Box::new(move |object, key, state, value| {
        let code = delete(H::encode(object), key, attribute_address::<A>(value), state);
        Error::check_callback(code.decode(), "attribute delete")
    }))
}

pub unsafe fn grequest_query<A: CAbi>(address: usize) -> Option<QueryFn> {
    // SAFETY: the caller's promise.
    let query: extern "C" fn(usize, *mut A::Status) -> A::Error = unsafe { function(address) }?;
    Some(Box::new(move |state, status| {
        let mut theirs = A::Status::encode(*status);
        let code = query(state, &mut theirs);
        *status = theirs.decode();
        code.decode()
    }))
}

pub unsafe fn grequest_free<A: CAbi>(address: usize) -> Option<FreeFn> {
    // SAFETY: the caller's promise.
    let free: extern "C" fn(usize) -> A::Error = unsafe { function(address) }?;
    Some(Box::new(move |state| free(state).decode()))
}

pub unsafe fn grequest_cancel<A: CAbi>(address: usize) -> Option<CancelFn> {
    // SAFETY: the caller's promise.
    let cancel: extern "C" fn(usize, i32) -> A::Error = unsafe { function(address) }?;
    Some(Box::new(move |state, is_complete| cancel(state, is_complete.into()).decode()))
}

pub unsafe fn file_extent<A: CAbi, H: CHandle<Object = Type>>(address: usize) -> Option<ExtentFn> {
    // SAFETY: the caller's promise.
    let extent: extern "C" fn(H, *mut isize, usize) -> A::Error = unsafe { function(address) }?;
    Some(Box::new(move |datatype, bytes, state| extent(H::encode(datatype), bytes, state).decode()))
}

pub unsafe fn convert<A: CAbi, H: CHandle<Object = Type>>(address: usize) -> Option<ConvertFn> {
    // SAFETY: the caller's promise.
    unsafe { convert_counting::<A, H, i32>(address) }
}

pub unsafe fn convert_large<A: CAbi, H: CHandle<Object = Type>>(
    address: usize,
) -> Option<ConvertFn> {
    // SAFETY: the caller's promise.
    unsafe { convert_counting::<A, H, i64>(address) }
}

/// `N` is the type of the count.
unsafe fn convert_counting<A: CAbi, H: CHandle<Object = Type>, N: From<i32> + 'static>(
    address: usize,
) -> Option<ConvertFn> {
    // SAFETY: the caller's promise.
    let convert: extern "C" fn(*mut u8, H, N, *mut u8, i64, usize) -> A::Error =
        unsafe { function(address) }?;
    Some(Box::new(move |items, datatype, count, converted, position, state| {
        convert(items, H::encode(datatype), count.into(), converted, position, state).decode()
    }))
}

/// The tool interface has no events, so it calls nothing back.
#[allow(
    clippy::extra_unused_type_parameters,
    reason = "the generator names the ABI to every maker"
)]
pub unsafe fn event<A: CAbi>(_address: usize) {}

/// Any ABI's type for a handle.
pub trait CHandle: Repr<Value = Handle<Self::Object>> + 'static {
    type Object: 'static;
}

impl<T: 'static, H: Repr<Value = Handle<T>> + 'static> CHandle for H {
    type Object = T;
}
