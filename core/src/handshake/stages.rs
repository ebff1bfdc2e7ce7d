//! A handshake from its first byte to its last, and what leads from one stage to the next.

use std::net::{IpAddr, SocketAddr};
use std::task::{Poll, Waker};
use std::time::Instant;

use super::acme::AcmeValidation;
use super::fault::Fault;
use super::first_flight::{Caller, FirstFlight};
use super::key_step::{Input, KeyStep, Outcome};
use super::negotiation::{Fed, Negotiation, Withheld};
use super::pause::Held;
use super::tracker::Tracker;
use super::waiting::{Awaited, Waiting};
use super::{Connection, Failure, FailureKind, Hello, Port, Remote, Session};
use crate::base::time::Moment;

impl Port {
    /// Starts a handshake with a peer that has just connected, from `peer` if the transport has addresses.
    pub fn handshake(&self, peer: impl Into<Remote>, now: Moment) -> Handshake {
        let (Remote { peer, destination, balancer }, state) = (peer.into(), self.peek());
        let first_flight = FirstFlight::new(state.proxy_protocol.as_ref(), peer, balancer);
        let mut tracker = Tracker::new(self.clone(), peer, now.instant(), state.handshake_timeout);
        tracker.destination = destination;
        Handshake { tracker: Box::new(tracker), stage: Stage::FirstFlight(Box::new(first_flight)) }
    }
}

/// A handshake that waits for bytes from its peer.
///
/// Every call that takes `out` appends to it bytes to send, on failure too: those are the alert.
///
/// ```
/// # let engine = handclasp_tests::engine();
/// # let mut received = handclasp_tests::pair::take_output(&mut handclasp_tests::client::Client::default().start("localhost"));
/// use handclasp::{Moment, Step};
///
/// let (handshake, mut to_send) = (engine.ports()[0].handshake(None, Moment::now()), Vec::new());
/// let step = match handshake.receive(&mut received, Moment::now(), &mut to_send)? {
///     Step::Hello(hello) => Step::Pending(hello.accept(Moment::now(), &mut to_send)?),
///     other => other,
/// };
/// // Send that, and give it what comes back, until it is `Step::Done`.
/// assert!(matches!(step, Step::Pending(_)) && !to_send.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Handshake {
    tracker: Box<Tracker>,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    FirstFlight(Box<FirstFlight>),
    Negotiation(Box<Negotiation>),
    Waiting(Box<Waiting>),
    AcmeValidation(Box<AcmeValidation>),
}

/// Where a [`Handshake`] stands after more bytes. There will never be another kind of step.
#[derive(Debug)]
#[must_use]
#[expect(clippy::exhaustive_enums, reason = "a driver could do nothing with a step that it does not know")]
pub enum Step {
    /// It needs more.
    Pending(Handshake),
    /// The hello is whole, and no key work has been done. This comes once.
    Hello(Hello),
    /// It is finished, and the client is admitted.
    Done(Connection),
}

impl Handshake {
    /// Takes bytes from the peer, cut anywhere. All are used, and `bytes` may be overwritten.
    pub fn receive(mut self, bytes: &mut [u8], now: Moment, out: &mut Vec<u8>) -> Result<Step, Failure> {
        if now.instant() >= self.tracker.deadline {
            return Err(self.time_out());
        }
        self.tracker.heard |= !bytes.is_empty();
        match self.stage {
            Stage::FirstFlight(mut first_flight) => match first_flight.receive(bytes, &mut self.tracker, now)
            {
                Ok(None) => {
                    Ok(Step::Pending(Self { tracker: self.tracker, stage: Stage::FirstFlight(first_flight) }))
                }
                Ok(Some(Caller::Ca(validation))) => {
                    let this = Self { tracker: self.tracker, stage: Stage::AcmeValidation(validation) };
                    this.receive(&mut first_flight.into_hello().into_wire(), now, out)
                }
                Ok(Some(Caller::Client(listener))) => {
                    Ok(Step::Hello(Hello::new(self.tracker, first_flight.into_hello(), listener)))
                }
                Err(fault) => Err(self.tracker.fail(fault, out)),
            },
            Stage::Negotiation(negotiation) => negotiate(self.tracker, negotiation, bytes, now, out),
            Stage::AcmeValidation(ref mut validation) => match validation.receive(bytes, out) {
                Ok(()) => Ok(Step::Pending(self)),
                Err(fault) => Err(self.tracker.fail(fault, out)),
            },
            Stage::Waiting(ref waiting) if waiting.received.len() + bytes.len() > MAX_WHILE_WAITING => {
                Err(self.abort(FailureKind::TooLarge.into()))
            }
            Stage::Waiting(ref mut waiting) => {
                waiting.received.extend_from_slice(bytes);
                Ok(Step::Pending(self))
            }
        }
    }

