//! Statuses: filling them in, and their accessors.

use farside_collectives::{Source, Status};

use crate::args::Repr;
use crate::prelude::*;

/// What a call stores in one of the program's statuses.
#[derive(Clone, Copy, Debug)]
pub struct MPI_Status {
    pub source: i32,
    pub tag: i32,
    /// `None` leaves the field alone, as most calls must.
    pub error: Option<i32>,
    pub cancelled: bool,
    /// How many bytes of data arrived.
    pub bytes: usize,
}

impl MPI_Status {
    /// The status of a null or inactive request.
    pub const EMPTY: Self = Self {
        source: MPI_ANY_SOURCE,
        tag: MPI_ANY_TAG,
        error: Some(MPI_SUCCESS),
        cancelled: false,
        bytes: 0,
    };
}

/// The fields of [`MPI_Status`].
#[derive(Clone, Copy)]
pub enum Field {
    Source,
    Tag,
    Error,
    Cancelled,
    Bytes,
}

/// A binding's status. It is reached a field at a time, since the others may never have been set.
pub trait StatusFields {
    fn get(&self, field: Field) -> i64;

    fn set(&mut self, field: Field, value: i64);
}

impl<S: StatusFields + Copy + Default> Repr for S {
    type Value = MPI_Status;

    fn decode(self) -> MPI_Status {
        MPI_Status {
            source: self.get(Field::Source) as i32,
            tag: self.get(Field::Tag) as i32,
            error: Some(self.get(Field::Error) as i32),
            cancelled: self.get(Field::Cancelled) != 0,
            bytes: self.get(Field::Bytes) as usize,
        }
    }

    fn encode(status: MPI_Status) -> Self {
        let mut fields = Self::default();
        // SAFETY: it is our own variable.
        unsafe { Self::store(&mut fields, status) };
        fields
    }

    #[inline(always)]
    unsafe fn store(to: *mut Self, status: MPI_Status) {
        // SAFETY: the caller's promise.
        let mut fields = unsafe { to.read_unaligned() };
        fields.set(Field::Source, status.source.into());
        fields.set(Field::Tag, status.tag.into());
        status.error.inspect(|&error| fields.set(Field::Error, error.into()));
        fields.set(Field::Cancelled, status.cancelled.into());
        fields.set(Field::Bytes, status.bytes as i64);
        // SAFETY: the caller's promise.
        unsafe { to.write_unaligned(fields) };
    }
}

/// How an operation ended. A truncated receive has both a status and an error.
pub(crate) type Outcome = (MPI_Status, Result<()>);

/// `None` for `MPI_STATUS_IGNORE`.
pub(crate) type StatusOut = Option<Out<MPI_Status>>;

/// All but the error.
#[inline(always)]
pub(crate) fn of(&Status { source, tag, bytes, cancelled, .. }: &Status) -> MPI_Status {
    let source = match source {
        Source::Rank(rank) => rank as i32,
        Source::Any => MPI_ANY_SOURCE,
        Source::Null => MPI_PROC_NULL,
    };
    MPI_Status { source, tag: tag.unwrap_or(MPI_ANY_TAG), error: None, cancelled, bytes }
}

#[inline(always)]
pub(crate) fn convert(status: Status) -> Outcome {
    (of(&status), status.error.map_or(Ok(()), |error| Err(error.into())))
}

/// Ends a call that has one status. Such a call returns its error and leaves the field alone.
#[inline]
pub(crate) fn report((status, result): Outcome, out: StatusOut) -> Result<()> {
    out.inspect(|out| out.set(MPI_Status { error: None, ..status }));
    result
}

macro_rules! accessors {
    ($($field:ident: fn $get:ident, fn $set:ident;)+) => {$(
        pub fn $get(status: &dyn StatusFields, value: Out<i32>) -> Result<()> {
            value.set(status.get(Field::$field) as i32);
            Ok(())
        }

        pub fn $set(status: &mut dyn StatusFields, value: i32) -> Result<()> {
            status.set(Field::$field, value.into());
            Ok(())
        }
    )+};
}

accessors! {
    Source: fn MPI_Status_get_source, fn MPI_Status_set_source;
    Tag: fn MPI_Status_get_tag, fn MPI_Status_set_tag;
    Error: fn MPI_Status_get_error, fn MPI_Status_set_error;
    Cancelled: fn MPI_Test_cancelled, fn MPI_Status_set_cancelled;
}
