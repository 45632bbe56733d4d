//! Views. A *position* counts the bytes of a file that a view shows, and an *offset* all of them.

use farside_core::datatype::Datatype;

use super::representation::Representation;
use super::runs::Runs;
use crate::datatype::MPI_Datatype;
use crate::datatype::contents::OldType;
use crate::datatype::predefined::MPI_BYTE;
use crate::prelude::*;

pub struct View {
    pub displacement: i64,
    pub etype: OldType,
    pub filetype: OldType,
    pub representation: Representation,
    /// The bytes of an etype in the file.
    pub unit: u64,
    etype_in_file: Datatype,
    /// The filetype as it lies in the file.
    tile: Datatype,
}

impl View {
    /// What a file is opened with.
    pub fn whole() -> Result<Self> {
        Self::new(0, MPI_BYTE, MPI_BYTE, c"native")
    }

    pub fn new(
        displacement: i64,
        etype: MPI_Datatype,
        filetype: MPI_Datatype,
        representation: &CStr,
    ) -> Result<Self> {
        ensure!(displacement >= 0, MPI_ERR_ARG, "the displacement {displacement} is negative");
        let representation = Representation::named(representation)?;
        let (etype_in_file, tile) =
            (representation.in_file(etype)?, representation.in_file(filetype)?);
        let unit = etype_in_file.size();
        etype.committed().and(filetype.committed())?;
        ensure!(
            tile.size().is_multiple_of(unit),
            MPI_ERR_TYPE,
            "a filetype of {} bytes cannot be made of etypes of {unit}",
            tile.size()
        );
        let (etype, filetype) = (OldType::of(etype)?, OldType::of(filetype)?);
        Ok(Self {
            displacement,
            etype,
            filetype,
            representation,
            unit: unit.max(1) as u64,
            etype_in_file,
            tile,
        })
    }

    /// Refuses types whose blocks go backwards, or overlap in a file that may be written.
    pub fn check_order(&self, is_writable: bool) -> Result<()> {
        for (noun, datatype) in [("etype", &self.etype_in_file), ("filetype", &self.tile)] {
            let (mut cursor, mut least) = (datatype.layout().cursor(1), 0);
            while let Some(run) = cursor.next_run(usize::MAX) {
                let step = if is_writable { run.len as isize } else { 0 };
                ensure!(
                    run.offset >= least && (run.count == 1 || run.stride >= step),
                    MPI_ERR_IO,
                    "the {noun}'s displacements are negative, decrease or overlap, near {}",
                    run.offset
                );
                least = run.offset + run.stride * (run.count as isize - 1) + step;
            }
        }
        Ok(())
    }

    /// Whether it shows no byte at all.
    pub fn is_empty(&self) -> bool {
        self.tile.size() == 0
    }

    /// The position after so many etypes.
    pub fn position_of(&self, etypes: i64) -> Result<u64> {
        ensure!(etypes >= 0, MPI_ERR_ARG, "the offset {etypes} is negative");
        let position = etypes.checked_mul(self.unit as i64).map(|it| it as u64);
        position.ok_or_else(|| error!(MPI_ERR_ARG, "the offset {etypes} lies beyond any file"))
    }

    /// The blocks of `len` bytes from `position` on.
    pub fn runs(&self, position: u64, len: usize) -> Result<Runs<'_>> {
        if len == 0 || self.is_empty() {
            return Ok(Runs::empty());
        }
        let (layout, size) = (self.tile.layout(), self.tile.size() as u64);
        let skipped = (position % size) as usize;
        let tiles = (skipped + len).div_ceil(size as usize);
        let shift = || {
            let shift = isize::try_from(position / size).ok()?.checked_mul(self.tile.extent())?;
            let (shift, span) =
                (shift.checked_add(self.displacement as isize)?, layout.span(tiles)?);
            shift.checked_add(span.end)?;
            (shift.checked_add(span.start)? >= 0).then_some(shift)
        };
        let outside = || error!(MPI_ERR_ARG, "the view puts the data before or beyond any file");
        let (shift, mut cursor) = (shift().ok_or_else(outside)?, layout.cursor(tiles));
        cursor.skip(skipped);
        Ok(Runs::new(cursor, shift, len))
    }

    pub fn offset_of(&self, position: u64) -> Result<u64> {
        Ok(self.runs(position, 1)?.offset().unwrap_or(self.displacement as u64))
    }

    /// How many etypes begin within a file of `len` bytes.
    pub fn etypes_in(&self, len: u64) -> i64 {
        let (mut low, mut high) =
            (0, if self.is_empty() { 0 } else { i64::MAX as u64 / self.unit });
        while low < high {
            let middle = low.midpoint(high);
            match self.offset_of(middle * self.unit) {
                Ok(offset) if offset < len => low = middle + 1,
                _ => high = middle,
            }
        }
        low as i64
    }
}
