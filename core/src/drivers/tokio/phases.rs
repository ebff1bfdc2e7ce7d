//! The handshake and the close, as futures.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::io::{AsyncRead, AsyncWrite};

use super::bridge::Bridge;
use super::key_work::KeyWork;
use super::transport::AsyncTransport;
use super::wakers::Side;
use crate::connection::{Closing, Lingering, Next, Pending, Refused};
use crate::handshake::Failure;

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncTransport<T> {
    /// Advances a handshake, each step in its turn, until it is no longer pending.
    pub(super) fn shake(&mut self, pending: Pending) -> impl Future<Output = Next> {
        let (mut waiting, mut key_work) = (Some(pending), KeyWork::default());
        poll_fn(move |cx| {
            self.wakers.register(Side::Reader, cx.waker());
            let mut pending = waiting.take().expect("it is put back until it is ready");
            loop {
                let has_asked = pending.work().is_some();
                pending = match key_work.advance(pending, &mut Bridge::new(self, cx.waker())) {
                    Next::Pending(pending) => pending,
                    next => return Poll::Ready(next),
                };
                // If it has only now come to need a turn, nothing would wake it for that.
                if has_asked || pending.work().is_none() {
                    self.timer.wake_at(waiting.insert(pending).deadline(), cx.waker());
                    return Poll::Pending;
                }
            }
        })
    }

    pub(super) fn close(&mut self, closing: &mut Closing) -> impl Future<Output = io::Result<()>> {
        poll_fn(move |cx| {
            self.wakers.register(Side::Reader, cx.waker());
            match closing.advance(&mut Bridge::new(self, cx.waker())) {
                Lingering::Until(time) => self.timer.wake_at(time, cx.waker()),
                Lingering::Yield => cx.waker().wake_by_ref(),
                Lingering::Over(result) => return Poll::Ready(result),
            }
            Poll::Pending
        })
    }

    /// Sends the alert and waits briefly for the client to close first, or a reset could overtake it.
    pub(super) async fn turn_away(&mut self, mut refused: Box<Refused>) -> Failure {
        let _ = self.close(&mut refused.closing).await;
        refused.failure
    }
}
