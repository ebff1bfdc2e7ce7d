use std::fmt;
use std::io::{self, Read, Write};
use std::time::Instant;

use crate::admission::{Linger, Permit};
use crate::drivers::transport::{Outbox, wind_down};
use crate::handshake::Failure;

/// A failed handshake and its transport, to which any alert has been written.
///
/// Closing a socket with unread input resets it, and some clients then never see the alert. To avoid that,
/// call [`Refusal::linger`] whenever the transport is ready or [`Refusal::deadline`] passes, until it gives false.
pub struct Refusal<T>(Box<Refused>, T);

struct Refused {
    failure: Failure,
    permit: Permit,
    outbox: Outbox,
    /// None if there is nothing to wait for.
    linger: Option<Linger>,
    since: Instant,
}

impl<T: Read + Write> Refusal<T> {
    pub(super) fn new(failure: Failure, mut transport: T, permit: Permit, mut outbox: Outbox) -> Self {
        let linger = Linger::after(&failure);
        if linger.is_some() {
            // The handshake has already failed, and `linger` tries again.
            let _ = outbox.flush(&mut transport);
        }
        Self(Box::new(Refused { failure, permit, outbox, linger, since: Instant::now() }), transport)
    }

    /// Sends what is left of the alert and discards about 256 KiB of input at most. Says whether to keep waiting.
    pub fn linger(&mut self) -> bool {
        let Some(linger) =
            self.0.linger.filter(|_| Instant::now() < self.deadline() && self.0.permit.check().is_ok())
        else {
            return false;
        };
        wind_down(&mut self.0.outbox, &mut self.1, |_| Ok(()))
            .is_ok_and(|now| !linger.is_over(now.all_sent, now.client_closed))
    }
}

impl<T> Refusal<T> {
    /// Why it failed.
    pub fn failure(&self) -> &Failure {
        &self.0.failure
    }

    /// When to stop lingering.
    pub fn deadline(&self) -> Instant {
        let Refused { failure, outbox, linger, since, .. } = &*self.0;
        linger.map_or(*since, |linger| {
            linger.deadline(*since, outbox.is_empty(), &failure.port().admission().limits())
        })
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
