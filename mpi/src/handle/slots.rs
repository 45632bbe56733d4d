//! The one table of handles. Looking one up is two loads and a comparison.
//!
//! A handle is `generation << 32 | index`. A predefined handle is its own index, with generation 0.
//! A slot's key is its handle and its kind, so that one comparison rejects a null, stale or
//! wrong-kind handle. Slots are never unmapped.

use std::cell::RefCell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use parking_lot::Mutex;

/// Indexes below this are for predefined handles.
pub const PREDEFINED: usize = 8192;
const CHUNK: usize = 1 << 16;
const CHUNKS: usize = 1 << 12;
/// How many free indexes move at once between a thread and the shared pool.
const BATCH: usize = 128;
const KIND_BITS: u32 = 5;
pub const KINDS: usize = 1 << KIND_BITS;
const KIND_MASK: usize = KINDS - 1;
const GENERATIONS: usize = 1 << (32 - KIND_BITS);

struct Slot {
    /// `handle << KIND_BITS | kind`. The kind of a free slot is 0.
    key: AtomicUsize,
    object: AtomicPtr<()>,
}

/// The first chunk, which is found without a load.
static FIRST: [Slot; CHUNK] = [const { Slot::vacant() }; CHUNK];
/// The others, made as they are needed.
static TABLE: [AtomicPtr<Slot>; CHUNKS] = [const { AtomicPtr::new(null_mut()) }; CHUNKS];
static POOL: Mutex<Pool> = Mutex::new(Pool { free: Vec::new(), fresh: PREDEFINED });

struct Pool {
    free: Vec<usize>,
    /// The first index that was never handed out.
    fresh: usize,
}

/// A thread's free indexes, so that making a request takes no shared lock.
struct Cache(Vec<usize>);

impl Drop for Cache {
    fn drop(&mut self) {
        POOL.lock().free.append(&mut self.0);
    }
}

thread_local! {
    static CACHE: RefCell<Cache> = const { RefCell::new(Cache(Vec::new())) };
}

#[inline(always)]
fn with_cache<R>(mut work: impl FnMut(&mut Vec<usize>) -> R) -> R {
    // An exit handler may call MPI after its thread's cache is gone.
    CACHE
        .try_with(|cache| work(&mut cache.borrow_mut().0))
        .unwrap_or_else(|_| work(&mut Cache(Vec::new()).0))
}

#[inline(always)]
fn slot(handle: usize) -> Option<&'static Slot> {
    if (handle / CHUNK).is_multiple_of(CHUNKS) {
        return Some(&FIRST[handle % CHUNK]);
    }
    std::hint::cold_path();
    // Acquire: pairs with `grow`.
    let chunk = TABLE[handle / CHUNK % CHUNKS].load(Ordering::Acquire);
    // SAFETY: a chunk holds `CHUNK` slots and is never freed.
    (!chunk.is_null()).then(|| unsafe { &*chunk.add(handle % CHUNK) })
}

/// The slot at `index`, made if need be. The pool's lock keeps other growers out.
fn grow(_: &mut Pool, index: usize) -> &'static Slot {
    slot(index).unwrap_or_else(|| {
        let chunk: &[Slot] = Vec::from_iter((0..CHUNK).map(|_| Slot::vacant())).leak();
        // Release: whoever finds the chunk finds it initialised.
        TABLE[index / CHUNK].store(chunk.as_ptr().cast_mut(), Ordering::Release);
        &chunk[index % CHUNK]
    })
}

#[inline]
fn take_index() -> Option<usize> {
    with_cache(|cache| {
        if cache.is_empty() {
            refill(cache);
        }
        cache.pop()
    })
}

#[cold]
fn refill(cache: &mut Vec<usize>) {
    let pool = &mut *POOL.lock();
    if pool.free.is_empty() && pool.fresh < CHUNK * CHUNKS {
        grow(pool, pool.fresh);
        pool.free.extend((pool.fresh..pool.fresh + BATCH).rev());
        pool.fresh += BATCH;
    }
    cache.extend(pool.free.drain(pool.free.len().saturating_sub(BATCH)..));
}

impl Slot {
    const fn vacant() -> Self {
        Self { key: AtomicUsize::new(0), object: AtomicPtr::new(null_mut()) }
    }

