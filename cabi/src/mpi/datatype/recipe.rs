//! The arguments that a datatype was made from, kept for the decoding calls.

use farside_core::datatype::Datatype;

use super::Type;
use crate::mpi::prelude::*;

/// A constructor and its arguments, sorted into the lists that `MPI_Type_get_contents` returns.
pub struct Recipe {
    combiner: c_int,
    /// Whether the constructor was a `_c` form, whose counts and addresses are all large counts.
    large: bool,
    integers: Vec<c_int>,
    addresses: Vec<isize>,
    large_counts: Vec<i64>,
    types: Vec<Ingredient>,
}

/// An old type, without the name and attributes of its handle, which may be freed.
enum Ingredient {
    Predefined(MPI_Datatype),
    Derived(Datatype, Arc<Recipe>),
}

impl Recipe {
    pub fn new(combiner: c_int, large: bool) -> Self {
        let (integers, addresses, large_counts, types) = Default::default();
        Self { combiner, large, integers, addresses, large_counts, types }
    }

    pub fn integers(mut self, values: &[c_int]) -> Self {
        self.integers.extend(values);
        self
    }

    pub fn counts(mut self, values: &[i64]) -> Self {
        match self.large {
            true => self.large_counts.extend(values),
            false => self.integers.extend(values.iter().map(|&value| value as c_int)),
        }
        self
    }

    pub fn addresses(mut self, values: &[i64]) -> Self {
        match self.large {
            true => self.large_counts.extend(values),
            false => self.addresses.extend(values.iter().map(|&value| value as isize)),
        }
        self
    }

    pub fn types(mut self, handles: &[MPI_Datatype]) -> Result<Self> {
        for &handle in handles {
            let Type { datatype, recipe, .. } = handle.get()?;
            self.types.push(match handle.is_predefined() {
                true => Ingredient::Predefined(handle),
                false => Ingredient::Derived(datatype.clone(), recipe.clone()),
            });
        }
        Ok(self)
    }

    /// The lengths of the lists of integers, addresses, large counts and types.
    fn lengths(&self) -> [i64; 4] {
        [self.integers.len(), self.addresses.len(), self.large_counts.len(), self.types.len()]
            .map(|len| len as i64)
    }

    /// The recipe, if the calls that have no large counts can describe it.
    fn narrow<'call>(datatype: MPI_Datatype) -> Result<&'call Self> {
        let recipe = &*datatype.get()?.recipe;
        ensure!(
            !recipe.large && recipe.lengths().iter().all(|&len| len <= c_int::MAX.into()),
            MPI_ERR_TYPE,
            "the datatype was made with large counts, so only the `_c` form can decode it"
        );
        Ok(recipe)
    }

    fn write(
        &self,
        room: [i64; 4],
        mut integers: ArrayMut<c_int>,
        mut addresses: ArrayMut<isize>,
        large_counts: Option<ArrayMut<i64>>,
        mut types: ArrayMut<MPI_Datatype>,
    ) -> Result<()> {
        ensure!(self.combiner != MPI_COMBINER_NAMED, MPI_ERR_TYPE, "a named type has no contents");
        let lists = ["integers", "addresses", "large counts", "datatypes"];
        for ((list, len), room) in lists.into_iter().zip(self.lengths()).zip(room) {
            ensure!(len <= room, MPI_ERR_ARG, "there are {len} {list}, but room for {room}");
        }
        integers.write(&self.integers)?;
        addresses.write(&self.addresses)?;
        if let Some(mut large_counts) = large_counts {
            large_counts.write(&self.large_counts)?;
        }
        for (slot, ingredient) in types.slice(self.types.len())?.iter_mut().zip(&self.types) {
            *slot = match ingredient {
                Ingredient::Predefined(handle) => *handle,
                Ingredient::Derived(datatype, recipe) => {
                    Handle::new(Type::new(datatype.clone(), recipe.clone(), true))?
                }
            };
        }
        Ok(())
    }
}

/// Without recursion, since types nest thousands deep.
impl Drop for Recipe {
    fn drop(&mut self) {
        while let Some(ingredient) = self.types.pop() {
            if let Ingredient::Derived(_, recipe) = ingredient
                && let Some(mut orphan) = Arc::into_inner(recipe)
            {
                self.types.append(&mut orphan.types);
            }
        }
    }
}

pub fn MPI_Type_get_envelope(
    datatype: MPI_Datatype,
    integers: Out<c_int>,
    addresses: Out<c_int>,
    types: Out<c_int>,
    combiner: Out<c_int>,
) -> Result<()> {
    let recipe = Recipe::narrow(datatype)?;
    integers.set(recipe.integers.len() as c_int);
    addresses.set(recipe.addresses.len() as c_int);
    types.set(recipe.types.len() as c_int);
    combiner.set(recipe.combiner);
    Ok(())
}

pub fn MPI_Type_get_envelope_c(
    datatype: MPI_Datatype,
    integers: Out<i64>,
    addresses: Out<i64>,
    large_counts: Out<i64>,
    types: Out<i64>,
    combiner: Out<c_int>,
) -> Result<()> {
    let recipe = &datatype.get()?.recipe;
    for (out, len) in [integers, addresses, large_counts, types].into_iter().zip(recipe.lengths()) {
        out.set(len);
    }
    combiner.set(recipe.combiner);
    Ok(())
}

pub fn MPI_Type_get_contents(
    datatype: MPI_Datatype,
    max_integers: c_int,
    max_addresses: c_int,
    max_types: c_int,
    integers: ArrayMut<c_int>,
    addresses: ArrayMut<isize>,
    types: ArrayMut<MPI_Datatype>,
) -> Result<()> {
    let room = [max_integers, max_addresses, 0, max_types].map(i64::from);
    Recipe::narrow(datatype)?.write(room, integers, addresses, None, types)
}

pub fn MPI_Type_get_contents_c(
    datatype: MPI_Datatype,
    max_integers: i64,
    max_addresses: i64,
    max_large_counts: i64,
    max_types: i64,
    integers: ArrayMut<c_int>,
    addresses: ArrayMut<isize>,
    large_counts: ArrayMut<i64>,
    types: ArrayMut<MPI_Datatype>,
) -> Result<()> {
    let room = [max_integers, max_addresses, max_large_counts, max_types];
    datatype.get()?.recipe.write(room, integers, addresses, Some(large_counts), types)
}
