//! ECDSA signing on P-256 (FIPS 186-5 section 6.4.1).

use zeroize::Zeroize;

use super::{Coordinate, Jacobian, P256, Scalar, load, reversed, signature_der};
use crate::arithmetic::VECTORS_AT_ONCE;
use crate::arithmetic::comb::{Point as _, WINDOWS};
use crate::arithmetic::field::{Field, invert_all};
use crate::arithmetic::limbs::{self, Words};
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

    /// `None` if there is no signature.
    pub fn to_der(&self) -> Option<Vec<u8>> {
        signature_der([&self.r, &self.s])
    }
}

impl Drop for Signing {
    fn drop(&mut self) {
        self.key.zeroize();
        self.nonce.zeroize();
    }
}

impl<V: Lanes> P256<V> {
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
            let (upper, lower): (Scalar<V>, Scalar<V>) =
                (load(jobs, |job| job.nonce[0]), load(jobs, |job| job.nonce[1]));
            let nonce = upper.scaled::<256>().add(&lower.scaled::<0>()).unscaled();
            // A point and its negative have the same x.
            let point = self.multiple(&nonce.odd_up_to_sign().0);
            (nonces[i], xs[i], zs[i]) = (nonce.scaled::<0>(), point.x, point.z);
        }
        invert_all(&mut zs[..vectors], &mut [Coordinate::zero(); VECTORS_AT_ONCE]);
        invert_all(&mut nonces[..vectors], &mut [Scalar::zero(); VECTORS_AT_ONCE]);
        for (i, jobs) in jobs.chunks_mut(V::COUNT).enumerate() {
            let r = Scalar::new(xs[i].mul(&zs[i].square()).unscaled().canonical().0);
            let (key, digest): (Scalar<V>, Scalar<V>) =
                (load(jobs, |job| job.key), load(jobs, |job| job.digest));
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
                let mut sum = Jacobian::from_entry(&self.signed_entry(scalar, 0));
                for window in 1..WINDOWS {
                    sum = sum.add(&self.signed_entry(scalar, window));
                }
                sum
            },
        )
    }
}
