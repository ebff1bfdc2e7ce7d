//! Signatures checked against a bare public key.

use std::sync::LazyLock;

use aws_lc_rs::signature::{self, RsaPssSaltLength, VerificationAlgorithm};
use handclasp_crypto::{aside, confirm_in_batch};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::{CertificateError, DigitallySignedStruct, PeerMisbehaved, SignatureScheme};
use rustls_pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use webpki::RawPublicKeyEntity;

use super::{Error, Sha2};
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
        let key = key.ok_or_else(|| Error(CertificateError::BadEncoding.into()))?;
        let has_lanes = self.signature.scheme == SignatureScheme::ECDSA_NISTP256_SHA256;
        if has_lanes && confirm_in_batch(&key, self.message, self.signature.signature()) {
            return Ok(());
        }
        aside(|| self.verify_singly(key))
    }

    fn verify_singly(&self, key: SubjectPublicKeyInfoDer<'_>) -> Result<(), Error> {
        let Self { version, message, signature } = *self;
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

/// RSA-PSS with any length of salt.
#[derive(Clone, Copy)]
pub(crate) struct Pss {
    pub(crate) hash: Sha2,
    pub(crate) salt_length: u16,
}

impl Pss {
    pub(crate) fn is_signed_by(
        self,
        key: &SubjectPublicKeyInfoDer<'_>,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let parameters = match self.hash {
            Sha2::Sha256 => &signature::RSA_PSS_2048_8192_SHA256,
            Sha2::Sha384 => &signature::RSA_PSS_2048_8192_SHA384,
            Sha2::Sha512 => &signature::RSA_PSS_2048_8192_SHA512,
        };
        let parameters = parameters.copy_with_pss_salt_length(RsaPssSaltLength::Custom(self.salt_length));
        parameters.verify_sig(key, message, signature).is_ok()
    }
}

/// Every other algorithm that a certificate or a CRL may be signed with.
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

/// Whether `key` is of the type that signs by the scheme with this code point.
pub(crate) fn suits(scheme: u16, key: &SubjectPublicKeyInfoDer<'_>) -> bool {
    let wrong_type =
        |error| matches!(error, webpki::Error::UnsupportedSignatureAlgorithmForPublicKeyContext(_));
    let (key, algorithm) = (RawPublicKeyEntity::try_from(key).ok(), algorithm_of(scheme));
    key.zip(algorithm)
        .is_some_and(|(key, algorithm)| !key.verify_signature(algorithm, &[], &[]).is_err_and(wrong_type))
}

pub(crate) fn is_signed_as(
    scheme: u16,
    key: &SubjectPublicKeyInfoDer<'_>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    is_signed_by(key, algorithm_of(scheme).into_iter(), message, signature)
}

/// What the scheme means in TLS 1.3, where it fixes the curve.
fn algorithm_of(scheme: u16) -> Option<&'static dyn SignatureVerificationAlgorithm> {
    ALGORITHMS.mapping.iter().find(|(each, _)| u16::from(*each) == scheme)?.1.first().copied()
}

pub(super) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| default_provider().signature_verification_algorithms);

const TLS13_ONLY: [SignatureScheme; 3] =
    [SignatureScheme::ML_DSA_44, SignatureScheme::ML_DSA_65, SignatureScheme::ML_DSA_87];
