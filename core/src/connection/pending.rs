//! A connection up to the end of its handshake.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::channel::Channel;
use super::claim::{Claim, Turn};
use super::lease::Lease;
use super::linger::Linger;
use super::link::Link;
use super::outbox::Outbox;
use super::transport::Output;
use super::{Closing, Idling, Open, Transport};
use crate::admission::{Permit, Service, Work};
use crate::base::sys;
use crate::base::time::Moment;
use crate::handshake::{Failure, FailureKind, Handshake, Hello, KeyStep, Port, Remote, Step};

#[derive(Debug)]
pub(crate) struct Pending {
    stage: Stage,
    claim: Claim,
}

#[derive(Debug)]
enum Stage {
    /// Before the hello is whole, and again once it is answered.
    Exchanging(Handshake),
    /// Its hello was accepted, and has waited since then for a turn at key work.
    Queued(Hello, Instant),
}

/// Where a call has led.
pub(crate) enum Next {
    /// Call again when the transport is ready, the waker is woken, its turn comes or the deadline passes.
    Pending(Pending),
    /// This comes once.
    Paused(Paused),
    Open(Open),
    Refused(Box<Refused>),
}

impl Pending {
    /// Starts a handshake, and counts it. `waker` is woken if it is shed.
    pub(crate) fn new(
        port: &Port,
        service: &Arc<Service>,
        peer: impl Into<Remote>,
        idling: Idling,
        waker: Option<Waker>,
        now: Moment,
    ) -> Self {
        let remote = peer.into();
        let handshake = port.handshake(remote, now);
        let client = remote.peer().filter(|_| !handshake.awaits_proxy_header()).map(|peer| peer.ip());
        let permit = Permit::new(service, client, waker, now.instant());
        Self {
            stage: Stage::Exchanging(handshake),
            claim: Claim { permit, outbox: Outbox::default(), idling },
        }
    }

    /// Moves bytes until the transport would block, the next stage is reached, or it needs a turn that it lacks.
    pub(crate) fn advance(self, transport: &mut impl Transport, turn: Turn) -> Next {
        let Self { stage, mut claim } = self;
        let step = match stage {
            Stage::Exchanging(handshake) => claim.exchange(handshake, transport, turn),
            Stage::Queued(hello, _) if transport.has_left() => Err(hello.shed(FailureKind::PeerClosed)),
            Stage::Queued(hello, since) => {
                match (claim.permit.check_by(hello.deadline(), transport.now()), turn) {
                    (Err(kind), _) => Err(hello.shed(kind)),
                    (_, Turn::NotYet) => {
                        return Next::Pending(Self { stage: Stage::Queued(hello, since), claim });
                    }
                    (_, Turn::InBatch) => Ok(Step::Pending(hello.accept_in_batch())),
                    (_, Turn::Now) => claim
                        .answer(hello, transport.moment())
                        .and_then(|handshake| claim.exchange(handshake, transport, turn)),
                }
            }
        };
        match step {
            Ok(Step::Pending(handshake)) => {
                Next::Pending(Self { stage: Stage::Exchanging(handshake), claim })
            }
            Ok(Step::Hello(hello)) => Next::Paused(Paused::new(hello, claim, transport)),
            Ok(Step::Done(connection)) => {
                let channel = Channel::new(connection, claim.outbox);
                let owes_ack = channel.owes_bare_ack();
                let open = Open::new(Link::Tls(channel), claim.permit, claim.idling, transport.now());
                let _ = transport.socket().filter(|_| owes_ack).map(sys::acknowledge);
                Next::Open(open)
            }
            Err(failure) => Next::Refused(Refused::new(failure, claim, transport.now())),
        }
    }

    /// Ends it for a driver's reason, with no alert.
    pub(crate) fn abort(self, kind: FailureKind) -> Failure {
        match self.stage {
            Stage::Exchanging(handshake) => handshake.shed(kind),
            Stage::Queued(hello, _) => hello.shed(kind),
        }
    }

    /// Has `waker` woken if it is shed, or now if it has been.
    pub(crate) fn set_waker(&mut self, waker: Waker) {
        self.claim.permit.set_waker(waker);
    }

    /// The key work that its next step is, for which it needs a turn.
    pub(crate) fn work(&self) -> Option<Work> {
        let Some(handshake) = self.handshake() else { return Some(Work::Hello) };
        (handshake.is_negotiating() && !handshake.is_waiting()).then_some(Work::Flight)
    }

    /// Whether that work could be done in a batch.
    pub(crate) fn gains_in_batch(&self) -> bool {
        self.handshake().is_none_or(Handshake::gains_in_batch)
    }

    /// How many handshakes are under way on its port and its stripe, itself among them.
    #[cfg(feature = "tokio")]
    pub(crate) fn companions(&self) -> usize {
        match &self.stage {
            Stage::Exchanging(handshake) => handshake.companions(),
            Stage::Queued(hello, _) => hello.companions(),
        }
    }

