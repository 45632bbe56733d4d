//! What the program attaches to communicators, windows and datatypes: attributes and a name.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Weak;

use parking_lot::Mutex;

use super::comm::Comm;
use super::datatype::Type;
use super::prelude::*;
use super::window::Win;

type CopyFn<T> =
    unsafe extern "C" fn(Handle<T>, c_int, *mut u8, *mut u8, *mut u8, *mut c_int) -> c_int;
type DeleteFn<T> = unsafe extern "C" fn(Handle<T>, c_int, *mut u8, *mut u8) -> c_int;

/// An object that has attributes.
pub trait HasAttributes: Object {
    fn attributes(&self) -> &Attributes<Self>;

    /// The value under one of the standard's own keys, if `key` is one for this kind of object.
    fn builtin(&self, _key: c_int) -> Option<Option<*mut u8>> {
        None
    }
}

/// A key for objects of type `T`. It lives until it is freed and no attribute uses it.
struct Keyval<T> {
    id: c_int,
    copy: Callback<CopyFn<T>>,
    delete: Callback<DeleteFn<T>>,
    extra_state: usize,
}

struct Keyvals {
    last_id: c_int,
    alive: BTreeMap<c_int, Weak<dyn Any + Send + Sync>>,
    /// Those that the program has not freed.
    owned: BTreeMap<c_int, Arc<dyn Any + Send + Sync>>,
}

/// Ids start above the standard's own keys.
static KEYVALS: Mutex<Keyvals> =
    Mutex::new(Keyvals { last_id: 1023, alive: BTreeMap::new(), owned: BTreeMap::new() });

impl<T: Object> Keyval<T> {
    fn find(id: c_int) -> Result<Arc<Self>> {
        let keyval = KEYVALS.lock().alive.get(&id).and_then(Weak::upgrade);
        keyval.and_then(|keyval| keyval.downcast().ok()).ok_or_else(|| {
            error!(MPI_ERR_KEYVAL, "{id} is not a key that was created for a {}", T::KIND.noun())
        })
    }

    fn copy(&self, owner: Handle<T>, value: usize) -> Result<Option<usize>> {
        let Some(copy) = self.copy.function() else {
            return Ok(self.copy.is_dup().then_some(value));
        };
        let (mut copied, mut flag) = (0usize, 0);
        let (state, out) = (self.extra_state as *mut u8, (&raw mut copied).cast());
        // SAFETY: the program registered a function of this type.
        let code = unsafe { copy(owner, self.id, state, value as *mut u8, out, &mut flag) };
        Error::check_callback(code, "attribute copy")?;
        Ok((flag != 0).then_some(copied))
    }

    fn delete(&self, owner: Handle<T>, value: usize) -> Result<()> {
        let Some(delete) = self.delete.function() else { return Ok(()) };
        // SAFETY: the program registered a function of this type.
        let code = unsafe { delete(owner, self.id, value as *mut u8, self.extra_state as *mut u8) };
        Error::check_callback(code, "attribute delete")
    }
}

impl<T> Drop for Keyval<T> {
    fn drop(&mut self) {
        KEYVALS.lock().alive.remove(&self.id);
    }
}

/// One object's name and attributes. Callbacks run with no lock held, since they may call MPI.
pub struct Attributes<T> {
    name: Mutex<Vec<u8>>,
    /// In the order in which they were set.
    values: Mutex<Vec<(Arc<Keyval<T>>, usize)>>,
}

impl<T> Default for Attributes<T> {
    fn default() -> Self {
        Self::named("")
    }
}

impl<T> Attributes<T> {
    pub fn named(name: &str) -> Self {
        Self { name: Mutex::new(name.into()), values: Mutex::default() }
    }
}

impl<T: HasAttributes> Attributes<T> {
    fn value(&self, id: c_int) -> Option<usize> {
        self.values.lock().iter().find(|(keyval, _)| keyval.id == id).map(|&(_, value)| value)
    }

    fn delete(&self, owner: Handle<T>, keyval: &Keyval<T>) -> Result<()> {
        if let Some(value) = self.value(keyval.id) {
            keyval.delete(owner, value)?;
            self.values.lock().retain(|(other, _)| other.id != keyval.id);
        }
        Ok(())
    }
}

