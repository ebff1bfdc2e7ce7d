//! The arithmetic, made for one set of instructions.

use std::fmt;

use crate::arithmetic::p256::{Agreement, P256, Signing, Verification};
use crate::arithmetic::rsa::{self, SignRsa};
use crate::arithmetic::x25519::{Exchange, X25519};
use crate::lanes::{Lanes, WithLanes};

pub struct Kernel {
    pub name: &'static str,
    pub lanes: usize,
    pub sign_rsa: Option<SignRsa>,
    pub(crate) arithmetic: Box<dyn Arithmetic>,
}

impl Kernel {
    /// Each of these makes its tables, which takes a millisecond or two.
    #[cfg(target_arch = "x86_64")]
    pub fn ifma() -> Option<Self> {
        crate::lanes::ifma::Ifma::detect().map(|proof| proof.run(Named("avx512ifma")))
    }

    #[cfg(target_arch = "x86_64")]
    pub fn avx2() -> Option<Self> {
        crate::lanes::avx2::Avx2::detect().map(|proof| proof.run(Named("avx2")))
    }

    pub fn exchange(&self, jobs: &mut [Box<Exchange>]) {
        self.arithmetic.exchange(jobs);
    }

    pub fn agree(&self, jobs: &mut [Box<Agreement>]) {
        self.arithmetic.agree(jobs);
    }

    pub fn sign(&self, jobs: &mut [Box<Signing>]) {
        self.arithmetic.sign(jobs);
    }

    pub fn verify(&self, jobs: &mut [Box<Verification>]) {
        self.arithmetic.verify(jobs);
    }

    /// Whether it gives the results of RFC 7748 section 6.1 and RFC 6979 section A.2.5, in every lane of two vectors.
    pub fn passes_known_answers(&self) -> bool {
        let [private, peer, public, secret] = KNOWN_EXCHANGE;
        let mut exchanges = vec![Box::new(Exchange::new(private, peer)); 2 * self.lanes];
        self.exchange(&mut exchanges);
        let [key, digest, nonce, r, s] = KNOWN_SIGNATURE;
        let mut signings = vec![Box::new(Signing::new(key, digest, [[0; 32], nonce])); 2 * self.lanes];
        self.sign(&mut signings);
        // Each lane has that signature once for its own digest, and once for another.
        let (point, signature) =
            ([&[4], KNOWN_POINT.as_flattened()].concat(), signings[0].to_der().unwrap_or_default());
        let is_right = |at: usize| (at + at / self.lanes).is_multiple_of(2);
        let job = |at| {
            Verification::new(&point, if is_right(at) { digest } else { nonce }, &signature).map(Box::new)
        };
        let Some(mut verifications) = Option::<Vec<_>>::from_iter((0..2 * self.lanes).map(job)) else {
            return false;
        };
        self.verify(&mut verifications);
        // And that point once as a peer's share, and once off the curve. The nonce is the key.
        let off_curve = [&point[..33], &key].concat();
        let job = |at| {
            Agreement::new([[0; 32], nonce], if is_right(at) { &point } else { &off_curve }).map(Box::new)
        };
        let Some(mut agreements) = Option::<Vec<_>>::from_iter((0..2 * self.lanes).map(job)) else {
            return false;
        };
        self.agree(&mut agreements);
        let [y, shared] = &KNOWN_AGREEMENT;
        let agreed = |at| is_right(at).then(|| ([&[4][..], &r, y].concat(), shared));
        verifications.iter().enumerate().all(|(at, job)| job.is_confirmed == is_right(at))
            && exchanges.iter().all(|job| (job.public, job.secret) == (public, secret))
            && agreements.iter().enumerate().all(|(at, job)| job.result() == agreed(at))
            && signings.iter().all(|job| (job.r, job.s) == (r, s))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// Makes the kernel of that name.
pub(crate) struct Named(pub(crate) &'static str);

impl WithLanes for Named {
    type Output = Kernel;

    fn with<V: Lanes>(self) -> Kernel {
        let arithmetic = Box::new((X25519::<V>::new(), P256::<V>::new()));
        Kernel { name: self.0, lanes: V::COUNT, sign_rsa: rsa::signer::<V>(), arithmetic }
    }
}

pub(crate) trait Arithmetic: Send + Sync {
    fn exchange(&self, jobs: &mut [Box<Exchange>]);
    fn agree(&self, jobs: &mut [Box<Agreement>]);
    fn sign(&self, jobs: &mut [Box<Signing>]);
    fn verify(&self, jobs: &mut [Box<Verification>]);
}

impl<V: Lanes> Arithmetic for (X25519<V>, P256<V>) {
    fn exchange(&self, jobs: &mut [Box<Exchange>]) {
        self.0.exchange(jobs);
    }

    fn agree(&self, jobs: &mut [Box<Agreement>]) {
        self.1.agree(jobs);
    }

    fn sign(&self, jobs: &mut [Box<Signing>]) {
        self.1.sign(jobs);
    }

    fn verify(&self, jobs: &mut [Box<Verification>]) {
        self.1.verify(jobs);
    }
}

pub(crate) const fn hex(text: &str) -> [u8; 32] {
    let (mut bytes, mut i) = ([0; 32], 0);
    while i < 64 {
        bytes[i / 2] = bytes[i / 2] << 4 | (text.as_bytes()[i] as char).to_digit(16).expect("a digit") as u8;
        i += 1;
    }
    bytes
}

const KNOWN_EXCHANGE: [[u8; 32]; 4] = [
    hex("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a"),
    hex("de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f"),
    hex("8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a"),
    hex("4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742"),
];

const KNOWN_SIGNATURE: [[u8; 32]; 5] = [
    hex("c9afa9d845ba75166b5c215767b1d6934e50c3db36e89b127b8a622b120f6721"),
    hex("af2bdbe1aa9b6ec1e2ade1d694f41fc71a831d0268e9891562113d8a62add1bf"),
    hex("a6e3c57dd01abe90086538398355dd4c3b17aa873382b0f24d6129493d8aad60"),
    hex("efd48b2aacb6a8fd1140dd9cd45e81d69d2c877b56aaf991c34d0ea84eaf3716"),
    hex("f7cb1c942d657c41d436c7a1b6e29f65f3e900dbb9aff4064dc4ab2f843acda8"),
];

/// Of that nonce times the generator, the y that goes with r. Of the nonce times the point below, the x.
const KNOWN_AGREEMENT: [[u8; 32]; 2] = [
    hex("34a7e72c423213443152c82df94fe0f6851bf894fd91c64b19555346093ff492"),
    hex("3ffbbd4fe496a30ea456822f31c21e76482462fca119bece403abf00bed50fbb"),
];

const KNOWN_POINT: [[u8; 32]; 2] = [
    hex("60fed4ba255a9d31c961eb74c6356d68c049b8923b61fa6ce669622e60f29fb6"),
    hex("7903fe1008b8bc99a41ae9e95628bc64f2f1b20c2d7e9f5177a3c294d4462299"),
];
