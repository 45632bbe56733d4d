//! Remapping: moving a program's own memory to a shared file, in place, so that neighbours reach it
//! by load and store, and back when it is no longer exposed.
//!
//! The program must not be able to tell. So its one thread does the move, inside a call of the
//! library, with signals blocked and all [accessors](super::accessors) kept out. [`conditions`] has
//! the rest of what must hold, and [`fork`] what happens to a child.
//!
//! A page's offset in the file is its address. So exposures that share a page need no bookkeeping,
//! and the kernel's list of mappings tells what is remapped, whatever the program has unmapped since.

mod conditions;
mod fork;
mod maps;
mod pages;

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use farside_core::Rank;
use rustix::fs::{MemfdFlags, fstat, ftruncate, memfd_create};
use rustix::mm::{mmap, munmap};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::Shm;
use super::accessors::Accessors;
use super::segments::{ACCESS, FLAGS};
use crate::signals::SignalsBlocked;
pub use maps::Mapping;

const FILE_NAME: &str = "farside-remapped";
/// No address is as high.
const FILE_SIZE: u64 = 1 << 60;
/// How long to wait for accessors, which may be ranks that have lost their core.
/// Moving in can be tried again, and moving back cannot.
const PATIENCE: Duration = Duration::from_millis(20);
const PATIENCE_TO_RESTORE: Duration = Duration::from_secs(1);

/// Like the address space, it belongs to the process and not to a rank. It is the standard mutex
/// because that can be unlocked in the child of a `fork`.
static REMAPPED: Mutex<Option<Remapped>> = Mutex::new(None);

fn lock() -> MutexGuard<'static, Option<Remapped>> {
    REMAPPED.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Remapped {
    file: OwnedFd,
    name: FileName,
    accessors: &'static Accessors,
    /// The pages of each remapped exposure, by its id.
    exposures: BTreeMap<u64, Range<usize>>,
    /// Whether some private mapping shows the file's holes, so that nothing more may be written there.
    is_closed: bool,
}

/// How a neighbour finds the file.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FileName {
    descriptor: i64,
    device_and_inode: [u64; 2],
}

fn is_of(mapping: &Mapping, inode: u64) -> bool {
    mapping.inode == inode && mapping.path.contains(FILE_NAME)
}

fn pages_of(bytes: Range<usize>) -> Range<usize> {
    bytes.start - bytes.start % page_size()..bytes.end.next_multiple_of(page_size())
}

impl Remapped {
    fn new(shm: &Arc<Shm>) -> Option<Self> {
        let is_possible = getrlimit(Resource::Fsize).current.is_none() && pages::can_detach();
        let file = is_possible.then(|| memfd_create(FILE_NAME, MemfdFlags::CLOEXEC).ok())??;
        let status = ftruncate(&file, FILE_SIZE).and_then(|()| fstat(&file)).ok()?;
        let (descriptor, device_and_inode) =
            (file.as_raw_fd().into(), [status.st_dev, status.st_ino]);
        // SAFETY: the reference that is forgotten keeps the header mapped for ever.
        let accessors = unsafe { &*std::ptr::from_ref(shm.accessors()) };
        std::mem::forget(Arc::clone(shm));
        let name = FileName { descriptor, device_and_inode };
        Some(Self { file, name, accessors, exposures: BTreeMap::new(), is_closed: false })
    }

    fn inode(&self) -> u64 {
        self.name.device_and_inode[1]
    }

    fn all_mappings(&self) -> Vec<Mapping> {
        Mapping::parse_all(&maps::read("maps").unwrap_or_default())
    }

    /// Those of the mappings that share the file.
    fn shared(&self, all: &[Mapping]) -> Vec<Mapping> {
        all.iter().filter(|it| is_of(it, self.inode()) && it.is_shared()).cloned().collect()
    }

    /// Runs `work` while nothing else can write to private memory, if that can be brought about.
    fn alone<T>(&self, patience: Duration, work: impl FnOnce() -> T) -> Option<T> {
        let _signals = SignalsBlocked::new();
        let _exclusion = self.accessors.exclude(patience)?;
        self.accessors.is_single_threaded().then(work)
    }

    /// The addresses that belong to no exposure.
    fn gaps(&self) -> Vec<Range<usize>> {
        let mut taken = Vec::from_iter(self.exposures.values().cloned());
        taken.sort_by_key(|it| it.start);
        let mut start = 0;
        let gap_before = |it: Range<usize>| {
            let gap = start..it.start;
            start = it.end.max(start);
            gap
        };
        let last = std::iter::once(usize::MAX..usize::MAX);
        taken.into_iter().chain(last).map(gap_before).filter(|it| !it.is_empty()).collect()
    }

