//! What a rank does for its peers' windows, in its agent or in a thread that is waiting anyway.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use bytemuck::{bytes_of, pod_read_unaligned};
use farside_core::datatype::Run;
use farside_core::{Rank, Result, ensure, error};
use farside_fabrics::endpoint::{Endpoint, Exposed, Question, Service, StallHandler, take};
use parking_lot::RwLock;

use crate::atomics::lease::Returns;
use crate::atomics::stripes::Stripes;
use crate::atomics::update::{Operands, Update};
use crate::check::CheckerState;
use crate::ending;
use crate::name::WindowId;
use crate::served::Served;
use crate::wire::{Header, Kind};

#[derive(Default)]
pub(crate) struct Handlers {
    /// A handler keeps this locked, so a window that has been removed is no longer being served.
    pub(crate) windows: RwLock<BTreeMap<WindowId, Arc<Served>>>,
    returns: Returns,
    /// The checker's, if there is one.
    pub(crate) state: OnceLock<Arc<CheckerState>>,
}

impl Service for Handlers {
    fn serve(
        &self,
        endpoint: &Endpoint,
        origin: Rank,
        mut request: &[u8],
        reply: &mut Vec<u8>,
    ) -> Result<()> {
        let header: Header = take(&mut request)?;
        let kind = header.kind()?;
        if let (Kind::Check, Some(state)) = (kind, self.state.get()) {
            return state.serve(origin, header.subject, request, reply);
        }
        if matches!(kind, Kind::FlushStreams | Kind::Exit) {
            ending::flush_streams();
            return if kind == Kind::Exit {
                ending::exit_soon(header.subject as i32)
            } else {
                Ok(())
            };
        }
        let windows = self.windows.read();
        let Some(window) = windows.get(&header.window) else {
            // These may outlive their window. The leases of a recall have all gone back by then.
            let may_be_late = matches!(
                kind,
                Kind::Recall | Kind::Revoke | Kind::IsRetired | Kind::Posted | Kind::Completed
            );
            ensure!(may_be_late, RmaRange, "the window has been freed");
            reply.extend((kind == Kind::IsRetired).then_some(1));
            return Ok(());
        };
        match kind {
            Kind::Put | Kind::Get | Kind::Update | Kind::FetchAndUpdate => {
                let limit = endpoint.max_request(origin);
                return endpoint.with_exposed(header.subject, |memory| {
                    let batch = Batch::check(memory, header.count as usize, request, limit)?;
                    match kind {
                        Kind::Put => batch.put(),
                        Kind::Get => batch.get(reply),
                        _ => {
                            let reply = (kind == Kind::FetchAndUpdate).then_some(reply);
                            batch.update(window, Update::from_codes(header.update)?, reply)
                        }
                    }
                });
            }
            Kind::UpdateOne => {
                let (offset, update) = (take(&mut request)?, Update::from_codes(header.update)?);
                let reply = (header.count != 0).then_some(reply);
                return endpoint.with_exposed(header.subject, |memory| {
                    memory.bytes(offset, update.width as u64)?;
                    let run = Run::block(offset as isize, update.width);
                    let (base, runs) = (memory.bytes(0, 0)?, bytes_of(&run));
                    Batch { base, runs, data: request, bytes: run.len }
                        .update(window, update, reply)
                });
            }
            Kind::GetList | Kind::PutList | Kind::UpdateList | Kind::FetchList => {
                let limit = endpoint.max_request(origin);
                return endpoint.with_exposed(header.subject, |memory| {
                    crate::list::serve(window, memory, (header, request), reply, limit)
                });
            }
            Kind::Describe => reply.extend(bytes_of(&window.descriptor)),
            Kind::Posted => window.posts.record(header.subject as Rank),
            Kind::Recall => {
                if let Some(leases) = window.leases.get(header.subject as Rank) {
                    self.returns.recall(endpoint, leases, Stripes(header.count));
                }
            }
            Kind::Resolve => {
                reply.extend(bytes_of(&window.regions.resolve(endpoint, origin, header.subject)?))
            }
            Kind::Detach => window.regions.revoke(origin, header.subject),
            // SAFETY: the window is served while we hold the lock.
            Kind::Revoke => unsafe { window.revoke(endpoint, origin) },
            Kind::Completed => _ = window.completed.lock().insert(header.subject as Rank),
            // Acquire: pairs with `Window::free`.
            Kind::IsRetired => reply.push(window.is_retired.load(Ordering::Acquire).into()),
            Kind::Check | Kind::FlushStreams | Kind::Exit => {
                return Err(error!(Intern, "this rank is not being checked"));
            }
        }
        Ok(())
    }

