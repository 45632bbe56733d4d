//! Choice buffers, which in `mpi_f08` may be array sections.
//!
//! The methods are `unsafe` for the reason that the others of [`Call`] are.

use std::ptr::null_mut;

use farside_mpi::api::{MPI_Datatype, Section, Selection, Staged, stage};
use farside_mpi::args::{Out, codec};
use farside_mpi::constants::{MPI_BUFFER_AUTOMATIC, MPI_ERR_BUFFER, MPI_IN_PLACE};
use farside_mpi::error::{Error, Result};

use super::call::{Call, Form, Interface};
use super::descriptor::Descriptor;
use super::{FortranAbi, Sentinel, Word};

/// A buffer with its count and datatype.
pub struct Items {
    pub base: *mut u8,
    pub count: i64,
    pub datatype: MPI_Datatype,
    _selection: Option<Selection>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// A buffer that is contiguous, or the copy of one that is not.
pub struct Contiguous {
    pub base: *mut u8,
    staged: Option<Staged>,
}

impl Call<'_> {
    /// The first element or the sentinel, and the others if they do not follow it.
    unsafe fn choice(&self, at: usize) -> (*mut u8, Option<Section>) {
        let (address, section) = match self.procedure.interface {
            Interface::F08ts => {
                // SAFETY: the caller's promise.
                let array = unsafe { Descriptor::new(self.arguments[at]) };
                (array.base(), Section::new(array.base(), array.element_size(), array.axes()))
            }
            Interface::Mpif | Interface::F08 => (self.arguments[at], None),
        };
        match address {
            _ if self.binding.is(Sentinel::Bottom, address) => (null_mut(), None),
            _ if self.binding.is(Sentinel::InPlace, address) => (MPI_IN_PLACE, None),
            _ => (address, section),
        }
    }

    /// For a call that looks at no more than the first element.
    pub unsafe fn first(&self, at: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.choice(at) }.0
    }

    /// For memory that MPI goes on using as it is.
    pub unsafe fn region(&self, at: usize) -> Result<*mut u8> {
        // SAFETY: the caller's promise.
        match unsafe { self.choice(at) } {
            (base, None) => Ok(base),
            _ => Err(Error::new(MPI_ERR_BUFFER, "this buffer must be contiguous")),
        }
    }

    pub unsafe fn attachment(&self, at: usize) -> Result<*mut u8> {
        // SAFETY: the caller's promise.
        let base = unsafe { self.region(at) }?;
        let is_automatic = self.binding.is(Sentinel::BufferAutomatic, base);
        Ok(if is_automatic { MPI_BUFFER_AUTOMATIC } else { base })
    }

    /// Runs a call that returns the memory of buffered sends. Only `mpi_f08` has room for the address.
    pub unsafe fn detach(
        &self,
        at: usize,
        call: impl FnOnce(Out<*mut u8>) -> Result<()>,
    ) -> Result<()> {
        let mut address: *mut u8 = null_mut();
        // SAFETY: it is our own variable.
        call(unsafe { Out::new(&raw mut address, "buffer_addr") }?)?;
        if address == MPI_BUFFER_AUTOMATIC {
            address = (self.binding.addresses)(Sentinel::BufferAutomatic)[1] as *mut u8;
        }
        if self.procedure.interface != Interface::Mpif {
            // SAFETY: the caller's promise.
            unsafe { self.out(at, codec::<*mut u8>()) }?.set(address);
        }
        Ok(())
    }

    /// A buffer, and the count and the datatype that follow it.
    pub unsafe fn items(&self, at: usize, count: i64) -> Result<Items> {
        // SAFETY: the caller's promise.
        let ((base, section), datatype) =
            unsafe { (self.choice(at), self.get(at + 2, self.binding.named.Datatype)?) };
        Ok(match section.filter(|_| count > 0) {
            Some(section) => {
                let selection = section.select(count, datatype)?;
                Items { base, count: 1, datatype: selection.0, _selection: Some(selection) }
            }
            None => Items { base, count, datatype, _selection: None },
        })
    }

    /// Pass the result to [`Self::finish`].
    pub unsafe fn contiguous(&self, at: usize, access: Access) -> Result<Contiguous> {
        // SAFETY: the caller's promise.
        let (base, section) = unsafe { self.choice(at) };
        let Some(section) = section else { return Ok(Contiguous { base, staged: None }) };
        // SAFETY: the program keeps a buffer valid until its operation completes.
        let staged = unsafe { Staged::new(&section, access == Access::Write) }?;
        Ok(Contiguous { base: staged.address(), staged: Some(staged) })
    }

    /// Copies results back to their sections, or leaves that to the call's request.
    pub unsafe fn finish<const N: usize>(&self, buffers: [Contiguous; N]) -> Result<()> {
        if buffers.iter().all(|buffer| buffer.staged.is_none()) {
            return Ok(());
        }
        let copies = Vec::from_iter(buffers.into_iter().filter_map(|buffer| buffer.staged));
        if let Form::Blocking = self.procedure.form {
            copies.iter().for_each(Staged::copy_out);
            return Ok(());
        }
        // SAFETY: the request is the last argument of the other forms.
        let request = unsafe { self.get(self.arguments.len() - 1, self.binding.named.Request) }?;
        stage(request, copies)
    }
}

/// A buffer for a fast path, which leaves sentinels to the full call.
#[inline(always)]
pub fn fast_address<A: FortranAbi>(address: Word) -> Option<*mut u8> {
    let is = |sentinel| {
        let [mpif, f08] = A::addresses(sentinel);
        address.addr() == mpif || address.addr() == f08
    };
    (!is(Sentinel::Bottom) && !is(Sentinel::InPlace)).then_some(address)
}

/// The same from a descriptor. It also leaves sections to the full call.
///
/// # Safety
/// As for [`Descriptor::new`].
#[inline(always)]
pub unsafe fn fast_array<A: FortranAbi>(descriptor: Word) -> Option<*mut u8> {
    // SAFETY: the caller's promise.
    let array = unsafe { Descriptor::new(descriptor) };
    fast_address::<A>(array.is_contiguous().then(|| array.base())?)
}
