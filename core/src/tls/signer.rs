//! A private key that can sign, and the chain that goes with it.

use std::sync::Arc;

use rustls::SignatureScheme;
use rustls::crypto::aws_lc_rs::sign::{any_ecdsa_type, any_supported_type};
use rustls::sign::{CertifiedKey, SigningKey};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer};

pub(crate) struct Signer(Arc<dyn SigningKey>);

impl Signer {
    pub(crate) fn load(key: &PrivateKeyDer<'_>, is_ecdsa: bool) -> Option<Self> {
        // `any_supported_type` parses and checks an EC key in full before it finds that it is not RSA.
        if is_ecdsa { any_ecdsa_type(key) } else { any_supported_type(key) }.ok().map(Self)
    }

    /// Whether it can sign by the scheme with this code point.
    pub(crate) fn supports(&self, scheme: u16) -> bool {
        self.0.choose_scheme(&[SignatureScheme::from(scheme)]).is_some()
    }

    pub(crate) fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.0.public_key()
    }
}

/// A chain with its signer. Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct Credential(pub(super) Arc<CertifiedKey>);

impl Credential {
    pub(crate) fn new(chain: Vec<CertificateDer<'static>>, signer: Signer) -> Self {
        Self(Arc::new(CertifiedKey::new(chain, signer.0)))
    }

    pub(crate) fn with_staple(&self, response: &[u8]) -> Self {
        Self(Arc::new(CertifiedKey { ocsp: Some(response.to_vec()), ..(*self.0).clone() }))
    }

    pub(crate) fn chain(&self) -> &[CertificateDer<'static>] {
        &self.0.cert
    }
}
