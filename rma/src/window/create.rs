//! Creating a window. It succeeds on every rank or on none.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use bytemuck::Zeroable;
use farside_core::{Error, ErrorClass, Group, Rank, Result, ensure, error};
use farside_fabrics::endpoint::{Audience, Descriptor, Domain, Endpoint, Exposure, Remote};
use farside_fabrics::log;
use farside_fabrics::shm::{Block, remote_fence};
use rustix::process::{Resource, getrlimit};

use super::{Flavour, Hints, Served, Window};
use crate::Runtime;
use crate::atomics::seats::Seats;
use crate::check::WindowCheck;
use crate::control::{Control, Geometry};
use crate::directory::Card;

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
struct Memory {
    base: usize,
    size: usize,
    /// The exposure that holds it, its owner, and where in it the memory starts.
    source: Option<(Descriptor, Rank, usize)>,
    user: Option<Exposure>,
    library: Vec<(Exposure, Block)>,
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
        creation.finish(Flavour::Allocated, creation.allocate(size, hints), unit, hints)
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
        Creation::new(team).finish(Flavour::Dynamic, Ok(Memory::default()), 1, hints)
    }

    pub(super) fn audience(&self) -> Audience {
        Creation::audience_of(self.endpoint(), &self.group)
    }
}

impl<'a> Creation<'a> {
    fn new(team: &'a dyn Team) -> Self {
        let endpoint = team.runtime().endpoint();
        let on_one_node = Self::audience_of(endpoint, team.group()) == Audience::Node;
        Self { team, endpoint, on_one_node }
    }

