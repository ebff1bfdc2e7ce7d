//! The pause between reading a hello and doing any key work for it.

use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use super::arrival::arrival_shortcuts;
use super::fault::Fault;
use super::negotiation::Overrides;
use super::tracker::Tracker;
use super::{Arrival, Failure, FailureKind, routing};
use crate::config::{self, ClientMode, ListenerMode};
use crate::pki::key_files::KeyPair;
use crate::policy::Listener;
use crate::tls::Alert;
use crate::wire::hello::{ClientHello, HelloReader};

/// A client's hello, for you to accept, refuse or pass through. It may move to another thread meanwhile.
///
/// Nothing here can weaken the port's client validation. Dropping it ends the handshake.
///
/// ```
/// # let engine = handclasp_tests::engine();
/// # let mut received = handclasp_tests::pair::take_output(&mut handclasp_tests::client::Client::default().start("localhost"));
/// # let (now, mut to_send) = (handclasp::Moment::now(), Vec::new());
/// # let step = engine.ports()[0].handshake(None, now).receive(&mut received, now, &mut to_send)?;
/// # let handclasp::Step::Hello(hello) = step else { panic!() };
/// use handclasp::FailureKind;
///
/// assert_eq!(hello.sni().unwrap().as_str(), "localhost");
/// assert!(hello.ja4().starts_with("t13d"));
/// assert_eq!(hello.refuse(&mut to_send).kind(), FailureKind::Refused);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Hello(pub(super) Box<Held>);

#[derive(Debug)]
pub(super) struct Held {
    pub(super) tracker: Box<Tracker>,
    pub(super) arrival: Arrival,
    pub(super) reader: HelloReader,
    pub(super) overrides: Overrides,
}

impl Hello {
    pub(super) fn new(tracker: Box<Tracker>, reader: HelloReader, listener: Listener) -> Self {
        Self(Box::new(Held {
            arrival: tracker.arrival(listener),
            tracker,
            reader,
            overrides: Overrides::default(),
        }))
    }

    /// Refuses the client, and appends an `access_denied` alert to `out`.
    pub fn refuse(self, out: &mut Vec<u8>) -> Failure {
        self.0.tracker.fail(Fault::with_alert(FailureKind::Refused, Alert::AccessDenied), out)
    }

    /// Hands over the bytes read so far, for a backend to finish the handshake.
    ///
    /// # Errors
    ///
    /// Unless the port's client validation mode is `none` and it has no [hook](crate::Port::authorize), or if a reload has
    /// meanwhile taken the listener away.
    pub fn passthrough(self) -> Result<Passthrough, Failure> {
        let state = self.port().peek();
        if let Err(fault) = routing::route_again(&state, self.arrival()) {
            return Err(self.shed(fault.kind));
        }
        if state.clients.mode() != ClientMode::None || self.port().has_authorizers() {
            return Err(self.shed(FailureKind::WrongMode));
        }
        drop(state);
        let Held { tracker, arrival, reader, .. } = *self.0;
        tracker.pass_through(&arrival);
        Ok(Passthrough { arrival, bytes: reader.into_wire() })
    }

    /// Ends it because its [deadline](Hello::deadline) has passed.
    pub fn time_out(self) -> Failure {
        self.shed(FailureKind::Timeout)
    }

    /// Serves this certificate instead of the listener's.
    pub fn set_certificate(&mut self, certificate: KeyPair) {
        self.0.overrides.certificate = Some(certificate);
    }

    /// Offers these ALPN protocols, best first, instead of the listener's.
    pub fn set_alpn(&mut self, protocols: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        self.0.overrides.alpn = Some(config::protocols(protocols));
    }

    /// Says which address the client dialled. If it sent no SNI, a certificate for that address is then preferred.
    ///
    /// A driver that knows its transport to be a TCP socket has done this. A PROXY header's destination prevails.
    pub fn set_local_address(&mut self, address: IpAddr) {
        self.0.overrides.local_address = Some(address);
    }

