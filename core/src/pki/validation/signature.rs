//! Signatures checked against a bare public key: on handshakes, CA certificates and CRLs.

use std::sync::LazyLock;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::{CertificateError, DigitallySignedStruct, PeerMisbehaved, SignatureScheme};
use rustls_pki_types::{CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use webpki::RawPublicKeyEntity;

use crate::base::algorithm::Version;
use crate::pki::x509::Element;

pub(crate) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| aws_lc_rs::default_provider().signature_verification_algorithms);

/// The schemes that a client may prove possession with.
pub(crate) fn signature_schemes() -> Vec<SignatureScheme> {
    ALGORITHMS.supported_schemes()
}

/// Checks a CertificateVerify. Only the key is read, so a certificate that webpki refuses can still pass.
pub(crate) fn verify_possession(
    version: Version,
    message: &[u8],
    leaf: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, rustls::Error> {
    let key = public_key(leaf).ok_or(CertificateError::BadEncoding)?;
    if version != Version::Tls12 {
        return verify_tls13_signature_with_raw_key(message, &key, signature, &ALGORITHMS);
    }
    // rustls has no TLS 1.2 form of the above. There a scheme does not fix the curve, and ML-DSA is barred.
    let (_, algorithms) = (ALGORITHMS.mapping.iter())
        .find(|(scheme, _)| *scheme == signature.scheme && !TLS13_ONLY.contains(scheme))
        .ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
    match verify(algorithms.iter().copied(), &key, message, signature.signature()) {
        Ok(()) => Ok(HandshakeSignatureValid::assertion()),
        Err(_) => Err(CertificateError::BadSignature.into()),
    }
}

fn public_key(certificate: &[u8]) -> Option<SubjectPublicKeyInfoDer<'_>> {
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
        let all = ALGORITHMS.all.iter().copied();
        all.filter(move |algorithm| *algorithm.signature_alg_id() == *self.algorithm.content)
    }
}

/// Checks that `key` signed a certificate or a CRL.
pub(crate) fn verify_signed(der: &[u8], key: &SubjectPublicKeyInfoDer<'_>) -> Result<(), BadSignature> {
    let signed = Signed::parse(der).ok_or(BadSignature::Wrong)?;
    match signed.has_known_algorithm() {
        true => verify(signed.algorithms(), key, signed.body.whole, signed.signature),
        false => Err(BadSignature::UnknownAlgorithm),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BadSignature {
    Wrong,
    UnknownAlgorithm,
}

/// At most one of `algorithms` fits the type of the key; the rest fail before any arithmetic.
fn verify(
    mut algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    key: &SubjectPublicKeyInfoDer<'_>,
    message: &[u8],
    signature: &[u8],
) -> Result<(), BadSignature> {
    let key = RawPublicKeyEntity::try_from(key).map_err(|_| BadSignature::Wrong)?;
    match algorithms.any(|algorithm| key.verify_signature(algorithm, message, signature).is_ok()) {
        true => Ok(()),
        false => Err(BadSignature::Wrong),
    }
}

const TLS13_ONLY: [SignatureScheme; 3] =
    [SignatureScheme::ML_DSA_44, SignatureScheme::ML_DSA_65, SignatureScheme::ML_DSA_87];
