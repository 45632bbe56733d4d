//! Control variables: one for each setting, whose value is the text of its environment variable.

use farside_core::Settings;
use farside_core::settings::{Setting, TABLE};

use super::{FIRST_HANDLE, Maybe, item_at, known, tell, tell_count, tell_index, tell_text};
use crate::args::null;
use crate::datatype::MPI_Datatype;
use crate::datatype::predefined::MPI_CHAR;
use crate::prelude::*;
use crate::runtime;

/// The room for a value, which may be a path.
const VALUE_LEN: usize = 4096;

/// A variable is bound to no object, so its handle is only its index.
fn setting_of(handle: usize) -> Result<&'static Setting> {
    known(TABLE.get(handle.wrapping_sub(FIRST_HANDLE)), MPI_T_ERR_INVALID_HANDLE)
}

pub fn MPI_T_cvar_get_num(count: Out<i32>) -> Result<()> {
    tell_count(TABLE.len(), count)
}

pub fn MPI_T_cvar_get_index(name: &CStr, index: Out<i32>) -> Result<()> {
    tell_index(TABLE, |it| it.name.as_bytes() == name.to_bytes(), index)
}

pub fn MPI_T_cvar_get_info(
    index: i32,
    name: Option<Text>,
    name_len: Maybe<i32>,
    verbosity: Maybe<i32>,
    datatype: Maybe<MPI_Datatype>,
    enumeration: Maybe<usize>,
    description: Option<Text>,
    description_len: Maybe<i32>,
    bind: Maybe<i32>,
    scope: Maybe<i32>,
) -> Result<()> {
    let setting = item_at(TABLE, index)?;
    tell(verbosity, MPI_T_VERBOSITY_USER_BASIC);
    tell(datatype, MPI_CHAR);
    tell(enumeration, 0);
    tell(bind, MPI_T_BIND_NO_OBJECT);
    tell(scope, MPI_T_SCOPE_ALL_EQ);
    tell_text(name, name_len, setting.name)?;
    let help = format!("{} It must be {}.", setting.help, (setting.expects)());
    tell_text(description, description_len, &help)
}

pub fn MPI_T_cvar_handle_alloc(
    index: i32,
    _: *mut u8,
    handle: Out<usize>,
    count: Out<i32>,
) -> Result<()> {
    item_at(TABLE, index)?;
    handle.set(FIRST_HANDLE + index as usize);
    count.set(VALUE_LEN as i32);
    Ok(())
}

pub fn MPI_T_cvar_handle_free(handle: Out<usize>) -> Result<()> {
    setting_of(handle.get()).map(|_| handle.set(0))
}

pub fn MPI_T_cvar_read(handle: usize, to: *mut u8) -> Result<()> {
    let setting = setting_of(handle)?;
    let given = runtime::variable(setting.name).filter(|text| !text.trim().is_empty());
    // SAFETY: the program passes as much room as the handle's count.
    let room = unsafe { Text::new(to.cast(), VALUE_LEN as i32, "buf") };
    room.write(given.as_deref().unwrap_or(setting.default).trim()).map(drop)
}

pub fn MPI_T_cvar_write(handle: usize, from: *const u8) -> Result<()> {
    let setting = setting_of(handle)?;
    if from.is_null() {
        return Err(null("buf"));
    }
    // SAFETY: the program passes a string.
    let text = unsafe { CStr::from_ptr(from.cast()) }.to_string_lossy();
    Settings::from_vars([(setting.name, &text)])?;
    ensure!(runtime::get().is_err(), MPI_T_ERR_CVAR_SET_NOT_NOW, "the library has already started");
    // SAFETY: this is C's `setenv`, before the library has started a thread. A program whose own
    // threads read the environment meanwhile has the race that it would have with that.
    unsafe { std::env::set_var(setting.name, &*text) };
    Ok(())
}
