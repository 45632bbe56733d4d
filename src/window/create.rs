//! The ways to make a window.

use std::any::type_name;
use std::fmt::Debug;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytemuck::Pod;
use farside_collectives::Comm;
use farside_core::{ErrorClass, Lock, Result, ensure, error};
use farside_rma::{Flavour, Hints, Window as Raw};

use super::{Memory, Window};
use crate::retired::{Parts, Shared};
use crate::{Communicator, fingerprint};

impl<T: Pod> Window<T> {
    /// A window over `len` new, zeroed elements. Each rank gives its own `len`. Collective.
    ///
    /// Ranks of one node reach this memory by load and store, so no window is faster.
    ///
    /// # Errors
    /// On every rank, if one has no memory or the ranks' element types differ.
    pub fn allocate(comm: &Communicator, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let create = |team: &Comm| Raw::allocate(team, bytes, size_of::<T>(), Self::hints());
        Self::new(comm, Flavour::Allocated, create)?.zeroed()
    }

    /// Like [`allocate`](Self::allocate), but each rank's elements directly follow those of the
    /// rank before it, and [`as_ptr`](Self::as_ptr) reaches them all. Collective.
    ///
    /// # Errors
    /// Also unless all ranks are on one node, or if `T` is aligned to more than a page.
    pub fn allocate_shared(comm: &Communicator, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let create = |team: &Comm| {
            // Each process maps the block at a page of its own choosing.
            let (alignment, page) = (align_of::<T>(), rustix::param::page_size());
            ensure!(
                alignment <= page,
                Type,
                "shared elements cannot be aligned to {alignment} bytes, above a page of {page}"
            );
            Raw::allocate_shared(team, bytes, size_of::<T>(), Self::hints())
        };
        Self::new(comm, Flavour::Shared, create)?.zeroed()
    }

    /// A window over a vector, which [`into_vec`](Self::into_vec) hands back. Collective.
    pub fn from_vec(comm: &Communicator, mut elements: Vec<T>) -> Result<Self> {
        // SAFETY: the window keeps the vector, untouched, until every rank has retired. Or it is leaked.
        let window = unsafe { Self::over(comm, elements.as_mut_ptr(), elements.len()) };
        if window.as_ref().is_err_and(|cause| others_may_have_window(comm, cause)) {
            std::mem::forget(elements);
            return window;
        }
        let mut window = window?;
        window.parts.memory.0.get_mut().insert(elements.as_ptr().addr(), elements);
        Ok(window)
    }

