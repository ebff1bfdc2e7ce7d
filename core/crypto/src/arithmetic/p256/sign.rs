//! ECDSA signing on P-256 (FIPS 186-5 section 6.4.1).

use zeroize::Zeroize;

use super::{Coordinate, P256, Scalar, load, load_reduced, reversed, signature_der};
use crate::arithmetic::VECTORS_AT_ONCE;
use crate::arithmetic::field::{Field, invert_all};
use crate::arithmetic::limbs;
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
            let nonce = load_reduced::<V, _>(jobs, |job| &job.nonce);
            // A point and its negative have the same x. A z of zero gives an r of zero, and a nonce of zero an s of zero.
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
}
