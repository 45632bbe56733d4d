//! Data representations: how numbers are stored in a file.

use std::collections::BTreeMap;
use std::ffi::CString;

use farside_collectives::Buffer;
use farside_core::datatype::{Datatype, Element, Leaf};
use parking_lot::Mutex;

use crate::datatype::contents::OldType;
use crate::datatype::{MPI_Datatype, external};
use crate::prelude::*;

/// The program's conversion. It is given the items, their datatype, how many elements to convert,
/// their form in the file, the first one's position, and the extra state. It returns an error code.
pub type ConvertFn =
    Box<dyn Fn(*mut u8, MPI_Datatype, i32, *mut u8, i64, usize) -> i32 + Send + Sync>;
/// It stores a predefined datatype's extent in the file, is given the extra state, and returns an
/// error code.
pub type ExtentFn = Box<dyn Fn(MPI_Datatype, &mut isize, usize) -> i32 + Send + Sync>;

pub(super) struct Registered {
    name: CString,
    read: Option<ConvertFn>,
    write: Option<ConvertFn>,
    extent: ExtentFn,
    extra_state: usize,
}

static REGISTERED: Mutex<BTreeMap<CString, Arc<Registered>>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub(super) enum Representation {
    Native,
    /// The standard leaves it to us, and it is the same as `Native`.
    Internal,
    External32,
    Registered(Arc<Registered>),
}

impl Representation {
    pub fn named(name: &CStr) -> Result<Self> {
        // Other libraries take the standard's names in capitals too.
        let is_named = |it: &Self| it.name().to_bytes().eq_ignore_ascii_case(name.to_bytes());
        let standard = [Self::Native, Self::Internal, Self::External32].into_iter().find(is_named);
        standard.or_else(|| REGISTERED.lock().get(name).cloned().map(Self::Registered)).ok_or_else(
            || error!(MPI_ERR_UNSUPPORTED_DATAREP, "there is no data representation {name:?}"),
        )
    }

    pub fn name(&self) -> &CStr {
        match self {
            Self::Native => c"native",
            Self::Internal => c"internal",
            Self::External32 => c"external32",
            Self::Registered(registered) => &registered.name,
        }
    }

    /// The datatype as it lies in a file.
    pub fn in_file(&self, datatype: MPI_Datatype) -> Result<Datatype> {
        match self {
            Self::Native | Self::Internal => Ok(datatype.get()?.datatype.clone()),
            _ => OldType::of(datatype)?.rebuild(&mut |predefined| bytes(self.width(predefined)?)),
        }
    }

    /// The bytes of a predefined datatype in a file that is not native.
    fn width(&self, predefined: MPI_Datatype) -> Result<usize> {
        let Self::Registered(registered) = self else {
            return Ok(predefined.get()?.datatype.portable_size());
        };
        let mut extent = 0;
        let code = (registered.extent)(predefined, &mut extent, registered.extra_state);
        check(code, "file extent")?;
        ensure!(extent > 0, MPI_ERR_CONVERSION, "the file extent callback gave {extent} bytes");
        Ok(extent as usize)
    }

    /// What these items need on their way to a file or from it, if anything.
    pub fn conversion(
        &self,
        items: Buffer,
        handle: MPI_Datatype,
        writes: bool,
    ) -> Result<Option<Conversion>> {
        let is_bytes = items.datatype.element().is_some_and(|it| it.size() == 1);
        let (method, item_len) = match self {
            _ if items.is_empty() => return Ok(None),
            Self::External32 if !is_bytes => (Method::External32, items.datatype.portable_size()),
            Self::Registered(registered) if registered.function(writes).is_some() => {
                let (datatype, mut widths) = (OldType::of(handle)?, Vec::new());
                let in_file = datatype.rebuild(&mut |predefined| {
                    let (width, native) = (self.width(predefined)?, predefined.committed()?);
                    native.for_each_leaf(1, |leaf, _| {
                        if !widths.contains(&(leaf, width)) {
                            widths.push((leaf, width));
                        }
                    });
                    bytes(width)
                })?;
                let registered = registered.clone();
                (
                    Method::Callback(Callback { registered, handle, datatype, widths }),
                    in_file.size(),
                )
            }
            _ => return Ok(None),
        };
        let (len, mut room) = (item_len.saturating_mul(items.count), Vec::new());
        room.try_reserve_exact(len)
            .map_err(|_| error!(MPI_ERR_NO_MEM, "cannot allocate {len} bytes to convert data"))?;
        room.resize(len, 0);
        Ok(Some(Conversion { method, room }))
    }
}

impl Registered {
    fn function(&self, writes: bool) -> Option<&ConvertFn> {
        if writes { self.write.as_ref() } else { self.read.as_ref() }
    }
}

