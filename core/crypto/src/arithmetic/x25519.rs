//! X25519 (RFC 7748): the shared secret by Montgomery's ladder, and our public key by a comb on the Edwards curve.

use zeroize::Zeroize;

use super::VECTORS_AT_ONCE;
use super::comb::{self, Point as _, WINDOWS};
use super::field::{Field, invert_all};
use super::field25519::Element;
use super::limbs::{self, Words};
use crate::lanes::Lanes;

/// One key exchange: the first three go in, and the last two come out.
///
/// Jobs are boxed, so that moving one leaves no copy of its secrets behind.
#[derive(Clone)]
#[allow(missing_debug_implementations, reason = "it holds secrets")]
pub struct Exchange {
    pub private: [u8; 32],
    /// Whether the peer already has the public key, so that a batch must not draw another.
    pub keeps_key: bool,
    pub peer: [u8; 32],
    pub public: [u8; 32],
    /// All zero if the peer's point has a low order.
    pub secret: [u8; 32],
}

impl Exchange {
    pub fn new(private: [u8; 32], peer: [u8; 32]) -> Self {
        Self { private, keeps_key: false, peer, public: [0; 32], secret: [0; 32] }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.private.zeroize();
        self.secret.zeroize();
    }
}

pub(crate) struct X25519<V: Lanes>(comb::Table<V, 3>);

impl<V: Lanes> X25519<V> {
    pub(crate) fn new() -> Self {
        Self(comb::Table::new::<Edwards<V>>())
    }

    pub(crate) fn exchange(&self, jobs: &mut [Box<Exchange>]) {
        for jobs in jobs.chunks_mut(VECTORS_AT_ONCE * V::COUNT) {
            V::call(
                #[inline(always)]
                || self.exchange_at_once(jobs),
            );
        }
    }

    #[inline(always)]
    fn exchange_at_once(&self, jobs: &mut [Box<Exchange>]) {
        let mut numerators = [Element::zero(); 2 * VECTORS_AT_ONCE];
        let (mut denominators, mut scratch) = (numerators, numerators);
        for (i, jobs) in jobs.chunks(V::COUNT).enumerate() {
            let scalar = limbs::load(jobs, |job| clamp(job.private));
            let peer = Element::from_words(&limbs::load(jobs, |job| job.peer));
            (numerators[2 * i], denominators[2 * i]) = self.public_key(&scalar);
            (numerators[2 * i + 1], denominators[2 * i + 1]) = ladder(&scalar, &peer);
        }
        invert_all(&mut denominators[..2 * jobs.len().div_ceil(V::COUNT)], &mut scratch);
        for (i, jobs) in jobs.chunks_mut(V::COUNT).enumerate() {
            let public = numerators[2 * i].product(&denominators[2 * i]);
            limbs::store(public.to_words(), jobs, |job, bytes| job.public = bytes);
            let secret = numerators[2 * i + 1].product(&denominators[2 * i + 1]);
            limbs::store(secret.to_words(), jobs, |job, bytes| job.secret = bytes);
        }
    }

    /// As a fraction. The comb takes the even scalar for the next odd one, so the sum starts at minus the generator.
    fn public_key(&self, scalar: &Words<V>) -> (Element<V>, Element<V>) {
        V::call(
            #[inline(always)]
            || {
                let generator = Edwards::generator();
                let mut sum = Edwards { x: negate(&generator.x), t: negate(&generator.t), ..generator };
                for window in 0..WINDOWS {
                    let ([plus, minus, t], is_negative) = self.0.entry(scalar, window);
                    sum = sum.add(&[
                        limbs::select::<V>(is_negative, &minus, &plus),
                        limbs::select::<V>(is_negative, &plus, &minus),
                        limbs::select::<V>(is_negative, &Element::<V>::zero().sub(&Element(t)).0, &t),
                    ]);
                }
                // RFC 7748 section 4.1: u = (1 + y) / (1 - y).
                (sum.z.add(&sum.y), sum.z.sub(&sum.y))
            },
        )
    }
}

fn clamp(mut scalar: [u8; 32]) -> [u8; 32] {
    scalar[0] &= 0b1111_1000;
    scalar[31] = scalar[31] & 0b0111_1111 | 0b0100_0000;
    scalar
}

