//! One connection's claim on the caps.

use std::fmt;
use std::net::IpAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::service::{Member, Service};
use super::shard::{Shard, State};
use super::sources::Network;
use super::{Admission, Stage};
use crate::base::failure_kind::FailureKind;
use crate::base::stripe::Stripe;

/// One connection's share of the caps, given back when it is dropped. Once it is shed, its methods say why.
pub(crate) struct Permit {
    member: Member,
    /// None while it is established.
    place: Option<NonZero<u32>>,
    stripe: Stripe,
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
        let mut permit = Self { member: service.join(), place: None, stripe: Stripe::own(), source: None };
        let is_within = service.admission.with_shard(permit.stripe, |shard| {
            let key = shard.enter(service.id(), waker, now);
            permit.place = Some(narrow(key));
            permit.source = client.and_then(|client| claim_source(&service.admission, shard, key, client));
            shard.is_within_allowance()
        });
        if !is_within {
            service.admission.settle(now);
        }
        permit
    }

    pub(crate) fn service(&self) -> &Arc<Service> {
        &self.member.0
    }

    pub(crate) fn check(&self) -> Result<(), FailureKind> {
        self.key().map_or(Ok(()), |key| self.with_shard(|shard| shard.check(key)))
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
        let _replaced = self.with_shard(|shard| match shard.check(key) {
            Ok(()) => shard.places[key].waker.replace(waker),
            Err(_) => {
                shard.to_wake.push(waker);
                None
            }
        });
    }

    /// [`Permit::set_waker`] for a driver that gives its waker at each call, and then looks whether it was shed.
    #[cfg(feature = "quic")]
    pub(crate) fn follow(&mut self, waker: &Waker) {
        if self.check().is_ok() {
            self.set_waker(waker.clone());
        }
    }

    /// Records that an established connection only waits for its client's close, or has long been silent, and so may
    /// make way for another.
    pub(crate) fn linger(&mut self, waker: impl FnOnce() -> Waker, now: Instant) {
        if self.place.is_none() {
            let waker = waker();
            let key = self.with_shard(|shard| shard.linger(self.service().id(), waker, now));
            self.place = Some(narrow(key));
        }
    }

    /// Takes that back, unless it has been shed meanwhile.
    pub(crate) fn stop_lingering(&mut self) {
        let Some(key) = self.key() else { return };
        if self.with_shard(|shard| shard.check(key).map(|()| shard.vacate(key))).is_ok() {
            self.place = None;
        }
    }

    /// It cannot be shed until [`Permit::end_step`] or [`Permit::establish`].
    pub(crate) fn begin_step(&mut self) -> Result<(), FailureKind> {
        let key = self.pending_key();
        self.with_shard(|shard| shard.check(key).map(|()| shard.places[key].state = State::Working))
    }

    pub(crate) fn end_step(&mut self, progress: Progress, now: Instant) -> Result<(), FailureKind> {
        let (key, admission) = (self.pending_key(), &self.member.0.admission);
        let is_within = admission.with_shard(self.stripe, |shard| {
            shard.check(key)?;
            shard.places[key].state = State::Stalled;
            shard.hold(key, progress.bytes);
            if progress.new_stage {
                shard.move_to_back(key, now);
            }
            self.source = self.source.or_else(|| claim_source(admission, shard, key, progress.client?));
            shard.check(key).map(|()| shard.is_within_allowance())
        })?;
        if is_within {
            return Ok(());
        }
        admission.settle(now);
        self.check()
    }

    /// Ends a step by admitting the connection for good.
    pub(crate) fn establish(&mut self) {
        let key = self.pending_key();
        self.place = None;
        let _place = self.with_shard(|shard| shard.vacate(key));
    }

    fn with_shard<T>(&self, change: impl FnOnce(&mut Shard) -> T) -> T {
        self.member.0.admission.with_shard(self.stripe, change)
    }

    fn key(&self) -> Option<usize> {
        self.place.map(|key| key.get() as usize - 1)
    }

    fn pending_key(&self) -> usize {
        self.key().expect("a handshake has its place until it is established")
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let _place = self.with_shard(|shard| {
            let place = self.key().map(|key| shard.vacate(key));
            shard.connections -=
                usize::from(!place.as_ref().is_some_and(|place| matches!(place.state, State::Shed { .. })));
            self.source
                .into_iter()
                .for_each(|source| self.service().admission.sources.lock().release(source));
            place
        });
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}

/// Counts a connection against its client's address, if that has a cap. At the cap, the newcomer goes.
fn claim_source(admission: &Admission, shard: &mut Shard, key: usize, client: IpAddr) -> Option<Network> {
    let (cap, source) = (admission.limits().max_connections_per_source?, Network::from(client));
    let has_room = admission.sources.lock().claim(source, cap);
    if !has_room {
        shard.shed(key, FailureKind::TooManyFromSource);
    }
    has_room.then_some(source)
}

/// Every open connection carries a key, so it is kept small.
fn narrow(key: usize) -> NonZero<u32> {
    u32::try_from(key + 1)
        .ok()
        .and_then(NonZero::new)
        .expect("memory runs out before there are so many places")
}
