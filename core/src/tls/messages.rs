//! Drives rustls's QUIC connection, which takes and gives handshake messages with no records around them.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::quic::{KeyChange, Secrets, ServerConnection, Space, Version};

use super::packet_keys::{Keys, PacketKeys};
use super::{Error, Standing, Tls};

pub(crate) struct Messages {
    tls: ServerConnection,
    /// The one that the client's next message belongs in.
    space: Space,
}

/// What a handshake has for its transport.
#[derive(Default)]
pub(crate) struct Flights {
    /// Bytes to send, each with the keys for what follows them.
    unsent: VecDeque<(Vec<u8>, Option<Keys>)>,
    secrets: Option<Box<Secrets>>,
    client_parameters: Option<Vec<u8>>,
}

impl Messages {
    pub(super) fn new(config: ServerConfig, parameters: Vec<u8>) -> Result<Self, Error> {
        let tls = ServerConnection::new(Arc::new(config), Version::V1, parameters).map_err(Error)?;
        Ok(Self { tls, space: Space::Initial })
    }

    /// After an error, nothing more may be called but [`Messages::alert`].
    pub(crate) fn receive(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.tls.read_hs_in_space(bytes, self.space).map_err(Error)
    }

    /// Moves what there is to send to `out`.
    pub(crate) fn answer(&mut self, out: &mut Flights) {
        loop {
            let mut bytes = Vec::new();
            let keys = match self.tls.write_hs(&mut bytes) {
                None if bytes.is_empty() => return,
                None => None,
                Some(KeyChange::Handshake { keys }) => {
                    self.space = Space::Handshake;
                    out.client_parameters = self.tls.quic_transport_parameters().map(Vec::from);
                    Some(keys)
                }
                Some(KeyChange::OneRtt { keys, next }) => {
                    out.secrets = Some(Box::new(next));
                    Some(keys)
                }
            };
            out.unsent.push_back((bytes, keys.map(Keys::new)));
        }
    }

    /// Whether the client's next bytes come under keys that only one who has read our answer can have.
    pub(crate) fn is_encrypted(&self) -> bool {
        self.space != Space::Initial
    }

    /// The code of the alert that rustls would send.
    pub(crate) fn alert(&self) -> Option<u8> {
        self.tls.alert().map(u8::from)
    }
}

impl Tls for Messages {
    fn standing(&self) -> Standing<'_> {
        Standing(&self.tls)
    }
}

impl Flights {
    /// Appends bytes to `out` up to the next change of keys, and gives the new ones.
    pub(crate) fn take(&mut self, out: &mut Vec<u8>) -> Option<Keys> {
        while let Some((bytes, keys)) = self.unsent.pop_front() {
            out.extend(bytes);
            if keys.is_some() {
                return keys;
            }
        }
        self.unsent.shrink_to_fit();
        None
    }

    /// Whether there are keys that the transport has yet to take.
    pub(crate) fn has_keys(&self) -> bool {
        self.unsent.iter().any(|(_, keys)| keys.is_some())
    }

    pub(crate) fn next_packet_keys(&mut self) -> Option<PacketKeys> {
        Some(PacketKeys::new(self.secrets.as_mut()?.next_packet_keys()))
    }

    pub(crate) fn client_parameters(&self) -> Option<&[u8]> {
        self.client_parameters.as_deref()
    }
}

impl fmt::Debug for Messages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Messages").field("space", &self.space).finish_non_exhaustive()
    }
}

impl fmt::Debug for Flights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Flights").finish_non_exhaustive()
    }
}
