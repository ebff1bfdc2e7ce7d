//! An async transport seen as `Read + Write` for the length of one poll, so that the stream driver can run it.

use std::io::{self, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite};

use super::transport::Transport;
use crate::drivers::transport::unless_blocked;

pub(super) struct Bridge<'a, T> {
    transport: &'a mut Transport<T>,
    on_readable: &'a Waker,
    pub(super) on_writable: &'a Waker,
    /// Whether the last write or flush had to wait, if there was one.
    pub(super) send_blocked: Option<bool>,
    /// Whether any bytes have passed.
    pub(super) moved: bool,
    /// Whether the end of our direction follows what is written.
    pub(super) finishing: bool,
}

impl<'a, T> Bridge<'a, T> {
    pub(super) fn new(transport: &'a mut Transport<T>, waker: &'a Waker) -> Self {
        Self {
            transport,
            on_readable: waker,
            on_writable: waker,
            send_blocked: None,
            moved: false,
            finishing: false,
        }
    }
}

impl<T: Unpin> Bridge<'_, T> {
    fn send<R>(
        &mut self,
        poll: impl FnOnce(Pin<&mut T>, &mut Context<'_>) -> Poll<io::Result<R>>,
    ) -> io::Result<R> {
        let result = poll(Pin::new(&mut self.transport.io), &mut Context::from_waker(self.on_writable));
        self.send_blocked = Some(result.is_pending());
        from_poll(result)
    }
}

impl<T: AsyncRead + Unpin> Read for Bridge<'_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.transport.poll_read(&mut Context::from_waker(self.on_readable), buffer);
        from_poll(read).inspect(|count| self.moved |= *count > 0)
    }
}

impl<T: AsyncWrite + Unpin> Bridge<'_, T> {
    /// Ends our direction, unless that is `finished` already.
    pub(super) fn finish(&mut self, finished: &mut bool) -> io::Result<()> {
        if !*finished {
            self.send(poll_shutdown)?;
            *finished = true;
        }
        Ok(())
    }
}

impl<T: AsyncWrite + Unpin> Write for Bridge<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.finishing.then(|| self.transport.send_last(bytes)).flatten();
        sent.unwrap_or_else(|| self.send(|transport, cx| transport.poll_write(cx, bytes)))
            .inspect(|count| self.moved |= *count > 0)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.send(AsyncWrite::poll_flush)
    }
}

/// A peer that has closed answers our last bytes with a reset, which is no failure to end our direction.
pub(super) fn poll_shutdown<T: AsyncWrite>(io: Pin<&mut T>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
    match io.poll_shutdown(cx) {
        Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::NotConnected => Poll::Ready(Ok(())),
        result => result,
    }
}

pub(super) fn into_poll<R>(result: io::Result<R>) -> Poll<io::Result<R>> {
    unless_blocked(result).transpose().map_or(Poll::Pending, Poll::Ready)
}

pub(super) fn from_poll<R>(poll: Poll<io::Result<R>>) -> io::Result<R> {
    match poll {
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        // No waker stands behind this one, so waiting on it would be for ever.
        Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => Err(io::Error::other(error)),
        Poll::Ready(result) => result,
    }
}
