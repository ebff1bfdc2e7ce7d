//! One direction of a connection. Bytes pass through the worker's buffer, and are held only when the sink is full.

use std::io::{self, ErrorKind, Read, Write};

/// What a sink had no room for. It holds no memory once that is out.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    bytes: Vec<u8>,
    sent: usize,
}

impl Backlog {
    /// Writes `data`, once nothing is held. On `WouldBlock`, the rest is held.
    pub(super) fn send(&mut self, data: &[u8], sink: &mut impl Write) -> io::Result<()> {
        debug_assert!(self.is_empty());
        let mut sent = 0;
        write_from(data, &mut sent, sink).inspect_err(|error| {
            if error.kind() == ErrorKind::WouldBlock {
                self.bytes = data[sent..].to_vec();
            }
        })
    }

    pub(super) fn flush(&mut self, sink: &mut impl Write) -> io::Result<()> {
        write_from(&self.bytes, &mut self.sent, sink)?;
        *self = Self::default();
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }
}

fn write_from(data: &[u8], sent: &mut usize, sink: &mut impl Write) -> io::Result<()> {
    while *sent < data.len() {
        match sink.write(&data[*sent..])? {
            0 => return Err(ErrorKind::WriteZero.into()),
            count => *sent += count,
        }
    }
    Ok(())
}

/// Sends back what `stream` gives, and returns `Ok` at its clean end.
pub(super) fn echo(
    backlog: &mut Backlog,
    stream: &mut (impl Read + Write),
    buffer: &mut [u8],
) -> io::Result<()> {
    backlog.flush(stream)?;
    loop {
        match stream.read(buffer)? {
            0 => return Ok(()),
            count => backlog.send(&buffer[..count], stream)?,
        }
    }
}
