//! The choice among the three routes of an atomic update.

use farside_core::datatype::Element;
use farside_core::reduce::Op;
use farside_fabrics::contract::{AtomicOp, AtomicSet};

/// The longest run that a CPU updates word by word.
pub(crate) const MOST_CPU_WORDS: usize = 4;

/// What an update does to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Combines it with an operand.
    Reduce(Op),
    /// Replaces it if it has the expected bits.
    CompareSwap,
}

/// Who executes a window's atomics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executor {
    /// CPUs, which have every atomic of up to 8 bytes.
    Cpu,
    /// NICs that have these atomics, and CPUs for other widths.
    Nic(AtomicSet),
}

/// How an update is carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// One atomic for each element.
    Native(AtomicOp),
    /// Compare-and-swap on each element until it holds.
    CasLoop,
    /// Read, modify and write under the stripe's lock.
    Locked,
}

impl Executor {
    /// Who executes every update of elements this wide. A NIC that cannot compare and swap them would
    /// need a lock and three round trips, where the target's CPU needs one.
    #[inline(always)]
    pub const fn at_width(self, width: usize) -> Self {
        if self.is_word(0, width) { self } else { Self::Cpu }
    }

    #[inline(always)]
    const fn atomics(self) -> AtomicSet {
        match self {
            Self::Cpu => AtomicSet::ALL,
            Self::Nic(atomics) => atomics,
        }
    }

    /// Whether an element is word class: one that some updates reach without the lock. That
    /// depends on its address and its width alone, so all origins agree.
    #[inline(always)]
    pub(crate) const fn is_word(self, address: u64, width: usize) -> bool {
        self.atomics().has(AtomicOp::CompareSwap, width) && address & (width as u64 - 1) == 0
    }
}

/// Why an update takes the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LockCause {
    /// It has so many elements that the lock is the fast route.
    LongRun,
    Misaligned {
        by: u8,
        width: u8,
    },
    NoAtomicOfWidth(u8),
}

/// A route, with the cause if it is [`Route::Locked`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decision {
    pub(crate) route: Route,
    pub(crate) cause: Option<LockCause>,
}

/// The route for `count` neighbouring elements, of which the first is at `address` in the target's
/// process.
pub const fn route(
    action: Action,
    element: Element,
    address: u64,
    count: usize,
    by: Executor,
) -> Route {
    decide(action, element, address, count, by).route
}

/// [`route`], and why.
#[inline(always)]
pub(crate) const fn decide(
    action: Action,
    element: Element,
    address: u64,
    count: usize,
    by: Executor,
) -> Decision {
    let width = element.width();
    let by = by.at_width(width);
    let route = match native_op(action, element) {
        // A read needs no atomic of its own: a compare-and-swap that changes nothing is one.
        Some(op) if matches!(op, AtomicOp::Read) || by.atomics().has(op, width) => {
            Route::Native(op)
        }
        _ => Route::CasLoop,
    };
    // Past these counts, the lock's fixed cost is less than that of an atomic for each element.
    let most = match (by, route) {
        _ if !by.is_word(0, width) => 1,
        (Executor::Cpu, _) => MOST_CPU_WORDS,
        (Executor::Nic(_), Route::Native(_)) => 16,
        (Executor::Nic(_), _) => 2,
    };
    let cause = if count > most {
        LockCause::LongRun
    } else if by.is_word(address, width) {
        return Decision { route, cause: None };
    } else if by.is_word(0, width) {
        LockCause::Misaligned { by: (address & (width as u64 - 1)) as u8, width: width as u8 }
    } else {
        LockCause::NoAtomicOfWidth(width as u8)
    };
    Decision { route: Route::Locked, cause: Some(cause) }
}

/// The atomic on unsigned words that has the same effect, if there is one.
#[inline(always)]
const fn native_op(action: Action, element: Element) -> Option<AtomicOp> {
    Some(match action {
        Action::CompareSwap => AtomicOp::CompareSwap,
        Action::Reduce(Op::NoOp) => AtomicOp::Read,
        Action::Reduce(Op::Replace) if element.size() == element.width() => AtomicOp::Swap,
        Action::Reduce(Op::Sum) if element.is_integer() => AtomicOp::Add,
        Action::Reduce(Op::BitAnd) => AtomicOp::And,
        Action::Reduce(Op::BitOr) => AtomicOp::Or,
        Action::Reduce(Op::BitXor) => AtomicOp::Xor,
        Action::Reduce(_) => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_follow_the_table() {
        use {Action::*, AtomicOp as A, Element::*, Op::*, Route::*};
        let (cpu, verbs) = (Executor::Cpu, Executor::Nic(AtomicSet::BASIC));
        let rich = Executor::Nic(AtomicSet::BASIC.with(A::CompareSwap, 4).with(A::Swap, 8));
        let add_only = Executor::Nic(AtomicSet::BASIC.with(A::Add, 4));
        #[rustfmt::skip]
        let table = [
            (Reduce(Sum),     I64,        64, 1,  cpu,      Native(A::Add)),
            (Reduce(Sum),     U8,         63, 1,  cpu,      Native(A::Add)),
            (Reduce(BitXor),  I16,        62, 4,  cpu,      Native(A::Xor)),
            (Reduce(Sum),     I64,        64, 5,  cpu,      Locked),
            (Reduce(Sum),     I64,        60, 1,  cpu,      Locked),
            (Reduce(Sum),     F64,        64, 1,  cpu,      CasLoop),
            (Reduce(Min),     I32,        60, 1,  cpu,      CasLoop),
            (Reduce(Replace), F64,        64, 1,  cpu,      Native(A::Swap)),
            (Reduce(Replace), ShortInt,   64, 1,  cpu,      CasLoop),
            (Reduce(MaxLoc),  DoubleInt,  96, 1,  cpu,      Locked),
            (Reduce(Sum),     LongDouble, 64, 1,  cpu,      Locked),
            (Reduce(NoOp),    I32,        62, 1,  cpu,      Locked),
            (CompareSwap,     I16,        63, 1,  cpu,      Locked),
            (Reduce(Sum),     U64,        64, 16, verbs,    Native(A::Add)),
            (Reduce(Sum),     U64,        64, 17, verbs,    Locked),
            (Reduce(Sum),     U64,        68, 1,  verbs,    Locked),
            (Reduce(Sum),     I32,        64, 1,  verbs,    Native(A::Add)),
            (Reduce(Sum),     I32,        64, 5,  verbs,    Locked),
            (Reduce(Sum),     F64,        64, 2,  verbs,    CasLoop),
            (Reduce(Sum),     F64,        64, 3,  verbs,    Locked),
            (Reduce(Replace), I64,        64, 1,  verbs,    CasLoop),
            (Reduce(NoOp),    F64,        64, 1,  verbs,    Native(A::Read)),
            (CompareSwap,     I64,        64, 1,  verbs,    Native(A::CompareSwap)),
            (Reduce(Replace), I64,        64, 1,  rich,     Native(A::Swap)),
            (Reduce(Sum),     I32,        68, 1,  rich,     CasLoop),
            (Reduce(Sum),     I32,        68, 5,  add_only, Locked),
        ];
        for row @ (action, element, address, count, by, expected) in table {
            assert_eq!(route(action, element, address, count, by), expected, "{row:?}");
        }
    }
}
