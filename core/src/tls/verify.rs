//! Signatures checked against a bare public key.

use std::sync::LazyLock;

use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::{CertificateError, DigitallySignedStruct, PeerMisbehaved, SignatureScheme};
use rustls_pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use webpki::RawPublicKeyEntity;

use super::Error;
use crate::base::algorithm::Version;

/// A client's CertificateVerify.
pub(crate) struct Proof<'a> {
    pub(super) version: Version,
    pub(super) message: &'a [u8],
    pub(super) signature: &'a DigitallySignedStruct,
}

impl Proof<'_> {
    /// Checks that it was made with `key`, which is `None` for a certificate whose key cannot be read.
    pub(crate) fn verify(&self, key: Option<SubjectPublicKeyInfoDer<'_>>) -> Result<(), Error> {
        let Self { version, message, signature } = *self;
        let key = key.ok_or_else(|| Error(CertificateError::BadEncoding.into()))?;
        if version != Version::Tls12 {
            return verify_tls13_signature_with_raw_key(message, &key, signature, &ALGORITHMS)
                .map(drop)
                .map_err(Error);
        }
        // rustls has no TLS 1.2 form of the above. There a scheme does not fix the curve, and ML-DSA is barred.
        let (_, algorithms) = (ALGORITHMS.mapping.iter())
            .find(|(scheme, _)| *scheme == signature.scheme && !TLS13_ONLY.contains(scheme))
            .ok_or_else(|| Error(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme.into()))?;
        match is_signed_by(&key, algorithms.iter().copied(), message, signature.signature()) {
            true => Ok(()),
            false => Err(Error(CertificateError::BadSignature.into())),
        }
    }
}

/// Every algorithm that a certificate or a CRL may be signed with.
pub(crate) fn signature_algorithms() -> &'static [&'static dyn SignatureVerificationAlgorithm] {
    ALGORITHMS.all
}

/// At most one of `algorithms` fits the type of the key; the rest fail before any arithmetic.
pub(crate) fn is_signed_by(
    key: &SubjectPublicKeyInfoDer<'_>,
    mut algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    RawPublicKeyEntity::try_from(key).is_ok_and(|key| {
        algorithms.any(|algorithm| key.verify_signature(algorithm, message, signature).is_ok())
    })
}

pub(super) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| aws_lc_rs::default_provider().signature_verification_algorithms);

const TLS13_ONLY: [SignatureScheme; 3] =
    [SignatureScheme::ML_DSA_44, SignatureScheme::ML_DSA_65, SignatureScheme::ML_DSA_87];
