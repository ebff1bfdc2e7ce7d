//! The stage in which a handshake waits for the embedder, and not for its peer.

use std::fmt;

use super::Session;
use super::authorize::Authorization;
use super::negotiation::{Fed, Negotiation};
use crate::base::pool::Job;

pub(super) struct Waiting {
    pub(super) on: Awaited,
    /// What the peer has sent meanwhile.
    pub(super) received: Vec<u8>,
    /// How many bytes it held when it began to wait.
    pub(super) held: usize,
}

pub(super) enum Awaited {
    Signer(Job<Withheld>),
    /// With the session that the hooks were shown.
    Hooks(Authorization, Withheld, Session),
}

/// A negotiation after one step, whose answer the peer has yet to be sent.
pub(super) struct Withheld {
    pub(super) negotiation: Box<Negotiation>,
    pub(super) fed: Fed,
    pub(super) answer: Vec<u8>,
}

impl fmt::Debug for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiting").finish_non_exhaustive()
    }
}
