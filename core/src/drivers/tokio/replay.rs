use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::admission::gate::Permit;
use crate::drivers::poll_stream::{Inbox, taken_by_write};
use crate::handshake::{Arrival, Passthrough};

/// A connection that was passed through, with its TLS intact. Reading starts again from the hello.
#[derive(Debug)]
pub struct Replay<T> {
    transport: T,
    arrival: Arrival,
    unread: Inbox,
    /// See [`taken_by_write`].
    broken: Option<io::ErrorKind>,
    pub(super) permit: Option<Permit>,
}

impl<T> Replay<T> {
    pub(super) fn new(transport: T, passthrough: Passthrough) -> Self {
        let (arrival, unread) = passthrough.into_parts();
        Self { transport, arrival, unread: unread.into(), broken: None, permit: None }
    }

    /// Who arrived where.
    pub fn arrival(&self) -> &Arrival {
        &self.arrival
    }

    /// The transport.
    pub fn get_ref(&self) -> &T {
        &self.transport
    }

    /// The transport and the bytes to send on ahead of it, as for `splice`. It then counts against no cap.
    pub fn into_parts(self) -> (T, Vec<u8>) {
        (self.transport, self.unread.into_vec())
    }

    fn note(&mut self, error: io::Error) -> io::Error {
        self.broken = self.broken.or(taken_by_write(&error));
        error
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Replay<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let room = buffer.remaining();
            ready!(Pin::new(&mut self.transport).poll_read(cx, buffer))?;
            let cut = self.broken.filter(|_| room > 0 && buffer.remaining() == room);
            return Poll::Ready(cut.map_or(Ok(()), |kind| Err(kind.into())));
        }
        self.unread.take(buffer.remaining(), |bytes| buffer.put_slice(bytes));
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Replay<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write(cx, data).map_err(|error| self.note(error))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write_vectored(cx, slices).map_err(|error| self.note(error))
    }

    fn is_write_vectored(&self) -> bool {
        self.transport.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }
}
