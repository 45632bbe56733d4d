//! Every read and write: each way of placing data, by one rank or by all, in each form.

use std::sync::OnceLock;

use super::team::{Team, finish};
use super::transfer::{Direction, Transfer};
use super::{File, MPI_File, aggregate};
use crate::datatype::MPI_Datatype;
use crate::prelude::*;
use crate::request::{MPI_Request, Owner, Request, Work};
use crate::status::{self, Outcome, StatusOut};

#[derive(Clone, Copy)]
enum Place {
    /// After so many etypes of the view.
    Explicit(i64),
    Individual,
    Shared,
    /// At the shared pointer, in the order of the ranks.
    Ordered,
}

/// The arguments of one read or write.
struct Access {
    handle: MPI_File,
    file: Arc<File>,
    direction: Direction,
    place: Place,
    items: (*const u8, i64, MPI_Datatype),
}

impl Access {
    /// Checks the arguments, and moves the pointer past the data.
    fn prepare(&self) -> Result<Transfer> {
        let transfer = self.locate(Transfer::new(&self.file, self.direction, self.items));
        if self.direction == Direction::Write { self.file.note_loss(transfer) } else { transfer }
    }

    fn locate(&self, transfer: Result<Transfer>) -> Result<Transfer> {
        let (file, len) = (&self.file, transfer.as_ref().map_or(0, |it| it.len() as u64));
        match self.place {
            Place::Explicit(etypes) => {
                let transfer = file.check_seekable().and(transfer)?;
                let position = transfer.view.position_of(etypes)?;
                transfer.moved_to(position)
            }
            Place::Individual => {
                let mut pointer = file.pointer.lock();
                let transfer = file.check_seekable().and(transfer)?.moved_to(*pointer)?;
                *pointer += len;
                Ok(transfer)
            }
            Place::Shared => transfer?.moved_to(file.control.advance(len)?),
            Place::Ordered => {
                // The last rank learns the total once all have come, and moves the pointer.
                let (team, last) = (file.team()?, file.comm.size() - 1);
                let end = finish(team.running_total(len))?;
                let start = if file.comm.rank() == last { file.control.advance(end)? } else { 0 };
                let start = finish(team.broadcast(start, last))?;
                transfer?.moved_to(start + end - len)
            }
        }
    }

    /// A rank with a bad argument takes part with no data, so that the others do not wait for it.
    fn prepare_collective(&self) -> (Transfer, Result<()>) {
        match self.prepare() {
            Ok(transfer) => (transfer, Ok(())),
            Err(error) => (Transfer::empty(&self.file, self.direction), Err(error)),
        }
    }

    /// An `Err` is a bad argument. Any later failure is in the outcome.
    fn run_alone(&self) -> Result<Outcome> {
        let transfer = self.prepare()?;
        let moved = transfer.run_alone(&self.file);
        Ok(transfer.conclude_in_call(&self.file, moved))
    }

    /// As [`Self::run_alone`].
    fn run_together(&self) -> Result<Outcome> {
        let (team, (transfer, checked)) = (self.file.team()?, self.prepare_collective());
        let moved = finish(aggregate::run(&self.file, team, &transfer));
        checked.map(|()| transfer.conclude_in_call(&self.file, moved))
    }

    fn deliver(self, outcome: Arc<OnceLock<Outcome>>, request: Out<MPI_Request>) -> Result<()> {
        Request::deliver(Owner::new(self.handle, self.file), Work::File(outcome), request)
    }

    fn alone(self, status: StatusOut) -> Result<()> {
        status::report(self.run_alone()?, status)
    }

    /// The system's cache is what lets the program go on, so the call is made at once.
    fn start_alone(self, request: Out<MPI_Request>) -> Result<()> {
        let outcome = self.run_alone()?;
        self.deliver(Arc::new(outcome.into()), request)
    }

    fn together(self, status: StatusOut) -> Result<()> {
        status::report(self.run_together()?, status)
    }

