//! Keys whose signatures wait for their batch: in lanes for P-256 and RSA, and otherwise until the rest is done.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::encoding::AsBigEndian;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use rustls::crypto::aws_lc_rs::sign::{any_ecdsa_type, any_supported_type};
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer, alg_id};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

use super::choice::allows_avx512;
use super::rsa_key::Rsa;
use super::step::{Operation, aside, suspend};
use crate::arithmetic::p256::{Signing, Verification};
use crate::lanes::ifma::Ifma;

/// Loads an ECDSA key.
pub fn ecdsa_key(der: &PrivateKeyDer<'_>) -> Result<Arc<dyn SigningKey>, Error> {
    let pair = match der {
        PrivateKeyDer::Sec1(_) => {
            EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_ASN1_SIGNING, der.secret_der())
        }
        _ => EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, der.secret_der()),
    };
    match pair {
        Ok(pair) => Ok(Arc::new(P256(Arc::new(pair)))),
        Err(_) => Ok(Arc::new(Slow(any_ecdsa_type(der)?))),
    }
}

/// Loads a key that is not ECDSA.
pub fn any_key(der: &PrivateKeyDer<'_>) -> Result<Arc<dyn SigningKey>, Error> {
    match Ifma::detect().filter(|_| allows_avx512()).and_then(|_| Rsa::load(der)) {
        Some(key) => Ok(Arc::new(key)),
        None => Ok(Arc::new(Slow(any_supported_type(der)?))),
    }
}

/// In a batch, waits for the lanes to check an ECDSA signature with SHA-256 by a P-256 `key`, which is a
/// SubjectPublicKeyInfo. False says nothing of the signature: the caller must then check it. Hold no lock across this.
pub fn confirm_in_batch(key: &[u8], message: &[u8], signature: &[u8]) -> bool {
    let job = || {
        let (point, hash) = (key.strip_prefix(P256_KEY_PREFIX)?, digest(&SHA256, message));
        Some(Operation::Verify(Box::new(Verification::new(
            point,
            hash.as_ref().try_into().ok()?,
            signature,
        )?)))
    };
    matches!(suspend(job), Some(Operation::Verify(job)) if job.is_confirmed)
}

/// All that comes before an uncompressed point on the named curve (RFC 5480 section 2).
const P256_KEY_PREFIX: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

#[derive(Clone)]
struct P256(Arc<EcdsaKeyPair>);

impl P256 {
    /// The scalar is copied out for each signature, so that no second copy stays in memory.
    fn job(&self, message: &[u8]) -> Option<Operation> {
        let scalar = self.0.private_key().as_be_bytes().ok()?;
        let (key, hash) = (scalar.as_ref().try_into().ok()?, digest(&SHA256, message));
        Some(Operation::Sign(Box::new(Signing::new(key, hash.as_ref().try_into().ok()?, [[0; 32]; 2]))))
    }
}

impl SigningKey for P256 {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&self.scheme()).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(public_key_to_spki(&alg_id::ECDSA_P256, self.0.public_key()))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P256 {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        if let Some(Operation::Sign(job)) = suspend(|| self.job(message))
            && let Some(signature) = job.to_der()
        {
            return Ok(signature);
        }
        aside(|| self.0.sign(&SystemRandom::new(), message).map(|signature| signature.as_ref().into()))
            .map_err(|_| Error::General("signing failed".into()))
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ECDSA_NISTP256_SHA256
    }
}

impl fmt::Debug for P256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("P256").finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct Slow<T>(T);

impl SigningKey for Slow<Arc<dyn SigningKey>> {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        Some(Box::new(Slow(self.0.choose_scheme(offered)?)))
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.0.public_key()
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}

impl Signer for Slow<Box<dyn Signer>> {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        suspend(|| Some(Operation::Slow));
        aside(|| self.0.sign(message))
    }

    fn scheme(&self) -> SignatureScheme {
        self.0.scheme()
    }
}
