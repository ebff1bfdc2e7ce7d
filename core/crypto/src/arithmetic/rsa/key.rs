//! The numbers of an RSA key.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::RsaKeyPair;
use zeroize::Zeroizing;

/// A private key whose public exponent is 65537. Its numbers are big-endian.
#[allow(missing_debug_implementations, reason = "it holds secrets")]
pub struct RsaKey {
    pub(super) primes: [Zeroizing<Vec<u8>>; 2],
    /// The private exponent for each prime, less one.
    pub(super) exponents: [Zeroizing<Vec<u8>>; 2],
    /// The inverse of the second prime modulo the first.
    pub(super) coefficient: Zeroizing<Vec<u8>>,
}

impl RsaKey {
    /// The sizes of modulus that have lanes.
    pub const BITS: [usize; 3] = [2048, 3072, 4096];

    /// aws-lc gives its numbers only as PKCS#8, around the RSAPrivateKey of RFC 8017 appendix A.1.2.
    pub fn of(pair: &RsaKeyPair) -> Option<Self> {
        let der = pair.as_der().ok()?;
        let wrapped = elements(elements(der.as_ref()).next()?).nth(2)?;
        let integers =
            elements(elements(wrapped).next()?).map(|number| number.strip_prefix(&[0]).unwrap_or(number));
        match Vec::from_iter(integers)[..] {
            [[], modulus, [1, 0, 1], _, p, q, dp, dq, coefficient] if modulus.first() >= Some(&0x80) => {
                Self::new([p, q, dp, dq, coefficient])
            }
            _ => None,
        }
    }

    /// From p, q, dP, dQ and qInv, with no zeros in front. `None` unless each prime has just half of one of those sizes.
    pub fn new(numbers: [&[u8]; 5]) -> Option<Self> {
        let [p, q, mut dp, mut dq, coefficient] = numbers.map(|number| Zeroizing::new(number.to_vec()));
        let fits = Self::BITS.contains(&(16 * p.len()))
            && q.len() == p.len()
            && p[0] & q[0] >= 0x80
            && numbers.iter().all(|number| number.len() <= p.len());
        // Each is odd, as the inverse of the public exponent modulo an even number.
        *dp.last_mut()? &= !1;
        *dq.last_mut()? &= !1;
        fits.then_some(Self { primes: [p, q], exponents: [dp, dq], coefficient })
    }

    /// That of its modulus, in bytes.
    pub fn size(&self) -> usize {
        2 * self.primes[0].len()
    }
}

/// The content of each element, in DER that aws-lc wrote.
fn elements(mut der: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = match der {
            [_, 0x82, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]), rest),
            [_, 0x81, length, rest @ ..] | [_, length @ ..=0x7f, rest @ ..] => ((*length).into(), rest),
            _ => return None,
        };
        let content;
        (content, der) = rest.split_at_checked(length.into())?;
        Some(content)
    })
}
