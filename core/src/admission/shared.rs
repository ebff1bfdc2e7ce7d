//! An engine's caps, as its threads share them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Instant;

use arc_swap::{ArcSwap, Guard};

use super::batching::BatchSizes;
use super::caps::{Caps, Room};
use super::descriptors::{Descriptors, Needs};
use super::roster::Roster;
use super::shard::{ServiceId, Shard};
use super::sources::Sources;
use super::stats::EngineStats;
use super::totals::{Accepts, Totals};
use crate::base::diagnostic::Diagnostic;
use crate::base::stripe::{Padded, Stripe, Striped};
use crate::base::sync::Mutex;
use crate::config::Limits;

/// A connection locks only its own shard while that is within its allowance, and otherwise all of them. So the caps are
/// exact. A lock is held for a few table operations, and never for IO or key work.
#[derive(Default)]
pub(crate) struct Admission {
    shards: Striped<Padded<Mutex<Shard>>>,
    pub(super) sources: Padded<Mutex<Sources>>,
    /// What [`Caps::is_behind`] said when all were last locked.
    was_behind: AtomicBool,
    /// With `max_connections` derived if it was not set.
    limits: ArcSwap<Limits>,
    settings: Mutex<Settings>,
    pub(crate) batches: Padded<BatchSizes>,
    pub(crate) roster: Roster,
    pub(super) totals: Mutex<Totals>,
}

#[derive(Default)]
struct Settings {
    configured: Limits,
    needs: Needs,
    /// The descriptors that workers take.
    for_workers: usize,
}

impl Settings {
    fn within(&self, limit: usize) -> Descriptors {
        Descriptors { limit, needs: self.needs, for_workers: self.for_workers }
    }

    fn shortage(&self, limit: Option<usize>) -> Option<Diagnostic> {
        self.within(limit?).shortage(self.configured.max_connections)
    }
}

impl Admission {
    /// Takes the limits of a reload, and sheds what is over them. The process may open so many `descriptors`, and
    /// the finding says if those are too few.
    pub(crate) fn configure(
        &self,
        configured: Limits,
        needs: Needs,
        descriptors: Option<usize>,
        now: Instant,
    ) -> Option<Diagnostic> {
        self.apply(|settings| (settings.configured, settings.needs) = (configured, needs), descriptors, now)
    }

    /// Leaves the descriptors that an event loop's workers take out of the derived cap.
    pub(crate) fn reserve(&self, for_workers: usize, descriptors: Option<usize>, now: Instant) {
        let update = |settings: &mut Settings| settings.for_workers = settings.for_workers.max(for_workers);
        let before = self.settings.lock().shortage(descriptors);
        // The last load has reported what it could know of.
        if let Some(fault) = self.apply(update, descriptors, now).filter(|_| before.is_none()) {
            tracing::warn!(code = fault.code(), remedy = fault.remedy(), "{}", fault.message());
        }
    }

    /// Sheds a connection for the sake of its descriptor.
    pub(super) fn free_descriptor(&self, now: Instant) -> Room {
        self.with_all(|caps| caps.free_descriptor(now))
    }

    pub(super) fn is_behind(&self) -> bool {
        self.was_behind.load(Relaxed) && self.with_all(|caps| caps.is_behind())
    }

    /// Whether any cap is so near that a newcomer may soon cost another its place.
    #[cfg(feature = "quic")]
    pub(crate) fn is_crowded(&self) -> bool {
        self.with_all(|caps| caps.is_crowded())
    }

    pub(crate) fn limits(&self) -> Guard<Arc<Limits>> {
        self.limits.load()
    }

    pub(crate) fn connections(&self) -> usize {
        self.with_all(|caps| caps.usage()[0])
    }

    pub(crate) fn stats(&self) -> EngineStats {
        let totals = self.totals.lock().read();
        EngineStats { connections: self.connections(), key_work_batches: self.batches.read(), ..totals }
    }

    /// A counter for the worker of that number, which the engine's stats include.
    pub(crate) fn count_accepts(&self, worker: usize) -> Accepts {
        self.totals.lock().new_accepts(worker)
    }

    /// Wakes the connections of `service` that have a place: those that are not open, and those that have long been silent.
    pub(crate) fn wake_all(&self, service: ServiceId) {
        for shard in self.shards.each() {
            let shard = shard.lock();
            let own = shard.places.iter().filter(|(_, place)| place.service == service);
            let wakers = Vec::from_iter(own.filter_map(|(_, place)| place.waker.clone()));
            drop(shard);
            wakers.into_iter().for_each(Waker::wake);
        }
    }

    fn apply(
        &self,
        update: impl FnOnce(&mut Settings),
        descriptors: Option<usize>,
        now: Instant,
    ) -> Option<Diagnostic> {
        let mut settings = self.settings.lock();
        update(&mut settings);
        let (descriptors_each, shortage) =
            (settings.needs.for_each_connection(), settings.shortage(descriptors));
        let derived = descriptors.map(|limit| settings.within(limit).connections());
        let max_connections = settings.configured.max_connections.or(derived);
        let before = self.limits.swap(Arc::new(Limits { max_connections, ..settings.configured.clone() }));
        let is_news = settings.configured.max_connections.is_none() && before.max_connections != derived;
        drop(settings);
        if is_news {
            tracing::info!(
                max_connections,
                descriptor_limit = descriptors,
                descriptors_each,
                "connections are capped by the descriptor limit; for more, raise that limit"
            );
        }
        self.settle(now);
        shortage
    }

    /// Call when a shard is over its allowance, before its connection goes on.
    pub(super) fn settle(&self, now: Instant) {
        self.with_all(|caps| caps.settle(now));
    }

    pub(super) fn with_shard<T>(&self, stripe: Stripe, change: impl FnOnce(&mut Shard) -> T) -> T {
        let mut shard = self.shards[stripe].lock();
        let (result, shed) = (change(&mut shard), std::mem::take(&mut shard.to_wake));
        // A waker may run anything, even the drop of a permit.
        drop(shard);
        shed.into_iter().for_each(Waker::wake);
        result
    }

    pub(super) fn with_all<T>(&self, change: impl FnOnce(&mut Caps<'_>) -> T) -> T {
        // The limits are read last, so that no allowance can come from older ones than the last did.
        let shards = self.shards.each().map(|shard| shard.lock());
        let mut caps = Caps::new(&self.limits(), shards);
        let result = change(&mut caps);
        if caps.is_behind() != self.was_behind.load(Relaxed) {
            self.was_behind.fetch_not(Relaxed);
        }
        let shed = Vec::from_iter(caps.shards.iter_mut().flat_map(|shard| shard.to_wake.drain(..)));
        drop(caps);
        shed.into_iter().for_each(Waker::wake);
        result
    }
}
