//! The handshake and the connection over any `Read + Write`, for those who own their `Poll`.
//!
//! Start an [`Accept`] and call [`Accept::advance`] whenever the transport is ready for its
//! [`interest`](Accept::interest) or its [`deadline`](Accept::deadline) passes. Over a blocking transport,
//! [`accept`] does it all in one call.

mod accept;
mod channel;
mod inbox;
mod outbox;
mod scratch;

use std::io::{self, IoSlice, Read, Write};

#[cfg(feature = "tokio")]
pub(crate) use accept::DISCARD_AT_ONCE;
pub use accept::{Accept, Paused, Progress, Refusal, accept};
pub(crate) use accept::{REFUSAL_LINGER, deserves_linger, discard_input, pump};
pub(crate) use channel::Channel;
pub(crate) use inbox::Inbox;
use mio::Interest;
pub(crate) use outbox::Outbox;

use crate::handshake::Session;

/// An established TLS connection over `T`. `WouldBlock` from the transport passes through.
///
/// A read gives 0 only after the peer's close_notify; a transport that ends without one gives `UnexpectedEof`.
/// Writes are gathered, up to 128 KiB, until you [`flush`](Write::flush), [close](Stream::close_write) or read from
/// the transport. Dropping it sends nothing.
///
/// Under [`close_lapsed`](crate::config::ClientValidation::close_lapsed), every operation fails with
/// `PermissionDenied` once the client has lapsed.
#[derive(Debug)]
pub struct Stream<T> {
    transport: T,
    channel: Channel,
}

impl<T> Stream<T> {
    pub(crate) fn new(transport: T, channel: Channel) -> Self {
        Self { transport, channel }
    }

    /// What was negotiated, and who the client is.
    pub fn session(&self) -> &Session {
        self.channel.session()
    }

    /// What to wait for: to read, and to write while there is something to flush.
    pub fn interest(&self) -> Interest {
        self.channel.outbox().interest()
    }

    /// The transport.
    pub fn get_ref(&self) -> &T {
        &self.transport
    }

    /// The transport, to register it. Reading or writing it would break the connection.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.transport
    }

    /// Carries on over another form of the same transport, such as another runtime's socket type.
    pub fn try_map<U, E>(self, convert: impl FnOnce(T) -> Result<U, E>) -> Result<Stream<U>, E> {
        Ok(Stream { transport: convert(self.transport)?, channel: self.channel })
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn into_parts(self) -> (T, Channel) {
        (self.transport, self.channel)
    }
}

impl<T: Write> Stream<T> {
    /// Ends our direction with a close_notify and flushes. Call it again after `WouldBlock`. Reading goes on.
    pub fn close_write(&mut self) -> io::Result<()> {
        self.channel.check_lapse()?;
        self.channel.close_write()?;
        self.flush()
    }
}

impl<T: Read + Write> Read for Stream<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.channel.check_lapse()?;
        if !self.channel.outbox().is_empty() {
            // The peer may be waiting for these bytes before it sends any.
            self.channel.settle(&mut self.transport);
        }
        let read = self.channel.read(&mut self.transport, buffer);
        // Again, since a blocking read may have waited through a revocation.
        self.channel.check_lapse().and(read)
    }
}

impl<T: Write> Write for Stream<T> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(data)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.channel.check_lapse()?;
        self.channel.write_vectored(&mut self.transport, slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.channel.check_lapse()?;
        self.channel.flush(&mut self.transport)
    }
}

/// Turns `WouldBlock` into `None`.
pub(crate) fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

/// The kernel reports a broken connection once. Gives the error of a write that took that report, and so leaves
/// reads to see a clean end. `BrokenPipe` is not one: it says that the peer's direction had already ended.
pub(crate) fn taken_by_write(error: &io::Error) -> Option<io::ErrorKind> {
    use io::ErrorKind::{BrokenPipe, Interrupted, WouldBlock};
    Some(error.kind()).filter(|kind| !matches!(kind, BrokenPipe | Interrupted | WouldBlock))
}

/// Repeats a call that a signal interrupted.
pub(crate) fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            other => return other,
        }
    }
}
