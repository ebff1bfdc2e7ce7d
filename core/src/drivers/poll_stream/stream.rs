use std::io::{self, IoSlice, Read, Write};

use mio::Interest;

use crate::admission::{Cutoff, Permit, Standing};
use crate::base::time::Moment;
use crate::drivers::transport::Channel;
use crate::handshake::Session;

/// An established TLS connection over `T`. `WouldBlock` from the transport passes through.
///
/// A read gives 0 only after the peer's close_notify; a transport that ends without one gives `UnexpectedEof`.
/// Writes are gathered, up to 128 KiB, until you [`flush`](Write::flush), [close](Stream::close_write) or read from
/// the transport. Dropping it sends nothing.
///
/// Every operation fails with `PermissionDenied` once a reload has [shut its client out](Session::lapsed). So it does
/// after an expiry, under [`close_lapsed`](crate::config::ClientValidation::close_lapsed).
///
/// ```
/// # let engine = handclasp_tests::engine();
/// # let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
/// # let (client, port) = (handclasp_tests::wire::visit(listener.local_addr()?), &engine.ports()[0]);
/// use std::io::Write;
/// use std::time::Duration;
///
/// let (socket, peer) = listener.accept()?;
/// socket.set_read_timeout(Some(Duration::from_secs(10)))?;
/// let mut stream = handclasp::stream::accept(port, socket, peer)?;
/// stream.write_all(b"hello\n")?;
/// stream.close_write()?;
/// # assert_eq!(client.join().unwrap(), "hello\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Stream<T> {
    transport: T,
    channel: Channel,
    /// None once it has left the event loop.
    permit: Option<Permit>,
    cutoff: Option<Cutoff>,
}

impl<T> Stream<T> {
    pub(crate) fn new(transport: T, channel: Channel, permit: Option<Permit>) -> Self {
        Self { transport, channel, permit, cutoff: None }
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
        let Self { transport, channel, permit, cutoff } = self;
        Ok(Stream { transport: convert(transport)?, channel, permit, cutoff })
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn into_parts(self) -> (T, Channel, Option<Permit>, Option<Cutoff>) {
        (self.transport, self.channel, self.permit, self.cutoff)
    }

    /// Fails for good once its port has ended the connection.
    fn check(&mut self) -> io::Result<()> {
        let standing = Standing::of(self.session().arrival(), Some(self.session()));
        if self.cutoff.is_none() && standing.is_timed() {
            self.cutoff = standing.cutoff(Moment::now());
        }
        self.cutoff.as_ref().map_or(Ok(()), |cutoff| Err(cutoff.into()))
    }
}

impl<T: Write> Stream<T> {
    /// Ends our direction with a close_notify and flushes. Call it again after `WouldBlock`. Reading goes on.
    pub fn close_write(&mut self) -> io::Result<()> {
        self.check()?;
        self.channel.close_write()?;
        self.flush()
    }
}

impl<T: Read + Write> Read for Stream<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.check()?;
        if !self.channel.outbox().is_empty() {
            // The peer may be waiting for these bytes before it sends any.
            self.channel.settle(&mut self.transport);
        }
        let read = self.channel.read(&mut self.transport, buffer);
        // Again, since a blocking read may have waited through a revocation.
        self.check().and(read)
    }
}

impl<T: Write> Write for Stream<T> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(data)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.check()?;
        self.channel.write_vectored(&mut self.transport, slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.check()?;
        self.channel.flush(&mut self.transport)
    }
}
