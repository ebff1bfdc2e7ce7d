//! A private key that can sign, and the chain that goes with it.

use std::sync::Arc;

use handclasp_crypto::{any_key, ecdsa_key};
use rustls::SignatureScheme;
pub(crate) use rustls::sign::public_key_to_spki;
use rustls::sign::{CertifiedKey, SigningKey};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer};

use super::DeferredKey;
use super::external_key::ExternalKey;

pub(crate) struct PrivateKey {
    key: Arc<dyn SigningKey>,
    rsa_bits: Option<u16>,
}

impl PrivateKey {
    pub(crate) fn load(key: &PrivateKeyDer<'_>, is_ecdsa: bool, rsa_bits: Option<u16>) -> Option<Self> {
        // `any_key` parses and checks an EC key in full before it finds that it is not RSA.
        if is_ecdsa { ecdsa_key(key) } else { any_key(key) }.ok().map(|key| Self { key, rsa_bits })
    }

    pub(crate) fn deferred(key: Arc<DeferredKey>) -> Self {
        Self { key, rsa_bits: None }
    }

    /// One that has `sign` sign by the first of `schemes` that the client offers.
    pub(crate) fn external(
        schemes: Vec<u16>,
        sign: impl Fn(u16, &[u8]) -> Result<Vec<u8>, String> + Send + Sync + 'static,
    ) -> Self {
        Self { key: Arc::new(ExternalKey { schemes, sign: Arc::new(sign) }), rsa_bits: None }
    }

    /// Whether it can sign by the scheme with this code point.
    pub(crate) fn supports(&self, scheme: u16) -> bool {
        self.key.choose_scheme(&[SignatureScheme::from(scheme)]).is_some()
    }

    pub(crate) fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.key.public_key()
    }
}

/// A chain with its key.
#[derive(Clone, Debug)]
pub(crate) struct Credential {
    pub(super) certified: Arc<CertifiedKey>,
    /// The size of its key, if that is RSA and in memory.
    pub(crate) rsa_bits: Option<u16>,
    #[cfg(feature = "compression")]
    pub(super) compressed: super::compression::Compressed,
}

impl Credential {
    pub(crate) fn new(chain: Vec<CertificateDer<'static>>, key: PrivateKey) -> Self {
        Self {
            certified: Arc::new(CertifiedKey::new(chain, key.key)),
            rsa_bits: key.rsa_bits,
            #[cfg(feature = "compression")]
            compressed: Default::default(),
        }
    }

    pub(crate) fn with_staple(&self, response: &[u8]) -> Self {
        let mut stapled = self.clone();
        Arc::make_mut(&mut stapled.certified).ocsp = Some(response.to_vec());
        stapled
    }

    pub(crate) fn chain(&self) -> &[CertificateDer<'static>] {
        &self.certified.cert
    }
}
