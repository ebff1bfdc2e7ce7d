//! The stage in which a handshake waits for the embedder or for its batch, and not for its peer.

use std::fmt;

use super::Session;
use super::authorize::Authorization;
use super::key_step::KeyStep;
use super::negotiation::Withheld;
use crate::base::pool::Job;

pub(super) struct Waiting {
    pub(super) on: Awaited,
    /// What the peer has sent meanwhile.
    pub(super) received: Vec<u8>,
    /// How many bytes it held when it began to wait.
    pub(super) held: usize,
}

pub(super) enum Awaited {
    FirstHello(KeyStep),
    Flight(KeyStep),
    Signer(Job<Withheld>),
    /// With the session that the hooks were shown.
    Hooks(Authorization, Withheld, Session),
}

impl fmt::Debug for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiting").finish_non_exhaustive()
    }
}
