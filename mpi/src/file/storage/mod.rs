//! One rank's descriptor of a file, and the system calls on it.
//!
//! Reads and writes go through the C library, where tools that profile I/O can see them.

mod mapped;

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use farside_core::datatype::Cursor;
use parking_lot::RwLock;

use super::runs::Batch;
use crate::prelude::*;

/// What this process has moved between its memory and files, in one direction. Relaxed throughout:
/// these are statistics.
pub struct Traffic {
    pub system_calls: AtomicU64,
    pub bytes: AtomicU64,
}

impl Traffic {
    const fn new() -> Self {
        Self { system_calls: AtomicU64::new(0), bytes: AtomicU64::new(0) }
    }

    /// Counts one system call, and gives its result.
    pub(super) fn count(&self, returned: isize) -> io::Result<usize> {
        self.system_calls.fetch_add(1, Ordering::Relaxed);
        let bytes = usize::try_from(returned).map_err(|_| io::Error::last_os_error())?;
        self.bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        Ok(bytes)
    }
}

pub static READS: Traffic = Traffic::new();
pub static WRITES: Traffic = Traffic::new();

pub(super) struct Storage {
    /// `None` once it is closed.
    file: RwLock<Option<fs::File>>,
    path: PathBuf,
    /// Whether this machine's page cache is the file's only one.
    pub is_local: bool,
    /// The size of transfer that the file system prefers.
    pub block_len: usize,
    /// Relaxed throughout: it only chooses between two right ways to write.
    is_mappable: AtomicBool,
}

/// The error of a system call that was to `verb` the file.
pub(super) fn failure(verb: &str, path: &Path, cause: io::Error) -> Error {
    let class = match cause.raw_os_error().unwrap_or(0) {
        libc::ENOENT => MPI_ERR_NO_SUCH_FILE,
        libc::EEXIST => MPI_ERR_FILE_EXISTS,
        libc::EACCES | libc::EPERM => MPI_ERR_ACCESS,
        libc::EROFS => MPI_ERR_READ_ONLY,
        libc::ENOSPC => MPI_ERR_NO_SPACE,
        libc::EDQUOT => MPI_ERR_QUOTA,
        libc::EBUSY | libc::ETXTBSY => MPI_ERR_FILE_IN_USE,
        libc::ENAMETOOLONG | libc::ENOTDIR | libc::EISDIR | libc::ELOOP => MPI_ERR_BAD_FILE,
        _ => MPI_ERR_IO,
    };
    Error::new(class, format_args!("cannot {verb} {path:?}: {cause}"))
}

/// Repeats a call that a signal interrupts.
fn retry<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