    /// Makes the pages that belong to no exposure private again.
    fn restore(&mut self) {
        let (all, file) = (self.all_mappings(), self.file.as_fd());
        // A device would be left with the old pages. These are restored with some later exposure's.
        if all.is_empty() || conditions::may_be_pinned(&all) {
            return;
        }
        let (shared, gaps) = (self.shared(&all), self.gaps());
        let mut is_clean = !self.is_closed;
        for part in gaps.iter().flat_map(|gap| shared.iter().filter_map(|it| it.within(gap))) {
            // Pages that the program has moved may be at the offsets of an exposure.
            let is_in_place = part.offset == part.addresses.start as u64;
            let discard = |offsets| _ = is_in_place.then(|| pages::discard(file, offsets));
            // SAFETY: the mapping exists, and `alone` keeps writers out.
            let unshare = || unsafe { pages::unshare(file, &part, discard) };
            let unshared = self
                .accessors
                .is_single_threaded()
                .then(|| self.alone(PATIENCE_TO_RESTORE, unshare))
                .flatten();
            is_clean &= unshared == Some(Ok(()));
            if unshared.is_none() {
                self.is_closed = true;
                // SAFETY: the mapping exists. If this fails it is still sound memory.
                _ = unsafe { pages::detach(file, &part) };
            }
        }
        // What is left there was unmapped by the program while it was exposed.
        for gap in gaps
            .into_iter()
            .filter(|_| is_clean && shared.iter().all(|it| it.offset == it.addresses.start as u64))
        {
            _ = pages::discard(file, gap.start..gap.end.min(FILE_SIZE as usize));
        }
    }
}

/// About what it takes to remap `len` bytes and to restore them. Checking the conditions walks all
/// of the process's page tables.
pub(crate) fn cost(len: usize) -> Duration {
    let resident_pages = || maps::read("statm").ok()?.split(' ').nth(1)?.parse::<usize>().ok();
    Duration::from_nanos((300_000 + len / 2 + 20 * resident_pages().unwrap_or(0)) as u64)
}

/// Remaps the bytes of the exposure `id`, until [`restore`]. `None` means that another thread might
/// write to them just now, and an error says why they never can be.
pub(crate) fn remap(
    shm: &Arc<Shm>,
    id: u64,
    bytes: Range<usize>,
) -> Result<Option<FileName>, &'static str> {
    if !shm.is_single_threaded() {
        return Ok(None);
    }
    let mut state = lock();
    *state = state.take().or_else(|| Remapped::new(shm));
    let remapped = state.as_mut().ok_or("the kernel is older than 5.14, or files are limited")?;
    if remapped.is_closed {
        return Err("earlier memory moved back while other threads ran");
    }
    let (pages, file) = (pages_of(bytes), remapped.file.as_fd());
    let parts = conditions::parts_to_remap(&pages, remapped.inode())?;
    // SAFETY: the parts are ordinary private memory, and `alone` keeps writers out.
    let share = || parts.iter().try_for_each(|it| unsafe { pages::share(file, it.clone()) });
    let Some(shared) = remapped.alone(PATIENCE, share) else { return Ok(None) };
    if shared.is_err() {
        remapped.restore();
        return Err("there is no memory for the copy");
    }
    remapped.exposures.insert(id, pages);
    Ok(Some(remapped.name))
}

/// Undoes [`remap`], but for pages that another exposure has too.
pub(crate) fn restore(id: u64) {
    if let Some(remapped) = &mut *lock() {
        remapped.exposures.remove(&id);
        remapped.restore();
    }
}

/// Our mapping of a neighbour's remapped bytes.
pub(crate) struct View {
    pages: Range<usize>,
    /// Our address for the first byte.
    pub(crate) start: usize,
}

impl View {
    /// Maps what `peer` has at `bytes`, unless the system refuses.
    pub(crate) fn new(shm: &Shm, peer: Rank, name: FileName, bytes: Range<usize>) -> Option<Self> {
        let (theirs, owner) = (pages_of(bytes.clone()), shm.neighbour(peer).ok()?.address);
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let map = |file| unsafe {
            mmap(null_mut(), theirs.len(), ACCESS, FLAGS, file, theirs.start as _)
        };
        let mapped = owner.with_other_file(name.descriptor as i32, name.device_and_inode, map);
        let first = mapped.ok()?.ok()?.expose_provenance();
        Some(Self { pages: first..first + theirs.len(), start: first + bytes.start - theirs.start })
    }
}

impl Drop for View {
    fn drop(&mut self) {
        let start = std::ptr::with_exposed_provenance_mut(self.pages.start);
        // SAFETY: `new` made this mapping, and whoever uses it keeps `self` alive.
        _ = unsafe { munmap(start, self.pages.len()) };
    }
}
