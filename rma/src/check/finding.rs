//! The words of reports.

use std::ops::Range;

use farside_core::Rank;

use super::access::{Access, Effect, Kind, OperationId, Style};
use super::buffer::Snapshot;
use super::shadow::Conflict;
use super::signature::Signature;
use super::site::SiteId;
use crate::atomics::update::are_alike;

/// A report whose places are yet to be looked up, which takes queries.
pub(super) struct Finding {
    pub headline: String,
    pub lines: Vec<Line>,
    pub advice: String,
}

/// Some words, which a place in the program of `rank` follows.
pub(super) struct Line {
    pub text: String,
    pub rank: Rank,
    pub site: SiteId,
}

impl Line {
    pub fn new(rank: Rank, what: impl std::fmt::Display, site: SiteId) -> Self {
        Self { text: format!("rank {rank}: {what}"), rank, site }
    }

    fn of(access: &Access) -> Self {
        let Effect { writes, element, .. } = access.effect;
        let either = |write: &str, read: &str| String::from(if writes { write } else { read });
        let what = match (access.kind, element) {
            (Kind::Operation, Some(it)) => {
                format!("an atomic {} of {it:?}", either("update", "read"))
            }
            (Kind::Operation, None) => either("a put", "a get"),
            (Kind::Buffer, _) => either("a write of its result", "a read of its source"),
            (Kind::Plain | Kind::Flag, _) => either("a store", "a load"),
            (Kind::Message, _) => either("a receive", "a send"),
            (Kind::Free, _) => "its freeing".into(),
        };
        Self::new(access.stamp.at.rank(), what, access.site)
    }

    fn of_window(id: &OperationId, rank: Rank) -> Self {
        Self { text: "the window was created".into(), rank, site: id.window.created_at }
    }
}

impl Style {
    /// The call that completes an operation: at its origin, or else at its target too.
    fn completion(self, is_local: bool, context: u64) -> &'static str {
        match self {
            Self::Fence => "MPI_Win_fence",
            Self::Start => "MPI_Win_complete",
            Self::Lock if is_local => {
                "MPI_Win_flush_local, MPI_Win_unlock or the wait for its request"
            }
            Self::Lock => "MPI_Win_flush or MPI_Win_unlock",
            Self::Heap if context != 0 => "shmem_ctx_quiet on its context",
            Self::Heap => "shmem_quiet",
            Self::Rust => "a flush or the close of its epoch",
        }
    }

    /// What leads from one rank to another.
    fn synchronisation(self) -> &'static str {
        match self {
            Self::Fence => "MPI_Win_fence",
            Self::Start => "the target's MPI_Win_post or MPI_Win_wait",
            Self::Lock => {
                "MPI_Barrier, a message, or MPI_Win_lock with MPI_LOCK_EXCLUSIVE around both"
            }
            Self::Heap => "shmem_barrier_all, or a signal and the wait for it",
            Self::Rust => "a barrier or a message",
        }
    }
}

