//! When an open connection must end, and when to ask again.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::{Drain, Stage};
use crate::base::time::Moment;
use crate::handshake::{Arrival, ConnectionError, Session};
use crate::pki::validation::Rejection;

/// What decides whether an open connection may go on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Standing<'a> {
    /// None if its client was refused.
    pub(crate) arrival: Option<&'a Arrival>,
    /// None if it was passed through.
    pub(crate) session: Option<&'a Session>,
    /// When it last passed data, and the idle timeout. None if idling is not to end it.
    pub(crate) idle: Option<(Instant, Duration)>,
    pub(crate) drain: Option<&'a Drain>,
}

impl<'a> Standing<'a> {
    /// With no idling and no drain.
    pub(crate) fn of(arrival: &'a Arrival, session: Option<&'a Session>) -> Self {
        Self { arrival: Some(arrival), session, ..Self::default() }
    }

    /// Whether anything could end it as things are. If not, there is no need to read a clock.
    pub(crate) fn is_timed(self) -> bool {
        self.idle.is_some()
            || self.arrival.is_some_and(Arrival::needs_review)
            || self.expiring().is_some()
            || self.drain.is_some_and(Drain::has_begun)
    }

    pub(crate) fn cutoff(self, now: Moment) -> Option<Cutoff> {
        let withdrawn = self.arrival.and_then(|arrival| arrival.withdrawn(self.session, now.wall()));
        if let Some(rejection) = withdrawn.or_else(|| self.expiring()?.expired(now.wall())) {
            return Some(Cutoff::Lapsed(rejection));
        }
        if self.drain.is_some_and(|drain| drain.stage(now.instant()) == Stage::Over) {
            return Some(Cutoff::Shutdown);
        }
        self.idle_until().is_some_and(|until| now.instant() >= until).then_some(Cutoff::Idle)
    }

    /// The first time at which [`Standing::cutoff`] may change its answer, short of a reload or a shutdown.
    pub(crate) fn next_review(self, now: Moment) -> Option<Instant> {
        let expiry = self.expiring().and_then(|session| session.until_expiry_check(now.wall()));
        let stop = self.drain.and_then(|drain| drain.end_of(Stage::Draining));
        [expiry.map(|left| now.instant() + left), stop, self.idle_until()].into_iter().flatten().min()
    }

    fn expiring(&self) -> Option<&Session> {
        self.session.filter(|session| session.closes_at_expiry())
    }

    fn idle_until(self) -> Option<Instant> {
        self.idle.map(|(since, timeout)| since + timeout)
    }
}

/// Why the policy ends an open connection. Nothing more is sent on it.
#[derive(Clone, Debug)]
pub(crate) enum Cutoff {
    Idle,
    Lapsed(Rejection),
    Shutdown,
}

impl Cutoff {
    /// Whether it takes anything from a connection that is closing. If not, that simply stops waiting.
    pub(crate) fn cuts_short(&self, all_sent: bool) -> bool {
        !all_sent || matches!(self, Self::Lapsed(_))
    }
}

impl From<&Cutoff> for io::Error {
    fn from(cutoff: &Cutoff) -> Self {
        Self::from(match cutoff {
            Cutoff::Idle => ConnectionError::new(io::ErrorKind::TimedOut, "idle for too long"),
            Cutoff::Lapsed(rejection) => ConnectionError::new(io::ErrorKind::PermissionDenied, rejection),
            Cutoff::Shutdown => ConnectionError::new(io::ErrorKind::ConnectionAborted, "the server stopped"),
        })
    }
}

/// A review of a whole table of connections, a few in each turn.
#[derive(Debug, Default)]
pub(crate) struct Sweep {
    rest: Range<usize>,
    /// Not a restart, or frequent reloads would keep it from ever reaching the end.
    another_due: bool,
}

impl Sweep {
    pub(crate) fn request(&mut self) {
        self.another_due = true;
    }

    pub(crate) fn is_due(&self) -> bool {
        self.another_due || !self.rest.is_empty()
    }

    /// Those to review in this turn, of a table that now has so many `slots`.
    pub(crate) fn next_batch(&mut self, slots: usize) -> Range<usize> {
        if self.rest.is_empty() && std::mem::take(&mut self.another_due) {
            self.rest = 0..slots;
        }
        let batch = self.rest.start..self.rest.end.min(self.rest.start + SWEEP_BATCH);
        self.rest.start = batch.end;
        batch
    }
}

/// At about a microsecond each, a fraction of the budget for key work.
pub(super) const SWEEP_BATCH: usize = 256;
