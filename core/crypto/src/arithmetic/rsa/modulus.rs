//! Montgomery arithmetic with another secret modulus in each lane, for the 52-bit multiplier alone.
//!
//! A number is `B` blocks of five limbs, since two blocks and their product fill the registers. A modulus has `256 * B`
//! bits, and R is 2^(260 * B). So a value may be a few times its modulus, and only a final result is reduced in full.

use super::number::{self, Number, RADIX};
use crate::arithmetic::limbs::{self, Columns};
use crate::lanes::Lanes;

pub(super) struct Modulus<V: Lanes, const B: usize> {
    value: Number<V, B>,
    /// Minus its inverse, modulo the radix.
    factor: V,
    /// R, which stands for 1.
    one: Number<V, B>,
    r_squared: Number<V, B>,
}

impl<V: Lanes, const B: usize> Modulus<V, B> {
    /// `value` is odd, and its top bit is set.
    #[inline(always)]
    pub(super) fn new(value: Number<V, B>) -> Self {
        // Newton's method doubles the bits that are right at each step.
        let mut factor = V::splat(1);
        for _ in 0..=RADIX.ilog2() {
            factor = V::splat(0).add_low(factor, V::splat(2).add_low(value[0][0], factor).low_bits(RADIX));
        }
        let zero = number::zero::<V, B>();
        // It begins as 2^(256 * B) less the modulus.
        let one = number::truncated::<V, B>(number::sub::<V, B>(&zero, &value).0);
        let mut this = Self { value, factor, one, r_squared: zero };
        for _ in 0..4 * B {
            this.one = this.canonical(&number::add::<V, B>(&this.one, &this.one));
        }
        // What stands for R, as a power of two.
        let (mut power, exponent) = (this.one, 260 * B);
        for bit in (0..=exponent.ilog2()).rev() {
            power = this.square(&power);
            if exponent >> bit & 1 == 1 {
                power = number::add::<V, B>(&power, &power);
            }
        }
        Self { r_squared: power, ..this }
    }

    /// What stands for this plain number.
    #[inline(always)]
    pub(super) fn scaled(&self, plain: &Number<V, B>) -> Number<V, B> {
        self.mul(plain, &self.r_squared)
    }

    /// The plain number that this stands for.
    #[inline(always)]
    pub(super) fn unscaled(&self, value: &Number<V, B>) -> Number<V, B> {
        let mut one = number::zero::<V, B>();
        one[0][0] = V::splat(1);
        self.mul(value, &one)
    }

    /// For a number below twice the modulus, its one form that is below the modulus.
    pub(super) fn canonical(&self, value: &Number<V, B>) -> Number<V, B> {
        V::call(
            #[inline(always)]
            || {
                let (mut less, is_below) = number::sub::<V, B>(value, &self.value);
                for (less, value) in less.iter_mut().zip(value) {
                    *less = limbs::select::<V>(is_below, value, less);
                }
                number::truncated::<V, B>(less)
            },
        )
    }

    /// `b` is below twice the modulus.
    #[inline(always)]
    pub(super) fn sub(&self, a: &Number<V, B>, b: &Number<V, B>) -> Number<V, B> {
        let twice = number::add::<V, B>(&self.value, &self.value);
        number::sub::<V, B>(&number::add::<V, B>(a, &twice), b).0
    }

    pub(super) fn mul(&self, a: &Number<V, B>, b: &Number<V, B>) -> Number<V, B> {
        self.reduce(
            #[inline(always)]
            |k| number::product_at::<V, B>(k, a, b),
        )
    }

    pub(super) fn square(&self, a: &Number<V, B>) -> Number<V, B> {
        self.reduce(
            #[inline(always)]
            |k| number::square_at::<V, B>(k, a),
        )
    }

    /// `base` to the power of `exponent`, four bits at a time. It reads the whole table for each.
    pub(super) fn power(&self, base: &Number<V, B>, exponent: &Number<V, B>) -> Number<V, B> {
        V::call(
            #[inline(always)]
            || {
                let mut table = [self.one; 1 << WINDOW];
                for i in 1..table.len() {
                    table[i] = self.mul(&table[i - 1], base);
                }
                let mut power = self.one;
                for at in (0..256 * B as u32).step_by(WINDOW as usize).rev() {
                    for _ in 0..WINDOW {
                        power = self.square(&power);
                    }
                    let limb = (at / RADIX) as usize;
                    let digit = exponent[limb / 5][limb % 5].shr(at % RADIX).low_bits(WINDOW);
                    power = self.mul(&power, &entry::<V, B>(&table, digit));
                }
                power
            },
        )
    }

    /// Adds the multiple of the modulus that clears the lower half of a product, and keeps the upper.
    #[inline(always)]
    fn reduce(&self, product_at: impl Fn(usize) -> Columns<V>) -> Number<V, B> {
        V::call(
            #[inline(always)]
            || {
                let (mut multiple, mut result) = (number::zero::<V, B>(), number::zero::<V, B>());
                let mut carried = limbs::zero::<V>();
                for k in 0..B {
                    let mut columns = product_at(k);
                    number::add_products::<V, B>(&mut columns, k, k, &multiple, &self.value);
                    each_limb!(i in 0..5 => {
                        let sum = columns.low[i].add(carried[i]).add(columns.high[i]);
                        multiple[k][i] = V::splat(0).add_low(sum.low_bits(RADIX), self.factor);
                        // The multiple brings the sum up to a whole radix, so the carry need not wait for it.
                        columns.low[i + 1] = columns.low[i + 1].add(sum.add(V::splat((1 << RADIX) - 1)).shr(RADIX));
                        columns.add_row(i, multiple[k][i], &self.value[0], 0);
                    });
                    carried = number::upper_block(&columns);
                }
                for (block, k) in result.iter_mut().zip(B..) {
                    let mut columns = product_at(k);
                    number::add_products::<V, B>(&mut columns, k, B, &multiple, &self.value);
                    *block = number::finish_block(columns, &mut carried);
                }
                number::assume_no_carry::<V>(&carried);
                result
            },
        )
    }
}

#[inline(always)]
fn entry<V: Lanes, const B: usize>(table: &[Number<V, B>; 1 << WINDOW], digit: V) -> Number<V, B> {
    let mut chosen = table[0];
    for (at, chosen) in chosen.iter_mut().enumerate() {
        for (number, entry) in table.iter().enumerate().skip(1) {
            let is_it = digit.add(V::splat((table.len() - number) as u64)).low_bits(WINDOW).is_zero();
            *chosen = limbs::select::<V>(is_it, &entry[at], chosen);
        }
    }
    chosen
}

/// It divides the radix, so no digit lies across two limbs.
const WINDOW: u32 = 4;
