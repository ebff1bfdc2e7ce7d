//! Why a connection failed.

use std::fmt;
use std::io::{self, ErrorKind};

/// The cause of a failed connection. It holds no text that the server chose.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    /// TCP did not connect.
    Unreachable(String),
    /// This machine lacked a descriptor, a port or memory.
    Local(String),
    /// In an open loop, the tester was a whole timeout late and did not start the connection.
    NotStarted,
    TimedOut(Stage),
    Closed(Stage),
    Reset(Stage),
    /// The server sent this fatal alert.
    Alert(String),
    /// The server's certificate did not verify.
    Certificate(String),
    NotTls,
    Protocol(String),
    /// An HTTP status of 400 or above.
    Status(u16),
    NotHttp,
}

impl Failure {
    /// A name that stays, for scripts.
    fn kind(&self) -> &'static str {
        match self {
            Self::Unreachable(_) => "unreachable",
            Self::Local(_) => "local",
            Self::NotStarted => "not_started",
            Self::TimedOut(_) => "timeout",
            Self::Closed(_) => "closed",
            Self::Reset(_) => "reset",
            Self::Alert(_) => "alert",
            Self::Certificate(_) => "server_certificate",
            Self::NotTls => "not_tls",
            Self::Protocol(_) => "protocol",
            Self::Status(_) => "http_status",
            Self::NotHttp => "not_http",
        }
    }

    pub(super) fn from_io(error: &io::Error, stage: Stage) -> Self {
        match error.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
                Self::Unreachable(error.kind().to_string())
            }
            ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe => {
                Self::Reset(stage)
            }
            ErrorKind::TimedOut => Self::TimedOut(stage),
            // rustls reports a handshake message beyond its limit as an I/O error.
            ErrorKind::InvalidData => Self::Protocol(error.to_string()),
            _ => Self::Local(error.to_string()),
        }
    }
}

impl From<rustls::Error> for Failure {
    fn from(error: rustls::Error) -> Self {
        match error {
            rustls::Error::AlertReceived(alert) => Self::Alert(format!("{alert:?}")),
            rustls::Error::InvalidCertificate(rustls::CertificateError::Other(other)) => {
                Self::Certificate(variant_name(&other.0))
            }
            rustls::Error::InvalidCertificate(fault) => Self::Certificate(variant_name(&fault)),
            rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => Self::NotTls,
            other => Self::Protocol(other.to_string()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(why) => write!(f, "cannot connect: {why}"),
            Self::Local(why) => write!(f, "error on this machine: {why}"),
            Self::NotStarted => write!(f, "not started: the tester was too far behind"),
            Self::TimedOut(stage) => write!(f, "timed out {stage}"),
            Self::Closed(stage) => write!(f, "closed {stage}"),
            Self::Reset(stage) => write!(f, "reset {stage}"),
            Self::Alert(alert) => write!(f, "alert from the server: {alert}"),
            Self::Certificate(fault) => write!(f, "server certificate not accepted: {fault}"),
            Self::NotTls => write!(f, "the reply is not TLS"),
            Self::Protocol(fault) => write!(f, "TLS error: {fault}"),
            Self::Status(status) => write!(f, "HTTP status {status}"),
            Self::NotHttp => write!(f, "the reply is not HTTP/1"),
        }
    }
}

impl serde::Serialize for Failure {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("kind", self.kind()), ("cause", &self.to_string())])
    }
}

/// How far a connection had come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Connect,
    Handshake,
    Reply,
    Close,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connect => "while connecting",
            Self::Handshake => "during the handshake",
            Self::Reply => "before the reply was complete",
            Self::Close => "waiting for the server to close",
        })
    }
}

/// Drops the details, which hold the server's own text and the time of day and would split one cause into many.
fn variant_name(value: &impl fmt::Debug) -> String {
    let name: String = format!("{value:?}").chars().take_while(char::is_ascii_alphanumeric).collect();
    name.trim_end_matches("Context").to_owned()
}
