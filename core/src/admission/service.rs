//! The connections of one server or acceptor, which are counted and shut down together.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use super::roster::{Enrolled, Shutdown};
use super::{Admission, Counters, Drain, ServerStats, ServiceId, Stage};
use crate::base::stripe::Padded;

pub(crate) struct Service {
    pub(crate) admission: Arc<Admission>,
    pub(crate) drain: Drain,
    pub(crate) counters: Arc<Counters>,
    /// Apart, so that writing it or the count of handles slows no reader of the drain.
    members: Padded<AtomicU64>,
    on_drained: Option<Waker>,
    shut_down: OnceLock<Box<ShutDown>>,
}

type ShutDown = dyn Fn(&Service) + Send + Sync;

impl Service {
    /// `on_drained` is woken when the last member leaves during a shutdown.
    pub(crate) fn new(admission: Arc<Admission>, on_drained: Option<Waker>) -> Arc<Self> {
        let ((drain, members), counters) = (Default::default(), admission.totals.lock().new_counters());
        Arc::new(Self { admission, drain, counters, members, on_drained, shut_down: OnceLock::new() })
    }

    /// Has the engine's shutdown call `shut_down`: now, if that has begun. The engine waits for its drain.
    pub(crate) fn enrol(self: &Arc<Self>, shut_down: impl Fn(&Self) + Send + Sync + 'static) {
        self.shut_down.get_or_init(|| Box::new(shut_down));
        self.admission.roster.add(self.clone());
    }

    pub(crate) fn hold(self: &Arc<Self>) -> Hold {
        self.members.fetch_add(HOLD, AcqRel);
        Hold(self.clone())
    }

    pub(crate) fn join(self: &Arc<Self>) -> Member {
        self.members.fetch_add(1, AcqRel);
        Member(self.clone())
    }

    /// Whether a shutdown is over, once the drain is at `stage`.
    pub(crate) fn is_drained(&self, stage: Stage) -> bool {
        // A write, so that a member which this does not count sees the shutdown that the caller has seen.
        stage == Stage::Over || stage == Stage::Draining && self.members.fetch_add(0, AcqRel) == 0
    }

    pub(crate) fn id(&self) -> ServiceId {
        ServiceId(std::ptr::from_ref(self).addr())
    }

    pub(crate) fn connections(&self) -> usize {
        (self.members.load(Relaxed) % HOLD) as usize
    }

    pub(crate) fn stats(&self, accepted: Vec<u64>) -> ServerStats {
        self.counters.read(self.connections(), self.admission.limits().max_connections, accepted)
    }

    fn leave(&self, weight: u64) {
        if self.members.fetch_sub(weight, AcqRel) == weight && self.drain.has_begun() {
            self.on_drained.iter().for_each(Waker::wake_by_ref);
            self.admission.roster.wake();
        }
    }
}

impl Enrolled for Service {
    fn shut_down(&self) {
        self.shut_down.get().inspect(|shut_down| shut_down(self));
    }

    fn progress(&self, now: Instant) -> Shutdown {
        let stage = self.drain.stage(now);
        if self.is_drained(stage) { Shutdown::Over } else { Shutdown::Unfinished(self.drain.end_of(stage)) }
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").field("drain", &self.drain).finish_non_exhaustive()
    }
}

/// A connection, which a drain waits for.
#[derive(Debug)]
pub(crate) struct Member(pub(super) Arc<Service>);

impl Drop for Member {
    fn drop(&mut self) {
        self.0.leave(1);
    }
}

/// A listening socket or a worker, which a drain waits for too.
#[derive(Debug)]
pub(crate) struct Hold(Arc<Service>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.leave(HOLD);
    }
}

/// Holds are counted in the upper half of the word, so that one operation tells whether both kinds have gone.
const HOLD: u64 = 1 << 32;
