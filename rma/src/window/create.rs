//! Creating a window. Unless a rank dies, it succeeds on every rank or on none.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytemuck::Zeroable;
use farside_core::{Error, ErrorClass, Group, Rank, Result, ensure, error};
use farside_fabrics::endpoint::{Audience, Descriptor, Domain, Endpoint, Exposure};
use farside_fabrics::log;
use farside_fabrics::shm::{Block, remote_fence};
use rustix::process::{Resource, getrlimit};

use super::{Memory, Window};
use crate::atomics::slots::Holder;
use crate::check::WindowCheck;
use crate::control::Geometry;
use crate::directory::WindowDescriptor;
use crate::epoch::Epochs;
use crate::members::Members;
use crate::name::WindowName;
use crate::properties::{Flavour, Hints};
use crate::robust_lock;
use crate::runtime::Runtime;
use crate::rwlock::MOST_RANKS;
use crate::served::Served;

/// The ranks that create a window together. The window does not keep it.
pub trait Team {
    /// The runtime of this rank.
    fn runtime(&self) -> &Arc<Runtime>;
    /// The members.
    fn group(&self) -> &Group;
    /// This rank's index among them.
    fn rank(&self) -> Rank;
    /// Leaves in each word the bitwise or of all members' words. Nobody returns before all have
    /// called it. Collective.
    fn combine(&self, words: &mut [u64]) -> Result<()>;
}

/// The classes that one rank's failure keeps when the others hear of it.
const REPORTED: [ErrorClass; 5] =
    [ErrorClass::NoMem, ErrorClass::Size, ErrorClass::Disp, ErrorClass::Base, ErrorClass::Other];

/// This rank's memory, ready to be published.
#[derive(Default)]
struct Prepared {
    memory: Memory,
    size: usize,
    /// The exposure that holds it, its owner's index, and where in it the memory starts.
    source: Option<(Descriptor, Rank, usize)>,
}

struct Creation<'a> {
    team: &'a dyn Team,
    endpoint: &'a Endpoint,
    on_one_node: bool,
}

impl Window {
    /// A window over `size` new bytes of each rank. Collective.
    pub fn allocate(team: &dyn Team, size: usize, unit: usize, hints: Hints) -> Result<Self> {
        let creation = Creation::new(team);
        creation.finish(
            Flavour::Allocated,
            creation.allocate(Flavour::Allocated, size, hints),
            unit,
            hints,
        )
    }

    /// [`Self::allocate`] for ranks of one node, who can all reach all of it by load and store.
    /// Unless the hints say otherwise, each rank's memory follows that of the rank before it.
    pub fn allocate_shared(
        team: &dyn Team,
        size: usize,
        unit: usize,
        hints: Hints,
    ) -> Result<Self> {
        let creation = Creation::new(team);
        ensure!(creation.on_one_node, RmaShared, "a shared window needs all its ranks on one node");
        let memory = creation.allocate_together(size, hints);
        creation.finish(Flavour::Shared, memory, unit, hints)
    }

    /// A window over the caller's own memory. Collective.
    ///
    /// # Safety
    /// The `size` bytes at `base` stay valid, and open to reads and writes by peers, until every
    /// rank has stopped using the window, as it has when [`Self::free`] returns.
    pub unsafe fn create(
        team: &dyn Team,
        base: *mut u8,
        size: usize,
        unit: usize,
        hints: Hints,
    ) -> Result<Self> {
        let creation = Creation::new(team);
        // SAFETY: passed on from the caller.
        creation.finish(Flavour::Created, unsafe { creation.borrow(base, size) }, unit, hints)
    }

    /// A window with no memory until some is attached. Displacements are addresses. Collective.
    pub fn create_dynamic(team: &dyn Team, hints: Hints) -> Result<Self> {
        Creation::new(team).finish(Flavour::Dynamic, Ok(Prepared::default()), 1, hints)
    }
}

/// Whom the memory of a window with these ranks is for.
pub(super) fn audience_of(endpoint: &Endpoint, group: &Group) -> Audience {
    let near = endpoint.job().are_neighbours(group);
    if near { Audience::Node } else { Audience::Job }
}

impl<'a> Creation<'a> {
    fn new(team: &'a dyn Team) -> Self {
        let endpoint = team.runtime().endpoint();
        let on_one_node = audience_of(endpoint, team.group()) == Audience::Node;
        Self { team, endpoint, on_one_node }
    }

    /// # Safety
    /// As for [`Endpoint::expose`].
    unsafe fn expose(&self, start: *mut u8, len: usize) -> Result<Exposure> {
        let audience = if self.on_one_node { Audience::Node } else { Audience::Job };
        // SAFETY: passed on from the caller.
        unsafe { self.endpoint.expose(start, len, audience) }
    }