    fn audience_of(endpoint: &Endpoint, group: &Group) -> Audience {
        let job = endpoint.job();
        let near = job.node_count() == 1 || group.iter().all(|rank| job.is_neighbour(rank));
        if near { Audience::Node } else { Audience::Job }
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
    unsafe fn borrow(&self, base: *mut u8, size: usize) -> Result<Memory> {
        ensure!(size == 0 || !base.is_null(), Base, "a window of {size} bytes has a null base");
        let fits = size <= isize::MAX as usize && base.addr().checked_add(size).is_some();
        ensure!(fits, Size, "a window of {size} bytes at {base:p} passes the end of memory");
        // SAFETY: passed on from the caller.
        let exposure = unsafe { self.expose(base, size) }?;
        let source = Some((*exposure.descriptor(), self.endpoint.job().rank, 0));
        Ok(Memory {
            base: base.expose_provenance(),
            size,
            source,
            user: Some(exposure),
            library: vec![],
        })
    }

    fn allocate(&self, size: usize, hints: Hints) -> Result<Memory> {
        let alignment = hints.alignment.max(1);
        let slack = if alignment > Block::ALIGNMENT { alignment } else { 0 };
        let block = self.endpoint.allocate(size.saturating_add(slack))?;
        let base =
            block.start().wrapping_add(block.start().align_offset(alignment.next_power_of_two()));
        // SAFETY: the window keeps the block for as long as its exposure.
        let mut memory = unsafe { self.borrow(base, size) }?;
        memory.library.extend(memory.user.take().map(|exposure| (exposure, block)));
        Ok(memory)
    }

    /// Rank 0 allocates for all. Collective.
    fn allocate_together(&self, size: usize, hints: Hints) -> Result<Memory> {
        let (rank, ranks) = (self.team.rank(), self.team.group().size());
        let mut sizes = vec![0; ranks + 1];
        (sizes[rank], sizes[ranks]) = (size as u64, (!hints.noncontiguous).into());
        self.team.combine(&mut sizes)?;
        if sizes.pop() == Some(0) {
            return if size == 0 { Ok(Memory::default()) } else { self.allocate(size, hints) };
        }
        let sum =
            |sizes: &[u64]| sizes.iter().fold(0u64, |sum, &size| sum.saturating_add(size)) as usize;

        let whole =
            if rank == 0 { self.allocate(sum(&sizes), hints) } else { Ok(Memory::default()) };
        let own = whole.as_ref().ok().and_then(|whole| whole.source);
        let mut descriptor = own.map_or(Descriptor::zeroed(), |(descriptor, ..)| descriptor);
        let whole =
            self.agree(whole, bytemuck::cast_slice_mut(std::slice::from_mut(&mut descriptor)))?;

        let (owner, offset) = (self.team.group().job_rank(0), sum(&sizes[..rank]));
        let start = self.endpoint.open(owner, &descriptor, Domain::Cpu).map(|it| it.mapped())?;
        let base = start.map_or(0, <*mut u8>::expose_provenance) + offset;
        Ok(Memory { base, size, source: Some((descriptor, owner, offset)), ..whole })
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
    fn domain_for(&self, flavour: Flavour, memory: Option<&Memory>) -> Result<Domain> {
        let domain = if self.on_one_node { Domain::Cpu } else { self.endpoint.far_domain() };
        if domain == Domain::Cpu || flavour != Flavour::Created {
            return Ok(domain);
        }
        let given = memory.and_then(|memory| memory.user.as_ref());
        let mut refused = [given.is_some_and(|it| !it.descriptor().is_registered()).into()];
        self.team.combine(&mut refused)?;
        Ok(if refused == [0] { Domain::Nic } else { Domain::Cpu })
    }

    /// Collective.
    fn finish(
        &self,
        flavour: Flavour,
        memory: Result<Memory>,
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
        let prepared = memory.and_then(|mut memory| {
            let fits = (1..=isize::MAX as usize).contains(&unit);
            ensure!(fits, Disp, "the displacement unit is {}, and must be positive", unit as isize);
            let size = (flavour != Flavour::Dynamic).then_some(memory.size);
            let geometry = Geometry::new(domain, size, neighbours(team.group().size()));
            let block = self.endpoint.allocate_zeroed(geometry.control_size())?;
            // SAFETY: the window keeps the block for as long as its exposure.
            let exposure = unsafe { self.expose(block.start(), block.size()) }?;
            let control = *exposure.descriptor();
            memory.library.push((exposure, block));
            Ok((memory, geometry, control))
        });
        let id = if team.rank() == 0 { runtime.directory.new_id(job.rank) } else { 0 };
        let is_cramped = getrlimit(Resource::As).current.is_some();
        let mut agreed = [id, (!remote_fence::enrol()).into(), is_cramped.into()];
        let (memory, geometry, control) = self.agree(prepared, &mut agreed)?;
        let [id, fence_denied, cramped] = agreed;
        let geometry = if fence_denied == 0 { geometry } else { geometry.without_slots() };

        let (source, owner, offset) = memory.source.unwrap_or((Descriptor::zeroed(), job.rank, 0));
        let card = Card {
            window: id,
            unit: unit as u64,
            geometry,
            control,
            memory: source,
            memory_owner: owner as u64,
            offset: offset as u64,
            size: memory.size as u64,
        };
        let (posts, regions, leases, barriers, met) = Default::default();
        let start = std::ptr::with_exposed_provenance_mut(control.address() as usize);
        // SAFETY: the control block outlives the window's service.
        let seats = unsafe { Seats::new(Control::gate(start, geometry), 0) };
        let served =
            Arc::new(Served { card, domain, seats, posts, regions, leases, barriers, met });
        runtime.handlers.windows.write().insert(card.window, Arc::clone(&served));
        runtime.directory.publish(self.endpoint, &card);
        let is_dynamic = flavour == Flavour::Dynamic;
        let check = runtime.checker.as_ref().map(|it| WindowCheck::new(it, id, is_dynamic));
        let window = Window {
            targets: Default::default(),
            epochs: Default::default(),
            runtime: Arc::clone(runtime),
            served,
            hints,
            group: team.group().clone(),
            rank: team.rank(),
            row: 1 + neighbours(team.rank()),
            flavour,
            base: memory.base,
            synchronous: self.on_one_node
                && matches!(flavour, Flavour::Allocated | Flavour::Shared),
            observed: job.settings.is_observed(),
            check: check.map(Arc::new),
            name: Default::default(),
            freed: false.into(),
            _user_memory: memory.user,
            library_memory: ManuallyDrop::new(memory.library),
        };
        window.set_name("");
        // From here on, any rank may look up any other's card.
        team.combine(&mut [0])?;
        let (size, ranks) = (card.size, team.group().size());
        log!(
            job,
            Debug,
            Window,
            "created {window}: {flavour:?}, {size} bytes here, {ranks} ranks, atomics by {domain:?}"
        );
        if cramped == 0 { Ok(window) } else { self.map_neighbours(window) }
    }

    /// Where addresses are limited, mapping a neighbour may fail. Left to the first touch, that
    /// would fail one rank in the middle of an epoch. Collective.
    #[cold]
    fn map_neighbours(&self, window: Window) -> Result<Window> {
        let mapped = self.neighbours().try_for_each(|rank| window.target(rank).map(drop));
        let mut failed = [mapped.is_err().into()];
        self.team.combine(&mut failed)?;
        if failed == [0] {
            return Ok(window);
        }
        // SAFETY: every rank has passed that step with nothing posted, and drops the window now.
        unsafe { window.release_on_drop() };
        mapped.and(Err(error!(NoMem, "another rank has no addresses left for the window")))
    }

    /// The team's ranks on this node.
    fn neighbours(&self) -> impl Iterator<Item = Rank> {
        let group = self.team.group();
        self.endpoint.job().neighbours().iter().filter_map(|peer| group.index_of(peer))
    }
}

impl Card {
    /// Opens the memory that the card describes.
    pub(super) fn open_memory(&self, endpoint: &Endpoint, domain: Domain) -> Result<Remote> {
        let whole = endpoint.open(self.memory_owner as Rank, &self.memory, domain)?;
        whole.narrowed(self.offset as usize, self.size as usize)
    }
}
