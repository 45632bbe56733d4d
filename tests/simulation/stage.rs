//! What the ranks of one program share behind the library's back.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use farside_core::{Group, Rank, Result, ensure, host};
use farside_rma::{Runtime, Team};
use fastrand::Rng;

use crate::ledger::Ledger;
use crate::model::{self, random_value};
use crate::origin::Items;
use crate::plan::{Field, Plan, SIGNAL};

/// Relaxed throughout, and no mutex is held across a wait: there is only one real thread.
pub struct Stage {
    pub plan: Plan,
    ledger: Mutex<Ledger>,
    /// The address of each rank's memory.
    bases: Vec<AtomicUsize>,
    arrived: AtomicUsize,
    meetings: AtomicU32,
    has_failed: AtomicBool,
    /// The words that ranks are combining, and those that they combined last.
    words: Mutex<[Vec<u64>; 2]>,
    /// Buffers of calls that never finished. The network may use them until the job ends.
    pub abandoned: Mutex<Vec<Items>>,
}

impl Stage {
    pub fn new(plan: Plan) -> Self {
        let random = &mut Rng::with_seed(plan.simulation.seed);
        let images = plan.memories.iter().map(|memory| {
            let mut image = crate::harness::pattern(random.usize(..), memory.size);
            model::store(&mut image[memory.fields[SIGNAL].bytes_of(0)], 0);
            for field in memory.fields.iter().filter(|field| field.element.is_float()) {
                for cell in 0..field.len {
                    let value = random_value(random, field.element);
                    model::store(&mut image[field.bytes_of(cell)], value);
                }
            }
            image
        });
        Self {
            ledger: Ledger::new(&plan, images.collect()).into(),
            bases: plan.memories.iter().map(|_| 0.into()).collect(),
            arrived: 0.into(),
            meetings: 0.into(),
            has_failed: false.into(),
            words: Mutex::default(),
            abandoned: Mutex::default(),
            plan,
        }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }

    /// Fills the memory of `rank` with its first contents.
    ///
    /// # Safety
    /// It is as long as the plan says, and stays valid for as long as any rank plays or audits.
    pub unsafe fn install(&self, rank: Rank, base: *mut u8) {
        self.bases[rank].store(base.expose_provenance(), Relaxed);
        self.with_memory(rank, |memory| memory.copy_from_slice(self.ledger().image(rank)));
    }

    pub fn base(&self, rank: Rank) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.bases[rank].load(Relaxed))
    }

    /// `access` must not wait.
    pub fn with_memory<T>(&self, rank: Rank, access: impl FnOnce(&mut [u8]) -> T) -> T {
        let size = self.plan.memories[rank].size;
        // SAFETY: see `install`. No other thread runs, and no transfer lands, until this one waits.
        access(unsafe { std::slice::from_raw_parts_mut(self.base(rank), size) })
    }

    pub fn field(&self, rank: Rank, index: usize) -> Field {
        self.plan.memories[rank].fields[index]
    }

    /// Checks the round against the model.
    pub fn audit(&self) {
        let memories = Vec::from_iter(self.plan.memories.iter().enumerate().map(|(rank, it)| {
            // SAFETY: as in `with_memory`.
            unsafe { std::slice::from_raw_parts(self.base(rank), it.size) }
        }));
        self.ledger().audit(&self.plan, &memories, self.has_failed());
    }

    /// Waits for all ranks outside the library, as if computing. The last to come runs `then`.
    /// Like a barrier, it fails if the caller has lost a connection.
    pub fn meet(&self, runtime: &Runtime, then: impl FnOnce()) -> Result<()> {
        let before = self.meetings.load(Relaxed);
        if !self.has_failed() && self.arrived.fetch_add(1, Relaxed) + 1 == self.plan.ranks() {
            then();
            self.arrived.store(0, Relaxed);
            self.meetings.store(before + 1, Relaxed);
            host::wake_all(&self.meetings);
        }
        while self.meetings.load(Relaxed) == before {
            runtime.endpoint().check_health()?;
            ensure!(!self.has_failed(), ProcAborted, "another rank has left");
            host::sleep_while(&self.meetings, before, Duration::from_millis(2));
        }
        Ok(())
    }

    /// Makes every meeting fail from now on.
    pub fn fail(&self) {
        self.has_failed.store(true, Relaxed);
        host::wake_all(&self.meetings);
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }
}

/// All ranks, as the creators of a window. It spares each seed the start-up of messages.
pub struct Cast<'a> {
    pub stage: &'a Stage,
    pub runtime: Arc<Runtime>,
    pub group: Group,
}

impl Team for Cast<'_> {
    fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    fn group(&self) -> &Group {
        &self.group
    }

    fn rank(&self) -> Rank {
        self.runtime.endpoint().job().rank
    }

    fn combine(&self, words: &mut [u64]) -> Result<()> {
        let shared = || self.stage.words.lock().unwrap();
        shared()[0].resize(words.len(), 0);
        shared()[0].iter_mut().zip(&*words).for_each(|(all, own)| *all |= own);
        self.stage.meet(&self.runtime, || {
            let [combining, combined] = &mut *shared();
            *combined = std::mem::take(combining);
        })?;
        words.copy_from_slice(&shared()[1]);
        Ok(())
    }
}
