//! Counters for one port. A handshake costs a handful of relaxed additions.

use std::array::from_fn;
use std::ops::AddAssign;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::FailureKind;
use super::fault::Fault;
use crate::base::algorithm::{Group, Version};
use crate::base::stripe::{Padded, Stripe, Striped};
use crate::pki::validation::RejectionReason;

/// A reading of a [`Port`](crate::Port)'s counters. No peer can add a series to it. `+=` sums those of several ports.
#[derive(Clone, Debug)]
pub struct PortStats {
    established: [u64; KINDS],
    failed: [u64; FailureKind::ALL.len()],
    rejected: [u64; RejectionReason::ALL.len()],
    latency: [u64; LATENCY_BOUNDS.len() + 1],
    latency_sum: Duration,
    passed_through: u64,
    retries: u64,
    pending: u64,
    open: u64,
}

impl PortStats {
    /// Finished handshakes by kind, for the kinds that have occurred.
    pub fn established(&self) -> impl Iterator<Item = HandshakeCount> {
        let groups = Group::ALL.iter().copied().map(Some).chain([None]);
        let kinds = Version::ALL.iter().flat_map(move |version| {
            groups.clone().flat_map(|group| [false, true].map(|resumed| (*version, group, resumed)))
        });
        let counted = |(version, group, resumed)| {
            let count = self.established[kind(version, group, resumed)];
            HandshakeCount { version, group, resumed, count }
        };
        kinds.map(counted).filter(|each| each.count > 0)
    }

    /// Handshakes that failed in this way.
    pub fn failed(&self, kind: FailureKind) -> u64 {
        self.failed[kind as usize]
    }

    /// Handshakes that failed because the client's certificate was refused for this reason.
    pub fn rejected(&self, reason: RejectionReason) -> u64 {
        self.rejected[reason as usize]
    }

    /// Connections handed over with TLS intact.
    pub fn passed_through(&self) -> u64 {
        self.passed_through
    }

    /// Finished handshakes that needed a HelloRetryRequest.
    pub fn hello_retries(&self) -> u64 {
        self.retries
    }

    /// Handshakes under way.
    pub fn pending(&self) -> u64 {
        self.pending
    }

    /// Terminated connections that are open.
    pub fn open(&self) -> u64 {
        self.open
    }

    /// How long finished handshakes took, as a cumulative histogram. The bounds may differ between releases.
    pub fn latency(&self) -> impl Iterator<Item = LatencyBucket> {
        let bounds = LATENCY_BOUNDS.into_iter().map(Duration::from_micros).chain([Duration::MAX]);
        bounds.zip(self.latency).scan(0, |total, (bound, count)| {
            *total += count;
            Some(LatencyBucket { at_most: bound, count: *total })
        })
    }

    /// The time that all finished handshakes took together.
    pub fn latency_sum(&self) -> Duration {
        self.latency_sum
    }
}

impl AddAssign<&Self> for PortStats {
    fn add_assign(&mut self, other: &Self) {
        let Self {
            established,
            failed,
            rejected,
            latency,
            latency_sum,
            passed_through,
            retries,
            pending,
            open,
        } = other;
        let add =
            |own: &mut [u64], more: &[u64]| own.iter_mut().zip(more).for_each(|(own, more)| *own += more);
        add(&mut self.established, established);
        add(&mut self.failed, failed);
        add(&mut self.rejected, rejected);
        add(&mut self.latency, latency);
        self.latency_sum += *latency_sum;
        self.passed_through += passed_through;
        self.retries += retries;
        self.pending += pending;
        self.open += open;
    }
}

/// How many finished handshakes were of one kind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HandshakeCount {
    /// Their version.
    pub version: Version,
    /// Their group. Only resumed TLS 1.2 has none.
    pub group: Option<Group>,
    /// Whether they resumed a session.
    pub resumed: bool,
    /// How many there were.
    pub count: u64,
}

/// How many finished handshakes took no longer than a bound.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LatencyBucket {
    /// The bound. That of the last bucket is `Duration::MAX`.
    pub at_most: Duration,
    /// How many there were, those of all earlier buckets included.
    pub count: u64,
}

