//! Messages and collectives of values that serde can serialise.
//!
//! A value travels in postcard's format with a description of its shape, so that types which look at
//! their data before they choose a form, such as untagged enums, arrive intact.

use std::any::type_name;

use farside_core::{Result, ensure, error};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_describe::SelfDescribed;

use super::{Communicator, Envelope};

/// Values of any type that serde can serialise, with the feature `serde`. A rank whose value fails
/// to serialise still takes its part in a collective, and each rank that needs the value gets an
/// error. So does one that receives a struct with a `#[serde(flatten)]` field.
impl Communicator {
    /// Sends a value to the rank `to`. It may wait until that rank receives it.
    pub fn send_value(&self, value: &(impl Serialize + ?Sized), to: usize, tag: u32) -> Result<()> {
        self.send(&encode(value)?, to, tag)
    }

    /// Receives a value that [`Self::send_value`] has sent. The envelope's `len` counts its bytes.
    pub fn receive_value<V: DeserializeOwned>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(V, Envelope)> {
        let (bytes, envelope) = self.receive_vec(from, tag)?;
        Ok((decode(envelope.from, &bytes)?, envelope))
    }

    /// Gives every rank the value that `make` returns on the root, which alone calls it. Collective.
    pub fn broadcast_value<V: Serialize + DeserializeOwned>(
        &self,
        make: impl FnOnce() -> V,
        root: usize,
    ) -> Result<V> {
        let own = (self.rank() == root).then(make);
        let encoded = own.as_ref().map(encode).transpose();
        let mut len = [encoded.as_ref().map_or(0, |bytes| bytes.as_ref().map_or(0, Vec::len))];
        self.broadcast(&mut len, root)?;
        let mut bytes = encoded?.unwrap_or_else(|| vec![0; len[0]]);
        if !bytes.is_empty() {
            self.broadcast(&mut bytes, root)?;
        }
        own.map_or_else(|| decode(root, &bytes), Ok)
    }

    /// Gives the root each rank's value, in rank order, and the other ranks `None`. Collective.
    pub fn gather_values<V: Serialize + DeserializeOwned>(
        &self,
        value: &V,
        root: usize,
    ) -> Result<Option<Vec<V>>> {
        let encoded = encode(value);
        let parts = self.gather_uneven(encoded.as_deref().unwrap_or_default(), root)?;
        encoded.and(parts.map(decode_all).transpose())
    }

    /// Gives every rank each rank's value, in rank order. Collective.
    pub fn all_gather_values<V: Serialize + DeserializeOwned>(&self, value: &V) -> Result<Vec<V>> {
        let encoded = encode(value);
        let parts = self.all_gather_uneven(encoded.as_deref().unwrap_or_default())?;
        encoded.and(decode_all(parts))
    }
}

/// The result is never empty, so no bytes stand for a failure.
fn encode<V: Serialize + ?Sized>(value: &V) -> Result<Vec<u8>> {
    postcard::to_stdvec(&SelfDescribed(value))
        .map_err(|cause| error!(Type, "cannot serialise a {}: {cause}", type_name::<V>()))
}

fn decode<V: DeserializeOwned>(from: usize, bytes: &[u8]) -> Result<V> {
    ensure!(!bytes.is_empty(), Type, "rank {from} has sent no value");
    let refuse =
        |cause| error!(Type, "the value of rank {from} is no {}: {cause}", type_name::<V>());
    postcard::from_bytes(bytes).map(|SelfDescribed(value)| value).map_err(refuse)
}

fn decode_all<V: DeserializeOwned>(parts: Vec<Vec<u8>>) -> Result<Vec<V>> {
    parts.into_iter().enumerate().map(|(from, bytes)| decode(from, &bytes)).collect()
}
