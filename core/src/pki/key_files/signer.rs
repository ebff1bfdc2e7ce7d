//! Keys that are not in memory.

use std::error::Error;

use super::matched::chain_alone;
use super::{KeyPair, SMALL_LIMIT, SignatureScheme, check_size};
use crate::base::diagnostic::{Diagnostic, Origin};
use crate::base::pool::SignerPool;
use crate::pki::x509::can_prove_with;
use crate::tls::{self, PrivateKey};

/// A private key that is kept elsewhere, as in an HSM or a key service. See [`KeyPair::from_signer`].
///
/// ```
/// # let issued = handclasp::testing::Pki::new().issue("site", &["localhost"]);
/// # let (chain, key) = (issued.cert_pem().into_bytes(), rcgen::KeyPair::from_pem(&issued.key_pem())?);
/// use std::error::Error;
///
/// use handclasp::{KeyPair, SignatureScheme, Signer, SignerPool};
///
/// /// A P-256 key in memory stands in for a key service.
/// struct KeyService(rcgen::KeyPair);
///
/// impl Signer for KeyService {
///     fn sign(&self, scheme: SignatureScheme, message: &[u8]) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
///         assert_eq!(scheme, SignatureScheme::EcdsaP256Sha256);
///         Ok(rcgen::SigningKey::sign(&self.0, message)?)
///     }
/// }
///
/// let pair = KeyPair::from_signer(&chain, KeyService(key), &SignerPool::new(2)?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Signer: Send + Sync + 'static {
    /// Signs `message`, which is not yet hashed. It runs on the threads of a [`SignerPool`], and may block.
    ///
    /// Give it a timeout of its own: the handshake ends at its deadline, but the thread is lost until this returns.
    ///
    /// # Errors
    ///
    /// An error ends that one handshake. Its text is logged, so keep secrets out of it.
    fn sign(&self, scheme: SignatureScheme, message: &[u8]) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>>;
}

impl KeyPair {
    /// Joins a chain, leaf first and in any form that a file may have, to the signer that holds its key.
    ///
    /// It blocks while `signer` makes one signature, which shows that the two match.
    pub fn from_signer(chain: &[u8], signer: impl Signer, pool: &SignerPool) -> Result<Self, Diagnostic> {
        check_size(chain.len() as u64, SMALL_LIMIT)?;
        let chain = chain_alone(chain, &Origin::new("<chain>"))?;
        let (key, subject) = (chain.parsed[0].key(), chain.parsed[0].subject_text());
        let error =
            |code, message: String, remedy| Diagnostic::error(code, message, remedy).at(&chain.origin);
        let mut schemes = SignatureScheme::ALL.iter().copied();
        let Some(first) = schemes.find(|scheme| tls::suits(scheme.code(), &key) && can_prove_with(&key))
        else {
            let remedy =
                "have it issued for RSA of 2048 to 8192 bits, P-256, P-384, P-521, Ed25519 or ML-DSA";
            return Err(error("unsupported_key", format!("the key of `{subject}` cannot be served"), remedy));
        };
        let signature = signer.sign(first, TRIAL).map_err(|why| {
            let message = format!("the key of `{subject}` does not sign: {why}");
            error("signer_failed", message, "check the device or service that holds it")
        })?;
        if !tls::is_signed_as(first.code(), &key, TRIAL, &signature) {
            let message = format!("the signer's key does not match the certificate `{subject}`");
            let remedy = "use the key that it was issued for, and encode an ECDSA signature in DER";
            return Err(error("key_mismatch", message, remedy));
        }
        let key_type = first.key_type();
        let codes =
            SignatureScheme::ALL.iter().filter(|each| each.key_type() == key_type).map(|each| each.code());
        let key = PrivateKey::external(codes.collect(), move |code, message| {
            let scheme = SignatureScheme::from_code(code).expect("it is one of the codes given");
            signer.sign(scheme, message).map_err(|why| why.to_string())
        });
        Ok(Self::new(chain, key, key_type, Some(pool.clone())))
    }
}

/// It can pass for no handshake message, certificate or request.
const TRIAL: &[u8] = b"Handclasp checks that this key matches its certificate.";
