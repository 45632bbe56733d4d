//! Windows: creating and freeing them, their attributes and their hints.

pub mod access;
pub mod epoch;
pub mod fast;
pub mod signal;

use std::sync::atomic::AtomicUsize;

use farside_collectives::Comm;
use farside_rma::{self as rma, Flavour, Freed, Portion, Window};
use parking_lot::Mutex;

use crate::attribute::{self, Attribute, Attributes, HasAttributes};
use crate::comm::MPI_Comm;
use crate::errhandler::{HandlerCell, HasHandler};
use crate::group::{MPI_Group, ProcessGroup};
use crate::hints::{Hint, Hints};
use crate::info::MPI_Info;
use crate::prelude::*;
use crate::runtime;
use crate::session::MPI_Session;
use crate::{comm, memory};

pub type MPI_Win = Handle<Win>;

predefined! { MPI_Win: MPI_WIN_NULL }

/// Those that only describe the program. Keeping to the full semantics honours them.
const PROMISES: &[Hint] = &[
    Hint::flag("no_locks"),
    Hint::flag("same_size"),
    Hint::flag("same_disp_unit"),
    Hint {
        key: "accumulate_ops",
        default: "same_op_no_op",
        accepts: |value| matches!(value, "same_op" | "same_op_no_op"),
    },
    Hint {
        key: "mpi_accumulate_granularity",
        default: "0",
        accepts: |value| value.parse::<u64>().is_ok(),
    },
];

/// Those that shape a window, and so count only when it is created.
const SHAPING: &[Hint] = &[
    Hint::flag("alloc_shared_noncontig"),
    Hint {
        key: "accumulate_ordering",
        default: "rar,raw,war,waw",
        accepts: |value| {
            let is_order = |order: &str| matches!(order.trim(), "rar" | "raw" | "war" | "waw");
            value == "none" || value.split(',').all(is_order)
        },
    },
];

/// Windows that were freed after a death or a revocation, and that other ranks have yet to free.
static STILL_IN_USE: Mutex<Vec<Arc<Win>>> = Mutex::new(Vec::new());

pub struct Win {
    core: Window,
    /// How many locks on `MPI_PROC_NULL` are held. Each is an epoch that reaches no rank.
    null_locks: AtomicUsize,
    pub session: MPI_Session,
    attributes: Attributes<Self>,
    handler: HandlerCell,
    promises: Hints,
    shaping: Hints,
    // The values of the standard's attributes.
    size: Arc<isize>,
    unit: Attribute,
    flavour: i32,
}

impl Object for Win {
    const KIND: Kind = Kind::Win;
}

impl HasAttributes for Win {
    fn attributes(&self) -> &Attributes<Self> {
        &self.attributes
    }

    fn builtin(&self, key: i32, _: &Abi) -> Option<Option<Attribute>> {
        Some(Some(match key {
            MPI_WIN_BASE => Attribute::Address(self.core.local().base as usize),
            MPI_WIN_SIZE => Attribute::Aint(self.size.clone()),
            MPI_WIN_DISP_UNIT => self.unit.clone(),
            MPI_WIN_CREATE_FLAVOR => Attribute::Constant(self.flavour),
            MPI_WIN_MODEL => Attribute::Constant(MPI_WIN_UNIFIED),
            _ => return None,
        }))
    }
}

impl HasHandler for Win {
    fn handler(&self) -> &HandlerCell {
        &self.handler
    }
}

/// Makes a window with `make`, stores its handle, and returns its base.
fn create(
    size: isize,
    unit: i64,
    info: MPI_Info,
    comm: MPI_Comm,
    win: Out<MPI_Win>,
    make: impl FnOnce(&Comm, usize, usize, rma::Hints) -> farside_core::Result<Window>,
) -> Result<*mut u8> {
    let (comm, info) = (comm.share()?, info.contents()?);
    let hints = rma::Hints {
        unordered_accumulates: info.get("accumulate_ordering").is_some_and(|it| it == "none"),
        noncontiguous: info.flag("alloc_shared_noncontig") == Some(true),
        alignment: memory::alignment(&info),
        lends_buffers: true,
    };
    // A rank with a bad argument takes part with a unit of 0, so that every rank gets an error.
    let is_valid = size >= 0 && unit > 0;
    let (bytes, step) = if is_valid { (size as usize, unit as usize) } else { (0, 0) };
    let made = make(comm.intra()?, bytes, step, hints);
    ensure!(size >= 0, MPI_ERR_SIZE, "the size {size} is negative");
    ensure!(unit > 0, MPI_ERR_DISP, "the displacement unit {unit} is not positive");
    let core = made?;
    let base = core.local().base;
    let object = Win {
        null_locks: AtomicUsize::new(0),
        session: comm.session,
        attributes: Attributes::default(),
        handler: HandlerCell::default(),
        promises: Hints::new(PROMISES, &info),
        shaping: Hints::new(SHAPING, &info),
        size: Arc::new(size),
        unit: i32::try_from(unit)
            .map_or(Attribute::Constant(MPI_UNDEFINED), |it| Attribute::Int(it.into())),
        flavour: match core.flavour() {
            Flavour::Created => MPI_WIN_FLAVOR_CREATE,
            Flavour::Allocated => MPI_WIN_FLAVOR_ALLOCATE,
            Flavour::Shared => MPI_WIN_FLAVOR_SHARED,
            Flavour::Dynamic => MPI_WIN_FLAVOR_DYNAMIC,
        },
        core,
    };
    win.set(Handle::new(object)?);
    Ok(base)
}

