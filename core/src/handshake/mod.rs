//! The handshake, free of sockets, threads and clocks: bytes and the time go in, bytes and a next stage come out.
//!
//! [`Port::handshake`] starts a [`Handshake`], which reads the hello and pauses as a [`Hello`]. Accepting that
//! gives the [`Handshake`] back, and more bytes turn it into a [`Connection`].

mod arrival;
mod connection;
mod context;
mod failure;
mod first_flight;
mod hooks;
mod host_check;
mod negotiation;
mod pause;
mod port;
mod session;
mod stats;
mod tracker;

use std::time::Instant;

pub use arrival::Arrival;
pub use connection::{Connection, ConnectionError};
pub use failure::{Failure, FailureKind};
pub use hooks::Event;
pub(crate) use hooks::{Hooks, Subscription};
pub use host_check::HostCheck;
pub(crate) use pause::Action;
pub use pause::{Decision, Hello, Passthrough};
pub use port::Port;
pub(crate) use port::WeakPort;
pub use session::Session;
pub use stats::{HandshakeCount, LatencyBucket, PortStats};

use self::failure::Fault;
use self::first_flight::FirstFlight;
use self::negotiation::Negotiation;
use self::tracker::Tracker;
use crate::base::time::Moment;

/// A handshake that waits for bytes from its peer.
///
/// Every call that takes `out` appends to it bytes to send, on failure too: those are the alert.
#[derive(Debug)]
#[must_use]
pub struct Handshake {
    tracker: Box<Tracker>,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    FirstFlight(Box<FirstFlight>),
    Negotiation(Box<Negotiation>),
}

/// Where a [`Handshake`] stands after more bytes. There will never be another kind of step.
#[derive(Debug)]
#[must_use]
#[expect(clippy::exhaustive_enums, reason = "a driver could do nothing with a step that it does not know")]
pub enum Step {
    /// It needs more.
    Pending(Handshake),
    /// The hello is whole, and no key work has been done. This comes once.
    Hello(Hello),
    /// It is finished, and the client is admitted.
    Done(Connection),
}

impl Handshake {
    /// Takes bytes from the peer, cut anywhere. All are used, and `bytes` may be overwritten.
    pub fn receive(mut self, bytes: &mut [u8], now: Moment, out: &mut Vec<u8>) -> Result<Step, Failure> {
        if now.instant() >= self.tracker.deadline {
            return Err(self.time_out());
        }
        self.tracker.heard |= !bytes.is_empty();
        match self.stage {
            Stage::FirstFlight(mut first_flight) => match first_flight.receive(bytes, &mut self.tracker) {
                Ok(None) => {
                    Ok(Step::Pending(Self { tracker: self.tracker, stage: Stage::FirstFlight(first_flight) }))
                }
                Ok(Some(listener)) => {
                    Ok(Step::Hello(Hello::new(self.tracker, first_flight.into_hello(), listener)))
                }
                Err(fault) => Err(self.tracker.fail(fault, out)),
            },
            Stage::Negotiation(negotiation) => negotiation.receive(self.tracker, bytes, now, out),
        }
    }

    /// Ends it because the peer closed the connection.
    pub fn peer_closed(self) -> Failure {
        let kind = if self.tracker.heard { FailureKind::PeerClosed } else { FailureKind::EmptyProbe };
        self.abort(kind.into())
    }

    /// Ends it because its [deadline](Handshake::deadline) has passed.
    pub fn time_out(self) -> Failure {
        self.abort(FailureKind::Timeout.into())
    }

    /// Ends it because the transport failed.
    pub fn transport_failed(self, error: &std::io::Error) -> Failure {
        use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, WouldBlock};
        match error.kind() {
            BrokenPipe | ConnectionAborted | ConnectionReset => self.peer_closed(),
            // On Unix, a blocking socket reports its timeout as `WouldBlock`.
            TimedOut | WouldBlock => self.time_out(),
            _ => self.abort(Fault::from(FailureKind::Transport).because(error)),
        }
    }

    /// When to give up, counted from [`Port::handshake`]. Nothing that the peer sends moves it.
    pub fn deadline(&self) -> Instant {
        self.tracker.deadline
    }

    /// How many of the peer's bytes it holds.
    pub fn buffered(&self) -> usize {
        match &self.stage {
            Stage::FirstFlight(first_flight) => first_flight.buffered(),
            Stage::Negotiation(negotiation) => negotiation.buffered(),
        }
    }

    /// Whether the hello has been accepted, so that more bytes mean key work.
    pub(crate) fn is_negotiating(&self) -> bool {
        matches!(self.stage, Stage::Negotiation(_))
    }

    /// Whether we have asked for a retry, so that the next bytes would start a key exchange.
    pub(crate) fn awaits_second_hello(&self) -> bool {
        matches!(&self.stage, Stage::Negotiation(negotiation) if negotiation.awaits_second_hello())
    }

    /// Whether the peer is a balancer that has yet to say who the client is.
    pub(crate) fn awaits_proxy_header(&self) -> bool {
        matches!(&self.stage, Stage::FirstFlight(first_flight) if first_flight.awaits_header())
    }

    /// The client's address, once a PROXY header has given it.
    pub(crate) fn proxied_client(&self) -> Option<std::net::SocketAddr> {
        self.tracker.proxied_client()
    }

    /// Ends it for a driver's reason, with no alert.
    pub(crate) fn shed(self, kind: FailureKind) -> Failure {
        self.abort(kind.into())
    }

    fn abort(self, fault: Fault) -> Failure {
        self.tracker.fail(fault, &mut Vec::new())
    }
}
