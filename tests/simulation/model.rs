//! The sequential model: one element, and one thing at a time happening to it.

use std::collections::BTreeSet;

use farside_core::datatype::Element;
use farside_core::reduce::Op;
use fastrand::Rng;

/// An element's bytes, as a little-endian number.
pub type Value = u128;
/// A moment. No two events of a job share one.
pub type Tick = u64;

/// The most steps in one history.
pub const MOST_STEPS: usize = 64;

pub fn load(bytes: &[u8]) -> Value {
    let mut padded = [0; 16];
    padded[..bytes.len()].copy_from_slice(bytes);
    Value::from_le_bytes(padded)
}

pub fn store(bytes: &mut [u8], value: Value) {
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
}

/// Any integer, or a float that no sum turns into an infinity or a NaN.
pub fn random_value(random: &mut Rng, element: Element) -> Value {
    match element {
        Element::F32 => (random.f32() * 200.0 - 99.9).to_bits().into(),
        Element::F64 => (random.f64() * 200.0 - 99.9).to_bits().into(),
        _ => random.u128(..) >> (128 - 8 * element.width()),
    }
}

/// What a call does to one element. A put replaces, and a get does nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Reduce(Op, Value),
    Swap { expected: Value, new: Value },
}

impl Effect {
    /// The value after it. This shares no code with the library's kernels.
    fn on(self, element: Element, old: Value) -> Value {
        let (op, operand) = match self {
            Self::Swap { expected, new } => return if old == expected { new } else { old },
            Self::Reduce(op, operand) => (op, operand),
        };
        let single = |bits: Value| f32::from_bits(bits as u32);
        let double = |bits: Value| f64::from_bits(bits as u64);
        let unused = 128 - 8 * element.width();
        let is_less = || match element {
            Element::F32 => single(operand) < single(old),
            Element::F64 => double(operand) < double(old),
            _ if element.is_signed_integer() => {
                ((operand << unused) as i128) < (old << unused) as i128
            }
            _ => operand < old,
        };
        match (op, element) {
            (Op::NoOp, _) => old,
            (Op::Replace, _) => operand,
            (Op::Sum, Element::F32) => (single(old) + single(operand)).to_bits().into(),
            (Op::Sum, Element::F64) => (double(old) + double(operand)).to_bits().into(),
            (Op::Sum, _) => old.wrapping_add(operand) << unused >> unused,
            (Op::Prod, _) => old.wrapping_mul(operand) << unused >> unused,
            (Op::BitAnd, _) => old & operand,
            (Op::BitOr, _) => old | operand,
            (Op::BitXor, _) => old ^ operand,
            (Op::Min | Op::Max, _) if is_less() == (op == Op::Min) => operand,
            (Op::Min | Op::Max, _) => old,
            _ => unimplemented!("{op:?}"),
        }
    }
}

/// One call's part in the history of one element.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub effect: Effect,
    /// The former value, if the call fetched it.
    pub found: Option<Value>,
    /// It took effect between these two.
    pub began: Tick,
    pub ended: Tick,
    /// Steps of one chain take effect in the order in which they began.
    pub chain: Option<usize>,
}

/// Whether the steps, taken one at a time in an order that their times and chains allow, lead from
/// `first` to `last` and each find what they did find. They are sorted by their beginnings.
pub fn is_linearisable(element: Element, first: Value, steps: &[Step], last: Value) -> bool {
    let take = |value, step: &Step| {
        step.found.is_none_or(|found| found == value).then(|| step.effect.on(element, value))
    };
    if steps.iter().try_fold(first, take) == Some(last) {
        return true;
    }

    let predecessors = Vec::from_iter(steps.iter().enumerate().map(|(index, step)| {
        let precedes = |earlier: &usize| {
            let Step { ended, chain, .. } = steps[*earlier];
            ended < step.began || chain.is_some() && chain == step.chain
        };
        (0..index).filter(precedes).fold(0_u64, |set, earlier| set | 1 << earlier)
    }));
    let (mut unexplored, mut seen) = (vec![(0_u64, first)], BTreeSet::new());
    while let Some((taken, value)) = unexplored.pop() {
        if taken.count_ones() as usize == steps.len() && value == last {
            return true;
        }
        let others = unexplored.len();
        for (index, step) in steps.iter().enumerate().rev() {
            let is_due = taken & 1 << index == 0 && predecessors[index] & !taken == 0;
            let Some(next) = is_due.then(|| take(value, step)).flatten() else { continue };
            // A step that found this value and left it can do no better later.
            let is_forced = step.found == Some(next);
            if is_forced {
                unexplored.drain(others..).for_each(|state| _ = seen.remove(&state));
            }
            if seen.insert((taken | 1 << index, next)) {
                unexplored.push((taken | 1 << index, next));
            }
            if is_forced {
                break;
            }
        }
    }
    false
}

#[test]
fn the_model_accepts_any_legal_order_and_nothing_else() {
    let step = |op, operand, found, began, ended, chain| Step {
        effect: Effect::Reduce(op, operand),
        found,
        began,
        ended,
        chain,
    };
    let ends_at = |steps: &[Step]| {
        Vec::from_iter((0..=255).filter(|&last| is_linearisable(Element::U8, 1, steps, last)))
    };
    let (add, double) =
        (step(Op::Sum, 2, None, 1, 4, Some(0)), step(Op::Prod, 2, None, 2, 5, None));
    assert_eq!(ends_at(&[add, double]), [4, 6]);
    assert_eq!(ends_at(&[add, Step { chain: Some(0), ..double }]), [6]);
    assert_eq!(ends_at(&[add, Step { began: 5, ended: 6, ..double }]), [6]);
    assert_eq!(ends_at(&[add, double, step(Op::NoOp, 0, Some(2), 3, 6, None)]), [4]);
    // A lost update, and a stale read.
    assert_eq!(ends_at(&[Step { found: Some(1), ..add }, Step { found: Some(1), ..double }]), []);
    assert_eq!(ends_at(&[add, step(Op::NoOp, 0, Some(1), 5, 6, None)]), []);
}
