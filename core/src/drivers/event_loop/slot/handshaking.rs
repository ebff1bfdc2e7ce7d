//! A connection up to the end of its handshake.

use super::run::{Next, Phase, Run, over};
use crate::admission::Work;
use crate::base::sys;
use crate::base::time::Moment;
use crate::drivers::event_loop::Handler;
use crate::drivers::event_loop::link::Link;
use crate::drivers::event_loop::mailbox::Bell;
use crate::drivers::event_loop::pause::Paused;
use crate::drivers::transport::{Channel, Outbox, pump};
use crate::handshake::{Action, Connection, Decision, FailureKind, Handshake, Hello, Step};

/// How a hello is to be answered.
#[derive(Clone, Copy)]
pub(in crate::drivers::event_loop) enum Company {
    Alone,
    Batch,
}

impl<H: Handler> Run<'_, H> {
    pub(super) fn shake(&mut self, handshake: Handshake, mut outbox: Outbox) -> Next<H> {
        let hung_up = self.socket.hung_up();
        let waker = || Bell::new(self.worker.mailbox.clone(), self.id).into();
        match pump(handshake, &mut self.permit, &mut self.socket, &mut outbox, hung_up, &waker) {
            Ok(Step::Pending(handshake)) => Some(Phase::Handshake(handshake, outbox)),
            Ok(Step::Hello(hello)) => self.pause(hello),
            Ok(Step::Done(connection)) => self.establish(connection, outbox),
            Err(failure) => {
                if failure.kind() == FailureKind::PlainHttp {
                    outbox.bytes = self.handler.plain_http(&failure);
                }
                self.refuse(&failure, outbox)
            }
        }
    }

    fn pause(&mut self, mut hello: Hello) -> Next<H> {
        hello.learn_local_address(|| self.socket.stream().local_addr());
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
        let failure = match hello.follow(decision) {
            Action::Terminate => {
                self.since = self.worker.now;
                self.worker.key_work.push(Work::Hello, self.id);
                return Some(Phase::Queued(hello));
            }
            Action::Passthrough => match self.permit.passthrough(hello, Moment::now()) {
                Ok(passthrough) => {
                    let (arrival, bytes) = passthrough.into_parts();
                    return self.open(Link::Raw(arrival, bytes.into()));
                }
                Err(failure) => failure,
            },
            Action::Refuse => self.permit.refuse(hello, Moment::now(), &mut outbox.bytes),
        };
        self.refuse(&failure, outbox)
    }

    pub(super) fn leave_queue(&mut self, hello: Hello, kind: FailureKind) -> Next<H> {
        self.worker.key_work.note_abandoned(self.since, self.worker.now);
        over(hello.shed(kind))
    }

    pub(super) fn answer(&mut self, hello: Hello, company: Company) -> Next<H> {
        let mut outbox = Outbox::default();
        let accepted = match company {
            Company::Alone => self.permit.accept(hello, Moment::now(), &mut outbox.bytes),
            Company::Batch => self.permit.accept_in_batch(hello),
        };
        match accepted {
            Ok(handshake) if handshake.is_batched() => Some(Phase::Handshake(handshake, outbox)),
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
}
