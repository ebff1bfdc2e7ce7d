//! What is known of an admitted client.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use rustls_pki_types::CertificateDer;

use super::Rejection;
use crate::pki::x509::{Facts, Fingerprint};

/// What a port made of an admitted client's certificate. It is the same on a resumed connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// None was asked for, or none was sent.
    None,
    /// It is valid, and the client holds its key.
    Verified(Identity),
    /// It is not valid, and `insecure-fallback` admitted the client all the same.
    Unverified(Rejection),
}

impl Verdict {
    /// `none`, `verified` or `unverified`.
    pub fn status(&self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Verified(_) => "verified",
            Self::Unverified(_) => "unverified",
        }
    }

    /// The identity, if it was verified.
    pub fn verified(&self) -> Option<&Identity> {
        match self {
            Self::Verified(identity) => Some(identity),
            Self::None | Self::Unverified(_) => None,
        }
    }
}

/// A verified client. Cheap to clone; there is no way to make one from a certificate that was not valid.
///
/// The subject and issuer are escaped. The common name and the alternative names are as the CA signed them,
/// and may hold any character.
#[derive(Clone)]
pub struct Identity(Arc<Path>);

struct Path {
    chain: Box<[CertificateDer<'static>]>,
    facts: Box<[Arc<Facts>]>,
}

impl Identity {
    /// Both lists run from the leaf to the anchor, and are never empty.
    pub(crate) fn new(chain: Vec<CertificateDer<'static>>, facts: Vec<Arc<Facts>>) -> Self {
        Self(Arc::new(Path { chain: chain.into(), facts: facts.into() }))
    }

    /// The subject as an RFC 4514 string, such as `CN=deck,O=Example`.
    pub fn subject(&self) -> &str {
        &self.leaf().subject
    }

    /// The most specific common name in the subject.
    pub fn common_name(&self) -> Option<&str> {
        self.leaf().common_name.as_deref()
    }

    /// The issuer as an RFC 4514 string.
    pub fn issuer(&self) -> &str {
        &self.leaf().issuer
    }

    /// The serial number in upper-case hex, as `openssl x509 -serial` prints it.
    pub fn serial(&self) -> &str {
        &self.leaf().serial
    }

    /// The DNS subject alternative names.
    pub fn dns_names(&self) -> &[String] {
        &self.leaf().dns_names
    }

    /// The URI subject alternative names.
    pub fn uris(&self) -> &[String] {
        &self.leaf().uris
    }

    /// The SPIFFE ID: the certificate's only URI, if that is a well-formed ID of a workload.
    ///
    /// Nothing ties its trust domain to the CA that signed it.
    pub fn spiffe_id(&self) -> Option<&str> {
        let [uri] = self.uris() else { return None };
        let (domain, path) = uri.strip_prefix("spiffe://")?.split_once('/')?;
        let plain = |part: &str| {
            !matches!(part, "" | "." | "..")
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        };
        let lower_case = !domain.bytes().any(|byte| byte.is_ascii_uppercase());
        (lower_case && plain(domain) && path.split('/').all(plain)).then_some(uri)
    }

    /// The SHA-256 of the certificate.
    pub fn fingerprint(&self) -> Fingerprint {
        self.leaf().fingerprint
    }

    /// When the certificate became valid.
    pub fn not_before(&self) -> SystemTime {
        self.leaf().not_before
    }

    /// When the certificate expires.
    pub fn not_after(&self) -> SystemTime {
        self.leaf().not_after
    }

    /// The earliest expiry on the verified path, the anchor included.
    pub fn valid_until(&self) -> SystemTime {
        self.path().iter().map(|facts| facts.not_after).fold(self.not_after(), SystemTime::min)
    }

    /// The verified path, from the client's certificate to the anchor. Extras that the client sent are left out.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.0.chain
    }

    pub(crate) fn path(&self) -> &[Arc<Facts>] {
        &self.0.facts
    }

    fn leaf(&self) -> &Facts {
        &self.0.facts[0]
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.chain() == other.chain()
    }
}

impl Eq for Identity {}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity")
            .field("subject", &self.subject())
            .field("issuer", &self.issuer())
            .field("serial", &self.serial())
            .finish_non_exhaustive()
    }
}