    /// Who arrived where.
    pub fn arrival(&self) -> &Arrival {
        &self.0.arrival
    }

    arrival_shortcuts!();

    /// The ALPN protocols that the client offers.
    pub fn alpn(&self) -> impl Iterator<Item = &[u8]> {
        self.parsed().alpn()
    }

    /// The [codes](crate::Group::code) of the groups that the client supports, in its order, without GREASE.
    pub fn groups(&self) -> impl Iterator<Item = u16> {
        self.parsed().groups()
    }

    /// The codes of the groups for which it sent a key share.
    pub fn key_shares(&self) -> impl Iterator<Item = u16> {
        self.parsed().shares()
    }

    /// Its JA4 fingerprint.
    pub fn ja4(&self) -> String {
        let mut fingerprint = self.parsed().ja4();
        if self.0.reader.is_bare() {
            fingerprint.replace_range(..1, "q");
        }
        fingerprint
    }

    /// Every byte received after any PROXY header, records and all. QUIC has no records.
    pub fn raw(&self) -> &[u8] {
        self.0.reader.wire()
    }

    /// The handshake's deadline, which runs on during the pause.
    pub fn deadline(&self) -> Instant {
        self.0.tracker.deadline
    }

    /// Takes in a decision, and says which of its three ends a driver is to give the pause.
    pub(crate) fn follow(&mut self, decision: Decision) -> Action {
        match decision {
            Decision::Refuse => return Action::Refuse,
            Decision::Passthrough => return Action::Passthrough,
            Decision::AcceptWith(certificate) => self.set_certificate(certificate),
            Decision::Accept => {}
        }
        match self.listener().mode() {
            ListenerMode::Passthrough => Action::Passthrough,
            ListenerMode::Terminate | ListenerMode::Close | ListenerMode::Delegate => Action::Terminate,
        }
    }

    pub(crate) fn proxied_client(&self) -> Option<SocketAddr> {
        self.0.tracker.proxied_client()
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn companions(&self) -> usize {
        self.0.tracker.companions()
    }

    pub(crate) fn buffered(&self) -> usize {
        self.0.reader.buffered()
    }

    /// Ends it for a driver's reason, with no alert.
    pub(crate) fn shed(self, kind: FailureKind) -> Failure {
        self.0.tracker.fail(kind.into(), &mut Vec::new())
    }

    fn parsed(&self) -> ClientHello<'_> {
        self.0.reader.parse().expect("it parsed before the pause")
    }
}

/// What becomes of a [`Hello`] whose socket is not yours: on the event loop, or behind a tokio listener.
///
/// None of these can weaken the port's client validation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Decision {
    /// Go on as its listener says: terminate, or pass through.
    Accept,
    /// The same, but if it is terminated, with this certificate instead of the listener's.
    AcceptWith(KeyPair),
    /// Hand it over with its TLS intact. On a port that validates clients, it is closed instead.
    Passthrough,
    /// Refuse the client with an `access_denied` alert.
    Refuse,
}

/// A [`Decision`] with the listener's mode taken into account. Of two, the later in this list prevails.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    Terminate,
    Passthrough,
    Refuse,
}

/// A connection whose TLS is for a backend to finish.
#[derive(Debug)]
pub struct Passthrough {
    arrival: Arrival,
    bytes: Vec<u8>,
}

impl Passthrough {
    pub(crate) fn new(arrival: Arrival, bytes: Vec<u8>) -> Self {
        Self { arrival, bytes }
    }

    /// Who arrived where.
    pub fn arrival(&self) -> &Arrival {
        &self.arrival
    }

    /// What the client has sent so far, which must reach the backend ahead of everything else.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The arrival and those bytes.
    pub fn into_parts(self) -> (Arrival, Vec<u8>) {
        (self.arrival, self.bytes)
    }
}
