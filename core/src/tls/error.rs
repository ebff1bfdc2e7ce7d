//! rustls's errors, as far as we tell them apart, and the alerts that we ask for.

use std::fmt;

use rustls::{CertificateError, InvalidMessage, OtherError, PeerIncompatible};

use super::external_key::SignerError;

#[derive(Debug)]
pub(crate) struct Error(pub(super) rustls::Error);

impl Error {
    pub(crate) fn kind(&self) -> ErrorKind {
        match &self.0 {
            rustls::Error::NoCertificatesPresented => ErrorKind::NoCertificate,
            rustls::Error::NoApplicationProtocol => ErrorKind::NoCommonAlpn,
            rustls::Error::PeerIncompatible(PeerIncompatible::NoCipherSuitesInCommon) => {
                ErrorKind::NoCommonCipher
            }
            rustls::Error::InvalidMessage(InvalidMessage::HandshakePayloadTooLarge) => ErrorKind::TooLarge,
            rustls::Error::AlertReceived(alert) => ErrorKind::PeerAlert(format!("{alert:?}")),
            rustls::Error::Other(OtherError(why)) if why.is::<SignerError>() => {
                ErrorKind::Signer(why.to_string())
            }
            _ => ErrorKind::Other,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    NoCertificate,
    NoCommonAlpn,
    NoCommonCipher,
    TooLarge,
    /// With the alert's name.
    PeerAlert(String),
    /// With the signer's own words.
    Signer(String),
    Other,
}

/// What we may send before rustls takes over, with the codes of RFC 8446 section 6.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Alert {
    #[cfg(feature = "quic")]
    UnexpectedMessage = 10,
    HandshakeFailure = 40,
    IllegalParameter = 47,
    AccessDenied = 49,
    DecodeError = 50,
    ProtocolVersion = 70,
    InternalError = 80,
    UnrecognisedName = 112,
    NoApplicationProtocol = 120,
}

impl Alert {
    /// As a fatal alert in the clear: RFC 8446 section 5.1.
    pub(crate) fn record(self) -> [u8; 7] {
        [21, 3, 3, 0, 2, 2, self as u8]
    }
}

/// What rustls is to tell a client whose certificate we refuse.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CertificateAlert {
    Required,
    UnknownCa,
    Expired,
    Revoked,
    AccessDenied,
    DecryptError,
    Unsupported,
    Bad,
    HandshakeFailure,
}

impl From<CertificateAlert> for rustls::Error {
    /// rustls derives the alert from the error.
    fn from(alert: CertificateAlert) -> Self {
        Self::InvalidCertificate(match alert {
            CertificateAlert::Required => return Self::NoCertificatesPresented,
            CertificateAlert::HandshakeFailure => return Self::General("no client can be verified".into()),
            CertificateAlert::UnknownCa => CertificateError::UnknownIssuer,
            CertificateAlert::Expired => CertificateError::Expired,
            CertificateAlert::Revoked => CertificateError::Revoked,
            CertificateAlert::AccessDenied => CertificateError::ApplicationVerificationFailure,
            CertificateAlert::DecryptError => CertificateError::BadSignature,
            CertificateAlert::Unsupported => CertificateError::InvalidPurpose,
            CertificateAlert::Bad => CertificateError::BadEncoding,
        })
    }
}
