use std::io::{self, Write};

use super::errors::uninterrupted;

/// Bytes on their way to the transport. It holds no memory once they are out.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// Only ever appended to from outside.
    pub(crate) bytes: Vec<u8>,
    sent: usize,
}

impl Outbox {
    pub(crate) fn flush(&mut self, transport: &mut impl Write) -> io::Result<()> {
        send(&self.bytes, &mut self.sent, transport)?;
        *self = Self::default();
        Ok(())
    }

    /// For an empty outbox. It copies only what does not go.
    pub(crate) fn send_or_hold(&mut self, bytes: &[u8], transport: &mut impl Write) -> io::Result<()> {
        let mut sent = 0;
        send(bytes, &mut sent, transport).inspect_err(|_| self.bytes = bytes[sent..].to_vec())
    }

    pub(crate) fn is_empty(&self) -> bool {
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
