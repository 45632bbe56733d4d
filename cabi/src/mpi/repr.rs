//! The representations that all C ABIs share, and what each ABI must say about itself.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

use farside_mpi::api::{Attribute, MPI_Datatype, MPI_Status};
use farside_mpi::args::{Array, Repr};
use farside_mpi::constants::{self, SYMBOLS, UNDEFINED_COUNT, symbol_index};
use parking_lot::Mutex;

/// One C ABI, as the code that they share sees it.
pub trait CAbi: Copy + 'static {
    type Datatype: Repr<Value = MPI_Datatype>;
    type Status: Repr<Value = MPI_Status>;
    type Error: Repr<Value = i32>;

    const IN_PLACE: usize;
    const BUFFER_AUTOMATIC: usize;
    /// `MPI_COMM_DUP_FN` and its like, if they are a sentinel rather than functions.
    const DUP_FN: Option<usize>;
    const DISPLACEMENT_CURRENT: i64;
    const PVAR_ALL_HANDLES: usize;

    fn symbols() -> &'static Symbols;

    /// Whether this is `MPI_STATUS_IGNORE` or `MPI_STATUSES_IGNORE`.
    fn ignores_status(address: usize) -> bool;

    /// Whether this is `MPI_UNWEIGHTED`.
    fn is_unweighted(address: usize) -> bool;
}

/// An ABI's value of each of `farside_mpi`'s symbols.
pub struct Symbols([i32; SYMBOLS.len()]);

impl Symbols {
    /// From each symbol and its value. The length makes it a compile error to leave one out.
    pub const fn new(pairs: [(i32, i32); SYMBOLS.len()]) -> Self {
        let (mut values, mut index) = ([0; _], 0);
        while index < pairs.len() {
            values[symbol_index(pairs[index].0).unwrap()] = pairs[index].1;
            index += 1;
        }
        Self(values)
    }

    #[inline(always)]
    pub fn encode(&self, value: i32) -> i32 {
        symbol_index(value).map_or(value, |index| self.0[index])
    }
}

/// Keeps a wild argument from passing for a symbol.
#[inline(always)]
pub fn not_a_symbol(value: i32) -> i32 {
    if symbol_index(value).is_some() { i32::MIN } else { value }
}

/// Each pair is a bit and its translation. Any other bit becomes `unknown`.
#[inline(always)]
pub fn translate_bits<const N: usize>(bits: i32, pairs: [(i32, i32); N], unknown: i32) -> i32 {
    let (mut left, mut translated) = (bits, 0);
    for (from, to) in pairs {
        translated |= if bits & from != 0 { to } else { 0 };
        left &= !from;
    }
    if left == 0 { translated } else { translated | unknown }
}

/// A choice buffer.
#[inline(always)]
pub fn choice<A: CAbi>(buffer: *const u8) -> *mut u8 {
    if buffer.addr() == A::IN_PLACE { constants::MPI_IN_PLACE } else { buffer.cast_mut() }
}

