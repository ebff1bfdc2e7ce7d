use std::io::{self, IoSlice, Read, Write};

use mio::Interest;

use super::transport::{Io, interest};
use crate::connection::Open;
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
    open: Open,
}

impl<T> Stream<T> {
    pub(crate) fn new(transport: T, open: Open) -> Self {
        Self { transport, open }
    }

    /// What was negotiated, and who the client is.
    pub fn session(&self) -> &Session {
        self.open.session().expect("it was terminated")
    }

    /// What to wait for: to read, and to write while there is something to flush.
    pub fn interest(&self) -> Interest {
        interest(self.open.has_unsent())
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
        Ok(Stream { transport: convert(self.transport)?, open: self.open })
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn into_parts(self) -> (T, Open) {
        (self.transport, self.open)
    }
}

impl<T: Read + Write> Stream<T> {
    /// Ends our direction with a close_notify and flushes. Call it again after `WouldBlock`. Reading goes on.
    pub fn close_write(&mut self) -> io::Result<()> {
        self.open.close_write(&Io(&mut self.transport, None))?;
        self.flush()
    }
}

impl<T: Read + Write> Read for Stream<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let io = &mut Io(&mut self.transport, None);
        // The peer may be waiting for these bytes before it sends any.
        self.open.flush_unless_readable(io);
        let read = self.open.read(io, buffer);
        // Again, since a blocking read may have waited through a revocation.
        self.open.check(io)?;
        read
    }
}

impl<T: Read + Write> Write for Stream<T> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(data)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.open.write(&mut Io(&mut self.transport, None), slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.open.flush(&mut Io(&mut self.transport, None))
    }
}
