//! An open connection as an async stream, with TLS or without.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;
use tokio::task::coop;

use super::bridge::Bridge;
use super::timer::{Timer, now};
use super::transport::AsyncTransport;
use super::wakers::Side;
use crate::base::algorithm::Version;
use crate::connection::{Open, unless_blocked};

#[derive(Debug)]
pub(super) struct OpenStream<T> {
    pub(super) transport: AsyncTransport<T>,
    pub(super) open: Open,
}

impl<T: AsyncRead + AsyncWrite + Unpin> OpenStream<T> {
    /// It lets go of the handshake's task, whose memory a waker would keep for as long as the connection lasts.
    pub(super) fn new(mut transport: AsyncTransport<T>, open: Open) -> Self {
        transport.timer = Timer::default();
        drop(transport.wakers.take());
        Self { transport, open }
    }

    /// Sends the handshake's last flight, unless it can leave with the reply to a request that is already here.
    pub(super) fn poll_last_flight(&mut self, cx: &Context<'_>, deadline: Instant) -> Poll<()> {
        // A TLS 1.2 client waits for it. In TLS 1.3 it is only a ticket, which the client need not read.
        let is_awaited = self.open.session().is_some_and(|session| session.version() == Version::Tls12);
        let sent = self.poll(Side::Writer, cx, |open, bridge| {
            open.flush_unless_readable(bridge);
            if is_awaited && open.is_blocked() && now() < deadline {
                Err(io::ErrorKind::WouldBlock.into())
            } else {
                Ok(())
            }
        });
        if sent.is_pending() {
            self.transport.timer.wake_at(deadline, &self.transport.waker());
        }
        // An error comes again with the first operation.
        sent.map(drop)
    }

    /// Fails if it is to be cut off, and otherwise has `task` woken when it may be. See [`Open::review`].
    pub(super) fn wait(
        &mut self,
        side: Side,
        task: &Waker,
        upstream: impl FnOnce() -> Option<Instant>,
    ) -> io::Result<()> {
        self.transport.wakers.register(side, task);
        let review_at = self.open.review(&Bridge::new(&mut self.transport, task), upstream)?;
        // Outside a runtime there is no timer, and the next operation finds out.
        if let Some(time) = review_at.filter(|_| Handle::try_current().is_ok()) {
            self.transport.timer.wake_at(time, &self.transport.waker());
        }
        Ok(())
    }

    pub(super) fn close_write(&mut self) -> io::Result<()> {
        self.open.close_write(&Bridge::new(&mut self.transport, Waker::noop()))
    }

    /// Delivers what is left, with no mark of a clean end but one that was queued, and waits for the client's close.
    pub(super) async fn close(mut self) -> io::Result<()> {
        self.transport.close(&mut self.open.close(true, now())).await
    }

    /// A transport keeps one waker for writing, and either side may be the one to send a backlog. So while
    /// there is one, that waker wakes both.
    fn poll<R>(
        &mut self,
        side: Side,
        cx: &Context<'_>,
        operation: impl FnOnce(&mut Open, &mut Bridge<'_, T>) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        let both = self.has_backlog().then(|| {
            self.transport.wakers.register(side, cx.waker());
            self.transport.waker()
        });
        let mut bridge = Bridge::new(&mut self.transport, cx.waker());
        bridge.on_writable = both.as_ref().unwrap_or(cx.waker());
        let result = unless_blocked(operation(&mut self.open, &mut bridge));
        let polled = match result {
            Ok(None) => self
                .wait(side, cx.waker(), || None)
                .err()
                .map_or(Poll::Pending, |error| Poll::Ready(Err(error))),
            result => result.transpose().map_or(Poll::Pending, Poll::Ready),
        };
        // An error may be a cut-off, which ends the other side's wait too.
        if self.has_backlog() != both.is_some() || matches!(polled, Poll::Ready(Err(_))) {
            self.transport.wakers.wake_other(side);
        }
        polled
    }

    /// Whether the transport has put off bytes that we hold.
    fn has_backlog(&self) -> bool {
        self.open.is_blocked() && self.open.session().is_some()
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for OpenStream<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().poll(Side::Reader, cx, |open, bridge| {
            if open.session().is_some() {
                open.flush_unless_readable(bridge);
                return open.read_with(bridge, buffer.remaining(), |data| buffer.put_slice(data)).map(drop);
            }
            let count = open.read(bridge, buffer.initialize_unfilled_to(buffer.remaining().min(MAX_READ)))?;
            buffer.advance(count);
            Ok(())
        })
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for OpenStream<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.has_backlog() {
            ready!(self.as_mut().poll_flush(cx))?;
        }
        // A task that has used up its turn must yield before we take the data, or they would stay here unsent.
        drop(ready!(coop::poll_proceed(cx)));
        self.poll(Side::Writer, cx, |open, bridge| {
            let count = open.write(bridge, slices)?;
            if open.session().is_some() {
                unless_blocked(open.flush(bridge))?;
            }
            Ok(count)
        })
    }

    fn is_write_vectored(&self) -> bool {
        self.open.session().is_some() || self.transport.io.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll(Side::Writer, cx, |open, bridge| open.flush(bridge))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut()
            .poll(Side::Writer, cx, |open, bridge| open.close_write(bridge).and_then(|()| open.flush(bridge)))
    }
}

/// A caller's buffer may have to be zeroed first, however little comes.
const MAX_READ: usize = 64 << 10;
