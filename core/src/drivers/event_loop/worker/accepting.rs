//! Takes connections from the listeners, and backs off when it cannot.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use mio::Token;

use super::shedding::Room;
use super::{Worker, WorkerState};
use crate::admission::gate::{ACCEPT_PAUSE, WARNING_INTERVAL};
use crate::base::sys;
use crate::base::time::Moment;
use crate::drivers::event_loop::Handler;
use crate::drivers::event_loop::acceptor::Acceptor;
use crate::drivers::event_loop::listeners::Bound;
use crate::drivers::event_loop::slot::{Cause, Phase, Slot};
use crate::drivers::event_loop::socket::Socket;
use crate::drivers::poll_stream::Outbox;
use crate::handshake::FailureKind;

/// A worker's side of all the listeners.
#[derive(Default)]
pub(super) struct Intake {
    acceptors: Vec<Acceptor>,
    /// Set while any of them is paused.
    retry_at: Option<Instant>,
    last_warning: Option<Instant>,
}

impl Intake {
    pub(super) fn follow(&mut self, current: &[Arc<Bound>], worker: &WorkerState) {
        let watched = self.acceptors.iter().map(|acceptor| Arc::as_ptr(&acceptor.bound));
        if watched.eq(current.iter().map(Arc::as_ptr)) {
            return;
        }
        self.acceptors.drain(..).for_each(|mut acceptor| acceptor.pause(&worker.registry));
        for (index, bound) in current.iter().enumerate() {
            self.acceptors.push(Acceptor::new(bound.clone(), Token(FIRST_ACCEPTOR - index)));
        }
        self.resume(worker);
    }

    /// Says whether the event was a listener's.
    pub(super) fn note(&mut self, token: Token) -> bool {
        self.acceptors.get_mut(FIRST_ACCEPTOR - token.0).map(|acceptor| acceptor.ready = true).is_some()
    }

    pub(super) fn resume_if_due(&mut self, worker: &WorkerState) {
        if self.retry_at.take_if(|at| *at <= worker.now).is_some() {
            self.resume(worker);
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.acceptors.iter().any(|acceptor| acceptor.ready)
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    fn resume(&mut self, worker: &WorkerState) {
        for index in 0..self.acceptors.len() {
            if let Err(error) = self.acceptors[index].resume(&worker.registry) {
                self.report(index, &error, worker);
                self.pause(index, ACCEPT_PAUSE, worker);
            }
        }
    }

    /// Only that one, or a broken listener would stop those behind it.
    fn pause(&mut self, index: usize, length: Duration, worker: &WorkerState) {
        self.acceptors[index].pause(&worker.registry);
        self.retry_at = self.retry_at.into_iter().chain([worker.now + length]).min();
    }

    fn report(&mut self, index: usize, error: &io::Error, worker: &WorkerState) {
        worker.control.counters.accept_errors.fetch_add(1, Relaxed);
        if self.last_warning.is_none_or(|at| worker.now >= at + WARNING_INTERVAL) {
            self.last_warning = Some(worker.now);
            let remedy = match sys::is_exhaustion(error) {
                true => "raise the descriptor limit or lower limits.max_connections",
                false => "trying again",
            };
            tracing::warn!(%error, address = %self.acceptors[index].bound.address, "cannot accept; {remedy}");
        }
    }
}

impl<H: Handler> Worker<H> {
    pub(super) fn accept(&mut self) {
        for index in 0..self.intake.acceptors.len() {
            let allowance = self.intake.acceptors[index].allowance();
            self.accept_from(index, allowance);
        }
    }

    pub(super) fn stop_accepting(&mut self) {
        // What the kernel has already accepted would be reset when the socket closes.
        self.intake.resume(&self.worker);
        (0..self.intake.acceptors.len()).for_each(|index| self.accept_from(index, LAST_ACCEPTS));
        self.intake.follow(&[], &self.worker);
        self.worker.control.listeners.release();
    }

    fn accept_from(&mut self, index: usize, allowance: usize) {
        for _ in 0..allowance {
            if self.must_wait_for_room() {
                // Asked again, in case the handshake that was to go has finished instead.
                self.shed_excess();
                return self.intake.pause(index, WAIT_FOR_ROOM, &self.worker);
            }
            match self.intake.acceptors[index].accept() {
                Ok(Some((socket, peer))) => self.admit(index, Socket::new(socket), peer),
                Ok(None) => break,
                Err(error) => self.survive_accept_error(index, &error),
            }
        }
        if self.worker.control.mailboxes.len() > 1
            && self.intake.acceptors[index].go_to_the_back(&self.worker.registry).is_err()
        {
            self.intake.pause(index, ACCEPT_PAUSE, &self.worker);
        }
    }

    fn admit(&mut self, acceptor: usize, socket: Socket, peer: Option<SocketAddr>) {
        self.worker.mailbox.accepted.fetch_add(1, Relaxed);
        let now = Moment::now();
        self.worker.now = now.instant();
        let handshake = self.intake.acceptors[acceptor].bound.port().handshake(peer, now);
        let mut permit = self.worker.gate().enter();
        let cause = match peer.filter(|_| !handshake.awaits_proxy_header()) {
            Some(client) if !permit.claim_source(client.ip(), &self.worker.limits) => {
                Cause::Shed(FailureKind::TooManyFromSource)
            }
            _ if !self.find_seat() => Cause::Shed(FailureKind::TooManyConnections),
            // The hello is usually there already, so read without waiting to be told.
            _ => Cause::Event,
        };
        let phase = Phase::Handshake(handshake, Outbox::default());
        let id = self.table.insert(|id| Slot { id, socket, permit, phase, since: now.instant() });
        self.run(id, cause);
    }

    /// Out of descriptors, a stalled peer makes room; with none, accepting pauses rather than spins.
    fn survive_accept_error(&mut self, index: usize, error: &io::Error) {
        use io::ErrorKind::{ConnectionAborted, ConnectionReset, Interrupted, InvalidInput};
        match error.kind() {
            ConnectionAborted | ConnectionReset | Interrupted => return,
            // A reload has shut the socket down, and its mail is on the way.
            InvalidInput if self.intake.acceptors[index].bound.is_ours() => {}
            _ => self.intake.report(index, error, &self.worker),
        }
        match if sys::is_exhaustion(error) { self.free_descriptor() } else { Room::None } {
            Room::Made => {}
            Room::Coming => self.intake.pause(index, WAIT_FOR_ROOM, &self.worker),
            Room::None => self.intake.pause(index, ACCEPT_PAUSE, &self.worker),
        }
    }
}

/// Acceptors' tokens count down from here, and connections' up from 0.
const FIRST_ACCEPTOR: usize = usize::MAX - 1;
/// A turn or two of another worker.
const WAIT_FOR_ROOM: Duration = Duration::from_millis(2);
/// A full queue, at the usual `somaxconn`.
const LAST_ACCEPTS: usize = 4096;
