//! Writes many short blocks with few system calls, and touches no byte between them.
//!
//! The blocks are stored through a mapping of the file. The kernel does the storing, so a full disk
//! or a file that shrinks is an error and not a `SIGBUS`.

use std::fs::File;
use std::io;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::WRITES;
use crate::file::runs::Batch;

/// Whether the file system keeps one copy of each page for all who use it. A network file system
/// would send back whole pages, with stale bytes that another machine has since written.
pub fn is_local(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|it| {
        matches!(
            it.f_type,
            libc::EXT4_SUPER_MAGIC
                | libc::XFS_SUPER_MAGIC
                | libc::BTRFS_SUPER_MAGIC
                | libc::TMPFS_MAGIC
                | libc::OVERLAYFS_SUPER_MAGIC
        )
    })
}

/// Whether enough blocks share each page to repay its fault.
pub fn suits(batch: &Batch) -> bool {
    batch.block_count() >= 32 && batch.spacing() <= 512
}

/// Fails unless the file already reaches to the last block.
///
/// # Safety
/// `from` is readable for the batch's bytes.
pub unsafe fn write(file: &File, batch: &Batch, from: *const u8) -> io::Result<()> {
    let span = batch.span();
    let start = span.start - span.start % rustix::param::page_size() as u64;
    let (len, anywhere) = ((span.end - start) as usize, std::ptr::null_mut());
    // SAFETY: a new mapping disturbs no other.
    let base = unsafe { mmap(anywhere, len, ProtFlags::WRITE, MapFlags::SHARED, file, start) }?;
    let mut blocks = batch.blocks().map(|(offset, len, _)| libc::iovec {
        iov_base: base.wrapping_byte_add((offset - start) as usize),
        iov_len: len,
    });
    let (mut places, mut done, process) = (Vec::new(), 0, std::process::id() as i32);
    let mut store = || {
        while done < batch.bytes() {
            places.clear();
            places.extend(blocks.by_ref().take(libc::UIO_MAXIOV as usize));
            let bytes = places.iter().map(|place| place.iov_len).sum();
            let data =
                libc::iovec { iov_base: from.wrapping_add(done).cast_mut().cast(), iov_len: bytes };
            // SAFETY: the places lie in our mapping, and the caller vouches for the data.
            let stored = unsafe {
                libc::process_vm_readv(process, places.as_ptr(), places.len() as _, &data, 1, 0)
            };
            if WRITES.count(stored)? < bytes {
                return Err(io::ErrorKind::WriteZero.into());
            }
            done += bytes;
        }
        Ok(())
    };
    let result = store();
    // SAFETY: nothing uses the mapping any more.
    unsafe { munmap(base, len) }?;
    result
}
