//! An engine's caps as threads share them, and one connection's claim on them.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use arc_swap::{ArcSwap, Guard};

use super::batch_sizes::BatchSizes;
use super::caps::{Caps, Room, Source, State};
use crate::base::sync::Mutex;
use crate::config::Limits;
use crate::handshake::FailureKind;

/// One lock makes the caps exact. It is held for a few table operations, and never for IO or key work.
#[derive(Default)]
pub(crate) struct Admission {
    pub(super) caps: Mutex<Caps>,
    /// With `max_connections` derived if it was not set.
    limits: ArcSwap<Limits>,
    settings: Mutex<Settings>,
    pub(super) batches: BatchSizes,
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

    /// Counts a new connection, from `client` if that is known yet. `waker` is woken if it is shed, even now.
    pub(super) fn enter(
        self: Arc<Self>,
        client: Option<IpAddr>,
        waker: Option<Waker>,
        now: Instant,
    ) -> Permit {
        let (key, source) = self.change(|caps| {
            let key = caps.enter(waker, now);
            let source = client.and_then(|client| caps.claim_source(key, client));
            caps.shed_excess(now);
            (key, source)
        });
        Permit { admission: self, place: Some(narrow(key)), source }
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

    fn change<T>(&self, change: impl FnOnce(&mut Caps) -> T) -> T {
        let mut caps = self.caps.lock();
        let (result, shed) = (change(&mut caps), std::mem::take(&mut caps.to_wake));
        // A waker may run anything, even the drop of a permit.
        drop(caps);
        shed.into_iter().for_each(Waker::wake);
        result
    }
}

/// One connection's share of the caps, given back when it is dropped. Once it is shed, its methods say why.
pub(crate) struct Permit {
    admission: Arc<Admission>,
    /// None while it is established.
    pub(super) place: Option<u32>,
    source: Option<Source>,
}

/// What a step of a handshake has changed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    /// A whole hello, our answer to it, or a refusal.
    pub(super) new_stage: bool,
    pub(super) bytes: usize,
    /// Behind a balancer, the client's address is known only once its header has come.
    pub(super) client: Option<IpAddr>,
}

impl Permit {
    pub(crate) fn check(&self) -> Result<(), FailureKind> {
        self.key().map_or(Ok(()), |key| self.admission.caps.lock().check(key))
    }

    /// Records that it waits, holding `bytes`.
    pub(crate) fn wait(&mut self, bytes: usize, now: Instant) -> Result<(), FailureKind> {
        self.end_step(Progress { bytes, ..Progress::default() }, now)
    }

    /// Has `waker` woken if it is shed, or now if it has been.
    pub(crate) fn set_waker(&mut self, waker: Waker) {
        let Some(key) = self.key() else { return };
        let _replaced = self.admission.change(|caps| match caps.check(key) {
            Ok(()) => caps.places[key].waker.replace(waker),
            Err(_) => {
                caps.to_wake.push(waker);
                None
            }
        });
    }

    /// Records that an established connection only waits for its client's close, or has long been silent, and so may
    /// make way for another.
    pub(crate) fn linger(&mut self, waker: impl FnOnce() -> Waker, now: Instant) {
        if self.place.is_none() {
            let waker = waker();
            self.place = Some(narrow(self.admission.caps.lock().linger(waker, now)));
        }
    }

    /// Takes that back, unless it has been shed meanwhile.
    #[cfg(feature = "tokio")]
    pub(crate) fn stop_lingering(&mut self) {
        let Some(key) = self.key() else { return };
        let _place = self.admission.change(|caps| {
            caps.check(key).ok()?;
            self.place = None;
            Some(caps.vacate(key))
        });
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn limits(&self) -> Guard<Arc<Limits>> {
        self.admission.limits()
    }

    /// It cannot be shed until [`Permit::end_step`] or [`Permit::establish`].
    pub(super) fn begin_step(&mut self) -> Result<(), FailureKind> {
        let (key, mut caps) = (self.pending_key(), self.admission.caps.lock());
        caps.check(key).map(|()| caps.places[key].state = State::Working)
    }

    pub(super) fn end_step(&mut self, progress: Progress, now: Instant) -> Result<(), FailureKind> {
        let (key, source) = (self.pending_key(), &mut self.source);
        self.admission.change(|caps| {
            caps.check(key)?;
            caps.places[key].state = State::Stalled;
            caps.hold(key, progress.bytes);
            if progress.new_stage {
                caps.move_to_back(key, now);
            }
            *source = source.or_else(|| caps.claim_source(key, progress.client?));
            caps.shed_excess(now);
            caps.check(key)
        })
    }

    /// Ends a step by admitting the connection for good.
    pub(super) fn establish(&mut self) {
        let key = self.pending_key();
        self.place = None;
        let _place = self.admission.caps.lock().vacate(key);
    }

    fn key(&self) -> Option<usize> {
        self.place.map(|key| key as usize)
    }

    fn pending_key(&self) -> usize {
        self.key().expect("a handshake has its place until it is established")
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let _place = self.admission.change(|caps| {
            let place = self.key().map(|key| caps.vacate(key));
            caps.connections -=
                usize::from(!place.as_ref().is_some_and(|place| matches!(place.state, State::Shed { .. })));
            self.source.into_iter().for_each(|source| caps.release_source(source));
            place
        });
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}

/// Every open connection carries a key, so it is kept small.
fn narrow(key: usize) -> u32 {
    key.try_into().expect("memory runs out before there are so many places")
}

/// For logs, the admin port and the files of a reload. A quarter of it is for the first listeners and workers.
const RESERVED_DESCRIPTORS: usize = 128;
