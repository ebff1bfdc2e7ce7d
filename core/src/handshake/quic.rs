//! The handshake over QUIC. It has the stages of one over TCP, but bare messages, and it cannot wait before its end.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::admitted::Admitted;
use super::authorize::Authorization;
use super::fault::Fault;
use super::first_flight::identify;
use super::negotiation::Negotiation;
use super::pause::Held;
use super::tracker::Tracker;
use super::{Action, Decision, Failure, FailureKind, Hello, Port, Session, routing};
use crate::base::time::Moment;
use crate::config::ProxyProtocol;
use crate::policy::Listener;
use crate::tls::{Alert, Flights, Messages};
use crate::wire::hello::HelloReader;

/// What the embedder has chosen for all its QUIC handshakes.
#[derive(Clone, Default)]
pub(crate) struct Choices {
    pub(crate) alpn: Vec<Vec<u8>>,
    pub(crate) on_hello: Vec<Arc<OnHello>>,
}

type OnHello = dyn Fn(&mut Hello) -> Decision + Send + Sync;

pub(crate) struct QuicHandshake {
    tracker: Box<Tracker>,
    stage: Stage,
}

enum Stage {
    Hello(Box<Opening>),
    Negotiation(Box<Negotiation<Messages>>),
    /// With the session that the hooks were shown.
    Hooks(Box<Negotiation<Messages>>, Authorization, Session),
}

struct Opening {
    reader: HelloReader,
    choices: Arc<Choices>,
    local_address: Option<IpAddr>,
    parameters: Vec<u8>,
}

pub(crate) enum QuicStep {
    Pending(QuicHandshake),
    Done(Admitted),
}

impl QuicHandshake {
    pub(crate) fn new(
        port: &Port,
        (peer, local_address): (SocketAddr, Option<IpAddr>),
        choices: Arc<Choices>,
        now: Instant,
    ) -> Self {
        let tracker = Box::new(Tracker::new(port.clone(), Some(peer), now, port.peek().handshake_timeout));
        let opening = Opening { reader: HelloReader::bare(), choices, local_address, parameters: Vec::new() };
        Self { tracker, stage: Stage::Hello(Box::new(opening)) }
    }

    /// Our transport parameters, which count until the hello is whole.
    pub(crate) fn set_parameters(&mut self, parameters: Vec<u8>) {
        if let Stage::Hello(opening) = &mut self.stage {
            opening.parameters = parameters;
        }
    }

    pub(crate) fn receive(self, bytes: &[u8], now: Moment, out: &mut Flights) -> Result<QuicStep, Failure> {
        let Self { mut tracker, stage } = self;
        match stage {
            Stage::Hello(mut opening) => match opening.receive(bytes, &mut tracker) {
                Ok(None) => Ok(QuicStep::Pending(Self { tracker, stage: Stage::Hello(opening) })),
                Ok(Some(listener)) => opening.answer(tracker, listener, now, out),
                Err(fault) => Err(fail(tracker, fault)),
            },
            // Until the transport has the new keys, it can only have read these under the old ones.
            Stage::Negotiation(negotiation) if !out.has_keys() => {
                negotiate(tracker, negotiation, bytes, now, out)
            }
            Stage::Negotiation(_) | Stage::Hooks(..) => Err(fail(tracker, out_of_turn())),
        }
    }

    /// Goes on if the hooks that it waits for have answered. Otherwise they wake `waker`.
    pub(crate) fn resume(self, waker: &Waker, now: Moment) -> Result<QuicStep, Failure> {
        let Stage::Hooks(negotiation, hooks, shown) = &self.stage else { return Ok(QuicStep::Pending(self)) };
        let verdict = match hooks.poll(waker) {
            Poll::Pending => return Ok(QuicStep::Pending(self)),
            Poll::Ready(false) => Err(FailureKind::NotAuthorized.into()),
            Poll::Ready(true) => negotiation.admit_again(shown, &self.tracker, now),
        };
        match verdict {
            Ok(session) => Ok(admit(*self.tracker, session)),
            Err(fault) => Err(fail(self.tracker, fault)),
        }
    }

