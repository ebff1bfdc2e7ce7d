//! Why a client's certificate is not valid.

use std::fmt;
use std::sync::Arc;

use rustls_pki_types::CertificateDer;

use super::reason::RejectionReason;
use super::refusal::Refusal;
use crate::pki::x509::{Certificate, Fingerprint};
use crate::tls::CertificateAlert;

/// Why a client's certificate is not valid, and what it claimed. Cheap to clone.
///
/// **Everything but the reason is the peer's own unverified claim**: good for a log, never for a decision. Each
/// text is cut after 1 KiB.
#[derive(Clone, PartialEq, Eq)]
pub struct Rejection(Arc<Inner>);

#[derive(PartialEq, Eq)]
struct Inner {
    reason: RejectionReason,
    detail: Option<String>,
    path: Vec<String>,
    claims: Option<Claims>,
    presented: Vec<CertificateDer<'static>>,
}

/// No more of a certificate than a log needs: a stranger chose its size, and this may be kept for long.
#[derive(PartialEq, Eq)]
struct Claims {
    subject: String,
    issuer: String,
    serial: String,
}

impl Rejection {
    pub(crate) fn new(refusal: impl Into<Refusal>, chain: &[CertificateDer<'_>]) -> Self {
        let Refusal { reason, detail, mut path } = refusal.into();
        if path.is_empty() {
            // What was refused for its size must not be parsed after all, for the sake of a log.
            let leaf = chain.first().filter(|leaf| leaf.len() <= MAX_CHAIN_BYTES);
            path.extend(leaf.and_then(|leaf| Certificate::parse(leaf)).map(Arc::new));
        }
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_CLAIM)].to_owned();
        let claims = path.first().map(|leaf| Claims {
            subject: cut(leaf.subject_text()),
            issuer: cut(&leaf.issuer_text()),
            serial: cut(&leaf.serial.text()),
        });
        Self(Arc::new(Inner {
            reason,
            detail,
            claims,
            path: path.iter().map(|each| cut(each.subject_text())).collect(),
            presented: chain.iter().take(MAX_PRESENTED).map(|der| der.clone().into_owned()).collect(),
        }))
    }

    /// What is wrong.
    pub fn reason(&self) -> RejectionReason {
        self.0.reason
    }

    /// Which certificate broke which rule, where the reason does not say it all. It is for people, and may change.
    pub fn detail(&self) -> Option<&str> {
        self.0.detail.as_deref()
    }

    /// The subjects on the path that came closest, from the client's certificate up, as far as it was followed.
    pub fn path_subjects(&self) -> impl Iterator<Item = &str> {
        self.0.path.iter().map(String::as_str)
    }

    /// The subject that the certificate claims, unverified, as an RFC 4514 string without control characters.
    pub fn subject(&self) -> Option<&str> {
        self.0.claims.as_ref().map(|claims| &*claims.subject)
    }

    /// The issuer that the certificate claims, unverified, in the same form.
    pub fn issuer(&self) -> Option<&str> {
        self.0.claims.as_ref().map(|claims| &*claims.issuer)
    }

    /// The serial number that the certificate claims, unverified, in upper-case hex.
    pub fn serial(&self) -> Option<&str> {
        self.0.claims.as_ref().map(|claims| &*claims.serial)
    }

    /// The SHA-256 of the unverified certificate.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.presented().first().map(|leaf| Fingerprint::of(leaf))
    }

    /// The unverified certificates, as the client sent them, up to 32.
    pub fn presented(&self) -> &[CertificateDer<'static>] {
        &self.0.presented
    }

    /// What the client is told.
    pub(crate) fn alert(&self) -> CertificateAlert {
        use RejectionReason as Reason;
        match self.reason() {
            Reason::NoCertificate => CertificateAlert::Required,
            Reason::TrustUnavailable | Reason::PortRemoved => CertificateAlert::HandshakeFailure,
            Reason::UnknownIssuer | Reason::RevocationUnknown | Reason::StaleCrl => {
                CertificateAlert::UnknownCa
            }
            Reason::Expired | Reason::NotYetValid => CertificateAlert::Expired,
            Reason::Revoked => CertificateAlert::Revoked,
            Reason::NotAllowed | Reason::LifetimeTooLong => CertificateAlert::AccessDenied,
            Reason::BadProofOfPossession => CertificateAlert::DecryptError,
            Reason::WrongKeyUsage | Reason::UnsupportedVersion | Reason::Unsupported => {
                CertificateAlert::Unsupported
            }
            Reason::CaAsClient | Reason::ConstraintViolated | Reason::ChainTooLarge | Reason::Malformed => {
                CertificateAlert::Bad
            }
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason().fmt(f)?;
        self.detail().iter().try_for_each(|detail| write!(f, ": {detail}"))?;
        let Some(claims) = &self.0.claims else { return Ok(()) };
        // The peer chooses the length of both, and this goes into logs.
        write!(f, " (it claims subject \"{:.256}\", serial {:.64})", claims.subject, claims.serial)
    }
}

impl fmt::Debug for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejection")
            .field("reason", &self.reason())
            .field("detail", &self.detail())
            .field("subject", &self.subject())
            .field("serial", &self.serial())
            .finish_non_exhaustive()
    }
}

impl std::error::Error for Rejection {}

/// A longer chain is refused in every mode: each certificate costs its connection memory, however small it is.
pub(crate) const MAX_PRESENTED: usize = 32;
/// Room for four ML-DSA-87 certificates.
pub(crate) const MAX_CHAIN_BYTES: usize = 32 * 1024;
const MAX_CLAIM: usize = 1024;
