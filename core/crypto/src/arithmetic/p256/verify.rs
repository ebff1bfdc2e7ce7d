//! ECDSA verification on P-256 (FIPS 186-5 section 6.4.2).
//!
//! It can only confirm. Wherever a rare case would need care, it leaves the job unconfirmed, for aws-lc to judge. All of
//! its input is public, so time may depend on it.

use super::{Coordinate, Jacobian, P256, Scalar, load, signature_der};
use crate::arithmetic::VECTORS_AT_ONCE;
use crate::arithmetic::comb::{self, Point as _, WIDTH, WINDOWS};
use crate::arithmetic::field::{Field, invert_all};
use crate::arithmetic::limbs::{self, Words};
use crate::arithmetic::montgomery::{Modulus, Order, Prime};
use crate::lanes::Lanes;

/// One signature to check. Its numbers are big-endian, and within their ranges.
#[derive(Clone, Debug)]
pub struct Verification {
    point: [[u8; 32]; 2],
    digest: [u8; 32],
    r: [u8; 32],
    s: [u8; 32],
    pub is_confirmed: bool,
}

impl Verification {
    /// `None` unless `point` is uncompressed, `signature` is in DER, and all their numbers are in range.
    pub fn new(point: &[u8], digest: [u8; 32], signature: &[u8]) -> Option<Self> {
        let (&[x, y], []) = point.strip_prefix(&[4])?.as_chunks() else { return None };
        let (r, rest) = integer(signature.get(2..)?)?;
        let (s, _) = integer(rest)?;
        let in_range = [x, y].iter().all(is_below::<Prime>) && [r, s].iter().all(is_below::<Order>);
        // There is one encoding of each pair, and none if either number is zero.
        let is_sound = in_range && signature_der([&r, &s])? == signature;
        is_sound.then_some(Self { point: [x, y], digest, r, s, is_confirmed: false })
    }
}

/// The last 32 bytes of the element that `der` starts with, and what follows it.
fn integer(der: &[u8]) -> Option<([u8; 32], &[u8])> {
    let (digits, rest) = der.get(2..)?.split_at_checked(usize::from(der[1]))?;
    let mut number = [0; 32];
    number.iter_mut().rev().zip(digits.iter().rev()).for_each(|(place, digit)| *place = *digit);
    Some((number, rest))
}

fn is_below<M: Modulus>(number: &[u8; 32]) -> bool {
    let words = number.as_chunks().0.iter().map(|word| u64::from_be_bytes(*word));
    words.lt(M::WORDS.into_iter().rev())
}

impl<V: Lanes> P256<V> {
    pub(crate) fn verify(&self, jobs: &mut [Box<Verification>]) {
        for jobs in jobs.chunks_mut(VECTORS_AT_ONCE * V::COUNT) {
            V::call(
                #[inline(always)]
                || self.verify_at_once(jobs),
            );
        }
    }

    #[inline(always)]
    fn verify_at_once(&self, jobs: &mut [Box<Verification>]) {
        let vectors = jobs.len().div_ceil(V::COUNT);
        let (mut inverses, mut multiples) =
            ([Scalar::zero(); VECTORS_AT_ONCE], Vec::with_capacity(vectors * ENTRIES));
        for (inverse, jobs) in inverses.iter_mut().zip(jobs.chunks(V::COUNT)) {
            *inverse = load::<V, Order, _>(jobs, |job| job.s).scaled::<0>();
            push_odd_multiples(&key::<V>(jobs), &mut multiples);
        }
        invert_all(&mut inverses[..vectors], &mut [Scalar::zero(); VECTORS_AT_ONCE]);
        let tables = Jacobian::entries(&multiples);
        for ((jobs, inverse), table) in jobs.chunks_mut(V::COUNT).zip(&inverses).zip(tables.as_chunks().0) {
            let of_generator = inverse.mul(&load(jobs, |job| job.digest));
            let of_key = inverse.mul(&load(jobs, |job| job.r));
            let sum = self.sum(&of_generator, &of_key, table);
            let r = load::<V, Prime, _>(jobs, |job| job.r).scaled::<0>();
            // An x that is r plus the order is one of the rare cases.
            let matches = sum.x.sub(&r.mul(&sum.z.square())).is_zero();

            let (yes, no) = (V::splat(1), V::splat(0));
            let mut confirmed = V::select(matches, yes, no);
            confirmed = V::select(is_on_curve(&key::<V>(jobs)), confirmed, no);
            // An addition of equal or opposite points leaves z zero, and so does every step after it.
            confirmed = V::select(sum.z.is_zero(), no, confirmed);
            // Zero has no odd form. The key's scalar is never zero, since r is not.
            confirmed = V::select(of_generator.is_zero(), no, confirmed);
            jobs.iter_mut()
                .zip(confirmed.store())
                .for_each(|(job, confirmed)| job.is_confirmed = confirmed == 1);
        }
    }

