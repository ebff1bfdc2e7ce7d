//! A connection's ties to the admission policy, and the wake-ups by which that reaches a waiting task.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::{Instant, SystemTime};

use tokio::runtime::Handle;

use super::bell::{Bell, Side};
use super::service::{Member, Service, on_change, runtime_now};
use super::timer::Timer;
use crate::admission::{Activity, Cutoff, Permit, Silence, Stage, Standing, Wait};
use crate::base::time::Moment;
use crate::handshake::{Arrival, FailureKind, Handshake, Port, Session, Subscription};

/// The lease of an unfinished handshake.
#[derive(Debug)]
pub(super) struct Pending {
    pub(super) permit: Permit,
    watch: Box<Watch>,
    close_idle: Option<bool>,
}

/// The lease of an open connection.
#[derive(Debug, Default)]
pub(super) struct Open {
    /// None if it came from the event loop.
    permit: Option<Permit>,
    /// None until it first waits, if it came from the event loop.
    watch: Option<Box<Watch>>,
}

#[derive(Debug, Default)]
struct Watch {
    bell: Arc<Bell>,
    member: Option<Member>,
    timer: Timer,
    /// Kept only under an idle timeout.
    activity: Option<Activity>,
    reloads: Option<Subscription>,
    /// Whether all is sent, and it only waits for the client's close.
    lingering: bool,
    cutoff: Option<Cutoff>,
}

impl Pending {
    pub(super) fn begin(
        port: &Port,
        peer: Option<SocketAddr>,
        service: Option<&Arc<Service>>,
        close_idle: Option<bool>,
    ) -> (Handshake, Self) {
        let (now, mut watch) = (Moment::now(), Box::<Watch>::default());
        let (handshake, permit) = port.admit(peer, Some(watch.waker()), now);
        watch.member = service.map(|service| service.join(watch.waker()));
        if let Some(service) = service {
            service.accepted.fetch_add(1, Relaxed);
        }
        (handshake, Self { permit, watch, close_idle })
    }

    /// Call at the start of each poll. It says if the connection has been shed, or a shutdown has ended.
    pub(super) fn listen(&mut self, task: &Waker) -> Result<(), FailureKind> {
        if self.watch.bell.listen(Side::Reader, task) {
            self.permit.check()?;
        }
        match self.service().filter(|service| service.drain.has_begun()) {
            Some(service) if service.drain.stage(runtime_now()) == Stage::Over => {
                Err(FailureKind::ShuttingDown)
            }
            _ => Ok(()),
        }
    }

    /// Ready once `deadline` has passed, or the time to drain.
    pub(super) fn poll_deadline(&mut self, deadline: Instant, task: &Waker) -> Poll<FailureKind> {
        // A peer that keeps sending uses up the task's turn, and the timer is then never ready.
        if Instant::now() >= deadline {
            return Poll::Ready(FailureKind::Timeout);
        }
        let (time, kind) = match self.service().and_then(|service| service.drain.end_of(Stage::Draining)) {
            Some(stop) if stop < deadline => (stop, FailureKind::ShuttingDown),
            _ => (deadline, FailureKind::Timeout),
        };
        self.watch.timer.poll(time, task).map(|()| kind)
    }

    pub(super) fn waker(&self) -> Waker {
        self.watch.waker()
    }

    pub(super) fn service(&self) -> Option<&Arc<Service>> {
        self.watch.service()
    }

    /// Call once the permit has been established.
    pub(super) fn into_open(self, session: Option<&Session>) -> Open {
        let Self { permit, mut watch, close_idle } = self;
        watch.bell.forget();
        watch.timer = Timer::default();
        watch.activity =
            (close_idle != Some(false)).then(|| Activity::new(session, close_idle.is_some(), runtime_now()));
        Open { permit: Some(permit), watch: Some(watch) }
    }
}

impl Open {
    pub(super) fn resume(permit: Option<Permit>, cutoff: Option<Cutoff>) -> Self {
        Self {
            permit,
            watch: cutoff.map(|cutoff| Box::new(Watch { cutoff: Some(cutoff), ..Watch::default() })),
        }
    }

    /// Call before each operation. Idling is not judged here: what is about to pass may end it.
    pub(super) fn check(&mut self, arrival: &Arrival, session: Option<&Session>) -> io::Result<()> {
        if let Some(cutoff) = self.watch.as_ref().and_then(|watch| watch.cutoff.as_ref()) {
            return Err(cutoff.into());
        }
        self.check_slot()?;
        let drain = self.service().map(|service| &service.drain);
        let standing = Standing { drain, ..Standing::of(arrival, session) };
        match standing.is_timed().then(|| standing.cutoff(now())).flatten() {
            Some(cutoff) => Err(self.cut_off(cutoff)),
            None => Ok(()),
        }
    }

    pub(super) fn note_activity(&mut self) {
        if let Some(activity) = self.activity() {
            activity.note(runtime_now());
            self.permit.iter_mut().for_each(Permit::stop_lingering);
        }
    }

    /// None if it cannot idle.
    pub(super) fn activity(&mut self) -> Option<&mut Activity> {
        self.watch.as_mut()?.activity.as_mut()
    }

