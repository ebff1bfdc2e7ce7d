//! ECDSA verification on P-256 (FIPS 186-5 section 6.4.2).
//!
//! It can only confirm. Wherever a rare case would need care, it leaves the job unconfirmed, for aws-lc to judge. All of
//! its input is public, so time may depend on it.

use super::point::{self, ENTRIES, Point, Table};
use super::{Jacobian, P256, Scalar, is_below, load, signature_der};
use crate::arithmetic::VECTORS_AT_ONCE;
use crate::arithmetic::comb::{Point as _, WINDOWS};
use crate::arithmetic::field::{Field, invert_all};
use crate::arithmetic::montgomery::{Order, Prime};
use crate::lanes::Lanes;

/// One signature to check. Its numbers are big-endian, and within their ranges.
#[derive(Clone, Debug)]
pub struct Verification {
    key: Point,
    digest: [u8; 32],
    r: [u8; 32],
    s: [u8; 32],
    pub is_confirmed: bool,
}

impl Verification {
    /// `None` unless `point` is uncompressed, `signature` is in DER, and all their numbers are in range.
    pub fn new(point: &[u8], digest: [u8; 32], signature: &[u8]) -> Option<Self> {
        let key = Point::new(point)?;
        let (r, rest) = integer(signature.get(2..)?)?;
        let (s, _) = integer(rest)?;
        // There is one encoding of each pair, and none if either number is zero.
        let is_sound = [r, s].iter().all(is_below::<Order>) && signature_der([&r, &s])? == signature;
        is_sound.then_some(Self { key, digest, r, s, is_confirmed: false })
    }
}

/// The last 32 bytes of the element that `der` starts with, and what follows it.
fn integer(der: &[u8]) -> Option<([u8; 32], &[u8])> {
    let (digits, rest) = der.get(2..)?.split_at_checked(usize::from(der[1]))?;
    let mut number = [0; 32];
    number.iter_mut().rev().zip(digits.iter().rev()).for_each(|(place, digit)| *place = *digit);
    Some((number, rest))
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
            point::push_odd_multiples(&point::load::<V, _>(jobs, |job| job.key), &mut multiples);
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
            confirmed =
                V::select(point::is_on_curve(&point::load::<V, _>(jobs, |job| job.key)), confirmed, no);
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
                let mut sum = point::multiple(table, &odd);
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