    /// Lends a slice to a window for as long as `body` runs, and then waits until every rank's
    /// `body` has returned. Collective.
    ///
    /// Only then can no peer reach the slice. So if `body` fails or panics, and the other ranks do
    /// not leave theirs within two seconds, the job ends with that error printed. To go on after an
    /// error on just some ranks, use [`from_vec`](Self::from_vec).
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let mut inbox = [0; 2];
    /// let next = (world.rank() + 1) % world.size();
    /// farside::Window::with_slice(world, &mut inbox, |window| window.fence()?.put(&[7], (next, 1)))?;
    /// assert_eq!(inbox, [0, 7]);
    /// # Ok(()) }).unwrap()
    /// ```
    ///
    /// The slice is out of reach meanwhile:
    ///
    /// ```compile_fail,E0502
    /// # fn misuse(world: &farside::Communicator) -> farside::Result<u8> {
    /// let mut inbox = [0; 2];
    /// farside::Window::with_slice(world, &mut inbox, |window| Ok(inbox.len() as u8 + inbox[0]))
    /// # }
    /// ```
    pub fn with_slice<R, E: From<crate::Error> + Debug>(
        comm: &Communicator,
        elements: &mut [T],
        body: impl FnOnce(&mut Self) -> Result<R, E>,
    ) -> Result<R, E> {
        // SAFETY: this function returns or unwinds only once every rank has retired.
        let mut window = match unsafe { Self::over(comm, elements.as_mut_ptr(), elements.len()) } {
            Err(cause) if others_may_have_window(comm, &cause) => {
                comm.universe.abort_while_lent(&cause)
            }
            window => window?,
        };
        let own = window.shared().comm.clone();
        let outcome = catch_unwind(AssertUnwindSafe(|| body(&mut window)));
        let freed = match &outcome {
            _ if !window.shared().comm.is_same(&own) => {
                Err(error!(Arg, "its window was swapped for another"))
            }
            Ok(Ok(_)) => window.free(),
            _ => window.free_after_failure(),
        };
        if let Err(cause) = freed {
            // A panic in `Debug` must not unwind to the owner of the slice.
            let explain = AssertUnwindSafe(|| match &outcome {
                Ok(Ok(_)) => cause.clone(),
                Ok(Err(failure)) => error!(Other, "it failed with {failure:?}, and {cause}"),
                Err(_) => error!(Other, "it panicked, and {cause}"),
            });
            comm.universe.abort_while_lent(&catch_unwind(explain).unwrap_or_else(|panic| {
                std::mem::forget(panic);
                cause
            }));
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// A window with no elements until some are [attached](Self::attach). Collective.
    pub fn dynamic(comm: &Communicator) -> Result<Self> {
        Self::new(comm, Flavour::Dynamic, |team| Raw::create_dynamic(team, Hints::default()))
    }

    /// # Safety
    /// The elements stay valid, and behind no reference, until every rank has retired the window. If
    /// [`others_may_have_window`] after an error, that is for ever.
    unsafe fn over(comm: &Communicator, base: *mut T, len: usize) -> Result<Self> {
        let unit = size_of::<T>();
        // SAFETY: passed on from the caller.
        let create = |team: &Comm| unsafe {
            Raw::create(team, base.cast(), len * unit, unit, Hints::default())
        };
        Self::new(comm, Flavour::Created, create)
    }

    fn hints() -> Hints {
        Hints { alignment: align_of::<T>(), ..Hints::default() }
    }

    fn new(
        comm: &Communicator,
        flavour: Flavour,
        create: impl FnOnce(&Comm) -> Result<Raw>,
    ) -> Result<Self> {
        const { assert!(size_of::<T>() != 0, "elements cannot be zero-sized") };
        let private = comm.duplicate_privately()?;
        comm.universe.retired.release_finished();

        let terms =
            [size_of::<T>(), align_of::<T>(), fingerprint::of_type::<T>(), flavour as usize];
        let [size, alignment, name, kind] = private.compare(terms)?;
        ensure!(
            size && alignment && name,
            Type,
            "the ranks' element types differ: this rank's is {}",
            type_name::<T>()
        );
        ensure!(kind, RmaFlavor, "the ranks are creating different kinds of window");

        let private = private.raw()?.clone();
        let raw = create(&private)?;
        comm.universe.retired.in_use.fetch_add(1, Ordering::Relaxed);
        let job = raw.runtime().endpoint().job();
        let (is_on_one_node, is_observed) = (job.node_count() == 1, job.settings.is_observed());
        let shared = Arc::new(Shared {
            raw,
            comm: private,
            in_epoch: false.into(),
            is_closing: false.into(),
        });
        shared.answer_departure_queries();
        Ok(Self {
            parts: ManuallyDrop::new(Parts { shared, memory: Memory(Lock::default()) }),
            universe: Arc::clone(&comm.universe),
            has_lent_pointer: false.into(),
            locked: Lock::default(),
            is_immediate: is_on_one_node
                && !is_observed
                && matches!(flavour, Flavour::Allocated | Flavour::Shared),
        })
    }

    fn zeroed(self) -> Result<Self> {
        let own = self.raw().local();
        if own.size != 0 {
            // SAFETY: it is this rank's memory, which no peer touches before the barrier.
            unsafe { own.base.write_bytes(0, own.size) };
        }
        self.raw().barrier()?;
        Ok(self)
    }
}

/// Any other failure to create a window is common to all ranks, so that none has one.
fn others_may_have_window(comm: &Communicator, cause: &crate::Error) -> bool {
    matches!(cause.class(), ErrorClass::ProcAborted | ErrorClass::ProcFailed)
        || comm.universe.endpoint().check_health().is_err()
}
