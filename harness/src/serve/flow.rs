//! One direction of a connection. Bytes pass through the worker's buffer, and are held only when the sink is full.

use std::io::{self, ErrorKind, Read, Write};

#[derive(Debug, Default)]
pub(super) struct Flow {
    backlog: Backlog,
    end: Option<End>,
    /// The source is then still read, and its bytes dropped: it may not listen until it has finished talking.
    sink_failed: bool,
    dropped_bytes: usize,
    wants_another_turn: bool,
}

/// How a source ended.
#[derive(Debug)]
pub(super) enum End {
    Clean,
    Cut(io::Error),
}

impl Flow {
    /// Moves bytes until either side blocks or the source ends, and says whether the sink was given any.
    pub(super) fn pump(&mut self, source: &mut impl Read, sink: &mut impl Write, buffer: &mut [u8]) -> bool {
        let (mut delivered, mut dropped) = (false, 0);
        let mut sent = self.backlog.flush(sink);
        while self.end.is_none() && self.may_go_on(&sent) && dropped < DROPS_PER_TURN {
            match source.read(buffer) {
                Ok(0) => self.end = Some(End::Clean),
                Ok(count) if self.sink_failed => {
                    dropped += 1;
                    self.dropped_bytes = self.dropped_bytes.saturating_add(count);
                }
                Ok(count) => (sent, delivered) = (self.backlog.send(&buffer[..count], sink), true),
                Err(error) if blocked(&error) => {
                    self.may_go_on(&sink.flush());
                    break;
                }
                Err(error) => self.end = Some(End::Cut(error)),
            }
        }
        self.wants_another_turn = dropped == DROPS_PER_TURN;
        delivered
    }

    /// The source's end. The sink has by then been given everything before it.
    pub(super) fn end(&self) -> Option<&End> {
        self.end.as_ref()
    }

    pub(super) fn sink_failed(&self) -> bool {
        self.sink_failed
    }

    pub(super) fn dropped_bytes(&self) -> usize {
        self.dropped_bytes
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Whether it stopped only to let others run, so that no event will come.
    pub(super) fn wants_another_turn(&self) -> bool {
        self.wants_another_turn
    }

    fn may_go_on(&mut self, sent: &io::Result<()>) -> bool {
        let full = sent.as_ref().is_err_and(blocked);
        if sent.is_err() && !full {
            (self.sink_failed, self.backlog) = (true, Backlog::default());
        }
        !full
    }
}

/// What a sink had no room for. It holds no memory once that is out.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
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

    pub(crate) fn flush(&mut self, sink: &mut impl Write) -> io::Result<()> {
        write_from(&self.bytes, &mut self.sent, sink)?;
        *self = Self::default();
        Ok(())
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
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

pub(crate) fn blocked(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock
}

const DROPS_PER_TURN: u32 = 4;
