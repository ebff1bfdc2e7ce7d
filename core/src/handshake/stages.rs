//! A handshake from its first byte to its last, and what leads from one stage to the next.

use std::net::SocketAddr;
use std::time::Instant;

use super::fault::Fault;
use super::first_flight::FirstFlight;
use super::negotiation::{Negotiation, Outcome};
use super::pause::Held;
use super::tracker::Tracker;
use super::{Connection, Failure, FailureKind, Hello, Port};
use crate::base::time::Moment;

impl Port {
    /// Starts a handshake with a peer that has just connected, from `peer` if the transport has addresses.
    pub fn handshake(&self, peer: impl Into<Option<SocketAddr>>, now: Moment) -> Handshake {
        let (peer, state) = (peer.into(), self.peek());
        let first_flight = FirstFlight::new(state.proxy_protocol.as_ref(), peer);
        let tracker = Tracker::new(self.clone(), peer, now.instant(), state.handshake_timeout);
        Handshake { tracker: Box::new(tracker), stage: Stage::FirstFlight(Box::new(first_flight)) }
    }
}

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
            Stage::Negotiation(negotiation) => {
                Ok(match negotiation.receive(self.tracker, bytes, now, out)? {
                    Outcome::Pending(tracker, negotiation) => {
                        Step::Pending(Self { tracker, stage: Stage::Negotiation(negotiation) })
                    }
                    Outcome::Done(connection) => Step::Done(connection),
                })
            }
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
    pub(crate) fn proxied_client(&self) -> Option<SocketAddr> {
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

impl Hello {
    /// Does the key work and appends our first flight to `out`, or else the alert.
    pub fn accept(self, now: Moment, out: &mut Vec<u8>) -> Result<Handshake, Failure> {
        if now.instant() >= self.deadline() {
            return Err(self.time_out());
        }
        let Held { tracker, arrival, reader, overrides } = *self.0;
        let negotiation = match Negotiation::start(arrival, &reader, overrides, now) {
            Ok(negotiation) => negotiation,
            Err(fault) => return Err(tracker.fail(fault, out)),
        };
        let handshake = Handshake { tracker, stage: Stage::Negotiation(negotiation) };
        match handshake.receive(&mut reader.into_wire(), now, out)? {
            Step::Pending(handshake) => Ok(handshake),
            Step::Hello(_) | Step::Done(_) => {
                unreachable!("a client's Finished covers our random, which it has not seen")
            }
        }
    }
}
