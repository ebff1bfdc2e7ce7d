//! The steps of a handshake under its permit: each is allowed beforehand, and reported to the caps afterwards.

use std::net::SocketAddr;
use std::time::Instant;

use super::errors::uninterrupted;
use super::outbox::Outbox;
use super::scratch::with_scratch;
use super::{Idling, Transport, unless_blocked};
use crate::admission::{Permit, Progress};
use crate::base::time::Moment;
use crate::handshake::{Failure, FailureKind, Handshake, Hello, Step};

/// What a connection takes from one stage of its handshake to the next.
#[derive(Debug)]
pub(super) struct Claim {
    pub(super) permit: Permit,
    pub(super) outbox: Outbox,
    pub(super) idling: Idling,
}

/// Whether a call may do key work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    NotYet,
    Now,
    /// The same, but what gains by a batch is left as a step for one.
    InBatch,
}

impl Claim {
    /// Moves bytes until the transport would block or the handshake moves on. It reads a flight only in its turn.
    /// What a final step has to send is left in the outbox.
    pub(super) fn exchange(
        &mut self,
        mut handshake: Handshake,
        transport: &mut impl Transport,
        turn: Turn,
    ) -> Result<Step, Failure> {
        // Later steps ask for themselves.
        if !handshake.is_negotiating()
            && let Err(kind) = self.permit.check()
        {
            return Err(handshake.shed(kind));
        }
        let mut is_recorded = false;
        with_scratch(|scratch| {
            loop {
                let step = if handshake.is_waiting() {
                    let (now, waker) = (transport.moment(), transport.waker());
                    match self.step(handshake, now, |each, out| each.resume(&waker, now, out))? {
                        // A client may close behind its request, so that says nothing once it has had our answer.
                        Step::Pending(next) if next.awaits_answer() && transport.has_left() => {
                            return Err(next.peer_closed());
                        }
                        Step::Pending(next) if next.is_waiting() => return Ok(Step::Pending(next)),
                        step => step,
                    }
                } else if handshake.awaits_second_hello() && transport.hung_up() {
                    return Err(handshake.peer_closed());
                } else {
                    let reads = turn != Turn::NotYet || !handshake.is_negotiating();
                    let read = unless_blocked(self.outbox.flush(transport)).and_then(|_| match reads {
                        true => unless_blocked(uninterrupted(|| transport.read(scratch))),
                        false => Ok(None),
                    });
                    let bytes = match read {
                        Ok(None) => return self.wait(handshake, is_recorded, transport.now()),
                        Ok(Some(0)) => return Err(handshake.peer_closed()),
                        Ok(Some(count)) => &mut scratch[..count],
                        Err(error) => return Err(handshake.transport_failed(&error)),
                    };
                    let now = transport.moment();
                    let receive =
                        if turn == Turn::InBatch { Handshake::receive_in_batch } else { Handshake::receive };
                    self.step(handshake, now, |each, out| receive(each, bytes, now, out))?
                };
                let Step::Pending(next) = step else { return Ok(step) };
                (handshake, is_recorded) = (next, true);
            }
        })
    }

    /// [`Hello::accept`]. It can be shed meanwhile, since an answer admits no one.
    pub(super) fn answer(&mut self, hello: Hello, now: Moment) -> Result<Handshake, Failure> {
        let handshake = hello.accept(now, &mut self.outbox.bytes)?;
        match self.record(true, handshake.buffered(), None, now.instant()) {
            Ok(()) => Ok(handshake),
            Err(kind) => Err(handshake.shed(kind)),
        }
    }

    pub(super) fn record(
        &mut self,
        new_stage: bool,
        bytes: usize,
        client: Option<SocketAddr>,
        now: Instant,
    ) -> Result<(), FailureKind> {
        self.permit.end_step(Progress { new_stage, bytes, client: client.map(|client| client.ip()) }, now)
    }

    /// After a step that is done, the permit is left to be established.
    fn step(
        &mut self,
        handshake: Handshake,
        now: Moment,
        step: impl FnOnce(Handshake, &mut Vec<u8>) -> Result<Step, Failure>,
    ) -> Result<Step, Failure> {
        let mut allowed = self.permit.check_time(handshake.deadline(), now.instant());
        // Before the pause, a step is cheap and admits no one.
        if handshake.is_negotiating() {
            allowed = allowed.and_then(|()| self.permit.begin_step());
        }
        if let Err(kind) = allowed {
            return Err(handshake.shed(kind));
        }
        let was_unanswered = handshake.awaits_first_answer();
        match step(handshake, &mut self.outbox.bytes)? {
            Step::Pending(next) => {
                let is_answered = was_unanswered && !next.awaits_first_answer();
                match self.record(is_answered, next.buffered(), next.proxied_client(), now.instant()) {
                    Ok(()) => Ok(Step::Pending(next)),
                    Err(kind) => Err(next.shed(kind)),
                }
            }
            Step::Hello(hello) => {
                match self.record(true, hello.buffered(), hello.proxied_client(), now.instant()) {
                    Ok(()) => Ok(Step::Hello(hello)),
                    Err(kind) => Err(hello.shed(kind)),
                }
            }
            done => Ok(done),
        }
    }

    /// `is_recorded` says that the caps have just been told what the handshake holds.
    fn wait(&mut self, handshake: Handshake, is_recorded: bool, now: Instant) -> Result<Step, Failure> {
        let recorded = match is_recorded && self.outbox.is_empty() {
            true => Ok(()),
            false => self.record(false, handshake.buffered() + self.outbox.bytes.capacity(), None, now),
        };
        match recorded.and_then(|()| self.permit.check_time(handshake.deadline(), now)) {
            Ok(()) => Ok(Step::Pending(handshake)),
            Err(kind) => Err(handshake.shed(kind)),
        }
    }
}
