//! How requests and file events reach the watcher's thread.

use std::sync::{Condvar, PoisonError};
use std::time::{Duration, Instant};

use crate::base::sync::Mutex;
use crate::loading::files::Hints;

/// What the watcher's thread is told. It is a summary and no queue, so a storm of events cannot grow it.
#[derive(Debug, Default)]
pub(super) struct Inbox {
    mail: Mutex<Mail>,
    arrived: Condvar,
}

impl Inbox {
    /// Records a file event.
    pub(super) fn stir(&self, hint: impl FnOnce(&mut Hints)) {
        let (mut mail, now) = (self.mail.lock(), Instant::now());
        hint(&mut mail.hints);
        match &mut mail.burst {
            Some((_, last)) => *last = now,
            None => {
                mail.burst = Some((now, now));
                self.arrived.notify_one();
            }
        }
    }

    pub(super) fn post(&self, write: impl FnOnce(&mut Mail)) {
        write(&mut self.mail.lock());
        self.arrived.notify_one();
    }

    /// Waits for a request, for a burst of events to end, or, if there is no burst, until `poll_at`.
    pub(super) fn collect(&self, poll_at: Instant) -> Mail {
        let mut mail = self.mail.lock();
        loop {
            let until = mail.burst.map_or(poll_at, |(first, last)| (last + SETTLE).min(first + LONGEST_WAIT));
            if mail.stopped || mail.requested || until <= Instant::now() {
                return std::mem::take(&mut mail);
            }
            let left = until.saturating_duration_since(Instant::now());
            mail = self.arrived.wait_timeout(mail, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Mail {
    pub(super) stopped: bool,
    pub(super) requested: bool,
    /// The first and the last event since the last look.
    pub(super) burst: Option<(Instant, Instant)>,
    pub(super) hints: Hints,
}

/// How long files must be left alone before they are read: a tool that writes several takes less between two.
pub(super) const SETTLE: Duration = Duration::from_millis(100);

/// Files that never come to rest are read after this long all the same.
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(700);
