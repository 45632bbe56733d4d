//! One rank's read or write: its data, its place in a view, and how to do it without other ranks.

use farside_collectives::Buffer;
use farside_core::datatype::Datatype;

use super::File;
use super::representation::Conversion;
use super::runs::{Batch, Runs};
use super::view::View;
use crate::datatype::MPI_Datatype;
use crate::datatype::buffer::{buffer, note_load, note_store};
use crate::prelude::*;
use crate::status::{MPI_Status, Outcome};

/// How much of the file, or of scattered memory, one step takes.
const STEP_LEN: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Read,
    Write,
}

/// The program keeps its items valid for as long as this lives.
pub struct Transfer {
    pub direction: Direction,
    pub view: Arc<View>,
    position: u64,
    base: *mut u8,
    count: usize,
    datatype: Datatype,
    /// The items in the file's representation, if that is another.
    conversion: Option<(Conversion, Buffer<'static>)>,
}

impl Transfer {
    /// At the start of the view, until it is moved.
    pub fn new(
        file: &File,
        direction: Direction,
        (base, count, datatype): (*const u8, i64, MPI_Datatype),
    ) -> Result<Self> {
        let writes = direction == Direction::Write;
        if writes {
            file.check_writable()?;
        } else {
            let is_readable = file.mode & MPI_MODE_WRONLY == 0;
            ensure!(
                is_readable,
                MPI_ERR_ACCESS,
                "{:?} was opened only to write",
                file.storage.path()
            );
        }
        let (items, view) = (buffer(base, count, datatype)?, file.view());
        items.check()?;
        if view.is_empty() {
            return Ok(Self::empty(file, direction));
        }
        if writes {
            note_load(items);
        }
        let mut conversion = view.representation.conversion(items, datatype, writes)?;
        if let Some(conversion) = conversion.as_mut().filter(|_| writes) {
            // SAFETY: the program passes the items.
            unsafe { conversion.encode(items) }?;
        }
        let conversion = conversion.map(|mut conversion| {
            let converted = conversion.converted();
            (conversion, converted)
        });
        let (Buffer { base, count, .. }, datatype) = (items, items.datatype.clone());
        Ok(Self { direction, view, position: 0, base, count, datatype, conversion })
    }

    pub fn empty(file: &File, direction: Direction) -> Self {
        let Buffer { base, count, datatype } = Buffer::EMPTY;
        let (view, datatype) = (file.view(), datatype.clone());
        Self { direction, view, position: 0, base, count, datatype, conversion: None }
    }

    pub fn moved_to(self, position: u64) -> Result<Self> {
        self.view.runs(position, self.len())?;
        Ok(Self { position, ..self })
    }

    fn items(&self) -> Buffer<'_> {
        Buffer { base: self.base, count: self.count, datatype: &self.datatype }
    }

    /// The memory whose bytes are the file's.
    pub fn data(&self) -> Buffer<'_> {
        self.conversion.as_ref().map_or_else(|| self.items(), |(_, converted)| *converted)
    }

    /// Its bytes in the file.
    pub fn len(&self) -> usize {
        self.data().len()
    }

    pub fn runs(&self) -> Runs<'_> {
        self.view
            .runs(self.position, self.len())
            .unwrap_or_else(|_| unreachable!("`moved_to` checked"))
    }

    /// Does it with this rank's own system calls, and returns the bytes of the file that it moved.
    pub fn run_alone(&self, file: &File) -> Result<usize> {
        match file.is_atomic() && self.len() > 0 {
            true => file.control.exclusively(|| self.step_through(file)),
            false => self.step_through(file),
        }
    }

    fn step_through(&self, File { storage, .. }: &File) -> Result<usize> {
        let (data, mut runs, mut done) = (self.data(), self.runs(), 0);
        let (mut batch, mut packed, mut scratch) = (Batch::default(), Vec::new(), Vec::new());
        let contiguous = data.contiguous();
        while let Some(start) = runs.offset() {
            // With nothing to pack, a block of any length goes whole.
            let step = contiguous.map_or(STEP_LEN, |_| STEP_LEN.max(runs.block_len()));
            runs.next_batch(&mut batch, start + step as u64, step);
            let len = batch.bytes();
            let place = contiguous.map(|first| first.wrapping_add(done)).unwrap_or_else(|| {
                packed.reserve(len);
                packed.as_mut_ptr()
            });
            // SAFETY: the data has `len` more bytes, and `place` is they or room for them.
            let moved = unsafe {
                if self.direction == Direction::Write {
                    contiguous.is_none().then(|| data.pack(done, place, len));
                    storage.write(&batch, place).map(|()| len)?
                } else {
                    let read = storage.read(&batch, place, &mut scratch)?;
                    contiguous.is_none().then(|| data.unpack(done, place, read));
                    read
                }
            };
            done += moved;
            if moved < len {
                break;
            }
        }
        Ok(done)
    }

    /// [`Self::conclude`] within the program's call, where the checker can tell when a read has landed.
    pub fn conclude_in_call(mut self, file: &File, moved: Result<usize>) -> Outcome {
        let outcome = self.conclude(file, moved);
        if self.direction == Direction::Read {
            note_store(self.items(), outcome.0.bytes);
        }
        outcome
    }

    /// Ends it, given how many bytes of the file were moved.
    pub fn conclude(&mut self, file: &File, moved: Result<usize>) -> Outcome {
        let conversion = self.conversion.take();
        let bytes = match (self.direction, conversion) {
            (Direction::Write, _) => file.note_loss(moved).map(|_| self.items().len()),
            (Direction::Read, None) => moved,
            // SAFETY: the program keeps the items valid.
            (_, Some((mut it, _))) => moved.and_then(|len| unsafe { it.decode(self.items(), len) }),
        };
        let status = MPI_Status { error: None, ..MPI_Status::EMPTY };
        (MPI_Status { bytes: *bytes.as_ref().unwrap_or(&0), ..status }, bytes.map(drop))
    }
}
