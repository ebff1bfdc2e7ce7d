//! What the clones of an acceptor share with their connections.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Instant;

use slab::Slab;
use tokio::sync::Notify;

use crate::admission::{Counters, Drain};
use crate::base::sync::Mutex;
use crate::handshake::{Port, Subscription};

#[derive(Debug)]
pub(super) struct Service {
    pub(super) drain: Drain,
    pub(super) counters: Counters,
    pub(super) accepted: AtomicU64,
    /// Told when a shutdown begins or is cut short, and when its last member leaves.
    pub(super) changed: Notify,
    members: Mutex<Slab<Waker>>,
    _reloads: Subscription,
}

impl Service {
    /// Its members are woken by a reload that changes what holds for all of them.
    pub(super) fn new(port: &Port) -> Arc<Self> {
        let own = port.clone();
        let terms = move || {
            let clients = &own.governing_state().clients;
            (clients.mode(), clients.closes_untrusted(), own.admission().limits().idle_timeout)
        };
        Arc::new_cyclic(|service: &Weak<Self>| {
            let (service, (drain, counters, accepted, changed, members)) =
                (service.clone(), Default::default());
            let tell_all = move || service.upgrade().iter().for_each(|service| service.tell_all());
            Self { drain, counters, accepted, changed, members, _reloads: on_change(port, terms, tell_all) }
        })
    }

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

/// Calls `changed` after each reload that changes the answer of `terms`.
pub(super) fn on_change<T: PartialEq + Send + 'static>(
    port: &Port,
    terms: impl Fn() -> T + Send + Sync + 'static,
    changed: impl Fn() + Send + Sync + 'static,
) -> Subscription {
    let known = Mutex::new(None);
    let have_changed = Arc::new(move || {
        let mut known = known.lock();
        known.replace(terms()) != *known
    });
    let shared = have_changed.clone();
    let subscription = port.hooks().on_reload(move |_| {
        if shared() {
            changed();
        }
    });
    // Takes the first reading, now that no change can be missed.
    have_changed();
    subscription
}

/// The clock of idling and draining: the runtime's, which a test may pause.
pub(super) fn runtime_now() -> Instant {
    tokio::time::Instant::now().into_std()
}
