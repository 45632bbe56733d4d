//! Growing and shrinking a dynamic window.

use bytemuck::Pod;
use farside_core::{Result, ensure, error};
use farside_rma::Flavour;

use super::{Address, Window};

impl<T: Pod> Window<T> {
    /// Adds elements to this rank's part of a [`dynamic`](Self::dynamic) window, and returns the
    /// address of the first. Within an epoch, reach it through [`Epoch::window`](super::Epoch::window).
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let mut window = farside::Window::dynamic(world)?;
    /// let first = window.attach(vec![1, 2, 3])?;
    /// window.lock(first.rank())?.put(&[20], first.offset(1))?;
    /// assert_eq!(window.detach(first)?, [1, 20, 3]);
    /// # Ok(()) }).unwrap()
    /// ```
    ///
    /// # Errors
    /// If the window is not dynamic, the vector is empty, or the network cannot register it.
    pub fn attach(&self, mut elements: Vec<T>) -> Result<Address<T>> {
        self.universe.enter()?;
        ensure!(!elements.is_empty(), RmaAttach, "an empty vector has no address to attach");
        let (base, size) = (elements.as_mut_ptr(), size_of_val(&elements[..]));
        // SAFETY: the window keeps the vector, untouched, until it is detached or all have retired.
        unsafe { self.raw().attach(base.cast(), size) }?;
        self.parts.memory.0.lock().insert(base.addr(), elements);
        Ok(Address::new(self.rank(), base.addr()))
    }

    /// Takes back the vector that this rank attached at `address`. Like [`local`](Self::local), it
    /// waits until no other rank holds this rank's lock.
    pub fn detach(&mut self, address: Address<T>) -> Result<Vec<T>> {
        ensure!(self.raw().flavour() == Flavour::Dynamic, RmaFlavor, "the window is not dynamic");
        let not_ours = || error!(RmaAttach, "this rank has attached nothing at {address:?}");
        if address.rank != self.rank() {
            return Err(not_ours());
        }
        let epoch = self.lock(address.rank)?;
        let window = epoch.window();
        window.raw().detach(std::ptr::without_provenance(address.byte))?;
        let elements = window.parts.memory.0.lock().remove(&address.byte);
        epoch.close().and(elements.ok_or_else(not_ours))
    }
}
