//! The transport of an unfinished handshake, and the waits that it goes through.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite};

use super::bridge::Bridge;
use super::key_work::Turn;
use super::lease::Pending;
use super::transport::Transport;
use crate::admission::{Linger, Work};
use crate::base::time::Moment;
use crate::drivers::transport::{Outbox, pump, unless_blocked, wind_down};
use crate::handshake::{Connection, Failure, FailureKind, Handshake, Hello, Step};

#[derive(Debug)]
pub(super) struct Wire<T> {
    pub(super) transport: Transport<T>,
    pub(super) outbox: Outbox,
    pub(super) lease: Pending,
}

impl<T> Wire<T> {
    pub(super) fn new(transport: Transport<T>, lease: Pending) -> Self {
        Self { transport, outbox: Outbox::default(), lease }
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> Wire<T> {
    pub(super) async fn read_hello(&mut self, handshake: Handshake) -> Result<Hello, Failure> {
        let (deadline, mut waiting) = (handshake.deadline(), Some(handshake));
        let read = self.within(deadline, |wire, cx| match wire.pump(waiting.take().expect(PUT_BACK), cx) {
            Ok(Step::Pending(handshake)) => {
                waiting = Some(handshake);
                Poll::Pending
            }
            Ok(Step::Hello(mut hello)) => {
                hello.learn_local_address(|| wire.transport.local_address());
                Poll::Ready(Ok(hello))
            }
            Ok(Step::Done(_)) => unreachable!("no handshake finishes without the pause"),
            Err(failure) => Poll::Ready(Err(failure)),
        });
        read.await.unwrap_or_else(|kind| Err(waiting.expect(PUT_BACK).shed(kind)))
    }

    /// Runs the rest of the handshake, each step in its turn.
    pub(super) async fn negotiate(&mut self, hello: Hello) -> Result<Connection, Failure> {
        let (deadline, mut turn) = (hello.deadline(), Turn::default());
        let mut waiting = Some(Waiting::Hello(hello));
        let done = self.within(deadline, |wire, cx| {
            match wire.step(waiting.take().expect(PUT_BACK), &mut turn, cx) {
                Ok(Ok(connection)) => Poll::Ready(Ok(connection)),
                Ok(Err(next)) => {
                    waiting = Some(next);
                    Poll::Pending
                }
                Err(failure) => Poll::Ready(Err(failure)),
            }
        });
        let result = done.await.unwrap_or_else(|kind| match waiting.expect(PUT_BACK) {
            Waiting::Hello(hello) => Err(hello.shed(kind)),
            Waiting::Flight(handshake) => Err(handshake.shed(kind)),
        });
        turn.abandon();
        result
    }

    /// Sends the alert and waits briefly for the client to close first, or a reset could overtake it.
    pub(super) async fn linger(&mut self, failure: &Failure) {
        let Some(linger) = Linger::after(failure) else { return };
        let (deadline, mut finished) =
            (linger.deadline(Instant::now(), false, &self.lease.permit.limits()), false);
        let lingering = self.within(deadline, |wire, cx| {
            let finish = |bridge: &mut Bridge<'_, T>| bridge.finish(&mut finished);
            match wind_down(&mut wire.outbox, &mut Bridge::new(&mut wire.transport, cx.waker()), finish) {
                Ok(now) if !linger.is_over(now.all_sent, now.client_closed) => {
                    now.more_input.then(|| cx.waker().wake_by_ref());
                    Poll::Pending
                }
                _ => Poll::Ready(()),
            }
        });
        let _ = lingering.await;
    }

    /// Polls `stage` until it is ready, out of time or shed.
    pub(super) async fn within<R>(
        &mut self,
        deadline: Instant,
        mut stage: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<R>,
    ) -> Result<R, FailureKind> {
        poll_fn(|cx| {
            self.lease.listen(cx.waker())?;
            if let Poll::Ready(output) = stage(self, cx) {
                return Poll::Ready(Ok(output));
            }
            self.lease.poll_deadline(deadline, cx.waker()).map(Err)
        })
        .await
    }

    /// Gives the connection, or else what is waiting now.
    fn step(
        &mut self,
        waiting: Waiting,
        turn: &mut Turn,
        cx: &Context<'_>,
    ) -> Result<Result<Connection, Waiting>, Failure> {
        let step = match waiting {
            Waiting::Hello(hello) => {
                if self.transport.has_left(cx.waker()) {
                    return Err(hello.shed(FailureKind::PeerClosed));
                }
                let now = Moment::now();
                if now.instant() >= hello.deadline() {
                    return Err(hello.time_out());
                }
                if turn.expects_company(&hello, &self.lease, now.instant()) {
                    return Ok(Err(self.wait(self.lease.permit.accept_in_batch(hello)?, turn)));
                }
                let Poll::Ready(step) = turn.poll(Work::Hello, &self.lease, now.instant(), || true) else {
                    return Ok(Err(Waiting::Hello(hello)));
                };
                step.run(|| {
                    let handshake = self.lease.permit.accept(hello, now, &mut self.outbox.bytes)?;
                    self.pump(handshake, cx)
                })
            }
            Waiting::Flight(handshake) if handshake.is_batched() && turn.is_waiting() => {
                return match self.transport.has_left(cx.waker()) {
                    true => Err(handshake.peer_closed()),
                    false => Ok(Err(Waiting::Flight(handshake))),
                };
            }
            Waiting::Flight(handshake) if handshake.is_batched() => {
                *turn = Turn::default();
                self.transport.has_input(cx.waker()).then(|| cx.waker().wake_by_ref());
                self.pump(handshake, cx)
            }
            Waiting::Flight(handshake) if handshake.is_waiting() => self.pump(handshake, cx),
            Waiting::Flight(handshake) => {
                let has_input = || {
                    let flushed = self.outbox.flush(&mut Bridge::new(&mut self.transport, cx.waker()));
                    unless_blocked(flushed).is_err() || self.transport.has_input(cx.waker())
                };
                let Poll::Ready(step) = turn.poll(Work::Flight, &self.lease, Instant::now(), has_input)
                else {
                    return Ok(Err(Waiting::Flight(handshake)));
                };
                step.run(|| self.pump(handshake, cx))
            }
        };
        match step? {
            Step::Pending(handshake) => Ok(Err(self.wait(handshake, turn))),
            Step::Done(connection) => Ok(Ok(connection)),
            Step::Hello(_) => unreachable!("the pause comes once"),
        }
    }

    /// Queues its step for a batch, if it has left one.
    fn wait(&self, handshake: Handshake, turn: &mut Turn) -> Waiting {
        if let Some(step) = handshake.unstarted_step() {
            let work = if handshake.awaits_first_answer() { Work::Hello } else { Work::Flight };
            turn.join_batch(work, step, &self.lease);
        }
        Waiting::Flight(handshake)
    }

    fn pump(&mut self, handshake: Handshake, cx: &Context<'_>) -> Result<Step, Failure> {
        let hung_up = match handshake.is_signing() {
            true => self.transport.has_left(cx.waker()),
            false => handshake.awaits_second_hello() && self.transport.hung_up(),
        };
        let mut bridge = Bridge::new(&mut self.transport, cx.waker());
        pump(handshake, &mut self.lease.permit, &mut bridge, &mut self.outbox, hung_up, &|| {
            cx.waker().clone()
        })
    }
}

enum Waiting {
    Hello(Hello),
    Flight(Handshake),
}

const PUT_BACK: &str = "it is put back until the stage ends";
