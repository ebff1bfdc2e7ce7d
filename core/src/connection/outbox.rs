use std::io::{self, Write};

use super::errors::uninterrupted;

/// Bytes on their way to the transport. It holds no memory once they are out.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// Only ever appended to from outside.
    pub(super) bytes: Vec<u8>,
    sent: usize,
}

impl Outbox {
    pub(super) fn flush(&mut self, transport: &mut impl Write) -> io::Result<()> {
        send(&self.bytes, &mut self.sent, transport)?;
        *self = Self::default();
        Ok(())
    }

    /// For an empty outbox. It takes `bytes` only if they do not all go, and then the next flush says why.
    pub(super) fn send_or_hold(&mut self, bytes: &[u8], transport: &mut impl Write) {
        let mut sent = 0;
        if send(bytes, &mut sent, transport).is_err() {
            *self = Self { bytes: bytes.to_vec(), sent };
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }
}

fn send(bytes: &[u8], sent: &mut usize, transport: &mut impl Write) -> io::Result<()> {
    while *sent < bytes.len() {
        match uninterrupted(|| transport.write(&bytes[*sent..]))? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => *sent += count,
        }
    }
    // A transport that buffers may still hold them, so until it has flushed they count as waiting.
    uninterrupted(|| transport.flush())
}