impl Storage {
    /// `permissions` are for a file that `mode` creates.
    pub fn open(path: &Path, mode: i32, permissions: u32) -> Result<Self> {
        let creates = mode & MPI_MODE_CREATE != 0;
        let mut options = OpenOptions::new();
        options.write(mode & MPI_MODE_RDONLY == 0).mode(permissions);
        options.create(creates).create_new(creates && mode & MPI_MODE_EXCL != 0);
        let open = || {
            // Only a file that may be read can be mapped.
            let file = match options.clone().read(true).open(path) {
                Err(cause)
                    if cause.kind() == ErrorKind::PermissionDenied
                        && mode & MPI_MODE_WRONLY != 0 =>
                {
                    options.open(path)
                }
                other => other,
            }?;
            let metadata = file.metadata()?;
            if metadata.is_dir() {
                return Err(io::Error::from_raw_os_error(libc::EISDIR));
            }
            let is_local = metadata.is_file() && mapped::is_local(&file);
            Ok(Self {
                file: RwLock::new(Some(file)),
                path: path.into(),
                is_local,
                block_len: metadata.blksize() as usize,
                is_mappable: is_local.into(),
            })
        };
        open().map_err(|cause| failure("open", path, cause))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn with<T>(&self, verb: &str, call: impl FnOnce(&fs::File) -> io::Result<T>) -> Result<T> {
        let file = self.file.read();
        let file = file.as_ref().ok_or_else(|| error!(MPI_ERR_FILE, "the file has been closed"))?;
        call(file).map_err(|cause| failure(verb, &self.path, cause))
    }

    /// Writes consecutive bytes at `from` to the blocks, and to no byte between them.
    ///
    /// # Safety
    /// `from` is readable for the batch's bytes.
    pub unsafe fn write(&self, batch: &Batch, from: *const u8) -> Result<()> {
        self.with("write", |file| {
            if mapped::suits(batch) && self.is_mappable.load(Ordering::Relaxed) {
                // A mapping cannot make the file longer, but writing the last byte does.
                // SAFETY: the caller's promise.
                unsafe { write_all(file, batch.span().end - 1, from.add(batch.bytes() - 1), 1) }?;
                // SAFETY: the caller's promise.
                if unsafe { mapped::write(file, batch, from) }.is_ok() {
                    return Ok(());
                }
                // If the disk is at fault, ordinary writes say how.
                self.is_mappable.store(false, Ordering::Relaxed);
            }
            // SAFETY: the caller's promise.
            batch.blocks().try_for_each(|(offset, len, before)| unsafe {
                write_all(file, offset, from.add(before), len)
            })
        })
    }

    /// Reads the blocks to consecutive bytes at `to`, and returns how many the file had.
    ///
    /// # Safety
    /// `to` is writable for the batch's bytes.
    pub unsafe fn read(&self, batch: &Batch, to: *mut u8, scratch: &mut Vec<u8>) -> Result<usize> {
        // How many bytes take about as long to read as one more system call does.
        let worth_a_call = if self.is_local { 4 << 10 } else { 256 << 10 };
        let mut done = 0;
        if batch.block_count() == 1 || batch.spacing() > worth_a_call {
            for (offset, len, before) in batch.blocks() {
                // SAFETY: the caller's promise.
                done += unsafe { self.read_block(offset, to.add(before), len) }?;
                if done < before + len {
                    break;
                }
            }
            return Ok(done);
        }
        let (start, len) = (batch.span().start, (batch.span().end - batch.span().start) as usize);
        scratch.reserve(len);
        // SAFETY: the scratch memory has room.
        let end = start + unsafe { self.read_block(start, scratch.as_mut_ptr(), len) }? as u64;
        for &run in batch.runs() {
            let reach = end.saturating_sub(run.offset as u64) as usize;
            let step = if run.count > 1 { run.stride as usize } else { run.len };
            let bytes = (reach / step * run.len + (reach % step).min(run.len)).min(run.bytes());
            let base = scratch.as_ptr().wrapping_sub(start as usize);
            // SAFETY: those bytes of the run were read, and the caller has room for them.
            unsafe { Cursor::over(run).pack(base, to.add(done), bytes) };
            done += bytes;
        }
        Ok(done)
    }

    /// Returns fewer than `len` only at the end of the file.
    ///
    /// # Safety
    /// `to` is writable for `len`.
    pub unsafe fn read_block(&self, offset: u64, to: *mut u8, len: usize) -> Result<usize> {
        self.with("read", |file| {
            let mut done = 0;
            while done < len {
                let (to, at) = (to.wrapping_add(done).cast(), (offset + done as u64) as i64);
                // SAFETY: the caller's promise.
                let read = || unsafe { libc::pread(file.as_raw_fd(), to, len - done, at) };
                match retry(|| READS.count(read()))? {
                    0 => break,
                    bytes => done += bytes,
                }
            }
            Ok(done)
        })
    }

    pub fn len(&self) -> Result<u64> {
        // Unlike `fstat`, this also measures a block device. No other call uses the position.
        self.with("measure", |mut file| io::Seek::seek(&mut file, io::SeekFrom::End(0)))
    }

    pub fn set_len(&self, len: u64) -> Result<()> {
        self.with("resize", |file| file.set_len(len))
    }

    pub fn preallocate(&self, len: u64) -> Result<()> {
        self.with("allocate", |file| {
            // SAFETY: it takes no pointer.
            retry(|| match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len as i64) } {
                0 => Ok(()),
                libc::EINVAL if len == 0 => Ok(()),
                code => Err(io::Error::from_raw_os_error(code)),
            })
        })
    }

    pub fn sync(&self) -> Result<()> {
        self.with("sync", |file| match file.sync_all() {
            // A device such as /dev/null has nothing to store.
            Err(cause) if cause.kind() == ErrorKind::InvalidInput => Ok(()),
            result => result,
        })
    }

    /// A network file system may only now report that a write failed.
    pub fn close(&self) -> Result<()> {
        let Some(file) = self.file.write().take() else { return Ok(()) };
        // SAFETY: we own the descriptor, and Linux frees it whatever the result.
        match unsafe { libc::close(file.into_raw_fd()) } {
            0 => Ok(()),
            _ => Err(failure("close", &self.path, io::Error::last_os_error())),
        }
    }
}

/// # Safety
/// `from` is readable for `len`.
unsafe fn write_all(file: &fs::File, offset: u64, from: *const u8, len: usize) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        let (from, at) = (from.wrapping_add(done).cast(), (offset + done as u64) as i64);
        // SAFETY: the caller's promise.
        let write = || unsafe { libc::pwrite(file.as_raw_fd(), from, len - done, at) };
        match retry(|| WRITES.count(write()))? {
            0 => return Err(ErrorKind::WriteZero.into()),
            bytes => done += bytes,
        }
    }
    Ok(())
}
