//! The ways in which a connection ends, and what its client sees of each.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Cause, Next, Phase, Run};
use crate::drivers::event_loop::conn::{Ending, Open, Receiver};
use crate::drivers::event_loop::link::Link;
use crate::drivers::event_loop::socket::Socket;
use crate::drivers::event_loop::worker::WorkerState;
use crate::drivers::event_loop::{Closed, Detached, Handler};
use crate::drivers::poll_stream::{self as stream, Outbox, REFUSAL_LINGER, Stream, unless_blocked};
use crate::handshake::{Failure, Passthrough};

pub(in crate::drivers::event_loop) struct Closing {
    outbox: Outbox,
    /// How long to wait for the client's close once all is sent.
    linger: Duration,
    /// Whether it was refused, and so still counts as pending and may be shed.
    refused: bool,
}

impl Closing {
    pub(super) fn is_refusal(&self) -> bool {
        self.refused
    }

    pub(super) fn is_lingering(&self) -> bool {
        !self.refused && self.outbox.is_empty()
    }

    pub(super) fn patience(&self, worker: &WorkerState) -> Duration {
        if self.outbox.is_empty() || self.refused { self.linger } else { worker.limits.idle_timeout }
    }
}

impl<H: Handler> Run<'_, H> {
    /// Waits briefly for the client to close first, or a reset could overtake the alert.
    pub(super) fn refuse(&mut self, failure: &Failure, outbox: Outbox) -> Next<H> {
        if !stream::deserves_linger(failure) {
            return None;
        }
        self.begin_closing(Closing { outbox, linger: REFUSAL_LINGER, refused: true })
    }

    pub(super) fn end(&mut self, open: Open, state: H::State, ending: Ending) -> Next<H> {
        let mut link = open.link;
        let notify = !matches!(ending, Ending::Truncate);
        let linger = match ending {
            Ending::Truncate => !link.peer_has_closed(),
            Ending::Close { linger } => (linger || self.socket.may_have_input()) && !link.peer_has_closed(),
            Ending::Detach(receive) => {
                self.handler.closed(state, &Closed::Detached);
                self.detach = Some((link, receive));
                return None;
            }
        };
        self.handler.closed(state, &Closed::Finished);
        if notify && link.close_write().is_err() {
            return self.reset(link);
        }
        let linger = if linger { CLOSE_LINGER } else { Duration::ZERO };
        self.begin_closing(Closing { outbox: link.into_outbox(), linger, refused: false })
    }

    pub(super) fn abort(&mut self, open: Open, state: H::State, reason: &Closed) -> Next<H> {
        let counters = &self.worker.control.counters;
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
    pub(super) fn reset(&mut self, mut link: Link) -> Next<H> {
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

    /// Stops waiting for the client. One that has not had all of its data must not see a clean end.
    pub(super) fn cut_short(&mut self, closing: &Closing, cause: &Cause) -> Next<H> {
        let (counters, unsent) = (&self.worker.control.counters, !closing.outbox.is_empty());
        match cause {
            _ if closing.refused => {}
            Cause::Shed(_) => drop(counters.closed_lingering.fetch_add(1, Relaxed)),
            Cause::Stop if unsent => drop(counters.closed_at_shutdown.fetch_add(1, Relaxed)),
            Cause::Review if unsent => drop(counters.closed_idle.fetch_add(1, Relaxed)),
            _ => {}
        }
        if unsent {
            self.socket.reset_on_close();
        }
        None
    }

    fn begin_closing(&mut self, closing: Closing) -> Next<H> {
        (self.socket.finishing, self.since) = (true, self.worker.now);
        self.wind_down(closing)
    }

    pub(super) fn wind_down(&mut self, mut closing: Closing) -> Next<H> {
        let had_backlog = !closing.outbox.is_empty();
        let sent = unless_blocked(closing.outbox.flush(&mut self.socket)).ok()?.is_some();
        if had_backlog && self.socket.moved() && !closing.refused {
            self.since = self.worker.now;
        }
        // Even just before the close: that would be a reset if input came meanwhile, and drop what is still corked.
        if sent {
            self.socket.finish().ok()?;
        }
        let ended = stream::discard_input(&mut self.socket).ok()?;
        (!sent || !(ended || closing.linger.is_zero())).then_some(Phase::Closing(closing))
    }
}

pub(super) fn hand_over(socket: Socket, link: Link, receive: Receiver, worker: &WorkerState) {
    let detached: io::Result<_> = socket.release(&worker.registry).map(|socket| match link {
        Link::Tls(channel) => Detached::Tls(Stream::new(socket, channel)),
        Link::Raw(arrival, unread) => {
            Detached::Passthrough(socket, Passthrough::new(arrival, unread.into_vec()))
        }
    });
    match detached {
        Ok(detached) => receive(detached),
        Err(error) => tracing::error!(%error, "cannot detach a connection"),
    }
}

/// Long enough for a slow reader to empty the kernel's send buffer.
const CLOSE_LINGER: Duration = Duration::from_secs(30);
