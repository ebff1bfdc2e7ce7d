//! The signatures on CA certificates and CRLs.

use rustls_pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};

use crate::pki::x509::Element;
use crate::tls;

/// Nothing else is read, so a client whose certificate webpki refuses can still prove that it has the key.
pub(crate) fn public_key(certificate: &[u8]) -> Option<SubjectPublicKeyInfoDer<'_>> {
    let mut fields = Element::take(&mut Element::only(certificate)?.content)?.content;
    let fields = std::iter::from_fn(|| Element::take(&mut fields));
    // After the version, which v1 lacks: serial, algorithm, issuer, validity and subject.
    let key = fields.skip_while(|field| field.is(Element::EXPLICIT_0)).nth(5)?;
    Some(key.whole.into())
}

/// The outside of a certificate or a CRL.
#[derive(Clone, Copy)]
pub(crate) struct Signed<'a> {
    pub(crate) body: Element<'a>,
    pub(crate) algorithm: Element<'a>,
    signature: &'a [u8],
}

impl<'a> Signed<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> Option<Self> {
        let [body, algorithm, signature] = Element::only(der)?.children()?[..] else { return None };
        let [0, bits @ ..] = signature.content else { return None };
        signature.is(Element::BIT_STRING).then_some(Self { body, algorithm, signature: bits })
    }

    pub(crate) fn has_known_algorithm(self) -> bool {
        self.algorithms().next().is_some()
    }

    fn algorithms(self) -> impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm> {
        let all = tls::signature_algorithms().iter().copied();
        all.filter(move |algorithm| *algorithm.signature_alg_id() == *self.algorithm.content)
    }
}

/// Checks that `key` signed a certificate or a CRL.
pub(crate) fn verify_signed(der: &[u8], key: &SubjectPublicKeyInfoDer<'_>) -> Result<(), BadSignature> {
    let signed = Signed::parse(der).ok_or(BadSignature::Wrong)?;
    match signed.has_known_algorithm() {
        true if tls::is_signed_by(key, signed.algorithms(), signed.body.whole, signed.signature) => Ok(()),
        true => Err(BadSignature::Wrong),
        false => Err(BadSignature::UnknownAlgorithm),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BadSignature {
    Wrong,
    UnknownAlgorithm,
}
