//! When the engine ends a connection whose handshake is over, and when to ask again.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Scheduler;
use crate::admission::{Counters, Drain, Permit, Stage};
use crate::handshake::{Arrival, ConnectionError, Session, Waiter};
use crate::pki::validation::Rejection;

/// What ties a connection to its engine until its socket closes.
#[derive(Debug, Default)]
pub(crate) struct Lease {
    /// None once it has left the event loop.
    pub(crate) permit: Option<Permit>,
    waiter: Option<Waiter>,
}

/// Who was let in. One that was passed through has no session.
pub(crate) type Client<'a> = (&'a Arrival, Option<&'a Session>);

impl Lease {
    pub(crate) fn new(permit: Permit) -> Self {
        Self { permit: Some(permit), waiter: None }
    }

    /// Whether a reload, an expiry or a shutdown ends it. It reads a clock only if one of them could.
    pub(crate) fn cutoff(&self, client: Option<Client<'_>>, driver: &impl Scheduler) -> Option<Cutoff> {
        if let Some(rejection) =
            client.and_then(|(arrival, session)| arrival.shut_out(session, || driver.wall()))
        {
            return Some(Cutoff::Lapsed(rejection));
        }
        let drain = self.drain().filter(|drain| drain.has_begun())?;
        (drain.stage(driver.now()) == Stage::Over).then_some(Cutoff::Shutdown)
    }

    /// The first time at which [`Lease::cutoff`] may change its answer, short of a reload or a shutdown.
    pub(crate) fn next_review(&self, client: Option<Client<'_>>, driver: &impl Scheduler) -> Option<Instant> {
        let expiring = client.and_then(|(_, session)| session).filter(|session| session.closes_at_expiry());
        let expiry =
            expiring.and_then(|session| Some(driver.now() + session.until_expiry_check(driver.wall())?));
        expiry.into_iter().chain(self.drain().and_then(|drain| drain.end_of(Stage::Draining))).min()
    }

    /// Has those two wake it, if its driver needs that. Call it before the last look at [`Lease::cutoff`].
    pub(crate) fn prepare_to_wait<T: Scheduler>(&mut self, (arrival, session): Client<'_>, driver: &T) {
        if T::SLEEPS && self.waiter.is_none() {
            let service = self.permit.as_ref().map_or(arrival.port().service(), Permit::service);
            self.waiter = Some(Waiter::new(arrival, session, service.id(), driver.waker()));
        }
    }

    #[cfg(feature = "quic")]
    pub(crate) fn stop_waiting(&mut self) {
        self.waiter = None;
    }

    /// Lets a newcomer have its slot, as one that has been of no use `since` then.
    pub(crate) fn offer_slot(&mut self, since: Instant, driver: &impl Scheduler) {
        self.permit.iter_mut().for_each(|permit| permit.linger(|| driver.waker(), since));
    }

    pub(crate) fn keep_slot(&mut self) {
        self.permit.iter_mut().for_each(Permit::stop_lingering);
    }

    pub(crate) fn has_lost_slot(&self) -> bool {
        self.permit.as_ref().is_some_and(|permit| permit.check().is_err())
    }

    pub(crate) fn counters(&self) -> Option<&Counters> {
        Some(&self.permit.as_ref()?.service().counters)
    }

    fn drain(&self) -> Option<&Drain> {
        Some(&self.permit.as_ref()?.service().drain)
    }
}

/// Why the engine ends an open connection. Nothing more is sent on it.
#[derive(Clone, Debug)]
pub(crate) enum Cutoff {
    Idle,
    Lapsed(Rejection),
    Shutdown,
}

impl Cutoff {
    pub(crate) fn count(&self, counters: Option<&Counters>) {
        let counter = counters.map(|counters| match self {
            Self::Idle => &counters.closed_idle,
            Self::Lapsed(_) => &counters.closed_lapsed,
            Self::Shutdown => &counters.closed_at_shutdown,
        });
        counter.inspect(|counter| _ = counter.fetch_add(1, Relaxed));
    }
}

impl From<Cutoff> for io::Error {
    fn from(cutoff: Cutoff) -> Self {
        Self::from(match cutoff {
            Cutoff::Idle => ConnectionError::new(io::ErrorKind::TimedOut, "idle for too long"),
            Cutoff::Lapsed(rejection) => ConnectionError::new(io::ErrorKind::PermissionDenied, rejection),
            Cutoff::Shutdown => ConnectionError::new(io::ErrorKind::ConnectionAborted, "the server stopped"),
        })
    }
}
