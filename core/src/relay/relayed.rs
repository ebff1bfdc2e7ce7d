use std::io;

/// One side of a relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::exhaustive_enums, reason = "a relay has two sides")]
pub enum Peer {
    /// The one that we accepted.
    Client,
    /// The one that we connected to.
    Upstream,
}

impl Peer {
    pub(super) fn other(self) -> Self {
        match self {
            Self::Client => Self::Upstream,
            Self::Upstream => Self::Client,
        }
    }
}

/// What a relay has passed on, and how it ended.
#[derive(Debug, Default)]
pub struct Relayed {
    /// By the peer that sent them.
    bytes: [u64; 2],
    errors: [Option<io::Error>; 2],
    ended_first: Option<Peer>,
    /// By the peer that sent them: whether bytes were thrown away.
    lost: [bool; 2],
}

impl Relayed {
    /// The client's bytes that were written to the upstream.
    pub fn uploaded(&self) -> u64 {
        self.bytes[Peer::Client as usize]
    }

    /// The upstream's bytes that were written to the client.
    pub fn downloaded(&self) -> u64 {
        self.bytes[Peer::Upstream as usize]
    }

    /// Who first closed or failed, if either has.
    pub fn ended_first(&self) -> Option<Peer> {
        self.ended_first
    }

    /// Why reading from `peer` failed or, if it did not, writing to it. `UnexpectedEof` means no close_notify.
    pub fn error(&self, peer: Peer) -> Option<&io::Error> {
        self.errors[peer as usize].as_ref()
    }

    pub(super) fn lose(&mut self, from: Peer) {
        self.lost[from as usize] = true;
    }

    pub(super) fn has_lost(&self, from: Peer) -> bool {
        self.lost[from as usize]
    }

    pub(super) fn count(&mut self, from: Peer) -> &mut u64 {
        &mut self.bytes[from as usize]
    }

    pub(super) fn ended(&mut self, peer: Peer, error: Option<io::Error>) {
        self.ended_first.get_or_insert(peer);
        self.errors[peer as usize] = error.or(self.errors[peer as usize].take());
    }

    /// For an end that is the driver's doing, and neither peer's.
    #[cfg(feature = "tokio")]
    pub(crate) fn cut_off(&mut self, peer: Peer, error: io::Error) {
        self.errors[peer as usize] = Some(error);
    }

    pub(super) fn cannot_write(&mut self, peer: Peer, error: io::Error) {
        self.ended_first.get_or_insert(peer);
        self.errors[peer as usize].get_or_insert(error);
    }
}
