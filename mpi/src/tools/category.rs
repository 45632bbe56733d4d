//! Categories of variables. None holds another, or an event.

use std::ops::Range;

use farside_core::settings::TABLE;

use super::performance::{self, OF_FILES};
use super::{Maybe, item_at, tell, tell_count, tell_index, tell_text};
use crate::prelude::*;

struct Category {
    name: &'static str,
    description: &'static str,
    controls: Range<usize>,
    measures: Range<usize>,
}

fn all() -> [Category; 3] {
    let category =
        |name, description, controls, measures| Category { name, description, controls, measures };
    let statistics = OF_FILES..performance::available().len();
    [
        category("settings", "They can be written until the library starts.", 0..TABLE.len(), 0..0),
        category("files", "This rank's system calls on files.", 0..0, 0..OF_FILES),
        category(
            "statistics",
            "One-sided calls and waits, if FARSIDE_STATS is on.",
            0..0,
            statistics,
        ),
    ]
}

fn tell_members(
    index: i32,
    room: i32,
    to: ArrayMut<i32>,
    members: fn(&Category) -> Range<usize>,
) -> Result<()> {
    let members = members(item_at(&all(), index)?).take(room.max(0) as usize);
    to.write(&Vec::from_iter(members.map(|member| member as i32)))
}

pub fn MPI_T_category_get_num(count: Out<i32>) -> Result<()> {
    tell_count(all().len(), count)
}

/// Categories change only by gaining performance variables.
pub fn MPI_T_category_changed(update: Out<i32>) -> Result<()> {
    tell_count(performance::available().len(), update)
}

pub fn MPI_T_category_get_index(name: &CStr, index: Out<i32>) -> Result<()> {
    tell_index(&all(), |it| it.name.as_bytes() == name.to_bytes(), index)
}

pub fn MPI_T_category_get_info(
    index: i32,
    name: Option<Text>,
    name_len: Maybe<i32>,
    description: Option<Text>,
    description_len: Maybe<i32>,
    controls: Maybe<i32>,
    measures: Maybe<i32>,
    categories: Maybe<i32>,
) -> Result<()> {
    let all = all();
    let category = item_at(&all, index)?;
    tell(controls, category.controls.len() as i32);
    tell(measures, category.measures.len() as i32);
    tell(categories, 0);
    tell_text(name, name_len, category.name)?;
    tell_text(description, description_len, category.description)
}

pub fn MPI_T_category_get_num_events(index: i32, count: Out<i32>) -> Result<()> {
    item_at(&all(), index).map(|_| count.set(0))
}

pub fn MPI_T_category_get_cvars(index: i32, room: i32, to: ArrayMut<i32>) -> Result<()> {
    tell_members(index, room, to, |it| it.controls.clone())
}

pub fn MPI_T_category_get_pvars(index: i32, room: i32, to: ArrayMut<i32>) -> Result<()> {
    tell_members(index, room, to, |it| it.measures.clone())
}

pub fn MPI_T_category_get_categories(index: i32, room: i32, to: ArrayMut<i32>) -> Result<()> {
    tell_members(index, room, to, |_| 0..0)
}

pub use MPI_T_category_get_categories as MPI_T_category_get_events;
