//! What names a connection on its worker, and its sockets to the poller.

use mio::Token;

/// A connection. Its slot may be reused, but its serial number never is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Id {
    pub(super) slot: usize,
    pub(super) serial: u64,
}

impl Id {
    /// The token of its client's socket, or of one of its sources.
    pub(super) fn token(self, source: Option<usize>) -> Token {
        Token(self.slot * (MAX_SOURCES + 1) + source.map_or(0, |key| key + 1))
    }
}

pub(super) fn slot_and_source(token: Token) -> (usize, Option<usize>) {
    (token.0 / (MAX_SOURCES + 1), (token.0 % (MAX_SOURCES + 1)).checked_sub(1))
}

pub(super) const MAX_SOURCES: usize = 7;
