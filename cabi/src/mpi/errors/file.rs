//! The default handler for files, which hears that I/O is not implemented.

use super::handler::{HandlerCell, Recipient};
use crate::mpi::prelude::*;

/// No file is ever open.
pub enum File {}

impl Object for File {
    const KIND: Kind = Kind::File;
}

/// The handler of `MPI_FILE_NULL`, which starts as `MPI_ERRORS_RETURN`.
fn default_handler() -> &'static HandlerCell {
    static CELL: std::sync::OnceLock<HandlerCell> = std::sync::OnceLock::new();
    CELL.get_or_init(|| HandlerCell::with::<File>(MPI_ERRORS_RETURN).unwrap_or_default())
}

fn handler_of(file: MPI_File) -> Result<&'static HandlerCell> {
    if file == MPI_FILE_NULL { Ok(default_handler()) } else { match *file.get()? {} }
}

pub fn recipient() -> Recipient {
    default_handler().recipient(MPI_FILE_NULL)
}

pub fn MPI_File_set_errhandler(file: MPI_File, handler: MPI_Errhandler) -> Result<()> {
    handler_of(file)?.set::<File>(handler)
}

pub fn MPI_File_get_errhandler(file: MPI_File, handler: Out<MPI_Errhandler>) -> Result<()> {
    handler.set(handler_of(file)?.export()?.unwrap_or(MPI_ERRORS_RETURN));
    Ok(())
}

pub fn MPI_File_call_errhandler(file: MPI_File, code: c_int) -> Result<()> {
    handler_of(file)?.recipient(file).notify(code);
    Ok(())
}
