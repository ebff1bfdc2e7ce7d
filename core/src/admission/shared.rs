//! An engine's caps, as its threads share them.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use arc_swap::{ArcSwap, Guard};

use super::batching::BatchSizes;
use super::caps::{Caps, Room, ServiceId};
use crate::base::sync::Mutex;
use crate::config::Limits;

/// One lock makes the caps exact. It is held for a few table operations, and never for IO or key work.
#[derive(Default)]
pub(crate) struct Admission {
    pub(super) caps: Mutex<Caps>,
    /// With `max_connections` derived if it was not set.
    limits: ArcSwap<Limits>,
    settings: Mutex<Settings>,
    pub(crate) batches: BatchSizes,
}

#[derive(Default)]
struct Settings {
    configured: Limits,
    needs: Needs,
    /// The descriptors that workers take.
    for_workers: usize,
}

/// What a configuration needs of the process's descriptors.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    /// Whether each connection is to be left a descriptor for its upstream.
    pub(crate) proxies: bool,
    pub(crate) addresses: usize,
}

impl Admission {
    /// Takes the limits of a reload, and sheds what is over them. The process may open so many `descriptors`.
    pub(crate) fn configure(
        &self,
        configured: Limits,
        needs: Needs,
        descriptors: Option<usize>,
        now: Instant,
    ) {
        self.apply(|settings| (settings.configured, settings.needs) = (configured, needs), descriptors, now);
    }

    /// Leaves the descriptors that an event loop's workers take out of the derived cap.
    pub(crate) fn reserve(&self, for_workers: usize, descriptors: Option<usize>, now: Instant) {
        let update = |settings: &mut Settings| settings.for_workers = settings.for_workers.max(for_workers);
        self.apply(update, descriptors, now);
    }

    /// Sheds a connection for the sake of its descriptor.
    pub(super) fn free_descriptor(&self, now: Instant) -> Room {
        self.change(|caps| caps.free_descriptor(now))
    }

    pub(crate) fn limits(&self) -> Guard<Arc<Limits>> {
        self.limits.load()
    }

    pub(crate) fn connections(&self) -> usize {
        self.caps.lock().connections
    }

    /// Wakes the connections of `service` that have a place: those that are not open, and those that have long been silent.
    pub(crate) fn wake_all(&self, service: ServiceId) {
        self.change(|caps| {
            let own = caps.places.iter().filter(|(_, place)| place.service == service);
            caps.to_wake.extend(own.filter_map(|(_, place)| place.waker.clone()));
        });
    }

    fn apply(&self, update: impl FnOnce(&mut Settings), descriptors: Option<usize>, now: Instant) {
        self.change(|caps| {
            let mut settings = self.settings.lock();
            update(&mut settings);
            let derived = descriptors.map(|limit| {
                let reserve = RESERVED_DESCRIPTORS.min(limit / 2);
                let uncovered = (settings.needs.addresses + settings.for_workers).saturating_sub(reserve / 4);
                ((limit - reserve).saturating_sub(uncovered) / (1 + usize::from(settings.needs.proxies)))
                    .max(1)
            });
            let max_connections = settings.configured.max_connections.or(derived);
            let limits = Limits { max_connections, ..settings.configured.clone() };
            self.limits.store(Arc::new(limits.clone()));
            caps.limits = limits;
            caps.shed_excess(now);
        });
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Caps) -> T) -> T {
        let mut caps = self.caps.lock();
        let (result, shed) = (change(&mut caps), std::mem::take(&mut caps.to_wake));
        // A waker may run anything, even the drop of a permit.
        drop(caps);
        shed.into_iter().for_each(Waker::wake);
        result
    }
}

/// For logs, the admin port and the files of a reload. A quarter of it is for the first listeners and workers.
const RESERVED_DESCRIPTORS: usize = 128;
