//! Why a handshake did not finish.

use std::net::SocketAddr;
use std::time::Instant;
use std::{fmt, io};

use super::fault::Fault;
use super::{FailureKind, Port};
use crate::base::name::Hostname;
use crate::pki::validation::Rejection;

/// A handshake that did not finish. Its text is safe to log: nothing in it is raw from the peer.
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// # let certificate = pki.issue("site", &["localhost"]).certificate();
/// # let validation = handclasp::config::ClientValidation::require(pki.ca());
/// # let port = handclasp::config::PortConfig::named("https").certificate(certificate).client_validation(validation);
/// # let engine = handclasp::Engine::new(handclasp::config::Config::builder().port(port).build()?)?;
/// use handclasp::{FailureKind, RejectionReason};
///
/// let failure = pki.connect(&engine.ports()[0], "localhost", None).unwrap_err();
/// assert_eq!(failure.kind(), FailureKind::ClientCertificate);
/// assert_eq!(failure.rejection().unwrap().reason(), RejectionReason::NoCertificate);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Failure(pub(super) Box<FailureFacts>);

#[derive(Clone, Debug)]
pub(super) struct FailureFacts {
    pub(super) fault: Fault,
    pub(super) port: Port,
    pub(super) peer: Option<SocketAddr>,
    pub(super) proxied: bool,
    pub(super) sni: Option<Hostname>,
    pub(super) began: Instant,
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

    /// For [`FailureKind::PlainHttp`], what has been read of the request: at least its method, and perhaps not its
    /// whole head. These are a stranger's raw bytes.
    pub fn plain_http(&self) -> Option<&[u8]> {
        self.0.fault.request.as_ref().map(|request| &*request.0)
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

    /// When the connection was accepted.
    pub fn began(&self) -> Instant {
        self.0.began
    }

    /// The client's address, if a PROXY header gave it.
    pub(crate) fn proxied_client(&self) -> Option<SocketAddr> {
        self.0.peer.filter(|_| self.0.proxied)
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
