//! Turns at key work on a runtime, whose scheduler knows nothing of priorities.
//!
//! A step runs at once while its thread has budget left. Otherwise it joins the runtime's queue, as does one that is
//! likely to find company for a batch. A turn is no lock, so a future that is never polled again holds up no other.

use std::sync::Arc;
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite};

use super::bridge::Bridge;
use super::key_queue::{KeyQueue, Place};
use super::key_time;
use crate::admission::{Work, is_worth_batching};
use crate::connection::{Next, Pending, Scheduler, Turn};

/// One handshake's place in the queue, while it has one.
#[derive(Default)]
pub(super) struct KeyWork(Option<Arc<Place>>);

impl KeyWork {
    /// [`Pending::advance`], with a turn if one is to be had. The key work is charged to this thread.
    pub(super) fn advance<T>(&mut self, pending: Pending, bridge: &mut Bridge<'_, T>) -> Next
    where
        T: AsyncRead + AsyncWrite + Unpin,
    {
        let (next, place) = match pending.work() {
            Some(work) => self.take_turn(work, pending, bridge),
            None => (pending.advance(bridge, Turn::NotYet), None),
        };
        match &next {
            Next::Pending(pending) if self.0.is_none() => {
                let join = |(work, step)| {
                    KeyQueue::current().join(work, Some(step), pending.service(), bridge.waker())
                };
                self.0 = pending.unstarted_step().map(join);
            }
            Next::Refused(refused) if refused.was_abandoned() => {
                place.iter().chain(&self.0).for_each(|place| place.abandon())
            }
            _ => {}
        }
        next
    }

    /// It also gives the place whose turn was used.
    fn take_turn<T>(
        &mut self,
        work: Work,
        pending: Pending,
        bridge: &mut Bridge<'_, T>,
    ) -> (Next, Option<Arc<Place>>)
    where
        T: AsyncRead + AsyncWrite + Unpin,
    {
        // The batch that it was in is over.
        self.0.take_if(|place| place.has_step());
        let (began, called) = (Instant::now(), self.0.take_if(|place| place.is_called()));
        let budget = pending.service().admission.limits().handshake_budget;
        let turn = match (&called, &self.0) {
            (Some(_), _) => Turn::Now,
            (None, Some(_)) => Turn::NotYet,
            (None, None) => self.ask(work, &pending, bridge, began),
        };
        let next = pending.advance(bridge, turn);
        if turn == Turn::Now {
            let cost = key_time::charge(began, budget);
            called.iter().for_each(|place| place.record_cost(cost));
        }
        (next, called)
    }

    fn ask<T>(&mut self, work: Work, pending: &Pending, bridge: &mut Bridge<'_, T>, now: Instant) -> Turn
    where
        T: AsyncRead + AsyncWrite + Unpin,
    {
        let (queue, burst, limits) =
            (KeyQueue::current(), key_time::burst(), pending.service().admission.limits());
        let must_wait = queue.is_occupied() || !burst.allows(now, limits.handshake_budget);
        let may_batch = pending.gains_in_batch() && is_worth_batching(pending.companions(), &limits);
        if !must_wait && !may_batch {
            return Turn::Now;
        }
        // Not without input, or handshakes that share a task would wake each other for ever.
        if work == Work::Flight && !bridge.has_input() {
            return Turn::NotYet;
        }
        // A step also waits if others are then likely to be waiting too. A lone one never does.
        if may_batch && (must_wait || queue.patience.waits()) {
            return Turn::InBatch;
        }
        if !must_wait {
            return Turn::Now;
        }
        self.0 = Some(queue.join(work, None, pending.service(), bridge.waker()));
        Turn::NotYet
    }
}
