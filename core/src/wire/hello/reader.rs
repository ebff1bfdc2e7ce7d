//! Puts a ClientHello together from segments and records cut anywhere.

use super::{ClientHello, HelloError};

/// Collects a peer's first bytes until they hold a whole ClientHello. Each byte is looked at once.
#[derive(Debug, Default)]
pub struct HelloReader {
    wire: Vec<u8>,
    /// Where in `wire` the first record that has not been taken in yet starts.
    next_record: usize,
    /// The payloads so far. It stays empty in the usual case of a hello in one record.
    joined: Vec<u8>,
    is_bare: bool,
}

impl HelloReader {
    /// One for a hello that comes in no records, as over QUIC.
    #[cfg(any(feature = "quic", feature = "unstable-internals"))]
    pub fn bare() -> Self {
        Self { is_bare: true, ..Self::default() }
    }

    pub(crate) fn is_bare(&self) -> bool {
        self.is_bare
    }

    /// Adds bytes, and says whether the hello is now whole. Call it no more once it is, or has failed.
    pub fn push(&mut self, bytes: &[u8]) -> Result<bool, HelloError> {
        self.wire.extend_from_slice(bytes);
        if self.is_bare {
            self.next_record = self.wire.len();
            return Ok(message_body(&self.wire)?.is_some());
        }
        if self.wire.first().is_some_and(|first| *first != HANDSHAKE_RECORD) {
            return self.not_tls();
        }
        while let Some(&[kind, major, _, high, low]) = self.wire[self.next_record..].first_chunk() {
            let length = usize::from(u16::from_be_bytes([high, low]));
            if kind != HANDSHAKE_RECORD || major != 3 || !(1..=MAX_RECORD).contains(&length) {
                return Err(if self.next_record == 0 && major != 3 {
                    HelloError::NotTls
                } else {
                    HelloError::Malformed
                });
            }
            let (start, end) = (self.next_record + RECORD_HEADER, self.next_record + RECORD_HEADER + length);
            if end > MAX_WIRE {
                return Err(HelloError::TooLarge);
            }
            let Some(payload) = self.wire.get(start..end) else { break };
            let only_record = std::mem::replace(&mut self.next_record, end) == 0;
            if only_record && message_body(payload)?.is_some() {
                return Ok(true);
            }
            self.joined.extend_from_slice(payload);
            if message_body(&self.joined)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Parses the hello. An incomplete one is malformed.
    pub fn parse(&self) -> Result<ClientHello<'_>, HelloError> {
        ClientHello::parse(message_body(self.payloads())?.ok_or(HelloError::Malformed)?)
    }

    /// Whether anything has come behind a whole hello, in its last record or after that.
    pub(crate) fn has_more(&self) -> bool {
        let body = message_body(self.payloads()).ok().flatten().unwrap_or_default();
        self.wire.len() > self.next_record || self.payloads().len() > MESSAGE_HEADER + body.len()
    }

    /// Everything pushed, bytes after the hello included.
    pub fn wire(&self) -> &[u8] {
        &self.wire
    }

    pub(crate) fn into_wire(self) -> Vec<u8> {
        self.wire
    }

    pub(crate) fn buffered(&self) -> usize {
        self.wire.capacity() + self.joined.capacity()
    }

    fn payloads(&self) -> &[u8] {
        match self.joined.is_empty() {
            true if self.is_bare => &self.wire,
            true => self.wire.get(RECORD_HEADER..self.next_record).unwrap_or_default(),
            false => &self.joined,
        }
    }

    /// Waits for more only while the bytes could still be an HTTP method, so that cuts change no verdict.
    fn not_tls(&self) -> Result<bool, HelloError> {
        let methods = ["GET ", "HEAD ", "POST ", "PUT ", "DELETE ", "OPTIONS ", "PATCH ", "CONNECT ", "PRI "];
        let mut methods = methods.into_iter().map(str::as_bytes);
        match methods.find(|method| self.wire.starts_with(method) || method.starts_with(&self.wire)) {
            Some(method) if self.wire.len() < method.len() => Ok(false),
            Some(_) => Err(HelloError::PlainHttp),
            None => Err(HelloError::NotTls),
        }
    }
}

/// The body of the handshake message at the start of `payloads`, once all of it is there.
fn message_body(payloads: &[u8]) -> Result<Option<&[u8]>, HelloError> {
    match *payloads {
        [kind, ..] if kind != CLIENT_HELLO => Err(HelloError::Malformed),
        // The top byte of the length is set from 64 KiB, which is rustls's limit too.
        [_, 1..=u8::MAX, ..] => Err(HelloError::TooLarge),
        [_, _, high, low, ref rest @ ..] => Ok(rest.get(..u16::from_be_bytes([high, low]).into())),
        _ => Ok(None),
    }
}

const HANDSHAKE_RECORD: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const MESSAGE_HEADER: usize = 4;
const RECORD_HEADER: usize = 5;
/// RFC 8446 section 5.1.
const MAX_RECORD: usize = 16_384;
/// Room for the largest hello in records of 6 bytes, or a 21 KiB one in records of 1.
const MAX_WIRE: usize = 128 << 10;