/// Defines a C type that stands for a value of `farside_mpi`, in an ABI `A`.
macro_rules! repr {
    ($(#[$doc:meta])* $name:ident($c:ty) = $value:ty, $decode:expr, $encode:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name<A>($c, PhantomData<A>);

        impl<A: CAbi> Repr for $name<A> {
            type Value = $value;

            #[inline(always)]
            fn decode(self) -> $value {
                $decode(self.0)
            }

            #[inline(always)]
            fn encode(value: $value) -> Self {
                Self($encode(value), PhantomData)
            }
        }
    };
}

fn undefined<A: CAbi>() -> i32 {
    A::symbols().encode(constants::MPI_UNDEFINED)
}

repr! {
    /// An `int` that a large-count twin widens. What does not fit becomes `MPI_UNDEFINED`.
    NarrowCount(i32) = i64, i64::from,
    |count| i32::try_from(count).unwrap_or_else(|_| undefined::<A>())
}

repr! {
    /// An `MPI_Count` or an `MPI_Offset`, or an `MPI_Aint` that a large-count twin widens.
    WideCount(i64) = i64, i64::from,
    |count| if count == UNDEFINED_COUNT { undefined::<A>().into() } else { count }
}

repr! {
    /// Where a file's view begins. A wild value stays negative, and never passes for the sentinel.
    ViewStart(i64) = i64,
    |it: i64| match it == A::DISPLACEMENT_CURRENT {
        true => constants::MPI_DISPLACEMENT_CURRENT,
        false => it.max(constants::MPI_DISPLACEMENT_CURRENT + 1),
    },
    i64::from
}

repr! {
    /// A handle of a performance variable. The tool interface's other handles need no translation.
    PvarHandle(usize) = usize,
    |it| if it == A::PVAR_ALL_HANDLES { constants::MPI_T_PVAR_ALL_HANDLES } else { it },
    usize::from
}

repr! {
    /// The memory of buffered sends.
    Attachment(*mut u8) = *mut u8,
    |it: *mut u8| if it.addr() == A::BUFFER_AUTOMATIC { constants::MPI_BUFFER_AUTOMATIC } else { it },
    |it| if it == constants::MPI_BUFFER_AUTOMATIC { A::BUFFER_AUTOMATIC as *mut u8 } else { it }
}

impl<A> Attachment<A> {
    pub fn new(address: *mut u8) -> Self {
        Self(address, PhantomData)
    }
}

repr! {
    /// An attribute's value, which in C is always an address.
    AttributeValue(usize) = Attribute, Attribute::Address,
    |value| attribute_address::<A>(&value)
}

pub fn attribute_address<A: CAbi>(value: &Attribute) -> usize {
    /// The constants that were asked for, each at an address that lasts.
    static CONSTANTS: Mutex<BTreeMap<i32, Box<i32>>> = Mutex::new(BTreeMap::new());
    match value {
        Attribute::Address(address) => *address,
        Attribute::Int(integer) => &raw const **integer as usize,
        Attribute::Aint(integer) => &raw const **integer as usize,
        Attribute::Variable(integer) => integer.as_ptr() as usize,
        Attribute::Constant(value) => {
            let value = A::symbols().encode(*value);
            &raw const **CONSTANTS.lock().entry(value).or_insert_with(|| value.into()) as usize
        }
    }
}

/// An `int` that is true or false.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Logical(i32);

impl Repr for Logical {
    type Value = i32;

    fn decode(self) -> i32 {
        (self.0 != 0).into()
    }

    fn encode(value: i32) -> Self {
        Self(value)
    }
}

/// An element of a `char **`.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct CString(*const c_char);

impl Repr for CString {
    type Value = Option<&'static CStr>;

    fn decode(self) -> Self::Value {
        // SAFETY: only `strings` makes these, from pointers that are null or C strings.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    fn encode(value: Self::Value) -> Self {
        Self(value.map_or(std::ptr::null(), CStr::as_ptr))
    }
}

/// # Safety
/// `address` is 0, or that of an array of C strings that last as long as the call.
pub unsafe fn strings(address: usize, name: &'static str) -> Option<Array<Option<&'static CStr>>> {
    // SAFETY: the caller's promise.
    (address != 0).then(|| unsafe { Array::new(address as *const CString, name) })
}

/// The string at `index` of the list at `address`, which may be 0.
///
/// # Safety
/// The list has that element.
pub unsafe fn word(address: usize, index: usize) -> Option<std::ffi::CString> {
    // SAFETY: the caller's promise.
    unsafe { strings(address, "argv") }?.get(index).ok()?.map(Into::into)
}

/// The address of the list at `index` of `lists`, which may be null.
///
/// # Safety
/// As for [`word`].
pub unsafe fn word_list(lists: *const usize, index: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { Array::new(lists, "argv") }.get(index).unwrap_or(0)
}
