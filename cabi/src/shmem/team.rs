//! Teams. Each is a communicator of its own.

use farside_mpi::runtime;

use super::constants::TEAM_NUM_CONTEXTS;
use super::prelude::*;

#[repr(C)]
pub struct TeamConfig {
    num_contexts: c_int,
}

const FAILURE: c_int = -1;

impl Call {
    pub fn team(self, handle: Handle<Team>) -> &'static Team {
        self.valid(self.find(handle), "team")
    }

    /// For the calls that accept `SHMEM_TEAM_INVALID`.
    pub fn optional_team(self, handle: Handle<Team>) -> Option<&'static Team> {
        (handle != Handle::INVALID).then(|| self.team(handle))
    }
}

pub fn my_pe(call: Call, team: Handle<Team>) -> c_int {
    call.optional_team(team).map_or(FAILURE, |team| team.comm.rank() as c_int)
}

pub fn n_pes(call: Call, team: Handle<Team>) -> c_int {
    call.optional_team(team).map_or(FAILURE, |team| team.comm.size() as c_int)
}

pub fn translate_pe(call: Call, from: Handle<Team>, pe: c_int, to: Handle<Team>) -> c_int {
    let teams = call.optional_team(from).zip(call.optional_team(to));
    (teams.filter(|(from, _)| (pe as usize) < from.comm.size()))
        .and_then(|(from, to)| to.comm.group().index_of(from.comm.group().job_rank(pe as usize)))
        .map_or(FAILURE, |index| index as c_int)
}

/// Whether a mask asks for the one parameter that there is, or `None` if it cannot be met.
fn selects(mask: c_long, config: *const TeamConfig) -> Option<bool> {
    let is_known = mask & !c_long::from(TEAM_NUM_CONTEXTS) == 0;
    (mask == 0 || is_known && !config.is_null()).then_some(mask != 0)
}

pub unsafe fn get_config(
    call: Call,
    team: Handle<Team>,
    mask: c_long,
    config: *mut TeamConfig,
) -> c_int {
    let Some((team, is_wanted)) = call.optional_team(team).zip(selects(mask, config)) else {
        return FAILURE;
    };
    if is_wanted {
        // SAFETY: the caller's promise.
        unsafe { call.set(config, "config", TeamConfig { num_contexts: team.num_contexts }) };
    }
    0
}

/// Makes the team of these members of `parent`, or one for each of several disjoint lists.
/// Collective over the parent.
unsafe fn create(
    call: Call,
    parent: &Team,
    members: impl Iterator<Item = usize>,
    (config, mask): (*const TeamConfig, c_long),
) -> Handle<Team> {
    let num_contexts = match selects(mask, config) {
        // SAFETY: the caller's promise.
        Some(true) => unsafe { (*config).num_contexts },
        Some(false) => 0,
        None => call.fail(format_args!("the mask {mask:#x} is unknown, or has no configuration")),
    };
    let group = call.check(parent.comm.group().incl(&Vec::from_iter(members)));
    let comm = call.check(parent.comm.create(&group));
    comm.map_or(Handle::INVALID, |comm| call.check(Handle::new(Team::new(comm, num_contexts))))
}

pub unsafe fn split_strided(
    call: Call,
    parent: Handle<Team>,
    start: c_int,
    stride: c_int,
    size: c_int,
    config: *const TeamConfig,
    mask: c_long,
    new: *mut Handle<Team>,
) -> c_int {
    let member = |index: c_int| i64::from(start) + i64::from(stride) * i64::from(index);
    let parent = call.optional_team(parent).filter(|parent| {
        let exists = |index| (0..parent.comm.size() as i64).contains(&member(index));
        size > 0 && (stride != 0 || size == 1) && exists(0) && exists(size - 1)
    });
    let members = (0..size).map(|index| member(index) as usize);
    // SAFETY: the caller's promise.
    unsafe {
        let team = parent.map(|parent| create(call, parent, members, (config, mask)));
        call.set(new, "new_team", team.unwrap_or(Handle::INVALID));
    }
    if parent.is_some() { 0 } else { FAILURE }
}

pub unsafe fn split_2d(
    call: Call,
    parent: Handle<Team>,
    width: c_int,
    row_config: *const TeamConfig,
    row_mask: c_long,
    row: *mut Handle<Team>,
    column_config: *const TeamConfig,
    column_mask: c_long,
    column: *mut Handle<Team>,
) -> c_int {
    let teams = call.optional_team(parent).filter(|_| width > 0).map(|parent| {
        let (rank, size, width) = (parent.comm.rank(), parent.comm.size(), width as usize);
        let x = rank % width;
        // SAFETY: the caller's promise.
        unsafe {
            let row = create(call, parent, (rank - x..size).take(width), (row_config, row_mask));
            [row, create(call, parent, (x..size).step_by(width), (column_config, column_mask))]
        }
    });
    let [new_row, new_column] = teams.unwrap_or([Handle::INVALID; 2]);
    // SAFETY: the caller's promise.
    unsafe {
        call.set(row, "xaxis_team", new_row);
        call.set(column, "yaxis_team", new_column);
    }
    if teams.is_some() { 0 } else { FAILURE }
}

pub unsafe fn destroy(call: Call, handle: Handle<Team>) {
    if runtime::is_forked() {
        return;
    }
    if handle == Handle::INVALID {
        return;
    }
    if handle == Handle::WORLD || handle == Handle::SHARED {
        call.fail("a predefined team cannot be destroyed");
    }
    let library = call.library();
    for context in call.valid(handle.remove(), "team").contexts.lock().drain(..) {
        context.remove();
    }
    call.check(library.heap.quiet_all());
}