fn bytes(len: usize) -> Result<Datatype> {
    Ok(Datatype::contiguous(len, Datatype::of(Element::U8))?)
}

fn check(code: i32, callback: &str) -> Result<()> {
    Error::check_callback(code, callback).map_err(|error| error.with_code(MPI_ERR_CONVERSION))
}

/// The form that one call's items have in the file, and the way there and back.
pub(super) struct Conversion {
    method: Method,
    room: Vec<u8>,
}

enum Method {
    External32,
    Callback(Callback),
}

impl Conversion {
    /// The items as the file has them.
    pub fn converted(&mut self) -> Buffer<'static> {
        Buffer::bytes(self.room.as_mut_ptr(), self.room.len())
    }

    /// # Safety
    /// The items are those that it was made for, and readable.
    pub unsafe fn encode(&mut self, items: Buffer) -> Result<()> {
        let room = self.converted();
        match &self.method {
            // SAFETY: the caller's promise, and the room was measured for these items.
            Method::External32 => unsafe { external::encode(items, room.base) },
            Method::Callback(callback) => _ = callback.convert(items, room, true)?,
        }
        Ok(())
    }

    /// Converts the whole numbers among the first `len` bytes, and returns the items' bytes filled.
    ///
    /// # Safety
    /// The items are those that it was made for, and writable.
    pub unsafe fn decode(&mut self, items: Buffer, len: usize) -> Result<usize> {
        let room = self.converted().part(0..len);
        match &self.method {
            // SAFETY: the caller's promise, and the room has `len` bytes.
            Method::External32 => Ok(unsafe { external::decode(items, room.base, len) }),
            Method::Callback(callback) => callback.convert(items, room, false),
        }
    }
}

struct Callback {
    registered: Arc<Registered>,
    handle: MPI_Datatype,
    /// The same, in case the program frees the handle before a nonblocking read ends.
    datatype: OldType,
    /// The bytes in the file of each kind of element.
    widths: Vec<(Leaf, usize)>,
}

impl Callback {
    /// Converts as many elements as `room` holds, and returns their bytes in memory.
    fn convert(&self, items: Buffer, room: Buffer, writes: bool) -> Result<usize> {
        const MOST: usize = i32::MAX as usize;
        // How many elements each call converts, and where in the room they begin.
        let mut calls = vec![(0, 0)];
        let (mut in_memory, mut in_file) = (0, 0);
        items.datatype.for_each_leaf(items.count, |leaf, count| {
            let width = self.widths.iter().find(|it| it.0 == leaf).expect("it was measured").1;
            let (mut at, mut left) =
                (in_file, count.min(room.count.saturating_sub(in_file) / width));
            in_memory += left * leaf.element.size();
            in_file += count * width;
            while left > 0 {
                match calls.last_mut() {
                    Some((elements, _)) if *elements < MOST => {
                        let more = left.min(MOST - *elements);
                        (*elements, left, at) = (*elements + more, left - more, at + more * width);
                    }
                    _ => calls.push((0, at)),
                }
            }
        });

        let function = self.registered.function(writes).expect("there is something to convert");
        let handle = self.handle.get().map(|_| self.handle).or_else(|_| self.datatype.export())?;
        let result = calls.iter().enumerate().try_for_each(|(index, &(elements, at))| {
            let (bytes, position) = (room.base.wrapping_add(at), (index * MOST) as i64);
            let state = self.registered.extra_state;
            check(
                function(items.base, handle, elements as i32, bytes, position, state),
                "conversion",
            )
        });
        if handle != self.handle {
            handle.remove()?;
        }
        result.map(|()| in_memory)
    }
}

pub fn MPI_Register_datarep(
    name: &CStr,
    read: Option<ConvertFn>,
    write: Option<ConvertFn>,
    extent: Option<ExtentFn>,
    extra_state: usize,
) -> Result<()> {
    /// The least `MPI_MAX_DATAREP_STRING` of any ABI.
    const MAX_NAME: usize = 128;
    let (extent, len) = (extent.ok_or_else(Error::null_function)?, name.count_bytes());
    ensure!((1..MAX_NAME).contains(&len), MPI_ERR_ARG, "a name has 1 to 127 bytes, not {len}");
    ensure!(
        Representation::named(name).is_err(),
        MPI_ERR_DUP_DATAREP,
        "{name:?} is already defined"
    );
    let registered = Registered { name: name.into(), read, write, extent, extra_state };
    REGISTERED.lock().insert(name.into(), Arc::new(registered));
    Ok(())
}

pub use MPI_Register_datarep as MPI_Register_datarep_c;