    /// Since when its hello has waited for a turn.
    pub(crate) fn queued_since(&self) -> Option<Instant> {
        if let Stage::Queued(_, since) = self.stage { Some(since) } else { None }
    }

    /// The step that its driver has yet to put in a batch. Once that is done, the driver calls again.
    pub(crate) fn unstarted_step(&self) -> Option<(Work, &KeyStep)> {
        let handshake = self.handshake()?;
        let work = if handshake.awaits_first_answer() { Work::Hello } else { Work::Flight };
        Some((work, handshake.unstarted_step()?))
    }

    /// Whether it waits for a batch, a signer or a hook, and reads nothing meanwhile.
    pub(crate) fn is_waiting(&self) -> bool {
        self.handshake().is_some_and(Handshake::is_waiting)
    }

    pub(crate) fn has_unsent(&self) -> bool {
        !self.claim.outbox.is_empty()
    }

    pub(crate) fn buffered(&self) -> usize {
        self.handshake().map_or(0, Handshake::buffered) + self.claim.outbox.bytes.capacity()
    }

    /// When to call again at the latest.
    pub(crate) fn deadline(&self) -> Instant {
        self.claim.permit.deadline(match &self.stage {
            Stage::Exchanging(handshake) => handshake.deadline(),
            Stage::Queued(hello, _) => hello.deadline(),
        })
    }

    pub(crate) fn service(&self) -> &Arc<Service> {
        self.claim.permit.service()
    }

    fn handshake(&self) -> Option<&Handshake> {
        if let Stage::Exchanging(handshake) = &self.stage { Some(handshake) } else { None }
    }
}

/// A connection whose hello is whole, and waits for the embedder's decision.
#[derive(Debug)]
pub(crate) struct Paused {
    pub(crate) hello: Hello,
    claim: Claim,
}

impl Paused {
    fn new(mut hello: Hello, claim: Claim, transport: &impl Transport) -> Self {
        // Only where it can matter, since it takes a system call.
        let socket = transport.socket().filter(|_| hello.sni().is_none());
        if let Some(address) = socket.and_then(|socket| socket.local_addr().ok()?.as_socket()) {
            hello.set_local_address(address.ip());
        }
        Self { hello, claim }
    }

    pub(crate) fn accept(self, now: Instant) -> Pending {
        Pending { stage: Stage::Queued(self.hello, now), claim: self.claim }
    }

    pub(crate) fn refuse(mut self, now: Instant) -> Box<Refused> {
        Refused::new(self.hello.refuse(&mut self.claim.outbox.bytes), self.claim, now)
    }

    pub(crate) fn pass_through(self, now: Instant) -> Result<Open, Box<Refused>> {
        let Self { hello, mut claim } = self;
        let passthrough =
            match claim.permit.check_time(hello.deadline(), now).and_then(|()| claim.permit.begin_step()) {
                Ok(()) => hello.passthrough(),
                Err(kind) => Err(hello.shed(kind)),
            };
        match passthrough {
            Ok(passthrough) => Ok(Open::new(passthrough.into(), claim.permit, claim.idling, now)),
            Err(failure) => Err(Refused::new(failure, claim, now)),
        }
    }

    /// Call before waiting for the decision. It gives when to call again, or else why to [abort](Paused::abort).
    pub(crate) fn review(&self, transport: &impl Transport) -> Result<Instant, FailureKind> {
        self.claim.permit.check_by(self.hello.deadline(), transport.now())?;
        if transport.hung_up() {
            Err(FailureKind::PeerClosed)
        } else {
            Ok(self.claim.permit.deadline(self.hello.deadline()))
        }
    }

    /// Ends it for a driver's reason, with no alert. If it has been shed, the reason is that instead.
    pub(crate) fn abort(self, kind: FailureKind) -> Failure {
        self.hello.shed(self.claim.permit.check().err().unwrap_or(kind))
    }
}

/// A handshake that has failed. That has been counted and observed.
#[derive(Debug)]
pub(crate) struct Refused {
    pub(crate) failure: Failure,
    pub(crate) closing: Closing,
}

impl Refused {
    fn new(failure: Failure, mut claim: Claim, now: Instant) -> Box<Self> {
        // It keeps its place while it lingers, and can still lose it.
        let _ = claim.record(true, 0, failure.proxied_client(), now);
        let (lease, linger) = (Lease::new(claim.permit), Linger::after(&failure));
        Box::new(Self {
            failure,
            closing: Closing::new(claim.outbox, Output::default(), lease, None, linger, now),
        })
    }

    /// Whether it ended because the client left or was dropped, and not for what the client sent.
    pub(crate) fn was_abandoned(&self) -> bool {
        Linger::after(&self.failure) == Linger::Nothing
    }
}
