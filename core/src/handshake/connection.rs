//! An established connection, still free of IO.

use std::{fmt, io};

use super::Session;
use super::admitted::Admitted;
use crate::tls::{self, Records};

/// Encrypts and decrypts for an admitted client. It holds no buffer between records, and pins no certificate table.
///
/// Every call that takes `out` appends to it bytes to send, on failure too: those are the alert.
///
/// ```
/// # let engine = handclasp_tests::engine();
/// # let mut pair = handclasp_tests::pair::connect(&engine.ports()[0], &Default::default(), "localhost").unwrap();
/// # std::io::Write::write_all(&mut pair.client.writer(), b"ping")?;
/// # let (mut received, mut connection) = (handclasp_tests::pair::take_output(&mut pair.client), pair.server);
/// let (mut data, mut to_send) = (Vec::new(), Vec::new());
/// connection.decrypt(&mut received, &mut data, &mut to_send)?;
/// assert_eq!(data, b"ping");
///
/// connection.encrypt(b"pong", &mut to_send)?;
/// connection.close_write(&mut to_send)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Connection(Box<Established>);

struct Established {
    records: Records,
    admitted: Admitted,
    /// Data that came with the client's last flight.
    early: Vec<u8>,
    broken: Option<Box<ConnectionError>>,
    closed: bool,
}

impl Connection {
    pub(super) fn new(
        records: Records,
        session: Session,
        early: Vec<u8>,
        broken: Option<tls::Error>,
    ) -> Self {
        Self(Box::new(Established {
            records,
            admitted: Admitted::new(session),
            early,
            broken: broken.map(ConnectionError::from_tls).map(Box::new),
            closed: false,
        }))
    }

    /// Takes bytes from the peer, cut anywhere, and appends their data to `plaintext`. `bytes` may be overwritten.
    ///
    /// Call it once with no bytes before you wait for more: data may have come with the handshake.
    /// On an error, what came before the fault is still appended.
    pub fn decrypt(
        &mut self,
        bytes: &mut [u8],
        plaintext: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<(), ConnectionError> {
        plaintext.append(&mut self.take_early());
        self.guard(|records| records.receive(bytes, out, &mut |data| plaintext.extend_from_slice(data)))
    }

    /// Appends the records for all of `plaintext` to `out`.
    pub fn encrypt(&mut self, plaintext: &[u8], out: &mut Vec<u8>) -> Result<(), ConnectionError> {
        match self.0.closed {
            true => Err(ConnectionError {
                kind: io::ErrorKind::BrokenPipe,
                detail: "this side is already closed".into(),
            }),
            false => self.guard(|records| records.encrypt(plaintext, out)),
        }
    }

    /// Ends our direction with a close_notify, once. The peer's stays open.
    pub fn close_write(&mut self, out: &mut Vec<u8>) -> Result<(), ConnectionError> {
        let again = std::mem::replace(&mut self.0.closed, true);
        self.guard(|records| if again { Ok(()) } else { records.close(out) })
    }

    /// Whether the peer has ended its direction with a close_notify. If the transport ends without one, what
    /// the peer sent may have been cut short.
    pub fn peer_has_closed(&self) -> bool {
        self.0.records.peer_closed()
    }

    /// What was negotiated, and who the client is.
    pub fn session(&self) -> &Session {
        &self.0.admitted.session
    }

    /// [`Connection::decrypt`] for drivers: it reads into `scratch` itself, and copies no plaintext.
    /// The end of the transport is an error here, since the peer has not closed.
    pub(crate) fn decrypt_from(
        &mut self,
        transport: &mut impl io::Read,
        scratch: &mut [u8],
        out: &mut Vec<u8>,
        sink: &mut dyn FnMut(&[u8]),
    ) -> io::Result<()> {
        self.guard(|_| Ok(()))?;
        let read = |room: &mut [u8]| match transport.read(room)? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer closed without a close_notify")),
            count => Ok(count),
        };
        let result = self.0.records.receive_from(scratch, read, out, sink)?;
        Ok(self.guard(|_| result)?)
    }

    /// [`Connection::encrypt`] into `room`, and how much of it that took. `None` leaves the work, or the error, to that.
    pub(crate) fn encrypt_into(&mut self, plaintext: &[u8], room: &mut [u8]) -> Option<usize> {
        let mut written = None;
        if !self.0.closed {
            self.guard(|records| records.encrypt_into(plaintext, room).map(|count| written = count)).ok()?;
        }
        written
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.0.broken.is_some()
    }

    pub(crate) fn take_early(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0.early)
    }

    /// rustls must not be driven again after an error, so the first one is kept and repeated.
    fn guard(
        &mut self,
        step: impl FnOnce(&mut Records) -> Result<(), tls::Error>,
    ) -> Result<(), ConnectionError> {
        if self.0.broken.is_none() {
            self.0.broken = step(&mut self.0.records).err().map(ConnectionError::from_tls).map(Box::new);
        }
        self.0.broken.as_deref().cloned().map_or(Ok(()), Err)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("session", self.session()).finish_non_exhaustive()
    }
}

/// Why an established [`Connection`] cannot go on.
#[derive(Clone, Debug)]
pub struct ConnectionError {
    kind: io::ErrorKind,
    detail: Box<str>,
}

impl ConnectionError {
    pub(crate) fn new(kind: io::ErrorKind, detail: impl fmt::Display) -> Self {
        Self { kind, detail: detail.to_string().into() }
    }

    fn from_tls(error: tls::Error) -> Self {
        let aborted = matches!(error.kind(), tls::ErrorKind::PeerAlert(_));
        let kind = if aborted { io::ErrorKind::ConnectionAborted } else { io::ErrorKind::InvalidData };
        Self::new(kind, error)
    }

    /// `ConnectionAborted` if the peer sent an alert, `BrokenPipe` for a write after closing, else `InvalidData`.
    /// A stream adds `PermissionDenied` for a lapsed client, `TimedOut` for an idle one, and `ConnectionAborted` at
    /// the end of a shutdown.
    pub fn kind(&self) -> io::ErrorKind {
        self.kind
    }
}

impl fmt::Display for ConnectionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for ConnectionError {}

impl From<ConnectionError> for io::Error {
    fn from(error: ConnectionError) -> Self {
        Self::new(error.kind, error)
    }
}
