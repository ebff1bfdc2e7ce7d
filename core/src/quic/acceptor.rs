//! What becomes of a client's first packet.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Connection;
use super::shared::Shared;
use crate::admission::{Accepts, Permit, Service, Stage};
use crate::base::diagnostic::{Diagnostic, Diagnostics};
use crate::base::time::Moment;
use crate::config;
use crate::handshake::{Choices, Decision, Failure, FailureKind, Hello, Port, QuicHandshake};

/// Serves one port over QUIC. Cheap to clone.
#[derive(Clone)]
pub struct Acceptor {
    port: Port,
    service: Arc<Service>,
    choices: Arc<Choices>,
    shared: Arc<Shared>,
}

/// What a transport knows of a client from its first packet.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Newcomer {
    /// Where the packet says that it is from.
    pub peer: SocketAddr,
    /// Whether it has a token that proves that address.
    pub is_proven: bool,
    /// The address that it was sent to, by which a client without SNI gets its certificate.
    pub local_address: Option<IpAddr>,
}

impl Newcomer {
    /// One of which only its address is known.
    pub fn new(peer: SocketAddr) -> Self {
        Self { peer, is_proven: false, local_address: None }
    }
}

/// What to do about a [`Newcomer`].
#[derive(Debug)]
#[must_use]
#[expect(
    clippy::exhaustive_enums,
    reason = "a transport could do nothing with an answer that it does not know"
)]
pub enum Answer {
    /// Start a connection.
    Accept(Box<Connection>),
    /// Send a Retry packet, and keep nothing.
    Retry,
    /// Refuse it, and keep nothing. The failure has been counted and observed.
    Refuse(Failure),
}

impl Acceptor {
    /// Serves `port` with these ALPN protocols, best first. The listeners' own are for TCP.
    ///
    /// While it lives, a reload that would give the port or a tenant of it what QUIC cannot serve has an error.
    ///
    /// # Errors
    ///
    /// If there is no protocol. Or if the port lacks TLS 1.3, lets in only balancers, or has a passthrough
    /// listener or a key in a [`Signer`](crate::Signer).
    pub fn new(port: &Port, alpn: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Self, Diagnostics> {
        Self::within(port, port.service(), port.admission().count_accepts(0), config::protocols(alpn))
    }

    pub(crate) fn within(
        port: &Port,
        service: &Arc<Service>,
        accepted: Accepts,
        alpn: Vec<Vec<u8>>,
    ) -> Result<Self, Diagnostics> {
        let (_served, mut found) = (port.hooks().quic_ports.add(port.name()), Diagnostics::default());
        for each in port.tenants().values().chain([port]) {
            port.hooks().check_transports(port.name(), each.name(), &each.peek(), &mut found);
        }
        found.dedup();
        if alpn.is_empty() || alpn.iter().any(|protocol| !(1..=255).contains(&protocol.len())) {
            let message = "QUIC needs at least one ALPN protocol, each of 1 to 255 bytes";
            found.push(Diagnostic::error("invalid_alpn", message, "for HTTP/3, give `h3`"));
        }
        if !found.is_empty() {
            return Err(found);
        }
        let ((unproven, unclosed), choices) = (Default::default(), Choices { alpn, on_hello: Vec::new() });
        let shared = Arc::new(Shared { unproven, unclosed, accepted, _served });
        Ok(Self { port: port.clone(), service: service.clone(), choices: choices.into(), shared })
    }

    /// Has `decide` asked about each hello, before any key work. It cannot wait, and it cannot pass a client through.
    ///
    /// Each hook that is added is asked, until one refuses.
    #[must_use]
    pub fn on_hello(mut self, decide: impl Fn(&mut Hello) -> Decision + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.choices).on_hello.push(Arc::new(decide));
        self
    }

    /// Says what to do about a first packet. One that is accepted counts against the caps until its connection is dropped.
    ///
    /// A client must first prove its address if 256 others have yet to, or a quarter of `max_pending_handshakes`, or
    /// if any cap is three quarters full. Until it has, it does not count against its source.
    pub fn answer(&self, Newcomer { mut peer, is_proven, local_address }: Newcomer, now: Moment) -> Answer {
        // A socket that takes both families shows IPv4 addresses as IPv6.
        peer.set_ip(peer.ip().to_canonical());
        let (now, admission) = (now.instant(), &self.service.admission);
        let (most_pending, until) =
            (admission.limits().max_pending_handshakes, now + self.port.peek().handshake_timeout);
        let is_serving = self.service.drain.stage(now) == Stage::Accepting;
        let has_turn = || {
            !admission.is_crowded()
                && self.shared.unproven.take(MOST_UNPROVEN.min(most_pending / 4), now, until)
        };
        if is_serving && !is_proven && !has_turn() {
            self.service.counters.address_retries.fetch_add(1, Relaxed);
            return Answer::Retry;
        }
        self.shared.accepted.fetch_add(1, Relaxed);
        let local_address = local_address.map(|address| address.to_canonical());
        let handshake = QuicHandshake::new(&self.port, (peer, local_address), self.choices.clone(), now);
        let permit = match () {
            () if !is_serving => Err(FailureKind::ShuttingDown),
            () if !self.shared.unclosed.lets_in(peer.ip(), most_pending) => {
                Err(FailureKind::TooManyHandshakes)
            }
            () => Ok(Permit::new(&self.service, is_proven.then(|| peer.ip()), None, now)),
        };
        match permit.and_then(|permit| permit.check().map(|()| permit)) {
            Ok(permit) => {
                let client = (peer.ip(), (!is_proven).then_some(until));
                Answer::Accept(Box::new(Connection::new(handshake, permit, client, self.shared.clone())))
            }
            Err(kind) => Answer::Refuse(handshake.shed(kind, None)),
        }
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptor").field("port", &self.port).finish_non_exhaustive()
    }
}

/// So forged packets get the key work of 4 handshakes a second by default, and clients 100 ms away are asked from 2,560 a second.
const MOST_UNPROVEN: usize = 256;
