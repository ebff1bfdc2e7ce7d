//! What is known of an admitted client.

use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use rustls_pki_types::CertificateDer;

use super::rejection::Rejection;
use super::spiffe;
use crate::pki::x509::{Certificate, Fingerprint, Form, GeneralName};

/// What a port made of an admitted client's certificate. It is the same on a resumed connection.
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// # let session = pki.session("api.example.org", None);
/// // Only a valid certificate has an identity, so nothing else can pass for one.
/// let name = session.client().verified().map_or("a stranger", |identity| identity.subject());
/// assert_eq!((name, session.client().status()), ("a stranger", "none"));
/// ```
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
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// let deck = pki.issue("deck", &["spiffe://example.org/deck"]);
/// let session = pki.session("api.example.org", Some(&deck));
///
/// let identity = session.client().verified().unwrap();
/// assert_eq!(identity.common_name(), Some("deck"));
/// assert_eq!(identity.spiffe_id(), Some("spiffe://example.org/deck"));
/// ```
#[derive(Clone)]
pub struct Identity(Arc<Path>);

struct Path {
    certificates: Box<[Arc<Certificate>]>,
    trusted_by: AtomicU64,
    chain: OnceLock<Box<[CertificateDer<'static>]>>,
    texts: OnceLock<Box<Texts>>,
}

/// Made on first use, since many proxies never ask.
struct Texts {
    common_name: Option<String>,
    issuer: String,
    serial: String,
    dns_names: Vec<String>,
    uris: Vec<String>,
    emails: Vec<String>,
    upns: Vec<String>,
    ip_addresses: Vec<IpAddr>,
}

impl Identity {
    /// The path runs from the leaf to the anchor, and is never empty. `policy` is the one that verified it.
    pub(crate) fn new(path: Vec<Arc<Certificate>>, policy: u64) -> Self {
        let (chain, texts) = Default::default();
        Self(Arc::new(Path { certificates: path.into(), trusted_by: policy.into(), chain, texts }))
    }

    /// The subject as an RFC 4514 string, such as `CN=deck,O=Example`.
    pub fn subject(&self) -> &str {
        self.leaf().subject_text()
    }

    /// The most specific common name in the subject.
    pub fn common_name(&self) -> Option<&str> {
        self.texts().common_name.as_deref()
    }

    /// The issuer as an RFC 4514 string.
    pub fn issuer(&self) -> &str {
        &self.texts().issuer
    }

    /// The serial number in upper-case hex, as `openssl x509 -serial` prints it.
    pub fn serial(&self) -> &str {
        &self.texts().serial
    }

    /// The DNS subject alternative names.
    pub fn dns_names(&self) -> &[String] {
        &self.texts().dns_names
    }

    /// The URI subject alternative names.
    pub fn uris(&self) -> &[String] {
        &self.texts().uris
    }

    /// The e-mail subject alternative names. An `emailAddress` in the subject is not among them.
    pub fn emails(&self) -> &[String] {
        &self.texts().emails
    }

    /// The user principal names, which smart cards and Active Directory put among the alternative names.
    pub fn upns(&self) -> &[String] {
        &self.texts().upns
    }

    /// The IP subject alternative names. They say nothing of where the client connects from.
    pub fn ip_addresses(&self) -> &[IpAddr] {
        &self.texts().ip_addresses
    }

    /// The SPIFFE ID: the certificate's only URI, if that is a workload's ID and the certificate can sign no other.
    ///
    /// Only a port that lists its trust domain under `spiffe` ties that domain to the CA that signed it.
    pub fn spiffe_id(&self) -> Option<&str> {
        spiffe::id(self.leaf())
    }

    /// The SHA-256 of the certificate.
    pub fn fingerprint(&self) -> Fingerprint {
        self.leaf().fingerprint()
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
        self.path().iter().map(|each| each.not_after).fold(self.not_after(), SystemTime::min)
    }

    /// The verified path, from the client's certificate to the anchor. Extras that the client sent are left out.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        self.0.chain.get_or_init(|| self.path().iter().map(|each| each.der.clone()).collect())
    }

    /// The subject of each certificate in [`Identity::chain`].
    pub fn path_subjects(&self) -> impl Iterator<Item = &str> {
        self.path().iter().map(|each| each.subject_text())
    }

    pub(crate) fn path(&self) -> &[Arc<Certificate>] {
        &self.0.certificates
    }

    /// The last policy that was seen to trust it, which need not be asked again.
    pub(crate) fn trusted_by(&self) -> &AtomicU64 {
        &self.0.trusted_by
    }

    fn leaf(&self) -> &Certificate {
        &self.path()[0]
    }

    fn texts(&self) -> &Texts {
        self.0.texts.get_or_init(|| {
            let leaf = self.leaf();
            let names = |form| leaf.names(form).map(str::to_owned).collect();
            Box::new(Texts {
                common_name: leaf.common_name(),
                issuer: leaf.issuer_text(),
                serial: leaf.serial.text(),
                dns_names: names(Form::Dns),
                uris: names(Form::Uri),
                emails: names(Form::Email),
                upns: names(Form::Upn),
                ip_addresses: leaf.extensions.alt_names.iter().filter_map(GeneralName::address).collect(),
            })
        })
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.path().iter().map(|each| &each.der).eq(other.path().iter().map(|each| &each.der))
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
