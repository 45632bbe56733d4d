//! What an executable or a library asks of the loader.

use std::fs::File;
use std::path::Path;

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, STB_WEAK};
use elf::endian::AnyEndian;

use crate::Result;

#[derive(Default)]
pub struct Object {
    pub needed: Vec<String>,
    /// Whether it has a search path that outranks `LD_LIBRARY_PATH`.
    pub has_rpath: bool,
    /// The symbols with MPI or SHMEM in their names that it cannot do without.
    pub imports: Vec<String>,
}

impl Object {
    pub fn read(path: &Path) -> Result<Self> {
        let mut file = ElfStream::<AnyEndian, _>::open_stream(File::open(path)?)?;
        let entries = Vec::from_iter(file.dynamic()?.into_iter().flatten());
        let Some((symbols, strings)) = file.dynamic_symbol_table()? else {
            return Ok(Self::default());
        };
        let tagged = |tag| entries.iter().filter(move |entry| entry.d_tag == tag);
        let needed = tagged(DT_NEEDED).map(|entry| strings.get(entry.d_val() as usize));
        let required = symbols.iter().filter(|it| it.is_undefined() && it.st_bind() != STB_WEAK);
        let names = required.filter_map(|symbol| strings.get(symbol.st_name as usize).ok());
        let is_ours = |name: &&str| ["MPI", "mpi", "shmem"].iter().any(|it| name.contains(it));
        Ok(Self {
            needed: needed.map(|name| Ok(name?.into())).collect::<Result<_>>()?,
            has_rpath: tagged(DT_RPATH).count() > 0 && tagged(DT_RUNPATH).count() == 0,
            imports: names.filter(is_ours).map(Into::into).collect(),
        })
    }
}
