//! ECDSA signing on P-256 (FIPS 186-5 section 6.4.1).

use zeroize::Zeroize;

use super::VECTORS_AT_ONCE;
use super::comb::{self, Point as _, WINDOWS};
use super::field::{Field, invert_all};
use super::limbs::{self, Words};
use super::montgomery::{Order, Prime, Residue};
use crate::lanes::Lanes;

/// One signature: the first three go in, and the last two come out. All are big-endian.
#[derive(Clone)]
#[allow(missing_debug_implementations, reason = "it holds secrets")]
pub struct Signing {
    pub key: [u8; 32],
    pub digest: [u8; 32],
    /// The upper and the lower half of 512 bits, so that no bias is left once they are reduced.
    pub nonce: [[u8; 32]; 2],
    /// If either is zero, this nonce gives no signature.
    pub r: [u8; 32],
    pub s: [u8; 32],
}

impl Signing {
    pub fn new(key: [u8; 32], digest: [u8; 32], nonce: [[u8; 32]; 2]) -> Self {
        Self { key, digest, nonce, r: [0; 32], s: [0; 32] }
    }

    /// As a sequence of two integers (RFC 5480 appendix A), if there is a signature.
    pub fn to_der(&self) -> Option<Vec<u8>> {
        let mut der = Vec::with_capacity(72);
        der.extend([0x30, 0]);
        for number in [&self.r, &self.s] {
            let digits = &number[number.iter().position(|byte| *byte != 0)?..];
            let sign = &[0][..usize::from(digits[0] >> 7)];
            der.extend([2, (sign.len() + digits.len()) as u8].iter().chain(sign).chain(digits));
        }
        der[1] = der.len() as u8 - 2;
        Some(der)
    }
}

impl Drop for Signing {
    fn drop(&mut self) {
        self.key.zeroize();
        self.nonce.zeroize();
    }
}

pub(crate) struct P256<V: Lanes>(comb::Table<V, 2>);

type Coordinate<V> = Residue<V, Prime>;
type Scalar<V> = Residue<V, Order>;

impl<V: Lanes> P256<V> {
    pub(crate) fn new() -> Self {
        Self(comb::Table::new::<Jacobian<V>>())
    }

    pub(crate) fn sign(&self, jobs: &mut [Box<Signing>]) {
        for jobs in jobs.chunks_mut(VECTORS_AT_ONCE * V::COUNT) {
            V::call(
                #[inline(always)]
                || self.sign_at_once(jobs),
            );
        }
    }

    #[inline(always)]
    fn sign_at_once(&self, jobs: &mut [Box<Signing>]) {
        let (mut nonces, mut xs) = ([Scalar::zero(); VECTORS_AT_ONCE], [Coordinate::zero(); VECTORS_AT_ONCE]);
        let (mut zs, vectors) = (xs, jobs.len().div_ceil(V::COUNT));
        for (i, jobs) in jobs.chunks(V::COUNT).enumerate() {
            let (upper, lower) = (load(jobs, |job| job.nonce[0]), load(jobs, |job| job.nonce[1]));
            let nonce = upper.scaled::<256>().add(&lower.scaled::<0>()).unscaled();
            // A point and its negative have the same x.
            let point = self.multiple(&nonce.odd_up_to_sign());
            (nonces[i], xs[i], zs[i]) = (nonce.scaled::<0>(), point.x, point.z);
        }
        invert_all(&mut zs[..vectors], &mut [Coordinate::zero(); VECTORS_AT_ONCE]);
        invert_all(&mut nonces[..vectors], &mut [Scalar::zero(); VECTORS_AT_ONCE]);
        for (i, jobs) in jobs.chunks_mut(V::COUNT).enumerate() {
            let r = Scalar::new(xs[i].mul(&zs[i].square()).unscaled().canonical().0);
            let (key, digest) = (load(jobs, |job| job.key), load(jobs, |job| job.digest));
            let s = nonces[i].mul(&digest.add(&r.scaled::<0>().mul(&key)));
            limbs::store(r.to_words(), jobs, |job, bytes| job.r = reversed(bytes));
            limbs::store(s.to_words(), jobs, |job, bytes| job.s = reversed(bytes));
        }
    }

    /// The generator times an odd scalar that is below the order.
    ///
    /// An addition fails if its two points are equal or opposite. Before window `i` the sum is an odd multiple below
    /// `32^i` in size, and the entry an even one from `32^i` to `31 * 32^i`. Their sum and their difference are then not
    /// zero and are below `32^(i + 1)`, which is below the order in all but the last window. In that one the sum is
    /// the scalar, and the difference is the scalar less 2^256. So only the scalar 2^256 less the order fails.
    ///
    /// It gives a z of zero, and so an r of zero. A nonce of zero, which is taken for 1 here, gives an s of zero.
    fn multiple(&self, scalar: &Words<V>) -> Jacobian<V> {
        V::call(
            #[inline(always)]
            || {
                let [x, y] = self.signed_entry(scalar, 0);
                let mut sum = Jacobian { x: Residue::new(x), y: Residue::new(y), z: Residue::one() };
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
        [x, limbs::select::<V>(is_negative, &Coordinate::<V>::zero().sub(&Residue::new(y)).0, &y)]
    }
}

#[inline(always)]
fn load<V: Lanes>(jobs: &[Box<Signing>], number: impl Fn(&Signing) -> [u8; 32]) -> Scalar<V> {
    Scalar::plain(&limbs::load(jobs, |job| reversed(number(job))))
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
                let (zz, twice_y) = (self.z.square(), self.y.add(&self.y));
                let third = self.x.sub(&zz).mul(&self.x.add(&zz));
                let (slope, four_yy) = (third.add(&third).add(&third), twice_y.square());
                let old_x = self.x.mul(&four_yy);
                let x = slope.square().sub(&old_x.add(&old_x));
                let old_y = four_yy.mul(&twice_y).mul(&self.y);
                Self { x, y: slope.mul(&old_x.sub(&x)).sub(&old_y), z: twice_y.mul(&self.z) }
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
