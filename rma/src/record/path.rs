//! Which way an operation goes, and why that is not the fastest.
//!
//! It asks the functions that make the choice, so the answer holds with the express lanes open too.

use farside_core::datatype::{Cursor, Element};
use farside_fabrics::endpoint::{Domain, Remote};

use super::Traffic;
use crate::{Action, Executor, Flavour, Route, Window, route};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Path {
    /// `None` unless the operation is atomic.
    atomic: Option<&'static str>,
    carrier: &'static str,
    is_far: bool,
    /// What is wrong with the memory or the fabric, and what with the operation.
    detours: [Option<Detour>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Detour {
    PrivateMemory,
    SoftwareFabric,
    CpuChosen,
    ShortBlocks,
    Misaligned { by: u8, width: u8 },
    NoAtomicOfWidth(u8),
    NoSuchAtomic,
}

/// A [`Path`] in words.
#[derive(Default)]
pub(super) struct Spelt {
    pub route: String,
    pub fabric: String,
    pub advice: Vec<String>,
}

impl Path {
    pub fn spell(self, network: &str) -> Spelt {
        let Self { atomic, carrier, is_far, detours } = self;
        Spelt {
            route: atomic.map_or(carrier.into(), |atomic| format!("{atomic} by {carrier}")),
            fabric: if is_far { network } else { "shm" }.into(),
            advice: detours.into_iter().flatten().map(Detour::advice).collect(),
        }
    }
}

impl Detour {
    fn advice(self) -> String {
        match self {
            Self::PrivateMemory => {
                "memory not from Alloc_mem, so neighbours cannot map it. Take it from \
                MPI_Win_allocate, MPI_Alloc_mem, shmem_malloc or Window::allocate."
                    .into()
            }
            Self::SoftwareFabric => {
                "the fabric is software, and needs the target's CPU. `farside info` \
                says why no RDMA device is used."
                    .into()
            }
            Self::CpuChosen => {
                "atomics between nodes run on the target's CPU. `farside info` shows \
                what the device has, and FARSIDE_ATOMICS chooses."
                    .into()
            }
            Self::ShortBlocks => {
                "the target's blocks are short, so they travel packed for its CPU to \
                place. Use longer blocks, or a contiguous target."
                    .into()
            }
            Self::Misaligned { by, width } => format!(
                "misaligned by {by} byte{}, so each update takes a lock. Align the elements to {width} bytes.",
                if by == 1 { "" } else { "s" }
            ),
            Self::NoAtomicOfWidth(width) => format!(
                "no atomic is {width} bytes wide here, so each update takes a lock. Use 8-byte \
                 elements, or update many in one call."
            ),
            Self::NoSuchAtomic => {
                "the NIC lacks this operation, so each update is a loop of round \
                trips. Every NIC has the sum of 8-byte integers."
                    .into()
            }
        }
    }
}

impl Window {
    /// The path of the first block of an operation that has been accepted, unless it moves nothing.
    pub(super) fn path_of(&self, Traffic { place, bytes, action, .. }: Traffic) -> Option<Path> {
        let target = self.targets.get(place.rank).filter(|_| bytes != 0)?;
        let element = place.datatype.element();
        let layout = action.map_or(place.datatype.layout(), |_| place.datatype.element_layout());
        let cursor = layout.cursor(place.count);
        let first = cursor.clone().next_run(bytes)?;
        let offset = target.offset_of(place.displacement)?.wrapping_add(first.offset) as u64;
        let region;
        let (area, address) = if self.flavour() == Flavour::Dynamic {
            region = self.region(target, offset).ok()?;
            (&*region, offset)
        } else {
            (&target.memory, target.memory.address() + offset)
        };
        Some(match action.zip(element) {
            Some(update @ (_, element)) => {
                self.path_of_update(area, update, address, first.bytes() / element.width())
            }
            None => self.path_of_transfer(area, &cursor),
        })
    }

    fn path_of_transfer(&self, area: &Remote, cursor: &Cursor) -> Path {
        let is_far = !self.endpoint().job().is_neighbour(area.peer());
        let (carrier, detour) = match is_far {
            false if area.mapped().is_some() => ("load/store", None),
            false => ("kernel or agent", Some(Detour::PrivateMemory)),
            true if self.endpoint().abilities_towards(area.peer()).hardware => ("RDMA", None),
            true => ("software RDMA", Some(Detour::SoftwareFabric)),
        };
        let is_packed = area.mapped().is_none() && !self.goes_block_by_block(area, cursor);
        let carrier = if is_packed { "packed to agent" } else { carrier };
        let detours = [detour, (is_packed && is_far).then_some(Detour::ShortBlocks)];
        Path { atomic: None, carrier, is_far, detours }
    }

    fn path_of_update(
        &self,
        area: &Remote,
        (action, element): (Action, Element),
        address: u64,
        count: usize,
    ) -> Path {
        let endpoint = self.endpoint();
        let nic = endpoint.network().filter(|_| area.domain() == Domain::Nic);
        let executor = nic.map_or(Executor::Cpu, |nic| Executor::Nic(nic.atomics));
        let is_far = nic.is_some() || !endpoint.job().is_neighbour(area.peer());
        let is_hardware = endpoint.network().is_some_and(|it| it.hardware);
        let (carrier, detour) = match (nic, is_far) {
            (Some(_), _) => ("NIC", (!is_hardware).then_some(Detour::SoftwareFabric)),
            (None, true) if is_hardware => ("agent", Some(Detour::CpuChosen)),
            (None, true) => ("agent", Some(Detour::SoftwareFabric)),
            (None, false) if area.mapped().is_some() => ("CPU", None),
            (None, false) => ("agent", Some(Detour::PrivateMemory)),
        };
        let (width, at) =
            (element.width() as u8, |address| route(action, element, address, count, executor));
        let (atomic, cause) = match (at(address), at(0)) {
            (Route::Native(_), _) => ("atomic", None),
            (Route::CasLoop, _) => ("CAS loop", nic.map(|_| Detour::NoSuchAtomic)),
            (Route::Locked, Route::Native(_) | Route::CasLoop) => {
                ("lock", Some(Detour::Misaligned { by: (address % u64::from(width)) as u8, width }))
            }
            _ if count == 1 => ("lock", Some(Detour::NoAtomicOfWidth(width))),
            // For a run of elements, this is the fast route.
            _ => ("bulk", None),
        };
        Path { atomic: Some(atomic), carrier, is_far, detours: [detour, cause] }
    }
}
