//! A connection up to the end of its handshake.

use std::net::SocketAddr;

use super::{Next, Phase, Run, over};
use crate::base::sys;
use crate::base::time::Moment;
use crate::drivers::event_loop::Handler;
use crate::drivers::event_loop::link::Link;
use crate::drivers::event_loop::pause::Paused;
use crate::drivers::poll_stream::{self as stream, Channel, Outbox};
use crate::handshake::{Action, Connection, Decision, FailureKind, Handshake, Hello, Step};

impl<H: Handler> Run<'_, H> {
    pub(super) fn shake(&mut self, handshake: Handshake, mut outbox: Outbox) -> Next<H> {
        if handshake.awaits_second_hello() && self.socket.hung_up() {
            return over(handshake.peer_closed());
        }
        if handshake.is_negotiating() && self.is_full() {
            return over(handshake.shed(FailureKind::TooManyConnections));
        }
        match stream::pump(handshake, &mut self.socket, &mut outbox) {
            Ok(Step::Pending(handshake)) if !self.claim_source(handshake.proxied_client()) => {
                over(handshake.shed(FailureKind::TooManyFromSource))
            }
            Ok(Step::Pending(handshake)) => Some(Phase::Handshake(handshake, outbox)),
            Ok(Step::Hello(hello)) => self.pause(hello),
            Ok(Step::Done(connection)) => self.establish(connection, outbox),
            Err(failure) => self.refuse(&failure, outbox),
        }
    }

    fn pause(&mut self, mut hello: Hello) -> Next<H> {
        if !self.claim_source(hello.proxied_client()) {
            return over(hello.shed(FailureKind::TooManyFromSource));
        }
        self.since = self.worker.now;
        let mut decision = Some(Decision::Refuse);
        self.handler.hello(Paused {
            hello: &mut hello,
            decision: &mut decision,
            mailbox: &self.worker.mailbox,
            id: self.id,
        });
        match decision {
            Some(decision) => self.decide(hello, decision),
            None => Some(Phase::Deferred(hello)),
        }
    }

    pub(super) fn decide(&mut self, mut hello: Hello, decision: Decision) -> Next<H> {
        let mut outbox = Outbox::default();
        match hello.follow(decision) {
            Action::Refuse => self.refuse(&hello.refuse(&mut outbox.bytes), outbox),
            _ if self.is_full() => over(hello.shed(FailureKind::TooManyConnections)),
            Action::Terminate => {
                self.since = self.worker.now;
                self.worker.key_work.hellos.push_back(self.id);
                Some(Phase::Queued(hello))
            }
            Action::Passthrough => match hello.passthrough() {
                Ok(passthrough) => {
                    let (arrival, bytes) = passthrough.into_parts();
                    self.open(Link::Raw(arrival, bytes.into()))
                }
                Err(failure) => self.refuse(&failure, outbox),
            },
        }
    }

    pub(super) fn leave_queue(&mut self, hello: Hello, kind: FailureKind) -> Next<H> {
        let now = self.worker.now;
        self.worker.key_work.note_abandoned(now.saturating_duration_since(self.since), now);
        over(hello.shed(kind))
    }

    pub(super) fn answer(&mut self, hello: Hello) -> Next<H> {
        let mut outbox = Outbox::default();
        self.since = self.worker.now;
        match hello.accept(Moment::now(), &mut outbox.bytes) {
            Ok(handshake) => self.shake(handshake, outbox),
            Err(failure) => self.refuse(&failure, outbox),
        }
    }

    fn establish(&mut self, connection: Connection, outbox: Outbox) -> Next<H> {
        let channel = Channel::new(connection, outbox);
        if channel.owes_bare_ack() {
            let _ = sys::acknowledge(self.socket.stream().into());
        }
        self.open(Link::Tls(channel))
    }

    /// Behind a balancer, the client's address is known only once its header has come.
    fn claim_source(&mut self, proxied: Option<SocketAddr>) -> bool {
        proxied.is_none_or(|client| self.permit.claim_source(client.ip(), &self.worker.limits))
    }

    /// Room that another worker was asked to make may never come, and an open connection cannot be shed.
    fn is_full(&self) -> bool {
        self.worker.gate().is_full(&self.worker.limits)
    }
}
