//! One-sided communication between the ranks of a job, over shared memory and RDMA networks.
//!
//! Each rank opens memory to the others as a [`Window`]. Within an [`Epoch`] any rank reads,
//! writes and atomically updates any other's part of it, without that rank's help.
//!
//! ```
//! use farside::{Op, Window};
//!
//! fn main() -> farside::Result<()> {
//!     farside::run(|world| {
//!         let mut counter = Window::<u64>::allocate(world, 1)?;
//!         let ticket = counter.lock_all()?.fetch_and_op(1, (0, 0), Op::Sum)?;
//!         println!("rank {} drew ticket {ticket}", world.rank());
//!         assert!(ticket < world.size() as u64);
//!         Ok(())
//!     })
//! }
//! ```
//!
//! Start the program with `farside run -n 4 PROGRAM` or a cluster's launcher. On its own, it is a
//! job of one rank, unless it calls [`launch()`] in place of [`run()`]. Tests call [`test()`].
//!
//! Most programs need no window of their own:
//!
//! | To | Use |
//! |---|---|
//! | Read or update many scattered numbers | [`GlobalArray`] |
//! | Change a structure that another rank owns | [`Communicator::exchange`] |
//! | Compute on a grid with ghost cells | [`BlockArray`] |
//!
//! A call that is marked *collective* must be made by every rank, in the same order. No safe
//! code causes undefined behaviour, even if it breaks that rule or its transfers race.

mod blocks;
mod buffer;
mod comm;
mod datatype;

mod exchange;
mod fingerprint;
#[cfg(feature = "launcher")]
mod launch;
mod number;
mod part;
mod pgas;
mod retired;
mod run;
mod universe;
mod window;

pub use farside_core::{Error, ErrorClass, Result};
/// The derive takes a `#[repr(C)]` struct of `Pod` fields with no padding. It implements
/// [`Zeroable`](trait@Zeroable) too.
///
/// ```
/// #[derive(Clone, Copy, farside::Pod)]
/// #[repr(C)]
/// struct Particle {
///     position: [f32; 3],
///     id: u32,
/// }
/// ```
///
/// ```compile_fail,E0080
/// #[derive(Clone, Copy, farside::Pod)]
/// #[repr(C)]
/// struct Padded(u8, u32);
/// ```
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, farside::Pod)]
/// #[repr(C)]
/// struct NotAnyBytes(bool);
/// ```
///
/// ```compile_fail
/// #[derive(Clone, Copy, farside::Pod)]
/// struct AnyOrder(u32, f32);
/// ```
///
/// ```compile_fail
/// #[derive(Clone, Copy, farside::Pod)]
/// #[repr(C)]
/// struct MaybePadded<T>(u8, T);
/// ```
pub use farside_derive::Pod;
// A glob, so that our derive takes the place of bytemuck's.
pub use plain::*;

pub use blocks::{Block, BlockArray, BlockMut};
pub use buffer::{Elements, ElementsMut, Selection, Sink, Source};
pub use comm::*;
pub use datatype::Datatype;
pub use exchange::Outbox;
#[cfg(feature = "launcher")]
pub use launch::{launch, test, test_within};
pub use number::{Integer, Number, Op};
pub use part::Part;
pub use pgas::{GlobalArray, Layout, Signal, Signals, Symmetric};
pub use run::{run, run_on};
pub use window::{Address, Epoch, Local, Passive, Scope, Target, Transfer, Window};

mod plain {
    pub use bytemuck::{Pod, Zeroable};
}

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../docs/global-arrays.md")]
struct GlobalArraysGuide;

#[cfg(all(doctest, feature = "ndarray", feature = "num-complex", feature = "serde"))]
#[doc = include_str!("../docs/rust-features.md")]
struct FeaturesGuide;
