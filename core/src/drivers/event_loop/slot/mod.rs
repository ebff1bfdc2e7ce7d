//! One connection on a worker: what it is run for, and what it then waits for.

mod run;
mod serving;

use std::time::Instant;

pub(super) use self::run::{Cause, Phase};
use self::run::{Outcome, Run};
use super::id::Id;
use super::socket::{Share, Socket};
use super::worker_state::WorkerState;
use super::{Closed, Detached, Handler};
use crate::base::sys;
use crate::connection::Pending;
use crate::handshake::FailureKind;

pub(super) struct Slot<S> {
    pub(super) id: Id,
    pub(super) socket: Socket,
    pub(super) phase: Phase<S>,
}

impl<S> Slot<S> {
    pub(super) fn pending(&self) -> Option<&Pending> {
        if let Phase::Pending(pending) = &self.phase { Some(pending) } else { None }
    }

    /// Gives the slot back, with when to review it, unless the connection is over.
    pub(super) fn run(
        self,
        cause: Cause,
        handler: &mut impl Handler<State = S>,
        worker: &mut WorkerState,
    ) -> Option<(Self, Option<Instant>)> {
        let Self { id, mut socket, phase } = self;
        socket.share = Share::WHOLE;
        let (phase, review_at) =
            match (Run { id, socket: &mut socket, handler, worker }).dispatch(phase, cause) {
                Outcome::Waits(phase, review_at) => (phase, review_at),
                Outcome::Detached(open, receive) => {
                    match socket.release(&worker.registry) {
                        Ok(socket) => receive(Detached::new(socket, open)),
                        Err(error) => tracing::error!(%error, "cannot detach a connection"),
                    }
                    return None;
                }
                Outcome::Over => return None,
            };
        // A hello's turn usually comes before the next poll, and its flight should not wait for this.
        let is_queued = matches!(&phase, Phase::Pending(pending) if pending.queued_since().is_some());
        if !is_queued && let Err(error) = socket.watch(&worker.registry, id.token(None)) {
            match phase {
                Phase::Pending(pending) => drop(pending.abort(FailureKind::Transport)),
                Phase::Paused(paused) => drop(paused.abort(FailureKind::Transport)),
                Phase::Open(_, state) => handler.closed(state, &Closed::Failed(error)),
                Phase::Closing(_) => {}
            }
            sys::reset_on_close((&socket.stream).into());
            return None;
        }
        Some((Self { id, socket, phase }, review_at))
    }
}