    /// Whether TLS is over, and only hooks are waited for.
    pub(crate) fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Hooks(..))
    }

    /// Whether its hello has been answered.
    pub(crate) fn is_negotiating(&self) -> bool {
        !matches!(self.stage, Stage::Hello(_))
    }

    /// Whether its next bytes will show that the client has read our answer, and so is at its address.
    pub(crate) fn is_encrypted(&self) -> bool {
        matches!(&self.stage, Stage::Negotiation(negotiation) if negotiation.is_encrypted())
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.tracker.deadline
    }

    pub(crate) fn buffered(&self) -> usize {
        match &self.stage {
            Stage::Hello(opening) => opening.reader.buffered(),
            Stage::Negotiation(negotiation) | Stage::Hooks(negotiation, ..) => negotiation.buffered(),
        }
    }

    /// Ends it for a driver's reason.
    pub(crate) fn shed(self, kind: FailureKind, detail: Option<&str>) -> Failure {
        fail(self.tracker, Fault { detail: detail.map(Into::into), ..kind.into() })
    }
}

impl Opening {
    /// Gives the client's listener once the hello is whole.
    fn receive(&mut self, bytes: &[u8], tracker: &mut Tracker) -> Result<Option<Listener>, Fault> {
        if tracker.port.peek().proxy_protocol.as_ref().is_some_and(ProxyProtocol::is_required) {
            return Err(FailureKind::UntrustedProxy.into());
        }
        if !self.reader.push(bytes)? {
            return Ok(None);
        }
        if self.reader.has_more() {
            return Err(out_of_turn());
        }
        let state = identify(&self.reader.parse()?, tracker)?;
        Ok(Some(routing::route(&state, tracker.sni.as_ref())?.listener.clone()))
    }

    fn answer(
        self,
        tracker: Box<Tracker>,
        listener: Listener,
        now: Moment,
        out: &mut Flights,
    ) -> Result<QuicStep, Failure> {
        let mut hello = Hello::new(tracker, self.reader, listener);
        hello.set_alpn(&self.choices.alpn);
        self.local_address.into_iter().for_each(|address| hello.set_local_address(address));
        let mut action = hello.follow(Decision::Accept);
        for decide in &self.choices.on_hello {
            let decision = decide(&mut hello);
            action = action.max(hello.follow(decision));
            if action == Action::Refuse {
                return Err(hello.refuse(&mut Vec::new()));
            }
        }
        let Held { tracker, arrival, reader, overrides } = *hello.0;
        let started = match action {
            Action::Terminate => Negotiation::over_quic(arrival, &reader, overrides, self.parameters, now),
            _ => Err(Fault::from(FailureKind::WrongMode).because("QUIC is not passed through")),
        };
        match started {
            Ok(negotiation) => negotiate(tracker, negotiation, reader.wire(), now, out),
            Err(fault) => Err(fail(tracker, fault)),
        }
    }
}

fn negotiate(
    tracker: Box<Tracker>,
    mut negotiation: Box<Negotiation<Messages>>,
    bytes: &[u8],
    now: Moment,
    out: &mut Flights,
) -> Result<QuicStep, Failure> {
    let verdict = negotiation
        .feed(bytes, now)
        .and_then(|is_finished| is_finished.then(|| negotiation.admit(&tracker, now)).transpose());
    let session = match verdict {
        Ok(session) => session,
        Err(fault) => return Err(fail(tracker, fault)),
    };
    // A ticket need not wait for slow hooks, since they are asked again about whoever resumes.
    negotiation.answer(out);
    let Some(session) = session else {
        return Ok(QuicStep::Pending(QuicHandshake { tracker, stage: Stage::Negotiation(negotiation) }));
    };
    match tracker.port.hooks().authorizers.ask(&session) {
        None => Ok(admit(*tracker, session)),
        Some(hooks) => QuicHandshake { tracker, stage: Stage::Hooks(negotiation, hooks, session) }
            .resume(Waker::noop(), now),
    }
}

fn admit(tracker: Tracker, session: Session) -> QuicStep {
    tracker.establish(&session);
    QuicStep::Done(Admitted::new(session))
}

fn out_of_turn() -> Fault {
    Fault::with_alert(FailureKind::Protocol, Alert::UnexpectedMessage).because("a message came out of turn")
}

#[expect(clippy::boxed_local, reason = "every stage holds it so")]
fn fail(tracker: Box<Tracker>, fault: Fault) -> Failure {
    tracker.fail(fault, &mut Vec::new())
}

impl Failure {
    /// The code of the alert that a QUIC client is told of. It cannot be closed on without one.
    pub(crate) fn quic_alert(&self) -> u8 {
        let fault = &self.0.fault;
        let otherwise = match fault.kind {
            FailureKind::ClientCertificate | FailureKind::NotAuthorized => Alert::AccessDenied,
            FailureKind::Internal | FailureKind::PolicyChanged | FailureKind::SignerFailed => {
                Alert::InternalError
            }
            _ => Alert::HandshakeFailure,
        };
        fault.rustls_alert.unwrap_or(fault.alert.unwrap_or(otherwise) as u8)
    }
}
