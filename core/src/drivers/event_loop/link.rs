//! An open connection's byte stream, with TLS or without.

use std::io::{self, Read, Write};

use super::socket::Socket;
use crate::drivers::transport::{Channel, Inbox, Outbox};
use crate::handshake::{Arrival, Session};

#[derive(Debug)]
pub(super) enum Link {
    Tls(Channel),
    /// The bytes are those read during the pause, which the handler reads first.
    Raw(Arrival, Inbox),
}

impl Link {
    pub(super) fn read(&mut self, socket: &mut Socket, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Tls(channel) => channel.read(socket, buffer),
            Self::Raw(_, unread) if unread.is_empty() => socket.read(buffer),
            Self::Raw(_, unread) => {
                Ok(unread.take(buffer.len(), |bytes| buffer[..bytes.len()].copy_from_slice(bytes)))
            }
        }
    }

    pub(super) fn write(&mut self, socket: &mut Socket, data: &[u8]) -> io::Result<usize> {
        socket.check_share()?;
        match self {
            Self::Tls(channel) => channel.write(socket, data),
            Self::Raw(..) => socket.write(data),
        }
    }

    pub(super) fn flush(&mut self, socket: &mut Socket) -> io::Result<()> {
        match self {
            Self::Tls(channel) => channel.flush(socket),
            Self::Raw(..) => Ok(()),
        }
    }

    pub(super) fn close_write(&mut self) -> io::Result<()> {
        match self {
            Self::Tls(channel) => channel.close_write(),
            Self::Raw(..) => Ok(()),
        }
    }

    pub(super) fn session(&self) -> Option<&Session> {
        match self {
            Self::Tls(channel) => Some(channel.session()),
            Self::Raw(..) => None,
        }
    }

    pub(super) fn arrival(&self) -> &Arrival {
        match self {
            Self::Tls(channel) => channel.session().arrival(),
            Self::Raw(arrival, _) => arrival,
        }
    }

    /// Whether the peer has said, by close_notify, that it will send no more.
    pub(super) fn peer_has_closed(&self) -> bool {
        matches!(self, Self::Tls(channel) if channel.connection().peer_has_closed())
    }

    /// Whether TLS itself failed, so that an alert tells the peer.
    pub(super) fn is_broken(&self) -> bool {
        matches!(self, Self::Tls(channel) if channel.connection().is_broken())
    }

    pub(super) fn into_outbox(self) -> Outbox {
        match self {
            Self::Tls(channel) => channel.into_outbox(),
            Self::Raw(..) => Outbox::default(),
        }
    }
}
