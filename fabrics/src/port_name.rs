//! A port's name, as programs and launchers pass it on.

use std::fmt;
use std::net::SocketAddr;

/// All that a client needs to connect to a port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PortName {
    pub(crate) address: SocketAddr,
    pub(crate) secrets: [u128; 2],
}

impl PortName {
    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let (secrets, address) = text.trim().strip_prefix("farside:")?.split_once('@')?;
        let (first, second) = secrets.split_once('-')?;
        let secret = |text| u128::from_str_radix(text, 16).ok();
        Some(Self { address: address.parse().ok()?, secrets: [secret(first)?, secret(second)?] })
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, secrets: [first, second] } = self;
        write!(f, "farside:{first:032x}-{second:032x}@{address}")
    }
}
