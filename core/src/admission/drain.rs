//! The stages of a shutdown.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use crate::config::Limits;

#[derive(Debug, Default)]
pub(crate) struct Drain {
    dates: OnceLock<Dates>,
    stopped: AtomicBool,
}

#[derive(Debug)]
struct Dates {
    stop_accepting: Instant,
    stop: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Accepting,
    /// No one new is let in, and those inside may finish.
    Draining,
    Over,
}

impl Drain {
    /// Only the first call counts, and no reload moves its dates.
    pub(crate) fn begin(&self, limits: &Limits, now: Instant) {
        self.begin_with(limits.shutdown_delay, limits.drain_timeout, now);
    }

    pub(crate) fn begin_with(&self, delay: Duration, timeout: Duration, now: Instant) {
        let stop_accepting = now + delay;
        self.dates.get_or_init(|| Dates { stop_accepting, stop: stop_accepting + timeout.min(NO_END) });
    }

    /// Goes straight to [`Stage::Over`].
    pub(crate) fn stop(&self) {
        self.stopped.store(true, Release);
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.dates.get().is_some() || self.is_stopped()
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Acquire)
    }

    pub(crate) fn stage(&self, now: Instant) -> Stage {
        match self.dates.get() {
            _ if self.is_stopped() => Stage::Over,
            Some(dates) if now >= dates.stop => Stage::Over,
            Some(dates) if now >= dates.stop_accepting => Stage::Draining,
            _ => Stage::Accepting,
        }
    }

    /// When `stage` ends, if that is known.
    pub(crate) fn end_of(&self, stage: Stage) -> Option<Instant> {
        self.dates
            .get()
            .map(|dates| if stage == Stage::Accepting { dates.stop_accepting } else { dates.stop })
    }

    /// When a drain is next to take the clients that wait on a socket which outlives it, unless they are now left to the
    /// next process. That may not start until this one has ended, and one idle connection can put that off.
    ///
    /// The pauses let the drain end, and leave nearly all clients to a successor that already accepts.
    pub(crate) fn next_late_accept(&self, now: Instant) -> Option<Instant> {
        let dates = self.dates.get()?;
        let next = (now + LATE_PAUSE).max(dates.stop_accepting + FIRST_LATE_PAUSE);
        (next + LAST_REQUESTS <= dates.stop).then_some(next)
    }
}

/// How many connections a listener takes from the kernel before it closes, which would reset them: a full queue,
/// at the usual `somaxconn`.
pub(crate) const LAST_ACCEPTS: usize = 4096;
/// How long a drain waits for a new connection's first request before it asks that client to go: a few round trips on a
/// slow path, one of them lost. Browsers connect ahead of need, so none may ever come.
pub(crate) const LAST_REQUESTS: Duration = Duration::from_secs(3);
/// Time for ordinary requests to finish, after which most drains are over.
const FIRST_LATE_PAUSE: Duration = Duration::from_secs(1);
/// Little for a client to wait, and a full queue each time is 16,000 clients a second.
const LATE_PAUSE: Duration = Duration::from_millis(250);
/// As good as for ever, and within what every clock and timer can hold.
const NO_END: Duration = Duration::from_secs(365 * 86_400);