    /// Whether it waits for a [`Signer`](crate::Signer) or an [async hook](Port::authorize_async), and not for bytes.
    ///
    /// If you use either, ask after every step. While it is true, stop reading and call [`Handshake::resume`].
    pub fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Waiting(_))
    }

    /// Goes on if the [wait](Handshake::is_waiting) is over. Otherwise `waker` is woken when it may be.
    pub fn resume(self, waker: &Waker, now: Moment, out: &mut Vec<u8>) -> Result<Step, Failure> {
        if now.instant() >= self.tracker.deadline {
            return Err(self.time_out());
        }
        let Self { tracker, stage: Stage::Waiting(mut waiting) } = self else {
            return Ok(Step::Pending(self));
        };
        let still = |tracker, waiting| Ok(Step::Pending(Self { tracker, stage: Stage::Waiting(waiting) }));
        match waiting.on {
            Awaited::Signer(ref job) => match job.poll(waker) {
                Poll::Pending => still(tracker, waiting),
                Poll::Ready(Err(_)) => {
                    Err(tracker.fail(Fault::from(FailureKind::SignerFailed).because("it panicked"), out))
                }
                Poll::Ready(Ok(withheld)) => release(tracker, withheld, waiting.received, waker, now, out),
            },
            Awaited::FirstHello(ref step) | Awaited::Flight(ref step) => match step.take() {
                None => still(tracker, waiting),
                Some(Err(fault)) => Err(tracker.fail(fault, out)),
                Some(Ok(Outcome { withheld, mut unread })) => {
                    unread.append(&mut waiting.received);
                    release(tracker, withheld, unread, waker, now, out)
                }
            },
            Awaited::Hooks(ref hooks, ..) => match hooks.poll(waker) {
                Poll::Pending => still(tracker, waiting),
                Poll::Ready(false) => Err(tracker.fail(FailureKind::NotAuthorized.into(), out)),
                Poll::Ready(true) => establish_late(tracker, *waiting, now, out),
            },
        }
    }

    /// Ends it because the peer closed the connection.
    pub fn peer_closed(self) -> Failure {
        let kind = if self.tracker.heard { FailureKind::PeerClosed } else { FailureKind::EmptyProbe };
        self.abort(kind.into())
    }

    /// Ends it because its [deadline](Handshake::deadline) has passed.
    pub fn time_out(self) -> Failure {
        self.shed(FailureKind::Timeout)
    }

    /// Ends it because the transport failed.
    pub fn transport_failed(self, error: &std::io::Error) -> Failure {
        use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, WouldBlock};
        match error.kind() {
            BrokenPipe | ConnectionAborted | ConnectionReset => self.peer_closed(),
            // On Unix, a blocking socket reports its timeout as `WouldBlock`.
            TimedOut | WouldBlock => self.time_out(),
            _ => self.abort(Fault::from(FailureKind::Transport).because(error)),
        }
    }

    /// When to give up, counted from [`Port::handshake`]. Nothing that the peer sends moves it.
    pub fn deadline(&self) -> Instant {
        self.tracker.deadline
    }

    /// How many of the peer's bytes it holds.
    pub fn buffered(&self) -> usize {
        match &self.stage {
            Stage::FirstFlight(first_flight) => first_flight.buffered(),
            Stage::Negotiation(negotiation) => negotiation.buffered(),
            Stage::AcmeValidation(validation) => validation.buffered(),
            Stage::Waiting(waiting) => waiting.held + waiting.received.capacity(),
        }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn companions(&self) -> usize {
        self.tracker.companions()
    }

    /// Whether the hello has been accepted, so that more bytes mean key work.
    pub(crate) fn is_negotiating(&self) -> bool {
        !matches!(self.stage, Stage::FirstFlight(_))
    }

    /// Whether it waits for our first flight to be made, which is of no use to a client that has closed.
    pub(crate) fn awaits_answer(&self) -> bool {
        self.is_signing() || self.awaits_first_answer()
    }

    /// Whether its next bytes could be [left for a batch](Handshake::receive_in_batch).
    pub(crate) fn gains_in_batch(&self) -> bool {
        matches!(&self.stage, Stage::Negotiation(negotiation) if negotiation.gains_in_batch())
    }

    /// [`Handshake::receive`], with the key work left for the driver to put in a batch, if that gains. No waker is woken
    /// for such a step: the driver knows when it is done.
    pub(crate) fn receive_in_batch(
        self,
        bytes: &mut [u8],
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Result<Step, Failure> {
        match self.stage {
            Stage::Negotiation(negotiation) if negotiation.gains_in_batch() => {
                let held = negotiation.buffered() + bytes.len();
                let step = KeyStep::new(Input::Flight(negotiation, bytes.to_vec()));
                Ok(Step::Pending(Self::waiting(self.tracker, Awaited::Flight(step), held)))
            }
            _ => self.receive(bytes, now, out),
        }
    }

    /// The step that its driver has yet to put in a batch.
    pub(crate) fn unstarted_step(&self) -> Option<&KeyStep> {
        self.key_step().filter(|step| step.is_unstarted())
    }

    pub(crate) fn awaits_first_answer(&self) -> bool {
        matches!(&self.stage, Stage::Waiting(waiting) if matches!(waiting.on, Awaited::FirstHello(_)))
    }

    fn is_signing(&self) -> bool {
        matches!(&self.stage, Stage::Waiting(waiting) if matches!(waiting.on, Awaited::Signer(_)))
    }

    /// Whether we have asked for a retry, so that the next bytes would start a key exchange.
    pub(crate) fn awaits_second_hello(&self) -> bool {
        matches!(&self.stage, Stage::Negotiation(negotiation) if negotiation.awaits_second_hello())
    }

    /// Whether the peer is a balancer that has yet to say who the client is.
    pub(crate) fn awaits_proxy_header(&self) -> bool {
        matches!(&self.stage, Stage::FirstFlight(first_flight) if first_flight.awaits_header())
    }

    /// How many bytes that header still has at least.
    pub(super) fn header_wanted(&self) -> usize {
        if let Stage::FirstFlight(first_flight) = &self.stage { first_flight.header_wanted() } else { 0 }
    }

    /// Ends it with no outcome, once it is known who the client is.
    pub(super) fn withdraw(self, balancer: Option<IpAddr>) -> Remote {
        let (peer, destination) = (self.tracker.peer, self.tracker.destination);
        self.tracker.withdraw();
        Remote { peer, destination, balancer }
    }

    /// The client's address, once a PROXY header has given it.
    pub(crate) fn proxied_client(&self) -> Option<SocketAddr> {
        self.tracker.proxied_client()
    }

    /// Ends it for a driver's reason, with no alert.
    pub(crate) fn shed(self, kind: FailureKind) -> Failure {
        let kind = match kind {
            FailureKind::Timeout if self.is_signing() => FailureKind::SignerTimeout,
            kind => kind,
        };
        self.abort(kind.into())
    }

    fn key_step(&self) -> Option<&KeyStep> {
        let Stage::Waiting(waiting) = &self.stage else { return None };
        let (Awaited::FirstHello(step) | Awaited::Flight(step)) = &waiting.on else { return None };
        Some(step)
    }

    fn waiting(tracker: Box<Tracker>, on: Awaited, held: usize) -> Self {
        Self { tracker, stage: Stage::Waiting(Box::new(Waiting { on, received: Vec::new(), held })) }
    }

    fn abort(self, fault: Fault) -> Failure {
        self.tracker.fail(fault, &mut Vec::new())
    }
}

impl Hello {
    /// Does the key work and appends our first flight to `out`, or else the alert.
    pub fn accept(self, now: Moment, out: &mut Vec<u8>) -> Result<Handshake, Failure> {
        if now.instant() >= self.deadline() {
            return Err(self.time_out());
        }
        let Held { tracker, arrival, reader, overrides } = *self.0;
        let negotiation = match Negotiation::start(arrival, &reader, overrides, now) {
            Ok(negotiation) => negotiation,
            Err(fault) => return Err(tracker.fail(fault, out)),
        };
        let handshake = Handshake { tracker, stage: Stage::Negotiation(negotiation) };
        match handshake.receive(&mut reader.into_wire(), now, out)? {
            Step::Pending(handshake) => Ok(handshake),
            Step::Hello(_) | Step::Done(_) => {
                unreachable!("a client's Finished covers our random, which it has not seen")
            }
        }
    }

    /// [`Hello::accept`], with the key work left for the driver to put in a batch.
    pub(crate) fn accept_in_batch(self) -> Handshake {
        let Held { tracker, arrival, reader, overrides } = *self.0;
        let (held, input) = (reader.buffered(), Input::FirstHello(arrival, reader, overrides));
        Handshake::waiting(tracker, Awaited::FirstHello(KeyStep::new(input)), held)
    }
}

/// Gives rustls the bytes: here, or on a pool if it may come to a signature that blocks.
fn negotiate(
    tracker: Box<Tracker>,
    mut negotiation: Box<Negotiation>,
    bytes: &mut [u8],
    now: Moment,
    out: &mut Vec<u8>,
) -> Result<Step, Failure> {
    let Some(pool) = negotiation.pool().cloned() else {
        let answer_at = out.len();
        let fed = negotiation.feed(bytes, now, out);
        return conclude(tracker, negotiation, fed, now, out, answer_at);
    };
    let (held, mut bytes) = (negotiation.buffered() + bytes.len(), bytes.to_vec());
    let job = pool.spawn(move || {
        let mut answer = Vec::new();
        let fed = negotiation.feed(&mut bytes, now, &mut answer);
        Withheld { negotiation, fed, answer }
    });
    match job {
        Some(job) => Ok(Step::Pending(Handshake::waiting(tracker, Awaited::Signer(job), held))),
        None => Err(tracker.fail(FailureKind::SignerBusy.into(), out)),
    }
}

/// Takes back a step that was done elsewhere, and then what has been `received` since.
fn release(
    tracker: Box<Tracker>,
    Withheld { negotiation, fed, answer }: Withheld,
    mut received: Vec<u8>,
    waker: &Waker,
    now: Moment,
    out: &mut Vec<u8>,
) -> Result<Step, Failure> {
    let answer_at = out.len();
    if out.capacity() == 0 {
        *out = answer;
    } else {
        out.extend(answer);
    }
    let step = match conclude(tracker, negotiation, fed, now, out, answer_at)? {
        Step::Pending(next) if !received.is_empty() => next.receive(&mut received, now, out)?,
        step => step,
    };
    match step {
        // If that has begun another wait, `waker` is for its end.
        Step::Pending(next) => next.resume(waker, now, out),
        step => Ok(step),
    }
}

/// Says where a step has led, whose answer is in `out` from `answer_at`.
///
/// rustls has no alert for a client that is refused after its last flight. The answer to that, with the ticket, is
/// then withheld.
fn conclude(
    tracker: Box<Tracker>,
    negotiation: Box<Negotiation>,
    mut fed: Fed,
    now: Moment,
    out: &mut Vec<u8>,
    answer_at: usize,
) -> Result<Step, Failure> {
    match negotiation.is_finished(&mut fed) {
        Ok(false) => return Ok(Step::Pending(Handshake { tracker, stage: Stage::Negotiation(negotiation) })),
        Err(fault) => return Err(tracker.fail(fault, out)),
        Ok(true) => {}
    }
    let session = match negotiation.admit(&tracker, now) {
        Ok(session) => session,
        Err(fault) => {
            out.truncate(answer_at);
            return Err(tracker.fail(fault, out));
        }
    };
    let Some(hooks) = tracker.port.hooks().authorizers.ask(&session) else {
        return Ok(Step::Done(establish(*tracker, *negotiation, session, fed)));
    };
    let (held, answer) = (negotiation.buffered() + fed.buffered(), out.split_off(answer_at));
    let awaited = Awaited::Hooks(hooks, Withheld { negotiation, fed, answer }, session);
    // Most hooks answer at once.
    Handshake::waiting(tracker, awaited, held).resume(Waker::noop(), now, out)
}

fn establish_late(
    tracker: Box<Tracker>,
    waiting: Waiting,
    now: Moment,
    out: &mut Vec<u8>,
) -> Result<Step, Failure> {
    let Waiting {
        on: Awaited::Hooks(_, Withheld { mut negotiation, mut fed, answer }, shown),
        mut received,
        ..
    } = waiting
    else {
        unreachable!("the hooks have answered")
    };
    let session = match negotiation.admit_again(&shown, &tracker, now) {
        Ok(session) => session,
        Err(fault) => return Err(tracker.fail(fault, out)),
    };
    out.extend(answer);
    if !fed.has_failed() {
        fed.append(negotiation.feed(&mut received, now, out));
    }
    Ok(Step::Done(establish(*tracker, *negotiation, session, fed)))
}

fn establish(tracker: Tracker, negotiation: Negotiation, session: Session, fed: Fed) -> Connection {
    tracker.establish(&session);
    negotiation.into_connection(session, fed)
}

/// For a caller that had already read more when the wait began.
const MAX_WHILE_WAITING: usize = 128 << 10;
