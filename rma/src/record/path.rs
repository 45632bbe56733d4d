//! The route that an operation took, and why that is not the fastest, in the words of the statistics.

use farside_core::Rank;
use farside_fabrics::endpoint::{Endpoint, Remote};

use crate::atomics::route::{Decision, LockCause, Route};

/// What the general tier did with the first bytes of an operation.
#[derive(Clone, Copy)]
pub(crate) enum Taken {
    LoadStore,
    /// A put or get of the endpoint, to memory that is not mapped.
    Transfer,
    /// Packed, for the target's agent to place.
    Packed,
    /// An update, by who executed it.
    Cpu(Decision),
    Agent(Decision),
    Nic(Decision),
}

impl Taken {
    /// A put or get of one block of `area`.
    pub(crate) fn direct(area: &Remote) -> Self {
        if area.mapped().is_some() { Self::LoadStore } else { Self::Transfer }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Path {
    /// `None` unless the operation is atomic.
    atomic: Option<&'static str>,
    carrier: &'static str,
    is_far: bool,
    /// What is wrong with the memory or the fabric, and what with the operation.
    causes: [Option<SlowCause>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SlowCause {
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
pub(super) struct PathText {
    pub route: String,
    pub fabric: String,
    pub advice: Vec<String>,
}

impl Path {
    pub(crate) fn new(endpoint: &Endpoint, peer: Rank, taken: Taken) -> Self {
        let is_far = matches!(taken, Taken::Nic(_)) || !endpoint.job().is_neighbour(peer);
        let is_hardware = endpoint.network().is_some_and(|it| it.hardware);
        let slow_memory = match is_far {
            false => Some(SlowCause::PrivateMemory),
            true => (!is_hardware).then_some(SlowCause::SoftwareFabric),
        };
        let (carrier, memory, decision) = match taken {
            Taken::LoadStore => ("load/store", None, None),
            Taken::Transfer if !is_far => ("kernel or agent", slow_memory, None),
            Taken::Transfer if is_hardware => ("RDMA", None, None),
            Taken::Transfer => ("software RDMA", slow_memory, None),
            Taken::Packed => ("packed to agent", slow_memory, None),
            Taken::Cpu(decision) => ("CPU", None, Some(decision)),
            Taken::Agent(decision) => {
                ("agent", slow_memory.or(Some(SlowCause::CpuChosen)), Some(decision))
            }
            Taken::Nic(decision) => ("NIC", slow_memory, Some(decision)),
        };
        let (atomic, operation) = match decision.map(|it| (it.route, it.cause)) {
            None => {
                (None, (matches!(taken, Taken::Packed) && is_far).then_some(SlowCause::ShortBlocks))
            }
            Some((Route::Native(_), _)) => (Some("atomic"), None),
            Some((Route::CasLoop, _)) => (
                Some("CAS loop"),
                matches!(taken, Taken::Nic(_)).then_some(SlowCause::NoSuchAtomic),
            ),
            Some((_, Some(LockCause::Misaligned { by, width }))) => {
                (Some("lock"), Some(SlowCause::Misaligned { by, width }))
            }
            Some((_, Some(LockCause::NoAtomicOfWidth(width)))) => {
                (Some("lock"), Some(SlowCause::NoAtomicOfWidth(width)))
            }
            Some((Route::Locked, _)) => (Some("bulk"), None),
        };
        Self { atomic, carrier, is_far, causes: [memory, operation] }
    }

    pub(super) fn describe(self, network: &str) -> PathText {
        let Self { atomic, carrier, is_far, causes } = self;
        PathText {
            route: atomic.map_or(carrier.into(), |atomic| format!("{atomic} by {carrier}")),
            fabric: if is_far { network } else { "shm" }.into(),
            advice: causes.into_iter().flatten().map(SlowCause::advice).collect(),
        }
    }
}

impl SlowCause {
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
            Self::CpuChosen => "these atomics run on the target's CPU. `farside info` shows \
                what the device has, and FARSIDE_ATOMICS chooses."
                .into(),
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
