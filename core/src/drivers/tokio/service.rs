//! What the clones of an acceptor share with their connections.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::Waker;
use std::time::Instant;

use slab::Slab;
use tokio::sync::Notify;

use crate::admission::{Counters, Drain};
use crate::base::sync::Mutex;

#[derive(Debug, Default)]
pub(super) struct Service {
    pub(super) drain: Drain,
    pub(super) counters: Counters,
    pub(super) accepted: AtomicU64,
    /// Told when a shutdown begins or is cut short, and when its last member leaves.
    pub(super) changed: Notify,
    members: Mutex<Slab<Waker>>,
}

impl Service {
    pub(super) fn join(self: &Arc<Self>, waker: Waker) -> Member {
        Member { key: self.members.lock().insert(waker), service: self.clone() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.lock().is_empty()
    }

    pub(super) fn tell_all(&self) {
        let members = Vec::from_iter(self.members.lock().iter().map(|(_, waker)| waker.clone()));
        members.into_iter().for_each(Waker::wake);
        self.changed.notify_waiters();
    }
}

/// A connection or a listening socket that a drain waits for.
#[derive(Debug)]
pub(super) struct Member {
    pub(super) service: Arc<Service>,
    key: usize,
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut members = self.service.members.lock();
        let (_waker, last) = (members.remove(self.key), members.is_empty());
        drop(members);
        if last && self.service.drain.has_begun() {
            self.service.changed.notify_waiters();
        }
    }
}

/// The clock of idling and draining: the runtime's, which a test may pause.
pub(super) fn runtime_now() -> Instant {
    tokio::time::Instant::now().into_std()
}
