//! A transport, with what we can do beyond reading and writing if it is known to be a TCP socket.

use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use tokio::io::{AsyncRead, Interest, ReadBuf, Ready};
use tokio::net::TcpStream;

use crate::base::sys;
use crate::drivers::transport::unless_blocked;

#[derive(Debug)]
pub(super) struct Transport<T> {
    pub(super) io: T,
    as_tcp: Option<fn(&T) -> &TcpStream>,
    /// Read only to learn that there is input.
    peeked: Option<u8>,
}

impl Transport<TcpStream> {
    pub(super) fn tcp(socket: TcpStream) -> Self {
        Self { io: socket, as_tcp: Some(|socket| socket), peeked: None }
    }
}

impl<T> Transport<T> {
    pub(super) fn new(io: T) -> Self {
        Self { io, as_tcp: None, peeked: None }
    }

    /// Whether the runtime has heard of the peer's close, which may lie behind unread bytes.
    pub(super) fn hung_up(&self) -> bool {
        self.socket().is_some_and(|socket| known(socket, Interest::READABLE).is_read_closed())
    }

    pub(super) fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket().ok_or(io::ErrorKind::Unsupported)?.local_addr()
    }

    pub(super) fn acknowledge(&self) {
        let _ = self.socket().map(|socket| sys::acknowledge(socket.into()));
    }

    pub(super) fn reset_on_close(&self) {
        self.socket().into_iter().for_each(|socket| sys::reset_on_close(socket.into()));
    }

    /// When the peer last took data from the kernel's queue.
    pub(super) fn progress(&self) -> Option<Instant> {
        sys::delivery(self.socket()?.into()).progress
    }

    /// The same, but only while there is a queue: a PING that leaves at once shows no slow reader.
    pub(super) fn queue_progress(&self) -> Option<Instant> {
        Some(sys::delivery(self.socket()?.into())).filter(|delivery| delivery.queued)?.progress
    }

    /// Sends bytes that our FIN follows at once, in one segment with it. Gives `None` to leave them to a plain write.
    pub(super) fn send_last(&self, bytes: &[u8]) -> Option<io::Result<usize>> {
        unless_blocked(sys::send_last(self.socket()?.into(), bytes)).transpose()
    }

    fn socket(&self) -> Option<&TcpStream> {
        self.as_tcp.map(|as_tcp| as_tcp(&self.io))
    }
}

impl<T: AsyncRead + Unpin> Transport<T> {
    /// Whether the peer has closed. It reads, since the runtime may not have heard of a new socket yet.
    pub(super) fn has_left(&mut self, waker: &Waker) -> bool {
        self.poll_peek(waker).map(|bytes| !bytes || self.hung_up()) == Poll::Ready(true)
    }

    /// Whether a read might not wait. If it would, `waker` is woken once that changes.
    pub(super) fn has_input(&mut self, waker: &Waker) -> bool {
        match self.socket().filter(|_| self.peeked.is_none()) {
            Some(socket) => socket.poll_read_ready(&mut Context::from_waker(waker)).is_ready(),
            None => self.poll_peek(waker).is_ready(),
        }
    }

    /// Ready once a read would not wait. It says whether that would give bytes, rather than the end or an error.
    fn poll_peek(&mut self, waker: &Waker) -> Poll<bool> {
        let mut byte = [0];
        let read = ready!(self.poll_read(&mut Context::from_waker(waker), &mut byte));
        self.peeked = matches!(read, Ok(1)).then_some(byte[0]);
        Poll::Ready(
            self.peeked.is_some() || read.is_err_and(|error| error.kind() == io::ErrorKind::Interrupted),
        )
    }

    pub(super) fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if let Some(byte) = self.peeked.take_if(|_| !buffer.is_empty()) {
            buffer[0] = byte;
            return Poll::Ready(Ok(1));
        }
        let Some(socket) = self.socket() else {
            let mut buffer = ReadBuf::new(buffer);
            return Pin::new(&mut self.io).poll_read(cx, &mut buffer).map_ok(|()| buffer.filled().len());
        };
        read_socket(socket, cx, buffer)
    }
}

/// tokio's own read takes a short one to have emptied the socket, but one also stops at an urgent byte.
pub(super) fn read_socket(
    socket: &TcpStream,
    cx: &mut Context<'_>,
    buffer: &mut [u8],
) -> Poll<io::Result<usize>> {
    loop {
        ready!(socket.poll_read_ready(cx))?;
        if let Some(count) = unless_blocked(socket.try_read(buffer))? {
            return Poll::Ready(Ok(count));
        }
    }
}

/// Whether the runtime has heard of a reset.
pub(super) fn has_failed(socket: &TcpStream) -> bool {
    known(socket, Interest::ERROR).is_error()
}

fn known(socket: &TcpStream, interest: Interest) -> Ready {
    match pin!(socket.ready(interest)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(ready)) => ready,
        _ => Ready::EMPTY,
    }
}
