//! One QUIC connection's TLS and its claim on the engine, from its first packet until its transport lets go of it.

use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, io, mem};

use super::shared::Shared;
use crate::admission::{Permit, Progress};
use crate::base::time::Moment;
use crate::connection::{Cutoff, Lease, Scheduler};
use crate::handshake::{Admitted, ConnectionError, Failure, FailureKind, QuicHandshake, QuicStep, Session};
use crate::tls::{Alert, Flights, Keys, PacketKeys};

/// The TLS of one QUIC connection. Keep it for as long as the transport keeps anything of that connection.
///
/// Give the application nothing until [`Connection::review`] says that it is open: hooks may still refuse a client
/// whose handshake is over. There is no 0-RTT.
pub struct Connection {
    phase: Phase,
    flights: Flights,
    /// It has no permit once that has been shed.
    lease: Lease,
    client: IpAddr,
    /// When its turn ends, until it has proved its address.
    unproven: Option<Instant>,
    shared: Arc<Shared>,
}

enum Phase {
    Handshake(QuicHandshake),
    Open(Admitted, Silence),
    Closed(Box<Reason>),
}

/// Since when its count of frames has stood still.
struct Silence {
    frames: u64,
    since: Instant,
}

enum Reason {
    Failed(Failure),
    Cut(Cutoff),
    Other(&'static str),
}

/// How a [`Connection`] stands.
#[derive(Debug)]
#[must_use]
#[expect(
    clippy::exhaustive_enums,
    reason = "a transport could do nothing with a status that it does not know"
)]
pub enum Status {
    /// The client is not admitted yet. Review it again by then.
    Pending(Instant),
    /// The client is admitted. Review it again by then.
    Open(Session, Instant),
    /// Close it, if it is not closed. The error holds a [`Failure`] or a [`ConnectionError`], as on TCP.
    Close(io::Error),
}

impl Connection {
    pub(super) fn new(
        handshake: QuicHandshake,
        permit: Permit,
        (client, unproven): (IpAddr, Option<Instant>),
        shared: Arc<Shared>,
    ) -> Self {
        let (phase, lease) = (Phase::Handshake(handshake), Lease::new(permit));
        Self { phase, flights: Flights::default(), lease, client, unproven, shared }
    }

    /// Gives it our encoded transport parameters. Call it before any bytes are received.
    pub fn set_parameters(&mut self, parameters: Vec<u8>) {
        if let Phase::Handshake(handshake) = &mut self.phase {
            handshake.set_parameters(parameters);
        }
    }

    /// Takes the data of CRYPTO frames, in order and cut anywhere, from the latest packet number space that the client has
    /// keys for. The transport must refuse new data in an earlier one.
    ///
    /// # Errors
    ///
    /// The code of a TLS alert, with which to close the connection (RFC 9001 section 4.8).
    pub fn receive(&mut self, bytes: &[u8], now: Moment) -> Result<(), u8> {
        match &self.phase {
            Phase::Handshake(handshake) => {
                let is_proof = handshake.is_encrypted() && !self.flights.has_keys();
                let proven = self.unproven.take_if(|_| is_proof);
                self.step(proven.map(|_| self.client), now, |handshake, out| {
                    handshake.receive(bytes, now, out)
                });
                // Not if it is refused, as at the cap on its source, or it could come again at once for more key work.
                if let (Some(until), Phase::Handshake(_) | Phase::Open(..)) = (proven, &self.phase) {
                    self.shared.unproven.give_back(until);
                }
            }
            // A client has nothing more to say in TLS (RFC 9001 sections 4.4 and 6).
            Phase::Open(..) => self.close(Reason::Other("a TLS message came after the handshake")),
            Phase::Closed(_) => {}
        }
        match &self.phase {
            Phase::Closed(reason) if let Reason::Failed(failure) = &**reason => Err(failure.quic_alert()),
            Phase::Closed(_) => Err(Alert::UnexpectedMessage as u8),
            Phase::Handshake(_) | Phase::Open(..) => Ok(()),
        }
    }

