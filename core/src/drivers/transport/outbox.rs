use std::io::{self, Write};

use mio::Interest;

use super::uninterrupted;

/// Bytes on their way to the transport. It holds no memory once they are out.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// Only ever appended to from outside.
    pub(crate) bytes: Vec<u8>,
    sent: usize,
}

impl Outbox {
    pub(crate) fn flush(&mut self, transport: &mut impl Write) -> io::Result<()> {
        while self.sent < self.bytes.len() {
            match uninterrupted(|| transport.write(&self.bytes[self.sent..]))? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => self.sent += count,
            }
        }
        // A transport that buffers may still hold them, so until it has flushed they count as waiting.
        uninterrupted(|| transport.flush())?;
        *self = Self::default();
        Ok(())
    }

    pub(crate) fn unsent(&self) -> usize {
        self.bytes.len() - self.sent
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(crate) fn interest(&self) -> Interest {
        if self.is_empty() { Interest::READABLE } else { Interest::READABLE | Interest::WRITABLE }
    }
}
