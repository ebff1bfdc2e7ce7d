//! One direction of a relay. Bytes pass through a borrowed buffer, and are held only when the sink is full.

use std::io::{self, ErrorKind, Write};

use super::endpoint::Endpoint;
use super::relayed::{Peer, Relayed};

#[derive(Debug)]
pub(super) enum Direction {
    /// The source is read once the sink has taken these bytes.
    Open(Backlog),
    /// The sink has gone. The source is still read, since it may not listen until it has finished talking.
    Discarding {
        dropped: usize,
    },
    /// The source has ended, and the sink has yet to send what it holds.
    Draining(End),
    Closed(End),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Clean,
    /// The source left out its close_notify, and the sink can do the same.
    Truncated,
    /// The source failed, which only a reset can pass on.
    Cut,
    /// The sink has gone, however the source ended.
    Lost,
}

impl Direction {
    /// Reads at most once, and says whether another step could do more at once.
    pub(super) fn step(
        &mut self,
        from: Peer,
        source: &mut impl Endpoint,
        sink: &mut impl Endpoint,
        buffer: &mut [u8],
        relayed: &mut Relayed,
    ) -> bool {
        match self.try_step(from, source, sink, buffer, relayed) {
            Ok(more) => more,
            Err(error) if error.kind() == ErrorKind::WouldBlock => false,
            Err(error) => {
                relayed.cannot_write(from.other(), error);
                self.lose_sink();
                true
            }
        }
    }

    pub(super) fn lose_sink(&mut self) {
        match self {
            Self::Open(_) => *self = Self::Discarding { dropped: 0 },
            Self::Discarding { .. } => {}
            Self::Draining(_) | Self::Closed(_) => *self = Self::Closed(End::Lost),
        }
    }

    pub(super) fn has_lost_its_sink(&self) -> bool {
        matches!(self, Self::Discarding { .. } | Self::Closed(End::Lost))
    }

    pub(super) fn is_cut(&self) -> bool {
        matches!(self, Self::Draining(End::Cut) | Self::Closed(End::Cut))
    }

    #[cfg(feature = "tokio")]
    pub(super) fn is_reading(&self) -> bool {
        matches!(self, Self::Open(backlog) if backlog.is_empty()) || matches!(self, Self::Discarding { .. })
    }

    /// An error is the sink's.
    fn try_step(
        &mut self,
        from: Peer,
        source: &mut impl Endpoint,
        sink: &mut impl Endpoint,
        buffer: &mut [u8],
        relayed: &mut Relayed,
    ) -> io::Result<bool> {
        match self {
            Self::Open(backlog) => {
                backlog.flush(sink, relayed.count(from))?;
                match read(from, source, buffer, relayed) {
                    Input::Bytes(count) => backlog.send(&buffer[..count], sink, relayed.count(from))?,
                    Input::Nothing => return sink.flush().map(|()| false),
                    Input::End(End::Truncated) if !sink.can_truncate() => *self = Self::Draining(End::Cut),
                    Input::End(end) => *self = Self::Draining(end),
                }
            }
            Self::Discarding { dropped } => match read(from, source, buffer, relayed) {
                Input::Bytes(count) => *dropped = dropped.saturating_add(count),
                Input::Nothing => return Ok(false),
                Input::End(_) => *self = Self::Closed(End::Lost),
            },
            Self::Draining(end) => {
                if *end == End::Clean { sink.close_write() } else { sink.flush() }?;
                *self = Self::Closed(*end);
            }
            Self::Closed(_) => return Ok(false),
        }
        Ok(true)
    }
}

impl Default for Direction {
    fn default() -> Self {
        Self::Open(Backlog::default())
    }
}

enum Input {
    Bytes(usize),
    Nothing,
    End(End),
}

fn read(from: Peer, source: &mut impl Endpoint, buffer: &mut [u8], relayed: &mut Relayed) -> Input {
    let error = match source.read(buffer) {
        Ok(0) => None,
        Ok(count) => return Input::Bytes(count),
        Err(error) if error.kind() == ErrorKind::Interrupted => return Input::Bytes(0),
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Input::Nothing,
        Err(error) => Some(error),
    };
    let end = match error.as_ref().map(io::Error::kind) {
        None => End::Clean,
        Some(ErrorKind::UnexpectedEof) => End::Truncated,
        Some(_) => End::Cut,
    };
    relayed.ended(from, error);
    Input::End(end)
}

/// What a sink had no room for. It holds no memory once that is out.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    bytes: Vec<u8>,
    sent: usize,
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    fn send(&mut self, data: &[u8], sink: &mut impl Write, total: &mut u64) -> io::Result<()> {
        let mut sent = 0;
        write_from(data, &mut sent, sink, total).inspect_err(|_| self.bytes = data[sent..].to_vec())
    }

    fn flush(&mut self, sink: &mut impl Write, total: &mut u64) -> io::Result<()> {
        write_from(&self.bytes, &mut self.sent, sink, total)?;
        *self = Self::default();
        Ok(())
    }
}

fn write_from(data: &[u8], sent: &mut usize, sink: &mut impl Write, total: &mut u64) -> io::Result<()> {
    while *sent < data.len() {
        match sink.write(&data[*sent..]) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => (*sent, *total) = (*sent + count, *total + count as u64),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
