//! A key whose signatures come from the embedder.

use std::fmt;
use std::sync::Arc;

use rustls::sign::{Signer, SigningKey};
use rustls::{OtherError, SignatureAlgorithm, SignatureScheme};

pub(super) struct ExternalKey {
    /// Best first.
    pub(super) schemes: Vec<u16>,
    pub(super) sign: Arc<Sign>,
}

type Sign = dyn Fn(u16, &[u8]) -> Result<Vec<u8>, String> + Send + Sync;

impl SigningKey for ExternalKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let scheme = *self.schemes.iter().find(|code| offered.contains(&(**code).into()))?;
        Some(Box::new(Self { schemes: vec![scheme], sign: self.sign.clone() }))
    }

    /// It only decides among the suites of TLS 1.2.
    fn algorithm(&self) -> SignatureAlgorithm {
        use SignatureScheme::{ECDSA_NISTP256_SHA256, ECDSA_NISTP384_SHA384, ECDSA_NISTP521_SHA512};
        match self.scheme() {
            ECDSA_NISTP256_SHA256 | ECDSA_NISTP384_SHA384 | ECDSA_NISTP521_SHA512 => {
                SignatureAlgorithm::ECDSA
            }
            SignatureScheme::ED25519 => SignatureAlgorithm::ED25519,
            SignatureScheme::RSA_PSS_SHA256 => SignatureAlgorithm::RSA,
            _ => SignatureAlgorithm::Anonymous,
        }
    }
}

impl Signer for ExternalKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        (self.sign)(self.schemes[0], message).map_err(|why| OtherError(Arc::new(SignerError(why))).into())
    }

    fn scheme(&self) -> SignatureScheme {
        self.schemes[0].into()
    }
}

impl fmt::Debug for ExternalKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExternalKey").finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(super) struct SignerError(String);

impl fmt::Display for SignerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(f)
    }
}

impl std::error::Error for SignerError {}
