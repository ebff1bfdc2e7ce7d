//! Writing to a non-blocking stream, and counting what passes.

use std::io::{self, ErrorKind, Read, Write};
use std::ops::AddAssign;

/// Bytes from a client and to it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traffic {
    pub(super) uploaded: u64,
    pub(super) downloaded: u64,
}

impl Traffic {
    /// `client`, with what passes counted here.
    pub(super) fn of<'a, S>(&'a mut self, client: &'a mut S) -> Metered<'a, S> {
        Metered(client, self)
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.uploaded += more.uploaded;
        self.downloaded += more.downloaded;
    }
}

pub(super) struct Metered<'a, S>(&'a mut S, &'a mut Traffic);

impl<S: Read> Read for Metered<'_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.uploaded += *count as u64)
    }
}

impl<S: Write> Write for Metered<'_, S> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.write(data).inspect(|count| self.1.downloaded += *count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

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
            if blocked(error) {
                self.bytes = data[sent..].to_vec();
            }
        })
    }

    pub(super) fn flush(&mut self, sink: &mut impl Write) -> io::Result<()> {
        write_from(&self.bytes, &mut self.sent, sink)?;
        *self = Self::default();
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }
}

impl From<Vec<u8>> for Backlog {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, sent: 0 }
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

pub(super) fn blocked(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock
}