    fn resume(&self, endpoint: &Endpoint) -> bool {
        self.returns.resume(endpoint)
    }

    fn on_failure(&self, endpoint: &Endpoint, peer: Rank) {
        // A handler may be waiting for a stripe of the dead, and a writer for that handler.
        for window in self.windows.read_recursive().values() {
            // SAFETY: the window is served while we hold the lock.
            unsafe { window.on_failure(endpoint, peer) };
        }
    }
}

impl StallHandler for Handlers {
    fn holds_up(&self, question: Question) -> bool {
        let windows = self.windows.read();
        // SAFETY: the window is served while we hold the lock.
        windows
            .get(&question.subject)
            .is_some_and(|it| unsafe { crate::stall::holds_up(it, question) })
    }
}

/// Runs that are known to lie inside an exposure, and the data that came with them.
struct Batch<'a> {
    base: *mut u8,
    runs: &'a [u8],
    data: &'a [u8],
    bytes: usize,
}

impl<'a> Batch<'a> {
    fn check(memory: Exposed, count: usize, body: &'a [u8], limit: usize) -> Result<Self> {
        let malformed = || error!(Intern, "a request's runs are malformed");
        let (runs, data) = body.split_at_checked(count * size_of::<Run>()).ok_or_else(malformed)?;
        let mut batch = Self { base: memory.bytes(0, 0)?, runs, data, bytes: 0 };
        for run in batch.runs() {
            let bytes =
                run.len.checked_mul(run.count).filter(|&bytes| (1..=limit).contains(&bytes));
            let (bytes, span) = bytes.zip(run.span()).ok_or_else(malformed)?;
            memory.bytes(span.start as u64, span.len() as u64)?;
            batch.bytes += bytes;
        }
        if batch.bytes <= limit { Ok(batch) } else { Err(malformed()) }
    }

    fn runs(&self) -> impl Iterator<Item = Run> + use<'a> {
        self.runs.chunks_exact(size_of::<Run>()).map(pod_read_unaligned)
    }

    fn put(&self) -> Result<()> {
        ensure!(self.data.len() == self.bytes, Intern, "a put's data does not fit its runs");
        let mut from = self.data.as_ptr();
        for run in self.runs() {
            // SAFETY: the run is exposed, and the data holds the bytes of all runs.
            unsafe { run.scatter(self.base, from) };
            from = from.wrapping_add(run.bytes());
        }
        Ok(())
    }

    fn get(&self, reply: &mut Vec<u8>) -> Result<()> {
        reply.resize(self.bytes, 0);
        let mut to = reply.as_mut_ptr();
        for run in self.runs() {
            // SAFETY: the run is exposed, and the reply holds the bytes of all runs.
            unsafe { run.gather(self.base, to) };
            to = to.wrapping_add(run.bytes());
        }
        Ok(())
    }

    #[inline(always)]
    fn update(&self, window: &Served, update: &Update, reply: Option<&mut Vec<u8>>) -> Result<()> {
        ensure!(
            self.data.len() == update.operand_bytes(self.bytes)
                && self
                    .runs()
                    .all(|run| update.element.count_in(run.len) * update.width == run.len),
            Intern,
            "an update does not fit its runs"
        );
        let result = reply.map_or(std::ptr::null_mut(), |reply| {
            reply.resize(self.bytes, 0);
            reply.as_mut_ptr()
        });
        let mut operands = Operands { operand: self.data.as_ptr(), result };
        let memory = window.own_memory(self.base);
        for run in self.runs() {
            // SAFETY: the run is exposed, and both buffers hold what all runs need.
            unsafe { memory.update(update, run, operands) };
            operands = operands.after(run.bytes());
        }
        Ok(())
    }
}