/// A port's, with a stripe made only once a thread has used it.
#[derive(Default)]
pub(super) struct StripedCounters(Striped<OnceLock<Box<Padded<Counters>>>>);

impl StripedCounters {
    pub(super) fn of(&self, stripe: Stripe) -> &Counters {
        self.0[stripe].get_or_init(Box::default)
    }

    pub(super) fn read(&self) -> PortStats {
        PortStats::sum(&Vec::from_iter(
            self.0.each().into_iter().filter_map(OnceLock::get).map(|stripe| &***stripe),
        ))
    }
}

impl PortStats {
    pub(super) fn sum(used: &[&Counters]) -> Self {
        let sum = |counter: &dyn Fn(&Counters) -> &AtomicU64| {
            used.iter().fold(0, |sum: u64, stripe| sum.wrapping_add(counter(stripe).load(Relaxed)))
        };
        Self {
            established: from_fn(|at| sum(&|stripe| &stripe.established[at])),
            failed: from_fn(|at| sum(&|stripe| &stripe.failed[at])),
            rejected: from_fn(|at| sum(&|stripe| &stripe.rejected[at])),
            latency: from_fn(|at| sum(&|stripe| &stripe.latency[at])),
            latency_sum: Duration::from_micros(sum(&|stripe| &stripe.latency_micros)),
            passed_through: sum(&|stripe| &stripe.passed_through),
            retries: sum(&|stripe| &stripe.retries),
            pending: sum(&|stripe| &stripe.pending),
            open: sum(&|stripe| &stripe.open),
        }
    }
}

/// A connection leaves `pending` and `open` in the stripe where it joined them, so that neither goes below zero.
pub(super) struct Counters {
    established: [AtomicU64; KINDS],
    failed: [AtomicU64; FailureKind::ALL.len()],
    rejected: [AtomicU64; RejectionReason::ALL.len()],
    latency: [AtomicU64; LATENCY_BOUNDS.len() + 1],
    latency_micros: AtomicU64,
    pub(super) retries: AtomicU64,
    pub(super) passed_through: AtomicU64,
    pub(super) pending: AtomicU64,
    pub(super) open: AtomicU64,
}

impl Counters {
    pub(super) fn count_established(
        &self,
        version: Version,
        group: Option<Group>,
        resumed: bool,
        took: Duration,
    ) {
        self.established[kind(version, group, resumed)].fetch_add(1, Relaxed);
        let micros = u64::try_from(took.as_micros()).unwrap_or(u64::MAX);
        self.latency[LATENCY_BOUNDS.partition_point(|bound| *bound < micros)].fetch_add(1, Relaxed);
        self.latency_micros.fetch_add(micros, Relaxed);
    }

    pub(super) fn count_failed(&self, fault: &Fault) {
        self.failed[fault.kind as usize].fetch_add(1, Relaxed);
        if let Some(rejection) = &fault.rejection {
            self.rejected[rejection.reason() as usize].fetch_add(1, Relaxed);
        }
    }
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            established: from_fn(|_| AtomicU64::new(0)),
            failed: from_fn(|_| AtomicU64::new(0)),
            rejected: from_fn(|_| AtomicU64::new(0)),
            latency: Default::default(),
            latency_micros: AtomicU64::new(0),
            retries: AtomicU64::new(0),
            passed_through: AtomicU64::new(0),
            pending: AtomicU64::new(0),
            open: AtomicU64::new(0),
        }
    }
}

fn kind(version: Version, group: Option<Group>, resumed: bool) -> usize {
    let group = group.map_or(Group::ALL.len(), |group| group as usize);
    (group * Version::ALL.len() + version as usize) * 2 + usize::from(resumed)
}

const KINDS: usize = (Group::ALL.len() + 1) * Version::ALL.len() * 2;
/// In microseconds: from a handshake on loopback to one in which a user had a part.
const LATENCY_BOUNDS: [u64; 13] = [
    500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    10_000_000,
];