/// Runs the copy callbacks for a duplicate. If one fails, what was copied is deleted again.
pub fn copy_all<T: HasAttributes>(original: Handle<T>, duplicate: Handle<T>) -> Result<()> {
    let values = original.get()?.attributes().values.lock().clone();
    let copies = &duplicate.get()?.attributes().values;
    for (keyval, value) in values {
        match keyval.copy(original, value) {
            Ok(copy) => copies.lock().extend(copy.map(|copy| (keyval, copy))),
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
pub fn delete_all<T: HasAttributes>(owner: Handle<T>) -> Result<()> {
    let attributes = owner.get()?.attributes();
    let newest = || attributes.values.lock().last().map(|(keyval, _)| keyval.clone());
    while let Some(keyval) = newest() {
        attributes.delete(owner, &keyval)?;
    }
    Ok(())
}

pub fn create_keyval<T: Object>(
    copy: Callback<CopyFn<T>>,
    delete: Callback<DeleteFn<T>>,
    key: Out<c_int>,
    extra_state: *mut u8,
) -> Result<()> {
    let mut keyvals = KEYVALS.lock();
    let id = keyvals.last_id.checked_add(1);
    let id = id.ok_or_else(|| error!(MPI_ERR_NO_MEM, "all attribute keys are used up"))?;
    let keyval: Arc<dyn Any + Send + Sync> =
        Arc::new(Keyval { id, copy, delete, extra_state: extra_state as usize });
    keyvals.last_id = id;
    keyvals.alive.insert(id, Arc::downgrade(&keyval));
    keyvals.owned.insert(id, keyval);
    key.set(id);
    Ok(())
}

fn free_keyval<T: Object>(key: Out<c_int>) -> Result<()> {
    // This reference outlives the lock, which dropping the last one takes.
    let keyval = Keyval::<T>::find(key.get())?;
    // Delete callbacks often free their key, so freeing one that attributes keep alive is harmless.
    KEYVALS.lock().owned.remove(&keyval.id);
    key.set(MPI_KEYVAL_INVALID);
    Ok(())
}

pub fn MPI_Comm_free_keyval(key: Out<c_int>) -> Result<()> {
    free_keyval::<Comm>(key)
}

pub fn MPI_Type_free_keyval(key: Out<c_int>) -> Result<()> {
    free_keyval::<Type>(key)
}

pub fn MPI_Win_free_keyval(key: Out<c_int>) -> Result<()> {
    free_keyval::<Win>(key)
}

pub fn set<T: HasAttributes>(owner: Handle<T>, key: c_int, value: *mut u8) -> Result<()> {
    let (attributes, keyval) = (owner.get()?.attributes(), Keyval::find(key)?);
    attributes.delete(owner, &keyval)?;
    attributes.values.lock().push((keyval, value as usize));
    Ok(())
}

pub fn get<T: HasAttributes>(
    owner: Handle<T>,
    key: c_int,
    value: Out<*mut u8>,
    flag: Out<c_int>,
) -> Result<()> {
    let owner = owner.get()?;
    let stored = || owner.attributes().value(key).map(|value| Some(value as *mut u8));
    let found = match owner.builtin(key).or_else(stored) {
        Some(found) => found,
        None => Keyval::<T>::find(key).map(|_| None)?,
    };
    flag.set(found.is_some().into());
    found.into_iter().for_each(|found| value.set(found));
    Ok(())
}

pub fn delete<T: HasAttributes>(owner: Handle<T>, key: c_int) -> Result<()> {
    owner.get()?.attributes().delete(owner, &*Keyval::find(key)?)
}

pub fn set_name<T: HasAttributes>(owner: Handle<T>, name: &CStr) -> Result<()> {
    *owner.get()?.attributes().name.lock() = name.to_bytes().trim_ascii_end().into();
    Ok(())
}

pub fn get_name<T: HasAttributes>(owner: Handle<T>, name: Text, len: Out<c_int>) -> Result<()> {
    let text = match T::KIND {
        _ if owner != Handle::NULL => owner.get()?.attributes().name.lock().clone(),
        kind => format!("MPI_{kind:?}_NULL").to_uppercase().into(),
    };
    len.set(name.write(text, MPI_MAX_OBJECT_NAME)?);
    Ok(())
}

pub use get_name as MPI_Win_get_name;
pub use {MPI_Comm_free_keyval as MPI_Keyval_free, create_keyval as MPI_Keyval_create};
pub use {create_keyval as MPI_Comm_create_keyval, delete as MPI_Comm_delete_attr};
pub use {create_keyval as MPI_Type_create_keyval, delete as MPI_Type_delete_attr};
pub use {create_keyval as MPI_Win_create_keyval, delete as MPI_Win_delete_attr};
pub use {delete as MPI_Attr_delete, get as MPI_Attr_get, set as MPI_Attr_put};
pub use {get as MPI_Comm_get_attr, set as MPI_Comm_set_attr};
pub use {get as MPI_Type_get_attr, set as MPI_Type_set_attr};
pub use {get as MPI_Win_get_attr, set as MPI_Win_set_attr};
pub use {get_name as MPI_Comm_get_name, set_name as MPI_Comm_set_name};
pub use {get_name as MPI_Type_get_name, set_name as MPI_Type_set_name};
