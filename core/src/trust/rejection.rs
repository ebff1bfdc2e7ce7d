//! Why a client's certificate is not valid.

use std::fmt;
use std::sync::Arc;

use rustls::CertificateError;
use rustls_pki_types::CertificateDer;

use crate::x509::{Facts, Fingerprint};

/// Why a client's certificate is not valid, and what it claimed. Cheap to clone.
///
/// **Everything but the reason is the peer's own unverified claim**: good for a log, never for a decision.
#[derive(Clone, PartialEq, Eq)]
pub struct Rejection(Arc<Inner>);

#[derive(PartialEq, Eq)]
struct Inner {
    reason: RejectionReason,
    claims: Option<Facts>,
    presented: Vec<CertificateDer<'static>>,
}

impl Rejection {
    pub(crate) fn new(reason: RejectionReason, chain: &[CertificateDer<'_>]) -> Self {
        Self(Arc::new(Inner {
            reason,
            claims: chain.first().and_then(|leaf| Facts::parse(leaf).ok()),
            presented: chain.iter().map(|der| der.clone().into_owned()).collect(),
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

    /// The unverified certificates, as the client sent them.
    pub fn presented(&self) -> &[CertificateDer<'static>] {
        &self.0.presented
    }

    /// The error for which rustls sends the right alert.
    pub(crate) fn to_rustls(&self) -> rustls::Error {
        use RejectionReason as Reason;
        rustls::Error::InvalidCertificate(match self.reason() {
            Reason::NoCertificate => return rustls::Error::NoCertificatesPresented,
            Reason::TrustUnavailable => return rustls::Error::General(self.reason().to_string()),
            Reason::UnknownIssuer => CertificateError::UnknownIssuer,
            Reason::Expired => CertificateError::Expired,
            Reason::NotYetValid => CertificateError::NotValidYet,
            Reason::Revoked => CertificateError::Revoked,
            Reason::RevocationUnknown => CertificateError::UnknownRevocationStatus,
            Reason::StaleCrl => CertificateError::ExpiredRevocationList,
            Reason::NotAllowed | Reason::LifetimeTooLong => CertificateError::ApplicationVerificationFailure,
            Reason::BadProofOfPossession => CertificateError::BadSignature,
            // unsupported_certificate
            Reason::WrongKeyUsage | Reason::UnsupportedVersion | Reason::Unsupported => {
                CertificateError::InvalidPurpose
            }
            // bad_certificate
            Reason::CaAsClient | Reason::ConstraintViolated | Reason::ChainTooLarge | Reason::Malformed => {
                CertificateError::BadEncoding
            }
        })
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
}

impl RejectionReason {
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
        }
    }
}

impl fmt::Display for RejectionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}
