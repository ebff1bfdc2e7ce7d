//! What a driver lends a connection for the length of one call.

use std::io::{self, IoSlice, Read, Write};
use std::task::Waker;
use std::time::{Instant, SystemTime};

use socket2::SockRef;

use super::taken_by_write;
use crate::base::sys::{self, Delivery};
use crate::base::time::Moment;

/// The driver's clocks, and how to have it call again.
pub(crate) trait Scheduler {
    /// Whether a reload must wake the connections that it concerns, because the driver does not review them all.
    const SLEEPS: bool = false;

    fn now(&self) -> Instant;

    fn wall(&self) -> SystemTime;

    /// One that has the driver call again, from any thread.
    fn waker(&self) -> Waker;
}

/// The client's byte stream. After `WouldBlock`, the driver calls again when that has changed.
pub(crate) trait Transport: Read + Write + Scheduler {
    /// The TCP socket below, if it is known to be one.
    fn socket(&self) -> Option<SockRef<'_>> {
        None
    }

    /// Whether the driver has heard of the peer's close, which may lie behind unread bytes.
    fn hung_up(&self) -> bool {
        false
    }

    /// Whether the peer has closed. It may cost a system call.
    fn has_left(&mut self) -> bool {
        false
    }

    /// Writes bytes that [`Transport::finish`] follows at once, so that the two may leave in one segment.
    fn write_last(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write(bytes)
    }

    /// Ends our direction.
    fn finish(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn moment(&self) -> Moment {
        Moment::new(self.now(), self.wall())
    }

    fn delivery(&self) -> Delivery {
        self.socket().map(sys::delivery).unwrap_or_default()
    }

    fn reset_on_close(&self) {
        self.socket().into_iter().for_each(sys::reset_on_close);
    }
}

/// How our direction of a transport stands.
#[derive(Debug, Default)]
pub(super) struct Output {
    pub(super) end: End,
    /// Whether the last write or flush had to wait.
    pub(super) is_blocked: bool,
    /// See [`taken_by_write`].
    broken: Option<io::ErrorKind>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum End {
    #[default]
    NotYet,
    /// It follows the next flush.
    Due,
    Sent,
}

impl Output {
    pub(super) fn end_after_flush(&mut self) {
        self.end = self.end.max(End::Due);
    }

    pub(super) fn over<'a, T>(&'a mut self, transport: &'a mut T) -> Tracked<'a, T> {
        Tracked { transport, output: self, has_moved: false }
    }
}

/// A transport that keeps its [`Output`] up to date.
pub(super) struct Tracked<'a, T> {
    transport: &'a mut T,
    output: &'a mut Output,
    /// Whether any bytes have passed.
    pub(super) has_moved: bool,
}

impl<T: Transport> Tracked<'_, T> {
    fn send(&mut self, send: impl FnOnce(&mut T) -> io::Result<usize>) -> io::Result<usize> {
        let result = send(self.transport);
        let error = result.as_ref().err();
        self.output.is_blocked = error.is_some_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        self.output.broken = self.output.broken.or(error.and_then(taken_by_write));
        result.inspect(|count| self.has_moved |= *count > 0)
    }
}

impl<T: Transport> Read for Tracked<'_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.transport.read(buffer)?;
        self.has_moved |= count > 0;
        self.output
            .broken
            .filter(|_| count == 0 && !buffer.is_empty())
            .map_or(Ok(count), |kind| Err(kind.into()))
    }
}

impl<T: Transport> Write for Tracked<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.output.end {
            End::Due => self.send(|transport| transport.write_last(bytes)),
            End::NotYet | End::Sent => self.send(|transport| transport.write(bytes)),
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.send(|transport| transport.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.send(|transport| transport.flush().map(|()| 0))?;
        if self.output.end == End::Due {
            self.send(|transport| transport.finish().map(|()| 0))?;
            self.output.end = End::Sent;
        }
        Ok(())
    }
}
