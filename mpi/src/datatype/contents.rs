//! The arguments that a datatype was made from, kept for the decoding calls.

use farside_core::datatype::Datatype;
use smallvec::SmallVec;

use super::{MPI_Datatype, Type};
use crate::prelude::*;

/// A constructor and its arguments, sorted into the lists that `MPI_Type_get_contents` returns.
pub struct Contents {
    pub(super) combiner: i32,
    /// Whether the constructor was a `_c` form, whose counts and addresses are all large counts.
    pub(super) large: bool,
    pub(super) integers: SmallVec<[i32; 4]>,
    pub(super) addresses: SmallVec<[isize; 2]>,
    pub(super) large_counts: Vec<i64>,
    pub(super) types: SmallVec<[OldType; 1]>,
}

/// An old type, without the name and attributes of its handle, which may be freed.
#[derive(Clone)]
pub(crate) enum OldType {
    Predefined(MPI_Datatype),
    Derived(Datatype, Arc<Contents>),
}

impl OldType {
    #[inline(always)]
    pub fn of(handle: MPI_Datatype) -> Result<Self> {
        let Type { datatype, contents, .. } = handle.get()?;
        Ok(match handle.is_predefined() {
            true => Self::Predefined(handle),
            false => Self::Derived(datatype.clone(), contents.clone()),
        })
    }

    /// A handle for the program, which must free it unless it is predefined.
    pub fn export(&self) -> Result<MPI_Datatype> {
        match self {
            Self::Predefined(handle) => Ok(*handle),
            Self::Derived(datatype, contents) => {
                Handle::new(Type::new(datatype.clone(), contents.clone(), true))
            }
        }
    }
}

impl Contents {
    #[inline(always)]
    pub fn new(combiner: i32, large: bool) -> Self {
        let (integers, addresses, large_counts, types) = Default::default();
        Self { combiner, large, integers, addresses, large_counts, types }
    }

    #[inline(always)]
    pub fn integers(mut self, values: &[i32]) -> Self {
        self.integers.extend_from_slice(values);
        self
    }

    #[inline(always)]
    pub fn counts(mut self, values: &[i64]) -> Self {
        match self.large {
            true => self.large_counts.extend(values),
            false => self.integers.extend(values.iter().map(|&value| value as i32)),
        }
        self
    }

    #[inline(always)]
    pub fn addresses(mut self, values: &[i64]) -> Self {
        match self.large {
            true => self.large_counts.extend(values),
            false => self.addresses.extend(values.iter().map(|&value| value as isize)),
        }
        self
    }

    #[inline(always)]
    pub fn types(mut self, handles: &[MPI_Datatype]) -> Result<Self> {
        for &handle in handles {
            self.types.push(OldType::of(handle)?);
        }
        Ok(self)
    }

    /// The lengths of the lists of integers, addresses, large counts and types.
    fn lengths(&self) -> [i64; 4] {
        [self.integers.len(), self.addresses.len(), self.large_counts.len(), self.types.len()]
            .map(|len| len as i64)
    }

    /// The contents, if the calls that have no large counts can describe it.
    fn narrow<'call>(datatype: MPI_Datatype) -> Result<&'call Self> {
        let contents = &*datatype.get()?.contents;
        ensure!(
            !contents.large && contents.lengths().iter().all(|&len| len <= i32::MAX.into()),
            MPI_ERR_TYPE,
            "the datatype was made with large counts, so only the `_c` form can decode it"
        );
        Ok(contents)
    }

    fn write(
        &self,
        room: [i64; 4],
        integers: ArrayMut<i32>,
        addresses: ArrayMut<isize>,
        large_counts: Option<ArrayMut<i64>>,
        types: ArrayMut<MPI_Datatype>,
        abi: &Abi,
    ) -> Result<()> {
        ensure!(self.combiner != MPI_COMBINER_NAMED, MPI_ERR_TYPE, "a named type has no contents");
        let lists = ["integers", "addresses", "large counts", "datatypes"];
        for ((list, len), room) in lists.into_iter().zip(self.lengths()).zip(room) {
            ensure!(len <= room, MPI_ERR_ARG, "there are {len} {list}, but room for {room}");
        }
        // These list displacements, which may have any value. The others list counts and symbols.
        let is_literal = (MPI_COMBINER_CONTIGUOUS..=MPI_COMBINER_STRUCT).contains(&self.combiner);
        let encode = |&value: &i32| if is_literal { value } else { (abi.encode)(value) };
        integers.write(&Vec::from_iter(self.integers.iter().map(encode)))?;
        addresses.write(&self.addresses)?;
        if let Some(large_counts) = large_counts {
            large_counts.write(&self.large_counts)?;
        }
        for (index, old) in self.types.iter().enumerate() {
            types.at(index)?.set(old.export()?);
        }
        Ok(())
    }
}

/// Without recursion, since types nest thousands deep.
impl Drop for Contents {
    fn drop(&mut self) {
        while let Some(old) = self.types.pop() {
            if let OldType::Derived(_, contents) = old
                && let Some(mut orphan) = Arc::into_inner(contents)
            {
                self.types.append(&mut orphan.types);
            }
        }
    }
}

pub fn MPI_Type_get_envelope(
    datatype: MPI_Datatype,
    integers: Out<i32>,
    addresses: Out<i32>,
    types: Out<i32>,
    combiner: Out<i32>,
) -> Result<()> {
    let contents = Contents::narrow(datatype)?;
    integers.set(contents.integers.len() as i32);
    addresses.set(contents.addresses.len() as i32);
    types.set(contents.types.len() as i32);
    combiner.set(contents.combiner);
    Ok(())
}

pub fn MPI_Type_get_envelope_c(
    datatype: MPI_Datatype,
    integers: Out<i64>,
    addresses: Out<i64>,
    large_counts: Out<i64>,
    types: Out<i64>,
    combiner: Out<i32>,
) -> Result<()> {
    let contents = &datatype.get()?.contents;
    for (out, len) in [integers, addresses, large_counts, types].into_iter().zip(contents.lengths())
    {
        out.set(len);
    }
    combiner.set(contents.combiner);
    Ok(())
}

pub fn MPI_Type_get_contents(
    datatype: MPI_Datatype,
    max_integers: i32,
    max_addresses: i32,
    max_types: i32,
    integers: ArrayMut<i32>,
    addresses: ArrayMut<isize>,
    types: ArrayMut<MPI_Datatype>,
    abi: &Abi,
) -> Result<()> {
    let room = [max_integers, max_addresses, 0, max_types].map(i64::from);
    Contents::narrow(datatype)?.write(room, integers, addresses, None, types, abi)
}

pub fn MPI_Type_get_contents_c(
    datatype: MPI_Datatype,
    max_integers: i64,
    max_addresses: i64,
    max_large_counts: i64,
    max_types: i64,
    integers: ArrayMut<i32>,
    addresses: ArrayMut<isize>,
    large_counts: ArrayMut<i64>,
    types: ArrayMut<MPI_Datatype>,
    abi: &Abi,
) -> Result<()> {
    let room = [max_integers, max_addresses, max_large_counts, max_types];
    datatype.get()?.contents.write(room, integers, addresses, Some(large_counts), types, abi)
}
