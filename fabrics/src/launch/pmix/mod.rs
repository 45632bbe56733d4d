//! PMIx, the start-up interface of Open MPI's `mpirun` and of Slurm, loaded at run time.

mod services;
mod sys;

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, ptr, slice};

use farside_core::{Rank, Result, ensure, error};

use super::pmi::adopter;
use super::{Launcher, Parent, Placement, Services};
use crate::library::Library;

const LIBRARY: &str = "libpmix.so.2";

pub struct Pmix {
    pmix: sys::Api,
    me: sys::Proc,
    size: usize,
    has_fenced: AtomicBool,
}

impl Pmix {
    pub fn connect() -> Result<Self> {
        let pmix = load().map_err(|cause| {
            error!(
                Other,
                "the launcher speaks PMIx, but its library does not load ({cause}); add the \
                 folder of {LIBRARY} to LD_LIBRARY_PATH, or under Slurm use `srun --mpi=pmi2`"
            )
        })?;
        let me = sys::Proc { nspace: [0; _], rank: 0 };
        let mut this = Self { pmix, me, size: 0, has_fenced: AtomicBool::new(false) };
        // SAFETY: `me` is writable, and the list of directives is empty.
        let status = unsafe { (this.pmix.PMIx_Init)(&mut this.me, ptr::null_mut(), 0) };
        this.check("PMIx_Init", status)?;
        this.size = this.number(sys::RANK_WILDCARD, sys::JOB_SIZE)? as usize;
        let (rank, size) = (this.rank(), this.size);
        ensure!(rank < size, Other, "the launcher calls this process rank {rank} of {size}");
        Ok(this)
    }

    fn check(&self, what: &str, status: c_int) -> Result<()> {
        if status == sys::SUCCESS {
            return Ok(());
        }
        // SAFETY: PMIx has a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.pmix.PMIx_Error_string)(status)) };
        Err(error!(Other, "{what} failed: {}", cause.to_string_lossy()))
    }

    /// The bytes of a number, a string or a byte object.
    fn fetch(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let (owner, c_key) = (sys::Proc { rank, ..self.me }, c_key(key)?);
        let mut value = ptr::null_mut();
        // SAFETY: the arguments outlive the call, and the list of directives is empty.
        let status = unsafe { (self.pmix.PMIx_Get)(&owner, &c_key, ptr::null(), 0, &mut value) };
        self.check(&format!("PMIx_Get of `{key}` from rank {rank}"), status)?;
        // SAFETY: on success the value is ours.
        let bytes = unsafe { take(value) };
        bytes.ok_or_else(|| error!(Other, "PMIx gave `{key}` an unexpected type"))
    }

    fn number(&self, rank: u32, key: &str) -> Result<u32> {
        let bytes = self.fetch(rank, key)?.try_into();
        bytes.map(u32::from_ne_bytes).map_err(|_| error!(Other, "PMIx's `{key}` is no number"))
    }
}

