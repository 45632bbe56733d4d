//! What the program attaches to communicators, windows and datatypes: attributes and a name.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicI32;
use std::sync::{OnceLock, Weak};

use parking_lot::{Mutex, MutexGuard};

use crate::prelude::*;

/// An attribute's value. Each language may read what another has set, so it keeps its type.
#[derive(Clone)]
pub enum Attribute {
    /// C reads it as it is.
    Address(usize),
    /// C reads a pointer to the integer, which stays where it is for as long as the attribute lasts.
    Int(Arc<i32>),
    Aint(Arc<isize>),
    /// An `int` that may be a symbol.
    Constant(i32),
    /// An `int` that the library keeps up to date, in the caller's numbering.
    Variable(&'static AtomicI32),
}

/// The program's callbacks take the object, the key, the key's extra state and the value. This one
/// returns the duplicate's value, if it is to have one.
pub type CopyFn<T> =
    Box<dyn Fn(Handle<T>, i32, usize, &Attribute) -> Result<Option<Attribute>> + Send + Sync>;
pub type DeleteFn<T> = Box<dyn Fn(Handle<T>, i32, usize, &Attribute) -> Result<()> + Send + Sync>;

/// An object that has attributes.
pub trait HasAttributes: Object {
    fn attributes(&self) -> &Attributes<Self>;

    /// The value under one of the standard's own keys, if `key` is one for this kind of object.
    fn builtin(&self, _key: i32, _abi: &Abi) -> Option<Option<Attribute>> {
        None
    }
}

/// A key for objects of type `T`. It lives until it is freed and no attribute uses it.
struct Keyval<T> {
    id: i32,
    copy: Option<CopyFn<T>>,
    delete: Option<DeleteFn<T>>,
    extra_state: usize,
}

struct Keyvals {
    last_id: i32,
    alive: BTreeMap<i32, Weak<dyn Any + Send + Sync>>,
    /// Those that the program has not freed.
    owned: BTreeMap<i32, Arc<dyn Any + Send + Sync>>,
}

/// Ids start at 1024, clear of the predefined keys of every ABI.
static KEYVALS: Mutex<Keyvals> =
    Mutex::new(Keyvals { last_id: 1023, alive: BTreeMap::new(), owned: BTreeMap::new() });

impl<T: Object> Keyval<T> {
    fn find(id: i32) -> Result<Arc<Self>> {
        let keyval = KEYVALS.lock().alive.get(&id).and_then(Weak::upgrade);
        keyval.and_then(|keyval| keyval.downcast().ok()).ok_or_else(|| {
            error!(
                MPI_ERR_KEYVAL,
                "{} is not a key that was created for a {}",
                shown(id),
                T::KIND.noun()
            )
        })
    }
}

impl<T> Drop for Keyval<T> {
    fn drop(&mut self) {
        KEYVALS.lock().alive.remove(&self.id);
    }
}

/// One object's name and attributes. Callbacks run with no lock held, since they may call MPI.
pub struct Attributes<T>(OnceLock<Box<Attached<T>>>);

/// Most datatypes never have any, and are made and freed often.
struct Attached<T> {
    name: Mutex<Vec<u8>>,
    values: Mutex<Values<T>>,
}

struct Values<T> {
    /// By serial numbers, in the order in which they were set.
    in_order: BTreeMap<u64, (Arc<Keyval<T>>, Attribute)>,
    serials_by_key: BTreeMap<i32, u64>,
}

impl<T> Values<T> {
    fn push(&mut self, keyval: Arc<Keyval<T>>, value: Attribute) {
        self.remove(keyval.id);
        let serial = self.in_order.last_key_value().map_or(0, |(last, _)| last + 1);
        self.serials_by_key.insert(keyval.id, serial);
        self.in_order.insert(serial, (keyval, value));
    }

    fn remove(&mut self, id: i32) {
        self.serials_by_key.remove(&id).inspect(|serial| _ = self.in_order.remove(serial));
    }
}

impl<T> Default for Attributes<T> {
    #[inline]
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Attributes<T> {
    pub fn named(name: &str) -> Self {
        let this = Self::default();
        if !name.is_empty() {
            *this.attached().name.lock() = name.into();
        }
        this
    }

    fn attached(&self) -> &Attached<T> {
        let values = || Values { in_order: BTreeMap::new(), serials_by_key: BTreeMap::new() };
        self.0
            .get_or_init(|| Box::new(Attached { name: Mutex::default(), values: values().into() }))
    }

    /// The values, unless there never were any.
    #[inline]
    fn values(&self) -> Option<MutexGuard<'_, Values<T>>> {
        Some(self.0.get()?.values.lock())
    }
}

impl<T: HasAttributes> Attributes<T> {
    fn value(&self, id: i32) -> Option<Attribute> {
        let values = self.values()?;
        Some(values.in_order[values.serials_by_key.get(&id)?].1.clone())
    }

