//! An open connection's byte stream, with TLS or without.

use std::io::{self, IoSlice, Read, Write};

use super::channel::Channel;
use super::inbox::Inbox;
use super::lease::Client;
use super::outbox::Outbox;
use crate::handshake::{Arrival, Passthrough};

#[derive(Debug)]
pub(super) enum Link {
    Tls(Channel),
    /// The bytes are those read before the pause, which come first.
    Raw(Arrival, Inbox),
}

impl Link {
    pub(super) fn read(
        &mut self,
        transport: &mut (impl Read + Write),
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        let (room, mut filled) = (buffer.len(), 0);
        if matches!(self, Self::Raw(_, unread) if unread.is_empty()) && room > 0 {
            return transport.read(buffer);
        }
        let put = |data: &[u8]| {
            buffer[filled..][..data.len()].copy_from_slice(data);
            filled += data.len();
        };
        match self {
            Self::Tls(channel) => channel.read(transport, room, put),
            Self::Raw(_, unread) => Ok(unread.take(room, put)),
        }
    }

    pub(super) fn write(&mut self, transport: &mut impl Write, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match (self, slices) {
            (Self::Tls(channel), _) => channel.write(transport, slices),
            (Self::Raw(..), [only]) => transport.write(only),
            (Self::Raw(..), _) => transport.write_vectored(slices),
        }
    }

    pub(super) fn flush(&mut self, transport: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Tls(channel) => channel.flush(transport),
            Self::Raw(..) => transport.flush(),
        }
    }

    pub(super) fn client(&self) -> Client<'_> {
        match self {
            Self::Tls(channel) => (channel.session().arrival(), Some(channel.session())),
            Self::Raw(arrival, _) => (arrival, None),
        }
    }

    pub(super) fn tls(&self) -> Option<&Channel> {
        if let Self::Tls(channel) = self { Some(channel) } else { None }
    }

    pub(super) fn into_outbox(self) -> Outbox {
        match self {
            Self::Tls(channel) => channel.into_outbox(),
            Self::Raw(..) => Outbox::default(),
        }
    }
}

impl From<Passthrough> for Link {
    fn from(passthrough: Passthrough) -> Self {
        let (arrival, unread) = passthrough.into_parts();
        Self::Raw(arrival, unread.into())
    }
}
