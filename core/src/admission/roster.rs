//! An engine's servers and acceptors, so that one call can shut them all down.

use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Instant;

use slab::Slab;

use crate::base::sync::Mutex;

#[derive(Default)]
pub(crate) struct Roster {
    list: Mutex<List>,
    watchers: Mutex<Slab<Waker>>,
}

#[derive(Default)]
struct List {
    /// Each lives for as long as its owner or any of its connections does.
    services: Vec<Weak<dyn Enrolled>>,
    is_shutting_down: bool,
}

pub(super) trait Enrolled: Send + Sync {
    fn shut_down(&self);

    fn progress(&self, now: Instant) -> Shutdown;
}

/// How far a shutdown has come.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Shutdown {
    /// Ask again when woken, or at this time.
    Unfinished(Option<Instant>),
    Over,
}

impl Roster {
    pub(super) fn add(&self, service: Arc<dyn Enrolled>) {
        let mut list = self.list.lock();
        if list.services.len() == list.services.capacity() {
            list.services.retain(|each| each.strong_count() > 0);
        }
        list.services.push(Arc::downgrade(&service));
        let is_late = list.is_shutting_down;
        drop(list);
        if is_late {
            service.shut_down();
            self.wake();
        }
    }

    pub(crate) fn shut_down(&self) {
        self.list.lock().is_shutting_down = true;
        self.services().iter().for_each(|service| service.shut_down());
        self.wake();
    }

    pub(crate) fn progress(&self, now: Instant) -> Shutdown {
        if !self.list.lock().is_shutting_down {
            return Shutdown::Unfinished(None);
        }
        let unfinished = self.services().into_iter().filter_map(|service| match service.progress(now) {
            Shutdown::Unfinished(time) => Some(time),
            Shutdown::Over => None,
        });
        let earliest = unfinished.reduce(|one, other| one.into_iter().chain(other).min());
        earliest.map_or(Shutdown::Over, Shutdown::Unfinished)
    }

    /// Has `waker` woken whenever [`Roster::progress`] may have changed other than by time. Call it before that.
    pub(crate) fn watch(&self, waker: Waker) -> Watch<'_> {
        Watch { roster: self, key: self.watchers.lock().insert(waker) }
    }

    pub(crate) fn wake(&self) {
        let wakers = Vec::from_iter(self.watchers.lock().iter().map(|(_, waker)| waker.clone()));
        wakers.into_iter().for_each(Waker::wake);
    }

    /// A copy, since a driver that is told to shut down takes locks of its own.
    fn services(&self) -> Vec<Arc<dyn Enrolled>> {
        self.list.lock().services.iter().filter_map(Weak::upgrade).collect()
    }
}

/// A waker's place with a [`Roster`], given up when this is dropped.
pub(crate) struct Watch<'a> {
    roster: &'a Roster,
    key: usize,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        // Bound to a name, so that it is dropped after the lock is released.
        let _waker = self.roster.watchers.lock().remove(self.key);
    }
}
