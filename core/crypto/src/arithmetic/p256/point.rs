//! A peer's point, and its multiples.

use super::{Coordinate, Jacobian, is_below};
use crate::arithmetic::comb::{self, Point as _, WIDTH, WINDOWS};
use crate::arithmetic::field::Field;
use crate::arithmetic::limbs::{self, Words};
use crate::arithmetic::montgomery::Prime;
use crate::lanes::Lanes;

/// Its coordinates are big-endian and within their range. It may not be on the curve.
#[derive(Clone, Copy, Debug)]
pub(super) struct Point([[u8; 32]; 2]);

impl Point {
    /// From the uncompressed form (SEC 1 section 2.3.3).
    pub(super) fn new(encoded: &[u8]) -> Option<Self> {
        let (&[x, y], []) = encoded.strip_prefix(&[4])?.as_chunks() else { return None };
        [x, y].iter().all(is_below::<Prime>).then_some(Self([x, y]))
    }
}

/// Each lane's point times 1, 3 and so on to 31.
pub(super) type Table<V> = [[<V as Lanes>::Limbs; 2]; ENTRIES];

pub(super) const ENTRIES: usize = 1 << (WIDTH - 1);

/// Its z is 1.
#[inline(always)]
pub(super) fn load<V: Lanes, J>(jobs: &[Box<J>], point: impl Fn(&J) -> Point) -> Jacobian<V> {
    let x = super::load::<V, Prime, _>(jobs, |job| point(job).0[0]);
    let y = super::load::<V, Prime, _>(jobs, |job| point(job).0[1]);
    Jacobian { x: x.scaled::<0>(), y: y.scaled::<0>(), z: Coordinate::one() }
}

/// For a point whose z is 1: whether y² is x³ - 3x + b.
#[inline(always)]
pub(super) fn is_on_curve<V: Lanes>(Jacobian { x, y, .. }: &Jacobian<V>) -> V::Mask {
    let b =
        Coordinate::plain(&[V::splat(B[0]), V::splat(B[1]), V::splat(B[2]), V::splat(B[3])]).scaled::<0>();
    y.square().add(&x.times::<3>()).sub(&x.square().mul(x).add(&b)).is_zero()
}

/// Additions take a point with no z, and involve neither a nor b. So they are done on the curve that is scaled by the z
/// of twice the point, where that double has none, and each result is scaled back.
pub(super) fn push_odd_multiples<V: Lanes>(point: &Jacobian<V>, multiples: &mut Vec<Jacobian<V>>) {
    V::call(
        #[inline(always)]
        || {
            let twice = point.double();
            let squared = twice.z.square();
            let mut odd =
                Jacobian { x: point.x.mul(&squared), y: point.y.mul(&squared.mul(&twice.z)), z: point.z };
            multiples.push(*point);
            for _ in 1..ENTRIES {
                odd = odd.add(&[twice.x.0, twice.y.0]);
                multiples.push(Jacobian { z: odd.z.mul(&twice.z), ..odd });
            }
        },
    );
}

/// The table's point times an odd scalar that is below the order, in a time that depends on neither.
///
/// An addition fails if its two points are equal or opposite, and z is then zero to the end. The sum so far is a
/// positive multiple of 32, and the entry at most 31 in size. So on the curve, whose order is prime, that takes a sum
/// within 31 of the order. Only the last window has one. There, opposite points would take a scalar of zero, and equal
/// ones the order plus twice the scalar's own last digit, which a test shows that none is. So nothing fails on the curve.
pub(super) fn multiple<V: Lanes>(table: &Table<V>, scalar: &Words<V>) -> Jacobian<V> {
    V::call(
        #[inline(always)]
        || {
            let mut sum = Jacobian::from_entry(&entry(table, scalar, WINDOWS - 1));
            for window in (0..WINDOWS - 1).rev() {
                for _ in 0..WIDTH {
                    sum = sum.double();
                }
                sum = sum.add(&entry(table, scalar, window));
            }
            sum
        },
    )
}

/// The point times that digit of `scalar`. Every entry is read.
#[inline(always)]
fn entry<V: Lanes>(table: &Table<V>, scalar: &Words<V>, window: usize) -> [V::Limbs; 2] {
    let (index, is_negative) = comb::digit(scalar, window);
    let [mut x, mut y] = table[0];
    for (number, entry) in table.iter().enumerate().skip(1) {
        let is_it = index.add(V::splat((ENTRIES - number) as u64)).low_bits(WIDTH - 1).is_zero();
        (x, y) = (limbs::select::<V>(is_it, &entry[0], &x), limbs::select::<V>(is_it, &entry[1], &y));
    }
    [x, Coordinate::<V>::new(y).negated_if(is_negative).0]
}

/// NIST SP 800-186 section 3.2.1.3.
const B: Words<u64> = [0x3bce3c3e27d2604b, 0x651d06b0cc53b0f6, 0xb3ebbd55769886bc, 0x5ac635d8aa3a93e7];