    /// Appends data for CRYPTO frames to `out`. If it gives keys, they are for the next space, and you must call it again.
    pub fn send(&mut self, out: &mut Vec<u8>) -> Option<Keys> {
        if let Phase::Closed(_) = self.phase { None } else { self.flights.take(out) }
    }

    /// The keys for the next key update, once [`Connection::send`] has given those for 1-RTT packets.
    pub fn next_packet_keys(&mut self) -> Option<PacketKeys> {
        self.flights.next_packet_keys()
    }

    /// The client's encoded transport parameters, once [`Connection::send`] has given keys.
    pub fn client_parameters(&self) -> Option<&[u8]> {
        self.flights.client_parameters()
    }

    /// Whether the transport must not yet treat the handshake as complete. One that has closed never is.
    pub fn is_handshaking(&self) -> bool {
        match &self.phase {
            Phase::Handshake(handshake) => !handshake.is_waiting(),
            Phase::Open(..) => false,
            Phase::Closed(_) => true,
        }
    }

    /// The client's session, while it is admitted.
    pub fn session(&self) -> Option<&Session> {
        if let Phase::Open(admitted, _) = &self.phase { Some(&admitted.session) } else { None }
    }

    /// Runs hooks, and applies the deadline, the caps, reloads and a shutdown.
    ///
    /// Call it at the start, when the handshake is complete, at the time that it gives, and when `waker` is woken, even after
    /// a close. Give the same waker each time. `frames` counts the STREAM and DATAGRAM frames so far, both ways: a connection
    /// that has had none for `idle_timeout` makes way for a newcomer at `max_connections`.
    pub fn review(&mut self, waker: &Waker, frames: u64, now: Moment) -> Status {
        let clock = Clock(now, waker);
        self.lease.permit.iter_mut().for_each(|permit| permit.follow(waker));
        if let Phase::Handshake(_) = self.phase {
            self.step(None, now, |handshake, _| handshake.resume(waker, now));
        }
        if let Phase::Open(admitted, silence) = &mut self.phase {
            match silence.review(&admitted.session, &mut self.lease, frames, &clock) {
                Ok(next) => return Status::Open(admitted.session.clone(), next),
                Err(cutoff) => {
                    cutoff.count(self.lease.counters());
                    self.close(Reason::Cut(cutoff));
                }
            }
        }
        match (&self.phase, &self.lease.permit) {
            (Phase::Handshake(handshake), Some(permit)) => {
                Status::Pending(permit.deadline(handshake.deadline()))
            }
            (Phase::Closed(reason), _) => {
                let error = reason.error();
                self.linger(&clock);
                Status::Close(error)
            }
            _ => unreachable!("it is not open, and only one that has closed gives up its permit"),
        }
    }

    /// Says that the transport has ended it. A handshake that is not over then fails so, for a reason that is not a peer's text.
    pub fn end(&mut self, kind: FailureKind, detail: Option<&str>) {
        self.phase =
            match mem::replace(&mut self.phase, Phase::closed(Reason::Other("its transport has ended"))) {
                Phase::Handshake(handshake) => Phase::closed(Reason::Failed(handshake.shed(kind, detail))),
                Phase::Open(..) => return,
                closed => closed,
            };
    }

