//! Why a client's certificate is not valid.

use std::fmt;
use std::sync::Arc;

use rustls_pki_types::CertificateDer;

use crate::pki::x509::{Facts, Fingerprint};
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
    claims: Option<Claims>,
    presented: Vec<CertificateDer<'static>>,
}

/// No more of a certificate than a log needs: a stranger chose its size, and this may be kept for long.
#[derive(PartialEq, Eq)]
struct Claims {
    subject: Box<str>,
    issuer: Box<str>,
    serial: Box<str>,
}

impl Claims {
    fn of(der: &[u8]) -> Option<Self> {
        let facts = Facts::parse(der).ok()?;
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_CLAIM)].into();
        Some(Self { subject: cut(&facts.subject), issuer: cut(&facts.issuer), serial: cut(&facts.serial) })
    }
}

impl Rejection {
    pub(crate) fn new(reason: RejectionReason, chain: &[CertificateDer<'_>]) -> Self {
        Self(Arc::new(Inner {
            reason,
            claims: chain.first().and_then(|leaf| Claims::of(leaf)),
            presented: chain.iter().take(MAX_PRESENTED).map(|der| der.clone().into_owned()).collect(),
        }))
    }

    /// What is wrong.
    pub fn reason(&self) -> RejectionReason {
        self.0.reason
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
        let Some(claims) = &self.0.claims else { return Ok(()) };
        // The peer chooses the length of both, and this goes into logs.
        write!(f, " (it claims subject \"{:.256}\", serial {:.64})", claims.subject, claims.serial)
    }
}

impl fmt::Debug for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejection")
            .field("reason", &self.reason())
            .field("subject", &self.subject())
            .field("serial", &self.serial())
            .finish_non_exhaustive()
    }
}

impl std::error::Error for Rejection {}

/// What is wrong with a client's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RejectionReason {
    /// The port requires one and the client sent none.
    NoCertificate,
    /// It does not chain to a CA of the port.
    UnknownIssuer,
    /// It, or a CA above it, has expired.
    Expired,
    /// It, or a CA above it, is not valid yet.
    NotYetValid,
    /// It, or a CA above it, is revoked.
    Revoked,
    /// Its issuer's CRL is missing and the port refuses that, or the CRL does not verify.
    RevocationUnknown,
    /// Its issuer's CRL is out of date and the port refuses that.
    StaleCrl,
    /// It matches nothing in the port's allow-list.
    NotAllowed,
    /// It was issued for longer than the port's `max_lifetime`.
    LifetimeTooLong,
    /// Its extended key usage, or that of an intermediate, leaves out client authentication.
    WrongKeyUsage,
    /// It is a CA certificate, and not pinned.
    CaAsClient,
    /// A CA above it may not issue it: a name constraint, a path length or a key usage forbids that.
    ConstraintViolated,
    /// The client did not prove that it holds the key.
    BadProofOfPossession,
    /// More than 10 certificates or 32 KiB were sent, or the path has more than 6 intermediates.
    ChainTooLarge,
    /// It is older than X.509 version 3, and not pinned.
    UnsupportedVersion,
    /// It has a signature algorithm or a critical extension that is not supported.
    Unsupported,
    /// It is not a well-formed certificate.
    Malformed,
    /// One of the port's trust files has no usable content, so the port refuses everyone.
    TrustUnavailable,
    /// A reload has removed or renamed the port since the handshake, so nothing vouches for the client any more.
    PortRemoved,
}

impl RejectionReason {
    /// Every reason.
    pub const ALL: &[Self] = &[
        Self::NoCertificate,
        Self::UnknownIssuer,
        Self::Expired,
        Self::NotYetValid,
        Self::Revoked,
        Self::RevocationUnknown,
        Self::StaleCrl,
        Self::NotAllowed,
        Self::LifetimeTooLong,
        Self::WrongKeyUsage,
        Self::CaAsClient,
        Self::ConstraintViolated,
        Self::BadProofOfPossession,
        Self::ChainTooLarge,
        Self::UnsupportedVersion,
        Self::Unsupported,
        Self::Malformed,
        Self::TrustUnavailable,
        Self::PortRemoved,
    ];

    /// A stable `snake_case` name, for logs and metrics.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::NoCertificate => ("no_certificate", "the client sent no certificate"),
            Self::UnknownIssuer => ("unknown_issuer", "the client's certificate chains to no trusted CA"),
            Self::Expired => ("expired", "the client's certificate, or a CA above it, has expired"),
            Self::NotYetValid => {
                ("not_yet_valid", "the client's certificate, or a CA above it, is not valid yet")
            }
            Self::Revoked => ("revoked", "the client's certificate, or a CA above it, is revoked"),
            Self::RevocationUnknown => {
                ("revocation_unknown", "an issuer on the client's chain has no CRL that verifies")
            }
            Self::StaleCrl => ("stale_crl", "the CRL of an issuer on the client's chain is out of date"),
            Self::NotAllowed => ("not_allowed", "the client's certificate matches nothing in `allow`"),
            Self::LifetimeTooLong => {
                ("lifetime_too_long", "the client's certificate was issued for longer than `max_lifetime`")
            }
            Self::WrongKeyUsage => {
                ("wrong_key_usage", "the extended key usage on the client's chain leaves out clientAuth")
            }
            Self::CaAsClient => (
                "ca_as_client",
                "the client's certificate is marked CA:TRUE, so it must be pinned or issued again without",
            ),
            Self::ConstraintViolated => {
                ("constraint_violated", "the client's chain breaks a constraint on one of its CAs")
            }
            Self::BadProofOfPossession => {
                ("bad_proof_of_possession", "the client did not prove that it holds its certificate's key")
            }
            Self::ChainTooLarge => ("chain_too_large", "the client's chain is too long or too large"),
            Self::UnsupportedVersion => (
                "unsupported_version",
                "the client's certificate is not X.509 v3, so it must be issued again with extensions",
            ),
            Self::Unsupported => (
                "unsupported",
                "the client's chain has an unsupported signature algorithm or critical extension",
            ),
            Self::Malformed => ("malformed", "the client's certificate is malformed"),
            Self::TrustUnavailable => {
                ("trust_unavailable", "the port refuses everyone, because a trust file has no usable content")
            }
            Self::PortRemoved => ("port_removed", "a reload removed the port that admitted the client"),
        }
    }
}

impl fmt::Display for RejectionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}

/// A longer chain is refused in every mode: each certificate costs its connection memory, however small it is.
pub(crate) const MAX_PRESENTED: usize = 32;
const MAX_CLAIM: usize = 1024;
