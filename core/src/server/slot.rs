//! The life of one connection on a worker, from accept to the close of its socket.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use super::conn::{Conn, Detached, Ending, Open, token};
use super::link::Link;
use super::pause::{Decision, Pause};
use super::queue::Id;
use super::socket::Socket;
use super::worker::Surroundings;
use super::{Closed, Handler};
use crate::config::ListenerMode;
use crate::gate::Permit;
use crate::handshake::{Connection, Failure, FailureKind, Handshake, Hello, Passthrough, Session, Step};
use crate::material::KeyPair;
use crate::stream::{self, Channel, Outbox, REFUSAL_LINGER, Stream, unless_blocked};
use crate::sys;
use crate::time::Moment;

pub(super) struct Slot<S> {
    pub(super) id: Id,
    pub(super) socket: Socket,
    pub(super) permit: Permit,
    pub(super) phase: Phase<S>,
    /// When the handshake last moved on a stage, or an open connection last passed data. Dripping is no progress.
    pub(super) since: Instant,
}

pub(super) enum Phase<S> {
    Handshake(Handshake, Outbox),
    /// Waiting for a decision from elsewhere.
    Deferred(Hello),
    /// Waiting for its turn at key work.
    Queued(Hello),
    Open(Open, S),
    Closing(Closing),
}

pub(super) struct Closing {
    outbox: Outbox,
    /// How long to wait for the client's close once all is sent.
    linger: Duration,
    /// Whether it was refused, and so still counts as pending and may be shed.
    refused: bool,
}

/// Why a connection is being run.
pub(super) enum Cause {
    Event,
    /// Its turn at key work has come.
    KeyWork,
    /// A deadline may have passed, or a policy changed.
    Review,
    Resume(Decision, Option<KeyPair>),
    Shed(FailureKind),
    Stop,
}

impl<S> Slot<S> {
    /// Gives the slot back unless the connection is over.
    pub(super) fn run(
        self,
        cause: Cause,
        handler: &mut impl Handler<State = S>,
        around: &mut Surroundings,
    ) -> Option<Self> {
        let Self { id, mut socket, permit, phase, since } = self;
        socket.begin_run();
        let mut run = Run { id, socket, permit, since, handler, around, detach: None };
        let phase = run.dispatch(phase, cause);
        let Run { mut socket, mut permit, since, handler, around, detach, .. } = run;
        if let Some((link, receive)) = detach {
            hand_over(socket, link, receive, around);
            return None;
        }
        let phase = phase?;
        permit.hold(phase.buffered());
        // A hello's turn usually comes before the next poll, and its flight should not wait for this.
        if matches!(phase, Phase::Queued(_)) {
            return Some(Self { id, socket, permit, phase, since });
        }
        if let Err(error) = socket.watch(&around.registry, token(id.slot, None)) {
            match phase {
                Phase::Handshake(handshake, _) => drop(handshake.transport_failed(&error)),
                Phase::Open(_, state) => handler.closed(state, &Closed::Failed(error)),
                _ => {}
            }
            socket.reset_on_close();
            return None;
        }
        Some(Self { id, socket, permit, phase, since })
    }

    /// When to review it next. Every phase has such a time.
    pub(super) fn deadline(&self, around: &Surroundings) -> Instant {
        match &self.phase {
            Phase::Handshake(handshake, _) => handshake.deadline(),
            Phase::Deferred(hello) | Phase::Queued(hello) => hello.deadline(),
            Phase::Closing(closing) => self.since + closing.patience(around),
            Phase::Open(open, _) => {
                let expiry = open.link.session().and_then(|session| expiry(session, around.now));
                [open.timer, expiry]
                    .into_iter()
                    .flatten()
                    .fold(self.since + around.limits.idle_timeout, Instant::min)
            }
        }
    }

    /// Since when it has stalled, if it is one that the caps may shed.
    pub(super) fn stalled_since(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Open(..) | Phase::Closing(Closing { refused: false, .. }) => None,
            _ => Some(self.since),
        }
    }
}

impl<S> Phase<S> {
    fn buffered(&self) -> usize {
        match self {
            Self::Handshake(handshake, outbox) => handshake.buffered() + outbox.bytes.capacity(),
            Self::Deferred(hello) | Self::Queued(hello) => hello.buffered(),
            Self::Open(..) | Self::Closing(_) => 0,
        }
    }
}

