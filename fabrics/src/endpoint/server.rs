//! The serving side of requests: what the agent, or a waiting thread, does for a peer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use farside_core::arch::copy_racy;
use farside_core::{Rank, Result, ensure, error};

use super::Endpoint;
use super::frame::{Kind, Span, WordUpdate, take};
use super::memory::Exposures;
use super::shared_copy;
use crate::contract::Atomic;

/// The handler of requests for the layer above.
///
/// Neither method waits for anything that another rank has yet to do, and `serve` posts nothing
/// to the fabric. Work that needs either is parked: see [`Endpoint::park`].
pub trait Service: Send + Sync {
    /// Serves one request, and writes its answer, if it has one, to the empty `reply`.
    fn serve(
        &self,
        endpoint: &Endpoint,
        origin: Rank,
        request: &[u8],
        reply: &mut Vec<u8>,
    ) -> Result<()>;

    /// Advances parked work, and says whether any is left.
    fn resume(&self, endpoint: &Endpoint) -> bool;

    /// Frees whatever `peer`, which has died, holds in shared memory. Any thread may be the caller, and
    /// like `serve` it posts nothing to the fabric.
    fn on_failure(&self, _endpoint: &Endpoint, _peer: Rank) {}
}

#[derive(Default)]
pub(super) struct Server {
    pub(super) exposures: Arc<Exposures>,
    pub(super) service: OnceLock<Arc<dyn Service>>,
    /// Whether the service has parked work to resume.
    parked: AtomicBool,
}

impl Server {
    pub(super) fn park(&self) {
        // Release: whoever takes the flag sees the parked work.
        self.parked.store(true, Ordering::Release);
    }

    #[inline]
    pub(super) fn has_parked_work(&self) -> bool {
        // Relaxed: a hint; `resume` takes the flag properly.
        self.parked.load(Ordering::Relaxed)
    }

    /// Advances parked work, and says whether the last of it has just finished.
    #[cold]
    pub(super) fn resume(&self, endpoint: &Endpoint) -> bool {
        // Acquire: pairs with `park`.
        if !self.parked.swap(false, Ordering::Acquire) {
            return false;
        }
        let unfinished = self.service.get().is_some_and(|service| service.resume(endpoint));
        if unfinished {
            endpoint.park();
        }
        !unfinished
    }

    pub(super) fn serve(
        &self,
        endpoint: &Endpoint,
        origin: Rank,
        kind: Kind,
        mut request: &[u8],
        reply: &mut Vec<u8>,
    ) -> Result<()> {
        match kind {
            Kind::Reply | Kind::Refusal | Kind::StallQuery | Kind::StallReply | Kind::Nothing => {
                Ok(())
            }
            Kind::Put => self.serve_put(request),
            Kind::Get => self.serve_get(take(&mut request)?, endpoint.max_request(origin), reply),
            Kind::Atomic => {
                let (width, old) = self.serve_atomic(take(&mut request)?)?;
                reply.resize(width.into(), 0);
                // SAFETY: the reply is `width` bytes long.
                unsafe { Atomic::store_value(reply.as_mut_ptr(), width, old) };
                Ok(())
            }
            Kind::PutSignal => {
                let signal = take(&mut request)?;
                if !request.is_empty() {
                    self.serve_put(request)?;
                }
                self.serve_atomic(signal).map(drop)
            }
            Kind::SharedCopy => {
                shared_copy::serve(&endpoint.shm, &self.exposures, origin, take(&mut request)?)
            }
            Kind::Remap => {
                reply.extend(bytemuck::bytes_of(&endpoint.answer_remap(take(&mut request)?)?));
                Ok(())
            }
            Kind::Progress => {
                endpoint.progress_in_background();
                Ok(())
            }
            Kind::Deaths => {
                endpoint.hear_of_deaths(origin, request);
                Ok(())
            }
            Kind::Goodbye => {
                endpoint.hear_goodbye(origin);
                Ok(())
            }
            Kind::Service => match self.service.get() {
                Some(service) => service.serve(endpoint, origin, request, reply),
                None => Err(error!(Intern, "no service has started")),
            },
        }
    }

    fn serve_put(&self, mut request: &[u8]) -> Result<()> {
        let span: Span = take(&mut request)?;
        self.exposures.with(span.exposure, |memory| {
            let to = memory.bytes(span.offset, request.len() as u64)?;
            // SAFETY: those bytes are exposed.
            unsafe { copy_racy(to, request.as_ptr(), request.len()) };
            Ok(())
        })
    }

    fn serve_get(&self, span: Span, most: usize, reply: &mut Vec<u8>) -> Result<()> {
        let len = span.len as usize;
        ensure!(len <= most, Intern, "a get is too long for one reply");
        self.exposures.with(span.exposure, |memory| {
            let from = memory.bytes(span.offset, span.len)?;
            reply.reserve(len);
            // SAFETY: those bytes are exposed, and the copy fills the room just reserved.
            unsafe {
                copy_racy(reply.as_mut_ptr(), from, len);
                reply.set_len(len);
            }
            Ok(())
        })
    }

    /// Returns the word's width and former value.
    fn serve_atomic(&self, update: WordUpdate) -> Result<(u8, u64)> {
        let atomic = update.atomic()?;
        self.exposures.with(update.exposure, |memory| {
            let word = memory.bytes(update.offset, atomic.width.into())?;
            let aligned = word.addr().is_multiple_of(atomic.width.into());
            ensure!(aligned, Intern, "an atomic is misaligned");
            // SAFETY: the word is exposed and aligned.
            Ok((atomic.width, unsafe { atomic.execute(word) }))
        })
    }
}
