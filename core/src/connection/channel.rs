//! A connection with the two small buffers that turn it into a byte stream.

use std::io::{self, IoSlice, Read, Write};

use super::inbox::Inbox;
use super::outbox::Outbox;
use super::scratch::with_scratch;
use crate::handshake::{Connection, Session};

#[derive(Debug)]
pub(super) struct Channel {
    connection: Connection,
    outbox: Outbox,
    /// Plaintext that the reader had no room for.
    inbox: Inbox,
    /// What TLS itself has to say, such as a last flight or a warning, may wait for a reply but not for the peer.
    tls_unsent: bool,
}

impl Channel {
    pub(super) fn new(mut connection: Connection, outbox: Outbox) -> Self {
        Self { inbox: connection.take_early().into(), tls_unsent: !outbox.is_empty(), connection, outbox }
    }

    /// Gives `put` up to `room` bytes in all, which spares a caller initialising its buffer.
    pub(super) fn read(
        &mut self,
        transport: &mut (impl Read + Write),
        room: usize,
        mut put: impl FnMut(&[u8]),
    ) -> io::Result<usize> {
        while self.inbox.is_empty() && room > 0 && !self.connection.peer_has_closed() {
            if self.tls_unsent {
                // A failure to send shows on the next write, and what the peer sent can still be read.
                let _ = self.flush(transport);
            }
            let (mut filled, inbox) = (0, &mut self.inbox);
            let mut sink = |data: &[u8]| {
                let (now, later) = data.split_at(data.len().min(room - filled));
                put(now);
                filled += now.len();
                // More is likely behind a full record, and growing would copy what is there.
                if data.len() == RECORD && !later.is_empty() && inbox.is_empty() {
                    inbox.reserve(BATCH);
                }
                inbox.push(later);
            };
            let (before, out) = (self.outbox.bytes.len(), &mut self.outbox.bytes);
            let result =
                with_scratch(|scratch| self.connection.decrypt_from(transport, scratch, out, &mut sink));
            self.tls_unsent |= self.outbox.bytes.len() > before;
            match result {
                // An error behind the data comes again on the next call.
                _ if filled > 0 => return Ok(filled),
                Err(error) if self.connection.is_broken() => {
                    let _ = self.flush(transport);
                    return Err(error);
                }
                result => result?,
            }
        }
        Ok(self.inbox.take(room, put))
    }

    /// Joins short slices, so that a head and its body share a record.
    pub(super) fn write(&mut self, transport: &mut impl Write, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.outbox.bytes.len() >= BATCH {
            self.flush(transport)?;
        }
        if let [only] = slices
            && only.len() > RECORD
            && self.outbox.is_empty()
            && let Some(count) = self.write_through(transport, only)
        {
            return Ok(count);
        }
        if slices.len() > 1 {
            let length = slices.iter().map(|slice| slice.len()).fold(0, usize::saturating_add).min(BATCH);
            self.outbox.bytes.reserve(length + FRAMING);
        }
        let mut encrypt = |data: &[u8]| self.connection.encrypt(data, &mut self.outbox.bytes);
        if let [only] = slices {
            let count = only.len().min(BATCH);
            encrypt(&only[..count])?;
            return Ok(count);
        }
        with_scratch(|joined| {
            let (mut taken, mut held) = (0, 0);
            for slice in slices {
                let mut data = &slice[..slice.len().min(BATCH - taken)];
                taken += data.len();
                // As with an HTTP/2 frame behind its header. Joining would copy a whole record, and save none.
                if data.len() == RECORD && held > 0 {
                    encrypt(&joined[..std::mem::take(&mut held)])?;
                }
                while !data.is_empty() {
                    let piece;
                    (piece, data) = data.split_at(data.len().min(RECORD - held));
                    if piece.len() == RECORD {
                        encrypt(piece)?;
                        continue;
                    }
                    joined[held..][..piece.len()].copy_from_slice(piece);
                    held += piece.len();
                    if held == RECORD {
                        encrypt(&joined[..std::mem::take(&mut held)])?;
                    }
                }
            }
            encrypt(&joined[..held])?;
            Ok(taken)
        })
    }

    pub(super) fn flush(&mut self, transport: &mut impl Write) -> io::Result<()> {
        self.outbox.flush(transport)?;
        self.tls_unsent = false;
        Ok(())
    }

    pub(super) fn close_write(&mut self) -> io::Result<()> {
        Ok(self.connection.close_write(&mut self.outbox.bytes)?)
    }

    pub(super) fn session(&self) -> &Session {
        self.connection.session()
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.outbox.is_empty()
    }

    pub(super) fn has_unread(&self) -> bool {
        !self.inbox.is_empty()
    }

    /// Whether the handshake ended with nothing to carry our ACK. A client under Nagle's rule would then hold its
    /// request for 40 ms.
    pub(super) fn owes_bare_ack(&self) -> bool {
        self.outbox.is_empty() && self.inbox.is_empty()
    }

    pub(super) fn into_outbox(self) -> Outbox {
        self.outbox
    }

    /// Sends a batch from the thread's buffer, which spares allocating and zeroing one in the outbox.
    fn write_through(&mut self, transport: &mut impl Write, data: &[u8]) -> Option<usize> {
        let batch = &data[..data.len().min(BATCH)];
        with_scratch(|scratch| {
            let length = self.connection.encrypt_into(batch, scratch)?;
            // The next flush meets the error again.
            let _ = self.outbox.send_or_hold(&scratch[..length], transport);
            Some(batch.len())
        })
    }
}

const RECORD: usize = 16_384;
/// Four full records to a system call.
const BATCH: usize = 4 * RECORD;
/// More than the headers and tags of a batch.
const FRAMING: usize = 256;