impl Finding {
    /// `own` is the rank whose memory it is in.
    pub fn of_conflict(Conflict { accesses, was_complete, bytes }: Conflict, own: Rank) -> Self {
        let [(first, _), (second, _)] = &accesses;
        let of_kind = |kind| accesses.iter().find(|it| it.0.kind == kind);
        let (lasting, extent) =
            of_kind(Kind::Operation).or(of_kind(Kind::Buffer)).expect("one of them lasts");
        let id = lasting.operation.as_ref().expect("it has an operation");
        let (window, Range { start, end }) = (id.window.label.lock().clone(), bytes);
        let place = match (lasting.kind, id.window.base) {
            (Kind::Operation, Some(base)) => {
                format!(", bytes {} to {} of rank {own}", start - base, end - 1 - base)
            }
            (Kind::Operation, None) => {
                format!(", bytes {start:#x} to {:#x} of rank {own}", end - 1)
            }
            _ => {
                let (len, base) = (extent.size(), extent.start);
                format!(
                    ": bytes {} to {} of the origin buffer of {len} bytes at {base:#x}",
                    start - base,
                    end - 1 - base
                )
            }
        };
        let kind = match (first.effect.element, second.effect.element) {
            (Some(one), Some(other)) if are_alike(one, other) => {
                "conflict (a mismatch of elements' boundaries)"
            }
            (Some(_), Some(_)) => "conflict (a mismatch of types)",
            _ => "conflict",
        };
        let [one, other] = [first, second].map(|it| it.stamp.at);
        let order = match one.rank() == other.rank() {
            false => Some(id.style.synchronisation()),
            true => (one.thread != other.thread)
                .then_some("a barrier, a lock or a join of the two threads"),
        };
        let completion_of = |it: &Access| {
            let is_local = it.kind == Kind::Buffer || it.effect.fetches;
            it.operation.as_ref().map(|id| id.style.completion(is_local, id.context))
        };
        let completion = completion_of(first).filter(|_| !was_complete);
        let advice = match (completion, order) {
            (Some(call), Some(order)) if call != order => format!(
                "The first had not been completed. Between them it takes {call}, and then {order}."
            ),
            (Some(call), _) => {
                format!("The first had not been completed. Between them it takes {call}.")
            }
            (None, order) => {
                let order = order.unwrap_or(id.style.synchronisation());
                // They are listed as they came, which need not be as the program means them.
                let reversed = completion_of(second)
                    .filter(|&call| call != order && !first.kind.lasts())
                    .map(|call| {
                        format!(" If the second is to come first, it takes {call} before that.")
                    });
                format!(
                    "Nothing puts one after the other. Between them it takes {order}.{}",
                    reversed.unwrap_or_default()
                )
            }
        };
        let lines = vec![Line::of(first), Line::of(second), Line::of_window(id, own)];
        Self { headline: format!("{kind} in {window}{place}"), lines, advice }
    }

    /// For a buffer that has changed by the time that the call at `site` completes its operation.
    pub fn of_change(access: &Access, buffer: &Snapshot, target: Rank, site: SiteId) -> Self {
        let (own, id) =
            (access.stamp.at.rank(), access.operation.as_ref().expect("it has an operation"));
        let (window, len, base) = (id.window.label.lock().clone(), buffer.len(), buffer.base());
        Self {
            headline: format!(
                "conflict in {window}: the origin buffer of {len} bytes at {base:#x} changed or was freed \
                 before its operation on rank {target} completed"
            ),
            lines: vec![
                Line::of(access),
                Line::new(own, "its completion", site),
                Line::of_window(id, own),
            ],
            advice: format!("The change must follow {}.", id.style.completion(true, id.context)),
        }
    }

    /// For a send and its receive, each with its rank and site, unless they suit each other.
    pub fn of_message(
        send: (Rank, SiteId, &Signature),
        receive: (Rank, SiteId, &Signature),
    ) -> Option<Self> {
        let (sent, room) = (send.2, receive.2);
        let (what, advice) = match sent.difference(room) {
            Some(([one, other], at)) => (
                "types",
                format!("At byte {at} the message has {one:?}, and the receive takes {other:?}."),
            ),
            // Rust's messages are raw, and there this is an error like any other.
            None if sent.bytes > room.bytes && !(sent.is_raw() && room.is_raw()) => (
                "counts",
                format!(
                    "The message has {} bytes, and the receive has room for {}.",
                    sent.bytes, room.bytes
                ),
            ),
            None => return None,
        };
        let lines = vec![
            Line::new(send.0, format_args!("a send of {sent}"), send.1),
            Line::new(receive.0, format_args!("a receive of {room}"), receive.1),
        ];
        Some(Self {
            headline: format!("mismatch of {what} between a send and its receive"),
            lines,
            advice,
        })
    }
}
