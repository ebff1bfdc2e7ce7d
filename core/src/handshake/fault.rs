use std::fmt;

use super::FailureKind;
use crate::pki::validation::Rejection;
use crate::tls::{self, Alert};
use crate::wire::hello::HelloError;

/// A failure before it is tied to a peer.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub(super) kind: FailureKind,
    /// Set only while rustls has not taken over: after that, alerts are its to send.
    pub(super) alert: Option<Alert>,
    /// Over QUIC, the code of the one that rustls chose.
    #[cfg(feature = "quic")]
    pub(super) rustls_alert: Option<u8>,
    pub(super) detail: Option<String>,
    pub(super) rejection: Option<Rejection>,
    pub(super) request: Option<Request>,
}

/// The start of a plain HTTP request.
#[derive(Clone)]
pub(super) struct Request(pub(super) Box<[u8]>);

/// It may hold a password.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

impl Fault {
    pub(super) fn with_alert(kind: FailureKind, alert: Alert) -> Self {
        Self { alert: Some(alert), ..kind.into() }
    }

    pub(super) fn because(self, detail: impl fmt::Display) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }
}

impl From<FailureKind> for Fault {
    fn from(kind: FailureKind) -> Self {
        Self {
            kind,
            alert: None,
            #[cfg(feature = "quic")]
            rustls_alert: None,
            detail: None,
            rejection: None,
            request: None,
        }
    }
}

impl From<Rejection> for Fault {
    fn from(rejection: Rejection) -> Self {
        Self { rejection: Some(rejection), ..FailureKind::ClientCertificate.into() }
    }
}

impl From<HelloError> for Fault {
    fn from(error: HelloError) -> Self {
        match error {
            HelloError::PlainHttp => FailureKind::PlainHttp.into(),
            HelloError::NotTls => FailureKind::NotTls.into(),
            HelloError::Malformed => Self::with_alert(FailureKind::MalformedHello, Alert::DecodeError),
            HelloError::TooLarge => Self::with_alert(FailureKind::TooLarge, Alert::DecodeError),
            HelloError::InvalidServerName => {
                Self::with_alert(FailureKind::InvalidServerName, Alert::IllegalParameter)
            }
        }
    }
}

impl From<tls::Error> for Fault {
    fn from(error: tls::Error) -> Self {
        match error.kind() {
            tls::ErrorKind::NoCommonAlpn => FailureKind::NoCommonAlpn.into(),
            tls::ErrorKind::NoCommonCipher => FailureKind::NoCommonCipher.into(),
            tls::ErrorKind::TooLarge => FailureKind::TooLarge.into(),
            tls::ErrorKind::PeerAlert(name) => Self::from(FailureKind::PeerAlert).because(name),
            tls::ErrorKind::Signer(why) => Self::from(FailureKind::SignerFailed).because(why),
            tls::ErrorKind::NoCertificate | tls::ErrorKind::Other => {
                Self::from(FailureKind::Protocol).because(error)
            }
        }
    }
}