/// RFC 7748 section 5, with its names, and the result as a fraction. The scalar is even, so no last swap is due.
fn ladder<V: Lanes>(scalar: &Words<V>, x1: &Element<V>) -> (Element<V>, Element<V>) {
    V::call(
        #[inline(always)]
        || {
            let (mut x2, mut z2, mut x3, mut z3) = (Element::one(), Element::zero(), *x1, Element::one());
            let mut previous = V::splat(0);
            for position in (0..255).rev() {
                let bit = limbs::bits(scalar, position, 1);
                let stays = bit.add(previous).low_bits(1).is_zero();
                previous = bit;
                let (a, b, c, d) = (x2.add(&z2), x2.sub(&z2), x3.add(&z3), x3.sub(&z3));
                // The sum of the two points is the same either way round, so only the one to double is chosen.
                let (da, cb) = (d.product(&a), c.product(&b));
                let aa = Element::select(stays, &a, &c).squared();
                let bb = Element::select(stays, &b, &d).tight().squared();
                let e = aa.sub(&bb);
                let difference = da.sub(&cb).tight().square();
                x3 = da.add(&cb).squared();
                x2 = aa.factor().product(&bb.factor());
                z3 = x1.product(&difference);
                z2 = e.product(&aa.add_multiple(&e, 121_665));
            }
            (x2.factor(), z2.factor())
        },
    )
}

/// A point of edwards25519 in extended coordinates, each a product: x/z, y/z, and t/z for their product.
#[derive(Clone, Copy)]
struct Edwards<V: Lanes> {
    x: Element<V>,
    y: Element<V>,
    z: Element<V>,
    t: Element<V>,
}

impl<V: Lanes> Edwards<V> {
    /// RFC 8032 section 5.1.4, with its names. It is complete: any two points may be added. `z` is both z's product.
    fn sum(&self, [plus, minus, t]: &[V::Limbs; 3], z: &Element<V>) -> Self {
        V::call(
            #[inline(always)]
            || {
                let a = self.y.sub(&self.x).product(&Element(*minus));
                let b = self.y.add(&self.x).product(&Element(*plus));
                let (c, d) = (self.t.factor().product(&Element(*t)), z.add(z));
                let (e, f, g, h) = (b.sub(&a), d.sub(&c).tight(), d.add(&c), b.add(&a));
                Self { x: e.product(&f), y: g.product(&h), z: f.product(&g), t: e.product(&h) }
            },
        )
    }

    /// What an addition needs of its second point, each times `scale`: y + x, y - x and 2dt.
    fn entry(&self, scale: &Element<V>) -> [V::Limbs; 3] {
        V::call(
            #[inline(always)]
            || {
                let d = Element::constant(D);
                let mut entry = [self.y.add(&self.x).0, self.y.sub(&self.x).0, self.t.add(&self.t).mul(&d).0];
                for each in &mut entry {
                    *each = Element(*each).product(scale).canonical().0;
                }
                entry
            },
        )
    }
}

impl<V: Lanes> comb::Point<V, 3> for Edwards<V> {
    #[inline(always)]
    fn generator() -> Self {
        let (x, y) = (Element::constant(GENERATOR_X), Element::constant(GENERATOR_Y));
        Self { x, y, z: Element::one(), t: x.product(&y) }
    }

    fn double(&self) -> Self {
        V::call(
            #[inline(always)]
            || self.sum(&self.entry(&Element::one()), &self.z.factor().squared()),
        )
    }

    #[inline(always)]
    fn add(&self, entry: &[V::Limbs; 3]) -> Self {
        self.sum(entry, &self.z)
    }

    fn entries(points: &[Self]) -> Vec<[V::Limbs; 3]> {
        let mut inverses = Vec::from_iter(points.iter().map(|point| point.z.canonical()));
        let mut scratch = inverses.clone();
        invert_all(&mut inverses, &mut scratch);
        points.iter().zip(&inverses).map(|(point, inverse)| point.entry(inverse)).collect()
    }
}

#[inline(always)]
fn negate<V: Lanes>(product: &Element<V>) -> Element<V> {
    Element::zero().sub(product).tight()
}

// RFC 7748 section 4.1.
const D: Words<u64> = [0x75eb4dca135978a3, 0x00700a4d4141d8ab, 0x8cc740797779e898, 0x52036cee2b6ffe73];
const GENERATOR_X: Words<u64> =
    [0xc9562d608f25d51a, 0x692cc7609525a7b2, 0xc0a4e231fdd6dc5c, 0x216936d3cd6e53fe];
const GENERATOR_Y: Words<u64> =
    [0x6666666666666658, 0x6666666666666666, 0x6666666666666666, 0x6666666666666666];
