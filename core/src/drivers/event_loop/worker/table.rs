//! A worker's connections, in order of deadline and of how long they have stalled.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use slab::Slab;

use super::WorkerState;
use crate::drivers::event_loop::Handler;
use crate::drivers::event_loop::queue::Id;
use crate::drivers::event_loop::slot::{Cause, Phase, Slot};

pub(super) struct Table<S> {
    entries: Slab<Entry<S>>,
    next_serial: u64,
    timers: Order,
    /// Unfinished and refused handshakes.
    stalled: Order,
    /// Finished connections that wait only for their client's close.
    lingering: Order,
}

struct Entry<S> {
    /// Absent only while it runs.
    slot: Option<Slot<S>>,
    /// Its places in the three orders.
    timer: Option<Instant>,
    stalled: Option<Instant>,
    lingering: Option<Instant>,
    /// Whether it already waits to be run for an event.
    scheduled: bool,
}

impl<S> Table<S> {
    /// It has no deadline until its first run.
    pub(super) fn insert(&mut self, slot: impl FnOnce(Id) -> Slot<S>) -> Id {
        let id = Id { slot: self.entries.vacant_key(), serial: self.next_serial };
        self.next_serial += 1;
        let slot = Some(slot(id));
        self.entries.insert(Entry { slot, timer: None, stalled: None, lingering: None, scheduled: false });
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
        entry.scheduled &= !matches!(cause, Cause::Event | Cause::KeyWork);
        entry.slot =
            catch_unwind(AssertUnwindSafe(|| slot.run(cause, handler, worker))).unwrap_or_else(|_| {
                worker.control.counters.panics.fetch_add(1, Relaxed);
                None
            });

        let slot = entry.slot.as_ref();
        // A deadline that moves later is left to fire early, so that busy connections do not touch the timers.
        let timer =
            slot.map(|slot| slot.deadline(worker)).map(|at| entry.timer.map_or(at, |armed| armed.min(at)));
        self.timers.refile(&mut entry.timer, timer, id.slot);
        self.lingering.refile(&mut entry.lingering, slot.and_then(Slot::lingering_since), id.slot);
        if self.stalled.refile(&mut entry.stalled, slot.and_then(Slot::stalled_since), id.slot) {
            worker.mailbox.set_stalest(self.stalled.0.first().map(|(since, _)| *since));
        }
        if slot.is_none() {
            self.entries.remove(id.slot);
        }
        self.at(id.slot)
    }

    /// Has a connection run for an event: soon, or under the budget if that means key work.
    pub(super) fn schedule(&mut self, id: Id, worker: &mut WorkerState) {
        let Some(Entry { slot: Some(slot), scheduled, .. }) = self.entries.get_mut(id.slot) else { return };
        if slot.id != id || std::mem::replace(scheduled, true) {
            return;
        }
        match &slot.phase {
            Phase::Handshake(handshake, _) if handshake.is_negotiating() => {
                worker.key_work.flights.push_back(id)
            }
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

    pub(super) fn stalest(&self) -> Option<(Instant, Id)> {
        self.first_of(&self.stalled)
    }

    pub(super) fn longest_lingering(&self) -> Option<(Instant, Id)> {
        self.first_of(&self.lingering)
    }

    pub(super) fn ids(&self) -> Vec<Id> {
        self.entries.iter().filter_map(|(_, entry)| Some(entry.slot.as_ref()?.id)).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    fn first_of(&self, order: &Order) -> Option<(Instant, Id)> {
        let (since, index) = *order.0.first()?;
        Some((since, self.entries[index].slot.as_ref()?.id))
    }
}

impl<S> Default for Table<S> {
    fn default() -> Self {
        let (timers, stalled, lingering) = Default::default();
        Self { entries: Slab::new(), next_serial: 0, timers, stalled, lingering }
    }
}

/// Entries by a time, earliest first.
#[derive(Default)]
struct Order(BTreeSet<(Instant, usize)>);

impl Order {
    /// Moves an entry to a new place, or out, and says whether anything changed.
    fn refile(&mut self, filed: &mut Option<Instant>, next: Option<Instant>, index: usize) -> bool {
        let before = std::mem::replace(filed, next);
        if before != next {
            before.map(|at| self.0.remove(&(at, index)));
            self.0.extend(next.map(|at| (at, index)));
        }
        before != next
    }
}
