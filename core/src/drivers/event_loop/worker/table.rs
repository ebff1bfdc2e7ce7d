//! A worker's connections, and their deadlines in order.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use slab::Slab;

use crate::admission::Work;
use crate::connection::Pending;
use crate::drivers::event_loop::Handler;
use crate::drivers::event_loop::id::Id;
use crate::drivers::event_loop::slot::{Cause, Slot};
use crate::drivers::event_loop::worker_state::WorkerState;

pub(super) struct Table<S> {
    /// Boxed, so that growing leaves no large copy behind, and a crowd's memory goes with the crowd.
    entries: Slab<Box<Entry<S>>>,
    next_serial: u64,
    timers: Order,
}

struct Entry<S> {
    /// Absent only while it runs.
    slot: Option<Slot<S>>,
    /// Its place among the timers.
    timer: Option<Instant>,
    /// Whether it already waits to be run for an event.
    scheduled: bool,
}

impl<S> Table<S> {
    /// It has no deadline until its first run.
    pub(super) fn insert(&mut self, slot: impl FnOnce(Id) -> Slot<S>) -> Id {
        let id = Id { slot: self.entries.vacant_key(), serial: self.next_serial };
        self.next_serial += 1;
        let slot = Some(slot(id));
        self.entries.insert(Box::new(Entry { slot, timer: None, scheduled: false }));
        id
    }

    /// Runs a connection if it is still there, files it under its new deadline, and gives it if it lives on.
    pub(super) fn run(
        &mut self,
        id: Id,
        cause: Cause,
        handler: &mut impl Handler<State = S>,
        worker: &mut WorkerState,
    ) -> Option<&mut Slot<S>> {
        let entry = self.entries.get_mut(id.slot)?;
        let slot = entry.slot.take_if(|slot| slot.id == id)?;
        entry.scheduled &= !matches!(cause, Cause::Scheduled(_));
        let outcome =
            catch_unwind(AssertUnwindSafe(|| slot.run(cause, handler, worker))).unwrap_or_else(|_| {
                worker.control.service.counters.panics.fetch_add(1, Relaxed);
                None
            });
        let Some((slot, review_at)) = outcome else {
            self.timers.refile(&mut entry.timer, None, id.slot);
            self.entries.remove(id.slot);
            return None;
        };
        // A deadline that moves later is left to fire early, so that busy connections do not touch the timers.
        let timer = entry.timer.into_iter().chain(review_at).min();
        self.timers.refile(&mut entry.timer, timer, id.slot);
        entry.slot = Some(slot);
        self.at(id.slot)
    }

    /// Has a connection run for an event: soon, or under the budget if that means key work.
    pub(super) fn schedule(&mut self, id: Id, worker: &mut WorkerState) {
        let Some(Entry { slot: Some(slot), scheduled, .. }) = self.entries.get_mut(id.slot).map(Box::as_mut)
        else {
            return;
        };
        if slot.id != id || std::mem::replace(scheduled, true) {
            return;
        }
        match slot.pending().and_then(Pending::work) {
            Some(Work::Flight) => worker.key_work.push(Work::Flight, id),
            _ => worker.again.push(id),
        }
    }

    /// Clears the timers that are due. Running their connections sets new ones.
    pub(super) fn take_due(&mut self, now: Instant) -> Vec<Id> {
        let mut due = Vec::new();
        while let Some(&(_, index)) = self.timers.0.first().filter(|(at, _)| *at <= now) {
            let entry = &mut self.entries[index];
            self.timers.refile(&mut entry.timer, None, index);
            due.extend(entry.slot.as_ref().map(|slot| slot.id));
        }
        due
    }

    pub(super) fn get(&mut self, id: Id) -> Option<&mut Slot<S>> {
        self.at(id.slot).filter(|slot| slot.id == id)
    }

    pub(super) fn at(&mut self, index: usize) -> Option<&mut Slot<S>> {
        self.entries.get_mut(index)?.slot.as_mut()
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.0.first().map(|(at, _)| *at)
    }

    /// One more than the highest slot that may be in use.
    pub(super) fn slots(&self) -> usize {
        self.entries.capacity()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn ids(&self) -> Vec<Id> {
        self.entries.iter().filter_map(|(_, entry)| Some(entry.slot.as_ref()?.id)).collect()
    }
}

impl<S> Default for Table<S> {
    fn default() -> Self {
        Self { entries: Slab::new(), next_serial: 0, timers: Order::default() }
    }
}

/// Entries by a time, earliest first.
#[derive(Default)]
struct Order(BTreeSet<(Instant, usize)>);

impl Order {
    /// Moves an entry to a new place, or out.
    fn refile(&mut self, filed: &mut Option<Instant>, next: Option<Instant>, index: usize) {
        let before = std::mem::replace(filed, next);
        if before != next {
            before.map(|at| self.0.remove(&(at, index)));
            self.0.extend(next.map(|at| (at, index)));
        }
    }
}
