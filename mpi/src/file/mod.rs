//! Files: the object, and who hears of its errors.
//!
//! | Module, lowest first | |
//! |---|---|
//! | `runs`, `storage` | Blocks of a file, and the system calls on them |
//! | `team`, `window`, `control` | What the ranks of a file share |
//! | `representation`, `view`, `hints` | Where data lies, and in what form |
//! | `transfer` | One rank's read or write |
//! | `coverage`, `exchange`, `origin`, `aggregate`, `queue` | Collective reads and writes |
//! | `manage`, `position`, `read_write` | MPI's functions |

mod aggregate;
mod control;
mod coverage;
mod exchange;
mod hints;
pub mod manage;
mod origin;
pub mod position;
mod queue;
pub mod read_write;
pub mod representation;
mod runs;
pub(crate) mod storage;
mod team;
mod transfer;
mod view;
mod window;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use farside_collectives::Comm;
use farside_rma::say;
use parking_lot::Mutex;

use crate::errhandler::{self, HandlerCell, HasHandler, MPI_ERRORS_RETURN, MPI_Errhandler};
use crate::error::Recipient;
use crate::prelude::*;
use crate::session::MPI_Session;
use crate::status::Outcome;
use control::Control;
use exchange::Exchange;
use hints::Hints;
use queue::Queue;
use storage::Storage;
use team::Team;
use view::View;

pub type MPI_File = Handle<File>;

predefined! { MPI_File: MPI_FILE_NULL }

pub struct File {
    /// The file's own duplicate.
    comm: Comm,
    pub(crate) session: MPI_Session,
    storage: Storage,
    mode: i32,
    /// What closing deletes. It is absolute, since the program may change its directory.
    temporary: Option<PathBuf>,
    handler: Handler,
    hints: Mutex<Hints>,
    view: Mutex<Arc<View>>,
    /// The individual pointer. Like the shared one, it counts bytes of the view.
    pointer: Mutex<u64>,
    /// Relaxed throughout: only collective calls change it, and it guards no data.
    is_atomic: AtomicBool,
    control: Control,
    /// Made by the first collective call that needs it, and lent to each in turn.
    exchange: Mutex<Option<Exchange>>,
    queue: Queue,
    /// How the split collective that has begun ended.
    split: Mutex<Option<Outcome>>,
}

impl Object for File {
    const KIND: Kind = Kind::File;
}

impl HasHandler for File {
    fn handler(&self) -> &HandlerCell {
        &self.handler.cell
    }
}

impl File {
    fn view(&self) -> Arc<View> {
        self.view.lock().clone()
    }

    fn is_atomic(&self) -> bool {
        self.is_atomic.load(Ordering::Relaxed)
    }

    /// The ranks, for a blocking collective call. It comes after the nonblocking ones under way.
    fn team(&self) -> Result<Team<'_>> {
        self.queue.drain(&self.comm)?;
        Ok(Team::blocking(&self.comm))
    }

    fn check_writable(&self) -> Result<()> {
        let is_writable = self.mode & MPI_MODE_RDONLY == 0;
        ensure!(
            is_writable,
            MPI_ERR_READ_ONLY,
            "{:?} was opened only to read",
            self.storage.path()
        );
        Ok(())
    }

    fn check_seekable(&self) -> Result<()> {
        ensure!(
            self.mode & MPI_MODE_SEQUENTIAL == 0,
            MPI_ERR_UNSUPPORTED_OPERATION,
            "{:?} is sequential, so it has only its shared pointer",
            self.storage.path()
        );
        Ok(())
    }

    /// Prints the job's first failure to store this file's data, unless the program has chosen a
    /// handler. The default one returns a code, which many programs never look at.
    fn note_loss<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if !self.handler.is_chosen() && self.control.is_first_loss() {
                let rank = self.comm.group().job_rank(self.comm.rank());
                say(&format!("rank {rank}: data may be lost: {}", error.message()));
            }
        })
    }
}

struct Handler {
    cell: HandlerCell,
    /// Whether the program has set it. Relaxed throughout: it guards no data.
    is_chosen: AtomicBool,
}

/// That of `MPI_FILE_NULL`, which new files inherit.
static DEFAULT_HANDLER: LazyLock<Handler> = LazyLock::new(|| Handler {
    cell: HandlerCell::with::<File>(MPI_ERRORS_RETURN).unwrap_or_default(),
    is_chosen: AtomicBool::new(false),
});

impl Handler {
    fn inherited() -> Self {
        Self { cell: DEFAULT_HANDLER.cell.clone(), is_chosen: DEFAULT_HANDLER.is_chosen().into() }
    }

    fn of<'call>(file: MPI_File) -> Result<&'call Self> {
        Ok(if file == MPI_FILE_NULL { &DEFAULT_HANDLER } else { &file.get()?.handler })
    }

    fn is_chosen(&self) -> bool {
        self.is_chosen.load(Ordering::Relaxed)
    }
}

/// Who hears of an error in a call on `file`.
pub(crate) fn recipient(file: MPI_File) -> Recipient {
    Handler::of(file).map_or_else(|_| recipient(MPI_FILE_NULL), |it| it.cell.recipient(file.raw()))
}

pub fn MPI_File_set_errhandler(file: MPI_File, handler: MPI_Errhandler) -> Result<()> {
    let Handler { cell, is_chosen } = Handler::of(file)?;
    cell.set::<File>(handler)?;
    is_chosen.store(true, Ordering::Relaxed);
    Ok(())
}

pub fn MPI_File_get_errhandler(file: MPI_File, handler: Out<MPI_Errhandler>) -> Result<()> {
    handler.set(Handler::of(file)?.cell.export()?);
    Ok(())
}

pub fn MPI_File_call_errhandler(file: MPI_File, code: i32, abi: &Abi) -> Result<()> {
    errhandler::notify(Handler::of(file)?.cell.recipient(file.raw()), code, abi);
    Ok(())
}
