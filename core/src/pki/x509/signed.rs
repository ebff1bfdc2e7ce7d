//! The signatures on certificates and CRLs, and the keys that can check them.

use rustls_pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, alg_id};

use super::element::{Element, Fields, bit_length, tag};
use super::oid::oid;
use crate::tls::{self, Pss, Sha2};

/// The outside of a certificate or a CRL.
#[derive(Clone, Copy)]
pub(crate) struct Signed<'a> {
    pub(crate) body: Element<'a>,
    pub(crate) algorithm: Element<'a>,
    signature: &'a [u8],
}

#[cfg(test)]
thread_local! {
    /// How many signatures this thread has checked.
    pub(crate) static CHECKS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

impl<'a> Signed<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> Option<Self> {
        let mut fields = Element::only(der)?.sequence()?;
        let this = Self::take(&mut fields)?;
        fields.end(this)
    }

    /// The first three of `fields`. An OCSP response has more.
    pub(crate) fn take(fields: &mut Fields<'a>) -> Option<Self> {
        let (body, algorithm) = (fields.take(tag::SEQUENCE)?, fields.take(tag::SEQUENCE)?);
        // One that does not end on a whole byte verifies under no key.
        let signature = fields.take(tag::BIT_STRING)?.bytes().unwrap_or_default();
        Some(Self { body, algorithm, signature })
    }

    pub(crate) fn has_known_algorithm(self) -> bool {
        self.algorithms().next().is_some() || self.pss().is_some()
    }

    pub(crate) fn verify(self, key: &SubjectPublicKeyInfoDer<'_>) -> Result<(), BadSignature> {
        #[cfg(test)]
        CHECKS.set(CHECKS.get() + 1);
        let holds = match self.pss() {
            Some(pss) => pss.is_signed_by(key, self.body.whole, self.signature),
            None => tls::is_signed_by(key, self.algorithms(), self.body.whole, self.signature),
        };
        match holds {
            true => Ok(()),
            false if !self.has_known_algorithm() => Err(BadSignature::UnknownAlgorithm),
            false if !is_supported_key(key) => Err(BadSignature::UnknownKey),
            false => Err(BadSignature::Wrong),
        }
    }

    /// See [`tls::confirm_in_batch`].
    pub(super) fn confirm_in_batch(self, key: &[u8]) -> bool {
        *self.algorithm.content == *alg_id::ECDSA_SHA256
            && tls::confirm_in_batch(key, self.body.whole, self.signature)
    }

    /// The hash for tls-server-end-point: that of its signature, but no weaker than SHA-256 (RFC 5929 section 4.1).
    pub(crate) fn binding_hash(self) -> Option<Sha2> {
        let id = self.algorithm.fields().take(tag::OID)?.content;
        match (id.strip_prefix(oid!("1.2.840.113549.1.1")), id.strip_prefix(oid!("1.2.840.10045.4"))) {
            (Some([4 | 5 | 11]), _) | (_, Some([1] | [3, 2])) => Some(Sha2::Sha256),
            (Some([12]), _) | (_, Some([3, 3])) => Some(Sha2::Sha384),
            (Some([13]), _) | (_, Some([3, 4])) => Some(Sha2::Sha512),
            _ => self.pss().map(|pss| pss.hash),
        }
    }

    fn algorithms(self) -> impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm> {
        let all = tls::signature_algorithms().iter().copied();
        all.filter(move |algorithm| *algorithm.signature_alg_id() == *self.algorithm.content)
    }

    /// RFC 4055 section 3.1, with one hash of the SHA-2 family for both uses. rustls knows only one length of salt.
    fn pss(self) -> Option<Pss> {
        let mut parameters = parameters_of(self.algorithm, RSASSA_PSS)?.sequence()?;
        let hash = pss_hash(parameters.take(tag::constructed(0))?.inner()?)?;
        let mask = pss_hash(parameters_of(parameters.take(tag::constructed(1))?.inner()?, MGF1)?)?;
        let mut number = |at| parameters.optional(tag::constructed(at), |field| field.inner()?.count());
        let (salt_length, trailer) = (number(2)?.unwrap_or(20), number(3)?.unwrap_or(1));
        let pss = Pss { hash, salt_length: salt_length.try_into().ok()? };
        parameters.end(pss).filter(|_| hash == mask && trailer == 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BadSignature {
    Wrong,
    UnknownAlgorithm,
    /// Nothing can be checked with that key.
    UnknownKey,
}

/// Whether the signature on a certificate or a CRL could be checked with this key.
pub(crate) fn is_supported_key(key: &[u8]) -> bool {
    supports(key, true)
}

/// Whether a client's signature in a handshake could be. rustls takes no key that is for RSA-PSS only.
pub(crate) fn can_prove_with(key: &[u8]) -> bool {
    supports(key, false)
}

pub(super) fn is_p256(key: &[u8]) -> bool {
    Element::only(key)
        .and_then(|key| key.sequence()?.any())
        .is_some_and(|each| *each.content == *alg_id::ECDSA_P256)
}

fn supports(key: &[u8], pss_keys: bool) -> bool {
    let supported = || {
        let mut fields = Element::only(key)?.sequence()?;
        let (algorithm, key) = (fields.take(tag::SEQUENCE)?, fields.any()?.bytes()?);
        let is_pss = pss_keys && algorithm.fields().any()?.content == RSASSA_PSS;
        if *algorithm.content != *alg_id::RSA_ENCRYPTION && !is_pss {
            let mut known = tls::signature_algorithms().iter();
            return Some(known.any(|known| *known.public_key_alg_id() == *algorithm.content));
        }
        let modulus = Element::only(key)?.sequence()?.take(tag::INTEGER)?.content;
        Some((2048..=8192).contains(&bit_length(modulus)))
    };
    supported() == Some(true)
}

fn parameters_of<'a>(algorithm: Element<'a>, expected: &[u8]) -> Option<Element<'a>> {
    let mut fields = algorithm.sequence()?;
    fields.take(tag::OID).filter(|id| id.content == expected).and(fields.any())
}

fn pss_hash(algorithm: Element<'_>) -> Option<Sha2> {
    match algorithm.sequence()?.take(tag::OID)?.content.strip_prefix(oid!("2.16.840.1.101.3.4.2"))? {
        [1] => Some(Sha2::Sha256),
        [2] => Some(Sha2::Sha384),
        [3] => Some(Sha2::Sha512),
        _ => None,
    }
}

const MGF1: &[u8] = oid!("1.2.840.113549.1.1.8");
const RSASSA_PSS: &[u8] = oid!("1.2.840.113549.1.1.10");
