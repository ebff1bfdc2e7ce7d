//! Whether the client of an open connection is still welcome on its port.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use super::{Arrival, Session};
use crate::pki::validation::{Rejection, RejectionReason, Verdict};
use crate::policy::PortState;

impl Session {
    /// What the port's current policy makes of this client at `now`, in full: trust, revocation, scope and dates.
    ///
    /// # Errors
    ///
    /// If it would be refused, as everyone is once the port is removed.
    pub fn recheck(&self, now: SystemTime) -> Result<Verdict, Rejection> {
        let state = self.port().governing_state();
        if !state.open {
            return Err(self.port_removed());
        }
        Ok(state.clients.judge(&self.0.presented, now)?.verdict().clone())
    }

    /// Whether a reload has shut this client out, or its certificate has expired. It is cheap to ask.
    ///
    /// A reload shuts a client out if it is revoked, its CA or pin goes, the scope narrows, or the mode now asks for more
    /// than it showed. With [`close_untrusted(false)`](crate::config::ClientValidation::close_untrusted), only
    /// revocation counts. A CRL that is missing or stale never does.
    ///
    /// A port that is removed learns of no more revocations, so all of its verified clients have lapsed. If another
    /// port takes over its address, as when it is renamed, they are that port's clients instead. But if its
    /// name then serves at another address, all its earlier clients have lapsed. So have all of a tenant that is removed.
    pub fn lapsed(&self, now: SystemTime) -> Option<Rejection> {
        self.withdrawn(&self.port().governing_state(), now).or_else(|| self.expired(now))
    }

    fn expired(&self, now: SystemTime) -> Option<Rejection> {
        self.port().governing_state().clients.expired(self.client().verified()?, now)
    }

    /// Whether its connection is to be closed once it has [expired](Session::expired).
    pub(crate) fn closes_at_expiry(&self) -> bool {
        self.client().verified().is_some() && self.port().governing_state().clients.closes_lapsed()
    }

    /// How long until [`Session::lapsed`] may change its answer with no reload, if it ever can.
    pub(crate) fn until_expiry_check(&self, now: SystemTime) -> Option<Duration> {
        let identity = self.client().verified()?;
        // A certificate is good through its last second, and a renewed CA carries it beyond `valid_until`.
        let left = [identity.valid_until(), identity.not_after()]
            .into_iter()
            .find_map(|last| (last + Duration::from_secs(1)).duration_since(now).ok());
        // The wall clock may jump, so look again every hour.
        Some(left.unwrap_or_default().min(Duration::from_secs(3600)))
    }

    fn withdrawn(&self, state: &PortState, now: SystemTime) -> Option<Rejection> {
        if !state.open && self.client().verified().is_some() || self.arrival().is_left_behind() {
            return Some(self.port_removed());
        }
        state.clients.withdrawn(self.client(), &self.0.presented, now)
    }

    fn port_removed(&self) -> Rejection {
        Rejection::new(RejectionReason::PortRemoved, &self.0.presented)
    }
}

impl Arrival {
    /// Whether a connection that was passed through may stay open: not once its port validates clients.
    ///
    /// The event loop and tokio's `Replay` end it themselves. Ask after a reload if you hold the bare transport.
    pub fn may_stay_passed_through(&self) -> bool {
        self.withdrawn_from_passthrough(&self.port().governing_state()).is_none()
    }

    fn withdrawn_from_passthrough(&self, state: &PortState) -> Option<Rejection> {
        let left_behind = || self.is_left_behind().then(|| Rejection::new(RejectionReason::PortRemoved, &[]));
        state.clients.withdrawn_from_passthrough().or_else(left_behind)
    }

    fn is_left_behind(&self) -> bool {
        self.port().has_moved_since(self.0.admitted_at.load(Relaxed))
    }

    /// Why its port ends this connection, which has no `session` if it was passed through. The clock is read only if
    /// it matters, since this is asked at every read and write.
    pub(crate) fn shut_out(
        &self,
        session: Option<&Session>,
        now: impl Fn() -> SystemTime,
    ) -> Option<Rejection> {
        let withdrawn = self.needs_review().then(|| self.withdrawn(session, now())).flatten();
        withdrawn.or_else(|| session.filter(|session| session.closes_at_expiry())?.expired(now()))
    }

    fn needs_review(&self) -> bool {
        self.0.admitted_at.load(Relaxed) != self.port().revision()
    }

    fn withdrawn(&self, session: Option<&Session>, now: SystemTime) -> Option<Rejection> {
        let (revision, is_removed) = (self.port().revision(), !self.port().peek().open);
        let state = self.port().governing_state();
        let rejection = match session {
            _ if is_removed && self.port().via().is_some() => {
                Some(Rejection::new(RejectionReason::PortRemoved, &[]))
            }
            _ if !state.clients.closes_untrusted() && !state.clients.closes_lapsed() => None,
            Some(session) => session.withdrawn(&state, now),
            None => self.withdrawn_from_passthrough(&state),
        };
        // A removed port's revision does not move with its successor's.
        if rejection.is_none() && !is_removed {
            self.0.admitted_at.store(revision, Relaxed);
        }
        rejection
    }
}
