//! One direction of a relay. Bytes pass through a borrowed buffer, and are held only when the sink is full.

use std::io::{self, ErrorKind};

use super::backlog::{Counted, Remainder};
use super::endpoint::Endpoint;
use super::relayed::{Peer, Relayed};
use crate::connection::Outbox;

#[derive(Debug)]
pub(super) enum Direction {
    /// The source is read once the sink has taken these bytes.
    Open(Outbox),
    /// The source has gone, and is read without waiting for the sink, to learn how it ended.
    Ahead(Box<Remainder>, Option<End>),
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

impl End {
    fn towards(self, sink: &impl Endpoint) -> Self {
        if self == Self::Truncated && !sink.can_truncate() { Self::Cut } else { self }
    }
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
                // Once the source has ended, it may be only our mark of that end which did not get through.
                if !matches!(self, Self::Draining(_)) {
                    relayed.lose(from);
                }
                self.lose_sink();
                true
            }
        }
    }

    pub(super) fn lose_sink(&mut self) {
        match self {
            Self::Open(_) | Self::Ahead(_, None) => *self = Self::Discarding { dropped: 0 },
            Self::Discarding { .. } => {}
            Self::Ahead(..) | Self::Draining(_) | Self::Closed(_) => *self = Self::Closed(End::Lost),
        }
    }

    /// Says whether that changes anything.
    pub(super) fn read_ahead(&mut self) -> bool {
        match self {
            Self::Open(backlog) if !backlog.is_empty() => {
                *self = Self::Ahead(Box::new(Remainder::new(std::mem::take(backlog))), None);
                true
            }
            _ => false,
        }
    }

    /// How the source ended, if that has been read.
    pub(super) fn end(&self) -> Option<End> {
        match self {
            Self::Open(_) | Self::Discarding { .. } => None,
            Self::Ahead(_, end) => *end,
            Self::Draining(end) | Self::Closed(end) => Some(*end),
        }
    }

    pub(super) fn holds_bytes(&self) -> bool {
        matches!(self, Self::Open(backlog) if !backlog.is_empty()) || matches!(self, Self::Ahead(..))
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
                backlog.flush(&mut Counted(sink, relayed.count(from)))?;
                match read(from, source, buffer, relayed) {
                    Input::Bytes(count) => {
                        backlog.send_or_hold(&buffer[..count], &mut Counted(sink, relayed.count(from)))?
                    }
                    Input::Nothing => return sink.flush().map(|()| false),
                    Input::End(end) => *self = Self::Draining(end.towards(sink)),
                }
            }
            Self::Ahead(remainder, end) => {
                if end.is_none() && remainder.may_grow() {
                    match read(from, source, buffer, relayed) {
                        Input::Bytes(count) => {
                            remainder.push(&buffer[..count]);
                            return Ok(true);
                        }
                        Input::End(found) => *end = Some(found.towards(sink)),
                        Input::Nothing => {}
                    }
                }
                remainder.backlog.flush(&mut Counted(sink, relayed.count(from)))?;
                *self = end.map_or_else(Self::default, Self::Draining);
            }
            Self::Discarding { dropped } => match read(from, source, buffer, relayed) {
                Input::Bytes(0) => {}
                Input::Bytes(count) => {
                    *dropped = dropped.saturating_add(count);
                    relayed.lose(from);
                }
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
        Self::Open(Outbox::default())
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
