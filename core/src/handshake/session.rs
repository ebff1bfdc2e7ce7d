//! What a finished handshake settled: what was negotiated, and the verdict.

use std::sync::Arc;
use std::time::Duration;

use rustls_pki_types::CertificateDer;

use super::arrival::arrival_shortcuts;
use super::{Arrival, HostCheck};
use crate::base::algorithm::{Cipher, Group, Version};
use crate::pki::key_files::KeyPair;
use crate::pki::validation::Verdict;
use crate::pki::x509::Fingerprint;
use crate::tls::Exporter;

/// What a finished handshake settled. Cheap to clone and send, and it outlives the connection.
///
/// ```
/// # let pki = handclasp::testing::Pki::new();
/// # let session = pki.session("api.example.org", Some(&pki.issue("deck", &[])));
/// use handclasp::{Group, HostCheck};
///
/// assert_eq!(session.sni().unwrap().as_str(), "api.example.org");
/// assert_eq!(session.group(), Some(Group::X25519MlKem768));
/// assert_eq!(session.client().verified().unwrap().subject(), "CN=deck");
/// assert_eq!(session.check_host("other.example.org"), HostCheck::Unknown);
/// ```
#[derive(Clone, Debug)]
pub struct Session(pub(super) Arc<Negotiated>);

#[derive(Debug)]
pub(super) struct Negotiated {
    pub(super) arrival: Arrival,
    pub(super) version: Version,
    pub(super) cipher: Cipher,
    pub(super) group: Option<Group>,
    pub(super) alpn: Option<Box<[u8]>>,
    pub(super) resumed: bool,
    pub(super) hello_retry: bool,
    pub(super) is_quic: bool,
    /// The one chosen for its hello, sent or not.
    pub(super) certificate: KeyPair,
    pub(super) exporter: Option<Arc<Exporter>>,
    pub(super) verdict: Verdict,
    pub(super) presented: Box<[CertificateDer<'static>]>,
    pub(super) handshake_time: Duration,
}

impl Session {
    pub(super) fn new(negotiated: Negotiated) -> Self {
        Self(Arc::new(negotiated))
    }

    /// Who the client is. A resumed session has the verdict that a full handshake would have given.
    pub fn client(&self) -> &Verdict {
        &self.0.verdict
    }

    /// Who arrived where.
    pub fn arrival(&self) -> &Arrival {
        &self.0.arrival
    }

    arrival_shortcuts!();

    /// The version of TLS.
    pub fn version(&self) -> Version {
        self.0.version
    }

    /// The cipher suite.
    pub fn cipher(&self) -> Cipher {
        self.0.cipher
    }

    /// The key exchange group. Only resumed TLS 1.2 has none.
    pub fn group(&self) -> Option<Group> {
        self.0.group
    }

    /// The ALPN protocol agreed.
    pub fn alpn(&self) -> Option<&[u8]> {
        self.0.alpn.as_deref()
    }

    /// Whether it was resumed from a ticket.
    pub fn resumed(&self) -> bool {
        self.0.resumed
    }

    /// Whether its transport is QUIC.
    pub fn is_quic(&self) -> bool {
        self.0.is_quic
    }

    /// Whether it took a HelloRetryRequest.
    pub fn hello_retry(&self) -> bool {
        self.0.hello_retry
    }

    /// The certificate that we sent. A resumed handshake sends none.
    pub fn server_certificate(&self) -> Option<Fingerprint> {
        (!self.resumed()).then(|| self.0.certificate.fingerprint())
    }

    /// How long the handshake took, from accept.
    pub fn handshake_time(&self) -> Duration {
        self.0.handshake_time
    }

    /// Whether its socket has [tenants](crate::config::PortConfig::via) now. If so, a request that is not
    /// [checked](Session::check_host) may reach a tenant whose validation this client never met.
    pub fn shares_socket(&self) -> bool {
        self.port().via().is_some() || self.port().governing_state().routes.delegates
    }

    /// Whether a request for `host`, a Host or `:authority` value, belongs on this connection.
    ///
    /// An HTTP/2 client may reuse a connection for other names, so ask for every request. The answer comes from
    /// the port's current listeners, by the matcher that the handshake uses. It knows nothing of what you decided at the
    /// pause: if you refuse names there, or serve tenants on demand, also compare the host with [`Session::sni`]. Under
    /// [`strict_sni`](crate::config::ListenerConfig::strict_sni), the connection's certificate must cover the host too.
    pub fn check_host(&self, host: impl AsRef<[u8]>) -> HostCheck {
        HostCheck::of(self.port(), self.listener(), self.sni(), Some(&self.0.certificate), host.as_ref())
    }
}
