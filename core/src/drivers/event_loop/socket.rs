//! A client's socket, and the loan of it to its connection.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::task::Waker;
use std::time::{Instant, SystemTime};

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use socket2::SockRef;

use super::Readiness;
use super::id::Id;
use super::mailbox::ConnectionWaker;
use super::worker_state::WorkerState;
use crate::base::sys;
use crate::connection::{Scheduler, Transport};

#[derive(Debug)]
pub(super) struct Socket {
    pub(super) stream: TcpStream,
    pub(super) readiness: Readiness,
    pub(super) share: Share,
    registered: Option<Interest>,
}

/// This run's share of the worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Share {
    /// In bytes.
    Left(u32),
    /// The connection must be run again, without an event, once others have had a turn.
    Spent,
}

impl Socket {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { stream, readiness: Readiness::UNTRIED, share: Share::WHOLE, registered: None }
    }

    /// Registers late, and for writing only once a write has blocked: most sockets never need it.
    pub(super) fn watch(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        let wanted = if self.readiness.is_writable() { sys::INPUT } else { sys::INPUT | Interest::WRITABLE };
        match self.registered {
            Some(current) if current | wanted == current => return Ok(()),
            Some(_) => registry.reregister(&mut self.stream, token, wanted)?,
            None => registry.register(&mut self.stream, token, wanted)?,
        }
        self.registered = Some(wanted);
        Ok(())
    }

    pub(super) fn release(mut self, registry: &Registry) -> io::Result<std::net::TcpStream> {
        if self.registered.is_some() {
            registry.deregister(&mut self.stream)?;
        }
        Ok(self.stream.into())
    }
}

impl Share {
    /// About a quarter of a millisecond of copying and AES.
    pub(super) const WHOLE: Self = Self::Left(256 << 10);

    /// Gives `WouldBlock` once nothing is left.
    pub(super) fn check(&mut self) -> io::Result<()> {
        if let Self::Left(1..) = self {
            return Ok(());
        }
        *self = Self::Spent;
        Err(io::ErrorKind::WouldBlock.into())
    }

    fn charge(&mut self, bytes: usize) {
        if let Self::Left(left) = self {
            *left = left.saturating_sub(u32::try_from(bytes).unwrap_or(u32::MAX).max(MIN_CHARGE));
        }
    }
}

/// A socket with its worker, for the length of one call.
pub(super) struct Io<'a> {
    pub(super) socket: &'a mut Socket,
    pub(super) worker: &'a WorkerState,
    pub(super) id: Id,
}

impl Io<'_> {
    fn send(&mut self, send: impl FnOnce(&TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        let Socket { stream, readiness, share, .. } = self.socket;
        readiness.write(|| send(stream)).inspect(|count| share.charge(*count))
    }
}

impl Scheduler for Io<'_> {
    fn now(&self) -> Instant {
        self.worker.now
    }

    fn wall(&self) -> SystemTime {
        SystemTime::now()
    }

    fn waker(&self) -> Waker {
        ConnectionWaker::new(self.worker.mailbox.clone(), self.id).into()
    }
}

impl Transport for Io<'_> {
    fn socket(&self) -> Option<SockRef<'_>> {
        Some((&self.socket.stream).into())
    }

    fn hung_up(&self) -> bool {
        self.socket.readiness.is_hung_up()
    }

    /// Asks the kernel, since a FIN may wait behind a hello that was read before any event.
    fn has_left(&mut self) -> bool {
        self.hung_up() || sys::peer_has_gone((&self.socket.stream).into())
    }

    fn write_last(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(|stream| sys::send_last(stream.into(), bytes))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.socket.stream.shutdown(Shutdown::Write)
    }
}

impl Read for Io<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Socket { stream, readiness, share, .. } = self.socket;
        if readiness.is_readable() {
            share.check()?;
        }
        readiness.read(stream, buffer).inspect(|count| share.charge(*count))
    }
}

impl Write for Io<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(|mut stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A system call costs about as much as this many bytes.
const MIN_CHARGE: u32 = 4096;
