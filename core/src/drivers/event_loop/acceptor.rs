//! One worker's side of one listening socket.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use mio::net::TcpStream;
use mio::{Registry, Token};

use super::listeners::Bound;
use crate::admission::ACCEPT_BURST;
use crate::base::sys::{self, Watch};
use crate::connection::unless_blocked;

#[derive(Debug)]
pub(super) struct Acceptor {
    pub(super) bound: Arc<Bound>,
    token: Token,
    /// Absent while accepting is paused.
    watch: Option<Watch>,
    pub(super) ready: bool,
    /// How many accepts to try in the next turn.
    burst: usize,
    since_requeue: usize,
}

impl Acceptor {
    pub(super) fn new(bound: Arc<Bound>, token: Token) -> Self {
        Self { bound, token, watch: None, ready: false, burst: 1, since_requeue: 0 }
    }

    pub(super) fn resume(&mut self, registry: &Registry) -> io::Result<()> {
        if self.watch.is_none() {
            self.watch = Some(Watch::start(registry, &self.bound.socket, self.token)?);
        }
        Ok(())
    }

    pub(super) fn pause(&mut self, registry: &Registry) {
        self.ready = false;
        if let Some(Err(error)) = self.watch.take().map(|watch| watch.stop(registry, &self.bound.socket)) {
            tracing::debug!(%error, "cannot stop watching a listener");
        }
    }

    /// How many accepts this turn may try. A failed one costs as much as a real one, so that is one while
    /// connections trickle in. If the next turn finds more, it is enough for a batch of key work, and then the most.
    pub(super) fn allowance(&mut self) -> usize {
        if !self.ready {
            self.burst = 1;
            return 0;
        }
        self.ready = !Watch::REPEATS;
        let allowance = self.burst;
        self.burst = ACCEPT_BURST.min(allowance * 16);
        allowance
    }

    /// Gives `None` when the queue is empty.
    pub(super) fn accept(&mut self) -> io::Result<Option<(TcpStream, Option<SocketAddr>)>> {
        let Some(watch) = &self.watch else { return Ok(None) };
        let accepted = unless_blocked(watch.accept(&self.bound.socket))?;
        match &accepted {
            None => (self.ready, self.burst) = (false, 1),
            Some((socket, _)) => {
                self.since_requeue += 1;
                if !(sys::INHERITS_NODELAY && self.bound.is_ours()) {
                    // It fails only for a socket that is already dead, which the first read reports.
                    let _ = socket.set_nodelay(true);
                }
            }
        }
        Ok(accepted)
    }

    /// The kernel wakes the first idle worker in line, so without this one would get all long-lived connections.
    pub(super) fn go_to_the_back(&mut self, registry: &Registry) -> io::Result<()> {
        if Watch::REPEATS && self.since_requeue >= REQUEUE_AFTER && self.watch.is_some() {
            self.since_requeue = 0;
            self.pause(registry);
            self.resume(registry)?;
        }
        Ok(())
    }
}

const REQUEUE_AFTER: usize = 16;
