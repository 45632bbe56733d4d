//! Loading a library at run time, without letting it change the application's process.

mod environment;
mod signals;

use std::ffi::{CStr, c_int, c_void};

use farside_core::{Result, error};
use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};

pub(crate) use environment::set_defaults;
pub(crate) use signals::preserving_signals;

/// Declares `Api`, with a field for each of these functions of a library.
macro_rules! functions {
    ($visibility:vis struct Api; $($name:ident($($argument:ty),*) $(-> $result:ty)?;)+) => {
        $visibility struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)+
        }

        impl Api {
            /// # Safety
            /// The library gives its functions these signatures.
            $visibility unsafe fn resolve(library: &$crate::library::Library) -> farside_core::Result<Self> {
                let name = |name: &'static str| {
                    std::ffi::CStr::from_bytes_with_nul(name.as_bytes()).expect("a zero ends it")
                };
                // SAFETY: passed on from the caller.
                unsafe {
                    Ok(Self { $($name: library.symbol(name(concat!(stringify!($name), "\0")))?,)+ })
                }
            }
        }
    };
}
pub(crate) use functions;

/// A shared library. It is never unloaded, since its threads and exit handlers may outlive us.
pub(crate) struct Library {
    handle: *mut c_void,
    name: String,
}

impl Library {
    /// Loads a network library, which then sees the variables of [`set_defaults`]. `package`
    /// completes "install ...". Call it inside [`preserving_signals`], because constructors run.
    pub(crate) fn load(name: &str, package: &str) -> Result<Self> {
        let library = Self::open(name, RTLD_NOW | RTLD_LOCAL).map_err(|cause| {
            error!(
                Other,
                "cannot load its library ({cause}); install {package}, or add its directory to \
                 LD_LIBRARY_PATH"
            )
        })?;
        environment::redirect_imports()
            .map_err(|cause| error!(Other, "cannot pass settings to {name}: {cause}"))?;
        // Where the kernel does not copy pinned pages at a fork, the parent's next store would move
        // it off the page that the card uses. Elsewhere the libraries ignore these.
        set_defaults(&[("RDMAV_FORK_SAFE", "1"), ("CXI_FORK_SAFE", "1")]);
        Ok(library)
    }

    /// For a library whose plug-ins look for its symbols in the global scope.
    pub(crate) fn load_globally(path: &str) -> Result<Self> {
        Self::open(path, RTLD_LAZY | RTLD_GLOBAL).map_err(|cause| error!(Other, "{cause}"))
    }

    fn open(name: &str, flags: c_int) -> Result<Self, libloading::Error> {
        // SAFETY: the libraries that we name have no preconditions for being loaded.
        let library = unsafe { unix::Library::open(Some(name), flags) }?;
        Ok(Self { handle: library.into_raw(), name: name.into() })
    }

    /// The default version of a function or a variable.
    ///
    /// # Safety
    /// `F` is a pointer to the symbol's type.
    pub(crate) unsafe fn symbol<F: Copy>(&self, name: &CStr) -> Result<F> {
        // SAFETY: the handle stays open, and the caller vouches for `F`.
        unsafe { self.typed(libc::dlsym(self.handle, name.as_ptr()), name) }
    }

    /// One version of a function, for a library whose structures differ between versions.
    ///
    /// # Safety
    /// As for [`Self::symbol`].
    pub(crate) unsafe fn versioned<F: Copy>(&self, name: &CStr, version: &CStr) -> Result<F> {
        // SAFETY: the handle stays open, and the caller vouches for `F`.
        unsafe { self.typed(libc::dlvsym(self.handle, name.as_ptr(), version.as_ptr()), name) }
    }

    unsafe fn typed<F: Copy>(&self, address: *mut c_void, name: &CStr) -> Result<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        if address.is_null() {
            let (library, name) = (&self.name, name.to_string_lossy());
            return Err(error!(Other, "{library} lacks {name}; install a newer release of it"));
        }
        // SAFETY: the sizes are equal, and the caller vouches that `F` is this function's type.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_says_what_to_install() {
        let error = Library::load("libabsent.so.1", "absent1").err().unwrap().to_string();
        assert!(error.contains("libabsent.so.1") && error.contains("install absent1"), "{error}");
    }
}
