//! An async transport as a connection sees it, for the length of one poll.

use std::io::{self, IoSlice, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Instant, SystemTime};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

use super::timer::now;
use super::transport::{AsyncTransport, known, read_socket};
use crate::base::sys;
use crate::connection::{Scheduler, Transport, unless_blocked};

pub(super) struct Bridge<'a, T> {
    transport: &'a mut AsyncTransport<T>,
    on_readable: &'a Waker,
    pub(super) on_writable: &'a Waker,
}

impl<'a, T: AsyncRead + AsyncWrite + Unpin> Bridge<'a, T> {
    pub(super) fn new(transport: &'a mut AsyncTransport<T>, waker: &'a Waker) -> Self {
        Self { transport, on_readable: waker, on_writable: waker }
    }

    /// Whether a read might not wait. If it would, the task is woken once that changes.
    pub(super) fn has_input(&mut self) -> bool {
        match self.transport.tcp().filter(|_| self.transport.peeked.is_none()) {
            Some(socket) => socket.poll_read_ready(&mut Context::from_waker(self.on_readable)).is_ready(),
            None => self.poll_peek().is_ready(),
        }
    }

    /// Ready once a read would not wait. It says whether that would give bytes, rather than the end or an error.
    fn poll_peek(&mut self) -> Poll<bool> {
        let mut byte = [0];
        let read = ready!(self.poll_read(&mut byte));
        self.transport.peeked = matches!(read, Ok(1)).then_some(byte[0]);
        Poll::Ready(read.map_or_else(|error| error.kind() == io::ErrorKind::Interrupted, |count| count > 0))
    }

    fn poll_read(&mut self, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if let Some(byte) = self.transport.peeked.take_if(|_| !buffer.is_empty()) {
            buffer[0] = byte;
            // A byte alone would take a whole turn. After an error here, the next read fails or finds the end.
            let more = (buffer.len() > 1).then(|| self.poll_read(&mut buffer[1..]));
            return Poll::Ready(Ok(if let Some(Poll::Ready(Ok(more))) = more { 1 + more } else { 1 }));
        }
        let cx = &mut Context::from_waker(self.on_readable);
        let Some(socket) = self.transport.tcp() else {
            let mut buffer = ReadBuf::new(buffer);
            return Pin::new(&mut self.transport.io)
                .poll_read(cx, &mut buffer)
                .map_ok(|()| buffer.filled().len());
        };
        read_socket(socket, cx, buffer)
    }

    fn send<R>(
        &mut self,
        poll: impl FnOnce(Pin<&mut T>, &mut Context<'_>) -> Poll<io::Result<R>>,
    ) -> io::Result<R> {
        from_poll(poll(Pin::new(&mut self.transport.io), &mut Context::from_waker(self.on_writable)))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> Scheduler for Bridge<'_, T> {
    const SLEEPS: bool = true;

    fn now(&self) -> Instant {
        now()
    }

    fn wall(&self) -> SystemTime {
        SystemTime::now()
    }

    fn waker(&self) -> Waker {
        self.transport.waker()
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> Transport for Bridge<'_, T> {
    fn socket(&self) -> Option<SockRef<'_>> {
        self.transport.tcp().map(SockRef::from)
    }

    fn hung_up(&self) -> bool {
        self.transport.tcp().is_some_and(|socket| known(socket, Interest::READABLE).is_read_closed())
    }

    /// It reads, since the runtime may not have heard of a new socket yet.
    fn has_left(&mut self) -> bool {
        self.poll_peek().map(|bytes| !bytes || self.hung_up()) == Poll::Ready(true)
    }

    fn write_last(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.socket().and_then(|socket| unless_blocked(sys::send_last(socket, bytes)).transpose());
        // Only a plain write has the task woken when there is room.
        sent.unwrap_or_else(|| self.write(bytes))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.send(poll_shutdown)
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> Read for Bridge<'_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        from_poll(self.poll_read(buffer))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> Write for Bridge<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(|transport, cx| transport.poll_write(cx, bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.send(|transport, cx| transport.poll_write_vectored(cx, slices))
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

pub(super) fn from_poll<R>(poll: Poll<io::Result<R>>) -> io::Result<R> {
    match poll {
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        // No waker stands behind this one, so waiting on it would be for ever.
        Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => Err(io::Error::other(error)),
        Poll::Ready(result) => result,
    }
}
