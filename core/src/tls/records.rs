//! Drives rustls's unbuffered connection, holding bytes only while a record or message is incomplete.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, EncryptError, WriteTraffic};
use rustls::{InvalidMessage, PeerMisbehaved, ServerConfig};

use super::{Error, Standing, Tls};

pub(crate) struct Records {
    tls: UnbufferedServerConnection,
    /// What rustls has not let go of. It keeps offsets into this, so it must see the same bytes again.
    unfinished: Vec<u8>,
    /// Bytes of whole records since the handshake or the last data.
    fruitless: u32,
    /// While early data may still come: how many of the unfinished bytes rustls has seen.
    skipping: Option<u32>,
    peer_closed: bool,
    closed: bool,
}

impl Records {
    pub(super) fn new(config: ServerConfig) -> Result<Self, Error> {
        Ok(Self {
            skipping: (config.max_early_data_size > 0).then_some(0),
            tls: UnbufferedServerConnection::new(Arc::new(config)).map_err(Error)?,
            unfinished: Vec::new(),
            fruitless: 0,
            peer_closed: false,
            closed: false,
        })
    }

    /// Takes all of `bytes`. After an error, `out` has the alert and nothing more may be called.
    pub(crate) fn receive(
        &mut self,
        bytes: &mut [u8],
        out: &mut Vec<u8>,
        sink: &mut dyn FnMut(&[u8]),
    ) -> Result<(), Error> {
        let mut joined = std::mem::take(&mut self.unfinished);
        if joined.is_empty() {
            let used = self.feed(bytes, out, sink)?;
            self.unfinished = bytes[used..].to_vec();
        } else {
            joined.extend_from_slice(bytes);
            let used = self.feed(&mut joined, out, sink)?;
            self.unfinished = if used == 0 { joined } else { joined[used..].to_vec() };
        }
        match self.unfinished.len() > MAX_UNFINISHED {
            true => Err(Error(InvalidMessage::HandshakePayloadTooLarge.into())),
            false => Ok(()),
        }
    }

    /// Reads into `scratch` behind the unfinished bytes, which spares joining the two, and takes the lot.
    /// Gives the result of `read`, and of [`Records::receive`] if there was anything to take.
    pub(crate) fn receive_from<E>(
        &mut self,
        scratch: &mut [u8],
        read: impl FnOnce(&mut [u8]) -> Result<usize, E>,
        out: &mut Vec<u8>,
        sink: &mut dyn FnMut(&[u8]),
    ) -> Result<Result<(), Error>, E> {
        let held = Some(self.unfinished.len()).filter(|held| *held <= scratch.len() / 2).unwrap_or(0);
        let end = held + read(&mut scratch[held..])?;
        if held > 0 {
            scratch[..held].copy_from_slice(&std::mem::take(&mut self.unfinished));
        }
        Ok(self.receive(&mut scratch[..end], out, sink))
    }

    pub(crate) fn encrypt(&mut self, plaintext: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
        let size = plaintext.len() + plaintext.len().div_ceil(MAX_PLAINTEXT) * MAX_OVERHEAD;
        self.write(size, out, |traffic, room| traffic.encrypt(plaintext, room))
    }

    /// The same into `room`, and how much of it that took. With too little, it encrypts nothing.
    pub(crate) fn encrypt_into(&mut self, plaintext: &[u8], room: &mut [u8]) -> Result<Option<usize>, Error> {
        if self.tls.wants_write() {
            return Ok(None);
        }
        let ConnectionState::WriteTraffic(mut traffic) = self.state()? else {
            return Err(Error(rustls::Error::EncryptError));
        };
        match traffic.encrypt(plaintext, room) {
            Ok(written) => Ok(Some(written)),
            Err(EncryptError::InsufficientSize(_)) => Ok(None),
            Err(_) => Err(Error(rustls::Error::EncryptError)),
        }
    }

    pub(crate) fn close(&mut self, out: &mut Vec<u8>) -> Result<(), Error> {
        self.closed = true;
        self.write(2 + MAX_OVERHEAD, out, |traffic, room| traffic.queue_close_notify(room))
    }

    pub(crate) fn peer_closed(&self) -> bool {
        self.peer_closed
    }

    pub(crate) fn buffered(&self) -> usize {
        self.unfinished.capacity()
    }

    /// Gives how many bytes rustls is done with. Records that may be early data go in singly, to drop those it skips.
    fn feed(
        &mut self,
        bytes: &mut [u8],
        out: &mut Vec<u8>,
        sink: &mut dyn FnMut(&[u8]),
    ) -> Result<usize, Error> {
        let mut used = 0;
        while let Some(seen) = self.skipping {
            let start = used + seen as usize;
            let Some(&[.., high, low]) = bytes[start..].first_chunk::<HEADER>() else { return Ok(used) };
            let end = start + HEADER + usize::from(u16::from_be_bytes([high, low]));
            let Some(window) = bytes.get_mut(used..end) else { return Ok(used) };
            let (done, decrypted) = handclasp_crypto::watch_decryption(|| self.process(window, out, sink));
            used += done?;
            match decrypted {
                None => {
                    self.skipping =
                        Some(u32::try_from(end - used).expect("it is within the limit on a message"))
                }
                Some(true) => (self.skipping, self.fruitless) = (None, 0),
                // rustls does not count a record's header, so empty ones could come for ever.
                Some(false) if self.fruitless > MAX_FRUITLESS => {
                    return Err(Error(PeerMisbehaved::TooMuchEarlyDataReceived.into()));
                }
                Some(false) => {
                    (self.skipping, self.fruitless, used) =
                        (Some(0), self.fruitless + (end - start) as u32, end)
                }
            }
        }
        Ok(used + self.process(&mut bytes[used..], out, sink)?)
    }

