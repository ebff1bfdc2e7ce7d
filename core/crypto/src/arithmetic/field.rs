//! What the three fields have in common, and inversion in any of them.

use super::limbs::Words;
use crate::lanes::Lanes;

/// An element of a prime field in each lane.
pub(super) trait Field: Copy {
    type Lanes: Lanes;
    /// The modulus less two. Its leading 32 bits are ones.
    const INVERSE_EXPONENT: Words<u64>;

    fn zero() -> Self;
    fn one() -> Self;
    fn mul(&self, other: &Self) -> Self;
    fn square(&self) -> Self;
    fn is_zero(&self) -> Mask<Self>;
    fn select(mask: Mask<Self>, yes: &Self, no: &Self) -> Self;
}

pub(super) type Mask<F> = <<F as Field>::Lanes as Lanes>::Mask;

/// Inverts them all for the price of one, and leaves a zero zero. `scratch` is at least as long.
///
/// A zero is replaced by one meanwhile, or it would spoil its lane in every other vector.
pub(super) fn invert_all<F: Field>(values: &mut [F], scratch: &mut [F]) {
    F::Lanes::call(
        #[inline(always)]
        || {
            let mut product = F::one();
            for (value, before) in values.iter().zip(&mut *scratch) {
                *before = product;
                product = product.mul(&F::select(value.is_zero(), &F::one(), value));
            }
            let mut inverse = invert(&product);
            for (value, before) in values.iter_mut().zip(&*scratch).rev() {
                let is_zero = value.is_zero();
                let own = inverse.mul(before);
                inverse = inverse.mul(&F::select(is_zero, &F::one(), value));
                *value = F::select(is_zero, &F::zero(), &own);
            }
        },
    );
}

/// By Fermat's little theorem. The exponent is public, and mostly long runs of ones, so it is taken a run at a time.
fn invert<F: Field>(value: &F) -> F {
    // Entry `i` is the power by 2^i ones.
    let mut runs = [*value; 6];
    for i in 1..runs.len() {
        runs[i] = square_then_mul(&runs[i - 1], 1 << (i - 1), &runs[i - 1]);
    }
    let is_set = |bit: &u32| F::INVERSE_EXPONENT[*bit as usize / 64] >> (bit % 64) & 1 == 1;
    let (mut power, mut left) = (runs[5], 256 - F::INVERSE_EXPONENT[3].leading_zeros() - 32);
    // The exponent is odd, so it ends with a run.
    while let Some(top) = (0..left).rev().find(is_set) {
        let run = (0..=top).rev().take(32).take_while(is_set).count().ilog2();
        let end = top + 1 - (1 << run);
        (power, left) = (square_then_mul(&power, left - end, &runs[run as usize]), end);
    }
    power
}

fn square_then_mul<F: Field>(value: &F, times: u32, factor: &F) -> F {
    F::Lanes::call(
        #[inline(always)]
        || {
            let mut power = *value;
            for _ in 0..times {
                power = power.square();
            }
            power.mul(factor)
        },
    )
}

/// Runs a field's product: in line if it is short and there are registers for it, and otherwise as a call.
#[inline(always)]
pub(super) fn multiplication<V: Lanes, R>(body: impl FnOnce() -> R) -> R {
    if V::WIDE { body() } else { V::call(body) }
}
