//! Datatypes: descriptions of where typed data lies in memory.
//!
//! A [`Datatype`] is compiled as it is constructed and never changes, so threads share it freely.
//! Its [`Layout`] says which bytes move, and one [`Cursor`] over that serves every path. Memory
//! follows the length of the description, not the number of elements, and nothing here recurses,
//! so types nest to any depth.

mod array;
mod children;
mod construct;
mod copy;
mod cursor;
mod element;
mod frame;
mod layout;
mod loops;
mod part;
mod run;
mod signature;

use std::fmt;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

pub use array::{Distribution, Order, ProcessAxis, SubarrayAxis};
use children::Children;
pub use copy::{copy, copy_items};
pub use cursor::Cursor;
pub use element::{Element, Scalar};
pub use layout::Layout;
use part::{Inner, Part};
pub use run::{BlockList, Run};
pub use signature::Leaf;
use signature::Signature;

/// An immutable description of typed data in memory. Cloning is cheap, and free for predefined
/// types.
#[derive(Clone)]
pub struct Datatype {
    /// Static, or else the owner's.
    definition: NonNull<Definition>,
    owner: Option<Arc<Definition>>,
}

// SAFETY: it is a shared reference to a definition, which never changes.
unsafe impl Send for Datatype {}
// SAFETY: as above.
unsafe impl Sync for Datatype {}

struct Definition {
    layout: Layout,
    element: Option<Element>,
    /// Present only where it differs from `layout`.
    element_layout: Option<Layout>,
    lower_bound: isize,
    bounds: BoundsKind,
    alignment: usize,
    signature: Signature,
}

/// Where a type's bounds come from. When types are combined, only the greatest kind counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum BoundsKind {
    /// There is nothing to bound.
    #[default]
    Absent,
    /// From the data, and any padding for alignment.
    Natural,
    /// From `resized`.
    Explicit,
}

impl Definition {
    const fn predefined(element: Element, portable_size: usize) -> Self {
        static SHORT_INT: [Part; 2] =
            [Part::block(0, 2), Part { run: Run::block(4, 4), inner: None, end: 6 }];
        const fn layout(root: Part, element: Element) -> Layout {
            let extent = element.width().next_multiple_of(element.alignment());
            Layout::new(root, 0..element.width() as isize, extent as isize)
        }
        let holed = matches!(element, Element::ShortInt);
        let inner = if holed { Some(Inner::Parts(Children::Static(&SHORT_INT))) } else { None };
        let fields = Part { run: Run::block(0, element.size()), inner, end: element.size() };
        Self {
            layout: layout(fields, element),
            element: Some(element),
            element_layout: match holed {
                true => Some(layout(Part::block(0, element.width()), element)),
                false => None,
            },
            lower_bound: 0,
            bounds: BoundsKind::Natural,
            alignment: element.alignment(),
            signature: Signature::of(Leaf { element, portable_size }, 1),
        }
    }
}

/// An array with a constant for each element.
macro_rules! per_element {
    (|$element:ident| $value:expr) => {{
        let mut table = [const { MaybeUninit::uninit() }; Element::ALL.len()];
        let mut code = 0;
        while code < table.len() {
            let $element = Element::ALL[code];
            table[code] = MaybeUninit::new($value);
            code += 1;
        }
        // SAFETY: the loop initialised every entry, and `MaybeUninit` drops none of them.
        unsafe { table.as_ptr().cast::<[_; Element::ALL.len()]>().read() }
    }};
}

/// A predefined type whose portable form is narrower than its element.
macro_rules! narrowed {
    ($element:ident, $portable_size:literal) => {{
        static DEFINITION: Definition = Definition::predefined(Element::$element, $portable_size);
        static DATATYPE: Datatype = Datatype::predefined(&DEFINITION);
        &DATATYPE
    }};
}

static DEFINITIONS: [Definition; Element::ALL.len()] =
    per_element!(|element| Definition::predefined(element, element.size()));

static PREDEFINED: [Datatype; Element::ALL.len()] =
    per_element!(|element| Datatype::predefined(&DEFINITIONS[element as usize]));

