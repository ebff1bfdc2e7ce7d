//! A socket to an upstream, which remembers its readiness so that no system call is spent on learning "not yet".

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};

use mio::Interest;
use mio::event::Source;
use mio::net::TcpStream;
use socket2::SockRef;

use super::Conn;
use crate::base::sys::{self, Delivery};
use crate::drivers::transport::taken_by_write;

/// A non-blocking socket that one connection has opened, for a [`Relay`](super::Relay).
///
/// Dropping it resets it, unless the relay is over and passed on the client's clean end. A Unix socket has no reset.
#[derive(Debug)]
pub struct Upstream {
    stream: Stream,
    key: usize,
    state: State,
    readable: bool,
    writable: bool,
    /// Whether a short read may have left the end or more data behind, with no event to come.
    reads_to_the_end: bool,
    /// See [`taken_by_write`].
    broken: Option<ErrorKind>,
}

#[derive(Debug)]
enum Stream {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(mio::net::UnixStream),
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
        let reported = conn.readiness(self.key);
        self.readable |= reported.is_readable();
        self.writable |= reported.is_writable();
        self.reads_to_the_end |= reported.is_hung_up() || reported.may_stop_short();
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
        let (state, (readable, writable, reads_to_the_end, broken)) = (State::Connecting, Default::default());
        let mut this = Self { stream, key, state, readable, writable, reads_to_the_end, broken };
        conn.register(this.io(), key, sys::INPUT | Interest::WRITABLE)?;
        Ok(this)
    }

    fn check_connected(&mut self) -> io::Result<()> {
        if !self.writable {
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
                (self.writable, self.reads_to_the_end) = (false, false);
                Err(ErrorKind::WouldBlock.into())
            }
        }
    }

    fn write_with(&mut self, write: impl FnOnce(&mut dyn Io) -> io::Result<usize>) -> io::Result<usize> {
        if !self.writable {
            return Err(ErrorKind::WouldBlock.into());
        }
        write(self.io()).inspect_err(|error| {
            self.writable = error.kind() != ErrorKind::WouldBlock;
            self.broken = self.broken.or(taken_by_write(error));
        })
    }

    fn io(&mut self) -> &mut dyn Io {
        match &mut self.stream {
            Stream::Tcp(stream) => stream,
            #[cfg(unix)]
            Stream::Unix(stream) => stream,
        }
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
        if !self.readable {
            return Err(ErrorKind::WouldBlock.into());
        }
        let result = self.io().read(buffer);
        // A short read empties the queue, and more data makes a new edge (epoll(7)).
        self.readable = match &result {
            Ok(count) => *count == 0 || *count == buffer.len() || self.reads_to_the_end,
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        };
        match (result, self.broken) {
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