    fn process(
        &mut self,
        bytes: &mut [u8],
        out: &mut Vec<u8>,
        sink: &mut dyn FnMut(&[u8]),
    ) -> Result<usize, Error> {
        let (mut used, established) = (0, !self.tls.is_handshaking());
        let error = loop {
            let status = {
                let (tls, unread) = (&mut self.tls, &mut bytes[used..]);
                survive_assertion(self.closed, move || tls.process_tls_records(unread))?
            };
            used += status.discard;
            if established {
                self.fruitless = self.fruitless.saturating_add(status.discard.try_into().unwrap_or(u32::MAX));
            }
            match status.state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(record) = traffic.next_record().transpose().map_err(Error)? {
                        used += record.discard;
                        self.fruitless = 0;
                        sink(record.payload);
                    }
                }
                Ok(ConnectionState::EncodeTlsData(record)) => append(record, out),
                Ok(ConnectionState::TransmitTlsData(flight)) => flight.done(),
                Ok(ConnectionState::PeerClosed) => self.peer_closed = true,
                Ok(_) if self.fruitless > MAX_FRUITLESS => {
                    break PeerMisbehaved::TooManyEmptyFragments.into();
                }
                // Whatever follows a close_notify is to be ignored: RFC 8446 section 6.1.
                Ok(_) => return Ok(if self.peer_closed { bytes.len() } else { used }),
                Err(error) => break error,
            }
        };
        // While it has something to send, rustls gives that without reading on past the error.
        while self.tls.wants_write() {
            let Ok(ConnectionState::EncodeTlsData(alert)) = self.tls.process_tls_records(&mut []).state
            else {
                break;
            };
            append(alert, out);
        }
        Err(Error(error))
    }

    fn write(
        &mut self,
        mut size: usize,
        out: &mut Vec<u8>,
        mut write: impl FnMut(
            &mut WriteTraffic<'_, ServerConnectionData>,
            &mut [u8],
        ) -> Result<usize, EncryptError>,
    ) -> Result<(), Error> {
        let mut traffic = loop {
            match self.state()? {
                ConnectionState::WriteTraffic(traffic) => break traffic,
                // rustls queues a key update even in a call that writes nothing, for want of room or of data.
                ConnectionState::EncodeTlsData(update) => append(update, out),
                ConnectionState::TransmitTlsData(update) => update.done(),
                _ => return Err(Error(rustls::Error::EncryptError)),
            }
        };
        let start = out.len();
        loop {
            out.resize(start + size, 0);
            let result = write(&mut traffic, &mut out[start..]);
            out.truncate(start + result.as_ref().map_or(0, |written| *written));
            match result {
                Ok(_) => return Ok(()),
                // A key update goes out first, or the client takes only small records.
                Err(EncryptError::InsufficientSize(needed)) if needed.required_size > size => {
                    size = needed.required_size
                }
                Err(_) => return Err(Error(rustls::Error::EncryptError)),
            }
        }
    }

    /// `receive` left no whole record behind, so this reads nothing.
    fn state(&mut self) -> Result<ConnectionState<'_, '_, ServerConnectionData>, Error> {
        self.tls.process_tls_records(&mut self.unfinished).state.map_err(Error)
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").field("unfinished", &self.unfinished.len()).finish_non_exhaustive()
    }
}

impl Tls for Records {
    fn standing(&self) -> Standing<'_> {
        Standing(&self.tls)
    }
}

/// Debug builds of rustls assert that no alert follows our close_notify, which a peer can provoke with a bad record.
fn survive_assertion<T>(closed: bool, step: impl FnOnce() -> T) -> Result<T, Error> {
    match closed {
        true => catch_unwind(AssertUnwindSafe(step))
            .map_err(|_| Error(rustls::Error::General("a bad record after our close".into()))),
        false => Ok(step()),
    }
}

fn append(mut record: EncodeTlsData<'_, ServerConnectionData>, out: &mut Vec<u8>) {
    // Offering no room is the only way to learn the size.
    if let Err(EncodeError::InsufficientSize(needed)) = record.encode(&mut []) {
        let start = out.len();
        if out.capacity() == 0 {
            out.reserve(USUAL_FLIGHT);
        }
        out.resize(start + needed.required_size, 0);
        record.encode(&mut out[start..]).expect("it has the room that it asked for");
    }
}

const HEADER: usize = 5;
const MAX_PLAINTEXT: usize = 16_384;
/// The explicit nonce and the tag of AES-GCM in TLS 1.2, the most of any suite here.
pub(super) const MAX_EXPANSION: usize = 8 + 16;
const MAX_OVERHEAD: usize = HEADER + MAX_EXPANSION;
/// rustls limits a message to 64 KiB but not its records, which a peer can make 22 times their content.
const MAX_UNFINISHED: usize = 128 << 10;
/// rustls limits runs of empty records and of key updates, but each kind resets the other's count. This leaves
/// room for one such run of 32 records, padded to the full.
const MAX_FRUITLESS: u32 = 576 << 10;
/// A hybrid ServerHello and a short chain, so that the buffer seldom grows.
const USUAL_FLIGHT: usize = 4096;
