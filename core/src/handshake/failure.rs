//! Why a handshake did not finish.

use std::net::SocketAddr;
use std::{fmt, io};

use super::Port;
use crate::base::name::Hostname;
use crate::pki::validation::Rejection;
use crate::tls::{self, Alert};
use crate::wire::hello::HelloError;

/// A handshake that did not finish. Its text is safe to log: nothing in it is raw from the peer.
#[derive(Clone, Debug)]
pub struct Failure(pub(super) Box<FailureFacts>);

#[derive(Clone, Debug)]
pub(super) struct FailureFacts {
    pub(super) fault: Fault,
    pub(super) port: Port,
    pub(super) peer: Option<SocketAddr>,
    pub(super) sni: Option<Hostname>,
}

impl Failure {
    /// What went wrong, to branch on or count.
    pub fn kind(&self) -> FailureKind {
        self.0.fault.kind
    }

    /// For [`FailureKind::ClientCertificate`], the reason and the certificate.
    pub fn rejection(&self) -> Option<&Rejection> {
        self.0.fault.rejection.as_ref()
    }

    /// The port that the peer arrived on.
    pub fn port(&self) -> &Port {
        &self.0.port
    }

    /// The client's address, from the PROXY header if one was read.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.0.peer
    }

    /// The name asked for, if it got that far.
    pub fn sni(&self) -> Option<&Hostname> {
        self.0.sni.as_ref()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind().description())?;
        match (self.rejection(), &self.0.fault.detail) {
            (Some(rejection), _) => write!(f, ": {rejection}"),
            (None, Some(detail)) => write!(f, ": {detail}"),
            (None, None) => Ok(()),
        }
    }
}

impl std::error::Error for Failure {}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.kind() {
            FailureKind::EmptyProbe | FailureKind::PeerClosed => io::ErrorKind::UnexpectedEof,
            FailureKind::Timeout => io::ErrorKind::TimedOut,
            _ => io::ErrorKind::InvalidData,
        };
        Self::new(kind, failure)
    }
}

macro_rules! failure_kinds {
    ($($kind:ident $name:literal $description:literal,)*) => {
        /// The ways in which a handshake fails.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum FailureKind {
            $(#[doc = concat!("`", $name, "`: ", $description, ".")] $kind,)*
        }

        impl FailureKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// A stable name for logs and metrics.
            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }

            fn description(self) -> &'static str {
                match self { $(Self::$kind => $description,)* }
            }
        }
    };
}

failure_kinds! {
    EmptyProbe "empty_probe" "the peer closed without sending anything, as health checks do",
    PeerClosed "peer_closed" "the peer closed in the middle of the handshake",
    PeerAlert "peer_alert" "the peer gave up with an alert",
    Timeout "timeout" "the handshake deadline passed",
    Transport "transport" "the transport failed",
    UntrustedProxy "untrusted_proxy" "the port expects the PROXY protocol, and the peer is not one of its proxies",
    InvalidProxyHeader "invalid_proxy_header" "a proxy did not start with a valid PROXY header",
    PlainHttp "plain_http" "the peer sent plain HTTP to a TLS port",
    NotTls "not_tls" "the peer did not speak TLS",
    MalformedHello "malformed_hello" "the ClientHello is malformed",
    TooLarge "too_large" "a handshake message is too large",
    InvalidServerName "invalid_server_name" "the SNI is not a host name",
    UnknownName "unknown_name" "no listener or certificate serves that name",
    ListenerClosed "listener_closed" "the listener for that name does not serve",
    WrongMode "wrong_mode" "a passthrough listener cannot terminate, nor a validating port pass through",
    NoCommonVersion "no_common_version" "the client offers no allowed TLS version",
    NoCommonGroup "no_common_group" "the client offers no allowed key exchange group",
    NoCommonCipher "no_common_cipher" "the client offers no allowed cipher suite",
    NoCommonAlpn "no_common_alpn" "the client offers no allowed ALPN protocol",
    NoUsableCertificate "no_usable_certificate" "the client can use none of the certificates for that name",
    ClientCertificate "client_certificate" "the client is not admitted",
    Protocol "protocol" "the peer broke the TLS protocol",
    PolicyChanged "policy_changed" "a reload changed the port during the handshake",
    PortRemoved "port_removed" "a reload removed the port",
    Refused "refused" "the application refused the hello",
    Abandoned "abandoned" "the application dropped the handshake",
    TooManyConnections "too_many_connections" "dropped at the limit on connections",
    TooManyFromSource "too_many_from_source" "dropped at the limit on connections from one address",
    TooManyHandshakes "too_many_handshakes" "dropped at the limit on pending handshakes",
    TooManyBytes "too_many_bytes" "dropped at the limit on bytes held for pending handshakes",
    Internal "internal" "the engine failed",
}

/// A failure before it is tied to a peer.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub(super) kind: FailureKind,
    /// Set only while rustls has not taken over: after that, alerts are its to send.
    pub(super) alert: Option<Alert>,
    detail: Option<String>,
    rejection: Option<Rejection>,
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
        Self { kind, alert: None, detail: None, rejection: None }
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
            tls::ErrorKind::NoCertificate | tls::ErrorKind::Other => {
                Self::from(FailureKind::Protocol).because(error)
            }
        }
    }
}
