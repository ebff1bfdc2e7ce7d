//! How much of each thread's time has gone to key work.

use std::cell::Cell;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::admission::Burst;

pub(super) fn burst() -> Burst {
    BURST.get()
}

/// Whether its last step came hard on the heels of another, so that more are likely to be ready.
pub(super) fn has_followed_another() -> bool {
    FOLLOWED.get()
}

/// Charges this thread with the time since `began`, and gives that.
pub(super) fn charge(began: Instant, handshake_budget: Duration) -> Duration {
    let ended = Instant::now();
    FOLLOWED.set(BURST.get().is_busy(began));
    BURST.set(BURST.get().after(began, ended, handshake_budget));
    TOTAL.set(TOTAL.get() + (ended - began));
    ended - began
}

thread_local! {
    static BURST: Cell<Burst> = const { Cell::new(Burst::NONE) };
    static FOLLOWED: Cell<bool> = const { Cell::new(false) };
    static TOTAL: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub(super) struct Mark {
    thread: ThreadId,
    time: Instant,
    key_work: Duration,
}

impl Mark {
    pub(super) fn now() -> Self {
        Self { thread: thread::current().id(), time: Instant::now(), key_work: TOTAL.get() }
    }

    /// The time since then that did not go to key work. None if the task has moved to another thread.
    pub(super) fn other_work(&self) -> Option<Duration> {
        let now = Self::now();
        (now.thread == self.thread)
            .then(|| (now.time - self.time).saturating_sub(now.key_work - self.key_work))
    }
}
