//! What the phases of a connection have in common.

use std::time::Instant;

use crate::admission::{Linger, Permit, Standing};
use crate::drivers::event_loop::Handler;
use crate::drivers::event_loop::conn::{Open, Receiver};
use crate::drivers::event_loop::id::Id;
use crate::drivers::event_loop::link::Link;
use crate::drivers::event_loop::socket::Socket;
use crate::drivers::event_loop::worker_state::WorkerState;
use crate::drivers::transport::Outbox;
use crate::handshake::{Arrival, Failure, Handshake, Hello, Session};

pub(in crate::drivers::event_loop) enum Phase<S> {
    Handshake(Handshake, Outbox),
    /// Waiting for a decision from elsewhere.
    Deferred(Hello),
    /// Waiting for its turn at key work.
    Queued(Hello),
    Open(Open, S),
    Closing(Closing),
}

pub(in crate::drivers::event_loop) struct Closing {
    pub(super) outbox: Outbox,
    pub(super) linger: Linger,
    /// Kept so that a client that lapses does not get the rest.
    pub(super) admitted: Option<(Arrival, Option<Session>)>,
}

impl Closing {
    pub(super) fn standing(&self) -> Standing<'_> {
        self.admitted
            .as_ref()
            .map(|(arrival, session)| Standing::of(arrival, session.as_ref()))
            .unwrap_or_default()
    }

    pub(super) fn deadline(&self, since: Instant, worker: &WorkerState) -> Instant {
        self.linger.deadline(since, self.outbox.is_empty(), &worker.limits)
    }
}

/// One run of one connection. Each step gives the next phase, or `None` to close the socket.
pub(super) struct Run<'a, H> {
    pub(super) id: Id,
    pub(super) socket: Socket,
    pub(super) permit: Permit,
    pub(super) since: Instant,
    pub(super) handler: &'a mut H,
    pub(super) worker: &'a mut WorkerState,
    pub(super) detach: Option<(Link, Receiver)>,
}

impl<H> Run<'_, H> {
    /// Counts what the client has taken from the kernel's queue as data that passed.
    pub(super) fn note_delivery(&mut self) {
        self.since = self.socket.delivery().progress.map_or(self.since, |last| last.max(self.since));
    }
}

pub(super) type Next<H> = Option<Phase<<H as Handler>::State>>;

/// The failure has been counted and observed where it arose.
pub(super) fn over<S>(_: Failure) -> Option<Phase<S>> {
    None
}