impl Launcher for Pmix {
    fn rank(&self) -> Rank {
        self.me.rank as Rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn application(&self) -> Option<usize> {
        self.number(self.me.rank, sys::APPNUM).ok().map(|number| number as usize)
    }

    fn machines(&self) -> Result<Placement> {
        let by = |key| Placement::try_by_name((0..self.size as u32).map(|at| self.fetch(at, key)));
        by(sys::NODEID).or_else(|_| by(sys::HOSTNAME))
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let key = c_key(&own(key))?;
        let bo = sys::ByteObject { bytes: value.as_ptr().cast_mut(), size: value.len() };
        let mut value = sys::Value { kind: sys::BYTE_OBJECT, data: sys::Data { bo } };
        // SAFETY: PMIx copies the key and the bytes before it returns, and writes to neither.
        self.check("PMIx_Put", unsafe { (self.pmix.PMIx_Put)(sys::GLOBAL, &key, &mut value) })
    }

    fn fence(&self) -> Result<()> {
        // The first fence moves no data, which is then fetched on demand. But a server keeps what
        // it has fetched and would miss later values, so later fences collect.
        // Relaxed: fences are collective, so the caller orders them.
        let flag = self.has_fenced.swap(true, Ordering::Relaxed);
        let value = sys::Value { kind: sys::BOOL, data: sys::Data { flag } };
        let collect = sys::Info { key: c_key(sys::COLLECT_DATA)?, flags: 0, value };
        // SAFETY: PMIx is initialised.
        self.check("PMIx_Commit", unsafe { (self.pmix.PMIx_Commit)() })?;
        // SAFETY: no list of processes means the whole job, and there is one directive.
        self.check("PMIx_Fence", unsafe { (self.pmix.PMIx_Fence)(ptr::null(), 0, &collect, 1) })
    }

    fn get(&self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        self.fetch(rank as u32, &own(key))
    }

    fn universe_size(&self) -> Option<usize> {
        self.number(sys::RANK_WILDCARD, sys::UNIVERSE_SIZE).ok().map(|size| size as usize)
    }

    fn parent(&self) -> Option<Parent> {
        // A job that a spawned rank starts by hand inherits the variable too.
        let is_inherited = || super::claim::is_held_by_ancestor(&[services::PARENT_VARIABLE], None);
        Parent::parse(&env::var(services::PARENT_VARIABLE).ok()?).filter(|_| !is_inherited())
    }

    fn services(&self) -> Result<&dyn Services> {
        // Slurm's plugin has neither spawning nor names.
        let is_slurms = self.me.nspace.starts_with(b"slurm.");
        if is_slurms { adopter::services() } else { Ok(self) }
    }

    fn resume(&self) -> Result<()> {
        // SAFETY: the copy is writable, and the list of directives is empty.
        self.check("PMIx_Init", unsafe {
            (self.pmix.PMIx_Init)(&mut { self.me }, ptr::null_mut(), 0)
        })?;
        adopter::set_finalized(false)
    }

    fn finalize(&self) -> Result<()> {
        adopter::set_finalized(true)?;
        // SAFETY: the list of directives is empty.
        self.check("PMIx_Finalize", unsafe { (self.pmix.PMIx_Finalize)(ptr::null(), 0) })
    }

    fn abort(&self, status: i32) -> ! {
        let message = c"a rank aborted the job".as_ptr();
        // SAFETY: the message is a C string, and no list of processes means the whole job.
        unsafe { (self.pmix.PMIx_Abort)(super::failing(status), message, ptr::null_mut(), 0) };
        super::exit_aborted(status)
    }
}

/// Loads the launcher's own copy of the library, which may be on no search path, or else any.
fn load() -> Result<sys::Api> {
    let mut paths = super::claim::ancestors().filter_map(library_of);
    let launchers = paths.find_map(|path| Library::load_globally(&path).ok());
    let library = launchers.map_or_else(|| Library::load_globally(LIBRARY), Ok)?;
    // SAFETY: the table repeats the signatures in pmix.h.
    unsafe { sys::Api::resolve(&library) }
}

/// The path of the library that a process has loaded, if we may see it.
pub(super) fn library_of(pid: u32) -> Option<String> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).ok()?;
    let line = maps.lines().find(|line| line.contains(LIBRARY))?;
    Some(line[line.find('/')?..].into())
}

/// Keeps our keys apart from those of other users of PMIx in this process.
fn own(key: &str) -> String {
    format!("farside.{key}")
}

fn c_key(key: &str) -> Result<sys::Key> {
    let mut padded: sys::Key = [0; _];
    ensure!(key.len() < padded.len(), Intern, "`{key}` is no valid PMIx key");
    padded[..key.len()].copy_from_slice(key.as_bytes());
    Ok(padded)
}

/// Copies a value's bytes and frees it. Old versions of PMIx export no function that frees.
///
/// # Safety
/// `value` must be null, or come from `PMIx_Get` and not be used again.
unsafe fn take(value: *mut sys::Value) -> Option<Vec<u8>> {
    // SAFETY: `kind` says which member is set. PMIx takes the value and its buffer from `malloc`.
    unsafe {
        let sys::Value { kind, data } = value.as_ref()?;
        let (bytes, buffer) = match *kind {
            sys::BOOL => (Some(vec![data.flag.into()]), ptr::null_mut()),
            sys::UINT32 => (Some(data.uint32.to_ne_bytes().into()), ptr::null_mut()),
            sys::STRING if !data.string.is_null() => {
                (Some(CStr::from_ptr(data.string).to_bytes().into()), data.string.cast())
            }
            sys::BYTE_OBJECT if data.bo.bytes.is_null() => (Some(Vec::new()), ptr::null_mut()),
            sys::BYTE_OBJECT => {
                (Some(slice::from_raw_parts(data.bo.bytes, data.bo.size).into()), data.bo.bytes)
            }
            _ => (None, ptr::null_mut()),
        };
        libc::free(buffer.cast());
        libc::free(value.cast());
        bytes
    }
}
