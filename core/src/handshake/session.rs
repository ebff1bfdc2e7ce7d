//! What is known of a connection: who arrived where, what was negotiated, and the verdict.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls_pki_types::CertificateDer;

use super::{Attempt, Port};
use crate::algorithm::{Cipher, Group, Version};
use crate::config::ListenerMode;
use crate::name::{Hostname, NotAHostname};
use crate::snapshot::Listener;
use crate::trust::{Rejection, Verdict};
use crate::x509::Fingerprint;

/// Who arrived on which port, and the listener that their hello chose. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Arrival(Arc<ArrivalFacts>);

#[derive(Debug)]
struct ArrivalFacts {
    port: Port,
    listener: Listener,
    sni: Option<Hostname>,
    peer: Option<SocketAddr>,
    destination: Option<SocketAddr>,
}

impl Arrival {
    pub(super) fn new(attempt: &Attempt, listener: Listener) -> Self {
        let Attempt { port, sni, peer, destination, .. } = attempt;
        Self(Arc::new(ArrivalFacts {
            port: port.clone(),
            listener,
            sni: sni.clone(),
            peer: *peer,
            destination: *destination,
        }))
    }

    /// The port.
    pub fn port(&self) -> &Port {
        &self.0.port
    }

    /// The listener, as it was then.
    pub fn listener(&self) -> &Listener {
        &self.0.listener
    }

    /// The name asked for. An IP address counts as none.
    pub fn sni(&self) -> Option<&Hostname> {
        self.0.sni.as_ref()
    }

    /// The client's address, from the PROXY header if there was one.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.0.peer
    }

    /// The address that the client dialled, if a PROXY header gave it.
    pub fn proxied_destination(&self) -> Option<SocketAddr> {
        self.0.destination
    }
}

/// What a finished handshake settled. Cheap to clone and send, and it outlives the connection.
///
/// It derefs to the [`Arrival`].
#[derive(Clone, Debug)]
pub struct Session(Arc<(Arrival, Negotiated)>);

#[derive(Debug)]
pub(super) struct Negotiated {
    pub(super) version: Version,
    pub(super) cipher: Cipher,
    pub(super) group: Option<Group>,
    pub(super) alpn: Option<Box<[u8]>>,
    pub(super) resumed: bool,
    pub(super) hello_retry: bool,
    pub(super) certificate: Option<Fingerprint>,
    pub(super) verdict: Verdict,
    pub(super) presented: Box<[CertificateDer<'static>]>,
    pub(super) handshake_time: Duration,
}

impl Session {
    pub(super) fn new(arrival: Arrival, negotiated: Negotiated) -> Self {
        Self(Arc::new((arrival, negotiated)))
    }

    /// Who the client is. A resumed session has the verdict that a full handshake would have given.
    pub fn client(&self) -> &Verdict {
        &self.0.1.verdict
    }

    /// The version of TLS.
    pub fn version(&self) -> Version {
        self.0.1.version
    }

    /// The cipher suite.
    pub fn cipher(&self) -> Cipher {
        self.0.1.cipher
    }

    /// The key exchange group. Only resumed TLS 1.2 has none.
    pub fn group(&self) -> Option<Group> {
        self.0.1.group
    }

    /// The ALPN protocol agreed.
    pub fn alpn(&self) -> Option<&[u8]> {
        self.0.1.alpn.as_deref()
    }

    /// Whether it was resumed from a ticket.
    pub fn resumed(&self) -> bool {
        self.0.1.resumed
    }

    /// Whether it took a HelloRetryRequest.
    pub fn hello_retry(&self) -> bool {
        self.0.1.hello_retry
    }

    /// The certificate that we sent. A resumed handshake sends none.
    pub fn server_certificate(&self) -> Option<Fingerprint> {
        self.0.1.certificate
    }

    /// How long the handshake took, from accept.
    pub fn handshake_time(&self) -> Duration {
        self.0.1.handshake_time
    }

    /// What the port's current policy makes of this client at `now`, in full: trust, revocation, scope and dates.
    ///
    /// # Errors
    ///
    /// If it would be refused.
    pub fn recheck(&self, now: SystemTime) -> Result<Verdict, Rejection> {
        Ok(self.port().peek().clients.judge(&self.0.1.presented, now)?.verdict().clone())
    }

    /// Whether a verified client's certificate has since been revoked or has expired. It verifies no signature.
    pub fn lapsed(&self, now: SystemTime) -> Option<Rejection> {
        self.port().peek().clients.lapsed(self.client().verified()?, now)
    }

    /// How long until [`Session::lapsed`] may change its answer with no reload, if it ever can.
    pub(crate) fn until_expiry_check(&self, now: SystemTime) -> Option<Duration> {
        let identity = self.client().verified()?;
        // A certificate is good through its last second, and a renewed CA carries it beyond `valid_until`.
        let left = [identity.valid_until(), identity.not_after()]
            .into_iter()
            .find_map(|last| (last + Duration::from_secs(1)).duration_since(now).ok());
        // The wall clock may jump, so look again every hour.
        Some(left.unwrap_or_default().min(Duration::from_secs(3600)))
    }

    /// Whether a request for `host`, a Host or `:authority` value, belongs on this connection.
    ///
    /// An HTTP/2 client may reuse a connection for other names, so ask for every request. The answer comes from
    /// the port's current listeners, by the matcher that the handshake uses.
    pub fn check_host(&self, host: impl AsRef<[u8]>) -> HostCheck {
        HostCheck::of(self.port(), self.listener(), host.as_ref())
    }
}

impl Deref for Session {
    type Target = Arrival;

    fn deref(&self) -> &Arrival {
        &self.0.0
    }
}

/// The answer of [`Session::check_host`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[expect(clippy::exhaustive_enums, reason = "a wildcard arm might serve what a later answer forbids")]
pub enum HostCheck {
    /// The host belongs to this connection's listener.
    Serve,
    /// It belongs to another listener: answer 421, and the client will open a connection for it.
    Misdirected,
    /// No listener takes it, or it is not a host: answer 404.
    Unknown,
}

impl HostCheck {
    /// For a connection to the listener `own`.
    pub(crate) fn of(port: &Port, own: &Listener, host: &[u8]) -> Self {
        let name = match without_port(host).map(Hostname::normalize) {
            Some(Ok(name)) => Some(name),
            Some(Err(NotAHostname::IpAddress)) => None,
            Some(Err(NotAHostname::Malformed)) | None => return Self::Unknown,
        };
        let ours = |listener: &Listener| {
            listener.hostname() == own.hostname() && listener.mode() == ListenerMode::Terminate
        };
        match port.peek().routes.find(name.as_ref()) {
            Some(route) if ours(&route.listener) => Self::Serve,
            Some(_) => Self::Misdirected,
            None => Self::Unknown,
        }
    }
}

/// The host of `host`, `host:port`, `[v6]` or `[v6]:port` (RFC 9110 section 7.2).
fn without_port(authority: &[u8]) -> Option<&[u8]> {
    let authority = str::from_utf8(authority).ok()?;
    let is_port = |(_, port): &(&str, &str)| port.bytes().all(|digit| digit.is_ascii_digit());
    let host = authority.rsplit_once(':').filter(is_port).map_or(authority, |(host, _)| host);
    let host = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']').filter(|inside| inside.contains(':'))?,
        None => Some(host).filter(|host| !host.contains(':'))?,
    };
    Some(host.as_bytes())
}
