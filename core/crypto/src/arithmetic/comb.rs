//! Multiples of a curve's generator, by one addition from a table for each five bits.
//!
//! An odd number below 2^256 is the sum of `d[i] * 32^i` for 52 odd digits from -31 to 31. Digit `i` is twice the
//! number in bits `5i + 1` to `5i + 5`, less 31, and the last is 1. No digit is zero, so every addition is a real one.

use super::limbs::{self, Words};
use crate::lanes::Lanes;

/// A point, as far as making a table needs it. An entry has `N` coordinates.
pub(super) trait Point<V: Lanes, const N: usize>: Copy {
    fn generator() -> Self;
    fn double(&self) -> Self;
    fn add(&self, entry: &[V::Limbs; N]) -> Self;
    fn entries(points: &[Self]) -> Vec<[V::Limbs; N]>;
}

/// For each window `i`, the generator times `32^i` times 1, 3 and so on to 31: by window, coordinate and limb.
pub(super) struct Table<V: Lanes, const N: usize>(Vec<V::Row>);

impl<V: Lanes, const N: usize> Table<V, N> {
    /// Every lane does the same here.
    pub(super) fn new<P: Point<V, N>>() -> Self {
        let doublings = std::iter::successors(Some(P::generator()), |point| Some(point.double()));
        let powers = Vec::from_iter(doublings.take(WINDOWS * WIDTH as usize));
        let mut rows = Vec::with_capacity(WINDOWS * N * V::LIMBS);
        for (powers, entries) in powers.chunks(WIDTH as usize).zip(P::entries(&powers).chunks(WIDTH as usize))
        {
            let odd = std::iter::successors(Some(powers[0]), |point| Some(point.add(&entries[1])));
            let odd = P::entries(&Vec::from_iter(odd.take(16)));
            let row = |at: usize| {
                V::row(std::array::from_fn(|entry| odd[entry][at / V::LIMBS][at % V::LIMBS].store()[0]))
            };
            rows.extend((0..N * V::LIMBS).map(row));
        }
        Self(rows)
    }

    /// The entry for the size of that digit of `scalar`, and whether the digit is negative.
    #[inline(always)]
    pub(super) fn entry(&self, scalar: &Words<V>, window: usize) -> ([V::Limbs; N], V::Mask) {
        let (index, is_negative) = digit(scalar, window);
        let mut entry = [limbs::zero::<V>(); N];
        for (coordinate, rows) in entry.iter_mut().zip(self.0[window * N * V::LIMBS..].chunks_exact(V::LIMBS))
        {
            each_limb!(i in 0..V::LIMBS => coordinate[i] = V::lookup(&rows[i], index));
        }
        (entry, is_negative)
    }
}

/// Half the size of that digit of `scalar`, rounded down, and whether the digit is negative. Bit 0 is taken to be set.
#[inline(always)]
pub(super) fn digit<V: Lanes>(scalar: &Words<V>, window: usize) -> (V, V::Mask) {
    let bits = match window < WINDOWS - 1 {
        true => limbs::bits(scalar, window as u32 * WIDTH + 1, WIDTH),
        false => V::splat(16),
    };
    let (is_negative, low) = (bits.shr(WIDTH - 1).is_zero(), bits.low_bits(WIDTH - 1));
    let index = V::select(is_negative, V::splat(15).sub(low), low);
    (index, is_negative)
}

pub(super) const WINDOWS: usize = 52;
pub(super) const WIDTH: u32 = 5;
