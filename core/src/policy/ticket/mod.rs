//! Session tickets: the envelope around rustls's state, and the keys that seal it.

mod envelope;
mod keys;

pub(crate) use envelope::{Binding, Claim};
pub(crate) use keys::{Secret, TicketKeys, random_secret};