    /// # Safety
    /// As for [`Window::create`].
    unsafe fn borrow(&self, base: *mut u8, size: usize) -> Result<Prepared> {
        ensure!(size == 0 || !base.is_null(), Base, "a window of {size} bytes has a null base");
        let fits = size <= isize::MAX as usize && base.addr().checked_add(size).is_some();
        ensure!(fits, Size, "a window of {size} bytes at {base:p} passes the end of memory");
        // SAFETY: passed on from the caller.
        let exposure = unsafe { self.expose(base, size) }?;
        let source = Some((*exposure.descriptor(), self.team.rank(), 0));
        let mut memory = Memory::default();
        (memory.base, memory.user) = (base.expose_provenance(), Some(exposure));
        Ok(Prepared { memory, size, source })
    }

    fn allocate(&self, flavour: Flavour, size: usize, hints: Hints) -> Result<Prepared> {
        let alignment = hints.alignment.max(1);
        let len = size.saturating_add(if alignment > Block::ALIGNMENT { alignment } else { 0 });
        let block = match flavour {
            Flavour::Shared => self.endpoint.allocate_shared_with_children(len)?,
            _ => self.endpoint.allocate(len)?,
        };
        let base =
            block.start().wrapping_add(block.start().align_offset(alignment.next_power_of_two()));
        // SAFETY: the window keeps the block for as long as its exposure.
        let mut prepared = unsafe { self.borrow(base, size) }?;
        let memory = &mut prepared.memory;
        memory.library.extend(memory.user.take().map(|exposure| (exposure, block)));
        Ok(prepared)
    }

    /// Rank 0 allocates for all. Collective.
    fn allocate_together(&self, size: usize, hints: Hints) -> Result<Prepared> {
        let (rank, ranks) = (self.team.rank(), self.team.group().size());
        let mut sizes = vec![0; ranks + 1];
        (sizes[rank], sizes[ranks]) = (size as u64, (!hints.noncontiguous).into());
        self.team.combine(&mut sizes)?;
        if sizes.pop() == Some(0) {
            return if size == 0 {
                Ok(Prepared::default())
            } else {
                self.allocate(Flavour::Shared, size, hints)
            };
        }
        let sum =
            |sizes: &[u64]| sizes.iter().fold(0u64, |sum, &size| sum.saturating_add(size)) as usize;

        let whole = if rank == 0 {
            self.allocate(Flavour::Shared, sum(&sizes), hints)
        } else {
            Ok(Prepared::default())
        };
        let own = whole.as_ref().ok().and_then(|whole| whole.source);
        let mut descriptor = own.map_or(Descriptor::zeroed(), |(descriptor, ..)| descriptor);
        let mut whole =
            self.agree(whole, bytemuck::cast_slice_mut(std::slice::from_mut(&mut descriptor)))?;

        let (owner, offset) = (self.team.group().job_rank(0), sum(&sizes[..rank]));
        let start = self.endpoint.open(owner, &descriptor, Domain::Cpu).map(|it| it.mapped())?;
        whole.memory.base = start.map_or(0, <*mut u8>::expose_provenance) + offset;
        Ok(Prepared { size, source: Some((descriptor, 0, offset)), ..whole })
    }

    /// Combines `words`, and fails on every rank if `local` failed on any. Collective.
    fn agree<T>(&self, local: Result<T>, words: &mut [u64]) -> Result<T> {
        let bit = |error: &Error| {
            let known = REPORTED.iter().position(|&class| class == error.class());
            1 << known.unwrap_or(REPORTED.len() - 1)
        };
        let mut all = [&[local.as_ref().err().map_or(0, bit)], &*words].concat();
        self.team.combine(&mut all)?;
        words.copy_from_slice(&all[1..]);
        let local = local?;
        match REPORTED.get(all[0].trailing_zeros() as usize) {
            None => Ok(local),
            Some(ErrorClass::NoMem) => {
                Err(error!(NoMem, "another rank has no memory for the window"))
            }
            Some(&class) => Err(Error::new(class, "another rank could not create the window")),
        }
    }

    /// The NIC executes a window's atomics only if it reaches every rank's memory. Collective.
    fn domain_for(&self, flavour: Flavour, prepared: Option<&Prepared>) -> Result<Domain> {
        let domain = if self.on_one_node { Domain::Cpu } else { self.endpoint.far_domain() };
        if domain == Domain::Cpu || flavour != Flavour::Created {
            return Ok(domain);
        }
        let given = prepared.and_then(|it| it.memory.user.as_ref());
        let mut refused = [given.is_some_and(|it| !it.descriptor().is_registered()).into()];
        self.team.combine(&mut refused)?;
        Ok(if refused == [0] { Domain::Nic } else { Domain::Cpu })
    }

