use std::fmt;
use std::io::{self, Read, Write};
use std::time::Instant;

use super::transport::Io;
use crate::connection::{Lingering, Refused};
use crate::handshake::Failure;

/// A failed handshake and its transport, to which any alert has been written.
///
/// Closing a socket with unread input resets it, and some clients then never see the alert. To avoid that,
/// call [`Refusal::linger`] whenever the transport is ready or [`Refusal::deadline`] passes, until it gives false.
pub struct Refusal<T>(Box<Refused>, T);

impl<T: Read + Write> Refusal<T> {
    pub(super) fn new(mut refused: Box<Refused>, mut transport: T) -> Self {
        // The handshake has already failed, and `linger` tries again.
        let _ = refused.closing.flush(&mut Io(&mut transport, None));
        Self(refused, transport)
    }

    /// Sends what is left of the alert and discards about 256 KiB of input at most. Says whether to keep waiting.
    pub fn linger(&mut self) -> bool {
        // A read might block.
        Instant::now() < self.deadline()
            && !matches!(self.0.closing.advance(&mut Io(&mut self.1, None)), Lingering::Over(_))
    }
}

impl<T> Refusal<T> {
    /// Why it failed.
    pub fn failure(&self) -> &Failure {
        &self.0.failure
    }

    /// When to stop lingering.
    pub fn deadline(&self) -> Instant {
        self.0.closing.deadline()
    }

    /// The failure and the transport, which then counts against no cap: to answer [plain HTTP](Failure::plain_http).
    pub fn into_parts(self) -> (Failure, T) {
        (self.0.failure, self.1)
    }

    /// The transport, to shut down its writing half or deregister it.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.1
    }
}

impl<T> From<Refusal<T>> for Failure {
    fn from(refusal: Refusal<T>) -> Self {
        refusal.0.failure
    }
}

impl<T> From<Refusal<T>> for io::Error {
    fn from(refusal: Refusal<T>) -> Self {
        refusal.0.failure.into()
    }
}

impl<T> fmt::Debug for Refusal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Refusal").field(self.failure()).finish()
    }
}

impl<T> fmt::Display for Refusal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failure().fmt(f)
    }
}

impl<T> std::error::Error for Refusal<T> {}
