//! One connection's claim on the caps.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::caps::{Network, State};
use super::service::{Member, Service};
use super::{Admission, Stage};
use crate::base::failure_kind::FailureKind;

/// One connection's share of the caps, given back when it is dropped. Once it is shed, its methods say why.
pub(crate) struct Permit {
    member: Member,
    /// None while it is established.
    pub(super) place: Option<u32>,
    source: Option<Network>,
}

/// What a step of a handshake has changed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// A whole hello, our answer to it, or a refusal.
    pub(crate) new_stage: bool,
    pub(crate) bytes: usize,
    /// Behind a balancer, the client's address is known only once its header has come.
    pub(crate) client: Option<IpAddr>,
}

impl Permit {
    /// Counts a new connection, from `client` if that is known yet. `waker` is woken if it is shed, even now.
    pub(crate) fn new(
        service: &Arc<Service>,
        client: Option<IpAddr>,
        waker: Option<Waker>,
        now: Instant,
    ) -> Self {
        let member = service.join();
        let (key, source) = service.admission.change(|caps| {
            let key = caps.enter(service.id(), waker, now);
            let source = client.and_then(|client| caps.claim_source(key, client));
            caps.shed_excess(now);
            (key, source)
        });
        Self { member, place: Some(narrow(key)), source }
    }

    pub(crate) fn service(&self) -> &Arc<Service> {
        &self.member.0
    }

    pub(crate) fn check(&self) -> Result<(), FailureKind> {
        self.key().map_or(Ok(()), |key| self.admission().caps.lock().check(key))
    }

    /// When a wait that has until `deadline` must end, since a shutdown may end sooner.
    pub(crate) fn deadline(&self, deadline: Instant) -> Instant {
        self.service().drain.end_of(Stage::Draining).map_or(deadline, |stop| stop.min(deadline))
    }

    /// Fails if it has been shed, or that time has come.
    pub(crate) fn check_by(&self, deadline: Instant, now: Instant) -> Result<(), FailureKind> {
        self.check().and_then(|()| self.check_time(deadline, now))
    }

    pub(crate) fn check_time(&self, deadline: Instant, now: Instant) -> Result<(), FailureKind> {
        match self.service().drain.stage(now) {
            Stage::Over => Err(FailureKind::ShuttingDown),
            _ if now >= deadline => Err(FailureKind::Timeout),
            _ => Ok(()),
        }
    }

    /// Has `waker` woken if it is shed, or now if it has been.
    pub(crate) fn set_waker(&mut self, waker: Waker) {
        let Some(key) = self.key() else { return };
        let _replaced = self.admission().change(|caps| match caps.check(key) {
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
            let key = self.admission().caps.lock().linger(self.service().id(), waker, now);
            self.place = Some(narrow(key));
        }
    }

    /// Takes that back, unless it has been shed meanwhile.
    pub(crate) fn stop_lingering(&mut self) {
        let Some(key) = self.key() else { return };
        if self.admission().change(|caps| caps.check(key).map(|()| caps.vacate(key))).is_ok() {
            self.place = None;
        }
    }

    /// It cannot be shed until [`Permit::end_step`] or [`Permit::establish`].
    pub(crate) fn begin_step(&mut self) -> Result<(), FailureKind> {
        let (key, mut caps) = (self.pending_key(), self.admission().caps.lock());
        caps.check(key).map(|()| caps.places[key].state = State::Working)
    }

    pub(crate) fn end_step(&mut self, progress: Progress, now: Instant) -> Result<(), FailureKind> {
        let (key, source) = (self.pending_key(), &mut self.source);
        self.member.0.admission.change(|caps| {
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
    pub(crate) fn establish(&mut self) {
        let key = self.pending_key();
        self.place = None;
        let _place = self.admission().caps.lock().vacate(key);
    }

    fn admission(&self) -> &Admission {
        &self.member.0.admission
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
        let _place = self.admission().change(|caps| {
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
