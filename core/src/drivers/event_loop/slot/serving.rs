//! An open connection, which is its handler's.

use super::run::{Outcome, Phase, Run};
use crate::connection::{Cutoff, Open, unless_blocked};
use crate::drivers::event_loop::conn::{Ending, Served};
use crate::drivers::event_loop::socket::Io;
use crate::drivers::event_loop::{Closed, Conn, Handler};

impl<H: Handler> Run<'_, H> {
    pub(super) fn open(&mut self, open: Open) -> Outcome<H::State> {
        let mut served = Served::new(open);
        match self.call(&mut served, |handler, conn| handler.open(conn)) {
            (Ok(state), None) => self.serve(served, state),
            (Ok(state), Some(ending)) => self.end(served.open, state, ending),
            (Err(_), _) => self.abort(served.open),
        }
    }

    pub(super) fn serve(&mut self, mut served: Served, mut state: H::State) -> Outcome<H::State> {
        if let Err(cutoff) = served.open.check(&self.io()) {
            return self.cut_off(state, cutoff);
        }
        served.waker.iter().for_each(|waker| waker.reset());
        // First, so that the handler finds room if the client has made some.
        if served.open.is_blocked() {
            self.flush(&mut served);
        }
        let outcome = self.call(&mut served, |handler, conn| unless_blocked(handler.ready(&mut state, conn)));
        (served.timer_fired, served.sources) = Default::default();
        match outcome {
            _ if let Err(cutoff) = served.open.check(&self.io()) => self.cut_off(state, cutoff),
            (Err(error), _) => {
                self.handler.closed(state, &Closed::Failed(error));
                self.abort(served.open)
            }
            (Ok(_), Some(ending)) => self.end(served.open, state, ending),
            (Ok(_), None) => {
                self.flush(&mut served);
                self.wait(served, state)
            }
        }
    }

    pub(super) fn review(&mut self, mut served: Served, state: H::State) -> Outcome<H::State> {
        let now = self.worker.now;
        served.timer_fired = served.timer.take_if(|at| *at <= now).is_some();
        // Only a relay can tell whether its upstream has been reading what the kernel holds.
        match served.timer_fired || served.is_relayed && served.open.seems_idle(now) {
            true => self.serve(served, state),
            false => self.wait(served, state),
        }
    }

    pub(super) fn cut_off(&mut self, state: H::State, cutoff: Cutoff) -> Outcome<H::State> {
        self.handler.closed(state, &Closed::by(cutoff));
        Outcome::Over
    }

    fn call<R>(
        &mut self,
        served: &mut Served,
        call: impl FnOnce(&mut H, &mut Conn<'_>) -> R,
    ) -> (R, Option<Ending>) {
        let mut conn = Conn::new(Io { socket: self.socket, worker: self.worker, id: self.id }, served);
        (call(self.handler, &mut conn), conn.ending)
    }

    fn flush(&mut self, served: &mut Served) {
        if served.send_failure.is_none()
            && let Err(error) = unless_blocked(served.open.flush(&mut self.io()))
        {
            served.send_failure = Some(error.kind());
            // The handler may be waiting to write, and no event is sure to come.
            self.worker.again.push(self.id);
        }
    }

    fn wait(&mut self, mut served: Served, state: H::State) -> Outcome<H::State> {
        match served.open.review(&self.io(), || None) {
            Ok(review_at) => {
                let first = review_at.into_iter().chain(served.timer).min();
                Outcome::Waits(Phase::Open(served, state), first)
            }
            Err(cutoff) => self.cut_off(state, cutoff),
        }
    }

    fn end(&mut self, mut open: Open, state: H::State, ending: Ending) -> Outcome<H::State> {
        self.handler.closed(
            state,
            if let Ending::Detach(_) = ending { &Closed::Detached } else { &Closed::Finished },
        );
        let may_send_more = match ending {
            Ending::Detach(receive) => return Outcome::Detached(open, receive),
            Ending::Truncate => true,
            Ending::Close { .. } if open.close_write(&self.io()).is_err() => return self.abort(open),
            Ending::Close { linger } => linger || self.socket.readiness.is_readable(),
        };
        self.close(open.close(may_send_more, self.worker.now))
    }

    fn abort(&mut self, open: Open) -> Outcome<H::State> {
        open.abort(&mut self.io()).map_or(Outcome::Over, |closing| self.close(closing))
    }
}
