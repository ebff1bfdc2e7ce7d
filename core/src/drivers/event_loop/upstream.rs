//! A socket to an upstream.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};

use mio::Interest;
use mio::event::Source;
use mio::net::TcpStream;
use socket2::SockRef;

use super::{Conn, Readiness};
use crate::base::sys::{self, Delivery};
use crate::connection::taken_by_write;

/// A non-blocking socket that one connection has opened, for a [`Relay`](super::Relay).
///
/// Dropping it resets it, unless the relay is over and passed on the client's clean end. A Unix socket has no reset.
#[derive(Debug)]
pub struct Upstream {
    stream: Stream,
    key: usize,
    state: State,
    readiness: Readiness,
    /// See [`taken_by_write`].
    broken: Option<ErrorKind>,
}

#[derive(Debug)]
enum Stream {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(mio::net::UnixStream),
}

impl Stream {
    fn io(&mut self) -> &mut dyn Io {
        match self {
            Self::Tcp(stream) => stream,
            #[cfg(unix)]
            Self::Unix(stream) => stream,
        }
    }
}

trait Io: Read + Write + Source {}

impl<T: Read + Write + Source> Io for T {}

#[derive(Debug, PartialEq, Eq)]
enum State {
    Connecting,
    Open,
    /// Our FIN is queued, but a cut-off must still stop what is ahead of it.
    HalfClosed,
    Finished,
}

impl Upstream {
    /// Starts to connect, and [registers](Conn::register) the socket under `key`.
    pub fn connect(address: SocketAddr, conn: &mut Conn<'_>, key: usize) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Self::new(Stream::Tcp(stream), conn, key)
    }

    /// The same for a Unix socket. `WouldBlock` means that its backlog is full: no event will come, so set a timer.
    #[cfg(unix)]
    pub fn connect_unix(path: &std::path::Path, conn: &mut Conn<'_>, key: usize) -> io::Result<Self> {
        Self::new(Stream::Unix(mio::net::UnixStream::connect(path)?), conn, key)
    }

    /// Takes in what the loop has reported, and gives `WouldBlock` until connecting has succeeded or failed.
    ///
    /// Call it in each [`Handler::ready`](super::Handler::ready), until a relay has the socket and does so itself.
    pub fn ready(&mut self, conn: &Conn<'_>) -> io::Result<()> {
        self.readiness.add(conn.readiness(self.key));
        if self.state == State::Connecting {
            self.check_connected()?;
            self.state = State::Open;
        }
        Ok(())
    }

    /// Lets a socket whose direction has ended cleanly close without a reset.
    pub(super) fn finish(&mut self) {
        if self.state == State::HalfClosed {
            self.state = State::Finished;
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.state == State::Finished
    }

    pub(super) fn half_close(&mut self) {
        self.state = State::HalfClosed;
        // It fails only if the upstream has gone, which reading shows.
        let _ = self.socket().shutdown(Shutdown::Write);
    }

    pub(super) fn delivery(&self) -> Delivery {
        sys::delivery(self.socket())
    }

    fn new(stream: Stream, conn: &mut Conn<'_>, key: usize) -> io::Result<Self> {
        let mut this =
            Self { stream, key, state: State::Connecting, readiness: Readiness::default(), broken: None };
        conn.register(this.stream.io(), key, sys::INPUT | Interest::WRITABLE)?;
        Ok(this)
    }

    fn check_connected(&mut self) -> io::Result<()> {
        if !self.readiness.is_writable() {
            return Err(ErrorKind::WouldBlock.into());
        }
        if self.socket().peer_addr().is_ok() {
            return Ok(());
        }
        match self.socket().take_error()? {
            // It did connect, and whatever the upstream said before its reset can still be read.
            Some(error) if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => {
                self.broken = taken_by_write(&error);
                Ok(())
            }
            Some(error) => Err(error),
            None => {
                self.readiness = Readiness::default();
                Err(ErrorKind::WouldBlock.into())
            }
        }
    }

    fn write_with(&mut self, write: impl FnOnce(&mut dyn Io) -> io::Result<usize>) -> io::Result<usize> {
        let result = self.readiness.write(|| write(self.stream.io()));
        result.inspect_err(|error| self.broken = self.broken.or(taken_by_write(error)))
    }

    fn socket(&self) -> SockRef<'_> {
        match &self.stream {
            Stream::Tcp(stream) => stream.into(),
            #[cfg(unix)]
            Stream::Unix(stream) => stream.into(),
        }
    }
}

impl Read for Upstream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match (self.readiness.read(self.stream.io(), buffer), self.broken) {
            (Ok(0), Some(kind)) if !buffer.is_empty() => Err(kind.into()),
            (result, _) => result,
        }
    }
}

impl Write for Upstream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_with(|stream| stream.write(bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write_with(|stream| stream.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        if self.state != State::Finished {
            sys::reset_on_close(self.socket());
        }
    }
}
