//! The connections of one server or acceptor, which are counted and shut down together.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::AcqRel;
use std::task::Waker;

use super::{Admission, Counters, Drain, ServerStats, ServiceId};
use crate::base::stripe::Padded;

pub(crate) struct Service {
    pub(crate) admission: Arc<Admission>,
    pub(crate) drain: Drain,
    pub(crate) counters: Counters,
    /// Apart, so that writing it or the count of handles slows no reader of the drain.
    members: Padded<AtomicUsize>,
    on_drained: Option<Waker>,
}

impl Service {
    /// `on_drained` is woken when the last member leaves during a shutdown.
    pub(crate) fn new(admission: Arc<Admission>, on_drained: Option<Waker>) -> Arc<Self> {
        let (drain, counters, members) = Default::default();
        Arc::new(Self { admission, drain, counters, members, on_drained })
    }

    pub(crate) fn join(self: &Arc<Self>) -> Member {
        self.members.fetch_add(1, AcqRel);
        Member(self.clone())
    }

    pub(crate) fn is_empty(&self) -> bool {
        // A write, so that a member which this does not count sees the shutdown that the caller has seen.
        self.members.fetch_add(0, AcqRel) == 0
    }

    pub(crate) fn id(&self) -> ServiceId {
        ServiceId(std::ptr::from_ref(self).addr())
    }

    pub(crate) fn stats(&self, accepted: Vec<u64>) -> ServerStats {
        self.counters.read(&self.admission, accepted)
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").field("drain", &self.drain).finish_non_exhaustive()
    }
}

/// A connection or a listening socket that a drain waits for.
#[derive(Debug)]
pub(crate) struct Member(pub(super) Arc<Service>);

impl Drop for Member {
    fn drop(&mut self) {
        if self.0.members.fetch_sub(1, AcqRel) == 1 && self.0.drain.has_begun() {
            self.0.on_drained.iter().for_each(Waker::wake_by_ref);
        }
    }
}
