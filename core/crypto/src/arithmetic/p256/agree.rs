//! Diffie-Hellman on P-256 (SP 800-56A section 5.7.1.2), which TLS calls secp256r1.

use zeroize::Zeroize;

use super::point::{self, ENTRIES, Point};
use super::{Coordinate, Jacobian, P256, load_reduced, reversed};
use crate::arithmetic::VECTORS_AT_ONCE;
use crate::arithmetic::comb::Point as _;
use crate::arithmetic::field::{Field, invert_all};
use crate::arithmetic::limbs;
use crate::lanes::Lanes;

/// One key exchange. Its numbers are big-endian.
#[derive(Clone)]
#[allow(missing_debug_implementations, reason = "it holds secrets")]
pub struct Agreement {
    /// The upper and the lower half of 512 bits, which are reduced modulo the order.
    pub private: [[u8; 32]; 2],
    /// Whether the peer already has the public key, so that a batch must not draw another.
    pub keeps_key: bool,
    peer: Point,
    public: [[u8; 32]; 2],
    pub(crate) secret: [u8; 32],
    pub(crate) is_done: bool,
}

impl Agreement {
    /// `None` unless `peer` is uncompressed, and its coordinates are in range.
    pub fn new(private: [[u8; 32]; 2], peer: &[u8]) -> Option<Self> {
        let peer = Point::new(peer)?;
        Some(Self { private, keeps_key: false, peer, public: [[0; 32]; 2], secret: [0; 32], is_done: false })
    }

    /// Our point, uncompressed, and the secret. `None` for a peer that is off the curve, and for the few keys that need care.
    pub fn result(&self) -> Option<(Vec<u8>, &[u8; 32])> {
        self.is_done.then(|| ([&[4], self.public.as_flattened()].concat(), &self.secret))
    }
}

impl Drop for Agreement {
    fn drop(&mut self) {
        self.private.zeroize();
        self.secret.zeroize();
    }
}

impl<V: Lanes> P256<V> {
    pub(crate) fn agree(&self, jobs: &mut [Box<Agreement>]) {
        for jobs in jobs.chunks_mut(VECTORS_AT_ONCE * V::COUNT) {
            V::call(
                #[inline(always)]
                || self.agree_at_once(jobs),
            );
        }
    }

    #[inline(always)]
    fn agree_at_once(&self, jobs: &mut [Box<Agreement>]) {
        let vectors = jobs.len().div_ceil(V::COUNT);
        // These are public, so they may lie on the heap, which is not wiped.
        let mut multiples = Vec::with_capacity(vectors * ENTRIES);
        for jobs in jobs.chunks(V::COUNT) {
            point::push_odd_multiples(&point::load::<V, _>(jobs, |job| job.peer), &mut multiples);
        }
        let tables = Jacobian::entries(&multiples);

        let mut zs = [Coordinate::zero(); 2 * VECTORS_AT_ONCE];
        let mut numerators = [[Coordinate::zero(); 3]; VECTORS_AT_ONCE];
        for (i, (jobs, table)) in jobs.chunks(V::COUNT).zip(tables.as_chunks().0).enumerate() {
            let private = load_reduced::<V, _>(jobs, |job| &job.private);
            let (odd, is_negated) = private.odd_up_to_sign();
            let (public, shared) = (self.multiple(&odd), point::multiple(table, &odd));
            numerators[i] = [public.x, public.y.negated_if(is_negated), shared.x];
            // A z of zero says that there is no result.
            let is_on_curve = point::is_on_curve(&point::load::<V, _>(jobs, |job| job.peer));
            zs[2 * i] = Coordinate::select(private.is_zero(), &Coordinate::zero(), &public.z);
            zs[2 * i + 1] = Coordinate::select(is_on_curve, &shared.z, &Coordinate::zero());
        }
        invert_all(&mut zs[..2 * vectors], &mut [Coordinate::zero(); 2 * VECTORS_AT_ONCE]);
        for (i, jobs) in jobs.chunks_mut(V::COUNT).enumerate() {
            let ([x, y, shared], squared) = (&numerators[i], zs[2 * i].square());
            let (x, y) = (x.mul(&squared), y.mul(&squared.mul(&zs[2 * i])));
            limbs::store(x.unscaled().to_words(), jobs, |job, bytes| job.public[0] = reversed(bytes));
            limbs::store(y.unscaled().to_words(), jobs, |job, bytes| job.public[1] = reversed(bytes));
            let secret = shared.mul(&zs[2 * i + 1].square());
            limbs::store(secret.unscaled().to_words(), jobs, |job, bytes| job.secret = reversed(bytes));
            let done = V::select(zs[2 * i].mul(&zs[2 * i + 1]).is_zero(), V::splat(0), V::splat(1));
            jobs.iter_mut().zip(done.store()).for_each(|(job, done)| job.is_done = done == 1);
        }
    }
}
