//! Datatypes: their handles, lifetimes and sizes.

pub(crate) mod buffer;
pub mod construct;
pub mod contents;
pub mod external;
pub(crate) mod fortran;
pub mod pack;
pub mod predefined;
mod rebuild;
pub mod section;

use std::sync::atomic::{AtomicBool, Ordering};

use farside_core::datatype::Datatype;

use crate::attribute::{self, Attributes, HasAttributes};
use crate::prelude::*;
use crate::status::{Field, StatusFields};
use contents::Contents;
use predefined::MPI_DATATYPE_NULL;

pub type MPI_Datatype = Handle<Type>;

/// The object behind `MPI_Datatype`.
pub struct Type {
    pub datatype: Datatype,
    /// Only for the sake of the standard's rule: a datatype is compiled when it is constructed.
    /// It guards no data, so all accesses are relaxed.
    committed: AtomicBool,
    contents: Arc<Contents>,
    attributes: Attributes<Self>,
}

impl Type {
    #[inline(always)]
    fn new(datatype: Datatype, contents: impl Into<Arc<Contents>>, committed: bool) -> Self {
        let (committed, contents) = (committed.into(), contents.into());
        Self { datatype, committed, contents, attributes: Attributes::default() }
    }
}

impl Object for Type {
    const KIND: Kind = Kind::Datatype;

    fn predefined(handle: MPI_Datatype) -> Option<Self> {
        let (name, datatype) = (predefined::name(handle)?, predefined::find(handle)?);
        let unnamed = Self::new(datatype.clone(), Contents::new(MPI_COMBINER_NAMED, false), true);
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
    let contents = Contents::new(MPI_COMBINER_DUP, false).types(&[old])?;
    let duplicate =
        Handle::new(Type::new(datatype.dup(), contents, committed.load(Ordering::Relaxed)))?;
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

pub fn MPI_Type_size(datatype: MPI_Datatype, size: Out<i64>) -> Result<()> {
    size.set(datatype.get()?.datatype.size() as i64);
    Ok(())
}

pub fn MPI_Type_get_extent(
    datatype: MPI_Datatype,
    lower: Out<i64>,
    extent: Out<i64>,
) -> Result<()> {
    let datatype = &datatype.get()?.datatype;
    lower.set(datatype.lower_bound() as i64);
    extent.set(datatype.extent() as i64);
    Ok(())
}

pub fn MPI_Type_get_true_extent(
    datatype: MPI_Datatype,
    lower: Out<i64>,
    extent: Out<i64>,
) -> Result<()> {
    let datatype = &datatype.get()?.datatype;
    lower.set(datatype.true_lower_bound() as i64);
    extent.set(datatype.true_extent() as i64);
    Ok(())
}

fn count_or_undefined(count: Option<usize>) -> i64 {
    count.map_or(UNDEFINED_COUNT, |count| count as i64)
}

pub fn MPI_Get_count(
    status: &dyn StatusFields,
    datatype: MPI_Datatype,
    count: Out<i64>,
) -> Result<()> {
    let (bytes, size) = (status.get(Field::Bytes) as usize, datatype.get()?.datatype.size());
    count.set(count_or_undefined(bytes.is_multiple_of(size).then(|| bytes / size.max(1))));
    Ok(())
}

pub fn MPI_Get_elements(
    status: &dyn StatusFields,
    datatype: MPI_Datatype,
    count: Out<i64>,
) -> Result<()> {
    count.set(count_or_undefined(
        datatype.get()?.datatype.elements_in(status.get(Field::Bytes) as usize),
    ));
    Ok(())
}

pub fn MPI_Status_set_elements(
    status: &mut dyn StatusFields,
    datatype: MPI_Datatype,
    count: i64,
) -> Result<()> {
    let bytes = datatype.get()?.datatype.bytes_in(length(count)?);
    let bytes =
        bytes.ok_or_else(|| error!(MPI_ERR_COUNT, "{count} elements do not fit in memory"))?;
    status.set(Field::Bytes, bytes as i64);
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

pub fn MPI_Type_free_keyval(key: Out<i32>) -> Result<()> {
    attribute::free_keyval::<Type>(key)
}

pub use MPI_Type_get_true_extent as MPI_Type_get_true_extent_x;
pub use {MPI_Get_elements as MPI_Get_elements_x, MPI_Type_size as MPI_Type_size_x};
pub use {
    MPI_Status_set_elements as MPI_Status_set_elements_x,
    MPI_Type_get_extent as MPI_Type_get_extent_x,
};
