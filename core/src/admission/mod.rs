//! Who is let in, who waits and who goes: what an engine's connections must share.
//!
//! It does no IO and reads no clock. The time is an argument, and a connection that must go is told by its waker.

mod accepting;
mod batching;
mod caps;
mod descriptors;
mod drain;
mod key_work;
mod permit;
mod roster;
mod service;
mod shard;
mod shared;
mod sources;
mod stats;
mod sweep;
#[cfg(test)]
pub(crate) mod tests;
mod totals;

pub(crate) use accepting::{ACCEPT_BURST, Backoff, Retry};
pub(crate) use batching::{Patience, is_worth_batching};
pub(crate) use descriptors::{Needs, RAISE_THE_LIMIT};
pub(crate) use drain::{Drain, LAST_ACCEPTS, LAST_REQUESTS, Stage};
pub(crate) use key_work::{Budget, Burst, Costs, Queue, Work};
pub(crate) use permit::{Permit, Progress};
pub(crate) use roster::Shutdown;
pub(crate) use service::{Hold, Service};
pub(crate) use shard::ServiceId;
pub(crate) use shared::Admission;
#[cfg(feature = "quic")]
pub(crate) use sources::Sources;
pub(crate) use stats::Counters;
pub use stats::{EngineStats, ServerStats};
pub(crate) use sweep::Sweep;
pub(crate) use totals::Accepts;
