//! A socket to a backend, which remembers its readiness so that no system call is spent on learning "not yet".

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::time::Duration;

use handclasp::server::Conn;
use mio::Interest;
use mio::unix::SourceFd;
use socket2::{SockAddr, Type};

/// Dropping it resets the connection, unless it was [finished](Socket::finish).
#[derive(Debug)]
pub(super) struct Socket {
    inner: socket2::Socket,
    is_tcp: bool,
    readable: bool,
    writable: bool,
    /// Whether a short read may have left the end or more data behind, with no event to come.
    reads_to_the_end: bool,
    /// The kernel reports a reset once. If a write was told, a read would see a clean end.
    reset: bool,
    finished: bool,
}

impl Socket {
    /// Starts to connect. `WouldBlock` means that a Unix socket's backlog is full, and no event will come.
    pub(super) fn connect(address: &SockAddr, conn: &mut Conn<'_>) -> io::Result<Self> {
        let inner = socket2::Socket::new(address.domain(), Type::STREAM, None)?;
        inner.set_nonblocking(true)?;
        let is_tcp = !address.is_unix();
        if is_tcp {
            inner.set_tcp_nodelay(true)?;
        }
        match inner.connect(address) {
            Err(error) if error.raw_os_error() != Some(rustix::io::Errno::INPROGRESS.raw_os_error()) => {
                return Err(error);
            }
            _ => {}
        }
        conn.register(&mut SourceFd(&inner.as_raw_fd()), KEY, INTEREST)?;
        Ok(Self {
            inner,
            is_tcp,
            readable: false,
            writable: false,
            reads_to_the_end: false,
            reset: false,
            finished: false,
        })
    }

    /// Takes in what the loop reports for this call.
    pub(super) fn note(&mut self, conn: &Conn<'_>) {
        let reported = conn.readiness(KEY);
        self.readable |= reported.is_readable();
        self.writable |= reported.is_writable();
        self.reads_to_the_end |= reported.is_hung_up() || reported.may_stop_short();
    }

    /// `WouldBlock` until connecting has succeeded or failed.
    pub(super) fn check_connected(&mut self) -> io::Result<()> {
        if !self.writable {
            return Err(ErrorKind::WouldBlock.into());
        }
        if self.inner.peer_addr().is_ok() {
            return Ok(());
        }
        match self.inner.take_error()? {
            // It did connect, and whatever the backend said before its reset can still be read.
            Some(error) if matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => {
                self.reset = error.kind() == ErrorKind::ConnectionReset;
                Ok(())
            }
            Some(error) => Err(error),
            None => {
                (self.writable, self.reads_to_the_end) = (false, false);
                Err(ErrorKind::WouldBlock.into())
            }
        }
    }

    /// Whether all that was written has left the kernel's queue, which a reset would throw away.
    /// If it has not, an event comes when it has.
    pub(super) fn is_drained(&self) -> bool {
        #[cfg(target_os = "linux")]
        if self.is_tcp && self.inner.set_tcp_notsent_lowat(1).is_ok() {
            use rustix::event::{PollFd, PollFlags, Timespec, poll};
            // With that mark, a socket is writable only once nothing is unsent.
            return poll(&mut [PollFd::new(&self.inner, PollFlags::OUT)], Some(&Timespec::default()))
                != Ok(0);
        }
        true
    }

    /// Ends our direction cleanly.
    pub(super) fn finish(&mut self) {
        self.finished = true;
        // It fails only if the backend has gone, which reading shows.
        let _ = self.inner.shutdown(Shutdown::Write);
    }

    fn write_with(
        &mut self,
        write: impl FnOnce(&mut socket2::Socket) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if !self.writable {
            return Err(ErrorKind::WouldBlock.into());
        }
        write(&mut self.inner).inspect_err(|error| match error.kind() {
            ErrorKind::WouldBlock => self.writable = false,
            // The backend had ended its direction before it went.
            ErrorKind::BrokenPipe => {}
            _ => self.reset = true,
        })
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.readable {
            return Err(ErrorKind::WouldBlock.into());
        }
        let result = self.inner.read(buffer);
        // A short read empties the queue, and more data makes a new edge (epoll(7)).
        self.readable = match &result {
            Ok(count) => *count == 0 || *count == buffer.len() || self.reads_to_the_end,
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        };
        match result {
            Ok(0) if self.reset => Err(ErrorKind::ConnectionReset.into()),
            result => result,
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_with(|socket| socket.write(bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write_with(|socket| socket.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_tcp && !self.finished {
            let _ = self.inner.set_linger(Some(Duration::ZERO));
        }
    }
}

/// A connection has one backend at a time.
const KEY: usize = 0;

#[cfg(target_os = "linux")]
const INTEREST: Interest = Interest::READABLE.add(Interest::WRITABLE).add(Interest::PRIORITY);
#[cfg(not(target_os = "linux"))]
const INTEREST: Interest = Interest::READABLE.add(Interest::WRITABLE);
