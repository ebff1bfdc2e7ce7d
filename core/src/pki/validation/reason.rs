//! The reasons for refusing a client's certificate, which logs and metrics name.

use std::fmt;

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
    /// Its key usage leaves out signing, or an extended key usage on its path leaves out client authentication.
    WrongKeyUsage,
    /// It is a CA certificate, and not pinned.
    CaAsClient,
    /// A CA above it may not issue it: a name constraint, a policy, a path length, a key usage or a trust domain
    /// forbids that.
    ConstraintViolated,
    /// The client did not prove that it holds the key.
    BadProofOfPossession,
    /// More than 10 certificates or 32 KiB were sent, the path has more than 6 intermediates, or finding it takes too
    /// much work.
    ChainTooLarge,
    /// It is older than X.509 version 3, and not pinned.
    UnsupportedVersion,
    /// It has a signature algorithm or a critical extension that is not supported.
    Unsupported,
    /// It is not a well-formed certificate.
    Malformed,
    /// One of the port's trust files has no usable content, so the port refuses everyone.
    TrustUnavailable,
    /// A reload has removed the port since the handshake, so nothing vouches for the client any more.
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
                ("wrong_key_usage", "a key usage on the client's chain rules out client authentication")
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