impl Datatype {
    /// C's `long`, which differs from `of(Element::I64)` only in its portable size.
    pub const C_LONG: &Self = narrowed!(I64, 4);
    /// C's `unsigned long`; see [`C_LONG`](Self::C_LONG).
    pub const C_UNSIGNED_LONG: &Self = narrowed!(U64, 4);
    /// C's `long` paired with an `int`; see [`C_LONG`](Self::C_LONG).
    pub const C_LONG_INT: &Self = narrowed!(LongInt, 8);
    /// C's `wchar_t`, whose portable form is 16 bits wide.
    pub const C_WCHAR: &Self = narrowed!(U32, 2);

    /// The predefined type of one element.
    #[inline]
    pub const fn of(element: Element) -> &'static Self {
        &PREDEFINED[element as usize]
    }

    const fn predefined(definition: &'static Definition) -> Self {
        Self { definition: NonNull::from_ref(definition), owner: None }
    }

    #[inline(always)]
    fn derived(definition: Definition) -> Self {
        let owner = Arc::new(definition);
        Self { definition: NonNull::from_ref(&*owner), owner: Some(owner) }
    }

    #[inline(always)]
    const fn definition(&self) -> &Definition {
        // SAFETY: it is static, or the owner keeps it alive.
        unsafe { self.definition.as_ref() }
    }

    /// The same type for as long as the program runs, if it is predefined.
    #[inline]
    pub fn as_static(&self) -> Option<&'static Self> {
        let all = [
            Self::of(self.predefined_element()?),
            Self::C_LONG,
            Self::C_UNSIGNED_LONG,
            Self::C_LONG_INT,
            Self::C_WCHAR,
        ];
        all.into_iter().find(|it| it.definition == self.definition)
    }

    /// The bytes of data in one item.
    #[inline]
    pub fn size(&self) -> usize {
        self.layout().size()
    }

    /// Where an item begins, for the purpose of placing items side by side.
    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.definition().lower_bound
    }

    /// The distance from one item to the next. It may be zero or negative.
    #[inline]
    pub fn extent(&self) -> isize {
        self.layout().extent
    }

    /// The offset of the lowest byte of data.
    #[inline]
    pub fn true_lower_bound(&self) -> isize {
        self.layout().item_span().start
    }

    /// The distance from the lowest byte of data to one past the highest.
    #[inline]
    pub fn true_extent(&self) -> isize {
        let span = self.layout().item_span();
        span.end - span.start
    }

    /// The element, if the type is built from only one kind. A pair is one element.
    #[inline]
    pub fn element(&self) -> Option<Element> {
        self.definition().element
    }

    /// [`element`](Self::element) of a predefined type, for tables that are built at compile time.
    pub const fn predefined_element(&self) -> Option<Element> {
        if self.owner.is_none() { self.definition().element } else { None }
    }

    /// The bytes that move.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.definition().layout
    }

    /// Like [`layout`](Self::layout), but each element is [`Element::width`] consecutive bytes,
    /// even if it has a hole inside.
    #[inline]
    pub fn element_layout(&self) -> &Layout {
        let definition = self.definition();
        definition.element_layout.as_ref().unwrap_or(&definition.layout)
    }

    /// How many basic elements the first `bytes` of a stream of items hold, or `None` if they end
    /// inside one. As in `MPI_Get_elements`, a pair is two.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        if self.size() == 0 {
            return (bytes == 0).then_some(0);
        }
        let prefix = self.definition().signature.prefix(bytes, |length| length.bytes);
        (prefix.bytes == bytes).then_some(prefix.basics)
    }

    /// The inverse of [`elements_in`](Self::elements_in), or `None` on overflow.
    pub fn bytes_in(&self, elements: usize) -> Option<usize> {
        if self.size() == 0 {
            return Some(0);
        }
        let bytes = self.definition().signature.prefix(elements, |length| length.basics).bytes;
        isize::try_from(bytes).is_ok().then_some(bytes)
    }

    /// The bytes of one item in MPI's `external32` form.
    pub fn portable_size(&self) -> usize {
        self.definition().signature.length().portable_bytes
    }

    /// Calls `visit` with each stretch of like leaves in `count` items, and its length, in order.
    pub fn for_each_leaf(&self, count: usize, visit: impl FnMut(Leaf, usize)) {
        self.definition().signature.for_each(count, visit);
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.element() {
            Some(element) => write!(f, "{element:?} ({:?})", self.layout()),
            None => write!(f, "mixed ({:?})", self.layout()),
        }
    }
}