    /// The generator and the key, each times its plain scalar.
    fn sum(&self, of_generator: &Scalar<V>, of_key: &Scalar<V>, table: &Table<V>) -> Jacobian<V> {
        V::call(
            #[inline(always)]
            || {
                let (odd, key_is_negated) = of_key.odd_up_to_sign();
                let mut sum = Jacobian::from_entry(&entry(table, &odd, WINDOWS - 1));
                for window in (0..WINDOWS - 1).rev() {
                    for _ in 0..WIDTH {
                        sum = sum.double();
                    }
                    sum = sum.add(&entry(table, &odd, window));
                }
                let (odd, is_negated) = of_generator.odd_up_to_sign();
                // If the generator's multiple is to be its negative, so is the whole sum, which has the same x.
                sum.y = sum.y.negated_if(key_is_negated).negated_if(is_negated);
                for window in 0..WINDOWS {
                    sum = sum.add(&self.signed_entry(&odd, window));
                }
                sum
            },
        )
    }
}

/// Each lane's key times 1, 3 and so on to 31.
type Table<V> = [[<V as Lanes>::Limbs; 2]; ENTRIES];

const ENTRIES: usize = 1 << (WIDTH - 1);

#[inline(always)]
fn key<V: Lanes>(jobs: &[Box<Verification>]) -> Jacobian<V> {
    let (x, y) =
        (load::<V, Prime, _>(jobs, |job| job.point[0]), load::<V, Prime, _>(jobs, |job| job.point[1]));
    Jacobian { x: x.scaled::<0>(), y: y.scaled::<0>(), z: Coordinate::one() }
}

/// For a point whose z is 1: whether y² is x³ - 3x + b.
#[inline(always)]
fn is_on_curve<V: Lanes>(Jacobian { x, y, .. }: &Jacobian<V>) -> V::Mask {
    let b =
        Coordinate::plain(&[V::splat(B[0]), V::splat(B[1]), V::splat(B[2]), V::splat(B[3])]).scaled::<0>();
    y.square().add(&x.times::<3>()).sub(&x.square().mul(x).add(&b)).is_zero()
}

/// Additions take a point with no z, and involve neither a nor b. So they are done on the curve that is scaled by the z
/// of twice the key, where that point has none, and each result is scaled back.
fn push_odd_multiples<V: Lanes>(key: &Jacobian<V>, multiples: &mut Vec<Jacobian<V>>) {
    V::call(
        #[inline(always)]
        || {
            let twice = key.double();
            let squared = twice.z.square();
            let mut odd = Jacobian { x: key.x.mul(&squared), y: key.y.mul(&squared.mul(&twice.z)), z: key.z };
            multiples.push(*key);
            for _ in 1..ENTRIES {
                odd = odd.add(&[twice.x.0, twice.y.0]);
                multiples.push(Jacobian { z: odd.z.mul(&twice.z), ..odd });
            }
        },
    );
}

/// The key times that digit of `scalar`.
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
