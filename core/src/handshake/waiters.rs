//! The open connections whose tasks sleep, and which a reload or a shutdown must therefore wake.

use std::task::Waker;
use std::time::{Duration, SystemTime};

use slab::Slab;

use super::{Arrival, Port, Session};
use crate::admission::ServiceId;
use crate::base::stripe::{Padded, Stripe, Striped};
use crate::base::sync::Mutex;

#[derive(Default)]
pub(crate) struct Waiters {
    entries: Striped<Padded<Mutex<Slab<Entry>>>>,
    /// That of the last reload.
    idle_timeout: Mutex<Duration>,
}

#[derive(Clone)]
struct Entry {
    waker: Waker,
    arrival: Arrival,
    session: Option<Session>,
    service: ServiceId,
    /// Whether it has a timer for its certificate's expiry.
    closes_at_expiry: bool,
}

impl Entry {
    fn is_shut_out(&self, now: SystemTime) -> bool {
        self.arrival.shut_out(self.session.as_ref(), || now).is_some()
    }
}

impl Waiters {
    /// Call after a reload. It wakes only those that must end, or set their timer again.
    pub(crate) fn review(&self, idle_timeout: Duration, now: SystemTime) {
        let idles_differently =
            std::mem::replace(&mut *self.idle_timeout.lock(), idle_timeout) != idle_timeout;
        self.wake_if(None, |entry, expires_differently| {
            idles_differently || expires_differently || entry.is_shut_out(now)
        });
    }

    /// The same after a change to one port.
    pub(crate) fn review_port(&self, port: &Port, now: SystemTime) {
        self.wake_if(Some(port), |entry, expires_differently| expires_differently || entry.is_shut_out(now));
    }

    pub(crate) fn wake_all(&self, service: ServiceId) {
        self.wake_if(None, |entry, expires_differently| expires_differently || entry.service == service);
    }

    /// `concerns` may verify a chain, so it is asked outside the lock.
    fn wake_if(&self, only: Option<&Port>, concerns: impl Fn(&Entry, bool) -> bool) {
        let starts = self.entries.each().into_iter().flat_map(|stripe| {
            let end = stripe.lock().capacity();
            (0..end).step_by(AT_ONCE).map(move |start| (stripe, start))
        });
        for (stripe, start) in starts {
            let mut entries = stripe.lock();
            let some = Vec::from_iter((start..start + AT_ONCE).filter_map(|key| {
                let entry = entries
                    .get_mut(key)
                    .filter(|entry| only.is_none_or(|port| port.is(entry.arrival.port())))?;
                let closes = entry.session.as_ref().is_some_and(Session::closes_at_expiry);
                let has_changed = std::mem::replace(&mut entry.closes_at_expiry, closes) != closes;
                Some((entry.clone(), has_changed))
            }));
            drop(entries);
            some.into_iter()
                .filter(|(entry, changed)| concerns(entry, *changed))
                .for_each(|(entry, _)| entry.waker.wake());
        }
    }
}

/// An entry among the [`Waiters`], removed when this is dropped.
#[derive(Debug)]
pub(crate) struct Waiter {
    arrival: Arrival,
    stripe: Stripe,
    key: u32,
}

impl Waiter {
    /// Review the connection after this, so that no reload can fall between the two.
    pub(crate) fn new(
        arrival: &Arrival,
        session: Option<&Session>,
        service: ServiceId,
        waker: Waker,
    ) -> Self {
        let (stripe, session) = (Stripe::own(), session.cloned());
        let mut entries = arrival.port().hooks().waiters.entries[stripe].lock();
        let closes_at_expiry = session.as_ref().is_some_and(Session::closes_at_expiry);
        let key =
            entries.insert(Entry { waker, arrival: arrival.clone(), session, service, closes_at_expiry });
        let key = key.try_into().expect("memory runs out before there are so many");
        Self { arrival: arrival.clone(), stripe, key }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        // Bound to a name, so that its waker is dropped after the lock is released.
        let _entry =
            self.arrival.port().hooks().waiters.entries[self.stripe].lock().remove(self.key as usize);
    }
}

/// So that a connection waits microseconds for the lock, however many there are.
const AT_ONCE: usize = 256;
