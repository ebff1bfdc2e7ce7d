//! The ways in which a connection ends, and what its client sees of each.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::run::{Closing, Next, Phase, Run};
use crate::admission::{Cutoff, Linger, Standing};
use crate::drivers::event_loop::conn::{Ending, Open, Receiver};
use crate::drivers::event_loop::link::Link;
use crate::drivers::event_loop::socket::Socket;
use crate::drivers::event_loop::worker_state::WorkerState;
use crate::drivers::event_loop::{Closed, Detached, Handler};
use crate::drivers::poll_stream::Stream;
use crate::drivers::transport::{Outbox, wind_down};
use crate::handshake::{Failure, Passthrough};

impl<H: Handler> Run<'_, H> {
    pub(super) fn refuse(&mut self, failure: &Failure, outbox: Outbox) -> Next<H> {
        self.begin_closing(Closing { outbox, linger: Linger::after(failure)?, admitted: None })
    }

    pub(super) fn end(&mut self, open: Open, state: H::State, ending: Ending) -> Next<H> {
        let mut link = open.link;
        let notify = !matches!(ending, Ending::Truncate);
        let may_send_more = match ending {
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
        self.close(link, if may_send_more { Linger::Reply } else { Linger::FinalReply })
    }

    pub(super) fn cutoff(&self, standing: Standing<'_>) -> Option<Cutoff> {
        standing.is_timed().then(|| standing.cutoff(self.worker.moment()))?
    }

    /// What is queued is dropped, here and in the kernel.
    pub(super) fn cut_off(&mut self, _: Open, state: H::State, cutoff: Cutoff) -> Next<H> {
        self.worker.control.counters.count(&cutoff);
        self.socket.reset_on_close();
        self.handler.closed(state, &Closed::by(cutoff));
        None
    }

    /// Ends it so that the client cannot take it for a clean end: with the alert if TLS failed, else with a reset.
    pub(super) fn reset(&mut self, mut link: Link) -> Next<H> {
        if link.is_broken() {
            return self.close(link, Linger::Alert);
        }
        let _ = link.flush(&mut self.socket);
        self.socket.reset_on_close();
        None
    }

    pub(super) fn wind_down(&mut self, mut closing: Closing) -> Next<H> {
        if let Some(cutoff) = self.cutoff(closing.standing()) {
            return self.cut_short(&closing, &cutoff);
        }
        let unsent = closing.outbox.unsent();
        // The FIN goes even just before the close: that would be a reset if input came meanwhile, and drop what is
        // still corked.
        let now = wind_down(&mut closing.outbox, &mut self.socket, Socket::finish).ok()?;
        if closing.linger.is_over(now.all_sent, now.client_closed) {
            return None;
        }
        if closing.outbox.unsent() < unsent && closing.linger.restarts() {
            self.since = self.worker.now;
        }
        if now.all_sent {
            self.permit.linger(|| self.worker.mailbox.shed_waker(self.id), self.since);
        }
        if now.more_input {
            self.socket.ask_for_another_run();
        }
        Some(Phase::Closing(closing))
    }

    pub(super) fn review_closing(&mut self, closing: Closing) -> Next<H> {
        if closing.linger.restarts() && !closing.outbox.is_empty() {
            self.note_delivery();
        }
        let overdue = self.worker.now >= closing.deadline(self.since, self.worker);
        match self.cutoff(closing.standing()).or(overdue.then_some(Cutoff::Idle)) {
            Some(cutoff) => self.cut_short(&closing, &cutoff),
            None => Some(Phase::Closing(closing)),
        }
    }

    /// Stops waiting for the client. One that has not had all of its data must not see a clean end.
    pub(super) fn cut_short(&mut self, closing: &Closing, cutoff: &Cutoff) -> Next<H> {
        if cutoff.cuts_short(closing.outbox.is_empty()) {
            self.socket.reset_on_close();
            if closing.linger != Linger::Alert {
                self.worker.control.counters.count(cutoff);
            }
        }
        None
    }

    pub(super) fn make_way(&mut self, closing: &Closing) -> Next<H> {
        if closing.linger != Linger::Alert {
            self.worker.control.counters.closed_lingering.fetch_add(1, Relaxed);
        }
        None
    }

    fn close(&mut self, link: Link, linger: Linger) -> Next<H> {
        let admitted = Some((link.arrival().clone(), link.session().cloned()));
        self.begin_closing(Closing { outbox: link.into_outbox(), linger, admitted })
    }

    fn begin_closing(&mut self, closing: Closing) -> Next<H> {
        (self.socket.finishing, self.since) = (true, self.worker.now);
        self.wind_down(closing)
    }
}

pub(super) fn hand_over(socket: Socket, link: Link, receive: Receiver, worker: &WorkerState) {
    let detached: io::Result<_> = socket.release(&worker.registry).map(|socket| match link {
        Link::Tls(channel) => Detached::Tls(Stream::new(socket, channel, None)),
        Link::Raw(arrival, unread) => {
            Detached::Passthrough(socket, Passthrough::new(arrival, unread.into_vec()))
        }
    });
    match detached {
        Ok(detached) => receive(detached),
        Err(error) => tracing::error!(%error, "cannot detach a connection"),
    }
}
