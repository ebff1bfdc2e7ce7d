//! The life of one connection on a worker, from accept to the close of its socket.

mod closing;
mod handshaking;
mod serving;

use std::time::Instant;

use self::closing::Closing;
use super::conn::{Open, Receiver, token};
use super::link::Link;
use super::queue::Id;
use super::socket::Socket;
use super::worker::WorkerState;
use super::{Closed, Handler};
use crate::admission::gate::Permit;
use crate::drivers::poll_stream::Outbox;
use crate::handshake::{Decision, Failure, FailureKind, Handshake, Hello};

pub(super) struct Slot<S> {
    pub(super) id: Id,
    pub(super) socket: Socket,
    pub(super) permit: Permit,
    pub(super) phase: Phase<S>,
    /// When the handshake last moved on a stage, or an open connection last passed data. Dripping is no progress.
    pub(super) since: Instant,
}

pub(super) enum Phase<S> {
    Handshake(Handshake, Outbox),
    /// Waiting for a decision from elsewhere.
    Deferred(Hello),
    /// Waiting for its turn at key work.
    Queued(Hello),
    Open(Open, S),
    Closing(Closing),
}

/// Why a connection is being run.
pub(super) enum Cause {
    Event,
    /// Its turn at key work has come.
    KeyWork,
    /// A deadline may have passed, or a policy changed.
    Review,
    Decided(Decision),
    Shed(FailureKind),
    Stop,
}

impl<S> Slot<S> {
    /// Gives the slot back unless the connection is over.
    pub(super) fn run(
        self,
        cause: Cause,
        handler: &mut impl Handler<State = S>,
        worker: &mut WorkerState,
    ) -> Option<Self> {
        let Self { id, mut socket, permit, phase, since } = self;
        socket.begin_run();
        let mut run = Run { id, socket, permit, since, handler, worker, detach: None };
        let phase = run.dispatch(phase, cause);
        let Run { mut socket, mut permit, since, handler, worker, detach, .. } = run;
        if let Some((link, receive)) = detach {
            closing::hand_over(socket, link, receive, worker);
            return None;
        }
        let phase = phase?;
        permit.hold(phase.buffered());
        // A hello's turn usually comes before the next poll, and its flight should not wait for this.
        if matches!(phase, Phase::Queued(_)) {
            return Some(Self { id, socket, permit, phase, since });
        }
        if let Err(error) = socket.watch(&worker.registry, token(id.slot, None)) {
            match phase {
                Phase::Handshake(handshake, _) => drop(handshake.transport_failed(&error)),
                Phase::Open(_, state) => handler.closed(state, &Closed::Failed(error)),
                _ => {}
            }
            socket.reset_on_close();
            return None;
        }
        Some(Self { id, socket, permit, phase, since })
    }

    /// When to review it next. Every phase has such a time.
    pub(super) fn deadline(&self, worker: &WorkerState) -> Instant {
        match &self.phase {
            Phase::Handshake(handshake, _) => handshake.deadline(),
            Phase::Deferred(hello) | Phase::Queued(hello) => hello.deadline(),
            Phase::Closing(closing) => self.since + closing.patience(worker),
            Phase::Open(open, _) => {
                let expiry = open.link.session().and_then(|session| serving::expiry(session, worker.now));
                [open.timer, expiry]
                    .into_iter()
                    .flatten()
                    .fold(self.since + worker.limits.idle_timeout, Instant::min)
            }
        }
    }

    /// Since when it has stalled, if it is one that the caps may shed.
    pub(super) fn stalled_since(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Open(..) => None,
            Phase::Closing(closing) => closing.is_refusal().then_some(self.since),
            _ => Some(self.since),
        }
    }

    /// Since when it has had nothing to do but wait for the client's close.
    pub(super) fn lingering_since(&self) -> Option<Instant> {
        matches!(&self.phase, Phase::Closing(closing) if closing.is_lingering()).then_some(self.since)
    }
}

impl<S> Phase<S> {
    fn buffered(&self) -> usize {
        match self {
            Self::Handshake(handshake, outbox) => handshake.buffered() + outbox.bytes.capacity(),
            Self::Deferred(hello) | Self::Queued(hello) => hello.buffered(),
            Self::Open(..) | Self::Closing(_) => 0,
        }
    }
}

/// One run of one connection. Each step gives the next phase, or `None` to close the socket.
struct Run<'a, H> {
    id: Id,
    socket: Socket,
    permit: Permit,
    since: Instant,
    handler: &'a mut H,
    worker: &'a mut WorkerState,
    detach: Option<(Link, Receiver)>,
}

type Next<H> = Option<Phase<<H as Handler>::State>>;

impl<H: Handler> Run<'_, H> {
    fn dispatch(&mut self, phase: Phase<H::State>, cause: Cause) -> Next<H> {
        let now = self.worker.now;
        match (phase, cause) {
            (Phase::Open(open, state), Cause::Event | Cause::KeyWork) => self.serve(open, state),
            (Phase::Open(open, state), Cause::Review) => self.review(open, state),
            (Phase::Open(open, state), Cause::Stop) => self.abort(open, state, &Closed::Shutdown),
            (Phase::Closing(closing), Cause::Event | Cause::KeyWork) => self.wind_down(closing),
            (Phase::Closing(closing), Cause::Review) if now < self.since + closing.patience(self.worker) => {
                Some(Phase::Closing(closing))
            }
            (Phase::Closing(closing), cause @ (Cause::Review | Cause::Shed(_) | Cause::Stop)) => {
                self.cut_short(&closing, &cause)
            }

            (Phase::Handshake(handshake, outbox), Cause::Event | Cause::KeyWork) => {
                self.shake(handshake, outbox)
            }
            (Phase::Handshake(handshake, _), Cause::Review) if now >= handshake.deadline() => {
                over(handshake.time_out())
            }
            (Phase::Handshake(handshake, _), Cause::Shed(kind)) => over(handshake.shed(kind)),

            (Phase::Deferred(hello), Cause::Decided(decision)) => self.decide(hello, decision),
            (Phase::Queued(hello), Cause::Review | Cause::KeyWork) if now >= hello.deadline() => {
                self.leave_queue(hello, FailureKind::Timeout)
            }
            (Phase::Queued(hello), Cause::KeyWork) if self.socket.peer_has_gone() => {
                self.leave_queue(hello, FailureKind::PeerClosed)
            }
            (Phase::Queued(hello), Cause::KeyWork) => self.answer(hello),
            (Phase::Queued(hello), Cause::Event) if self.socket.hung_up() => {
                self.leave_queue(hello, FailureKind::PeerClosed)
            }
            (Phase::Queued(hello), Cause::Shed(kind)) => self.leave_queue(hello, kind),
            (Phase::Deferred(hello), Cause::Event) if self.socket.hung_up() => {
                over(hello.shed(FailureKind::PeerClosed))
            }
            (Phase::Deferred(hello), Cause::Shed(kind)) => over(hello.shed(kind)),
            (Phase::Deferred(hello), Cause::Review) if now >= hello.deadline() => over(hello.time_out()),

            (_, Cause::Stop) => None,
            (phase, _) => Some(phase),
        }
    }
}

/// The failure has been counted and observed where it arose.
fn over<S>(_: Failure) -> Option<Phase<S>> {
    None
}
