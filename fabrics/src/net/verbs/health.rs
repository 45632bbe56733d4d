//! What a device's asynchronous events say of a rank's port.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use farside_core::{Result, error};
use parking_lot::Mutex;

use super::port::Port;
use super::sys::{self, Events};
use crate::Job;

/// How long a link may be down. Connections repeat their packets for as long.
const GRACE: Duration = Duration::from_secs(7);

pub(super) struct Health {
    events: Events,
    down_since: Mutex<Option<Instant>>,
}

impl Health {
    pub(super) fn new(port: &Port) -> Result<Self> {
        let events = port.context.events();
        let events =
            events.map_err(|cause| error!(Other, "cannot watch {}: {cause}", port.name))?;
        Ok(Self { events, down_since: Mutex::default() })
    }

    /// Becomes readable when [`Self::check`] has news.
    pub(super) fn descriptor(&self) -> RawFd {
        self.events.descriptor()
    }

    /// Reads the events, and says what has made the port useless, if anything has. A failure of one
    /// connection is left to that connection's completions.
    pub(super) fn check(&self, job: &Job, port: &Port) -> Result<(), &'static str> {
        let mut down_since = self.down_since.lock();
        while let Some((event, number)) = self.events.next() {
            let is_ours = number == port.number.into();
            match event {
                sys::IBV_EVENT_DEVICE_FATAL => return Err("its device has had a fatal error"),
                sys::IBV_EVENT_CQ_ERR => return Err("a completion queue has broken"),
                sys::IBV_EVENT_SRQ_ERR => return Err("the receive queue has broken"),
                sys::IBV_EVENT_PORT_ERR if is_ours => {
                    crate::log!(job, Warn, Connection, "the link of {} is down", port.name);
                    down_since.get_or_insert_with(Instant::now);
                }
                sys::IBV_EVENT_PORT_ACTIVE if is_ours => *down_since = None,
                _ => {}
            }
        }
        match down_since.take_if(|since| since.elapsed() >= GRACE) {
            Some(_) => Err("its link is down; check its cable and its switch"),
            None => Ok(()),
        }
    }
}
