//! Events and their sources. There are none, so no index, name or handle is valid.

use super::{Maybe, known, tell_count};
use crate::datatype::MPI_Datatype;
use crate::info::MPI_Info;
use crate::prelude::*;

macro_rules! refusals {
    ($($code:ident { $(fn $name:ident($($type:ty),*);)+ })+) => {$($(
        pub fn $name($(_: $type),*) -> Result<()> {
            known(None, $code)
        }
    )+)+};
}

refusals! {
    MPI_T_ERR_INVALID_NAME {
        fn MPI_T_event_get_index(&CStr, Out<i32>);
    }
    MPI_T_ERR_INVALID_INDEX {
        fn MPI_T_event_get_info(
            i32, Option<Text>, Maybe<i32>, Maybe<i32>, Option<ArrayMut<MPI_Datatype>>,
            Option<ArrayMut<isize>>, Maybe<i32>, Maybe<usize>, Maybe<MPI_Info>, Option<Text>,
            Maybe<i32>, Maybe<i32>
        );
        fn MPI_T_event_handle_alloc(i32, *mut u8, MPI_Info, Out<usize>);
        fn MPI_T_source_get_info(
            i32, Option<Text>, Maybe<i32>, Option<Text>, Maybe<i32>, Maybe<i32>, Maybe<i64>,
            Maybe<i64>, Maybe<MPI_Info>
        );
        fn MPI_T_source_get_timestamp(i32, Out<i64>);
    }
    MPI_T_ERR_INVALID_HANDLE {
        fn MPI_T_event_callback_get_info(usize, i32, Out<MPI_Info>);
        fn MPI_T_event_callback_set_info(usize, i32, MPI_Info);
        fn MPI_T_event_copy(usize, *mut u8);
        fn MPI_T_event_get_source(usize, Out<i32>);
        fn MPI_T_event_get_timestamp(usize, Out<i64>);
        fn MPI_T_event_handle_free(usize, *mut u8, ());
        fn MPI_T_event_handle_get_info(usize, Out<MPI_Info>);
        fn MPI_T_event_handle_set_info(usize, MPI_Info);
        fn MPI_T_event_read(usize, i32, *mut u8);
        fn MPI_T_event_register_callback(usize, i32, MPI_Info, *mut u8, ());
        fn MPI_T_event_set_dropped_handler(usize, ());
    }
}

pub fn MPI_T_event_get_num(count: Out<i32>) -> Result<()> {
    tell_count(0, count)
}

pub use MPI_T_event_get_num as MPI_T_source_get_num;
