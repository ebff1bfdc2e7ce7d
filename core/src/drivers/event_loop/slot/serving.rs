//! An open connection, which is its handler's.

use std::time::Instant;

use super::run::{Next, Phase, Run};
use crate::admission::{Cutoff, Standing};
use crate::drivers::event_loop::conn::Open;
use crate::drivers::event_loop::link::Link;
use crate::drivers::event_loop::worker_state::WorkerState;
use crate::drivers::event_loop::{Closed, Conn, Handler};
use crate::drivers::transport::unless_blocked;

impl<H: Handler> Run<'_, H> {
    pub(super) fn open(&mut self, link: Link) -> Next<H> {
        self.since = self.worker.now;
        let mut open = Open::new(link);
        let mut conn = Conn::new(&mut self.socket, &mut open, self.worker, self.id, self.since);
        match (self.handler.open(&mut conn), conn.ending) {
            (Ok(state), None) => self.serve(open, state),
            (Ok(state), Some(ending)) => self.end(open, state, ending),
            (Err(_), _) => self.reset(open.link),
        }
    }

    pub(super) fn serve(&mut self, mut open: Open, mut state: H::State) -> Next<H> {
        // A review may be turns away, and a lapsed client must not be served meanwhile.
        if let Some(cutoff) = self.cutoff(Standing::of(open.link.arrival(), open.link.session())) {
            return self.cut_off(open, state, cutoff);
        }
        open.bell.iter().for_each(|bell| bell.reset());
        // First, so that the handler finds room if the client has made some.
        self.send(&mut open, false);
        let mut conn = Conn::new(&mut self.socket, &mut open, self.worker, self.id, self.since);
        let result = unless_blocked(self.handler.ready(&mut state, &mut conn));
        let ending = conn.ending;
        self.since = conn.last_active;
        (open.timer_fired, open.sources) = Default::default();
        match (result, ending) {
            (Err(error), _) => {
                self.handler.closed(state, &Closed::Failed(error));
                return self.reset(open.link);
            }
            (Ok(_), Some(ending)) => return self.end(open, state, ending),
            (Ok(_), None) => self.send(&mut open, true),
        }
        if self.socket.moved() {
            self.since = self.worker.now;
        }
        Some(Phase::Open(open, state))
    }

    /// Flushes, and sends the FIN if it is due. Before the handler's call, only a backlog is worth a system call.
    fn send(&mut self, open: &mut Open, after_handler: bool) {
        if open.send_failure.is_some() || !(after_handler || self.socket.has_blocked()) {
            return;
        }
        let socket = &mut self.socket;
        let result =
            open.link.flush(socket).and_then(|()| if socket.finishing { socket.finish() } else { Ok(()) });
        if let Err(error) = unless_blocked(result) {
            open.send_failure = Some(error.kind());
            // The handler may be waiting to write, and no event is sure to come.
            self.worker.again.push(self.id);
        }
    }

    pub(super) fn review(&mut self, mut open: Open, state: H::State) -> Next<H> {
        let now = self.worker.now;
        match self.cutoff(standing(&open, self.since, self.worker)) {
            Some(Cutoff::Idle) => return self.review_idle(open, state),
            Some(cutoff) => return self.cut_off(open, state, cutoff),
            None => {}
        }
        if open.timer.take_if(|at| *at <= now).is_none() {
            return Some(Phase::Open(open, state));
        }
        open.timer_fired = true;
        self.serve(open, state)
    }

    /// It has passed nothing that we saw, but either peer may have been reading what the kernel holds.
    fn review_idle(&mut self, open: Open, state: H::State) -> Next<H> {
        self.note_delivery();
        let next = if open.is_relayed { self.serve(open, state)? } else { Phase::Open(open, state) };
        let Phase::Open(open, state) = next else { return Some(next) };
        match self.cutoff(standing(&open, self.since, self.worker)) {
            Some(cutoff) => self.cut_off(open, state, cutoff),
            None => Some(Phase::Open(open, state)),
        }
    }
}

/// A shutdown is no part of it, since the worker ends all of its connections at once.
pub(super) fn standing<'a>(open: &'a Open, last_active: Instant, worker: &WorkerState) -> Standing<'a> {
    Standing {
        idle: Some((last_active, worker.limits.idle_timeout)),
        ..Standing::of(open.link.arrival(), open.link.session())
    }
}
