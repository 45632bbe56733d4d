//! The ways in which a window ends.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use farside_core::{Result, ensure, host};
use farside_rma::Flavour;
use farside_rma::wait::{Awaiting, Stall};

use super::{Memory, Window};
use crate::retired::{Parts, RetiredWindow};
use crate::universe::Universe;

/// How long an error or a panic waits for the other ranks to let go of a borrowed slice.
const GRACE: Duration = Duration::from_secs(2);

impl<T: Pod> Window<T> {
    /// Waits until every rank has finished with the window, and releases its memory. Collective,
    /// though the other ranks may just drop theirs.
    pub fn free(self) -> Result<()> {
        self.retire()?.release().map(drop)
    }

    /// Like [`free`](Self::free), but returns this rank's elements, with every rank's updates. It
    /// copies them unless the window was made [`from_vec`](Self::from_vec).
    pub fn into_vec(self) -> Result<Vec<T>> {
        let len = self.len();
        let Parts { shared, mut memory } = self.retire()?.release()?;
        let raw = &shared.raw;
        let given = memory.0.get_mut().first_entry().filter(|_| raw.flavour() == Flavour::Created);
        Ok(match given {
            Some(given) => given.remove(),
            None if len == 0 => Vec::new(),
            // SAFETY: these are this rank's elements, and no peer can reach them any more.
            None => unsafe { std::slice::from_raw_parts(raw.local().base.cast(), len) }.to_vec(),
        })
    }

    /// [`Self::free`] with a limit on its waits, since the other ranks may be waiting for this one.
    pub(super) fn free_after_failure(self) -> Result<()> {
        let (universe, deadline) = (Arc::clone(&self.universe), host::now() + GRACE);
        let wait = |done: &mut dyn FnMut() -> bool| -> Result<()> {
            let mut waiter = universe.endpoint().waiter(Awaiting::Memory);
            while !done() {
                ensure!(host::now() <= deadline, Other, "other ranks go on");
                waiter.pause(|| Stall::new("the other ranks to let go of its slice"))?;
            }
            Ok(())
        };
        let parts = self.into_parts();
        wait(&mut || !parts.shared.is_closing())?;
        let mut retired = universe.retired.retire(parts)?;
        wait(&mut || retired.is_finished())?;
        retired.release().map(drop)
    }

    fn retire(self) -> Result<RetiredWindow<Memory<T>>> {
        let (universe, parts) = (Arc::clone(&self.universe), self.into_parts());
        universe.enter()?;
        parts.shared.await_close()?;
        universe.retired.retire(parts)
    }

    fn into_parts(self) -> ManuallyDrop<Parts<Memory<T>>> {
        let window = ManuallyDrop::new(self);
        // SAFETY: the window is neither used nor dropped after its fields have been moved out.
        let (parts, _universe, _locked) = unsafe {
            (ptr::read(&window.parts), ptr::read(&window.universe), ptr::read(&window.locked))
        };
        parts
    }
}

impl<T: Pod> Drop for Window<T> {
    fn drop(&mut self) {
        if self.universe.has_ended() {
            return;
        }
        // SAFETY: this is the window's last use.
        let Parts { shared, memory } = unsafe { ManuallyDrop::take(&mut self.parts) };
        let must_defer = std::thread::panicking() || shared.is_closing();
        let parts = ManuallyDrop::new(Parts { shared, memory: Box::new(memory) as _ });
        let retire = move |universe: &Universe| {
            parts.shared.await_close()?;
            universe.retired.retire_in_background(parts)
        };
        if must_defer {
            self.universe.defer(retire);
        } else if let Err(error) = retire(&self.universe) {
            self.universe.endpoint().fail_waits(error);
        }
    }
}