    /// Takes a step under the permit. A client that has just `proven` its address first counts against that.
    fn step(
        &mut self,
        proven: Option<IpAddr>,
        now: Moment,
        step: impl FnOnce(QuicHandshake, &mut Flights) -> Result<QuicStep, Failure>,
    ) {
        let before = mem::replace(&mut self.phase, Phase::Closed(Box::new(Reason::Other("a hook panicked"))));
        let (Phase::Handshake(handshake), Some(permit)) = (before, &mut self.lease.permit) else {
            unreachable!("a handshake has its permit")
        };
        let (now, was_negotiating) = (now.instant(), handshake.is_negotiating());
        let progress = |new_stage, bytes| Progress { new_stage, bytes, client: proven };
        let allowed = permit
            .check_time(handshake.deadline(), now)
            .and_then(|()| {
                proven.map_or(Ok(()), |_| permit.end_step(progress(false, handshake.buffered()), now))
            })
            .and_then(|()| permit.begin_step());
        // The transport may hold a lock that all its connections need, and a panic would poison that.
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let stepped = match allowed {
                Ok(()) => step(handshake, &mut self.flights)?,
                Err(kind) => return Err(handshake.shed(kind, None)),
            };
            let QuicStep::Pending(next) = stepped else { return Ok(stepped) };
            match permit.end_step(progress(next.is_negotiating() != was_negotiating, next.buffered()), now) {
                Ok(()) => Ok(QuicStep::Pending(next)),
                Err(kind) => Err(next.shed(kind, None)),
            }
        }));
        match outcome {
            Ok(Ok(QuicStep::Done(admitted))) => {
                permit.establish();
                return self.phase = Phase::Open(admitted, Silence { frames: 0, since: now });
            }
            Ok(Ok(QuicStep::Pending(next))) => return self.phase = Phase::Handshake(next),
            Ok(Err(failure)) => self.phase = Phase::closed(Reason::Failed(failure)),
            Err(_) => _ = permit.service().counters.panics.fetch_add(1, Relaxed),
        }
        // It keeps its place while its transport closes, and can still lose it.
        let _ = permit.end_step(progress(true, 0), now);
    }

    fn proven(&self) -> Option<IpAddr> {
        self.unproven.is_none().then_some(self.client)
    }

    fn close(&mut self, reason: Reason) {
        self.phase = Phase::closed(reason);
    }

    /// QUIC takes three round trips or more to close, which cannot be cut short. One that has lost its place is
    /// counted apart meanwhile, so that it holds up no accept on TCP.
    fn linger(&mut self, clock: &Clock<'_>) {
        self.lease.stop_waiting();
        self.lease.offer_slot(clock.now(), clock);
        if self.lease.has_lost_slot() {
            self.shared.unclosed.add(self.proven());
            self.lease.permit = None;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.lease.permit.is_none() {
            self.shared.unclosed.remove(self.proven());
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("session", &self.session()).finish_non_exhaustive()
    }
}

impl Phase {
    fn closed(reason: Reason) -> Self {
        Self::Closed(Box::new(reason))
    }
}

impl Reason {
    fn error(&self) -> io::Error {
        match self {
            Self::Failed(failure) => failure.clone().into(),
            Self::Cut(cutoff) => cutoff.clone().into(),
            Self::Other(why) => ConnectionError::new(io::ErrorKind::ConnectionAborted, why).into(),
        }
    }
}

impl Silence {
    /// When to look at an open connection again, or why it ends.
    fn review(
        &mut self,
        session: &Session,
        lease: &mut Lease,
        frames: u64,
        clock: &Clock<'_>,
    ) -> Result<Instant, Cutoff> {
        let (client, now) = ((session.arrival(), Some(session)), clock.now());
        lease.prepare_to_wait(client, clock);
        if let Some(cutoff) =
            lease.cutoff(Some(client), clock).or_else(|| lease.has_lost_slot().then_some(Cutoff::Idle))
        {
            return Err(cutoff);
        }
        if frames != self.frames || session.arrival().busy().load(Relaxed) > 0 {
            *self = Self { frames, since: now };
            lease.keep_slot();
        }
        let mut next = self.since + session.port().admission().limits().idle_timeout;
        if next <= now {
            lease.offer_slot(self.since, clock);
            next = now + WHILE_SILENT;
        }
        Ok(lease.next_review(Some(client), clock).map_or(next, |sooner| sooner.min(next)))
    }
}

struct Clock<'a>(Moment, &'a Waker);

impl Scheduler for Clock<'_> {
    const SLEEPS: bool = true;

    fn now(&self) -> Instant {
        self.0.instant()
    }

    fn wall(&self) -> SystemTime {
        self.0.wall()
    }

    fn waker(&self) -> Waker {
        self.1.clone()
    }
}

/// How often one that makes way is looked at, since nothing says when it speaks again.
const WHILE_SILENT: Duration = Duration::from_secs(10);
