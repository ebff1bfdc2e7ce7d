//! The curve P-256.

mod agree;
mod point;
mod sign;
mod verify;

pub use self::agree::Agreement;
pub use self::sign::Signing;
pub use self::verify::Verification;
use super::comb::{self, Point as _, WINDOWS};
use super::field::{Field, invert_all};
use super::limbs::{self, Words};
use super::montgomery::{Modulus, Order, Prime, Residue};
use crate::lanes::Lanes;

pub(crate) struct P256<V: Lanes>(comb::Table<V, 2>);

type Coordinate<V> = Residue<V, Prime>;
type Scalar<V> = Residue<V, Order>;

impl<V: Lanes> P256<V> {
    pub(crate) fn new() -> Self {
        Self(comb::Table::new::<Jacobian<V>>())
    }

    /// The generator times an odd scalar that is below the order.
    ///
    /// An addition fails if its two points are equal or opposite. Before window `i` the sum is an odd multiple below
    /// `32^i` in size, and the entry an even one from `32^i` to `31 * 32^i`. Their sum and their difference are then not
    /// zero and are below `32^(i + 1)`, which is below the order in all but the last window. In that one the sum is
    /// the scalar, and the difference is the scalar less 2^256. So only the scalar 2^256 less the order fails.
    ///
    /// It gives a z of zero. A scalar of zero is taken for 1.
    fn multiple(&self, scalar: &Words<V>) -> Jacobian<V> {
        V::call(
            #[inline(always)]
            || {
                let mut sum = Jacobian::from_entry(&self.signed_entry(scalar, 0));
                for window in 1..WINDOWS {
                    sum = sum.add(&self.signed_entry(scalar, window));
                }
                sum
            },
        )
    }

    #[inline(always)]
    fn signed_entry(&self, scalar: &Words<V>, window: usize) -> [V::Limbs; 2] {
        let ([x, y], is_negative) = self.0.entry(scalar, window);
        [x, Coordinate::<V>::new(y).negated_if(is_negative).0]
    }
}

#[inline(always)]
fn load<V: Lanes, M: Modulus, J>(jobs: &[Box<J>], number: impl Fn(&J) -> [u8; 32]) -> Residue<V, M> {
    Residue::plain(&limbs::load(jobs, |job| reversed(number(job))))
}

/// From the upper and the lower half of 512 bits, so that no bias is left. The result is plain.
#[inline(always)]
fn load_reduced<V: Lanes, J>(jobs: &[Box<J>], halves: impl Fn(&J) -> &[[u8; 32]; 2]) -> Scalar<V> {
    let (upper, lower): (Scalar<V>, Scalar<V>) =
        (load(jobs, |job| halves(job)[0]), load(jobs, |job| halves(job)[1]));
    upper.scaled::<256>().add(&lower.scaled::<0>()).unscaled()
}

/// For public numbers only.
fn is_below<M: Modulus>(number: &[u8; 32]) -> bool {
    let words = number.as_chunks().0.iter().map(|word| u64::from_be_bytes(*word));
    words.lt(M::WORDS.into_iter().rev())
}

/// As a sequence of two integers (RFC 5480 appendix A). `None` if either is zero.
fn signature_der(numbers: [&[u8; 32]; 2]) -> Option<Vec<u8>> {
    let mut der = Vec::with_capacity(72);
    der.extend([0x30, 0]);
    for number in numbers {
        let digits = &number[number.iter().position(|byte| *byte != 0)?..];
        let sign = &[0][..usize::from(digits[0] >> 7)];
        der.extend([2, (sign.len() + digits.len()) as u8].iter().chain(sign).chain(digits));
    }
    der[1] = der.len() as u8 - 2;
    Some(der)
}

fn reversed(mut bytes: [u8; 32]) -> [u8; 32] {
    bytes.reverse();
    bytes
}

/// The point (x/z², y/z³).
#[derive(Clone, Copy)]
struct Jacobian<V: Lanes> {
    x: Coordinate<V>,
    y: Coordinate<V>,
    z: Coordinate<V>,
}

impl<V: Lanes> Jacobian<V> {
    #[inline(always)]
    fn from_entry([x, y]: &[V::Limbs; 2]) -> Self {
        Self { x: Residue::new(*x), y: Residue::new(*y), z: Residue::one() }
    }
}

impl<V: Lanes> comb::Point<V, 2> for Jacobian<V> {
    fn generator() -> Self {
        let [x, y] = GENERATOR.map(|words| Coordinate::plain(&words.map(V::splat)));
        V::call(
            #[inline(always)]
            || Self { x: x.scaled::<0>(), y: y.scaled::<0>(), z: Residue::one() },
        )
    }

    /// The tangent's slope is 3(x - z²)(x + z²) over the new z, since the curve's a is -3.
    fn double(&self) -> Self {
        V::call(
            #[inline(always)]
            || {
                let (zz, twice_y) = (self.z.square(), self.y.times::<2>());
                let (four_yy, z) = (twice_y.square(), twice_y.mul(&self.z));
                let (slope, old_x) =
                    (self.x.sub(&zz).mul(&self.x.add(&zz)).times::<3>(), self.x.mul(&four_yy));
                let x = slope.square().sub(&old_x.times::<2>());
                let old_y = four_yy.square().halved();
                Self { x, y: slope.mul(&old_x.sub(&x)).sub(&old_y), z }
            },
        )
    }

    /// The chord's slope is `rise` over the new z, which is zero if the two points have the same x.
    fn add(&self, [x, y]: &[V::Limbs; 2]) -> Self {
        V::call(
            #[inline(always)]
            || {
                let zz = self.z.square();
                let (their_x, zzz) = (zz.mul(&Residue::new(*x)), zz.mul(&self.z));
                let (run, their_y) = (their_x.sub(&self.x), zzz.mul(&Residue::new(*y)));
                let (rise, run_squared, z) = (their_y.sub(&self.y), run.square(), self.z.mul(&run));
                let (run_cubed, old_x) = (run_squared.mul(&run), self.x.mul(&run_squared));
                let x = rise.square().sub(&run_cubed.add(&old_x).add(&old_x));
                let old_y = self.y.mul(&run_cubed);
                Self { x, y: rise.mul(&old_x.sub(&x)).sub(&old_y), z }
            },
        )
    }

    fn entries(points: &[Self]) -> Vec<[V::Limbs; 2]> {
        let mut inverses = Vec::from_iter(points.iter().map(|point| point.z));
        let mut scratch = inverses.clone();
        invert_all(&mut inverses, &mut scratch);
        let affine = |(point, inverse): (&Self, &Coordinate<V>)| {
            V::call(
                #[inline(always)]
                || {
                    let squared = inverse.square();
                    [point.x.mul(&squared).canonical().0, point.y.mul(&squared.mul(inverse)).canonical().0]
                },
            )
        };
        points.iter().zip(&inverses).map(affine).collect()
    }
}

/// NIST SP 800-186 section 3.2.1.3.
const GENERATOR: [Words<u64>; 2] = [
    [0xf4a13945d898c296, 0x77037d812deb33a0, 0xf8bce6e563a440f2, 0x6b17d1f2e12c4247],
    [0xcbb6406837bf51f5, 0x2bce33576b315ece, 0x8ee7eb4a7c0f9e16, 0x4fe342e2fe1a7f9b],
];