    /// Call when an operation has to wait. It has `task` woken when the connection may have to end.
    ///
    /// `is_blocked` says whether bytes wait for the client to take them. `progress` gives when data last passed where we do not see it, and is asked only as idling comes near.
    pub(super) fn wait(
        &mut self,
        arrival: &Arrival,
        session: Option<&Session>,
        (side, is_blocked): (Side, bool),
        task: &Waker,
        progress: impl FnOnce() -> Option<Instant>,
    ) -> io::Result<()> {
        // Listening comes before looking, so that no change can fall between the two.
        self.watch.get_or_insert_default().bell.listen(side, task);
        self.check_slot()?;
        let watch = self.watch.get_or_insert_default();
        // For a client with no identity, its service does this.
        let is_verified = session.is_some_and(|session| session.client().verified().is_some());
        if watch.reloads.is_none() && (is_verified || watch.member.is_none()) {
            watch.reloads = Some(follow_reloads(arrival, session, watch.waker()));
        }
        let wait = match is_blocked {
            true => Wait::ToSend,
            false if arrival.busy().load(Relaxed) > 0 => Wait::DuringRequest,
            false => Wait::ToReceive,
        };
        let (now, timeout) = (now(), arrival.port().admission().limits().idle_timeout);
        let silence =
            watch.activity.as_mut().map(|activity| activity.judge(wait, timeout, now.instant(), progress));
        let idle = match (silence, &mut self.permit) {
            (Some(Silence::Timed(since, timeout)), Some(permit)) => {
                permit.stop_lingering();
                Some((since, timeout))
            }
            (Some(Silence::MakesWay), Some(permit)) => {
                let now = Instant::now();
                permit.linger(|| watch.waker(), now.checked_sub(timeout).unwrap_or(now));
                None
            }
            _ => None,
        };
        let standing = Standing {
            idle,
            drain: watch.member.as_ref().map(|member| &member.service.drain),
            ..Standing::of(arrival, session)
        };
        if let Some(cutoff) = standing.cutoff(now) {
            return Err(self.cut_off(cutoff));
        }
        let waker = watch.waker();
        // Outside a runtime there is no timer, and the next operation finds out.
        if standing
            .next_review(now)
            .filter(|_| Handle::try_current().is_ok())
            .is_some_and(|time| watch.timer.poll(time, &waker).is_ready())
        {
            waker.wake();
        }
        Ok(())
    }

    /// Lets a connection that only waits for its client's close make way for others, and says whether it has.
    pub(super) fn makes_way(&mut self, since: Instant, task: &Waker) -> bool {
        let watch = self.watch.get_or_insert_default();
        (watch.lingering, watch.activity) = (true, None);
        let Some(permit) = &mut self.permit else { return false };
        watch.bell.listen(Side::Reader, task);
        permit.linger(|| watch.waker(), since);
        let shed = permit.check().is_err();
        if shed && let Some(service) = watch.service() {
            service.counters.closed_lingering.fetch_add(1, Relaxed);
        }
        shed
    }

    /// Whether it has been cut off in a way that takes something from its client.
    pub(super) fn is_cut_short(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| {
            watch.cutoff.as_ref().is_some_and(|cutoff| cutoff.cuts_short(watch.lingering))
        })
    }

    pub(super) fn cut_off(&mut self, cutoff: Cutoff) -> io::Error {
        let watch = self.watch.get_or_insert_default();
        watch
            .service()
            .filter(|_| cutoff.cuts_short(watch.lingering))
            .inspect(|service| service.counters.count(&cutoff));
        // The other half may be waiting.
        watch.waker().wake();
        (&*watch.cutoff.insert(cutoff)).into()
    }

    /// Fails if it was silent for so long that a newcomer has been given its slot.
    fn check_slot(&mut self) -> io::Result<()> {
        match self.activity().is_some() && self.permit.as_ref().is_some_and(|permit| permit.check().is_err())
        {
            true => Err(self.cut_off(Cutoff::Idle)),
            false => Ok(()),
        }
    }

    fn service(&self) -> Option<&Arc<Service>> {
        self.watch.as_ref()?.service()
    }
}

impl Watch {
    fn waker(&self) -> Waker {
        self.bell.clone().into()
    }

    fn service(&self) -> Option<&Arc<Service>> {
        self.member.as_ref().map(|member| &member.service)
    }
}

/// The reloading thread does the review, and wakes only a connection that must end or set its timer again.
fn follow_reloads(arrival: &Arrival, session: Option<&Session>, waker: Waker) -> Subscription {
    let (own, session) = (arrival.clone(), session.cloned());
    let terms = move || {
        let standing = Standing::of(&own, session.as_ref());
        let must_end = standing.is_timed() && standing.cutoff(Moment::now()).is_some();
        let idle_timeout = own.port().admission().limits().idle_timeout;
        (must_end, session.as_ref().is_some_and(Session::closes_at_expiry), idle_timeout)
    };
    on_change(arrival.port(), terms, move || waker.wake_by_ref())
}

fn now() -> Moment {
    Moment::new(runtime_now(), SystemTime::now())
}
