//! The copies of array sections that a request's operation works on.

use std::sync::OnceLock;

use super::MPI_Request;
use crate::datatype::section::Staged;
use crate::prelude::*;

#[derive(Default)]
#[expect(clippy::box_collection, reason = "few requests have any, and all should stay small")]
pub(super) struct Staging(OnceLock<Box<Vec<Staged>>>);

impl Staging {
    #[inline]
    fn copies(&self) -> &[Staged] {
        self.0.get().map_or(&[], |copies| copies)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.get().is_none()
    }

    #[inline]
    pub fn before_start(&self) {
        self.copies().iter().for_each(Staged::copy_in);
    }

    #[inline]
    pub fn after_completion(&self) {
        self.copies().iter().for_each(Staged::copy_out);
    }
}

/// Gives a new request the copies that it was made with.
pub fn stage(request: MPI_Request, copies: Vec<Staged>) -> Result<()> {
    match request.is_predefined() {
        true => copies.iter().for_each(Staged::copy_out),
        false => _ = request.get()?.staging.0.get_or_init(|| copies.into()),
    }
    Ok(())
}
