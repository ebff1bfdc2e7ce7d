//! Turns at key work on a runtime, whose scheduler knows nothing of priorities.
//!
//! A step runs at once while its thread has budget left. Otherwise it joins the runtime's queue, as does a hello that is
//! likely to find company for a batch.
//! A turn is no lock, so a future that is never polled again holds up no other.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::key_queue::{Line, Ticket};
use super::key_time;
use super::lease::Pending;
use crate::admission::{Batch, Work, is_worth_batching};
use crate::base::time::Moment;
use crate::handshake::{Hello, KeyStep};

/// One handshake's wait for its next step.
#[derive(Default)]
pub(super) struct Turn(Option<Arc<Ticket>>);

impl Turn {
    /// Ready when the step may run, for which `lease` is woken. It queues only if it `has_input`: handshakes that
    /// share a task would otherwise wake each other for ever.
    pub(super) fn poll(
        &mut self,
        work: Work,
        lease: &Pending,
        now: Instant,
        has_input: impl FnOnce() -> bool,
    ) -> Poll<Granted> {
        let budget = lease.permit.limits().handshake_budget;
        let granted = |ticket| Poll::Ready(Granted { ticket, began: now, budget });
        if self.0.is_some() {
            return self
                .0
                .take_if(|ticket| ticket.is_called())
                .map_or(Poll::Pending, |ticket| granted(Some(ticket)));
        }
        let Ok(runtime) = Handle::try_current() else { return granted(None) };
        let line = Line::of(&runtime);
        if !line.is_occupied() && key_time::burst().allows(now, budget) {
            return granted(None);
        }
        if !has_input() {
            return Poll::Pending;
        }
        self.0 = Some(line.join(&runtime, work, None, lease, now));
        Poll::Pending
    }

    /// Whether `hello` should wait a turn, since others are then likely to be waiting too. A lone one never does.
    pub(super) fn expects_company(&self, hello: &Hello, lease: &Pending, now: Instant) -> bool {
        let (Ok(runtime), None) = (Handle::try_current(), &self.0) else { return false };
        let (line, burst, limits) = (Line::of(&runtime), key_time::burst(), lease.permit.limits());
        let must_wait = line.is_occupied() || !burst.allows(now, limits.handshake_budget);
        (must_wait || burst.is_busy(now))
            && is_worth_batching(hello.handshakes_on_port(), &limits)
            && (must_wait || line.patience.waits())
    }

    /// Queues `step` for a batch. The turn comes, and `lease` is woken, when it is done.
    pub(super) fn join_batch(&mut self, work: Work, step: &KeyStep, lease: &Pending) {
        let Ok(runtime) = Handle::try_current() else {
            // A batch is finished when it is dropped.
            Batch::default().add((), step, 1, Duration::ZERO, Moment::now());
            return lease.waker().wake();
        };
        self.0 = Some(Line::of(&runtime).join(&runtime, work, Some(step.clone()), lease, Instant::now()));
    }

    /// Whether it is in the queue, or in a batch.
    pub(super) fn is_waiting(&self) -> bool {
        self.0.as_ref().is_some_and(|ticket| !ticket.is_called())
    }

    /// Its client has left, or was shed.
    pub(super) fn abandon(&mut self) {
        self.0.take().inspect(|ticket| ticket.abandon());
    }
}

/// Leave to run one step, now.
pub(super) struct Granted {
    /// None if it did not have to wait.
    ticket: Option<Arc<Ticket>>,
    began: Instant,
    budget: Duration,
}

impl Granted {
    /// Runs the step, and charges it to this thread.
    pub(super) fn run<R>(self, step: impl FnOnce() -> R) -> R {
        let Self { ticket, began, budget } = self;
        let (result, cost) = (step(), key_time::charge(began, budget));
        ticket.inspect(|ticket| ticket.record_cost(cost));
        result
    }
}
