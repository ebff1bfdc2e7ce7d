//! Moving bytes between the engine and any `Read + Write`, which all three drivers do alike.

mod channel;
mod errors;
mod inbox;
mod loss;
mod outbox;
mod pump;
mod scratch;

pub(crate) use channel::Channel;
pub(crate) use errors::{taken_by_write, uninterrupted, unless_blocked};
pub(crate) use inbox::Inbox;
pub(crate) use loss::log_losses;
pub(crate) use outbox::Outbox;
pub(crate) use pump::{pump, wind_down};
pub(crate) use scratch::with_relay_buffer;
