//! Info objects: keys and values, in the order in which the keys were first set.

use std::os::unix::ffi::OsStringExt;

use parking_lot::Mutex;

use crate::args::null;
use crate::prelude::*;

pub type MPI_Info = Handle<Info>;

predefined! { MPI_Info: MPI_INFO_NULL MPI_INFO_ENV }

/// The largest `MPI_MAX_INFO_KEY` and `MPI_MAX_INFO_VAL` of any ABI.
const MAX_KEY: usize = 256;
const MAX_VALUE: usize = 1024;

/// The object behind `MPI_Info`. Keys and values are bytes, as C strings are.
#[derive(Default)]
pub struct Info(Mutex<Vec<(Vec<u8>, Vec<u8>)>>);

impl Object for Info {
    const KIND: Kind = Kind::Info;

    fn predefined(handle: MPI_Info) -> Option<Self> {
        (handle == MPI_INFO_ENV).then(|| Self::environment(Vec::new()))
    }
}

impl MPI_Info {
    /// A copy of the object. The null handle stands for an empty one.
    pub fn contents(self) -> Result<Info> {
        Ok(if self == MPI_INFO_NULL { Info::default() } else { self.get()?.clone() })
    }
}

impl Info {
    /// The value without the spaces around it.
    pub fn get(&self, key: &str) -> Option<String> {
        self.bytes(key.as_bytes()).map(|value| String::from_utf8_lossy(&value).trim().into())
    }

    /// The value, if it is `true` or `false`.
    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.to_ascii_lowercase().parse().ok()
    }

    pub fn set(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (key, value) = (key.as_ref(), value.as_ref().to_vec());
        let mut entries = self.0.lock();
        match entries.iter_mut().find(|entry| entry.0 == key) {
            Some(entry) => entry.1 = value,
            None => entries.push((key.to_vec(), value)),
        }
    }

    fn bytes(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.lock().iter().find(|entry| entry.0 == key).map(|entry| entry.1.clone())
    }

    /// How the process was started. With no `arguments`, it takes the process's own.
    fn environment(mut arguments: Vec<Vec<u8>>) -> Self {
        if arguments.is_empty() {
            arguments.extend(std::env::args_os().map(OsStringExt::into_vec));
        }
        let system = rustix::system::uname();
        let folder = std::env::current_dir().unwrap_or_default().into_os_string().into_vec();
        let (command, rest) = arguments.split_at(arguments.len().min(1));
        let entries: [(_, &[u8]); _] = [
            ("command", &command.concat()),
            ("argv", &rest.join(&b' ')),
            ("host", system.nodename().to_bytes()),
            ("arch", system.machine().to_bytes()),
            ("wdir", &folder),
        ];
        let fits = |value: &[u8]| (1..=MAX_VALUE).contains(&value.len());
        entries.into_iter().filter(|(_, value)| fits(value)).collect()
    }
}

impl Clone for Info {
    fn clone(&self) -> Self {
        Self(self.0.lock().clone().into())
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let info = Self::default();
        entries.into_iter().for_each(|(key, value)| info.set(key, value));
        info
    }
}

fn checked_key(key: &CStr) -> Result<&[u8]> {
    let (len, limit) = (key.count_bytes(), MAX_KEY - 1);
    ensure!(
        (1..=limit).contains(&len),
        MPI_ERR_INFO_KEY,
        "a key has 1 to {limit} bytes, not {len}"
    );
    Ok(key.to_bytes())
}

/// The value, with `flag` set to say whether there is one.
fn look_up(info: MPI_Info, key: &CStr, flag: Out<i32>) -> Result<Option<Vec<u8>>> {
    let value = info.get()?.bytes(checked_key(key)?);
    flag.set(value.is_some().into());
    Ok(value)
}

pub fn MPI_Info_create(info: Out<MPI_Info>) -> Result<()> {
    info.set(Handle::new(Info::default())?);
    Ok(())
}

pub fn MPI_Info_create_env(
    argc: i32,
    argv: Option<Array<Option<&'static CStr>>>,
    info: Out<MPI_Info>,
) -> Result<()> {
    let given = argv.map_or(Ok(Vec::new()), |argv| argv.read(argc.max(0) as usize))?;
    let arguments = given.iter().map(|it| Ok(it.ok_or_else(|| null("argv"))?.to_bytes().to_vec()));
    let arguments = arguments.collect::<Result<_>>()?;
    info.set(Handle::new(Info::environment(arguments))?);
    Ok(())
}

pub fn MPI_Info_dup(info: MPI_Info, duplicate: Out<MPI_Info>) -> Result<()> {
    duplicate.set(Handle::new(info.get()?.clone())?);
    Ok(())
}

pub fn MPI_Info_free(info: Out<MPI_Info>) -> Result<()> {
    info.free().map(drop)
}

pub fn MPI_Info_set(info: MPI_Info, key: &CStr, value: &CStr) -> Result<()> {
    let (info, key, len) = (info.get()?, checked_key(key)?, value.count_bytes());
    ensure!(
        len <= MAX_VALUE,
        MPI_ERR_INFO_VALUE,
        "a value has at most {MAX_VALUE} bytes, not {len}"
    );
    info.set(key, value.to_bytes());
    Ok(())
}

pub fn MPI_Info_delete(info: MPI_Info, key: &CStr) -> Result<()> {
    let (mut entries, wanted) = (info.get()?.0.lock(), checked_key(key)?);
    let index = entries.iter().position(|entry| entry.0 == wanted);
    entries.remove(index.ok_or_else(|| error!(MPI_ERR_INFO_NOKEY, "{key:?} is not set"))?);
    Ok(())
}

pub fn MPI_Info_get_nkeys(info: MPI_Info, count: Out<i32>) -> Result<()> {
    count.set(info.get()?.0.lock().len() as i32);
    Ok(())
}

pub fn MPI_Info_get_nthkey(info: MPI_Info, n: i32, key: Text) -> Result<()> {
    let entries = info.get()?.0.lock();
    let missing = || error!(MPI_ERR_ARG, "there is no key {n} among {}", entries.len());
    key.write(&entries.get(n as usize).ok_or_else(missing)?.0).map(drop)
}

pub fn MPI_Info_get_string(
    info: MPI_Info,
    key: &CStr,
    capacity: Out<i32>,
    value: Text,
    flag: Out<i32>,
) -> Result<()> {
    ensure!(capacity.get() >= 0, MPI_ERR_ARG, "the length {} is negative", capacity.get());
    if let Some(found) = look_up(info, key, flag)? {
        value.with_capacity(capacity.get()).write(&found)?;
        capacity.set(found.len() as i32 + 1);
    }
    Ok(())
}

pub fn MPI_Info_get(
    info: MPI_Info,
    key: &CStr,
    max_len: i32,
    value: Text,
    flag: Out<i32>,
) -> Result<()> {
    ensure!(max_len >= 0, MPI_ERR_ARG, "the length {max_len} is negative");
    if let Some(found) = look_up(info, key, flag)? {
        value.with_capacity(max_len.saturating_add(1)).write(found)?;
    }
    Ok(())
}

pub fn MPI_Info_get_valuelen(
    info: MPI_Info,
    key: &CStr,
    len: Out<i32>,
    flag: Out<i32>,
) -> Result<()> {
    if let Some(found) = look_up(info, key, flag)? {
        len.set(found.len() as i32);
    }
    Ok(())
}
