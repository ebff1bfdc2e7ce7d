//! The life of one connection on a worker, from accept to the close of its socket.

mod closing;
mod handshaking;
mod run;
mod serving;

use std::time::Instant;

pub(super) use self::handshaking::Company;
pub(super) use self::run::Phase;
use self::run::{Next, Run, over};
use super::id::Id;
use super::socket::Socket;
use super::worker_state::WorkerState;
use super::{Closed, Handler};
use crate::admission::{Cutoff, Permit};
use crate::handshake::{Decision, FailureKind, KeyStep};

pub(super) struct Slot<S> {
    pub(super) id: Id,
    pub(super) socket: Socket,
    pub(super) permit: Permit,
    pub(super) phase: Phase<S>,
    /// When it joined the queue for key work, last passed data, or began to close.
    pub(super) since: Instant,
}

/// Why a connection is being run.
pub(super) enum Cause {
    Event,
    /// Its turn at key work has come, or its step in a batch is done.
    KeyWork(Company),
    /// A deadline may have passed, or a policy changed.
    Review,
    Decided(Decision),
    /// Its permit says why.
    Shed,
    Stop,
}

impl<S> Slot<S> {
    /// The step that it has left for the worker to put in a batch.
    pub(super) fn unstarted_step(&self) -> Option<&KeyStep> {
        let Phase::Handshake(handshake, _) = &self.phase else { return None };
        handshake.unstarted_step()
    }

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
        let Run { mut socket, permit, since, handler, worker, detach, .. } = run;
        if let Some((link, receive)) = detach {
            closing::hand_over(socket, link, receive, worker);
            return None;
        }
        let phase = phase?;
        // A hello's turn usually comes before the next poll, and its flight should not wait for this.
        if matches!(phase, Phase::Queued(_)) {
            return Some(Self { id, socket, permit, phase, since });
        }
        if let Err(error) = socket.watch(&worker.registry, id.token(None)) {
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
        let (own, standing) = match &self.phase {
            Phase::Handshake(handshake, _) => return handshake.deadline(),
            Phase::Deferred(hello) | Phase::Queued(hello) => return hello.deadline(),
            Phase::Closing(closing) => (Some(closing.deadline(self.since, worker)), closing.standing()),
            Phase::Open(open, _) => (open.timer, serving::standing(open, self.since, worker)),
        };
        let times = [own, standing.next_review(worker.moment())];
        times.into_iter().flatten().min().expect("it has an idle timeout, or lingers for a time")
    }
}

impl<H: Handler> Run<'_, H> {
    fn dispatch(&mut self, phase: Phase<H::State>, cause: Cause) -> Next<H> {
        let now = self.worker.now;
        match (phase, cause) {
            (Phase::Open(open, state), Cause::Event | Cause::KeyWork(_)) => self.serve(open, state),
            (Phase::Open(open, state), Cause::Review) => self.review(open, state),
            (Phase::Open(open, state), Cause::Stop) => self.cut_off(open, state, Cutoff::Shutdown),

            (Phase::Closing(closing), Cause::Event | Cause::KeyWork(_)) => self.wind_down(closing),
            (Phase::Closing(closing), Cause::Review) => self.review_closing(closing),
            (Phase::Closing(closing), Cause::Shed) => self.make_way(&closing),
            (Phase::Closing(closing), Cause::Stop) => self.cut_short(&closing, &Cutoff::Shutdown),

            (phase, Cause::Stop) => self.drop_handshake(phase, FailureKind::ShuttingDown),
            (phase, Cause::Shed) => match self.permit.check() {
                Err(kind) => self.drop_handshake(phase, kind),
                Ok(()) => Some(phase),
            },

            (Phase::Handshake(handshake, outbox), Cause::Event | Cause::KeyWork(_)) => {
                self.shake(handshake, outbox)
            }
            (Phase::Handshake(handshake, _), Cause::Review) if now >= handshake.deadline() => {
                over(handshake.time_out())
            }

            (Phase::Deferred(hello), Cause::Decided(decision)) => self.decide(hello, decision),
            (Phase::Deferred(hello), Cause::Event) if self.socket.hung_up() => {
                over(hello.shed(FailureKind::PeerClosed))
            }
            (Phase::Deferred(hello), Cause::Review) if now >= hello.deadline() => over(hello.time_out()),

            (Phase::Queued(hello), Cause::Review | Cause::KeyWork(_)) if now >= hello.deadline() => {
                self.leave_queue(hello, FailureKind::Timeout)
            }
            (Phase::Queued(hello), Cause::KeyWork(_)) if self.socket.peer_has_gone() => {
                self.leave_queue(hello, FailureKind::PeerClosed)
            }
            (Phase::Queued(hello), Cause::KeyWork(company)) => self.answer(hello, company),
            (Phase::Queued(hello), Cause::Event) if self.socket.hung_up() => {
                self.leave_queue(hello, FailureKind::PeerClosed)
            }

            (phase, _) => Some(phase),
        }
    }

    fn drop_handshake(&mut self, phase: Phase<H::State>, kind: FailureKind) -> Next<H> {
        match phase {
            Phase::Handshake(handshake, _) => over(handshake.shed(kind)),
            Phase::Deferred(hello) => over(hello.shed(kind)),
            Phase::Queued(hello) => self.leave_queue(hello, kind),
            Phase::Open(..) | Phase::Closing(_) => Some(phase),
        }
    }
}
