//! Datatypes: their handles, lifetimes and sizes.

pub mod construct;
pub mod external;
pub mod fortran;
pub mod pack;
pub mod predefined;
pub mod recipe;

use std::sync::atomic::{AtomicBool, Ordering};

use farside_core::datatype::Datatype;

use super::attribute::{self, Attributes, HasAttributes};
use super::prelude::*;
use recipe::Recipe;

/// The object behind `MPI_Datatype`.
pub struct Type {
    pub datatype: Datatype,
    /// Only for the sake of the standard's rule: a datatype is compiled when it is constructed.
    /// It guards no data, so all accesses are relaxed.
    committed: AtomicBool,
    recipe: Arc<Recipe>,
    attributes: Attributes<Self>,
}

impl Type {
    fn new(datatype: Datatype, recipe: impl Into<Arc<Recipe>>, committed: bool) -> Self {
        let (committed, recipe) = (committed.into(), recipe.into());
        Self { datatype, committed, recipe, attributes: Attributes::default() }
    }
}

impl Object for Type {
    const KIND: Kind = Kind::Datatype;

    fn predefined(handle: MPI_Datatype) -> Option<Self> {
        let (name, datatype) = (predefined::name(handle)?, predefined::find(handle)?);
        let unnamed = Self::new(datatype.clone(), Recipe::new(MPI_COMBINER_NAMED, false), true);
        Some(Self { attributes: Attributes::named(name), ..unnamed })
    }
}

impl HasAttributes for Type {
    fn attributes(&self) -> &Attributes<Self> {
        &self.attributes
    }
}

impl MPI_Datatype {
    /// The datatype, for moving data. A named one takes a single load.
    #[inline(always)]
    pub fn committed<'call>(self) -> Result<&'call Datatype> {
        #[inline(never)]
        fn derived<'call>(handle: MPI_Datatype) -> Result<&'call Datatype> {
            let object = handle.get()?;
            let committed = object.committed.load(Ordering::Relaxed);
            ensure!(committed, MPI_ERR_TYPE, "the datatype has not been committed");
            Ok(&object.datatype)
        }
        predefined::find(self).map_or_else(|| derived(self), Ok)
    }
}

pub fn MPI_Type_commit(datatype: Out<MPI_Datatype>) -> Result<()> {
    datatype.get().get()?.committed.store(true, Ordering::Relaxed);
    Ok(())
}

pub fn MPI_Type_dup(old: MPI_Datatype, new: Out<MPI_Datatype>) -> Result<()> {
    let Type { datatype, committed, .. } = old.get()?;
    let recipe = Recipe::new(MPI_COMBINER_DUP, false).types(&[old])?;
    let duplicate =
        Handle::new(Type::new(datatype.dup(), recipe, committed.load(Ordering::Relaxed)))?;
    if let Err(error) = attribute::copy_all(old, duplicate) {
        new.set(MPI_DATATYPE_NULL);
        duplicate.remove()?;
        return Err(error);
    }
    new.set(duplicate);
    Ok(())
}

pub fn MPI_Type_free(datatype: Out<MPI_Datatype>) -> Result<()> {
    if !datatype.get().is_predefined() {
        attribute::delete_all(datatype.get())?;
    }
    datatype.free().map(drop)
}

pub fn MPI_Type_size(datatype: MPI_Datatype, size: OutCount) -> Result<()> {
    size.set(datatype.get()?.datatype.size() as i64);
    Ok(())
}

pub fn MPI_Type_get_extent(
    datatype: MPI_Datatype,
    lower: OutCount,
    extent: OutCount,
) -> Result<()> {
    let datatype = &datatype.get()?.datatype;
    lower.set(datatype.lower_bound() as i64);
    extent.set(datatype.extent() as i64);
    Ok(())
}

pub fn MPI_Type_get_true_extent(
    datatype: MPI_Datatype,
    lower: OutCount,
    extent: OutCount,
) -> Result<()> {
    let datatype = &datatype.get()?.datatype;
    lower.set(datatype.true_lower_bound() as i64);
    extent.set(datatype.true_extent() as i64);
    Ok(())
}

fn count_or_undefined(count: Option<usize>) -> i64 {
    count.map_or(MPI_UNDEFINED.into(), |count| count as i64)
}

pub fn MPI_Get_count(status: &MPI_Status, datatype: MPI_Datatype, count: OutCount) -> Result<()> {
    let (bytes, size) = (status.bytes(), datatype.get()?.datatype.size());
    count.set(count_or_undefined(bytes.is_multiple_of(size).then(|| bytes / size.max(1))));
    Ok(())
}

pub fn MPI_Get_elements(
    status: &MPI_Status,
    datatype: MPI_Datatype,
    count: OutCount,
) -> Result<()> {
    count.set(count_or_undefined(datatype.get()?.datatype.elements_in(status.bytes())));
    Ok(())
}

pub fn MPI_Status_set_elements(
    status: Out<MPI_Status>,
    datatype: MPI_Datatype,
    count: i64,
) -> Result<()> {
    let bytes = datatype.get()?.datatype.bytes_in(length(count)?);
    let bytes =
        bytes.ok_or_else(|| error!(MPI_ERR_COUNT, "{count} elements do not fit in memory"))?;
    status.set(status.get().with_bytes(bytes));
    Ok(())
}

pub fn MPI_Get_address(location: *const u8, address: Out<isize>) -> Result<()> {
    address.set(location as isize);
    Ok(())
}

pub fn MPI_Aint_add(base: isize, displacement: isize) -> isize {
    base.wrapping_add(displacement)
}

pub fn MPI_Aint_diff(address: isize, other: isize) -> isize {
    address.wrapping_sub(other)
}

pub use MPI_Status_set_elements as MPI_Status_set_elements_x;

pub fn MPI_Get_elements_x(
    status: &MPI_Status,
    datatype: MPI_Datatype,
    count: Out<i64>,
) -> Result<()> {
    MPI_Get_elements(status, datatype, OutCount::Wide(count))
}

pub fn MPI_Type_size_x(datatype: MPI_Datatype, size: Out<i64>) -> Result<()> {
    MPI_Type_size(datatype, OutCount::Wide(size))
}

pub fn MPI_Type_get_extent_x(
    datatype: MPI_Datatype,
    lower: Out<i64>,
    extent: Out<i64>,
) -> Result<()> {
    MPI_Type_get_extent(datatype, OutCount::Wide(lower), OutCount::Wide(extent))
}

pub fn MPI_Type_get_true_extent_x(
    datatype: MPI_Datatype,
    lower: Out<i64>,
    extent: Out<i64>,
) -> Result<()> {
    MPI_Type_get_true_extent(datatype, OutCount::Wide(lower), OutCount::Wide(extent))
}