pub fn MPI_Win_create(
    base: *mut u8,
    size: isize,
    unit: i64,
    info: MPI_Info,
    comm: MPI_Comm,
    win: Out<MPI_Win>,
) -> Result<()> {
    // SAFETY: the program keeps the memory valid until the window is freed.
    let make =
        |team: &Comm, size, unit, hints| unsafe { Window::create(team, base, size, unit, hints) };
    create(size, unit, info, comm, win, make).map(drop)
}

pub fn MPI_Win_allocate(
    size: isize,
    unit: i64,
    info: MPI_Info,
    comm: MPI_Comm,
    base: Out<*mut u8>,
    win: Out<MPI_Win>,
) -> Result<()> {
    let make = |team: &Comm, size, unit, hints| Window::allocate(team, size, unit, hints);
    base.set(create(size, unit, info, comm, win, make)?);
    Ok(())
}

pub fn MPI_Win_allocate_shared(
    size: isize,
    unit: i64,
    info: MPI_Info,
    comm: MPI_Comm,
    base: Out<*mut u8>,
    win: Out<MPI_Win>,
) -> Result<()> {
    let make = |team: &Comm, size, unit, hints| Window::allocate_shared(team, size, unit, hints);
    base.set(create(size, unit, info, comm, win, make)?);
    Ok(())
}

pub fn MPI_Win_create_dynamic(info: MPI_Info, comm: MPI_Comm, win: Out<MPI_Win>) -> Result<()> {
    create(0, 1, info, comm, win, |team, _, _, hints| Window::create_dynamic(team, hints)).map(drop)
}

pub fn MPI_Win_attach(win: MPI_Win, base: *mut u8, size: isize) -> Result<()> {
    ensure!(size >= 0, MPI_ERR_SIZE, "the size {size} is negative");
    // SAFETY: the program keeps the memory valid until it is detached or the window is freed.
    Ok(unsafe { win.get()?.core.attach(base, size as usize) }?)
}

pub fn MPI_Win_detach(win: MPI_Win, base: *const u8) -> Result<()> {
    if runtime::is_forked() {
        return Ok(());
    }
    Ok(win.get()?.core.detach(base)?)
}

pub fn MPI_Win_free(win: Out<MPI_Win>) -> Result<()> {
    if runtime::is_forked() {
        return win.abandon();
    }
    let object = win.get().share()?;
    // The callbacks may free the window's memory, so they wait until no rank uses it.
    if object.core.free()? == Freed::HereOnly {
        STILL_IN_USE.lock().push(object.clone());
    }
    release_unused();
    let deleted = attribute::delete_all(win.get());
    let recipient = object.handler.recipient(win.get().raw());

    win.free()?;
    deleted.map_err(|error| error.to(recipient))
}

/// Lets go of the windows that every survivor has freed by now.
fn release_unused() {
    let mut windows = std::mem::take(&mut *STILL_IN_USE.lock());
    windows.retain(|it| !it.core.release_if_unused().unwrap_or(false));
    STILL_IN_USE.lock().append(&mut windows);
}

pub fn MPIX_Win_revoke(win: MPI_Win) -> Result<()> {
    win.get().map(|win| win.core.revoke())
}

pub fn MPIX_Win_get_failed(win: MPI_Win, failed: Out<MPI_Group>) -> Result<()> {
    let Win { core, session, .. } = win.get()?;
    runtime::get()?.endpoint().progress_or_yield();
    failed.set(ProcessGroup::handle(core.failed(), *session)?);
    Ok(())
}

pub fn MPI_Win_shared_query(
    win: MPI_Win,
    rank: i32,
    size: Out<isize>,
    unit: Out<i64>,
    base: Out<*mut u8>,
) -> Result<()> {
    let window = &win.get()?.core;
    let has_memory = |&rank: &usize| window.extent_of(rank).is_ok_and(|it| it.size > 0);
    let rank = comm::peer(rank)?.or_else(|| (0..window.group().size()).find(has_memory));
    let Portion { base: first, size: bytes, unit: step } = window.share(rank.unwrap_or(0))?;
    size.set(if first.is_null() { 0 } else { bytes as isize });
    unit.set(step as i64);
    base.set(first);
    Ok(())
}

pub fn MPI_Win_get_group(win: MPI_Win, group: Out<MPI_Group>) -> Result<()> {
    let Win { core, session, .. } = win.get()?;
    group.set(ProcessGroup::handle(core.group().clone(), *session)?);
    Ok(())
}

pub fn MPI_Win_set_name(win: MPI_Win, name: &CStr) -> Result<()> {
    win.get()?.core.set_name(name.to_string_lossy().trim_end());
    attribute::set_name(win, name)
}

pub fn MPI_Win_set_info(win: MPI_Win, info: MPI_Info) -> Result<()> {
    win.get()?.promises.update(&info.contents()?);
    Ok(())
}

pub fn MPI_Win_get_info(win: MPI_Win, info: Out<MPI_Info>) -> Result<()> {
    let win = win.get()?;
    info.set(Handle::new(crate::hints::report(&[&win.promises, &win.shaping]))?);
    Ok(())
}

pub fn MPI_Win_free_keyval(key: Out<i32>) -> Result<()> {
    attribute::free_keyval::<Win>(key)
}
