//! A client's socket that remembers its readiness, so that no system call is spent on learning "not yet".

use std::io::{self, Read, Write};
use std::net::Shutdown;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::Readiness;
use crate::base::sys;
use crate::drivers::transport::taken_by_write;

#[derive(Debug)]
pub(super) struct Socket {
    stream: TcpStream,
    registered: Option<Interest>,
    readable: bool,
    writable: bool,
    /// Whether a write has blocked since the last flush that went through.
    backlog: bool,
    /// A FIN or a reset has been reported. No further event will come for it.
    hung_up: bool,
    /// It was a reset.
    pub(super) failed: bool,
    /// See [`Readiness::may_stop_short`].
    may_stop_short: bool,
    /// See [`taken_by_write`].
    broken: Option<io::ErrorKind>,
    /// The next bytes are the last before our FIN.
    pub(super) finishing: bool,
    finished: bool,
    /// What is left of this run's share of the worker, in bytes.
    share: u32,
    /// Whether the share ran out, so that the connection must be run again without an event.
    starved: bool,
    /// Whether any bytes passed in this run.
    moved: bool,
}

impl Socket {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            registered: None,
            readable: true,
            writable: true,
            backlog: false,
            hung_up: false,
            failed: false,
            may_stop_short: false,
            broken: None,
            finishing: false,
            finished: false,
            share: SHARE,
            starved: false,
            moved: false,
        }
    }

    pub(super) fn note(&mut self, event: &Event) {
        let mut reported = Readiness::default();
        reported.note(event);
        self.hung_up |= reported.is_hung_up();
        self.failed |= event.is_error();
        self.may_stop_short |= reported.may_stop_short();
        self.readable |= reported.is_readable();
        self.writable |= reported.is_writable();
    }

    pub(super) fn begin_run(&mut self) {
        (self.share, self.starved, self.moved) = (SHARE, false, false);
    }

    /// Gives `WouldBlock` once this run has had its share.
    pub(super) fn check_share(&mut self) -> io::Result<()> {
        self.starved |= self.share == 0;
        if self.starved { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
    }

    pub(super) fn ask_for_another_run(&mut self) {
        self.starved = true;
    }

    /// Registers late, and for writing only once a write has blocked: most sockets never need it.
    pub(super) fn watch(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        let wanted = if self.writable { sys::INPUT } else { sys::INPUT | Interest::WRITABLE };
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

    /// Sends our FIN, once.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.finished, true) {
            Ok(())
        } else {
            self.stream.shutdown(Shutdown::Write)
        }
    }

    pub(super) fn reset_on_close(&self) {
        sys::reset_on_close((&self.stream).into());
    }

    /// Asks the kernel, since a FIN may wait behind a hello that was read before any event.
    pub(super) fn peer_has_gone(&self) -> bool {
        self.hung_up || sys::peer_has_gone((&self.stream).into())
    }

    pub(super) fn delivery(&self) -> sys::Delivery {
        sys::delivery((&self.stream).into())
    }

    pub(super) fn stream(&self) -> &TcpStream {
        &self.stream
    }

    pub(super) fn hung_up(&self) -> bool {
        self.hung_up
    }

    /// Whether input may be waiting, by what is known without asking.
    pub(super) fn may_have_input(&self) -> bool {
        self.readable
    }

    pub(super) fn has_blocked(&self) -> bool {
        self.backlog
    }

    pub(super) fn starved(&self) -> bool {
        self.starved
    }

    pub(super) fn moved(&self) -> bool {
        self.moved
    }

    fn charge(&mut self, bytes: usize) {
        self.moved |= bytes > 0;
        self.share = self.share.saturating_sub(u32::try_from(bytes).unwrap_or(u32::MAX).max(MIN_CHARGE));
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.readable {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.check_share()?;
        let count = self
            .stream
            .read(buffer)
            .inspect_err(|error| self.readable = error.kind() != io::ErrorKind::WouldBlock)?;
        if let Some(kind) = self.broken.filter(|_| count == 0 && !buffer.is_empty()) {
            return Err(kind.into());
        }
        // Otherwise a short read empties the queue, and more data makes a new edge (epoll(7)).
        self.readable = count == 0 || count == buffer.len() || self.hung_up || self.may_stop_short;
        self.charge(count);
        Ok(count)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.writable {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let result = if self.finishing {
            sys::send_last((&self.stream).into(), bytes)
        } else {
            self.stream.write(bytes)
        };
        self.writable = !result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        self.backlog |= !self.writable;
        self.broken = self.broken.or(result.as_ref().err().and_then(taken_by_write));
        let count = result?;
        self.charge(count);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.backlog = false;
        Ok(())
    }
}

/// About a quarter of a millisecond of copying and AES, after which other connections get a turn.
const SHARE: u32 = 256 << 10;
/// A system call costs about as much as this many bytes.
const MIN_CHARGE: u32 = 4096;
