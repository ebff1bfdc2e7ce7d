use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::bell::Side;
use super::client::Client;
use super::closing;
use super::lease::Open;
use super::transport::Transport;
use crate::admission::Linger;
use crate::drivers::transport::{Inbox, Outbox, taken_by_write};
use crate::handshake::{Arrival, Passthrough};

/// A connection that was passed through, with its TLS intact. Reading starts again from the hello.
///
/// Idling and a shutdown end it as they end a [`TlsStream`](super::TlsStream). So does a reload after which its port
/// validates clients.
#[derive(Debug)]
pub struct Replay<T> {
    transport: Transport<T>,
    arrival: Arrival,
    unread: Inbox,
    /// See [`taken_by_write`].
    broken: Option<io::ErrorKind>,
    lease: Open,
}

impl<T> Replay<T> {
    pub(super) fn new(transport: Transport<T>, passthrough: Passthrough, lease: Open) -> Self {
        let (arrival, unread) = passthrough.into_parts();
        Self { transport, arrival, unread: unread.into(), broken: None, lease }
    }

    /// Who arrived where.
    pub fn arrival(&self) -> &Arrival {
        &self.arrival
    }

    /// The transport.
    pub fn get_ref(&self) -> &T {
        &self.transport.io
    }

    /// The transport and the bytes to send on ahead of it, as for `splice`. It then counts against no cap.
    pub fn into_parts(self) -> (T, Vec<u8>) {
        (self.transport.io, self.unread.into_vec())
    }

    /// Polls `operation`, which gives how many bytes it moved.
    fn drive(
        &mut self,
        side: Side,
        cx: &mut Context<'_>,
        operation: impl FnOnce(&mut Transport<T>, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        self.check()?;
        let result = operation(&mut self.transport, cx);
        match (&result, side) {
            (Poll::Ready(Ok(1..)), _) => self.note_activity(side),
            (Poll::Ready(Err(error)), Side::Writer) => self.broken = self.broken.or(taken_by_write(error)),
            (Poll::Ready(_), _) => {}
            (Poll::Pending, _) => self
                .lease
                .wait(&self.arrival, None, (side, matches!(side, Side::Writer)), cx.waker(), || {
                    self.transport.progress()
                })
                .inspect_err(|_| self.transport.reset_on_close())?,
        }
        result
    }

    fn note_activity(&mut self, side: Side) {
        self.lease
            .activity()
            .into_iter()
            .for_each(|activity| activity.note_speaker(matches!(side, Side::Reader)));
        self.lease.note_activity();
    }

    fn check(&mut self) -> io::Result<()> {
        self.lease.check(&self.arrival, None).inspect_err(|_| self.transport.reset_on_close())
    }
}

impl Client for Replay<TcpStream> {
    const HAS_TLS: bool = false;

    fn socket(&self) -> &TcpStream {
        self.get_ref()
    }

    fn arrival(&self) -> &Arrival {
        &self.arrival
    }

    fn watch(&mut self, waker: &Waker, upstream: impl FnOnce() -> Option<Instant>) -> io::Result<()> {
        self.check()?;
        self.lease.wait(&self.arrival, None, (Side::Reader, false), waker, || {
            self.transport.progress().max(upstream())
        })
    }

    async fn wind_down(self) -> io::Result<()> {
        closing::close(self.transport, Outbox::default(), self.lease, &self.arrival, None, Linger::Reply)
            .await
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Replay<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (room, broken) = (buffer.remaining(), self.broken);
        if room == 0 || !self.unread.is_empty() {
            self.check()?;
            self.unread.take(room, |bytes| buffer.put_slice(bytes));
            return Poll::Ready(Ok(()));
        }
        let read = self.drive(Side::Reader, cx, |transport, cx| {
            transport.poll_read(cx, buffer.initialize_unfilled_to(room.min(MAX_READ)))
        });
        read.map(|count| match (count?, broken) {
            (0, Some(kind)) => Err(kind.into()),
            (count, _) => {
                buffer.advance(count);
                Ok(())
            }
        })
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Replay<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.drive(Side::Writer, cx, |transport, cx| Pin::new(&mut transport.io).poll_write(cx, data))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.drive(Side::Writer, cx, |transport, cx| {
            Pin::new(&mut transport.io).poll_write_vectored(cx, slices)
        })
    }

    fn is_write_vectored(&self) -> bool {
        self.transport.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.drive(Side::Writer, cx, |transport, cx| {
            Pin::new(&mut transport.io).poll_flush(cx).map_ok(|()| 0)
        })
        .map_ok(drop)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.drive(Side::Writer, cx, |transport, cx| {
            Pin::new(&mut transport.io).poll_shutdown(cx).map_ok(|()| 0)
        })
        .map_ok(drop)
    }
}

/// A caller's buffer may have to be zeroed first, however little comes.
const MAX_READ: usize = 64 << 10;
