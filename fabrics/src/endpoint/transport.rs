//! A fabric, with what the whole job can rely on it for.

use std::sync::Arc;

use super::frame::{Frame, Header, MAX_PACKET};
use crate::contract::{Capabilities, Fabric};

pub(super) struct Transport {
    pub(super) fabric: Arc<dyn Fabric>,
    pub(super) capabilities: Capabilities,
    /// Shared memory refuses a packet that the receiver has no room for. A network does not, so
    /// there senders need credit.
    pub(super) is_network: bool,
}

impl Transport {
    pub(super) fn new(
        fabric: Arc<dyn Fabric>,
        capabilities: Capabilities,
        is_network: bool,
    ) -> Self {
        let max_request = capabilities.max_request.min(MAX_PACKET);
        Self { fabric, capabilities: Capabilities { max_request, ..capabilities }, is_network }
    }

    /// The most bytes in the body of one frame.
    #[inline]
    pub(super) fn max_body(&self) -> usize {
        self.capabilities.max_request - size_of::<Header>() - size_of::<Frame>()
    }
}
