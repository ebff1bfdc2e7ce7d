//! A worker's side of all the listeners.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use mio::Token;
use mio::net::TcpStream;

use crate::admission::{Backoff, Retry, Stage};
use crate::drivers::event_loop::acceptor::Acceptor;
use crate::drivers::event_loop::listeners::Bound;
use crate::drivers::event_loop::worker_state::WorkerState;

#[derive(Default)]
pub(super) struct Intake {
    pub(super) acceptors: Vec<Acceptor>,
    /// Those that are ready, or were in the last turn. A turn looks at no others, so idle ports cost nothing.
    pub(super) active: Vec<usize>,
    /// Set while any of them is paused.
    retry_at: Option<Instant>,
    backoff: Backoff,
}

impl Intake {
    pub(super) fn follow(&mut self, current: &[Arc<Bound>], worker: &WorkerState) {
        let watched = self.acceptors.iter().map(|acceptor| Arc::as_ptr(&acceptor.bound));
        if watched.eq(current.iter().map(Arc::as_ptr)) {
            return;
        }
        self.acceptors.drain(..).for_each(|mut acceptor| acceptor.pause(&worker.registry));
        self.active.clear();
        for (index, bound) in current.iter().enumerate() {
            self.acceptors.push(Acceptor::new(bound.clone(), Token(FIRST_ACCEPTOR - index)));
        }
        self.resume(worker);
    }

    /// Says whether the event was a listener's.
    pub(super) fn note(&mut self, token: Token) -> bool {
        let index = FIRST_ACCEPTOR - token.0;
        let Some(acceptor) = self.acceptors.get_mut(index) else { return false };
        acceptor.ready = true;
        if !self.active.contains(&index) {
            self.active.push(index);
        }
        true
    }

    /// The next connection of one listener, if there is one for this turn.
    pub(super) fn accept(
        &mut self,
        index: usize,
        worker: &WorkerState,
    ) -> Option<(TcpStream, Option<SocketAddr>)> {
        loop {
            let error = match self.acceptors[index].accept() {
                Ok(accepted) => return accepted,
                Err(error) => error,
            };
            // A reload or a stop has shut the socket down, and its mail is on the way.
            if error.kind() == io::ErrorKind::InvalidInput && self.acceptors[index].bound.is_closed() {
                self.acceptors[index].pause(&worker.registry);
                return None;
            }
            match self.judge(index, &error, worker) {
                Retry::Now => continue,
                Retry::NextTurn => self.acceptors[index].ready = true,
                Retry::At(time) => self.pause(index, time, worker),
            }
            return None;
        }
    }

    /// Call once a newcomer has been counted.
    pub(super) fn pace(&mut self, index: usize, worker: &WorkerState) {
        // What a listener that is about to close still has would be lost.
        let until = self.backoff.succeeded(worker.control.engine.admission(), worker.now);
        if let Some(until) = until.filter(|_| worker.stage == Stage::Accepting) {
            self.pause(index, until, worker);
        }
    }

    pub(super) fn go_to_the_back(&mut self, index: usize, worker: &WorkerState) {
        if let Err(error) = self.acceptors[index].go_to_the_back(&worker.registry) {
            self.cannot_watch(index, &error, worker);
        }
    }

    pub(super) fn resume_if_due(&mut self, worker: &WorkerState) {
        if self.retry_at.take_if(|at| *at <= worker.now).is_some() {
            self.resume(worker);
        }
    }

    pub(super) fn resume(&mut self, worker: &WorkerState) {
        for index in 0..self.acceptors.len() {
            if let Err(error) = self.acceptors[index].resume(&worker.registry) {
                self.cannot_watch(index, &error, worker);
            }
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.active.iter().any(|index| self.acceptors[*index].ready)
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    fn cannot_watch(&mut self, index: usize, error: &io::Error, worker: &WorkerState) {
        let time = if let Retry::At(time) = self.judge(index, error, worker) { time } else { worker.now };
        self.pause(index, time, worker);
    }

    fn judge(&mut self, index: usize, error: &io::Error, worker: &WorkerState) -> Retry {
        self.backoff.failed(error, self.acceptors[index].bound.address, &worker.control.service, worker.now)
    }

    /// Only that one, or a broken listener would stop those behind it.
    fn pause(&mut self, index: usize, until: Instant, worker: &WorkerState) {
        self.acceptors[index].pause(&worker.registry);
        self.retry_at = self.retry_at.into_iter().chain([until]).min();
    }
}

/// Acceptors' tokens count down from here, and connections' up from 0.
const FIRST_ACCEPTOR: usize = usize::MAX - 1;
