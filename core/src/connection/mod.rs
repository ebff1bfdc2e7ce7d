//! A connection from its accept to its close, the same on every driver.
//!
//! It is [`Pending`] until its handshake ends, then [`Open`], and at last [`Closing`]. A client that is refused goes
//! straight to closing. These own the permit and every deadline. They open no socket and read no clock: a driver lends
//! them a [`Transport`] for each call, and waits for what they say.

mod batch;
mod channel;
mod claim;
mod closing;
mod errors;
mod idle;
mod inbox;
mod lease;
mod linger;
mod link;
mod open;
mod outbox;
mod pending;
mod preamble;
mod scratch;
#[cfg(test)]
mod tests;
mod transport;

pub(crate) use batch::Batch;
pub(crate) use claim::Turn;
pub(crate) use closing::{Closing, Lingering};
pub(crate) use errors::{taken_by_write, unless_blocked};
pub(crate) use idle::Idling;
pub(crate) use lease::Cutoff;
#[cfg(feature = "quic")]
pub(crate) use lease::Lease;
pub(crate) use open::Open;
pub(crate) use outbox::Outbox;
pub(crate) use pending::{Next, Paused, Pending, Refused};
pub(crate) use preamble::Preamble;
pub(crate) use scratch::with_relay_buffer;
pub(crate) use transport::{Scheduler, Transport};
