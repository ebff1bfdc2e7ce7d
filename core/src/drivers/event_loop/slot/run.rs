//! One run of one connection, through as many phases as it can go.

use std::time::Instant;

use crate::admission::Work;
use crate::connection::{self, Closing, Cutoff, Lingering, Next, Open, Pending, Turn};
use crate::drivers::event_loop::conn::{Receiver, Served};
use crate::drivers::event_loop::id::Id;
use crate::drivers::event_loop::socket::{Io, Share, Socket};
use crate::drivers::event_loop::worker_state::WorkerState;
use crate::drivers::event_loop::{Handler, Paused};
use crate::handshake::{Action, Decision, Failure, FailureKind};

pub(in crate::drivers::event_loop) enum Phase<S> {
    Pending(Pending),
    Paused(connection::Paused),
    Open(Served, S),
    Closing(Closing),
}

/// Why a connection is being run.
pub(in crate::drivers::event_loop) enum Cause {
    /// It was scheduled, for an event or for key work.
    Scheduled(Turn),
    /// A deadline may have passed, a policy changed or its waker been woken.
    Review,
    Decided(Decision),
    Stop,
}

/// Where a run has led.
pub(super) enum Outcome<S> {
    /// It is to be reviewed by then.
    Waits(Phase<S>, Option<Instant>),
    Detached(Open, Receiver),
    Over,
}

pub(super) struct Run<'a, H> {
    pub(super) id: Id,
    pub(super) socket: &'a mut Socket,
    pub(super) handler: &'a mut H,
    pub(super) worker: &'a mut WorkerState,
}

impl<H: Handler> Run<'_, H> {
    pub(super) fn dispatch(&mut self, phase: Phase<H::State>, cause: Cause) -> Outcome<H::State> {
        match (phase, cause) {
            (Phase::Pending(pending), Cause::Scheduled(turn)) => self.advance(pending, turn),
            (Phase::Pending(pending), Cause::Stop) => over(pending.abort(FailureKind::ShuttingDown)),
            (Phase::Pending(pending), _) => self.advance(pending, Turn::NotYet),

            (Phase::Paused(paused), Cause::Decided(decision)) => self.decide(paused, decision),
            (Phase::Paused(paused), Cause::Stop) => over(paused.abort(FailureKind::ShuttingDown)),
            (Phase::Paused(paused), _) => self.defer(paused),

            (Phase::Open(served, state), Cause::Scheduled(_)) => self.serve(served, state),
            (Phase::Open(served, state), Cause::Review | Cause::Decided(_)) => self.review(served, state),
            (Phase::Open(mut served, state), Cause::Stop) => {
                let cutoff = served.open.cut_off(Cutoff::Shutdown, &self.io());
                self.cut_off(state, cutoff)
            }

            (Phase::Closing(closing), Cause::Stop) => {
                let _ = closing.cut_off(Cutoff::Shutdown, &self.io());
                Outcome::Over
            }
            (Phase::Closing(closing), _) => self.close(closing),
        }
    }

    pub(super) fn close(&mut self, mut closing: Closing) -> Outcome<H::State> {
        let review_at = match closing.advance(&mut self.io()) {
            Lingering::Until(time) => time,
            Lingering::Yield => {
                self.socket.share = Share::Spent;
                closing.deadline()
            }
            Lingering::Over(_) => return Outcome::Over,
        };
        Outcome::Waits(Phase::Closing(closing), Some(review_at))
    }

    pub(super) fn io(&mut self) -> Io<'_> {
        Io { socket: self.socket, worker: self.worker, id: self.id }
    }

    fn advance(&mut self, pending: Pending, turn: Turn) -> Outcome<H::State> {
        let (queued_since, next) = (pending.queued_since(), pending.advance(&mut self.io(), turn));
        if let (Some(since), Next::Refused(refused)) = (queued_since, &next)
            && refused.was_abandoned()
        {
            self.worker.key_work.note_abandoned(since, self.worker.now);
        }
        self.follow(next)
    }

    fn decide(&mut self, mut paused: connection::Paused, decision: Decision) -> Outcome<H::State> {
        let now = self.worker.now;
        let next = match paused.hello.follow(decision) {
            Action::Terminate => {
                self.worker.key_work.push(Work::Hello, self.id);
                Next::Pending(paused.accept(now))
            }
            Action::Passthrough => paused.pass_through(now).map_or_else(Next::Refused, Next::Open),
            Action::Refuse => Next::Refused(paused.refuse(now)),
        };
        self.follow(next)
    }

    fn defer(&mut self, paused: connection::Paused) -> Outcome<H::State> {
        match paused.review(&self.io()) {
            Ok(deadline) => Outcome::Waits(Phase::Paused(paused), Some(deadline)),
            Err(kind) => over(paused.abort(kind)),
        }
    }

    fn follow(&mut self, next: Next) -> Outcome<H::State> {
        match next {
            Next::Pending(pending) => {
                let deadline = pending.deadline();
                Outcome::Waits(Phase::Pending(pending), Some(deadline))
            }
            Next::Paused(mut paused) => {
                let (hello, mut decision) = (&mut paused.hello, Some(Decision::Refuse));
                self.handler.hello(Paused {
                    hello,
                    decision: &mut decision,
                    mailbox: &self.worker.mailbox,
                    id: self.id,
                });
                match decision {
                    Some(decision) => self.decide(paused, decision),
                    None => self.defer(paused),
                }
            }
            Next::Open(open) => self.open(open),
            Next::Refused(mut refused) => {
                if refused.failure.kind() == FailureKind::PlainHttp {
                    refused.closing.answer(self.handler.plain_http(&refused.failure));
                }
                self.close(refused.closing)
            }
        }
    }
}

/// The failure has been counted and observed where it arose.
fn over<S>(_: Failure) -> Outcome<S> {
    Outcome::Over
}
