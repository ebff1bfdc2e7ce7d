//! What the policy has done to the connections of one server or acceptor, and what an engine's share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A reading of the counters of a [`Server`](crate::server::Server), or of an acceptor on tokio.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerStats {
    /// Its own client connections that are now open, at any stage.
    pub connections: usize,
    /// The cap, configured or derived. It holds for all of the [engine's connections](EngineStats::connections) together.
    pub max_connections: Option<usize>,
    /// Connections accepted, by worker. On tokio there is one figure.
    pub accepted: Vec<u64>,
    /// Accepts that failed, nearly always for want of descriptors.
    pub accept_errors: u64,
    /// Connections closed for passing no data.
    pub closed_idle: u64,
    /// Connections closed because their certificate was revoked or expired.
    pub closed_lapsed: u64,
    /// Finished connections that stopped waiting for their client's close, to make room for another.
    pub closed_lingering: u64,
    /// Connections still open when the time to drain ran out.
    pub closed_at_shutdown: u64,
    /// Connections lost to a panic.
    pub panics: u64,
    /// Turns of a worker that ended with handshakes still waiting.
    pub budget_spent: u64,
    /// QUIC clients that were sent a Retry, to prove their address.
    pub address_retries: u64,
}

/// A reading of what all of an [`Engine`](crate::Engine)'s drivers count together, those that have been dropped included.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EngineStats {
    /// Client connections now open, at any stage. They count against `max_connections`.
    pub connections: usize,
    /// At each index from 2 on, how many batches of key work have had so many steps.
    pub key_work_batches: Vec<u64>,
    /// The sum of [`ServerStats::accepted`], by worker. Acceptors on tokio count as worker 0.
    pub accepted: Vec<u64>,
    /// The sum of [`ServerStats::accept_errors`].
    pub accept_errors: u64,
    /// The sum of [`ServerStats::closed_idle`].
    pub closed_idle: u64,
    /// The sum of [`ServerStats::closed_lapsed`].
    pub closed_lapsed: u64,
    /// The sum of [`ServerStats::closed_lingering`].
    pub closed_lingering: u64,
    /// The sum of [`ServerStats::closed_at_shutdown`].
    pub closed_at_shutdown: u64,
    /// The sum of [`ServerStats::panics`].
    pub panics: u64,
    /// The sum of [`ServerStats::budget_spent`].
    pub budget_spent: u64,
    /// The sum of [`ServerStats::address_retries`].
    pub address_retries: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) accept_errors: AtomicU64,
    pub(crate) closed_idle: AtomicU64,
    pub(crate) closed_lapsed: AtomicU64,
    pub(crate) closed_lingering: AtomicU64,
    pub(crate) closed_at_shutdown: AtomicU64,
    pub(crate) panics: AtomicU64,
    pub(crate) budget_spent: AtomicU64,
    pub(crate) address_retries: AtomicU64,
}

impl Counters {
    pub(super) fn add_to(&self, sum: &mut EngineStats) {
        sum.accept_errors += self.accept_errors.load(Relaxed);
        sum.closed_idle += self.closed_idle.load(Relaxed);
        sum.closed_lapsed += self.closed_lapsed.load(Relaxed);
        sum.closed_lingering += self.closed_lingering.load(Relaxed);
        sum.closed_at_shutdown += self.closed_at_shutdown.load(Relaxed);
        sum.panics += self.panics.load(Relaxed);
        sum.budget_spent += self.budget_spent.load(Relaxed);
        sum.address_retries += self.address_retries.load(Relaxed);
    }

    pub(crate) fn read(
        &self,
        connections: usize,
        max_connections: Option<usize>,
        accepted: Vec<u64>,
    ) -> ServerStats {
        ServerStats {
            connections,
            max_connections,
            accepted,
            accept_errors: self.accept_errors.load(Relaxed),
            closed_idle: self.closed_idle.load(Relaxed),
            closed_lapsed: self.closed_lapsed.load(Relaxed),
            closed_lingering: self.closed_lingering.load(Relaxed),
            closed_at_shutdown: self.closed_at_shutdown.load(Relaxed),
            panics: self.panics.load(Relaxed),
            budget_spent: self.budget_spent.load(Relaxed),
            address_retries: self.address_retries.load(Relaxed),
        }
    }
}
