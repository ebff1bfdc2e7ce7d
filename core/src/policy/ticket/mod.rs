//! Session tickets: the envelope around rustls's state, and the keys that seal it.

pub(crate) mod advice;
mod envelope;
mod file;
mod keys;

pub(crate) use envelope::{Binding, Claim};
pub use file::TicketKeyFile;
pub(crate) use keys::TicketKeys;