    fn delete(&self, owner: Handle<T>, keyval: &Keyval<T>) -> Result<()> {
        if let Some(value) = self.value(keyval.id) {
            if let Some(delete) = &keyval.delete {
                delete(owner, keyval.id, keyval.extra_state, &value)?;
            }
            self.attached().values.lock().remove(keyval.id);
        }
        Ok(())
    }
}

/// Runs the copy callbacks for a duplicate. If one fails, what was copied is deleted again.
pub(crate) fn copy_all<T: HasAttributes>(original: Handle<T>, duplicate: Handle<T>) -> Result<()> {
    let values = original.get()?.attributes().values().map(|it| it.in_order.clone());
    let copies = duplicate.get()?.attributes();
    for (keyval, value) in values.into_iter().flat_map(BTreeMap::into_values) {
        let Some(copy) = &keyval.copy else { continue };
        match copy(original, keyval.id, keyval.extra_state, &value) {
            Ok(Some(copy)) => copies.attached().values.lock().push(keyval, copy),
            Ok(None) => {}
            Err(error) => {
                // The first failure is the one to report.
                let _ = delete_all(duplicate);
                return Err(error);
            }
        }
    }
    Ok(())
}

/// Runs the delete callbacks, newest first, before `owner` is freed. It stops at one that fails.
pub(crate) fn delete_all<T: HasAttributes>(owner: Handle<T>) -> Result<()> {
    let attributes = owner.get()?.attributes();
    let newest =
        || attributes.values()?.in_order.values().next_back().map(|(keyval, _)| keyval.clone());
    while let Some(keyval) = newest() {
        attributes.delete(owner, &keyval)?;
    }
    Ok(())
}

pub fn create_keyval<T: Object>(
    copy: Option<CopyFn<T>>,
    delete: Option<DeleteFn<T>>,
    key: Out<i32>,
    extra_state: usize,
) -> Result<()> {
    let mut keyvals = KEYVALS.lock();
    let id = keyvals.last_id.checked_add(1);
    let id = id.ok_or_else(|| error!(MPI_ERR_NO_MEM, "all attribute keys are used up"))?;
    let keyval: Arc<dyn Any + Send + Sync> = Arc::new(Keyval { id, copy, delete, extra_state });
    keyvals.last_id = id;
    keyvals.alive.insert(id, Arc::downgrade(&keyval));
    keyvals.owned.insert(id, keyval);
    key.set(id);
    Ok(())
}

pub(crate) fn free_keyval<T: Object>(key: Out<i32>) -> Result<()> {
    // This reference outlives the lock, which dropping the last one takes.
    let keyval = Keyval::<T>::find(key.get())?;
    // Delete callbacks often free their key, so freeing one that attributes keep alive is harmless.
    KEYVALS.lock().owned.remove(&keyval.id);
    key.set(MPI_KEYVAL_INVALID);
    Ok(())
}

pub fn set_attr<T: HasAttributes>(owner: Handle<T>, key: i32, value: Attribute) -> Result<()> {
    let (attributes, keyval) = (owner.get()?.attributes(), Keyval::find(key)?);
    attributes.delete(owner, &keyval)?;
    attributes.attached().values.lock().push(keyval, value);
    Ok(())
}

pub fn get_attr<T: HasAttributes>(
    owner: Handle<T>,
    key: i32,
    value: Out<Attribute>,
    flag: Out<i32>,
    abi: &Abi,
) -> Result<()> {
    let owner = owner.get()?;
    let stored = || owner.attributes().value(key).map(Some);
    let found = match owner.builtin(key, abi).or_else(stored) {
        Some(found) => found,
        None => Keyval::<T>::find(key).map(|_| None)?,
    };
    flag.set(found.is_some().into());
    if let Some(found) = found {
        value.set(found);
    }
    Ok(())
}

pub fn delete_attr<T: HasAttributes>(owner: Handle<T>, key: i32) -> Result<()> {
    owner.get()?.attributes().delete(owner, &*Keyval::find(key)?)
}

pub fn set_name<T: HasAttributes>(owner: Handle<T>, name: &CStr) -> Result<()> {
    *owner.get()?.attributes().attached().name.lock() = name.to_bytes().trim_ascii_end().into();
    Ok(())
}

pub fn get_name<T: HasAttributes>(owner: Handle<T>, name: Text, len: Out<i32>) -> Result<()> {
    let text = match T::KIND {
        _ if owner != Handle::NULL => owner.get()?.attributes().attached().name.lock().clone(),
        kind => format!("MPI_{kind:?}_NULL").to_uppercase().into(),
    };
    len.set(name.write(text)?);
    Ok(())
}

pub use create_keyval as MPI_Keyval_create;
pub use get_name as MPI_Win_get_name;
pub use {create_keyval as MPI_Comm_create_keyval, delete_attr as MPI_Comm_delete_attr};
pub use {create_keyval as MPI_Type_create_keyval, delete_attr as MPI_Type_delete_attr};
pub use {create_keyval as MPI_Win_create_keyval, delete_attr as MPI_Win_delete_attr};
pub use {delete_attr as MPI_Attr_delete, get_attr as MPI_Attr_get, set_attr as MPI_Attr_put};
pub use {get_attr as MPI_Comm_get_attr, set_attr as MPI_Comm_set_attr};
pub use {get_attr as MPI_Type_get_attr, set_attr as MPI_Type_set_attr};
pub use {get_attr as MPI_Win_get_attr, set_attr as MPI_Win_set_attr};
pub use {get_name as MPI_Comm_get_name, set_name as MPI_Comm_set_name};
pub use {get_name as MPI_Type_get_name, set_name as MPI_Type_set_name};