    fn start_together(self, request: Out<MPI_Request>) -> Result<()> {
        let (mut transfer, checked) = self.prepare_collective();
        let (file, outcome) = (self.file.clone(), Arc::new(OnceLock::new()));
        let result = outcome.clone();
        let steps = async move {
            let moved = aggregate::run(&file, Team::nonblocking(&file.comm), &transfer).await;
            result.get_or_init(|| transfer.conclude(&file, moved));
        };
        // SAFETY: the steps hold nothing of one thread's, and the program keeps the items valid.
        unsafe { self.file.queue.push(&self.file.comm, steps) };
        checked.and_then(|()| self.deliver(outcome, request))
    }

    /// The standard lets the first half of a split collective do all the work.
    fn begin_split(self) -> Result<()> {
        let is_free = self.file.split.lock().is_none();
        ensure!(is_free, MPI_ERR_IO, "a split collective on the file has not been ended");
        let outcome = self.run_together()?;
        *self.file.split.lock() = Some(outcome);
        Ok(())
    }
}

pub fn end_split(file: MPI_File, _items: *const u8, status: StatusOut) -> Result<()> {
    let outcome = file.get()?.split.lock().take();
    status::report(
        outcome.ok_or_else(|| error!(MPI_ERR_IO, "no split collective has begun"))?,
        status,
    )
}

/// Each row gives the names of a read and a write, their place, the method of [`Access`] that runs
/// them, and any last parameter.
macro_rules! accesses {
    ($($read:ident $write:ident: $place:ident$(($offset:ident))?, $method:ident($($last:ident: $type:ty)?);)+) => {$(
        accesses!(@one $read Read, $place$(($offset))?, $method($($last: $type)?));
        accesses!(@one $write Write, $place$(($offset))?, $method($($last: $type)?));
    )+};
    (@one $name:ident $direction:ident, $place:ident$(($offset:ident))?, $method:ident($($last:ident: $type:ty)?)) => {
        pub fn $name(
            handle: MPI_File,
            $($offset: i64,)?
            base: *const u8,
            count: i64,
            datatype: MPI_Datatype,
            $($last: $type,)?
        ) -> Result<()> {
            let (file, direction) = (handle.share()?, Direction::$direction);
            let (place, items) = (Place::$place$(($offset))?, (base, count, datatype));
            Access { handle, file, direction, place, items }.$method($($last)?)
        }
    };
}

accesses! {
    MPI_File_read_at MPI_File_write_at: Explicit(offset), alone(status: StatusOut);
    MPI_File_iread_at MPI_File_iwrite_at: Explicit(offset), start_alone(request: Out<MPI_Request>);
    MPI_File_read_at_all MPI_File_write_at_all: Explicit(offset), together(status: StatusOut);
    MPI_File_iread_at_all MPI_File_iwrite_at_all:
        Explicit(offset), start_together(request: Out<MPI_Request>);
    MPI_File_read_at_all_begin MPI_File_write_at_all_begin: Explicit(offset), begin_split();

    MPI_File_read MPI_File_write: Individual, alone(status: StatusOut);
    MPI_File_iread MPI_File_iwrite: Individual, start_alone(request: Out<MPI_Request>);
    MPI_File_read_all MPI_File_write_all: Individual, together(status: StatusOut);
    MPI_File_iread_all MPI_File_iwrite_all: Individual, start_together(request: Out<MPI_Request>);
    MPI_File_read_all_begin MPI_File_write_all_begin: Individual, begin_split();

    MPI_File_read_shared MPI_File_write_shared: Shared, alone(status: StatusOut);
    MPI_File_iread_shared MPI_File_iwrite_shared: Shared, start_alone(request: Out<MPI_Request>);
    MPI_File_read_ordered MPI_File_write_ordered: Ordered, together(status: StatusOut);
    MPI_File_read_ordered_begin MPI_File_write_ordered_begin: Ordered, begin_split();
}

pub use {end_split as MPI_File_read_all_end, end_split as MPI_File_write_all_end};
pub use {end_split as MPI_File_read_at_all_end, end_split as MPI_File_write_at_all_end};
pub use {end_split as MPI_File_read_ordered_end, end_split as MPI_File_write_ordered_end};