impl Closing {
    fn patience(&self, around: &Surroundings) -> Duration {
        if self.outbox.is_empty() || self.refused { self.linger } else { around.limits.idle_timeout }
    }
}

/// One run of one connection. Each step gives the next phase, or `None` to close the socket.
struct Run<'a, H> {
    id: Id,
    socket: Socket,
    permit: Permit,
    since: Instant,
    handler: &'a mut H,
    around: &'a mut Surroundings,
    detach: Option<(Link, Box<dyn FnOnce(Detached)>)>,
}

type Next<H> = Option<Phase<<H as Handler>::State>>;

impl<H: Handler> Run<'_, H> {
    fn dispatch(&mut self, phase: Phase<H::State>, cause: Cause) -> Next<H> {
        let now = self.around.now;
        match (phase, cause) {
            (Phase::Open(open, state), Cause::Event | Cause::KeyWork) => self.serve(open, state),
            (Phase::Open(open, state), Cause::Review) => self.review(open, state),
            (Phase::Open(open, state), Cause::Stop) => self.abort(open, state, &Closed::Shutdown),
            (Phase::Closing(closing), Cause::Event | Cause::KeyWork) => self.wind_down(closing),
            (Phase::Closing(closing), Cause::Review) if now < self.since + closing.patience(self.around) => {
                Some(Phase::Closing(closing))
            }
            (Phase::Closing(closing), Cause::Review | Cause::Shed(_) | Cause::Stop) => {
                if !closing.outbox.is_empty() {
                    self.socket.reset_on_close();
                }
                None
            }

            (Phase::Handshake(handshake, outbox), Cause::Event | Cause::KeyWork) => {
                self.shake(handshake, outbox)
            }
            (Phase::Handshake(handshake, _), Cause::Review) if now >= handshake.deadline() => {
                over(handshake.time_out())
            }
            (Phase::Handshake(handshake, _), Cause::Shed(kind)) => over(handshake.shed(kind)),

            (Phase::Deferred(mut hello), Cause::Resume(decision, certificate)) => {
                certificate.into_iter().for_each(|certificate| hello.set_certificate(certificate));
                self.decide(hello, decision)
            }
            (Phase::Queued(hello), Cause::KeyWork) if self.socket.peer_has_gone() => {
                self.leave_queue(hello, FailureKind::PeerClosed)
            }
            (Phase::Queued(hello), Cause::KeyWork) => self.answer(hello),
            (Phase::Queued(hello), Cause::Event) if self.socket.hung_up() => {
                self.leave_queue(hello, FailureKind::PeerClosed)
            }
            (Phase::Queued(hello), Cause::Shed(kind)) => self.leave_queue(hello, kind),
            (Phase::Deferred(hello), Cause::Event) if self.socket.hung_up() => {
                over(hello.shed(FailureKind::PeerClosed))
            }
            (Phase::Deferred(hello), Cause::Shed(kind)) => over(hello.shed(kind)),
            (Phase::Deferred(hello) | Phase::Queued(hello), Cause::Review) if now >= hello.deadline() => {
                over(hello.time_out())
            }

            (_, Cause::Stop) => None,
            (phase, _) => Some(phase),
        }
    }

    fn shake(&mut self, handshake: Handshake, mut outbox: Outbox) -> Next<H> {
        if handshake.awaits_second_hello() && self.socket.hung_up() {
            return over(handshake.peer_closed());
        }
        match stream::pump(handshake, &mut self.socket, &mut outbox) {
            Ok(Step::Pending(handshake)) => Some(Phase::Handshake(handshake, outbox)),
            Ok(Step::Hello(hello)) => self.pause(hello),
            Ok(Step::Done(connection)) => self.establish(connection, outbox),
            Err(failure) => self.refuse(&failure, outbox),
        }
    }

    fn pause(&mut self, mut hello: Hello) -> Next<H> {
        // Behind a balancer, only now is the client's address known.
        if hello
            .proxied_destination()
            .and(hello.peer())
            .is_some_and(|client| !self.permit.claim_source(client.ip(), &self.around.limits))
        {
            return over(hello.shed(FailureKind::TooManyFromSource));
        }
        self.since = self.around.now;
        let mut decision = Decision::ByListener;
        self.handler.hello(Pause {
            hello: &mut hello,
            decision: &mut decision,
            mailbox: &self.around.mailbox,
            id: self.id,
        });
        self.decide(hello, decision)
    }

    fn decide(&mut self, hello: Hello, decision: Decision) -> Next<H> {
        let mut outbox = Outbox::default();
        match decision {
            Decision::Later => Some(Phase::Deferred(hello)),
            Decision::Refuse => self.refuse(&hello.refuse(&mut outbox.bytes), outbox),
            Decision::ByListener if hello.listener().mode() != ListenerMode::Passthrough => {
                self.since = self.around.now;
                self.around.key_work.hellos.push_back(self.id);
                Some(Phase::Queued(hello))
            }
            Decision::ByListener | Decision::Passthrough => match hello.passthrough() {
                Ok(passthrough) => {
                    let (arrival, bytes) = passthrough.into_parts();
                    self.open(Link::Raw(arrival, bytes.into()))
                }
                Err(failure) => self.refuse(&failure, outbox),
            },
        }
    }

    fn leave_queue(&mut self, hello: Hello, kind: FailureKind) -> Next<H> {
        let now = self.around.now;
        self.around.key_work.note_abandoned(now.saturating_duration_since(self.since), now);
        over(hello.shed(kind))
    }

    fn answer(&mut self, hello: Hello) -> Next<H> {
        let mut outbox = Outbox::default();
        self.since = self.around.now;
        match hello.accept(Moment::now(), &mut outbox.bytes) {
            Ok(handshake) => self.shake(handshake, outbox),
            Err(failure) => self.refuse(&failure, outbox),
        }
    }

    /// Waits briefly for the client to close first, or a reset could overtake the alert.
    fn refuse(&mut self, failure: &Failure, outbox: Outbox) -> Next<H> {
        if !stream::deserves_linger(failure) {
            return None;
        }
        self.begin_closing(Closing { outbox, linger: REFUSAL_LINGER, refused: true })
    }

    fn establish(&mut self, connection: Connection, outbox: Outbox) -> Next<H> {
        let channel = Channel::new(connection, outbox);
        if channel.outbox().is_empty() && !channel.has_unread() {
            // With no ticket to carry our ACK, a client under Nagle's rule would hold its request for 40 ms.
            let _ = sys::acknowledge(self.socket.stream().into());
        }
        self.open(Link::Tls(channel))
    }

    fn open(&mut self, link: Link) -> Next<H> {
        self.permit.establish();
        self.since = self.around.now;
        let mut open = Open::new(link);
        let mut conn = Conn {
            socket: &mut self.socket,
            open: &mut open,
            around: self.around,
            id: self.id,
            ending: None,
        };
        match (self.handler.open(&mut conn), conn.ending) {
            (Ok(state), None) => self.serve(open, state),
            (Ok(state), Some(ending)) => self.end(open, state, ending),
            (Err(_), _) => self.reset(open.link),
        }
    }

    fn serve(&mut self, mut open: Open, mut state: H::State) -> Next<H> {
        open.bell.iter().for_each(|bell| bell.reset());
        // First, so that the handler finds room if the client has made some.
        self.send(&mut open, false);
        let mut conn = Conn {
            socket: &mut self.socket,
            open: &mut open,
            around: self.around,
            id: self.id,
            ending: None,
        };
        let result = unless_blocked(self.handler.ready(&mut state, &mut conn));
        let ending = conn.ending;
        (open.timer_fired, open.sources) = Default::default();
        match (result, ending) {
            (Err(error), _) => return self.abort(open, state, &Closed::Failed(error)),
            (Ok(_), Some(ending)) => return self.end(open, state, ending),
            (Ok(_), None) => self.send(&mut open, true),
        }
        if self.socket.moved() {
            self.since = self.around.now;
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
            self.around.again.push(self.id);
        }
    }

    fn review(&mut self, mut open: Open, state: H::State) -> Next<H> {
        let now = self.around.now;
        let watched = open.link.session().filter(|session| session.port().peek().clients.closes_lapsed());
        if let Some(rejection) = watched.and_then(|session| session.lapsed(SystemTime::now())) {
            return self.abort(open, state, &Closed::Lapsed(rejection));
        }
        if now >= self.since + self.around.limits.idle_timeout {
            return self.abort(open, state, &Closed::Idle);
        }
        if open.timer.take_if(|at| *at <= now).is_none() {
            return Some(Phase::Open(open, state));
        }
        open.timer_fired = true;
        self.serve(open, state)
    }

    fn end(&mut self, open: Open, state: H::State, ending: Ending) -> Next<H> {
        let mut link = open.link;
        let linger = match ending {
            Ending::Close { linger } => (linger || self.socket.may_have_input()) && !link.peer_closed(),
            Ending::Detach(receive) => {
                self.handler.closed(state, &Closed::Detached);
                self.detach = Some((link, receive));
                return None;
            }
        };
        self.handler.closed(state, &Closed::Finished);
        if link.close().is_err() {
            return self.reset(link);
        }
        let linger = if linger { CLOSE_LINGER } else { Duration::ZERO };
        self.begin_closing(Closing { outbox: link.into_outbox(), linger, refused: false })
    }

    fn abort(&mut self, open: Open, state: H::State, reason: &Closed) -> Next<H> {
        let counters = &self.around.control.counters;
        match reason {
            Closed::Idle => drop(counters.closed_idle.fetch_add(1, Relaxed)),
            Closed::Lapsed(_) => drop(counters.closed_lapsed.fetch_add(1, Relaxed)),
            Closed::Shutdown => drop(counters.closed_at_shutdown.fetch_add(1, Relaxed)),
            _ => {}
        }
        self.handler.closed(state, reason);
        self.reset(open.link)
    }

    /// Ends it so that the client cannot take it for a clean end: with the alert if TLS failed, else with a reset.
    fn reset(&mut self, mut link: Link) -> Next<H> {
        if link.is_broken() {
            return self.begin_closing(Closing {
                outbox: link.into_outbox(),
                linger: REFUSAL_LINGER,
                refused: true,
            });
        }
        let _ = link.flush(&mut self.socket);
        self.socket.reset_on_close();
        None
    }

    fn begin_closing(&mut self, closing: Closing) -> Next<H> {
        (self.socket.finishing, self.since) = (true, self.around.now);
        self.wind_down(closing)
    }

    fn wind_down(&mut self, mut closing: Closing) -> Next<H> {
        let had_backlog = !closing.outbox.is_empty();
        let sent = unless_blocked(closing.outbox.flush(&mut self.socket)).ok()?.is_some();
        if had_backlog && self.socket.moved() && !closing.refused {
            self.since = self.around.now;
        }
        if sent && closing.linger.is_zero() && !self.socket.may_have_input() {
            return None;
        }
        if sent {
            self.socket.finish().ok()?;
        }
        let ended = stream::discard_input(&mut self.socket).ok()?;
        (!sent || !(ended || closing.linger.is_zero())).then_some(Phase::Closing(closing))
    }
}

/// The failure has been counted and observed where it arose.
fn over<S>(_: Failure) -> Option<Phase<S>> {
    None
}

/// When a verified client's chain expires, if its port closes connections then.
fn expiry(session: &Session, now: Instant) -> Option<Instant> {
    session.client().verified().filter(|_| session.port().peek().clients.closes_lapsed())?;
    Some(now + session.until_expiry_check(SystemTime::now())?)
}

fn hand_over(socket: Socket, link: Link, receive: Box<dyn FnOnce(Detached)>, around: &Surroundings) {
    let detached: io::Result<_> = socket.release(&around.registry).map(|socket| match link {
        Link::Tls(channel) => Detached::Tls(Stream::new(socket, channel)),
        Link::Raw(arrival, unread) => Detached::Passthrough(socket, Passthrough::new(arrival, unread.into())),
    });
    match detached {
        Ok(detached) => receive(detached),
        Err(error) => tracing::error!(%error, "cannot detach a connection"),
    }
}

/// Long enough for a slow reader to empty the kernel's send buffer.
const CLOSE_LINGER: Duration = Duration::from_secs(30);
