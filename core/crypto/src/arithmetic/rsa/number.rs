//! Whole numbers of `B` blocks of five limbs, least significant first, with every limb within its radix.

use crate::arithmetic::limbs::{self, Columns};
use crate::lanes::{Lanes, MOST_LANES};

pub(super) type Number<V, const B: usize> = [<V as Lanes>::Limbs; B];

pub(super) const RADIX: u32 = 52;

/// A big-endian number for each lane, of `260 * B` bits at most. Lanes with none get zero.
#[inline(always)]
pub(super) fn load<'a, V: Lanes, const B: usize>(numbers: impl Iterator<Item = &'a [u8]>) -> Number<V, B> {
    let mut values = [[[0; MOST_LANES]; 5]; B];
    for (lane, bytes) in numbers.enumerate() {
        let (mut bytes, mut window, mut bits) = (bytes.iter().rev(), 0u64, 0);
        for limb in values.as_flattened_mut() {
            while bits < RADIX {
                (window, bits) = (window | u64::from(*bytes.next().unwrap_or(&0)) << bits, bits + 8);
            }
            (limb[lane], window, bits) = (window, window >> RADIX, bits - RADIX);
        }
    }
    let mut number = zero::<V, B>();
    for (block, values) in number.iter_mut().zip(&values) {
        each_limb!(i in 0..5 => block[i] = V::load(&values[i]).low_bits(RADIX));
    }
    number
}

/// Fills `bytes` with the number in that lane, big-endian.
#[inline(always)]
pub(super) fn store<V: Lanes>(blocks: &[V::Limbs], lane: usize, bytes: &mut [u8]) {
    let (mut next, mut window, mut bits) = (0, 0u64, 0);
    for byte in bytes.iter_mut().rev() {
        if bits < 8 {
            (window, bits, next) =
                (window | blocks[next / 5][next % 5].store()[lane] << bits, bits + RADIX, next + 1);
        }
        (*byte, window, bits) = (window as u8, window >> 8, bits - 8);
    }
}

#[inline(always)]
pub(super) fn zero<V: Lanes, const B: usize>() -> Number<V, B> {
    [limbs::zero::<V>(); B]
}

/// Its low `256 * B` bits.
#[inline(always)]
pub(super) fn truncated<V: Lanes, const B: usize>(mut number: Number<V, B>) -> Number<V, B> {
    number[B - 1][4] = number[B - 1][4].low_bits(RADIX - 4 * B as u32);
    number
}

pub(super) fn add<V: Lanes, const B: usize>(a: &Number<V, B>, b: &Number<V, B>) -> Number<V, B> {
    V::call(
        #[inline(always)]
        || {
            let (sum, carry) = add_with_carry::<V, B>(a, b, V::splat(0));
            carry.assume_at_most(0);
            sum
        },
    )
}

/// Modulo 2^(260 * B), and whether it went below zero.
#[inline(always)]
pub(super) fn sub<V: Lanes, const B: usize>(a: &Number<V, B>, b: &Number<V, B>) -> (Number<V, B>, V::Mask) {
    let mut inverted = *b;
    for block in &mut inverted {
        each_limb!(i in 0..5 => block[i] = V::splat((1 << RADIX) - 1).sub(block[i]));
    }
    let (difference, carry) = add_with_carry::<V, B>(a, &inverted, V::splat(1));
    (difference, carry.is_zero())
}

#[inline(always)]
fn add_with_carry<V: Lanes, const B: usize>(
    a: &Number<V, B>,
    b: &Number<V, B>,
    mut carry: V,
) -> (Number<V, B>, V) {
    let mut sum = *a;
    for (block, other) in sum.iter_mut().zip(b) {
        each_limb!(i in 0..5 => {
            let limb = block[i].add(other[i]).add(carry);
            (block[i], carry) = (limb.low_bits(RADIX), limb.shr(RADIX));
        });
    }
    (sum, carry)
}

/// `a * b + c`, as its lower and its upper half.
#[inline(always)]
pub(super) fn mul_add<V: Lanes, const B: usize>(
    a: &Number<V, B>,
    b: &Number<V, B>,
    c: &Number<V, B>,
) -> [Number<V, B>; 2] {
    let (mut halves, mut carried) = ([*c, zero::<V, B>()], limbs::zero::<V>());
    for (k, block) in halves.as_flattened_mut().iter_mut().enumerate() {
        carried = limbs::add::<V>(&carried, block);
        *block = finish_block(product_at::<V, B>(k, a, b), &mut carried);
    }
    assume_no_carry::<V>(&carried);
    halves
}

/// The sum of the products of those blocks whose places add up to `k`.
#[inline(always)]
pub(super) fn product_at<V: Lanes, const B: usize>(
    k: usize,
    a: &Number<V, B>,
    b: &Number<V, B>,
) -> Columns<V> {
    let mut columns = Columns::zero();
    add_products::<V, B>(&mut columns, k, B.min(k + 1), a, b);
    columns
}

/// Adds those of them that take a block of `a` below `end`.
#[inline(always)]
pub(super) fn add_products<V: Lanes, const B: usize>(
    columns: &mut Columns<V>,
    k: usize,
    end: usize,
    a: &Number<V, B>,
    b: &Number<V, B>,
) {
    for i in (k + 1).saturating_sub(B)..end {
        columns.add_product(&a[i], &b[k - i]);
    }
}

/// The same, with each product of two different blocks made once and counted twice.
#[inline(always)]
pub(super) fn square_at<V: Lanes, const B: usize>(k: usize, a: &Number<V, B>) -> Columns<V> {
    let mut columns = Columns::zero();
    add_products::<V, B>(&mut columns, k, k.div_ceil(2), a, a);
    match k.is_multiple_of(2) {
        true => columns.double_and_add_square(&a[k / 2]),
        false => columns.double(),
    }
    columns
}

/// The lower five columns, with what was `carried` to them. The rest is then carried to the next five.
#[inline(always)]
pub(super) fn finish_block<V: Lanes>(mut columns: Columns<V>, carried: &mut V::Limbs) -> V::Limbs {
    let mut block = *carried;
    each_limb!(i in 0..5 => {
        let sum = columns.high[i].add(carried[i]).add(columns.low[i]);
        (block[i], columns.low[i + 1]) = (sum.low_bits(RADIX), columns.low[i + 1].add(sum.shr(RADIX)));
    });
    *carried = upper_block(&columns);
    block
}

#[inline(always)]
pub(super) fn upper_block<V: Lanes>(columns: &Columns<V>) -> V::Limbs {
    let mut block = limbs::zero::<V>();
    each_limb!(i in 0..5 => block[i] = columns.low[5 + i].add(columns.high[5 + i]));
    block
}

#[inline(always)]
pub(super) fn assume_no_carry<V: Lanes>(carried: &V::Limbs) {
    each_limb!(i in 0..5 => carried[i].assume_at_most(0));
}