    /// Collective.
    fn finish(
        &self,
        flavour: Flavour,
        memory: Result<Prepared>,
        unit: usize,
        hints: Hints,
    ) -> Result<Window> {
        let (team, runtime, job) = (self.team, self.team.runtime(), self.endpoint.job());
        let domain = self.domain_for(flavour, memory.as_ref().ok())?;
        let neighbours = |among_first: usize| match (self.on_one_node, domain) {
            (true, _) => among_first,
            (false, Domain::Nic) => 0,
            (false, Domain::Cpu) => self.neighbours().filter(|&rank| rank < among_first).count(),
        };
        let prepared = memory.and_then(|mut prepared| {
            let ranks = team.group().size();
            ensure!(ranks <= MOST_RANKS, Size, "a window can have {MOST_RANKS} ranks, not {ranks}");
            let fits = (1..=isize::MAX as usize).contains(&unit);
            ensure!(fits, Disp, "the displacement unit is {}, and must be positive", unit as isize);
            let readers = if job.settings.survive { robust_lock::bitmap_len(ranks) } else { 0 };
            let size = (flavour != Flavour::Dynamic).then_some(prepared.size);
            let geometry = Geometry::new(domain, size, neighbours(team.group().size()));
            let block = self.endpoint.allocate_zeroed(geometry.control_size() + readers)?;
            // SAFETY: the window keeps the block for as long as its exposure.
            let exposure = unsafe { self.expose(block.start(), block.size()) }?;
            let control = *exposure.descriptor();
            prepared.memory.library.push((exposure, block));
            Ok((prepared, geometry, control))
        });
        let id = if team.rank() == 0 { runtime.directory.new_id(job, team.group()) } else { 0 };
        let limits_addresses = getrlimit(Resource::As).current.is_some();
        let mut agreed = [id, (!remote_fence::register()).into(), limits_addresses.into()];
        let (prepared, geometry, control) = self.agree(prepared, &mut agreed)?;
        let [id, fence_denied, any_limits_addresses] = agreed;
        let geometry = if fence_denied == 0 { geometry } else { geometry.without_slots() };

        let Prepared { mut memory, size, source } = prepared;
        let (source, owner, offset) = source.unwrap_or((Descriptor::zeroed(), team.rank(), 0));
        let descriptor = WindowDescriptor {
            window: id,
            unit: unit as u64,
            geometry,
            control,
            memory: source,
            memory_owner: owner as u64,
            offset: offset as u64,
            size: size as u64,
        };
        *memory.is_shared.get_mut() = true;
        // SAFETY: the window drops the control block last.
        let served = Arc::new(unsafe { Served::new(descriptor, team.group().clone(), domain) });
        runtime.handlers.windows.write().insert(id, Arc::clone(&served));
        runtime.directory.publish(self.endpoint, &descriptor);
        let is_dynamic = flavour == Flavour::Dynamic;
        let members = Members {
            targets: Default::default(),
            runtime: Arc::clone(runtime),
            served,
            name: WindowName { id, given: Default::default() },
            group: team.group().clone(),
            rank: team.rank(),
            holder: Holder::origin(team.rank(), neighbours(team.rank())),
            survives: job.settings.survive,
            flavour,
            hints,
            synchronous: self.on_one_node
                && matches!(flavour, Flavour::Allocated | Flavour::Shared),
            observed: job.settings.is_observed(),
            check: runtime
                .checker
                .as_ref()
                .filter(|_| !job.foreigners().any(|it| team.group().contains(it)))
                .map(|checker| {
                    Arc::new(WindowCheck::new(
                        checker,
                        id,
                        (!is_dynamic).then_some((memory.base, size)),
                        hints.lends_buffers,
                    ))
                }),
        };
        let window = Window { epochs: Epochs::new(members), memory };
        window.set_name("");
        // From here on, any rank may look up any other's descriptor.
        if let Err(error) = team.combine(&mut [0]) {
            if error.class().is_recoverable() {
                // Other ranks may have the window, and nobody can tell which. So it is served for ever.
                window.members().served.is_retired.store(true, Ordering::Release);
                std::mem::forget(window);
            }
            return Err(error);
        }
        let ranks = team.group().size();
        log!(
            job,
            Debug,
            Window,
            "created {window}: {flavour:?}, {size} bytes here, {ranks} ranks, atomics by {domain:?}"
        );
        if any_limits_addresses == 0 { Ok(window) } else { self.map_neighbours(window) }
    }

    /// Where addresses are limited, mapping a neighbour may fail. Left to the first touch, that
    /// would fail one rank in the middle of an epoch. Collective.
    #[cold]
    fn map_neighbours(&self, window: Window) -> Result<Window> {
        let mapped = self.neighbours().try_for_each(|rank| window.members().target(rank).map(drop));
        let mut failed = [mapped.is_err().into()];
        self.team.combine(&mut failed)?;
        if failed == [0] {
            return Ok(window);
        }
        window.retire()?;
        self.team.combine(&mut [0])?;
        // SAFETY: every rank has retired before that step, and drops the window now.
        unsafe { window.release_on_drop() };
        mapped.and(Err(error!(NoMem, "another rank has no addresses left for the window")))
    }

    /// The team's ranks on this node.
    fn neighbours(&self) -> impl Iterator<Item = Rank> {
        let (group, job) = (self.team.group(), self.endpoint.job());
        let foreign = job.foreigners().filter(|&peer| job.is_neighbour(peer));
        job.neighbours().iter().chain(foreign).filter_map(|peer| group.index_of(peer))
    }
}