    #[inline(always)]
    fn object_of(&self, key: usize) -> Option<*mut ()> {
        // Acquire, then Relaxed: pairs with `fill`.
        (self.key.load(Ordering::Acquire) == key).then(|| self.object.load(Ordering::Relaxed))
    }

    fn fill(&self, handle: usize, kind: usize, object: *mut ()) {
        // Relaxed, then Release: the key publishes the object to `find`.
        self.object.store(object, Ordering::Relaxed);
        self.key.store(handle << KIND_BITS | kind, Ordering::Release);
    }
}

/// The object of a live handle of this kind.
#[inline(always)]
pub fn find(handle: usize, kind: usize) -> Option<*mut ()> {
    if let Some(object) = find_in_first_chunk(handle, kind) {
        return Some(object);
    }
    std::hint::cold_path();
    slot(handle)?.object_of(handle << KIND_BITS | kind)
}

/// [`find`] in fewer registers. It may miss a handle that was made while 57,000 others were alive.
#[inline(always)]
pub fn find_in_first_chunk(handle: usize, kind: usize) -> Option<*mut ()> {
    FIRST[handle % CHUNK].object_of(handle << KIND_BITS | kind)
}

/// A new handle for `object`, unless all 2^28 are in use.
#[inline]
pub fn insert(kind: usize, object: *mut ()) -> Option<usize> {
    let index = take_index()?;
    let slot = slot(index)?;
    // Relaxed: the index is this thread's alone.
    let last_generation = slot.key.load(Ordering::Relaxed) >> (32 + KIND_BITS);
    let handle = (last_generation % (GENERATIONS - 1) + 1) << 32 | index;
    slot.fill(handle, kind, object);
    Some(handle)
}

/// Gives a predefined handle its object, and says whether it had none.
pub fn install(handle: usize, kind: usize, object: *mut ()) -> bool {
    let mut pool = POOL.lock();
    let vacant = find(handle, kind).is_none();
    if vacant {
        grow(&mut pool, handle).fill(handle, kind, object);
    }
    vacant
}

/// Makes a handle stale. Of threads that race to do so, one gets the object.
#[inline]
pub fn remove(handle: usize, kind: usize) -> Option<*mut ()> {
    let object = find(handle, kind)?;
    let key = handle << KIND_BITS;
    // Relaxed: `find` acquired the object, and this only picks the winner.
    slot(handle)?
        .key
        .compare_exchange(key | kind, key, Ordering::Relaxed, Ordering::Relaxed)
        .ok()?;
    give_index(handle % (CHUNK * CHUNKS));
    Some(object)
}

/// [`remove`] where no threads race.
#[inline(always)]
pub fn remove_alone(handle: usize, kind: usize) -> Option<*mut ()> {
    let object = find(handle, kind)?;
    // Relaxed: the index is this thread's from now on.
    slot(handle)?.key.store(handle << KIND_BITS, Ordering::Relaxed);
    give_index(handle % (CHUNK * CHUNKS));
    Some(object)
}

#[inline]
fn give_index(index: usize) {
    if index >= PREDEFINED {
        with_cache(|cache| {
            cache.push(index);
            if cache.len() >= 2 * BATCH {
                POOL.lock().free.extend(cache.drain(..BATCH));
            }
        });
    }
}

/// The handle and the kind that live at `index`.
#[inline(always)]
pub fn occupant(index: usize) -> Option<(usize, usize)> {
    // Relaxed: the caller looks the handle up before it touches the object.
    let key = FIRST
        .get(index)
        .or_else(|| slot(index).filter(|_| index < CHUNK * CHUNKS))?
        .key
        .load(Ordering::Relaxed);
    (key & KIND_MASK != 0).then_some((key >> KIND_BITS, key & KIND_MASK))
}

/// The handle that lives, or last lived, at `index` of the first chunk. For another index it is 0.
#[inline(always)]
pub fn handle_in_first_chunk(index: usize) -> usize {
    // Relaxed: as in `occupant`.
    FIRST.get(index).map_or(0, |slot| slot.key.load(Ordering::Relaxed) >> KIND_BITS)
}

/// The live handles that are not predefined, and their kinds.
pub fn occupants() -> impl Iterator<Item = (usize, usize)> {
    let end = POOL.lock().fresh;
    (PREDEFINED..end).filter_map(occupant)
}
