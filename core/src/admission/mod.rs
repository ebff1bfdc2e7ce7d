//! Who is let in, who waits and who goes: the one policy that every driver calls.
//!
//! It does no IO and reads no clock. The time is an argument, and a connection that must go is told by its waker.

mod accepting;
mod batch;
mod batch_sizes;
mod caps;
mod drain;
mod handshaking;
#[cfg(feature = "tokio")]
mod idle;
mod key_work;
mod linger;
#[cfg(feature = "tokio")]
mod patience;
mod permit;
mod review;
mod stats;
#[cfg(test)]
mod tests;

pub(crate) use accepting::{ACCEPT_BURST, Backoff, Retry};
pub(crate) use batch::{Batch, is_worth_batching};
pub(crate) use drain::{Drain, LAST_ACCEPTS, Stage};
#[cfg(feature = "tokio")]
pub(crate) use idle::{Activity, Silence, Wait};
pub(crate) use key_work::{Budget, Queue, Work};
#[cfg(feature = "tokio")]
pub(crate) use key_work::{Burst, Costs};
pub(crate) use linger::Linger;
#[cfg(feature = "tokio")]
pub(crate) use patience::Patience;
pub(crate) use permit::{Admission, Needs, Permit};
pub(crate) use review::{Cutoff, Standing, Sweep};
pub(crate) use stats::Counters;
pub use stats::ServerStats;
